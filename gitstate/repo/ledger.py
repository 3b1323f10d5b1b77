"""The ledger of effects: one commit, whose tree has a file for each key. Nothing here writes.

A key's file is found by its salted digest, three folders down, so a call reads and rewrites the
same few objects at any size. Every folder is checked against its id, so a key that is not found
is surely absent. See docs/internals/effects.md.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from gitstate._util.objects import TreeEntry
from gitstate.errors import CorruptedStoreError
from gitstate.repo.gitobjects import BLOB, COMMIT, TREE, Batch, GitObject, parse_tree

VERSION = 2
"""The first format that has a ledger."""

STARTED, DONE, FORGOTTEN = "started", "done", "forgotten"
LOST, ACCEPTED, DROPPED = "lost-", "accepted-", "dropped/"

_RANKS = {FORGOTTEN: 0, STARTED: 1, DONE: 2}
_COMMIT = re.compile(
    rb"tree ([0-9a-f]{40})\nauthor [^\n]*\ncommitter [^\n]*\n\nEffects\n\nWrites: ([0-9]{1,18})\n"
)
_ENTRY_PATH = re.compile(r"([0-9a-f]{16}-(?:[0-9a-f]/){3}[0-9a-f]{29})\.([0-9]{1,18})")
_OTHER_PATH = re.compile(rf"(?:{LOST}|{ACCEPTED}|{DROPPED})[0-9a-f]{{16}}")
_MAX_DEPTH = 3

Find = Callable[[bytes], GitObject | None]


class Entry(NamedTuple):
    """One version of what is known of a key. A purge changes only `key` and `result`."""

    id: str
    past: tuple[str, ...]
    """The ids of the versions that it replaces."""
    status: str
    time: datetime
    """When the call started."""
    changed: datetime
    number: int = 0
    """The newest checkpoint when the call started, or 0."""
    saved: datetime | None = None
    """That checkpoint's time, since after a pull two may share a number."""
    arguments: str = ""
    """A salt and a digest. Empty where damage took them, and then any arguments match."""
    caller: int = 0
    """The file that the caller keeps locked."""
    unstorable: bool = False
    """Whether `result` is not the result, but why it could not be stored."""
    key: bytes = b'""'
    result: bytes = b"null"

    def serialize(self) -> bytes:
        """Three lines of JSON: these fields, the key and the result."""
        fields = {name: value for name, value in self._asdict().items() if value}
        key, result = fields.pop("key"), fields.pop("result")
        return b"%s\n%s\n%s\n" % (orjson.dumps(fields), key, result)


class Ledger:
    """The ledger at one commit. With no commit it is empty."""

    def __init__(self, find: Find, tip: bytes | None) -> None:
        self.find, self.tip = find, tip
        self.tree: bytes | None = None
        self.writes = 0
        """Rises with every write, which tells a ref that lags from one that is ahead."""
        self._folders: dict[bytes, dict[str, TreeEntry]] = {}
        if tip is not None:
            if not (match := _COMMIT.match(self._read(tip, COMMIT))):
                raise _damaged(tip)
            self.tree, self.writes = bytes.fromhex(match[1].decode()), int(match[2])

    @property
    def salts(self) -> list[str]:
        """One for each copy that began a ledger of its own before they were united."""
        return sorted({name[:16] for name in self._folder(self.tree) if name[16:17] == "-"})

    @property
    def losses(self) -> set[str]:
        """The ids of the losses to damage that nobody has accepted."""
        root = self._folder(self.tree)
        ids = [name.removeprefix(LOST) for name in root if name.startswith(LOST)]
        return {id for id in ids if ACCEPTED + id not in root}

    def lookup(self, key: str) -> dict[str, Entry]:
        """The key's entries by path: at most one for each salt."""
        found: dict[str, Entry] = {}
        for salt in self.salts:
            found |= self.at(slot_for(salt, key))
        return found

    def at(self, slot: str) -> dict[str, Entry]:
        *folders, start = slot.split("/")
        entries = self._folder(self.tree)
        for name in folders:
            entries = self._folder(entries[name].id if name in entries else None)
        names = [name for name in entries if name.startswith(start)]
        return {"/".join([*folders, name]): self.entry(entries[name].id) for name in names}

    def entry(self, id: bytes) -> Entry:
        try:
            head, key, result, _ = self.read_file(id).split(b"\n")
            fields = orjson.loads(head)
            return Entry(
                str(fields["id"]),
                tuple(map(str, fields.get("past", ()))),
                {status: status for status in _RANKS}[fields["status"]],
                _parse_time(fields["time"]),
                _parse_time(fields["changed"]),
                int(fields.get("number", 0)),
                _parse_time(fields["saved"]) if "saved" in fields else None,
                str(fields.get("arguments", "")),
                int(fields.get("caller", 0)),
                bool(fields.get("unstorable")),
                key or b'""',
                result or b"null",
            )
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            raise _damaged(id) from None

    def read_file(self, id: bytes) -> bytes:
        return self._read(id, BLOB)

    def files(
        self, unless: "Ledger | None" = None, on_damage: Callable[[str], None] | None = None
    ) -> Iterator[tuple[str, bytes]]:
        """The path and id of each file, but for those that `unless` has too.

        `on_damage` is given the path of what can't be read, in place of an error.
        """
        stack = [("", self.tree, unless.tree if unless else None)]
        while stack:
            folder, id, other = stack.pop()
            if id is None or id == other:
                continue
            try:
                entries = parse_tree(self._read(id, TREE))
                paths = [folder + name for name, entry in entries.items() if not entry.is_folder]
                if folder.count("/") > _MAX_DEPTH or not all(map(_is_valid, paths)):
                    raise _damaged(id)
            except CorruptedStoreError:
                if on_damage is None:
                    raise
                on_damage(folder.removesuffix("/"))
                continue
            others = parse_tree(unless._read(other, TREE)) if unless and other else {}
            for name, entry in entries.items():
                twin = others.get(name)
                if entry.is_folder:
                    below = twin.id if twin and twin.is_folder else None
                    stack.append((f"{folder}{name}/", entry.id, below))
                elif entry != twin:
                    yield folder + name, entry.id

    def entries(self, unless: "Ledger | None" = None) -> Iterator[tuple[str, Entry]]:
        return ((path, self.entry(id)) for path, id in self.files(unless) if slot_of(path))

    def dropped(self) -> set[str]:
        """The id of every version that was dropped for its age."""
        folder = self._folder(self.tree).get(DROPPED.removesuffix("/"))
        files = self._folder(folder.id if folder else None).values()
        return {id for file in files for id in self.read_file(file.id).decode("latin-1").split()}

    def changed(self, batch: Batch, files: Mapping[str, bytes | None], after: int = 0) -> "Ledger":
        """The ledger with this content at these paths; None removes one. Adds it to the batch."""
        tree = self._changed_folder(batch, self.tree, files) or batch.add_folder({})
        signature = f"gitstate <gitstate@localhost> {int(time.time())} +0000"
        text = (
            f"tree {tree.id.hex()}\nauthor {signature}\ncommitter {signature}\n\nEffects\n\n"
            f"Writes: {max(self.writes, after) + 1}\nFormat: {VERSION}\n"
        )
        return Ledger(over(batch, self.find), batch.add(COMMIT, text.encode()))

    def _changed_folder(
        self, batch: Batch, id: bytes | None, files: Mapping[str, bytes | None]
    ) -> TreeEntry | None:
        entries: dict[str, TreeEntry | None] = dict(self._folder(id))
        below: dict[str, dict[str, bytes | None]] = {}
        for path, content in files.items():
            name, _, rest = path.partition("/")
            if rest:
                below.setdefault(name, {})[rest] = content
            else:
                entries[name] = None if content is None else batch.add_file(content)
        for name, inner in below.items():
            old = entries.get(name)
            entries[name] = self._changed_folder(batch, old.id if old else None, inner)
        kept = {name: entry for name, entry in entries.items() if entry}
        return batch.add_folder(kept) if kept else None

    def _folder(self, id: bytes | None) -> Mapping[str, TreeEntry]:
        if id and id not in self._folders:
            self._folders[id] = parse_tree(self._read(id, TREE))
        return self._folders[id] if id else {}

    def _read(self, id: bytes, kind: int) -> bytes:
        found = self.find(id)
        if not found or found[0] != kind:
            raise _damaged(id)
        return found[1]


def new_id() -> str:
    return os.urandom(8).hex()


def over(batch: Batch, find: Find) -> Find:
    """Looks in the batch first."""
    return lambda id: batch.objects.get(id) or find(id)


def slot_for(salt: str, key: str) -> str:
    """Where a key's file is, without the checkpoint's number that ends its name."""
    digest = hashlib.sha256(salt.encode() + key.encode(errors="surrogatepass")).hexdigest()
    return f"{salt}-{digest[0]}/{digest[1]}/{digest[2]}/{digest[3:32]}"


def slot_of(path: str) -> str | None:
    """None for a file that is no entry."""
    match = _ENTRY_PATH.fullmatch(path)
    return match[1] if match else None


def number_of(path: str) -> int:
    return int(path.rpartition(".")[2])


def replacing(paths: Iterable[str], entry: Entry) -> dict[str, bytes | None]:
    """The changes that put an entry in the place of these files, or in these empty slots."""
    paths, content = list(paths), entry.serialize()
    files: dict[str, bytes | None] = dict.fromkeys(paths)
    return files | {f"{slot_of(path) or path}.{entry.number}": content for path in paths}


def unreplaced(versions: Iterable[Entry]) -> list[Entry]:
    versions = list(versions)
    past = {id for version in versions for id in version.past}
    return [version for version in versions if version.id not in past] or versions


def winner(versions: Iterable[Entry]) -> Entry | None:
    """The one that counts, the same in every copy: of those that none replaces, the furthest on."""

    def order(entry: Entry) -> tuple[object, ...]:
        purges = (entry.key + entry.result).count(b"PURGED-")
        return -_RANKS[entry.status], entry.time, entry.id, -purges, entry.key, entry.result

    return min(unreplaced(versions), key=order, default=None)


def writes_of(found: GitObject | None) -> int:
    """A commit's `Ledger.writes`, or 0 if this is no commit of a ledger."""
    match = _COMMIT.match(found[1]) if found and found[0] == COMMIT else None
    return int(match[2]) if match else 0


def _is_valid(path: str) -> bool:
    return bool(_ENTRY_PATH.fullmatch(path) or _OTHER_PATH.fullmatch(path))


def _parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _damaged(id: bytes) -> CorruptedStoreError:
    return CorruptedStoreError(
        f"Part of the ledger of effects ({id.hex()[:12]}) is missing or damaged, so what has run "
        "is not known. `gitstate verify --fix` keeps all of it that can be read."
    )
