"""The first step at which two runs differ."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from cachetools import FIFOCache

from gitstate._util.paths import is_file_path
from gitstate.core.checkpoint import Checkpoint, describe
from gitstate.core.handle import Handle
from gitstate.core.parts import STATE_PARTS, Keys, value_at
from gitstate.encoding import LazyValue, Piece
from gitstate.encoding.deserializing import reporting_damage
from gitstate.history.changes import Diff
from gitstate.history.diff import is_ignored
from gitstate.history.files import Side, diff_files
from gitstate.history.steps import diff_commits
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.objectstore import ObjectStore

if TYPE_CHECKING:
    from gitstate.history.noise import Noise

MAX_CACHE_ENTRIES = 20_000


@dataclass(frozen=True)
class Divergence:
    """The first pair of checkpoints that differ. One is None where its run had ended."""

    shared: int
    """How many checkpoints agree before it."""
    checkpoint: Checkpoint | None
    other: Checkpoint | None
    diff: Diff
    """From `checkpoint` to `other`. Empty where a run had ended."""

    def __repr__(self) -> str:
        sides = (self.checkpoint, self.other)
        shown = [f"@{side.number} {side.step!r}" if side else "the end" for side in sides]
        return f"<Divergence after {self.shared} checkpoints: {' against '.join(shown)}>"


_Run = tuple[ObjectStore, CommitIndex]


def first_divergence(
    ours: Handle, theirs: Handle, path: Keys, ignore: list[Keys], noise: Noise | None
) -> Divergence | None:
    def with_run(handle: Handle, use: Callable[[_Run], Divergence | None]) -> Divergence | None:
        return handle.read(lambda repo, view: use((view.objects, repo.commit_index(view))))

    return with_run(ours, lambda a: with_run(theirs, lambda b: _compare(a, b, path, ignore, noise)))


def _compare(
    ours: _Run, theirs: _Run, path: Keys, ignore: list[Keys], noise: Noise | None
) -> Divergence | None:
    """Compares first with first, second with second, and so on: runs may differ, then agree."""
    digests = _Digests(ignore)
    for position in range(max(len(ours[1]), len(theirs[1]))):
        old, new = (
            objects.commit(branch.id(position)) if position < len(branch) else None
            for objects, branch in (ours, theirs)
        )
        if old is None or new is None:
            return Divergence(position, old and describe(old), new and describe(new), Diff())
        if old.tree == new.tree:
            continue
        files = diff_files(Side.of(ours[0], old), Side.of(theirs[0], new), path, ignore)
        if not files and all(
            digests.agree(value_at(ours[0], old, keys), value_at(theirs[0], new, keys), keys)
            for keys in ([path] if path else [(part,) for part in STATE_PARTS])
            if not is_file_path(keys)
        ):
            continue
        if diff := diff_commits(
            ours[0], old, new, new_source=theirs[0], path=path, ignore=ignore, noise=noise
        ):
            return Divergence(position, describe(old), describe(new), diff)
    return None


class _Digests:
    """Hashes values, leaving out their ignored paths.

    If every message has its own timestamp, two runs share no stored piece, and a diff at each
    step would read both states whole. A digest reads only what the step changed.
    """

    def __init__(self, ignore: list[Keys]) -> None:
        self._ignore = ignore
        self._cache = FIFOCache[Any, bytes](MAX_CACHE_ENTRIES)

    def agree(self, old: LazyValue | None, new: LazyValue | None, path: Keys) -> bool:
        if old is None or new is None:
            return old is new
        if old.fingerprint == new.fingerprint:
            return True
        with reporting_damage():
            return self._digest(old, path) == self._digest(new, path)

    def _digest(self, value: LazyValue, path: Keys) -> bytes:
        content = _hash(value.fingerprint)
        if (path, content) not in self._cache:
            shape, digest = value.shape, content
            if shape in ("list", "dict"):
                pieces = [self._of_piece(piece, shape, path) for piece in value.pieces()]
                digest = _hash(repr((shape, value.tags)).encode() + b"".join(pieces))
            self._cache[path, content] = digest
        return self._cache[path, content]

    def _of_piece(self, piece: Piece, shape: str, path: Keys) -> bytes:
        known = self._cache.get((path, piece.id, piece.start))
        if known is None:
            known = b"".join(
                (_hash(ascii(child.key_fingerprint).encode()) if shape == "dict" else b"")
                + self._digest(child, (*path, key))
                for key, child in piece.children()
                if not is_ignored((*path, key), self._ignore)
            )
            if piece.id:
                self._cache[path, piece.id, piece.start] = known
        return known


def _hash(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()
