"""A session service for Google's Agent Development Kit in which every event is a checkpoint."""

import logging
from contextlib import suppress
from copy import deepcopy
from typing import Any
from urllib.parse import unquote

from gitstate import (
    Agent,
    AgentNotFoundError,
    Checkpoint,
    InvalidInputError,
    NotFoundError,
    in_thread,
)
from gitstate.integrations._adk_scopes import Scope, changing, read_together
from gitstate.integrations._attachments import with_base64, with_bytes
from gitstate.integrations._conversations import KEY
from gitstate.integrations._reasons import as_reason
from gitstate.integrations._stores import StoreOrPath, as_store
from gitstate.integrations._versions import importing
from gitstate.transcripts import step_name

with importing("google-adk", needed_by="GitSessionService", extra="adk"):
    from google.adk.errors import StaleSessionError
    from google.adk.errors.already_exists_error import AlreadyExistsError
    from google.adk.errors.session_not_found_error import SessionNotFoundError
    from google.adk.events import Event, EventActions
    from google.adk.platform.time import get_time
    from google.adk.platform.uuid import new_uuid
    from google.adk.sessions import BaseSessionService, Session, State
    from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

__all__ = ["GitSessionService"]

_STATE = "state"
_UPDATED = "gitstate.updated"
"""The key in `meta` for the session's `last_update_time`. That is in a list, to be no label."""
_RECENT = 100
"""How many events an append looks back over, for a repeat or a call that is waiting."""
_SHARED = (State.USER_PREFIX, State.APP_PREFIX)
_NO_ACTIONS = EventActions().model_dump(mode="json", exclude_none=True)

Values = dict[str, Any]


class GitSessionService(BaseSessionService):
    """Takes the place of `SqliteSessionService`.

    A session is the store's agent `adk/APP/USER/SESSION`. Its `user:` state is the agent
    `adk/APP/USER`, and its `app:` state is `adk/APP`. An event changes all of them or none.
    """

    def __init__(self, store: StoreOrPath = None) -> None:
        self.store = as_store(store)

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: Values | None = None,
        session_id: str | None = None,
    ) -> Session:
        """Saves the session's first checkpoint. Raises `AlreadyExistsError` if the id is taken."""
        id = (session_id or "").strip() or new_uuid()
        session = Session(id=id, app_name=app_name, user_id=user_id, last_update_time=get_time())
        await in_thread(self._create)(session, _storable(state or {}))
        return session

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        """The session, with its events in the order in which they were appended."""
        ids = app_name, user_id, session_id.strip()
        return await in_thread(self._get)(*ids, config or GetSessionConfig())

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        """With their state and without their events, the most recently updated last."""
        return ListSessionsResponse(sessions=await in_thread(self._list)(app_name, user_id))

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Erases the session with its history. The user's and the app's state stay."""
        with suppress(AgentNotFoundError):
            await in_thread(self.store.delete)(_name(app_name, user_id, session_id.strip()))

    async def get_user_state(self, *, app_name: str, user_id: str) -> Values:
        """The `user:` keys, without that prefix."""
        return (await in_thread(self._scopes(app_name, user_id)[0].read)())[0]

    async def append_event(self, session: Session, event: Event) -> Event:
        """Saves the event, at a cost that doesn't grow with the session."""
        await in_thread(self._append)(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Saves the events as one checkpoint."""
        await in_thread(self._append)(session, events)
        return list(events)

    async def close(self) -> None:
        """Packs what was written. Optional, and the service stays usable."""
        await in_thread(self.store.close)()

    def _agent(self, *ids: str) -> Agent:
        return self.store.agent(_name(*ids))

    def _scopes(self, app: str, user: str) -> tuple[Scope, Scope]:
        return Scope(self._agent(app, user)), Scope(self._agent(app))

    def _shared_state(self, app: str, user: str) -> Values:
        users, apps = read_together(*self._scopes(app, user))
        scopes = (State.APP_PREFIX, apps), (State.USER_PREFIX, users)
        return {prefix + key: value for prefix, state in scopes for key, value in state.items()}

    def _create(self, session: Session, state: Values) -> None:
        app, user = session.app_name, session.user_id
        agent = self._agent(app, user, session.id)
        meta = _ids(session) | {_UPDATED: [session.last_update_time]}
        own, *shared = _by_scope(state)

        def save() -> None:
            if agent.head:
                raise AlreadyExistsError(
                    f"Session with id {session.id} already exists. Get it, or choose another id."
                )
            with changing(agent, zip(self._scopes(app, user), shared, strict=True)) as mark:
                agent.save("create", {_STATE: own, KEY: []}, meta=meta | mark, expect=0)

        agent.retry(save)
        session.state = own | self._shared_state(app, user)

    def _get(self, app: str, user: str, id: str, config: GetSessionConfig) -> Session | None:
        count, since = config.num_recent_events, config.after_timestamp
        session = self._read(app, user, id, count if since is None else None)
        if session:
            if since is not None:
                events = [event for event in session.events if event.timestamp >= since]
                session.events = events[::-1][:count][::-1]
            # After the events, so that it has all that they changed.
            session.state |= self._shared_state(app, user)
        return session

    def _read(self, app: str, user: str, id: str, count: int | None) -> Session | None:
        """With the last `count` events, and none of the shared state."""
        agent = self._agent(app, user, id)
        if not (head := agent.head):
            return None
        try:
            state = agent.get(("memory", _STATE), head, plain=True)
            stored = [] if count == 0 else agent.get(("memory", KEY), head, plain=True, last=count)
            session = Session(id=id, app_name=app, user_id=user, state=state)
            session.events = list(map(Event.model_validate, with_base64(stored)))
        except AgentNotFoundError:  # It has just been deleted.
            return None
        except (NotFoundError, ValueError) as error:
            raise InvalidInputError(
                f"The agent {agent.name!r} is not a session that ADK can read. Choose another id, "
                f"or go back to an earlier checkpoint with `gitstate restore`. {error}"
            ) from error
        session.last_update_time = _updated(head)
        return session

    def _list(self, app: str, user: str | None) -> list[Session]:
        prefix = _name(app, "") if user is None else _name(app, user, "")
        names = (name.split("/")[2:] for name in self.store.agents(prefix))
        sessions: list[Session] = []
        for owner, id in (map(unquote, ids) for ids in names if len(ids) == 2):
            try:
                sessions += filter(None, [self._read(app, owner, id, 0)])
            except InvalidInputError as error:  # One bad edit must not hide all the others.
                logging.getLogger("gitstate").warning("%s", error)
        shared = {owner: self._shared_state(app, owner) for owner in {s.user_id for s in sessions}}
        for session in sessions:
            session.state |= deepcopy(shared[session.user_id])
        return sorted(sessions, key=lambda each: (each.last_update_time, each.user_id, each.id))

    def _append(self, session: Session, events: list[Event]) -> None:
        agent = self._agent(session.app_name, session.user_id, session.id)
        events = _new_events(agent, session, events)
        if not events:
            return
        agent.retry(lambda: self._save(agent, session, events))
        # In this thread, so that a call that is cancelled does not leave the session stale.
        session.last_update_time = events[-1].timestamp
        for event in events:
            self._apply_temp_state(session, event)
            self._commit_event_to_session(session, self._trim_temp_delta_state(event))

    def _save(self, agent: Agent, session: Session, events: list[Event]) -> None:
        head = agent.head
        if head is None:
            raise SessionNotFoundError(f"Session {session.id} not found. Create it first.")
        # Not only if it is later, since a restore takes it back.
        if _updated(head) != session.last_update_time:
            raise StaleSessionError(
                f"Session {session.id} has been changed or restored since this stale copy was "
                "read, and nothing was saved. Get the session again."
            )
        delta = {key: value for e in events for key, value in e.actions.state_delta.items()}
        own, *shared = _by_scope(_storable(delta))
        state = {_STATE: agent.get(("memory", _STATE), head, plain=True) | own} if own else None
        records = list(map(_record, events))
        step, meta = _step(events[-1], records), _meta(session, events)
        deltas = zip(self._scopes(session.app_name, session.user_id), shared, strict=True)
        with changing(agent, deltas) as mark:
            agent.append(step, {KEY: records}, set=state, meta=meta | mark, expect=head)


def _name(*ids: str) -> str:
    return "/".join(["adk", *(id.replace("%", "%25").replace("/", "%2F") for id in ids)])


def _updated(checkpoint: Checkpoint) -> float:
    """An edit or a repair records no such time, and counts as an update."""
    return float(checkpoint.meta.get(_UPDATED, [checkpoint.time.timestamp()])[0])


def _lasting(state: Values) -> Values:
    return {key: value for key, value in state.items() if not key.startswith(State.TEMP_PREFIX)}


def _storable(state: Values) -> Values:
    """As JSON data, in the way of ADK's own durable services."""
    actions = EventActions(state_delta=_lasting(state))
    dumped = actions.model_dump(mode="json", by_alias=True)["stateDelta"]
    return dict(_with_floats(dumped, actions.state_delta))


def _with_floats(dumped: Any, given: Any) -> Any:
    """Puts back each infinity and NaN, which pydantic's JSON has as None."""
    if isinstance(dumped, dict) and isinstance(given, dict):
        return {key: _with_floats(item, given.get(key)) for key, item in dumped.items()}
    if isinstance(dumped, list) and isinstance(given, list | tuple):
        return list(map(_with_floats, dumped, given))
    return float(given) if dumped is None and isinstance(given, float) else dumped


def _by_scope(state: Values) -> list[Values]:
    """The session's own keys, the user's and the app's."""
    own = {key: value for key, value in state.items() if not key.startswith(_SHARED)}
    shared = ({k.removeprefix(p): v for k, v in state.items() if k.startswith(p)} for p in _SHARED)
    return [own, *shared]


def _new_events(agent: Agent, session: Session, events: list[Event]) -> list[Event]:
    """Without fragments of a streamed reply, and without events that are saved already."""
    events = [event for event in events if not event.partial]
    ids = {event.id for event in events}
    if not any(event.id in ids for event in session.events[-_RECENT:]) or not agent.head:
        return events
    saved = agent.get(("memory", KEY), plain=True)
    return [event for event in events if _record(event) not in saved]


def _record(event: Event) -> Values:
    actions = event.actions.model_copy(update={"state_delta": _lasting(event.actions.state_delta)})
    record = event.model_copy(update={"actions": actions}).model_dump(
        mode="json", exclude_none=True
    )
    record["actions"] = _with_floats(record["actions"], {"state_delta": actions.state_delta})
    # Empty actions would crowd every diff.
    record["actions"] = {k: v for k, v in record["actions"].items() if v != _NO_ACTIONS.get(k)}
    return dict(with_bytes(record, lambda key, _: key == "inline_data"))


def _step(last: Event, records: list[Values]) -> str:
    if last.actions.rewind_before_invocation_id:
        return "rewind"
    if last.actions.compaction:
        return "compact"
    if spoken := [record for record in records if "content" in record]:
        return step_name(spoken, "adk")
    if last.actions.end_of_agent:
        return "end"
    return "error" if last.error_code else "state" if last.actions.state_delta else "event"


def _ids(session: Session) -> Values:
    return {"app_name": session.app_name, "user_id": session.user_id, "session_id": session.id}


def _meta(session: Session, events: list[Event]) -> Values:
    last = events[-1]
    usages = [event.usage_metadata for event in events if event.usage_metadata]
    meta = {
        "invocation_id": last.invocation_id,
        "agent": last.author != "user" and last.author,
        "input_tokens": sum(usage.prompt_token_count or 0 for usage in usages),
        "output_tokens": sum(
            (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            for usage in usages
        ),
        "error": as_reason(": ".join(filter(None, (last.error_code, last.error_message)))),
        "waiting": ", ".join(_awaited(session.events[-_RECENT:] + events)),
        _UPDATED: [last.timestamp],
    }
    # With the ids again, since a fork starts with its source's.
    return _ids(session) | {key: value for key, value in meta.items() if value}


def _awaited(events: list[Event]) -> list[str]:
    """What the agents have asked the client for since it last spoke."""
    asked = []
    for event in reversed(events):
        # ADK writes its summaries in the user's name too.
        if event.author == "user" and (event.content or event.actions.rewind_before_invocation_id):
            break
        for call in event.get_function_calls() if event.long_running_tool_ids else ():
            if call.id in (event.long_running_tool_ids or ()):
                match call.args:
                    case {"originalFunctionCall": {"name": name}}:
                        asked.append(f"approval of {name}")
                    case _:
                        asked.append(f"the result of {call.name}")
        # A buffering service passes on this event without the call that came before it.
        held = event.actions.requested_tool_confirmations
        asked += [f"approval of {r.name}" for r in event.get_function_responses() if r.id in held]
    return list(dict.fromkeys(asked))
