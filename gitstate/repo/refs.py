"""Git's ref files. They are stock git's copy: gitstate reads the journal first.

dulwich is not used here: it removes loose refs before it publishes `packed-refs`, and it reads
an unreadable ref as a missing one.
"""

import re
from collections.abc import Iterable, Mapping

from gitstate.repo.disk import Disk
from gitstate.repo.names import escape

MAIN = "refs/heads/main"
ABANDONED = "refs/heads/abandoned/"
TAGS = "refs/tags/"
EFFECTS = "refs/heads/gitstate/effects"
"""The ledger: a branch, so that a clone has it, with a name that no step's tag can have."""
REMOVALS = "refs/gitstate/removals"
PACKED = "packed-refs"

UNREADABLE = b""
"""The value of a ref whose file holds no id."""

Changes = Mapping[str, bytes | None]
"""The new value of each ref; None deletes it."""

_PACKED_HEADER = b"# pack-refs with: sorted \n"
_PACKED_ROW = re.compile(rb"^([0-9a-f]{40}) (refs/[^\0-\x20\x7f]+)$", re.MULTILINE)
_PACKED_FILE = re.compile(
    rb"(?:# pack-refs with:[a-z -]*\n)?"
    rb"(?:[0-9a-f]{40} refs/[^\0-\x20\x7f]+\n(?:\^[0-9a-f]{40}\n)?)*+"
)
_LOOSE_FILE = re.compile(rb"[0-9a-f]{40}\n?")
_NESTED_TAG = re.compile(rb" refs/tags/[^/\n]*+/")
# The rules of `git check-ref-format`.
_NOT_A_NAME = re.compile(r"/\.|\.lock(?:/|\Z)|\.\.|\.\Z|@\{|[\0-\x20\x7f~^:?*\[\\]")
MAX_LOOSE_CHANGES = 32
_MAX_TIGHT_BYTES = 16 << 10
_ERRORS = "surrogateescape"  # A user's ref name need not be UTF-8.


def tag(step: str) -> str:
    return TAGS + escape(step)


def is_our_branch(name: str) -> bool:
    """Whether this is `main` or an abandoned branch."""
    return name == MAIN or name.startswith(ABANDONED)


def number_in(branch: str) -> int:
    """The number of an abandoned branch's tip, by its name. 0 if that has none."""
    digits = branch.rpartition("/")[2].partition("-")[0]
    return int(digits) if digits.isascii() and digits.isdigit() else 0


def tag_folders(names: Iterable[str]) -> set[str]:
    """The tag names used as folders. With a user's tag `release/1`, git allows no tag `release`."""
    nested = [name[len(TAGS) :].partition("/") for name in names if name.startswith(TAGS)]
    return {TAGS + folder for folder, slash, _ in nested if slash}


def read(disk: Disk, name: str) -> bytes | None:
    value = read_file(disk, name)
    return _find_packed(disk.read(PACKED) or b"", name) if value is None else value


def loose_names(disk: Disk, folder: str) -> list[str]:
    """Leaves out the files that git takes for no ref, such as a lock or a `.DS_Store`."""
    return [name for name in disk.files_below(folder) if not _NOT_A_NAME.search(name)]


def read_loose(disk: Disk, folder: str = "refs") -> dict[str, bytes]:
    found = {name: read_file(disk, name) for name in loose_names(disk, folder)}
    return {name: id for name, id in found.items() if id is not None}


def read_all(disk: Disk, folder: str = "refs") -> dict[str, bytes]:
    # Loose first: packing publishes the packed value before it removes the loose one.
    loose = read_loose(disk, folder)
    rows = _PACKED_ROW.findall(disk.read(PACKED) or b"")
    packed = {name.decode(errors=_ERRORS): bytes.fromhex(id.decode()) for id, name in rows}
    return {name: id for name, id in packed.items() if name.startswith(folder + "/")} | loose


def outdated(disk: Disk, wanted: Changes) -> dict[str, bytes | None]:
    """Those of the wanted values that the files don't have."""
    wanted = not_packed(disk, wanted)
    found = {name: read_file(disk, name) for name in wanted}
    packed = (disk.read(PACKED) or b"") if None in found.values() else b""
    return {
        name: id
        for name, id in wanted.items()
        if id != (_find_packed(packed, name) if found[name] is None else found[name])
    }


def not_packed(disk: Disk, wanted: Changes) -> dict[str, bytes | None]:
    """`wanted` without the abandoned branches that `packed-refs` alone has, at the right value.

    There may be thousands, so this costs none of them a system call or a search.
    """
    loose = set(loose_names(disk, ABANDONED.rstrip("/")))
    packed, prefix = disk.read(PACKED) or b"", b" " + ABANDONED.encode()
    start, end = packed.find(prefix) - 40, packed.find(b"\n", packed.rfind(prefix))
    rows = set(packed[start:end].decode(errors=_ERRORS).split("\n") if 0 <= start < end else ())
    return {
        name: id
        for name, id in wanted.items()
        if not id or f"{id.hex()} {name}" not in rows or name in loose
    }


def packed_is_valid(disk: Disk) -> bool:
    return _PACKED_FILE.fullmatch(disk.read(PACKED) or b"") is not None


def write(disk: Disk, changes: Changes) -> None:
    """Updates the refs, `main` last, so that a current `main` proves the rest were written."""
    others = {name: id for name, id in changes.items() if name != MAIN}
    if len(others) > MAX_LOOSE_CHANGES:
        pack(disk, {name: id for name, id in changes.items() if name != MAIN or id is None})
    else:
        deleted = [name for name, id in changes.items() if id is None]
        packed = (disk.read(PACKED) or b"") if deleted else b""
        if any(_find_packed(packed, name) is not None for name in deleted):
            # Pack nothing else: deleting a packed ref later would cost another synced rewrite.
            pack(disk, dict.fromkeys(deleted))
        for name, id in others.items():
            try:
                _write_loose(disk, name, id)
            except OSError:
                if not disk.is_folder(name):
                    raise
                pack(disk, {name: id})
    if MAIN in changes:
        _write_loose(disk, MAIN, changes[MAIN])


def pack(disk: Disk, changes: Changes, *, afresh: bool = False, tight: bool = False) -> None:
    """Durably gives the refs these values in `packed-refs`.

    `main` stays loose as well, where it is quicker to read. With `tight` it doesn't, unless the
    refs are many, and the folders that are left empty go too.
    """
    old = b"" if afresh else disk.read(PACKED) or b""
    folders = {name for name in changes if disk.is_folder(name)}
    if folders or _NESTED_TAG.search(old):
        changes = {**changes, **dict.fromkeys(changes.keys() & tag_folders(read_all(disk)))}
    disk.publish(PACKED, content := _spliced(old, changes), sync=True)
    for name in changes:
        if name != MAIN and name not in folders:
            disk.remove(name)
    if (main := changes.get(MAIN)) and (not tight or len(content) > _MAX_TIGHT_BYTES):
        _write_loose(disk, MAIN, main)
        disk.sync_file(MAIN)
    elif MAIN in changes:
        disk.remove(MAIN)
    # A loose ref that a power cut brought back would hide the packed one. That includes an
    # abandoned branch that a killed writer had removed, and `not_packed` has left out.
    for folder in sorted({name.rpartition("/")[0] for name in (*changes, ABANDONED, TAGS)})[::-1]:
        if disk.exists(folder):
            disk.sync_folder(folder)
            if tight:
                disk.remove_folder_if_empty(folder)


def _parse(content: bytes) -> bytes:
    return bytes.fromhex(content.decode()) if _LOOSE_FILE.fullmatch(content) else UNREADABLE


def read_file(disk: Disk, name: str) -> bytes | None:
    """A loose ref's value. None if it is missing or symbolic."""
    try:
        content = disk.read(name)
    except OSError:
        if not disk.is_folder(name):
            raise
        return None
    return None if content is None or content.startswith(b"ref: refs/") else _parse(content)


def _find_packed(packed: bytes, name: str) -> bytes | None:
    end = packed.find(b" %s\n" % name.encode(errors=_ERRORS))
    return None if end < 40 else _parse(packed[end - 40 : end])


def _write_loose(disk: Disk, name: str, id: bytes | None) -> None:
    if id is None:
        disk.remove(name)
        return
    content = id.hex().encode() + b"\n"
    if disk.size(name) == len(content):
        # A rename over an existing file makes ext4 flush it, at the cost of a whole save.
        disk.overwrite(name, 0, content)
    else:
        disk.publish(name, content)


def _spliced(old: bytes, changes: Changes) -> bytes:
    """`packed-refs` with these changes, without parsing the rows that stay."""
    header, _, body = old.partition(b"\n")
    if b" sorted" not in header or b"\n^" in old or not old.endswith(b"\n"):
        found = sorted(_PACKED_ROW.findall(old), key=lambda row: row[1])
        body = b"".join([b"%s %s\n" % row for row in found])
    parts, position = [_PACKED_HEADER], 0
    for name, id in sorted((name.encode(errors=_ERRORS), id) for name, id in changes.items()):
        start = _first_row_from(body, name, position)
        parts.append(body[position:start])
        is_present = body.startswith(name + b"\n", start + 41)
        position = start + 42 + len(name) if is_present else start
        if id:
            parts.append(b"%s %s\n" % (id.hex().encode(), name))
    return b"".join([*parts, body[position:]])


def _first_row_from(body: bytes, name: bytes, low: int) -> int:
    """Bisects for the offset of the first row, from `low` on, whose name is not below `name`."""
    high = len(body)
    while low < high:
        start = max(low, body.rfind(b"\n", low, (low + high) // 2) + 1)
        end = body.index(b"\n", start)
        if body[start + 41 : end] < name:
            low = end + 1
        else:
            high = start
    return low
