"""A LangGraph thread reads like what happened: its errors, questions, subgraphs and usage."""

import pytest

pytest.importorskip("langgraph")

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from gitstate.integrations.langgraph import GitSaver, usage
from tests.integrations.langgraph.graphs import THREAD
from tests.integrations.langgraph.support import needs_deltas
from tests.integrations.langgraph.test_reading import TIMED_OUT, Desk, fail, run, sending
from tests.viewer.browser import read_at
from tests.viewer.test_page import answers
from tests.viewer.test_states import READ_CHANGES

QUESTION = {"messages": [("user", "What is the policy?")]}


@pytest.fixture
def agent(store):
    return store.agent(THREAD["configurable"]["thread_id"])


def graph_of(saver, state=MessagesState, **nodes):
    builder = StateGraph(state).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def model(state):
    call = {"id": "a", "name": "refund", "args": {"amount": 5000}}
    spent = {"input_tokens": 12, "output_tokens": 7, "total_tokens": 19}
    return {"messages": [AIMessage("", tool_calls=[call], usage_metadata=spent)]}


def fetch(state):
    return {"messages": [ToolMessage("within 90 days", tool_call_id="a")]}


def rows(page):
    names, gists = (page.locator(f".row {part}").all_text_contents() for part in (".name", ".gist"))
    return dict(zip(names, gists, strict=True))


def test_an_error_is_in_the_row_the_conversation_the_changes_and_a_search(store, agent, view):
    run(graph_of(GitSaver(store), model=model, tools=fail), QUESTION)
    page = view(agent)
    assert (
        rows(page).items() >= {"model": "refund(amount=5000)", "tools:__error__": TIMED_OUT}.items()
    )
    assert page.inner_text(".verdict.error strong") == "Failed in tools"
    assert page.locator("#step .label").all_inner_texts() == []
    read = '(view) => [...view.querySelector(".stop").children].map((e) => e.textContent)'
    tabs = ["tab=changes", "tab=conversation"]
    assert read_at(page, tabs, read) == [["Failed in tools", TIMED_OUT]] * 2
    page.fill("#search", "orders db")
    assert answers(page) == [(f"@{agent.head.number}", "failed")]


def test_a_run_with_no_conversation_says_why_it_failed(store, agent, view):
    run(sending(GitSaver(store)))
    page = view(agent, "step=1")
    page.click("#overview .badge.error")
    assert page.inner_text(".stop pre") == TIMED_OUT


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_subgraph_has_its_own_changes_and_conversation(store, agent, view, durability):
    inner = graph_of(
        None, model=model, fetch=fetch, review=lambda state: interrupt("Send it?") and {}
    )
    graph = graph_of(GitSaver(store), research=inner)
    run(graph, QUESTION, durability=durability)
    page = view(agent)
    assert page.inner_text(".stop").split("\n") == ["Waiting in research:review", "Send it?"]
    assert page.inner_text(".result pre") == "within 90 days"
    page.select_option(".verdict select", "memory.messages")
    assert page.locator(".message").count() == 1

    run(graph, Command(resume="yes"), durability=durability)
    page, number = view(agent), agent.checkpoint("research:fetch").number
    assert page.locator(".stop").count() == 0 and rows(page)["research:fetch"] == "within 90 days"
    changes = read_at(page, [f"step={number}&tab=changes"], READ_CHANGES)
    assert changes == [[["add", "memory.messages[2]"]]]
    page.fill("#search", "90 days")
    assert answers(page) == [(f"@{number}", "entered"), (f"@{agent.head.number}", "entered")]
    assert page.locator(".where").first.inner_text() == "research: memory.messages[2]"


def test_usage_is_plotted_once_though_meta_lacks_it(store, agent, view, monkeypatch):
    monkeypatch.setattr(usage, "as_meta", lambda messages: {})  # As earlier releases wrote it.
    run(graph_of(GitSaver(store), research=graph_of(None, model=model, fetch=fetch)), QUESTION)
    assert all("input_tokens" not in checkpoint.meta for checkpoint in agent.log())
    steps = [f"step={agent.checkpoint(step).number}" for step in ("research:model", "research")]
    read = '() => [...document.querySelectorAll(".reading")].slice(1).map((e) => e.textContent)'
    assert read_at(view(agent), steps, read) == [["12", "7"], ["\u2013", "\u2013"]]


@needs_deltas
def test_a_dict_of_deltas_changes_by_key_and_is_marked_as_a_guess(store, agent, view):
    updates = {"one": {"a": "1", "b": "2"}, "two": {"a": "3", "b": None}}
    nodes = {name: lambda state, files=files: {"files": files} for name, files in updates.items()}
    run(graph_of(GitSaver(store), Desk, **nodes), {"messages": []})
    page = view(agent)
    changes = read_at(page, ["tab=changes"], READ_CHANGES)
    assert changes == [[["change", "memory.files.a"], ["remove", "memory.files.b"]]]
    assert page.locator(".change .badge").all_inner_texts() == ["guessed"] * 2
