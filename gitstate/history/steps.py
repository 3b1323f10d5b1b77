"""What changed between two checkpoints, or in one step."""

from collections.abc import Sequence

from gitstate._util.objects import Source
from gitstate._util.paths import step_matches
from gitstate.core.parts import (
    MEMORY,
    PARTS,
    STATE_PARTS,
    Keys,
    StatePath,
    parts_of,
    path_keys,
    state_parts_of,
    value_at,
)
from gitstate.encoding import LazyValue
from gitstate.history.changes import Diff
from gitstate.history.diff import diff_parts
from gitstate.repo.commits import Commit


def ignored_paths(ignore: str | Sequence[StatePath]) -> list[Keys]:
    """Patterns for `diff_parts`. As in a path, `memory` may be left out."""
    given = [ignore] if isinstance(ignore, str) else ignore
    patterns = [path_keys(pattern, wildcards=True) for pattern in given]
    return patterns + [
        (MEMORY, *keys)
        for keys in patterns
        if len(keys) > 1 and not any(step_matches(keys[0], part) for part in PARTS)
    ]


class PathReader:
    """Reads one path on both sides of each step, reusing each parent's in a backward walk."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._last: tuple[bytes | None, Source | None, LazyValue | None] = (None, None, None)

    def before_and_after(
        self, source: Source, commit: Commit, parent: Commit | None
    ) -> list[LazyValue | None]:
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
    read = parts_of if path and path[0] not in STATE_PARTS else state_parts_of
    old_parts, new_parts = read(source, old), read(new_source, new)
    return diff_parts(old_parts, new_parts, source, new_source, path=path, ignore=ignore)
