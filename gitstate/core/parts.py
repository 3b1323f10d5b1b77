"""The parts of a checkpoint, declared once, and the paths that lead into them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gitstate._util.objects import Source, TreeEntry
from gitstate._util.paths import FILE_PREFIX, is_file_path, parse_file_path, parse_path
from gitstate.encoding import LazyValue, sorted_dicts
from gitstate.errors import CorruptedStoreError, InvalidInputError
from gitstate.repo.commits import Commit

MEMORY, DECISIONS, EXTRA = "memory", "decisions", "extra"
FILES, SKIPPED = "files", "skipped"
SORTED = "gitstate.sorted"
"""In `meta`: the id of a large memory whose keys are sorted. Any rewrite of it voids that."""


class PartSpec(NamedTuple):
    """One top-level entry of a checkpoint's tree. The secret gate and purge cover every part."""

    empty: Callable[[], Any] | None
    """Makes the value that is stored when none was ever given. None for an optional part."""
    is_carried: bool
    """Whether a save that leaves it out keeps the previous value."""
    is_state: bool
    """Whether it is the user's own state, which is diffed, searched and counted in `size`."""


PARTS = {
    MEMORY: PartSpec(empty=dict, is_carried=True, is_state=True),
    DECISIONS: PartSpec(empty=list, is_carried=True, is_state=True),
    EXTRA: PartSpec(empty=None, is_carried=False, is_state=False),
}
"""The parts that hold the caller's values, and that a path can start with."""
ALL_PARTS = {
    **PARTS,
    FILES: PartSpec(empty=None, is_carried=True, is_state=False),
    SKIPPED: PartSpec(empty=None, is_carried=True, is_state=False),
}
"""With the working folder, as a plain git tree, and the dict of what was left out of it."""
STATE_PARTS = tuple(name for name, part in PARTS.items() if part.is_state)
_REQUIRED = frozenset(name for name, part in PARTS.items() if part.empty)

StatePath = str | Sequence[Any]
"""A path as `diff` prints it (`memory.messages[3]`), or as a tuple of keys."""

Keys = tuple[Any, ...]


def file_name(part: str, entry: TreeEntry) -> str:
    """The part's name in the commit's tree."""
    return part if entry.is_folder else f"{part}.json"


def part_name(file: str) -> str:
    return file.partition(".")[0]


def parts_of(
    source: Source, commit: Commit | None, among: Iterable[str] = PARTS
) -> dict[str, TreeEntry]:
    """Where each of a checkpoint's parts is stored. With no commit, there are none."""
    if commit is None:
        return {}
    found = {part_name(file): entry for file, entry in source.read_folder(commit.tree).items()}
    if not found.keys() >= _REQUIRED:
        raise CorruptedStoreError(
            f"Checkpoint @{commit.number} lacks its memory or its decisions, so gitstate did not "
            "write it. Load another checkpoint."
        )
    return {part: found[part] for part in among if part in found}


def state_parts_of(source: Source, commit: Commit | None) -> dict[str, TreeEntry]:
    """`parts_of` without a framework's bookkeeping."""
    return {part: entry for part, entry in parts_of(source, commit).items() if part in STATE_PARTS}


def may_name_file(path: object) -> bool:
    return isinstance(path, str) and path.startswith(FILE_PREFIX)


def path_keys(path: StatePath | None, *, wildcards: bool = False, files: bool = False) -> Keys:
    """With `files`, text that starts with `files:` names a file, and not a key of the memory."""
    if files and may_name_file(path):
        return parse_file_path(str(path), wildcards=wildcards)
    if not isinstance(path, str | tuple | list | None):
        raise InvalidInputError(
            f"A path is text such as 'memory.budget', or a tuple, not {path!r}."
        )
    return parse_path(path, wildcards=wildcards) if isinstance(path, str) else tuple(path or ())


def full_path(path: StatePath | None, *, files: bool = False) -> Keys:
    """The path as a tuple that starts with a part. A path that names no part is in the memory."""
    keys = path_keys(path, files=files)
    return keys if not keys or is_file_path(keys) or keys[0] in tuple(PARTS) else (MEMORY, *keys)


def is_sorted(commit: Commit | None, entry: TreeEntry | None) -> bool:
    """Whether the checkpoint vouches that this is a large dict with its keys in order."""
    if not (commit and entry and entry.is_folder):
        return False
    return f'"{SORTED}":"{entry.id.hex()}"'.encode() in commit.meta


def value_at(source: Source, commit: Commit | None, keys: Keys) -> LazyValue | None:
    """What a checkpoint holds at a full path, if anything."""
    entry = parts_of(source, commit).get(keys[0])
    value, steps = LazyValue.of(entry, source) if entry else None, keys[1:]
    if entry and steps and type(steps[0]) is str and is_sorted(commit, entry):
        value, steps = sorted_dicts.find(entry, source, steps[0]), steps[1:]
    for key in steps:
        child = value.child(key) if value else None
        value = child[1] if child else None
    return value
