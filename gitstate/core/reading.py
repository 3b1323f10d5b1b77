"""Reading a checkpoint's state, or one value of it."""

import sys
from itertools import islice
from typing import Any

from gitstate._util.paths import format_path
from gitstate.core.checkpoint import Ref, State, find, read_state
from gitstate.core.handle import Handle
from gitstate.core.parts import MEMORY, StatePath, full_path, value_at
from gitstate.encoding import LazyValue
from gitstate.encoding.deserializing import Unknown
from gitstate.errors import InvalidInputError, NotFoundError, PrunedError
from gitstate.repo.repository import ReadView, Repository


def load(
    handle: Handle,
    ref: Ref | None,
    plain: bool = False,
    unknown: Unknown | None = None,
    validate: bool | StatePath = False,
) -> State:
    def read(repository: Repository, view: ReadView) -> State:
        commit = find(repository, view, ref)
        if validate:
            from gitstate.core.conversation import require_healthy

            advice = "Mend it with agent.repair({}), or go back with agent.recover()."
            other = "Load it without validation, or give the messages' path."
            require_healthy(view.objects, commit, validate, advice, other)
        state = read_state(view.objects, commit, plain=plain, unknown=unknown)
        if commit.id == view.main or handle.has_seen(commit) is None:
            handle.note_head(view.head)
        return state

    return watched(handle, handle.read(read))


def watched(handle: Handle, state: State) -> State:
    """A state's files are read later. If they are gone by then, that need not be damage."""
    loaded = state.checkpoint

    def require_current() -> None:
        if loaded and handle.checkpoint(loaded).commit != loaded.commit:
            raise PrunedError(
                f"Checkpoint @{loaded.number} of {handle.name!r} was rewritten after it was "
                "loaded. Load it again."
            )

    if state.files.tree:
        state.files.require_current = require_current
    return state


def get(
    handle: Handle,
    path: StatePath,
    ref: Ref | None,
    plain: bool = False,
    unknown: Unknown | None = None,
    last: int | None = None,
) -> Any:
    keys = full_path(path) or (MEMORY,)
    if last is not None and not (type(last) is int and last >= 0):
        raise InvalidInputError(f"last is {last!r}. Give how many items to read, as in 20.")

    def read(repository: Repository, view: ReadView) -> Any:
        commit = find(repository, view, ref)
        value = value_at(view.objects, commit, keys)
        if value is None:
            raise NotFoundError(
                f"Checkpoint @{commit.number} of {handle.name!r} has nothing at "
                f"{format_path(keys)}. `gitstate show` prints what it holds."
            )
        if last is None:
            return value.value(plain=plain, unknown=unknown)
        if value.shape != "list" or value.tags:
            raise InvalidInputError(f"{format_path(keys)} is not a list. Leave out `last`.")
        return [item.value(plain=plain, unknown=unknown) for item in _last_items(value, last)]

    return handle.read(read)


def _last_items(value: LazyValue, count: int) -> list[LazyValue]:
    """Reads only the segments that hold them."""
    backwards = (item for piece in value.pieces()[::-1] for _, item in piece.children()[::-1])
    return list(islice(backwards, min(count, sys.maxsize)))[::-1]
