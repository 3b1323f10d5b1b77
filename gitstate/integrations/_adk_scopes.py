"""ADK's user and app state: agents of their own, which change together with a session.

No transaction spans agents, so the session's checkpoint is the commit point. Before it, each scope
notes its share in a side log. Whoever finds a note that a killed writer left applies it if that
checkpoint was made, and drops it if not. See docs/internals/adk.md.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from typing import Any
from uuid import uuid4

from gitstate import (
    ANY,
    Agent,
    AgentNotFoundError,
    Checkpoint,
    ConflictError,
    SaveRefusedError,
    StorageError,
)

_LOG = "adk"
_WRITE = "gitstate.write"
"""In `meta`, an id that the checkpoints of one write share. It is in a list, to be no label."""


class Scope:
    """The state that a user's or an app's sessions share. Its keys are the agent's memory."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.notes = agent.side_log(_LOG)

    def read(self) -> tuple[dict[str, Any], Checkpoint | None]:
        unsaved = self.catch_up()
        state = self.agent.resume()
        return state.memory | unsaved, state.checkpoint

    def catch_up(self) -> dict[str, Any]:
        """Waits for a write that is under way, or settles one that was cut short.

        If a hook or the disk refuses that, it returns the changes, so that reading goes on.
        """
        for note in self.notes.read():
            try:
                with self.notes.locked():
                    self.settle()
            except (SaveRefusedError, StorageError):
                return dict(note["delta"]) if self._is_due(note) else {}
        return {}

    def settle(self) -> None:
        """The caller holds the lock, so the writer of any note is dead, or has lost its leases."""
        for note in self.notes.read():
            session = self.agent.store.agent(note["session"])
            if _newest(session) == note["after"][session.name]:
                # A writer that only froze may yet save the session. After this write it can't.
                session.side_log(_LOG).replace([])
            if self._is_due(note):
                self.apply(note)
            self.notes.clear()

    def apply(self, note: Mapping[str, Any]) -> None:
        meta = {"gitstate.shared": True, _WRITE: [note["id"]]}
        # Named after the session, so that `blame` says where a value came from.
        self.agent.update(note["session"], note["delta"], meta=meta, expect=ANY)

    def _is_due(self, note: Mapping[str, Any]) -> bool:
        # The other scope is a witness too, in case the session has been deleted since.
        done = [name for name in note["after"] if self._has_write(name, note)]
        return bool(done) and self.agent.name not in done

    def _has_write(self, name: str, note: Mapping[str, Any]) -> bool:
        with suppress(AgentNotFoundError):
            log = self.agent.store.agent(name).log(all=True)
            since = takewhile(lambda each: each.number > note["after"][name], log)
            return any(each.meta.get(_WRITE) == [note["id"]] for each in since)
        return False


def read_together(user: Scope, app: Scope) -> tuple[dict[str, Any], dict[str, Any]]:
    """Both states, with no event in one of them and not yet in the other."""
    while True:
        (users, seen), (apps, _) = user.read(), app.read()
        if not apps:
            return users, apps
        user.catch_up()
        if user.agent.head == seen:
            return users, apps


@contextmanager
def changing(
    session: Agent, deltas: Iterable[tuple[Scope, dict[str, Any]]]
) -> Iterator[dict[str, Any]]:
    """Applies the deltas if the block saves the session, with the `meta` that it is given.

    The user's scope comes first and the session last, so that all take the locks in that order.
    """
    changed = {scope: delta for scope, delta in deltas if delta}
    if not changed:
        yield {}
        return
    with ExitStack() as locks:
        for scope in changed:
            locks.enter_context(scope.notes.locked())
            scope.settle()
        locks.enter_context(session.side_log(_LOG).locked())
        agents = (session, *(scope.agent for scope in changed))
        after = {each.name: _newest(each) for each in agents}
        write = {"id": uuid4().hex, "session": session.name, "after": after}
        for scope, delta in changed.items():
            scope.notes.replace([write | {"delta": delta}])
        # After an error the notes stay, as after a kill: the save may have been made all the same.
        yield {_WRITE: [write["id"]]}
        for scope, delta in changed.items():
            with suppress(ConflictError):  # Whoever took over the scope settles its note.
                scope.apply(write | {"delta": delta})
                scope.notes.clear()


def _newest(agent: Agent) -> int:
    return head.number if (head := agent.head) else 0
