"""GitSessionService beside ADK's SqliteSessionService. Both sync every write."""

import asyncio
import warnings
from functools import partial
from uuid import uuid4

from google.adk.events import Event
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

from gitstate.integrations.adk import GitSessionService
from tests.benchmarks.measuring import alternated, relative, scratch
from tests.integrations.adk import shop

PEER = "SqliteSessionService"
LONG = 5000


def event(**state):
    return Event(author="clerk", content=types.ModelContent("It is in stock. " * 30), state=state)


async def converse(service, app, tool):
    runner, id = shop.runner(service, app=app), uuid4().hex
    for _ in range(3):
        await shop.turn(runner, f"{tool} tea", id)


async def grown(service, app, count):
    session = await service.create_session(app_name=app, user_id="ann")
    for _ in range(count // 10):
        await service.append_events(session, [event() for _ in range(10)])
    return session


async def append(service, session):
    for n in range(20):
        await service.append_event(session, event(n=n))


async def calls_alone(service, app):
    """Those that the runner makes for three turns with a tool call each."""
    id = (await service.create_session(app_name=app, user_id="ann")).id
    for turn in range(3):
        session = await service.get_session(app_name=app, user_id="ann", session_id=id)
        for state in ({}, {}, {"turn": turn}, {}):
            await service.append_event(session, event(**state))


async def get(service, session):
    await service.get_session(app_name=session.app_name, user_id="ann", session_id=session.id)


def main(address=None):
    """`address` is a store to use in place of a new folder. It is left as it was found."""
    app = f"benchmark_{uuid4().hex}"
    with scratch() as root, asyncio.Runner() as loop, warnings.catch_warnings(action="ignore"):

        def times(*calls):
            return alternated(*(lambda call=call: loop.run(call()) for call in calls), rounds=9)

        ours = GitSessionService(address or root / "store")
        both = ours, SqliteSessionService(str(root / "sessions.db"))
        for what, action in {
            "ADK, a run of 3 turns": partial(converse, app=app, tool="look"),
            "The same, changing all three scopes": partial(converse, app=app, tool="add"),
            "Its calls to the service alone": partial(calls_alone, app=app),
        }.items():
            relative(what, *times(*(partial(action, service) for service in both)), PEER)

        short = loop.run(grown(ours, app, 10))
        long = [(service, loop.run(grown(service, app, LONG))) for service in both]
        late, peer, early = times(*(partial(append, *each) for each in (*long, (ours, short))))
        relative(f"ADK, an event after {LONG:,}", late / 20, peer / 20, PEER)
        relative("The same, against a short session", late / 20, early / 20, "short")
        relative("Getting that session", *times(*(partial(get, *each) for each in long)), PEER)
        for name in ours.store.agents(f"adk/{app}"):
            ours.store.delete(name)
