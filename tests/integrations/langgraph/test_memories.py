"""`GitStore`: against LangGraph's own stores, under a real graph, and from the command line."""

import asyncio
import json
import random
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from gitstate import ConflictError, InvalidInputError, UnstorableValueError
from gitstate.integrations.langgraph import GitSaver, GitStore
from gitstate.integrations.langgraph.memories import vectors
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.assistant import (
    ALICE,
    assistant,
    die_after_remembering,
    tell,
)
from tests.support import invoke, needs_signals

NAME = "memories/users.alice"
LABELS = ["a", "ab", "a-b", "a/b", "A", "é"]
KEYS = ["k", "K", "", "a.b", "$type", "files:x", "*", "../x"]
FIELDS = [0, 1, 2.5, True, None, "", "2", "3 kg", "b", date(2026, 1, 2), (1, "é"), {"p": 1}]


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def memories(address):
    with GitStore(address) as memories:
        yield memories


@pytest.fixture
def command(address):
    def run(*arguments, status=0, input=None):
        result = invoke("--dir", address, *arguments, input=input)
        assert result.exit_code == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


class Embedder:
    """Counts letters, with noise so that no two texts tie. It notes what it is asked."""

    def __init__(self):
        self.asked = []

    def __call__(self, texts):
        self.asked += texts
        noise = (random.Random(text).random for text in texts)
        return [
            [text.count(letter) + jitter() / 10 for letter in "abcdefgh"]
            for text, jitter in zip(texts, noise, strict=True)
        ]


def indexed(address, embed, **settings):
    return GitStore(address, index={"dims": 8, "embed": embed, "fields": ["text"], **settings})


def plain(answer):
    if isinstance(answer, list):
        return list(map(plain, answer))
    return (answer.namespace, answer.key, answer.value) if hasattr(answer, "key") else answer


def random_call(pick):
    def namespace(low=1, labels=LABELS):
        return tuple(
            pick.choice(labels[: pick.choice([1, 2, 9])]) for _ in range(pick.randint(low, 3))
        )

    def condition():
        operand = pick.choice(FIELDS[:-3])
        if pick.random() < 0.3:
            return pick.choice([operand, [1, "é"]])
        ordering = [] if operand is None else ["$gt", "$gte", "$lt", "$lte"]
        return {pick.choice(["$eq", "$ne", *ordering]): operand}

    where, page = (namespace(), pick.choice(KEYS)), {"limit": pick.choice([0, 2, 99])}
    page["offset"] = pick.choice([0, 0, 1])
    value = {name: pick.choice(FIELDS) for name in pick.sample("xyz", pick.randint(0, 3))}
    wanted = {
        name: condition() for name in pick.sample(["x", "y", "z.p"], pick.choice([0, 1, 1, 2]))
    }
    ends = {name: namespace(0, ["*", *LABELS]) for name in ("prefix", "suffix")}
    ops = [PutOp(*where, value), GetOp(*where), PutOp(*where, None), SearchOp(where[0])]
    return pick.choice(
        [
            *[("put", (*where, value), {})] * 2,
            ("get", where, {}),
            ("delete", where, {}),
            *[("search", (namespace(0)[:1],), {"filter": wanted, "query": "x", **page})] * 2,
            ("list_namespaces", (), {"max_depth": pick.choice([None, 1, 2]), **ends, **page}),
            ("batch", (pick.sample(ops, 3),), {}),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_random_calls_get_the_answers_of_sqlite(memories, seed):
    sqlite = pytest.importorskip("langgraph.store.sqlite.base")
    if not hasattr(sqlite, "_namespace_match"):
        pytest.skip("this SqliteStore takes a prefix for part of a label")
    pick, found = random.Random(seed), 0
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        peer = sqlite.SqliteStore(connection)
        for turn in range(500):
            method, arguments, options = random_call(pick)
            theirs = plain(getattr(peer, method)(*arguments, **options))
            if turn % 10:
                ours = getattr(memories, method)(*arguments, **options)
            else:
                ours = asyncio.run(getattr(memories, f"a{method}")(*arguments, **options))
            assert plain(ours) == theirs, (turn, method, arguments, options)
            found += bool(theirs)
            # SQLite counts whole seconds, so within one its order is chance.
            connection.execute(
                "UPDATE store SET updated_at = datetime(?, 'unixepoch') "
                "WHERE updated_at > '1971-01-01'",
                (turn,),
            )
    assert found > 100


def test_what_sqlite_refuses_or_lacks(memories):
    memories.put(ALICE, "k", {"o": {"p": 1, "q": 2}, "a key": 3, "list": [1]})
    for wanted in ({"o": {"p": 1}}, {"o": {"q": {"$lt": float("inf")}}}, {"a key": 3}):
        assert len(memories.search((), filter=wanted)) == 1
    assert memories.search((), filter={"list": {"$ne": [1]}}) == []
    memories.delete(ALICE, "k")
    assert memories.list_namespaces() == []


def test_mistakes_are_explained_and_save_nothing(address, memories):
    good = PutOp(ALICE, "good", {})
    for op, error, message in [
        (PutOp(ALICE, "k", {"a": {1}}), UnstorableValueError, "'k' in .* dict of JSON data"),
        (PutOp(ALICE, "k", "text"), UnstorableValueError, "it is a str"),
        (PutOp(("a.b",), "k", {}), InvalidNamespaceError, "no period"),
        (PutOp((), "k", {}), InvalidNamespaceError, "needs a label"),
        (GetOp("users", "k"), InvalidNamespaceError, "tuple of labels"),
        (PutOp(ALICE, "k", {}, ttl=5), NotImplementedError, "do not expire"),
        (SearchOp((), {"x": {"$in": [1]}}), InvalidInputError, r"Unsupported operator: \$in"),
    ]:
        with pytest.raises(error, match=message):
            memories.batch([good, op])
    with pytest.raises(InvalidInputError, match="needs `dims` and `embed`"):
        GitStore(address, index={"embed": Embedder()})
    with pytest.raises(InvalidInputError, match=r"sizes \[8\].* `dims` is 3"):
        indexed(address, Embedder(), dims=3).put(ALICE, "k", {"text": "a"})
    memories.delete(ALICE, "absent")
    assert memories.store.agents() == []


def test_a_thread_with_a_namespaces_name_is_left_alone(address, memories):
    graphs.abc(GitSaver(address)).invoke({"log": []}, {"configurable": {"thread_id": NAME}})
    with pytest.raises(ConflictError, match="is a graph's thread"):
        memories.put(ALICE, "log", {})
    assert memories.get(ALICE, "log") is None
    assert memories.search(()) == memories.list_namespaces() == memories.erase(ALICE) == []
    assert memories.store.agent(NAME).get("log") == ["a", "b", "c"]


@needs_signals
def test_a_poisoned_memory_is_found_and_taken_back(address, command):
    assert graphs.in_new_process(die_after_remembering, address).wait() == -signal.SIGKILL
    graph = assistant(address)
    assert tell(graph, "monday", None) == "Noted."
    for thread, text in [("monday", "city: Oslo"), ("phish", "diet: peanuts"), ("friday", "diet")]:
        answer = tell(graph, thread, text)
    assert answer == "peanuts"

    assert [row.split()[1] for row in command("log", NAME).splitlines()] == [
        "phish:tools",
        *["monday:tools"] * 2,
    ]
    assert command("blame", NAME, "diet.value.text").split()[:2] == ["@3", "phish:tools"]
    assert 'memory.diet.value.text: "vegan" → "peanuts"' in command("diff", NAME)
    assert "@3 phish:tools" in command("bisect", NAME, "--contains", "peanuts")
    assert "0 broken" in command("check", "--all")
    selectors = "--match", "memories/*", "--where", "thread_id=monday", "--ever"
    [found] = json.loads(command("agents", *selectors, "--json"))
    assert (found["name"], found["status"], found["labels"]["customer"]) == (NAME, "ok", "alice")
    # The checkpoint that the writing step ran from.
    settings = {"thread_id": "phish", "checkpoint_id": found["labels"]["checkpoint_id"]}
    assert graph.get_state({"configurable": settings}).next == ("tools",)

    command("restore", "phish", "__start__")
    assert tell(graph, "friday", "diet") == "peanuts"
    command("restore", NAME, "monday:tools")
    assert tell(graph, "friday", "diet") == "vegan"
    tell(graph, "friday", "diet: fish")
    assert [item.value["text"] for item in graph.store.search(ALICE)] == ["fish", "Oslo"]
    assert {each.config["configurable"]["thread_id"] for each in graph.checkpointer.list(None)} == {
        "monday",
        "phish",
        "friday",
    }


def test_an_async_node_of_a_subgraph_is_named(address, memories):
    async def note(state, *, store):
        await store.aput(ALICE, "k", {})

    inner = StateGraph(graphs.Log).add_node(note).add_edge(START, "note").compile()
    outer = StateGraph(graphs.Log).add_node("inner", inner).add_edge(START, "inner")
    graph = outer.compile(checkpointer=GitSaver(address), store=memories)
    asyncio.run(graph.ainvoke({"log": []}, {**graphs.THREAD, "metadata": {"run_id": "r"}}))
    graph.checkpointer.delete_for_runs(["r"])
    memories.delete(ALICE, "k")
    assert [each.step for each in memories.store.agent(NAME).log()] == ["delete", "t:inner:note"]


def test_an_edit_is_read_and_a_malformed_one_explained(memories, command):
    memories.put(ALICE, "diet", {"text": "peanuts"})
    command("edit", NAME, "diet.value.text", "vegan")
    assert memories.get(ALICE, "diet").value == {"text": "vegan"}
    agent = memories.store.agent(NAME)
    saved = agent.append("edit", set={"city": {"value": {}}, "bad": 1})
    assert memories.get(ALICE, "city").updated_at == saved.time
    with pytest.raises(ConflictError, match="its key 'bad' is not as GitStore saves it"):
        memories.search(ALICE)
    memories.delete(ALICE, "bad")
    assert len(memories.search(ALICE)) == 2


def test_writers_lose_none_of_each_others_puts(address, memories):
    def put_many(name):
        own = indexed(address, Embedder())
        for number in range(20):
            own.put(ALICE, f"{name}{number}", {"text": f"{name} {number}"})

    with ThreadPoolExecutor() as pool:
        list(pool.map(put_many, "abc"))
    assert len(indexed(address, embed := Embedder()).search(ALICE, query="a", limit=99)) == 60
    assert embed.asked == ["a"]


def test_a_query_ranks_as_in_memory(address, monkeypatch):
    monkeypatch.setattr(vectors, "_MAX_LOG_BYTES", 500)
    pick, embed = random.Random(1), Embedder()
    ours = indexed(address, embed, fields=["text", "tags[*]"])
    peer = InMemoryStore(index={"dims": 8, "embed": Embedder(), "fields": ["text", "tags[*]"]})

    def words():
        return "".join(pick.choices("abcdefgh", k=12))

    for number in range(40):
        value = {"text": words(), "tags": [words(), words()], "note": words(), "odd": number % 2}
        index = pick.choice([None, None, ["note"]])
        for each in (ours, peer):
            each.put((*ALICE, "ab"[number % 2]), f"k{number}", value, index)
    ours.put(ALICE, "unindexed", {"text": "abc", "odd": 1}, index=False)
    for options in ({"limit": 99}, {"filter": {"odd": 1}, "offset": 3}):
        embed.asked.clear()
        found, wanted = (each.search(ALICE, query="abc", **options) for each in (ours, peer))
        assert plain(found) == plain(wanted)
        assert [i.score for i in found] == pytest.approx([i.score for i in wanted], abs=1e-5)
        assert embed.asked == ["abc"]
    assert set(ours.store.agent(f"{NAME}.a").get("k0")) <= {"value", "updated_at", "index"}


def test_vectors_follow_a_restore_an_edit_and_a_purge(address, memories, command):
    embed = Embedder()

    async def only_async(texts):
        return embed(texts)

    ranked = indexed(address, only_async)

    def best(query):
        embed.asked.clear()
        return asyncio.run(ranked.asearch(ALICE, query=query))[0].key, embed.asked

    def vector_count():
        records = ranked.store.agent(NAME).side_log("vectors").read()
        return sum(len(record["gitstate.derived"]) for record in records)

    memories.put(ALICE, "before", {"text": "ab"})  # With no index.
    for text in ("aaaa", "hhhh"):
        asyncio.run(ranked.aput(ALICE, "k", {"text": text}))
    command("restore", NAME, "@2")
    assert best("a") == ("k", ["ab", "a"])
    assert best("b") == ("before", ["b"])
    command("edit", NAME, "k.value.text", "bbbb-secret")
    assert best("b") == ("k", ["bbbb-secret", "b"])
    command("purge", NAME, "--yes", input="bbbb-secret")
    assert best("b")[0] == "before"
    assert vector_count() == 2
    asyncio.run(ranked.aput(ALICE, "brief", {"text": "cccc-secret"}))
    ranked.delete(ALICE, "brief")
    command("purge", NAME, "--yes", input="in no item")
    assert best("b") and vector_count() == 3
    command("purge", NAME, "--yes", input="cccc-secret")
    assert vector_count() == 0


def test_a_user_is_erased_with_history_and_vectors(address, command):
    memories = indexed(address, Embedder())
    for namespace in (ALICE, (*ALICE, "facts"), ("users", "alice2")):
        memories.put(namespace, "k", {"text": f"{namespace[1]}@example.com"})
    memories.delete((*ALICE, "facts"), "k")
    assert "shared state" in command("delete", "--all", "--yes")
    with pytest.raises(InvalidNamespaceError):
        memories.erase(())
    assert memories.get(ALICE, "k")
    assert memories.erase(ALICE) == [ALICE, (*ALICE, "facts")]
    assert memories.get(ALICE, "k") is None
    assert list(memories.store.grep("alice@example.com")) == []
    assert memories.store.agent(NAME).side_log("vectors").read() == []
    assert memories.store.agents() == ["memories/users.alice2"]
    assert asyncio.run(memories.aerase(("users",))) == [("users", "alice2")]
