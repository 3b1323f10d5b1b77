"""GitSaver against LangGraph's conformance suite, and against InMemorySaver on real graphs."""

import asyncio
import copy
import dataclasses
import enum
import ipaddress
import re
import sys
from collections import OrderedDict, deque, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage
from langgraph import types
from langgraph.checkpoint import base
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, Interrupt, Send
from pydantic import RootModel, SecretStr

from gitstate.encoding import Record
from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD, Driver, ask, chain, question, say
from tests.integrations.langgraph.support import HAS_ALLOWLIST, needs_allowlist
from tests.support import fsck

Overwrite = getattr(types, "Overwrite", list)  # LangGraph 1.0.0 can only add to a channel.

needs_ordered_replay = pytest.mark.skipif(
    graphs.HAS_DELTAS and not hasattr(base, "writes_sort_key"),
    reason="this InMemorySaver replays parallel writes in a random order",
)


def test_the_conformance_suite_passes_whole(store):
    @checkpointer_test(name="GitSaver")
    async def saver():
        yield GitSaver(store)

    results = asyncio.run(validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


def conversation(run, saver, schema=graphs.MessagesState):
    graph = graphs.chat(saver, schema)
    for n in range(2):
        run.invoke(graph, question(n))
    run.call(graph, "update_state", THREAD, {"messages": [RemoveMessage("q1")]})
    run.invoke(graph, question(3))
    return graph


def delta_conversation(run, saver):
    return conversation(run, saver, graphs.DeltaMessages)


def time_travel(run, saver, schema=graphs.Log):
    graph = graphs.abc(saver, schema)
    run.invoke(graph, {"log": ["1"]})
    run.invoke(graph, {"log": ["2"]})
    states = run.history(graph)
    earlier = states[len(states) // 2].config
    run.invoke(graph, None, earlier)
    run.invoke(graph, None, run.call(graph, "update_state", earlier, {"log": ["x"]}, as_node="a"))
    run.invoke(graph, {"log": ["3"]}, states[0].config)
    run.call(graph, "update_state", earlier, None, as_node="__copy__")
    run.invoke(graph, {"log": Overwrite(["new"])})
    return graph


def delta_time_travel(run, saver):
    return time_travel(run, saver, graphs.DeltaLog)


def interrupts(run, saver, schema=graphs.Log):
    def twice(state):
        return {"log": [interrupt_for("first"), interrupt_for("second")]}

    def interrupt_for(name):
        return ask(name)(None)["log"][0]

    graph = graphs.parallel(saver, schema, quick=say("quick"), twice=twice)
    run.invoke(graph, {"log": []})
    run.invoke(graph, Command(resume="yes", update={"log": ["edit"]}))
    run.invoke(graph, Command(resume="no"))
    return graph


def delta_interrupts(run, saver):
    return interrupts(run, saver, graphs.DeltaLog)


def failure(run, saver):
    divisors = [1, 0]
    graph = chain(saver, a=say("a"), b=lambda state: {"log": [1 / divisors.pop()]})
    run.invoke(graph, {"log": []})
    run.invoke(graph, None)
    return graph


def sends(run, saver):
    graph = graphs.fan_out(saver, graphs.DeltaLog)
    run.invoke(graph, {"log": []})
    run.invoke(graph, {"log": ["again"]})
    return graph


def subgraphs(run, saver):
    graph = graphs.nested(saver)
    run.invoke(graph, {"log": []})
    paused = run.state(graph)
    inside = paused.tasks[0].state.config
    run.call(graph, "update_state", inside, {"log": ["edit"]}, as_node="one")
    run.invoke(graph, Command(resume="yes"))
    run.invoke(graph, None, inside)
    run.invoke(graph, Command(resume="again"))
    run.state(graph, paused.config)
    return graph


def parallel_subgraphs(run, saver):
    inner = {name: chain(None, graphs.DeltaLog, one=say(name), check=ask(name)) for name in "xy"}
    graph = graphs.parallel(saver, **inner)
    graph.invoke({"log": []}, THREAD, durability=run.durability)
    pauses = {pause.value: pause.id for pause in run.state(graph).interrupts}
    run.invoke(graph, Command(resume={pauses["y?"]: "no"}))
    run.invoke(graph, Command(resume={pauses["x?"]: "yes"}))
    return graph


def remembering_subgraph(run, saver):
    graph = graphs.remembering(saver)
    for _ in range(3):
        run.invoke(graph, {"log": []})
    run.invoke(graph, None, run.history(graph)[1].config)
    run.invoke(graph, {"log": []})
    return graph


def typed_state(run, saver, schema, best):
    graph = chain(saver, schema, find=lambda state: {"best": best}, ask=ask("ok"))
    run.invoke(graph, {"log": ["start"]})
    run.invoke(graph, Command(resume="yes"))
    return graph


def pydantic_state(run, saver):
    return typed_state(run, saver, graphs.Research, graphs.Source(url="u"))


def dataclass_state(run, saver):
    return typed_state(run, saver, graphs.Plan, graphs.Step("s"))


def functional_api(run, saver):
    graph = graphs.functional(saver)
    for input in (1, Command(resume=10), 2, Command(resume=100)):
        run.invoke(graph, input)
    return graph


@pytest.mark.parametrize(
    ("is_async", "durability"), [(False, "async"), (True, "async"), (False, "exit")]
)
@pytest.mark.parametrize(
    "scenario",
    [
        conversation,
        delta_conversation,
        time_travel,
        delta_time_travel,
        interrupts,
        pytest.param(delta_interrupts, marks=needs_ordered_replay),
        failure,
        pytest.param(sends, marks=needs_ordered_replay),
        subgraphs,
        parallel_subgraphs,
        remembering_subgraph,
        pydantic_state,
        dataclass_state,
        functional_api,
    ],
)
def test_a_graph_behaves_as_it_does_in_memory(store, scenario, is_async, durability):
    expected, actual = Driver(is_async, durability), Driver(is_async, durability)
    expected.history(scenario(expected, InMemorySaver()))
    graph = scenario(actual, GitSaver(store))
    graph.checkpointer = GitSaver(store.address)
    actual.history(graph)
    assert actual.seen == expected.seen
    fsck(store.agent("t").path)


class Colour(enum.Enum):
    RED = "red"


class Text(str):
    pass


class Numbers(RootModel[list[int]]):
    pass


Point = namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Frozen:
    name: str


VALUES = [
    *(None, True, 2**63, -0.0, float("inf"), "é\ud800", b"\xff", bytearray(b"a"), Text("t")),
    *((1, (2,)), {1, 2}, {(1, "a")}, frozenset({Frozen("f")}), deque([1], 3), OrderedDict(a=1)),
    *({1: "a", (1, 2): "b", None: "c"}, {"$gitstate": "tuple", "$type": "set", "value": [1]}),
    *({UUID(int=1): 1, date(2026, 1, 2): 2, Colour.RED: 3}, UUID(int=7), Decimal("1.10")),
    *(datetime(2026, 1, 2, tzinfo=UTC), datetime(2026, 1, 2, 3, tzinfo=ZoneInfo("Europe/Oslo"))),
    *(date(2026, 1, 2), time(1, 2, tzinfo=timezone(timedelta(hours=1))), timedelta(1, 2, 3)),
    *(Path("a/b"), re.compile("a+", re.I), ipaddress.ip_network("192.0.2.0/24"), SecretStr("s")),
    *(Colour.RED, Point(1, 2), Numbers([1]), graphs.Source(url="u"), graphs.Step("s")),
    *(Send("n", {"a": Point(1, 2)}), Command(goto="n"), Interrupt("why"), Overwrite([1])),
    *(AIMessageChunk("a"), Document("d", metadata={"on": date(2026, 1, 2)}), KeyError("k")),
    *(Record("langgraph:extension", {"code": 0}), "long " * 9000, [AIMessage("m" * 90)] * 300),
]


def round_trip(saver, value):
    values = {"alone": value, "listed": [value], "__routing": {"in": value}}
    checkpoint = generate_checkpoint(
        channel_values=values, channel_versions=dict.fromkeys(values, 1)
    )
    config = saver.put(generate_config("t"), checkpoint, {"it": value}, dict.fromkeys(values, 1))
    saver.put_writes(config, [("alone", value)], "task")
    if isinstance(saver, GitSaver):
        saver = GitSaver(saver.store, serde=saver.serde)
    found = saver.get_tuple(config)
    return repr((sorted(found.checkpoint["channel_values"].items()), *found[2::2]))


@pytest.mark.parametrize(
    "allowed", [True, pytest.param(None, marks=needs_allowlist)], ids=["permissive", "strict"]
)
def test_every_value_comes_back_as_it_does_from_memory(store, allowed):
    serde = JsonPlusSerializer(**{"allowed_msgpack_modules": allowed} if HAS_ALLOWLIST else {})
    for value in VALUES:
        try:
            expected = round_trip(InMemorySaver(serde=serde), value)
        except TypeError:
            assert not HAS_ALLOWLIST, "only an old serializer refuses any of these"
            pytest.raises(TypeError, round_trip, GitSaver(store, serde=serde), value)
            continue
        assert round_trip(GitSaver(store, serde=serde), value) == expected


def test_pickle_is_only_used_where_the_serializer_says_so(store):
    with pytest.raises(TypeError, match="Fraction"):
        round_trip(GitSaver(store), Fraction(1, 3))
    assert store.agents() == []
    pickling = JsonPlusSerializer(pickle_fallback=True)
    assert "Fraction(1, 3)" in round_trip(GitSaver(store, serde=pickling), Fraction(1, 3))
    with pytest.raises(NotImplementedError, match="pickle"):
        GitSaver(store).get_tuple(THREAD)


@needs_allowlist
def test_a_strict_serializer_imports_nothing_that_the_store_names(store, tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("class Thing:\n    def __init__(self, **given): ...")
    monkeypatch.syspath_prepend(tmp_path)
    thing = dataclasses.make_dataclass("Thing", ["size"])
    thing.__module__ = "stranger"
    strict = JsonPlusSerializer(allowed_msgpack_modules=None)
    assert "{'size': 3}" in round_trip(GitSaver(store, serde=strict), thing(3))
    assert "stranger" not in sys.modules
    allowed = GitSaver(store, serde=strict).with_allowlist([("stranger", "Thing")])
    found = allowed.get_tuple(THREAD).checkpoint["channel_values"]["alone"]
    assert type(found) is sys.modules.pop("stranger").Thing


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


@pytest.mark.parametrize("scenario", [conversation, delta_conversation])
def test_an_encrypting_serializer_is_obeyed(store, scenario):
    expected, actual = Driver(), Driver()
    scenario(expected, InMemorySaver())
    scenario(actual, GitSaver(store, serde=EncryptedSerializer(Reversing())))
    assert actual.seen == expected.seen
    agent = store.agent("t")
    states = [agent.load(checkpoint) for checkpoint in agent.log()]
    assert "question" not in repr([(state.memory, state.extra) for state in states])


EDITS = {
    "a field": lambda items: setattr(items[0], "content", "edited"),
    "deep inside": lambda items: items[1].tool_calls[0]["args"].update(page=True),
    "an empty dict": lambda items: items[0].additional_kwargs.update(note=1),
    "a new attribute": lambda items: setattr(items[0], "note", 1),
    "a new __dict__": lambda items: object.__setattr__(items[0], "__dict__", vars(AIMessage("b"))),
    "a renamed key": lambda items: (args := items[1].tool_calls[0]["args"]).update(
        number=args.pop("page")
    ),
    "a dataclass": lambda items: setattr(items[2], "name", "edited"),
    "an unwatched type": lambda items: items[-1].append(2),
    "a window": lambda items: items.pop(0),
    "the order": lambda items: items.reverse(),
}


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_a_change_in_place_is_saved(store, edit, is_loaded):
    call = {"name": "search", "args": {"page": 1}, "id": "call"}
    items = [AIMessage("a"), AIMessage("", tool_calls=[call]), graphs.Step("s")]
    items += [deque([1])] if edit == "an unwatched type" else []
    saver, config = GitSaver(store), generate_config("t")
    for version in (1, 2, 3):
        if version == 3:
            items = saver.get(THREAD)["channel_values"]["items"] if is_loaded else items
            EDITS[edit](items)
        versions = {"items": version}
        checkpoint = generate_checkpoint(channel_values={"items": items}, channel_versions=versions)
        config = saver.put(config, checkpoint, {}, versions)
    assert repr(saver.get(config)["channel_values"]["items"]) == repr(items)


def test_an_old_message_is_serialized_once(store):
    dumped = []

    class Counting(JsonPlusSerializer):
        def dumps_typed(self, value):
            dumped.append(repr(value))
            return super().dumps_typed(value)

    for turn in range(2):
        graphs.chat(GitSaver(store, serde=Counting())).invoke(question(turn), THREAD)
    assert sum("id='m1'" in text for text in dumped) == 2  # As a write, and in its channel.


def test_a_saver_can_be_copied(store):
    saver = GitSaver(store)
    graphs.abc(saver).invoke({"log": []}, THREAD)
    assert copy.deepcopy(saver).get_tuple(THREAD) == saver.get_tuple(THREAD)
