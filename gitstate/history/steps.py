"""What changed between two checkpoints, or in one step."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from gitstate._util.objects import Source
from gitstate._util.paths import is_file_path, step_matches
from gitstate.core import reading
from gitstate.core.checkpoint import Ref, find
from gitstate.core.handle import Handle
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
from gitstate.history.files import Side, diff_files, require_either
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import ReadView, Repository

if TYPE_CHECKING:
    from gitstate.history.noise import Noise


def ignored_paths(
    ignore: str | Sequence[StatePath], *handles: Handle | None, files: bool = False
) -> list[Keys]:
    """Patterns for `diff_parts`. As in a path, `memory` may be left out."""
    given = [ignore] if isinstance(ignore, str) else list(ignore)
    files = files or reading.names_files(given, *handles)
    patterns = [path_keys(pattern, wildcards=True, files=files) for pattern in given]
    return patterns + [
        (MEMORY, *keys)
        for keys in patterns
        if len(keys) > 1
        and not is_file_path(keys)
        and not any(step_matches(keys[0], part) for part in PARTS)
    ]


class PathReader:
    """Reads a path before and after a step. Walking backwards, each value is read only once."""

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


def parent_of(view: ReadView, commit: Commit) -> Commit | None:
    return view.objects.commit(commit.parent) if commit.parent else None


def diff(
    handle: Handle,
    a: Ref | None,
    b: Ref | None,
    other: Handle | None,
    path: Keys,
    ignore: list[Keys],
    noise: Noise | None,
) -> Diff:
    """See `Agent.diff`."""

    def read(repository: Repository, view: ReadView) -> Diff:
        if other is None:
            new = find(repository, view, a if b is None else b)
            old = parent_of(view, new) if a is None or b is None else find(repository, view, a)
            return diff_commits(view.objects, old, new, path=path, ignore=ignore, noise=noise)
        return other.read(partial(read_other, view.objects, find(repository, view, a)))

    def read_other(
        source: ObjectStore, old: Commit, repository: Repository, view: ReadView
    ) -> Diff:
        new = find(repository, view, a if b is None else b)
        return diff_commits(
            source, old, new, new_source=view.objects, path=path, ignore=ignore, noise=noise
        )

    return handle.read(read)


def diff_commits(
    source: ObjectStore,
    old: Commit | None,
    new: Commit,
    *,
    new_source: ObjectStore | None = None,
    path: Keys = (),
    ignore: Sequence[Keys] = (),
    noise: Noise | None = None,
) -> Diff:
    new_source = new_source or source
    sides = Side.of(source, old), Side.of(new_source, new)
    files = diff_files(*sides, path, ignore)
    if is_file_path(path):
        require_either(*sides, path)
        return Diff(files)
    read = parts_of if path and path[0] not in STATE_PARTS else state_parts_of
    old_parts, new_parts = read(source, old), read(new_source, new)
    values = diff_parts(
        old_parts, new_parts, source, new_source, path=path, ignore=ignore, noise=noise
    )
    return Diff([*values, *files])
