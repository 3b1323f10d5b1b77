import json
from itertools import count

import pytest

from gitstate import InvalidInputError, NotFoundError, SessionManager, import_run
from tests.support import ROOT, import_or_skip, invoke

CASES = ROOT / "tests/transcripts/cases"
ids = count()


def turn(*calls, id=None, result="done"):
    """An assistant's calls, each a name and its arguments as JSON text, and their results."""
    made = [
        {"id": id or f"c{next(ids)}", "function": {"name": name, "arguments": arguments}}
        for name, arguments in calls
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": result} for call in made]
    return [{"role": "assistant", "tool_calls": made}, *results]


def save(store, name, *turns, text="help", meta=None):
    for message in [{"role": "user", "content": text}, *(m for each in turns for m in each)]:
        store.agent(name).append("step", {"messages": [message]}, meta=meta)


def tools(comparison):
    return [row.good.tool for row in comparison.rows if row.good and row.good.tool is not None]


@pytest.fixture
def store(store):
    store.durable = False
    return store


A, B, C = ("a", "{}"), ("b", "{}"), ("c", "{}")


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [
        ([[A, B]], [[B, A]], None),
        ([[A, B]], [[B], [A]], None),
        ([[A], [B]], [[B], [A]], (0, "a", "b")),
        ([[A], [B]], [[A]], (1, "b", None)),
        ([[A]], [[A], [A]], (1, None, "a")),
        ([[A], [B]], [[A], [C], [B]], (1, "b", "c")),
        ([[A, B]], [[C, ("a", '{"n": 1}'), B]], (1, "a", "a")),
        ([[("a", '{"x": 1, "y": 2}')]], [[("a", {"y": 2.0, "x": 1})]], None),
        ([[("a", "")]], [[A]], None),
        ([[("a", '{"x": 1}')]], [[("a", '{"x": true}')]], (0, "a", "a")),
        ([[("a", '{"x": 1}')]], [[("a", '{"x": "1"}')]], (0, "a", "a")),
        ([[("a", '{"x": ')]], [[A]], (0, "a", "a")),
        ([], [], None),
    ],
)
def test_the_first_call_that_differs(store, good, bad, expected):
    save(store, "good", *(turn(*calls) for calls in good))
    save(store, "bad", *(turn(*calls) for calls in bad), text="other words")
    [found] = store.compare("good", "bad")
    first = found.first
    assert (first and (found.shared, first.good.tool, first.bad.tool)) == expected
    assert sorted(tools(found)) == sorted(name for calls in good for name, _ in calls)


def test_noise_in_arguments(store):
    save(store, "good", turn(("pay", '{"ids": [1, 2], "sum": 9.99, "why": "x"}')))
    save(store, "bad", turn(("pay", '{"ids": [2, 1], "sum": 10, "why": "y"}')))
    options = {"ignore_order": True, "tolerance": 0.01, "ignore": "why"}
    assert store.compare("good", "bad", **options)[0].first is None
    for option, argument in zip(options, ("ids", "sum", "why"), strict=True):
        others = {key: value for key, value in options.items() if key != option}
        assert store.compare("good", "bad", **others)[0].first.arguments == (argument,)


def test_a_sliding_window_with_one_id_for_every_call(store):
    messages = [m for call in (A, B, B, C) for m in turn(call, id="call_0", result=next(ids))]
    for end in range(1, len(messages) + 1):
        store.agent("run").save("step", {"messages": messages[max(0, end - 4) : end]})
    assert tools(store.compare("run", "run")[0]) == ["a", "b", "b", "c"]


def test_an_edit_counts_only_before_the_call_ran(store):
    def edited(amount):
        return turn(("pay", {"amount": amount}), id="c")

    for messages in (edited(500)[:1], edited(50)[:1], edited(50), edited("[cleared]")):
        store.agent("run").save("step", {"messages": messages})
    calls = [row.good for row in store.compare("run", "run")[0].rows[:-1]]
    assert [(call.arguments, call.checkpoint.number) for call in calls] == [({"amount": 50}, 2)]


@pytest.mark.parametrize(
    "case",
    [
        "claude-code--healthy--parallel-calls-fan-out.jsonl",
        "codex--healthy--call-never-answered.jsonl",
        "refusals/copilot-cli--broken--missing-execution-complete.jsonl",
        "refusals/droid--healthy--session-start-header.jsonl",
        "pi--healthy--aborted-and-errored-turns.jsonl",
    ],
)
@pytest.mark.folder
def test_a_session_file_has_the_calls_of_its_import(store, tmp_path, case):
    import_run(store.agent("imported"), CASES / case)
    file, lines = tmp_path / "session.jsonl", (CASES / case).read_bytes().splitlines(True)
    session = SessionManager(file, store)
    for end in range(1, len(lines) + 1):
        file.write_bytes(b"".join(lines[:end]))
        session.snapshot()
    [found] = store.compare("imported", session.agent)
    assert found.first is None
    assert found.shared > 0


def test_formats_agree_with_each_other(store):
    n = {"n": 1}
    use = {"toolUseId": "t", "name": "f", "input": n}
    formats = {
        "anthropic": {"content": [{"type": "tool_use", "id": "t", "name": "f", "input": n}]},
        "bedrock": {"content": [{"toolUse": use}]},
        "gemini": {"role": "model", "parts": [{"functionCall": {"name": "f", "args": n}}]},
        "vercel": {
            "content": [{"type": "tool-call", "toolCallId": "t", "toolName": "f", "input": n}]
        },
        "vercel-ui": {
            "id": "m",
            "parts": [
                {"type": "tool-f", "toolCallId": "t", "state": "input-available", "input": n}
            ],
        },
    }
    formats = {name: {"role": "assistant"} | message for name, message in formats.items()} | {
        "responses": {"type": "function_call", "call_id": "t", "name": "f", "arguments": '{"n":1}'},
        "langchain": {
            "type": "ai",
            "content": "",
            "tool_calls": [{"id": "t", "name": "f", "args": n}],
        },
        "pydantic": {
            "kind": "response",
            "parts": [{"part_kind": "tool-call", "tool_name": "f", "args": n, "tool_call_id": "t"}],
        },
    }
    save(store, "chat", turn(("f", '{"n": 1}')))
    for name, message in formats.items():
        store.agent(f"other/{name}").save("step", {"messages": [message]})
    found = store.compare("chat", "other/*")
    assert {each.bad: each.shared for each in found} == {f"other/{name}": 1 for name in formats}


def test_a_graph_whose_summariser_drops_the_call(store):
    import_or_skip("langgraph")
    from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
    from langgraph.graph import START, MessagesState, StateGraph

    from gitstate.integrations.langgraph import GitSaver

    def model(state):
        call = {"id": f"c{next(ids)}", "name": "find", "args": {"q": state["messages"][-1].content}}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    def tool(state):
        return {
            "messages": [ToolMessage("ok", tool_call_id=state["messages"][-1].tool_calls[0]["id"])]
        }

    def summarise(state):
        kept = state["messages"][-2:]
        return {"messages": [RemoveMessage("__remove_all__"), HumanMessage("Summary"), *kept]}

    builder = StateGraph(MessagesState).add_sequence([model, tool, summarise])
    graph = builder.add_edge(START, "model").compile(checkpointer=GitSaver(store))
    for thread, questions in (("good", "xyz"), ("bad", "xwz")):
        for question in questions:
            graph.invoke(
                {"messages": [("user", question)]}, {"configurable": {"thread_id": thread}}
            )
    [found] = store.compare("good", "bad")
    assert (found.shared, found.first.bad.arguments) == (1, {"q": "w"})
    assert found.first.bad.told[-1] == ("user", "w")
    assert tools(found) == ["find"] * 3


@pytest.mark.parametrize("durability", ["sync", "async"])
@pytest.mark.parametrize("shares_messages", [False, True])
def test_a_sub_agents_calls_count_once_and_in_order(store, durability, shares_messages):
    import_or_skip("langgraph")
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.graph import START, MessagesState, StateGraph

    from gitstate.integrations.langgraph import GitSaver

    def calling(name, query=lambda config: "same"):
        def node(state, config):
            call = {"id": f"c{next(ids)}", "name": name, "args": {"q": query(config)}}
            result = ToolMessage("ok", tool_call_id=call["id"])
            return {"messages": [AIMessage("", tool_calls=[call]), result]}

        return name, node

    def graph_of(*nodes, **options):
        builder = StateGraph(MessagesState).add_sequence(nodes)
        return builder.add_edge(START, nodes[0][0]).compile(**options)

    def delegate(state):
        inner.invoke({"messages": [("user", "Look it up.")]})

    inner = graph_of(calling("list"), calling("kb", lambda config: config["configurable"]["q"]))
    middle = "research", inner if shares_messages else delegate
    graph = graph_of(calling("plan"), middle, calling("reply"), checkpointer=GitSaver(store))
    for thread in ("good", "bad"):
        config = {"configurable": {"thread_id": thread, "q": thread}}
        graph.invoke({"messages": [("user", "help")]}, config, durability=durability)
    [found] = store.compare("good", "bad")
    assert tools(found) == ["plan", "list", "kb", "reply"]
    assert (found.shared, found.first.bad.arguments) == (2, {"q": "bad"})
    assert found.first.bad.checkpoint.step == ("research" if shares_messages else "research:kb")


@pytest.fixture
def trials(store):
    for task, (call, reward) in enumerate([(B, 0), (C, 0), (C, 0.5), (A, 1)], 8):
        save(store, f"v1/{task}", turn(A), meta={"reward": 1.0})
        save(store, f"v2/{task}", turn(call), meta={"reward": reward}, text="\x1b[2Jhi")
    save(store, "v2/new", turn(A))
    return lambda *arguments: invoke("--dir", store.address, "compare", *arguments)


def test_globs_are_paired_and_grouped(trials):
    done = trials("v1/*", "v2/*")
    assert done.stdout.splitlines()[:3] == [
        "  2 pairs  c instead of a",
        "   1 pair  b instead of a",
        "   1 pair  the same calls",
    ]
    assert "told   user: \\x1b[2Jhi" in done.stdout
    assert (done.exit_code, "no partner: v2/new." in done.stderr) == (0, True)


def test_json_of_the_pairs_whose_label_changed(trials):
    found = json.loads(trials("v1/*", "v2/*", "--changed", "reward", "--json").stdout)
    assert [(each["good"], each["bad"]) for each in found] == [
        (f"v1/{task}", f"v2/{task}") for task in (9, 10, 8)
    ]
    bad = found[0]["first"]["bad"]
    assert (bad["tool"], bad["arguments"], bad["checkpoint"]["number"]) == ("c", {}, 2)
    same = trials("v1/11", "v2/11", "--json")
    assert (same.exit_code, json.loads(same.stdout)[0]["first"]) == (1, None)


def test_what_cannot_be_compared(store, trials):
    store.agent("plain").save("step", {"n": 1})
    for sides, options, error, message in [
        (("v1/*", "v3/*"), {}, NotFoundError, "matches 'v3/"),
        (("v1/*", "v*/*"), {}, InvalidInputError, "as many"),
        (("v?/*", "v2/*"), {}, InvalidInputError, "both v1/8 and v2/8"),
        (("v1/*", "v2*"), {}, NotFoundError, "has a partner"),
        (("v1/*", "v2/*"), {"changed": "score"}, NotFoundError, "They have reward"),
        (("plain", "plain"), {}, NotFoundError, "no conversation"),
    ]:
        with pytest.raises(error, match=message):
            store.compare(*sides, **options)
    assert trials("v1/8", "missing").exit_code == 3
