"""The same calls give the same answers as ADK's own services."""

import asyncio
import random
from datetime import date

import pytest

pytest.importorskip("google.adk")

from google.adk.errors import StaleSessionError
from google.adk.events import Event, EventActions
from google.adk.platform import time as adk_time
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

from gitstate.integrations.adk import GitSessionService
from tests.integrations.adk.shop import IDS, NAME
from tests.support import invoke

KEYS = ("n", "messages", "", "user:n", "user:", "user:app:n", "app:n", "app:$type", "temp:n")
VALUES = (
    *(None, False, 0, 0.1 + 0.2, 2**70, "é\n", (1, 2), {}, {"a": {"b": None}}, {1: 2}),
    *(date(2026, 1, 2), b"text", b"\xff", {3}, types.Part(function_call={"name": "f"})),
)
PARTS = (
    types.Part(text="Hello"),
    types.Part(
        function_call={"id": "1", "name": "f", "args": {"a": None}}, thought_signature=b"\xfe"
    ),
    types.Part(function_response={"id": "1", "name": "f", "response": {"rows": (1, 2)}}),
    types.Part.from_bytes(data=bytes(range(256)), mime_type="audio/wav"),
)


async def answers(service, seed):
    pick, held, clock = random.Random(seed), [], [1000.0]
    adk_time.set_time_provider(lambda: clock[0])

    def delta():
        return {pick.choice(KEYS): pick.choice(VALUES) for _ in range(pick.randrange(4))}

    def event():
        clock[0] += 0.1
        return Event(
            id=str(clock[0]),
            author=pick.choice(["user", "clerk"]),
            content=pick.choice([None, types.ModelContent(pick.sample(PARTS, 2))]),
            actions=EventActions(state_delta=delta(), agent_state=pick.choice([None, {}])),
            partial=pick.random() < 0.1,
        )

    async def call():
        app, user = pick.choice(["a", "a/b"]), pick.choice(["b", "b%2Fc", "b/c", ""])
        ids = {"app_name": app, "user_id": user, "session_id": pick.choice(["c", " c ", "é/."])}
        match pick.randrange(12) if held else 0:
            case 0 | 1:
                held.append(await service.create_session(**ids, state=delta()))
                return held[-1]
            case 2 | 3 | 4:
                old = pick.choice(held[-6:])
                ids = {"app_name": old.app_name, "user_id": old.user_id, "session_id": old.id}
                config = GetSessionConfig(
                    num_recent_events=pick.choice([None, None, 0, 1, 2]),
                    after_timestamp=pick.choice([None, None, old.last_update_time]),
                )
                found = await service.get_session(**ids, config=config)
                held.extend(filter(None, [found]))
                return found
            case 5:
                return await service.list_sessions(app_name=app, user_id=pick.choice([user, None]))
            case 6:
                return await service.delete_session(**ids)
            case 7:
                return await service.get_user_state(app_name=app, user_id=user)
            case 8:
                session = pick.choice(held[-4:])
                return await service.append_events(session, [event(), event()]), session
        session = pick.choice(held[-4:])
        return await service.append_event(session, event()), session

    def frozen(value):
        if isinstance(value, list | tuple):
            return list(map(frozen, value))
        return value.model_dump() if hasattr(value, "model_dump") else value

    found = []
    for _ in range(200):
        clock[0] += 1
        try:
            found.append(frozen(await call()))
        except Exception as error:
            found.append(type(error).__name__)
    adk_time.reset_time_provider()
    return found


@pytest.mark.parametrize("seed", range(2))
def test_random_calls_answer_as_on_sqlite(seed, store, tmp_path):
    expected = asyncio.run(answers(SqliteSessionService(str(tmp_path / "adk.db")), seed))
    for ours, theirs in zip(
        asyncio.run(answers(GitSessionService(store), seed)), expected, strict=True
    ):
        assert ours == theirs
    errors = {answer for answer in expected if isinstance(answer, str)}
    assert errors == {"AlreadyExistsError", "SessionNotFoundError", "StaleSessionError"}


def test_late_and_repeated_events_are_kept_as_in_memory(store):
    async def stored(service):
        session = await service.create_session(**IDS)
        for id, time, n in [("a", 30, 1), ("b", 10, 2), ("a", 30, 1), ("b", 20, 3)]:
            await service.append_event(session, Event(id=id, timestamp=time, state={"user:n": n}))
        return await service.get_session(**IDS)

    ours = asyncio.run(stored(GitSessionService(store)))
    assert ours == asyncio.run(stored(InMemorySessionService()))
    assert [event.timestamp for event in ours.events] == [30, 10, 20]


def test_a_restore_makes_a_live_session_stale_and_a_prune_does_not(store, address):
    async def main(service):
        session = await service.create_session(**IDS)
        for n in range(3):
            await service.append_event(session, Event(state={"n": n}))
        store.agent(NAME).prune(keep_last=2)
        await service.append_event(session, Event(state={"n": 3, "user:n": 3}))
        invoke("--dir", address, "restore", NAME, "HEAD~1")
        with pytest.raises(StaleSessionError, match="Get the session again"):
            await service.append_event(session, Event(state={"n": 4, "user:n": 4}))
        assert session.state == {"n": 3, "user:n": 3}
        assert (await service.get_session(**IDS)).state == {"n": 2, "user:n": 3}

    asyncio.run(main(GitSessionService(address)))
