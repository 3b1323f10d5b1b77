"""What is written is what is read, as in Strands' own storage."""

import asyncio
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("strands.storage")

from strands.storage import InMemoryStorage
from strands.types.exceptions import StorageError

from gitstate import Store
from gitstate.integrations.strands import GitStorage
from tests.integrations.strands.shop import KEY, NAME


def snapshot(data, created_at="2026-03-01T09:30:00.000250Z", **options):
    value = {"scope": "agent", "schema_version": "1.0", "created_at": created_at, "data": data}
    return json.dumps(value | {"app_data": {}}, **{"ensure_ascii": False} | options).encode()


PLAIN = snapshot({"messages": [{"role": "user", "content": [{"text": "thé"}]}], "state": {"n": 1}})
AS_STATE = (
    PLAIN,
    snapshot({"state": [1e22, -0.0, 2**80, float("nan"), {"$type": "tuple", "value": []}]}),
    *(snapshot({}, time) for time in ("2026-03-01T09:30:00Z", "2026-03-01T09:30:00.250Z", "noon")),
    *(snapshot({}, time) for time in ("0001-01-01T00:00:00Z", "2026-03-01T09:30:00+02:00")),
)
AS_TEXT = (
    *(b"", b"\xff\x00", b"null", b"[]", b'{"data": {}}', b"\xef\xbb\xbf" + PLAIN, PLAIN + b"\n"),
    *(
        PLAIN.replace(b'"n": 1', new)
        for new in (b'"n": 1, "n": 2', b'"n": 1.50', b'"n": "\\ud800"')
    ),
    *(snapshot({"é": 1}, ensure_ascii=True), snapshot({}, indent=2), snapshot({}, None)),
    *(snapshot({"snapshot": 1}), snapshot({"messages": 1}), snapshot([])),
    *(PLAIN.replace(b"1}", b"[" * depth + b"]" * depth + b"}") for depth in (300, 100_000)),
)
KEYS = (
    *(KEY, KEY.replace("42", "4"), KEY.replace("/agent/", "/multiAgent/"), f"a/scopes/{KEY}"),
    *(f"{KEY}/x", KEY.replace("latest", "1"), "session/42/agent/default", "session/42"),
    *("a", "A", "a/b", "/a//b/", "a/b/c", "a/.", "a/messages", "$type", "é *\n", "files:x"),
    *("", "/", "a/../b", "a\\b"),
)


async def answers(storage, seed):
    pick, found = random.Random(seed), []
    views = [storage, storage, storage.namespace("/"), storage.namespace("a").namespace("/b/")]
    for _ in range(500):
        key = pick.choice(KEYS)
        write = ("write", key, pick.choice(AS_STATE + AS_TEXT))
        start = ("list", key[: pick.randrange(len(key) + 1)])
        method, *arguments = pick.choice([write, write, start, ("read", key), ("delete", key)])
        view = pick.choice(views)
        try:
            found.append((method, key, await getattr(view, method)(*arguments)))
        except StorageError:
            found.append((method, key, StorageError))
    return found, [await view.search("thé agent b") for view in views]


@pytest.mark.parametrize("seed", range(2))
def test_random_calls_answer_as_in_memory(seed, store):
    expected = asyncio.run(answers(InMemoryStorage(), seed))
    assert asyncio.run(answers(GitStorage(store), seed)) == expected


def test_a_snapshot_is_state_only_if_that_gives_its_bytes_back(store, address):
    for data in AS_STATE + AS_TEXT:
        asyncio.run(GitStorage(store).write(KEY, data))
        assert asyncio.run(GitStorage(address).read(KEY)) == data
        assert isinstance(store.agent(NAME).get("snapshot"), dict) == (data in AS_STATE)
    store.agent(NAME).prune(keep_last=1, keep=1)
    store.agent(NAME).restore(1)
    assert asyncio.run(GitStorage(address).read(KEY)) == PLAIN


WORDS = st.from_regex(
    "messages|content|role|user|toolUse|toolResult|status|error|text|metadata|usage|inputTokens"
    "|tracking_id|state|orchestrator_id|interrupt_state|interrupts|activated|response"
    "|__bytes_encoded__|data",
    fullmatch=True,
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@settings(max_examples=30)
@given(messages=st.lists(JSON, max_size=3), others=st.dictionaries(WORDS, JSON, max_size=3))
def test_any_json_in_a_snapshot_comes_back(store, messages, others):
    storage, data = GitStorage(store), snapshot(others | {"messages": messages})
    asyncio.run(storage.write(KEY, data))
    assert asyncio.run(storage.read(KEY)) == data


def test_failures_are_storage_errors_and_lose_nothing(store, address):
    def refuse(save):
        raise ValueError("over budget")

    storage = GitStorage(store)
    asyncio.run(storage.write("notes/a.md", bytearray(b"one")))
    with pytest.raises(StorageError, match="is str. Give bytes"):
        asyncio.run(storage.write("notes/a.md", "two"))
    with pytest.raises(StorageError, match="notes/a.md.*over budget"):
        asyncio.run(GitStorage(Store(address, pre_save=refuse)).write("notes/a.md", b"two"))
    assert asyncio.run(storage.read("notes/a.md")) == b"one"
    assert [info.name for info in store.find(where={"gitstate.shared": True})] == ["strands/notes/"]
