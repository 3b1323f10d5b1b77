"""What changed between two checkpoints, or in one step."""

from collections.abc import Sequence
from typing import Any

from gitstate.checkpoint import PARTS, parts_of
from gitstate.encoding import View
from gitstate.errors import InvalidInputError
from gitstate.history.diff import Diff, diff_parts
from gitstate.objects import Entry, Source
from gitstate.paths import parse_path, step_matches
from gitstate.repo.commits import Commit

StatePath = str | Sequence[Any]
"""A path as `diff` prints it (`memory.messages[3]`), or as a tuple of keys."""

Keys = tuple[Any, ...]


def full_path(path: StatePath | None) -> Keys:
    """The path as a tuple that starts with a part. One that names no part is in the memory."""
    keys = _keys(path)
    return keys if not keys or keys[0] in PARTS else ("memory", *keys)


def ignored_paths(ignore: str | Sequence[StatePath]) -> list[Keys]:
    """Patterns for `diff_parts`. As in a path, `memory` may be left out."""
    given = [ignore] if isinstance(ignore, str) else ignore
    patterns = [_keys(pattern, wildcards=True) for pattern in given]
    return patterns + [
        ("memory", *keys)
        for keys in patterns
        if len(keys) > 1 and not any(step_matches(keys[0], part) for part in PARTS)
    ]


def visible_parts(source: Source, commit: Commit | None) -> dict[str, Entry]:
    """The parts that count as the state: `extra` is a framework's own bookkeeping."""
    return {part: entry for part, entry in parts_of(source, commit).items() if part != "extra"}


def value_at(source: Source, commit: Commit | None, keys: Keys) -> View | None:
    """What a checkpoint holds at a full path, if anything."""
    entry = parts_of(source, commit).get(keys[0])
    view = View.of(entry, source) if entry else None
    for key in keys[1:]:
        child = view.child(key) if view else None
        view = child[1] if child else None
    return view


def are_equal(old: View | None, new: View | None) -> bool:
    if old is None or new is None:
        return old is new
    return bool(old.entry and old.entry == new.entry) or old.fingerprint == new.fingerprint


class PathReader:
    """Reads one path on both sides of each step, once for each checkpoint of a backward walk."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._last: tuple[bytes | None, Source | None, View | None] = (None, None, None)

    def around(self, source: Source, commit: Commit, parent: Commit | None) -> list[View | None]:
        """The value before the step, and after it."""
        id, read_from, new = self._last
        if id != commit.id or read_from is not source:
            new = value_at(source, commit, self._keys)
        old = value_at(source, parent, self._keys)
        self._last = (commit.parent, source, old)
        return [old, new]


def diff_commits(
    source: Source,
    old: Commit | None,
    new: Commit,
    *,
    new_source: Source | None = None,
    path: Keys = (),
    ignore: Sequence[Keys] = (),
) -> Diff:
    new_source = new_source or source
    read = parts_of if path[:1] == ("extra",) else visible_parts
    old_parts, new_parts = read(source, old), read(new_source, new)
    return diff_parts(old_parts, new_parts, source, new_source, path=path, ignore=ignore)


def _keys(path: StatePath | None, *, wildcards: bool = False) -> Keys:
    if not isinstance(path, str | tuple | list | None):
        raise InvalidInputError(
            f"A path is text such as 'memory.budget', or a tuple, not {path!r}."
        )
    return parse_path(path, wildcards=wildcards) if isinstance(path, str) else tuple(path or ())
