"""A checkpoint and its state as callers see them, and how they are read from a commit."""

import reprlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeAlias

from gitstate import encoding
from gitstate._util.objects import FileSource
from gitstate.core.files import Files
from gitstate.core.parts import FILES, STATE_PARTS, parts_of
from gitstate.encoding.deserializing import Unknown
from gitstate.errors import CheckpointNotFoundError, InvalidInputError
from gitstate.repo import lookup
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository


@dataclass(frozen=True)
class Checkpoint:
    """One save. A prune keeps its number, but may change its commit id."""

    number: int
    step: str
    commit: str
    time: datetime
    size: int
    """The bytes of stored JSON in `memory` and `decisions`."""
    meta: dict[str, Any] = field(compare=False)  # The commit's id covers it.

    def __repr__(self) -> str:
        when = f"{self.time:%Y-%m-%d %H:%M:%S}"
        return f"<Checkpoint @{self.number} {self.step!r} {self.commit[:7]} {when} UTC>"


@dataclass(frozen=True)
class State:
    """What a checkpoint holds. The values are new objects, and the caller's to change."""

    memory: Any
    decisions: list[Any]
    checkpoint: Checkpoint | None
    """None only from `resume`, when there is no checkpoint yet."""
    extra: Any = None
    files: Files = field(default_factory=Files, compare=False)
    """The working folder: bytes by path, read on demand. `files.skipped` has what was left out."""

    def __repr__(self) -> str:
        where = f"@{found.number} {found.step!r}" if (found := self.checkpoint) else "(unsaved)"
        return f"<State {where} memory={reprlib.repr(self.memory)} decisions={len(self.decisions)}>"


Ref: TypeAlias = str | int | Checkpoint
"""A step name, a number (12 or "@12"), "HEAD", "HEAD~3", a commit id, or a checkpoint."""


def find(repository: Repository, view: ReadView, ref: Ref | None) -> Commit:
    if isinstance(ref, Checkpoint):
        return _find_again(repository, view, ref)
    if ref is None or (isinstance(ref, str | int) and not isinstance(ref, bool)):
        return lookup.resolve(repository, view, ref)
    raise InvalidInputError(
        f"A ref is a step name, a number or a Checkpoint, not {type(ref).__name__}."
    )


def require_ref(ref: Ref | None, action: str) -> Ref:
    """Refuses None, which may come from a failed search and would mean the newest checkpoint."""
    if ref is None:
        raise InvalidInputError(
            f"None is no checkpoint to {action}. Give a step name, a number or a Checkpoint."
        )
    return ref


def describe(commit: Commit) -> Checkpoint:
    size = sum([commit.sizes.get(part, 0) for part in STATE_PARTS])
    meta = encoding.loads(commit.meta) if commit.meta else {}
    return Checkpoint(commit.number, commit.step, commit.id.hex(), commit.time, size, meta)


def checkpoint_fields(checkpoint: Checkpoint) -> dict[str, Any]:
    """As JSON data, the way that commands print it."""
    return {
        "number": checkpoint.number,
        "step": checkpoint.step,
        "commit": checkpoint.commit,
        "time": checkpoint.time.isoformat(),
        "size": checkpoint.size,
        "meta": encoding.to_json(checkpoint.meta),
    }


def state_fields(state: State) -> dict[str, Any]:
    """What `show --json` prints, and what hooks and bisect's commands are given."""
    return {
        **(checkpoint_fields(state.checkpoint) if state.checkpoint else {}),
        **{part: encoding.to_json(getattr(state, part)) for part in STATE_PARTS},
    }


def read_state(
    source: FileSource, commit: Commit, *, plain: bool = False, unknown: Unknown | None = None
) -> State:
    values = {
        part: encoding.decode(entry, source, plain=plain, unknown=unknown)
        for part, entry in parts_of(source, commit).items()
    }
    files = Files(source, commit) if FILES in commit.sizes else Files()
    return State(**values, checkpoint=describe(commit), files=files)


def _find_again(repository: Repository, view: ReadView, wanted: Checkpoint) -> Commit:
    lookup.resolve(repository, view, None)
    commit = lookup.by_number(repository, view, wanted.number)
    if commit.time == wanted.time and commit.step == wanted.step:
        return commit
    # After a pull, an abandoned branch may have the same number as `main`.
    for commit in repository.abandoned_commits(view):
        if (commit.number, commit.time) == (wanted.number, wanted.time):
            return commit
    raise CheckpointNotFoundError(
        f"{wanted!r} is not a checkpoint of {repository.name!r}: its @{wanted.number} is another "
        "save. Pass a checkpoint from this agent's log."
    )
