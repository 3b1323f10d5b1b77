"""What changed between two checkpoints, or in one step."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from gitstate._util.files import explaining_failures
from gitstate._util.paths import is_file_path, step_matches
from gitstate.core import reading
from gitstate.core.checkpoint import Ref, find
from gitstate.core.graphs import place_of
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
)
from gitstate.core.stops import stops
from gitstate.errors import CorruptedStoreError, NotFoundError, PrunedError
from gitstate.history.changes import Change, Diff
from gitstate.history.details import new_stops, of_threads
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
    sources = source, new_source
    is_thread = place_of(new) or (old and place_of(old))
    try:
        values = diff_parts(old_parts, new_parts, *sources, path=path, ignore=ignore, noise=noise)
    except NotFoundError:
        if not (is_thread and of_threads(sources, old, new, path, ignore, noise).has_path):
            raise
        values = Diff()
    changes = [*values, *files]
    if not is_thread:
        return Diff(changes, stops=stops(new_source, new))

    def details() -> list[Change]:
        try:
            with explaining_failures("read a diff's details"):
                return of_threads(sources, old, new, path, ignore, noise).added_to(changes)
        except CorruptedStoreError as error:
            raise PrunedError(
                f"Checkpoint @{new.number} can no longer be read as it was when it was compared, "
                "as after a prune. Compare again, and if that fails run `gitstate verify`."
            ) from error

    return Diff(changes, details, new_stops(sources, old, new))
