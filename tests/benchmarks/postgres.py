"""A store on PostgreSQL against PostgresSaver, on one throwaway server that syncs as it comes."""

import random
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import MessagesState

from gitstate import Store
from gitstate.core.postgres import catalog
from gitstate.core.terms import HAS_LABEL
from gitstate.integrations.langgraph import GitSaver
from tests.benchmarks.graphs import tool_loop
from tests.benchmarks.measuring import (
    ROUNDS,
    alternated,
    megabytes,
    relative,
    row,
    scratch,
)
from tests.benchmarks.workloads import text
from tests.postgres.servers import Postgres, Relay

_numbers = count()


def size_of(server, schema):
    """With indexes, and with the dead rows that no vacuum has taken yet."""
    query = (
        "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class "
        "WHERE relkind = 'r' AND relnamespace = %s::regnamespace"
    )
    return server.sql(query, [schema])[0][0]


class Savers:
    """Each call opens a saver on empty tables, and notes their schema."""

    def __init__(self, server, root):
        self.server, self.root, self.schemas = server, root, {}

    def store(self, url):
        return Store(url, cache=self.root / str(next(_numbers)))

    @contextmanager
    def ours(self):
        url = self.server.new_store()
        self.schemas["ours"] = url.rpartition("=")[2]
        with GitSaver(self.store(url)) as saver:
            yield saver

    @contextmanager
    def peer(self):
        schema = self.schemas["peer"] = f"peer_{next(_numbers)}"
        self.server.sql(f"CREATE SCHEMA {schema}")
        url = f"{self.server.url()}?options=-csearch_path%3D{schema}"
        with PostgresSaver.from_conn_string(url) as saver:
            saver.setup()
            yield saver


def graphs(savers, what, steps, threads, rounds):
    builder = tool_loop(MessagesState, steps)

    def run(opening):
        with opening() as saver:
            graph = builder.compile(checkpointer=saver)
            for thread in range(threads):
                config = {"configurable": {"thread_id": f"t{thread}"}, "recursion_limit": 2 * steps}
                result = graph.invoke({"messages": [HumanMessage("Go.")]}, config)
                assert len(result["messages"]) == steps + 1

    openings = (nullcontext, savers.ours, savers.peer)
    bare, ours, peer = alternated(*(partial(run, each) for each in openings), rounds=rounds)
    if threads == 1:
        relative(f"{what}: time added", ours - bare, peer - bare, "PostgresSaver")
    else:
        relative(f"{what}: time", ours, peer, "PostgresSaver")
    sizes = (size_of(savers.server, savers.schemas[side]) for side in ("ours", "peer"))
    relative("The database's size after it", *sizes, "PostgresSaver", megabytes)


def latest_state(savers, steps):
    def fill(saver, every):
        config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
        for step in range(every, steps + 1, every):
            versions = {"messages": f"{step:032}"}
            given = {"channel_values": {"messages": messages[:step]}, "channel_versions": versions}
            config = saver.put(config, empty_checkpoint() | given, {"step": step}, versions)

    def read(saver):
        found = saver.get_tuple({"configurable": {"thread_id": "t"}})
        assert len(found.checkpoint["channel_values"]["messages"]) == steps

    generator = random.Random(1)
    messages = [HumanMessage(text(generator, 1900), id=str(n)) for n in range(steps)]
    with savers.ours() as warm, savers.peer() as peer:
        fill(warm, 1)
        fill(peer, 20)  # Its read does not depend on the history, which would take 1 GB.
        url = f"{savers.server.url()}?schema={savers.schemas['ours']}"
        cache = warm.store.path.parent
        actions = (
            lambda: read(GitSaver(savers.store(url))),
            lambda: read(GitSaver(Store(url, cache=cache))),
            lambda: read(peer),
        )
        *ours, theirs = alternated(*actions, rounds=9)
    for kind, time in zip(("an empty cache", "a warm cache"), ours, strict=True):
        relative(
            f"The latest state of {steps:,} steps, 2 MB, with {kind}", time, theirs, "PostgresSaver"
        )


def alternation(savers, lengths, turns):
    def take_turns(agents):
        for turn in range(turns):
            agent = agents[turn % 2]
            agent.get("messages", last=4)
            agent.append("turn", {"messages": [message]}, expect=agent.head)

    pairs, message = [], {"role": "user", "content": text(random.Random(1), 1000)}
    for length in lengths:
        url = savers.server.new_store()
        pairs.append([savers.store(url).agent("t") for _ in range(2)])
        for n in range(length):
            pairs[-1][0].append("step", {"messages": [message | {"id": n}]})
        pairs[-1][1].load()
    short, long = (time / turns for time in alternated(*(partial(take_turns, p) for p in pairs)))
    relative(
        f"A turn on two machines in alternation, after {lengths[1]:,} steps",
        long,
        short,
        f"after {lengths[0]}",
    )


def finding(savers, sizes):
    """Twenty agents match. The others are only rows of the catalog, since no query reads them."""
    stores = []
    for size in sizes:
        stores.append(store := savers.store(url := savers.server.new_store()))
        for n in range(20):
            store.agent(f"failed/{n}").save("step", meta={"customer": "c7", "error": "timed out"})
        schema = url.rpartition("=")[2]
        savers.server.sql(f"""
            INSERT INTO {schema}.agents (key, name, status, written)
            SELECT decode(md5(n::text), 'hex'), ('t/' || n)::bytea, 'ok', 2e15 + n
            FROM generate_series(21, {size}) AS n;
            INSERT INTO {schema}.terms
            SELECT key, slot, hashtextextended(key::text, slot)
            FROM {schema}.agents, generate_series(1, 4) AS slot WHERE status = 'ok';
            ANALYZE""")
    label = catalog._digest((HAS_LABEL, "customer", "c7"))
    conditions = {
        "status": "status = 'error'",
        "where": f"key IN (SELECT agent FROM {schema}.terms WHERE term = ANY('{{{label}}}'))",
    }
    for name, value in ({"status": "error", "where": {"customer": "c7"}}).items():

        def find(store):
            assert len(list(store.find(**{name: value}))) == 20

        small, large = alternated(*(partial(find, store) for store in stores), rounds=9)
        query = f"SELECT name FROM {schema}.agents WHERE {conditions[name]}"
        plan = savers.server.sql(f"EXPLAIN {query} ORDER BY written DESC, key LIMIT 100")
        scan = "a sequential scan" if "Seq Scan" in str(plan) else "an index scan"
        relative(
            f"`find({name}=)`, {sizes[1]:,} agents: {scan}", large, small, f"{sizes[0]:,} agents"
        )


def traffic(savers, saves):
    def per_call(action):
        trips, sent = relay.trips, relay.sent
        for _ in range(saves):
            action()
        return (relay.trips - trips) / saves, (relay.sent - sent) / saves

    def position():
        return server.sql("SELECT pg_current_wal_insert_lsn() - '0/0'")[0][0]

    def append():
        agent.append("step", {"messages": [{"role": "user", "content": text(generator, 1000)}]})

    server, generator = savers.server, random.Random(1)
    with Relay(server) as relay:
        store = savers.store(relay.url(url := server.new_store()))
        agent, schema = store.agent("t"), url.rpartition("=")[2]
        append()
        empty, start = size_of(server, schema), position()
        trips, sent = per_call(append)
        log = int(position() - start) / saves
        server.sql("VACUUM FULL")
        kept = (size_of(server, schema) - empty) / saves
        row(
            "Round trips for a save, and for a warm read",
            f"{trips:.2f}, {per_call(agent.load)[0]:.2f}",
        )
        row(
            "An appended 1 KB message: sent, logged and kept",
            ", ".join(f"{n / 1000:.1f} KB" for n in (sent, log, kept)),
        )
        saver, names, saves = GitSaver(store), count(), 20
        graph = tool_loop(MessagesState, 4).compile(checkpointer=saver)

        def run():
            graph.invoke(
                {"messages": [HumanMessage("Go.")]}, {"configurable": {"thread_id": next(names)}}
            )

        run()
        runs = per_call(run)[0]
        reads = per_call(lambda: saver.get_tuple({"configurable": {"thread_id": 1}}))[0]
        row(
            "Round trips for a new thread of four steps, and for its `get_tuple`",
            f"{runs:.0f}, {reads:.0f}",
        )


def main(rounds=ROUNDS):
    with Postgres(fsync="on", shared_buffers="128MB") as server, scratch() as root:
        savers = Savers(server, root)
        graphs(savers, "LangGraph on PostgreSQL, 500 steps", 500, 1, rounds)
        graphs(savers, "200 threads of four steps", 4, 200, rounds)
        latest_state(savers, 1000)
        alternation(savers, (100, 5000), 256)
        finding(savers, (10_000, 100_000))
        traffic(savers, 1024)
