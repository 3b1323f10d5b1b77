"""Messages of every format, with the faults that the check finds at the step shown."""

import copy
import json
import random

import pytest

from gitstate import SessionManager, check_history
from gitstate.importing import import_run
from gitstate.transcripts import check_bytes
from gitstate.transcripts.display import show_record
from gitstate.viewer import faults
from gitstate.viewer.run import read_run
from tests.support import DATA, ROOT, needs_data
from tests.transcripts import translated
from tests.transcripts.histories import build, script
from tests.viewer.browser import read_at

CASES = ROOT / "tests" / "transcripts" / "cases"
FORMATS = ("anthropic", "openai-chat", "openai-responses", "gemini", "bedrock", "langchain")
HOSTS = ("claude-code", "pi", "codex")

READ_FAULTS = """(view, text) => [".finding code", ".thread .fault code"].map(
  (selector) => [...view.querySelectorAll(selector)].map(text).sort())"""
READ_EXCHANGES = """(view, text) => [...view.querySelectorAll(".exchange")].map((exchange) =>
  [".call strong", ".call .id", ".call pre", ".result pre"].map(
    (selector) => exchange.querySelector(selector)?.textContent ?? null))"""


def call(id, city):
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    return {"id": id, "type": "function", "function": function}


def asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def said(role, content):
    return {"role": role, "content": content}


def codes(report):
    return sorted(finding.code for finding in report.findings)


def addresses(agent):
    return [f"step={number}" for number in range(1, agent.head.number + 1)]


@pytest.mark.parametrize("format", FORMATS + HOSTS)
def test_each_format_gives_its_words_calls_and_results(format):
    turns = script(3)
    parts = [part for r in build(format, turns) for part in show_record(r).get("parts", ())]
    ids = [id for role, _, ids in turns if role == "assistant" for id in ids]
    calls, results = ([p for p in parts if p["kind"] == kind] for kind in ("call", "result"))
    ids = [""] * len(ids) if format == "gemini" else ids
    assert ids and sorted(ids) == sorted(p["id"] for p in calls) == sorted(p["id"] for p in results)
    assert all(part["name"] for part in calls) and all(part["text"] for part in results)
    words = [text for role, text, ids in turns if text and not ids]
    assert words and [p["text"] for p in parts if p.get("text") in words] == words
    assert [part for part in parts if part["kind"] == "data"] == []


@pytest.mark.parametrize("format", ["vercel-ui", "opencode"])
def test_a_result_in_the_record_of_its_call_is_shown_beside_it(view, store, format):
    turns = [("user", "q", []), ("assistant", "a", ["a", "b"])]
    agent = store.agent("run")
    agent.save("all", {"thread": translated.build(format, turns)})
    page = view(agent)
    assert page.locator(".exchange .result pre").all_text_contents() == ["output", "output"]
    verdict = [] if format == "vercel-ui" else ["unrecognised"]
    assert page.locator(".finding code").all_text_contents() == verdict


@pytest.mark.parametrize("format", FORMATS + HOSTS)
def test_a_record_with_any_field_spoiled_can_still_be_shown(format):
    def places(value):
        keys = value if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    chance, records = random.Random(0), build(format, script(3))
    spoilers = [None, 0, 10**5000, "", b"\xff", [], [None], [[1]], {}, {1: {2}}, float("nan")]
    for _ in range(400):
        record = copy.deepcopy(chance.choice(records))
        holder, key = chance.choice(list(places(record)))
        holder[key] = chance.choice(spoilers)
        shown = json.loads(json.dumps(show_record(record), allow_nan=False))
        assert isinstance(shown.get("label", shown.get("role")), str)
        for part in shown.get("parts", ()):
            assert isinstance(part["name" if part["kind"] == "call" else "text"], str)


def test_a_call_stands_beside_its_own_result(agent, view):
    messages = [said("user", "Go."), asks(call("a", "Oslo"), call("b", "Lima"))]
    messages += [result("b", "warm"), result("a", "cold"), asks(call("a", "Rome"))]
    agent.save("waiting", {"thread": {"messages": messages}})
    agent.save("answered", {"thread": {"messages": [*messages, result("a", "mild")]}})
    first = [["weather", "a", "Oslo", "cold"], ["weather", "b", "Lima", "warm"]]
    assert read_at(view(agent), addresses(agent), READ_EXCHANGES) == [
        [*first, ["weather", "a", "Rome", None]],
        [*first, ["weather", "a", "Rome", "mild"]],
    ]


def test_langchain_objects_are_a_conversation(agent, view):
    kinds = pytest.importorskip("langchain_core.messages")
    asked = kinds.AIMessage("", tool_calls=[{"id": "a", "name": "weather", "args": {"c": "Oslo"}}])
    answer = kinds.ToolMessage("cold", tool_call_id="a")
    agent.save("turn", {"messages": [kinds.HumanMessage("Go."), asked, answer]})
    page = view(agent)
    assert read_at(page, ["step=1"], READ_EXCHANGES) == [[["weather", "a", "Oslo", "cold"]]]
    assert page.inner_text(".verdict strong") == "No faults"


def test_a_message_that_json_cannot_hold_does_not_cost_the_page(agent):
    odd = {"id": "a", "function": {"name": "weather", "arguments": {(1, 2): 10**5000}}}
    agent.save("turn", {"messages": [said("user", "Go."), result("b", ""), asks(odd)]})
    run = read_run(agent, False, lambda detail: None)
    assert len(run["records"]) == 3 and run["findings"]


def test_faults_come_and_go_with_the_step(agent, view):
    messages = [said("user", "Go."), asks(call("a", "Oslo")), said("user", "Well?")]
    messages += [result("a", "cold")]
    for count in range(1, 5):
        agent.save("turn", {"messages": messages[:count]})
    agent.save("trim", {"messages": messages[2:]})
    agent.save("clear", {"messages": []})
    page = view(agent)
    expected = [[], [], ["missing-result"], ["misplaced-result"], ["orphan-result"], []]
    assert read_at(page, addresses(agent), READ_FAULTS) == [[each, each] for each in expected]
    page.get_by_text("first fault at @3").click()
    assert "Oslo" in page.inner_text(".exchange.faulty")


def test_every_case_as_a_session_file_shows_the_findings_of_the_check(agent, view):
    files = sorted(CASES.glob("*--*"))
    for file in files:
        data = file.read_bytes()
        agent.save(file.name, {"content": data.decode() if data.isascii() else data})
    expected = [codes(check_bytes(file.read_bytes())) for file in files]
    assert sum(map(bool, expected)) > 10
    found = read_at(view(agent), addresses(agent), READ_FAULTS)
    names = [file.name for file in files]
    assert dict(zip(names, found, strict=True)) == {
        name: [each, each] for name, each in zip(names, expected, strict=True)
    }


def test_a_session_file_that_grows_and_is_torn(agent, view):
    data = (CASES / "claude-code--healthy--parallel-calls-fan-out.jsonl").read_text()
    contents = [data[:end] for end in (*range(1500, len(data), 700), len(data))]
    for content in contents:
        agent.save("snapshot", {"content": content})
    expected = [codes(check_bytes(content.encode())) for content in contents]
    assert ["truncated-line"] in expected and expected[-1] == []
    page = view(agent)
    assert read_at(page, addresses(agent), READ_FAULTS) == [[each, each] for each in expected]
    assert page.locator(".result pre").count() == data.count('"tool_result"')


def test_a_run_too_long_to_check_still_finds_its_turn_and_says_what_it_left(
    agent, view, monkeypatch
):
    for number in range(1, 101):
        message = result("x", "stray") if number == 37 else said("user", f"Turn {number}")
        agent.append("turn", {"messages": [message]})
    monkeypatch.setattr(faults, "RECORDS_TO_CHECK", 600)
    read = '(view) => view.querySelector(".verdict strong").textContent'
    steps = ["step=36", "step=37", "step=99"]
    *turn, verdict = read_at(view(agent), steps, read)
    assert turn == ["No faults", "1 fault"]
    assert verdict.startswith("1 fault at @") and verdict.endswith("; not checked at this step")
    assert read_at(view(agent, check_every_step=True), steps[2:], read) == ["1 fault"]


@needs_data
@pytest.mark.parametrize(
    "name", ["claude-code-small.jsonl", "openclaw-v3.jsonl", "swe-agent.traj", "tau-bench-003.json"]
)
def test_real_runs_pair_every_call(agent, view, name):
    import_run(agent, DATA / "transcripts" / name)
    report = check_history(agent.load().memory["messages"])
    page = view(agent)
    [exchanges] = read_at(page, [f"step={agent.head.number}"], READ_EXCHANGES)
    assert exchanges and all(tool != "tool" for tool, *_ in exchanges)
    assert page.get_by_text("None at this step", exact=True).count() == len(report.pending)


def test_other_lists_and_texts_are_no_conversation(agent):
    agent.save("plain", {"todo": ["a"], "rows": [{"id": 1}], "content": "Dear all,\n", "none": []})
    assert read_run(agent, False, lambda detail: None)["versions"] == []


@pytest.mark.folder
def test_a_session_file_shows_what_its_changed_lines_say(store, view, tmp_path):
    def line(role, text):
        ids = {"uuid": text * 50, "parentUuid": None, "sessionId": "s"}
        return json.dumps({**ids, "type": role, "message": {"role": role, "content": text}}) + "\n"

    session = SessionManager(tmp_path / "session.jsonl", store)
    start = line("user", "first") + "\n"
    for end in (line("user", "dropped"), line("assistant", "second") + line("user", "third")):
        session.path.write_text(start + end)
        session.snapshot()
    page = view(session.agent, "tab=changes")
    said = ["user: dropped", "assistant: second", "user: third"]
    assert page.locator(".said").all_inner_texts() == said
    assert page.locator(".line.same").first.inner_text() == "user: first"
    assert page.locator("#step .label").all_inner_texts() == ["health", "format"]


@pytest.mark.parametrize("start", [{}, {"messages": []}])
def test_messages_win_over_a_list_of_examples_that_came_first(agent, start):
    examples = [said("user", "Like this?"), said("assistant", "Yes.")]
    agent.save("start", {"examples": examples, **start})
    agent.save("trim", {"examples": examples, "messages": [said("user", "Go."), result("a", "x")]})
    run = read_run(agent, False, lambda detail: None)
    assert run["versions"][run["steps"][-1]["conversation"]]["path"] == "memory.messages"
    assert [finding["code"] for finding in run["findings"]] == ["orphan-result"]


@pytest.mark.parametrize("key", ["history", "contents"])
def test_the_viewer_leaves_examples_for_the_list_that_check_finds(agent, key):
    examples = [said("user", "Like this?"), said("assistant", "Yes.")]
    agent.save("start", {"examples": examples})
    agent.save("trim", {"examples": examples, key: [said("user", "Go."), result("a", "x")]})
    run = read_run(agent, False, lambda detail: None)
    assert run["versions"][run["steps"][-1]["conversation"]]["path"] == f"memory.{key}"
    assert [finding["code"] for finding in run["findings"]] == ["orphan-result"]
    assert [finding.code for finding in agent.check().findings] == ["orphan-result"]


def test_hosted_calls_and_refusals_are_read_and_not_dumped(agent, view):
    search = {"type": "web_search_call", "id": "w", "status": "completed", "action": {"q": "Oslo"}}
    files = {"type": "file_search_call", "id": "f", "results": [{"text": "hit"}]}
    remote = {"type": "mcp_call", "id": "m", "name": "ask", "arguments": "{}", "error": "down"}
    refusal = {"type": "refusal", "refusal": "I won't."}
    code = [{"executableCode": {"code": "print(1)"}}, {"codeExecutionResult": {"output": "1"}}]
    refused = {"type": "ai", "content": "", "additional_kwargs": {"refusal": "I won't."}}
    for messages in (
        [said("user", "Go."), search, search | files, remote | {"status": "failed"}],
        [said("user", "Go."), said("assistant", [refusal])],
        [said("user", "Go."), {"role": "assistant", "refusal": "I won't."}],
        [{"type": "human", "content": "Go."}, {"type": "ai", "content": [search]}, refused],
        [{"role": "user", "parts": [{"text": "Go."}]}, {"role": "model", "parts": code}],
    ):
        agent.save("turn", {"messages": messages})
    page, searched = view(agent), ["web_search", "w", "Oslo", "completed"]
    assert read_at(page, addresses(agent), READ_EXCHANGES) == [
        [searched, ["file_search", "f", "Oslo", "hit"], ["ask", "m", None, "down"]],
        *([], []),
        [searched],
        [["code", "", "print(1)", "1"]],
    ]
    read = '(view, text) => [...view.querySelectorAll(".assistant .prose, .data")].map(text)'
    assert read_at(page, addresses(agent), read) == [[], *[["I won't."]] * 3, []]


def test_the_reader_chooses_among_lists_of_messages(agent, view):
    memory = {"messages": [said("user", "Main")], "team": {"critic": [said("user", "Aside")]}}
    agent.save("start", memory)
    memory["team"]["critic"].append(result("a", "stray"))
    agent.save("more", memory)
    page = view(agent, "step=1")
    assert page.inner_text(".prose") == "Main"
    page.select_option(".verdict select", "memory.team.critic")
    page.click("#step-1")
    page.reload()
    assert (page.inner_text(".prose"), page.inner_text(".verdict strong")) == ("Aside", "1 fault")
