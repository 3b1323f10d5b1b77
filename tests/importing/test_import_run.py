import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitstate import ConflictError, GitStateError, InvalidInputError
from gitstate.importing import import_run
from gitstate.importing.messages import step_names, times
from gitstate.transcripts.messages import MessageInfo
from tests.support import DATA, fsck, git, needs_data

CHAT = [{"role": role, "content": str(n)} for n, role in enumerate(["user", "assistant"] * 3)]
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def lines(entries):
    return written("run.jsonl", "".join(json.dumps(entry) + "\n" for entry in entries))


def document(value):
    return written("run.json", json.dumps(value, indent=1))


def written(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def step_file(agent_id, step, minute):
    time = NOON.replace(minute=minute).isoformat()
    record = {"agent_id": agent_id, "step": step, "timestamp": time, "memory": {"at": minute}}
    written(f"old/{agent_id}_{step}.json", json.dumps({**record, "decisions": [step]}))


@pytest.mark.parametrize(
    ("source", "key"),
    [
        (lambda: lines(CHAT), None),
        (lambda: document(CHAT), None),
        (lambda: document({"tools": [{"name": "x"}], "run": {"history": CHAT}}), None),
        (lambda: document({"a": CHAT[:1], "b": {"c": CHAT}}), "b.c"),
        (lambda: document({"a": CHAT[:1], "b.c": CHAT}), "b.c"),
        (lambda: document([{"traj": CHAT}]), "[0].traj"),
    ],
)
def test_each_entry_is_a_checkpoint(agent, source, key):
    report = import_run(agent, source(), key=key)
    assert [found.step for found in report.added] == [entry["role"] for entry in CHAT]
    for found in report.added:
        assert agent.load(found).memory == {"messages": CHAT[: found.number]}
    fsck(agent.path)


def test_a_single_record_is_an_entry_and_not_a_holder_of_one(store):
    message = {"role": "user", "content": [{"type": "text", "text": "hi"}]}
    header = {"type": "session", "tools": ["read"]}
    for name, entry, path in [("a", message, document(message)), ("b", header, lines([header]))]:
        import_run(store.agent(name), path)
        assert store.agent(name).get("messages") == [entry]


def test_a_grown_file_adds_only_what_is_new_even_after_a_prune(agent):
    entries = [{"score": float("nan"), "n": 1}, *CHAT]
    import_run(agent, lines(entries[:4]))
    agent.prune(keep_last=1)
    entries[0] = dict(reversed(entries[0].items()))
    report = import_run(agent, lines(entries))
    assert ([found.number for found in report.added], report.skipped) == ([5, 6, 7], 4)
    assert import_run(agent, lines(entries[:3])).added == ()
    assert agent.get("messages")[1:] == CHAT


def test_a_rewritten_file_is_refused(agent):
    import_run(agent, lines([{"n": 0}, {"n": 1}]))
    with pytest.raises(ConflictError, match=r"Entry 2 in run\.jsonl"):
        import_run(agent, lines([{"n": 0}, {"n": True}, {"n": 2}]))
    assert agent.head.number == 2


def test_another_writer_stops_the_import(store, agent):
    def interfere(done, total):
        store.agent(agent.name).append("other", {"messages": ["x"]})

    with pytest.raises(ConflictError):
        import_run(agent, lines(CHAT), progress=interfere)
    assert agent.get("messages") == [CHAT[0], "x"]


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        (lambda: written("a.jsonl", '{"n": 1}\n{"n": 2}\n{"n": '), {}, "line 3"),
        (lambda: written("a.jsonl", "1\n" + "[" * 300 + "]" * 300), {}, r"messages\[1\].*nested"),
        (lambda: document({"a": CHAT, "b": CHAT}), {}, "--key: a, b"),
        (lambda: document({"a": CHAT}), {"key": "b"}, "no list at 'b'.*--key: a"),
        (lambda: document({"a": 1}), {}, "gitstate save"),
        (lambda: document([]), {}, "empty"),
        (lambda: lines(CHAT), {"key": "a"}, "Leave out --key"),
        (lambda: "missing.json", {}, "missing.json"),
        (lambda: ".", {}, "no per-step files"),
    ],
)
def test_invalid_input_writes_nothing(store, agent, source, options, said):
    with pytest.raises(GitStateError, match=said):
        import_run(agent, source(), **options)
    assert not store.path.exists()


def test_times_are_the_entries_own(agent):
    seconds = NOON.timestamp()
    given = ["2026-03-01T17:30:00+05:30", "2026-03-01 12:00:01", seconds + 2, (seconds + 3) * 1000]
    entries = [{}, *({"timestamp": time} for time in given), {"time": 0.4}, {"ts": "soon"}]
    added = import_run(agent, lines(entries)).added
    assert [(found.time - NOON).total_seconds() for found in added] == [0, 0, 1, 2, 3, 3, 3]


CALL = {"id": "c1", "name": "search"}
EXCHANGES = {
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", **CALL}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1"}]},
    ],
    "openai chat": [
        {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "search"}}]},
        {"role": "tool", "tool_call_id": "c1"},
    ],
    "openai responses": [
        {"type": "function_call", "id": "f1", "call_id": "c1", "name": "search"},
        {"type": "function_call_output", "call_id": "c1"},
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "search"}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "search"}}]},
    ],
    "bedrock": [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "search"}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1"}}]},
    ],
    "langchain": [
        {"type": "ai", "data": {"tool_calls": [CALL]}},
        {"type": "tool", "data": {"tool_call_id": "c1", "name": None}},
    ],
    "pi": [
        {"message": {"role": "assistant", "content": [{"type": "toolCall", **CALL}]}},
        {"message": {"role": "toolResult", "toolName": "search"}},
    ],
}


@pytest.mark.parametrize("format", EXCHANGES)
def test_steps_are_named_after_the_tool(format):
    assert step_names(EXCHANGES[format]) == ["call-search", "result-search"]


def test_a_tool_with_capitals_gives_a_tag_that_git_users_can_type(agent):
    import_run(agent, lines([{"role": "assistant", "tool_calls": [{"name": "WebFetch"}]}]))
    assert git(agent.path, "tag") == agent.head.step == "call-webfetch"


@pytest.mark.parametrize("unset", ["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z"])
def test_a_time_that_was_never_set_does_not_make_an_entry_old(unset):
    assert times([{"time": NOON.isoformat()}, {"time": unset}]) == [NOON, NOON]


ANTHROPIC_USAGE = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 7}
PI_USAGE = {"input": 10, "cacheRead": 60, "cacheWrite": 30, "output": 7, "cost": {"total": 0.5}}
CODEX_INFO = {
    "total_token_usage": {"input_tokens": 900, "output_tokens": 70},
    "last_token_usage": {"input_tokens": 100, "cached_input_tokens": 90, "output_tokens": 7},
}
GATEWAY_USAGE = {"prompt_tokens": 100, "cache_read_input_tokens": 90, "completion_tokens": 7}


@pytest.mark.parametrize(
    ("entry", "cost"),
    [
        ({"message": {"role": "assistant", "usage": ANTHROPIC_USAGE}}, {}),
        ({"costUSD": 0.5, "message": {"usage": ANTHROPIC_USAGE}}, {"cost": 0.5}),
        ({"message": {"role": "assistant", "usage": PI_USAGE}}, {"cost": 0.5}),
        ({"payload": {"type": "token_count", "info": CODEX_INFO}}, {}),
        ({"role": "assistant", "usage": GATEWAY_USAGE | {"cost": 0.5}}, {"cost": 0.5}),
        ({"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 7}}, {}),
        ({"usage": {"inputTokens": 10, "cacheReadInputTokens": 90, "outputTokens": 7}}, {}),
        ({"data": {"usage_metadata": {"input_tokens": 100, "output_tokens": 7}}}, {}),
    ],
)
def test_tokens_and_cost_go_into_meta(agent, entry, cost):
    odd = {"usage": {"input": True, "output": "7", "cost": float("nan"), "cacheRead": 10**400}}
    added = import_run(agent, lines([CHAT[0], entry, odd])).added
    expected = {"input_tokens": 100, "output_tokens": 7, **cost}
    assert [found.meta for found in added] == [{}, expected, {}]


KEYS = "role type content message tool_calls function name id tool_call_ids toolUse timestamp"
ANY_JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from(["", "tool", "tool_use", "²", "1"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=12,
)


@given(st.lists(ANY_JSON, max_size=3))
def test_any_entry_gets_a_name_and_at_worst_no_time(entries):
    assert all(step_names(entries))
    assert len(times(entries)) == len(entries)
    assert not any(MessageInfo(entry).usage for entry in entries)


def test_a_folder_is_taken_in_time_order_and_once(store):
    agent = store.agent("a")
    for agent_id, step, minute in [("a", "z", 1), ("a", "b_x", 2), ("a_b", "y", 3)]:
        step_file(agent_id, step, minute)
    written("old/settings.json", "{not JSON, and not ours")
    assert [found.step for found in import_run(agent, "old").added] == ["z", "b_x"]
    agent.prune(keep_last=1)
    step_file("a", "later", 4)
    report = import_run(agent, "old")
    assert ([found.step for found in report.added], report.skipped) == (["later"], 2)
    state = agent.load()
    assert (state.memory, state.decisions) == ({"at": 4}, ["later"])
    with pytest.raises(InvalidInputError, match="--agent-id: 'a', 'a_b'"):
        import_run(store.agent("other"), "old")
    assert len(import_run(store.agent("other"), "old", agent_id="a_b").added) == 1


def test_a_folder_with_a_broken_file_writes_nothing(store, agent):
    step_file("a", "one", 1)
    written("old/a_two.json", '{"agent_id": "a", ')
    with pytest.raises(InvalidInputError, match=r"a_two\.json at line 1"):
        import_run(agent, "old")
    assert not store.path.exists()


@needs_data
@pytest.mark.parametrize("path", sorted(DATA.glob("transcripts/*")), ids=lambda path: path.name)
def test_recorded_runs(agent, path):
    if path.suffix == ".jsonl":
        entries = [json.loads(line) for line in path.read_bytes().splitlines()]
    else:
        entries = json.loads(path.read_bytes())
        entries = entries["history"] if path.suffix == ".traj" else entries
    steps = [found.step for found in import_run(agent, path).added]
    assert agent.get("messages") == entries
    assert len(steps) == len(entries)
    assert "user" in steps
    assert any(step.startswith("result-") for step in steps)
    assert not {"entry", "message", "call", "result"} & set(steps)
