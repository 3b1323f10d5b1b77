"""GitStore against SqliteStore, or with a PostgreSQL URL against PostgresStore on that server.

`python -m tests.benchmarks.memories [ADDRESS]`. It writes only to namespaces of its own there.
"""

import random
import statistics
import sys
import uuid
from contextlib import contextmanager
from functools import partial

from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from gitstate.integrations.langgraph import GitStore
from tests.benchmarks.measuring import heading, relative, scratch, timed
from tests.benchmarks.workloads import text

CALLS, DIMS, BATCH = 300, 384, 5000


def embed(texts):
    """Takes next to no time, so that the rows show the store's."""
    return [list(random.Random(each).randbytes(DIMS)) for each in texts]


@contextmanager
def stores(address, index=None):
    """Ours, the peer and a namespace prefix. Both sync every write."""
    root = (f"benchmark-{uuid.uuid4().hex[:8]}",)
    with scratch() as folder, GitStore(address or folder / "store", index=index) as ours:
        if address and "://" in address:
            from langgraph.store.postgres import PostgresStore

            opening = PostgresStore.from_conn_string(address)
        else:
            opening = SqliteStore.from_conn_string(str(folder / "store.db"))
        with opening as peer:
            peer.setup()
            try:
                yield ours, peer, root
            finally:
                if address:
                    ours.erase(root)
                    while left := peer.search(root, limit=2000):
                        peer.batch([PutOp(item.namespace, item.key, None) for item in left])


class Items:
    """Facts of 200 characters under random keys, dealt out to some namespaces of one store."""

    def __init__(self, store, root, count, namespaces):
        self.store, self.random = store, random.Random(1)
        self.namespaces = [(*root, f"{count}", f"user-{number}") for number in range(namespaces)]
        self.keys = [
            (each, self.key()) for each in self.namespaces for _ in range(count // namespaces)
        ]
        for start in range(0, count, BATCH):
            store.batch([PutOp(*key, self.value()) for key in self.keys[start : start + BATCH]])

    def key(self):
        return str(uuid.UUID(int=self.random.getrandbits(128)))

    def value(self):
        return {"text": text(self.random, 200)}

    def get(self):
        return partial(self.store.get, *self.random.choice(self.keys))

    def put(self):
        """Half add an item, and half replace one."""
        namespace, key = self.random.choice(self.keys)
        return partial(
            self.store.put, namespace, self.random.choice([key, self.key()]), self.value()
        )

    def search(self, query=None):
        return partial(self.store.search, self.random.choice(self.namespaces), query=query)


def in_turns(*makers, calls=CALLS):
    """The mean time of the calls that each makes, since a median would hide packing."""
    times = [[timed(make()) for make in makers] for _ in range(calls)]
    return [statistics.fmean(column) for column in zip(*times, strict=True)]


def one_user(address):
    with stores(address) as (ours, peer, root):
        both, name = [Items(each, root, 20, 1) for each in (ours, peer)], type(peer).__name__
        for call in ("get", "search", "put"):
            found = in_turns(*(getattr(each, call) for each in both), calls=40)
            relative(f"Memories, 20 items: {call}", *found, name)


def growth(address, what, few, many, large=100_000):
    with stores(address) as (ours, peer, root), stores(address) as (small, _, small_root):
        sides = Items(ours, root, large, many), Items(small, small_root, 1000, few)
        sides += (Items(peer, root, large, many),)
        for call in ("get", "put"):
            at_large, at_small, theirs = in_turns(*(getattr(side, call) for side in sides))
            title = f"Memories, {large:,} items {what}: {call}"
            relative(title, at_large, at_small, "at 1,000 items")
            relative("The same", at_large, theirs, type(peer).__name__)
        found = in_turns(sides[0].search, sides[2].search, calls=3)
        relative("The same: search one namespace", *found, type(peer).__name__)


def ranking(address):
    """Beside InMemoryStore: the others need an extension of their database."""
    index = {"dims": DIMS, "embed": embed}
    with stores(address, index) as (ours, _, root):
        both = [Items(each, root, 1000, 1) for each in (ours, InMemoryStore(index=index))]
        found = in_turns(*(partial(each.search, "food") for each in both), calls=5)
        relative(f"Memories, 1,000 items of {DIMS} dimensions: query", *found, "InMemoryStore")


def main(address=None):
    one_user(address)
    growth(address, "in one namespace", 1, 1)
    growth(address, "in namespaces of 100", 10, 1000)
    ranking(address)


if __name__ == "__main__":
    heading()
    main(*sys.argv[1:2])
