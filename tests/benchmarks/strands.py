"""GitStorage beside Strands' LocalFileStorage, which keeps no history and syncs nothing."""

import asyncio
import warnings
from functools import partial
from uuid import uuid4

from strands.agent.conversation_manager import NullConversationManager
from strands.storage import LocalFileStorage

from gitstate import Store
from gitstate.integrations.strands import GitStorage
from tests.benchmarks.measuring import alternated, relative, scratch
from tests.integrations.strands.shop import clerk

PEER = "LocalFileStorage"
TURNS = 250


def converse(storage, **saving):
    agent = clerk(storage, uuid4().hex, **saving)
    for _ in range(3):
        agent("look tea")


def next_turn(storage, turns):
    """One more turn of an agent that has had that many."""
    agent = clerk(storage, uuid4().hex)
    for _ in range(turns):
        agent("look tea")
    return partial(agent, "look tea")


def next_turn_without_window(storage):
    agent = clerk(storage, uuid4().hex, {"conversation_manager": NullConversationManager()})
    agent("look tea")
    agent.messages = [m | {"tracking_id": uuid4().hex} for m in agent.messages * TURNS]
    return partial(agent, "look tea")


def writing(storage):
    """Twenty writes of a snapshot of a full window, each a turn on from the last."""
    agent, snapshots = clerk(storage, id := uuid4().hex), []
    key = f"{id}/scopes/agent/default/snapshots/snapshot_latest.json"
    for _ in range(30):
        agent("look tea")
        snapshots.append(asyncio.run(storage.read(key)))

    async def write():
        for data in snapshots[10:]:
            await storage.write(key, data)

    return lambda: asyncio.run(write())


def main(address=None):
    """`address` is a store to use in place of a new folder. It is left as it was found."""
    prefix, times = f"benchmark-{uuid4().hex}", partial(alternated, rounds=9)
    with scratch() as root, warnings.catch_warnings(action="ignore"):
        store = Store(address or root / "store")
        both = [s.namespace(prefix) for s in (GitStorage(store), LocalFileStorage(str(root)))]
        unsynced = Store(address or root / "store", durable=False, git_delay=1.0)
        storages = (*both, GitStorage(unsynced).namespace(prefix))
        for what, when in (("Strands, a run", "invocation"), ("Saving each message", "message")):
            runs = (partial(converse, storage, save_latest_on=when) for storage in storages)
            ours, peer, quick = times(*runs)
            relative(f"{what}, 3 turns", ours, peer, PEER)
            relative("The same with `durable=False` and `git_delay`", quick, peer, PEER)
        unsynced.close()
        ours, peer = times(*map(writing, both))
        relative("A write of 40 messages alone", ours / 20, peer / 20, PEER)

        late, peer, early = times(*(next_turn(s, TURNS) for s in both), next_turn(both[0], 10))
        relative(f"Strands, a turn after {TURNS}", late, peer, PEER)
        relative("The same, against an early turn", late, early, "early")
        whole = map(next_turn_without_window, both)
        relative(f"With no window, so {4 * TURNS:,} messages", *times(*whole), PEER)
        for name in store.agents(f"strands/{prefix}/"):
            store.delete(name)
