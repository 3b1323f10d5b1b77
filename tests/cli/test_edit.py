"""`gitstate edit`."""

import json
from collections import OrderedDict, deque
from datetime import date
from decimal import Decimal

import pytest

from gitstate import Record, Store
from gitstate.core import editing
from tests.support import invoke

MEMORY = {
    "budget": 9,
    "rate": 0.5,
    "zip": "01234",
    "nothing": None,
    "due": date(2030, 1, 1),
    "price": Decimal("1.10"),
    "pair": (1, [2, 3]),
    "recent": deque([1], 3),
    "by_id": OrderedDict({7: "seven"}),
    "plan": Record("app.Plan", {"goal": "a", "tags": {"x"}}, "dataclass"),
}


@pytest.fixture
def agent(tmp_path):
    agent = Store(tmp_path / "store", durable=False).agent("a")
    agent.save("start", MEMORY, ["go"])
    return agent


def edit(agent, *arguments):
    return invoke("--dir", agent.store.address, "edit", "a", *arguments)


@pytest.mark.parametrize(
    ("arguments", "changed"),
    [
        (["budget", "-5"], {"budget": -5}),
        (["memory.budget", "lots", "--as", "text"], {"budget": "lots"}),
        (["rate", "1"], {"rate": 1.0}),
        (["zip", "42"], {"zip": "42"}),
        (["zip", '"a b"'], {"zip": "a b"}),
        (["zip", "- a list item"], {"zip": "- a list item"}),
        (["zip", ""], {"zip": ""}),
        (["zip", "null", "--as", "json"], {"zip": None}),
        (["nothing", "some words"], {"nothing": "some words"}),
        (["new", '{"a": [1]}'], {"new": {"a": [1]}}),
        (["due", "2031-02-03"], {"due": date(2031, 2, 3)}),
        (["price", "2.50"], {"price": Decimal("2.50")}),
        (["pair[1][-1]", "4"], {"pair": (1, [2, 4])}),
        (["pair[0]", "--remove"], {"pair": ([2, 3],)}),
        (["recent[1]", "2"], {"recent": deque([1, 2], 3)}),
        (["by_id[7]", "7"], {"by_id": OrderedDict({7: "7"})}),
        (
            ["plan.tags", '["y"]'],
            {"plan": Record("app.Plan", {"goal": "a", "tags": {"y"}}, "dataclass")},
        ),
    ],
)
def test_one_value_changes_and_every_type_stays(agent, arguments, changed):
    assert edit(agent, *arguments).exit_code == 0
    state = agent.load(unknown=lambda record: record)
    assert repr(state.memory) == repr(MEMORY | changed)
    assert (state.checkpoint.step, state.decisions) == ("edit", ["go"])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["budget", "lots"], "--as text"),
        (["new", "{'a': 1}"], "--as text"),
        (["due", "soon"], "is a date"),
        (["no.such", "1"], "nothing at memory.no,"),
        (["pair[3]", "1"], "nothing at memory.pair[3]"),
        (["zip.code", "1"], "nothing at memory.zip.code"),
        (["gone", "--remove"], "nothing at memory.gone"),
        (["plan.gaol", "b"], "Its fields are goal, tags"),
        (["memory", "--remove"], "always has its memory"),
        (["decisions", "1"], "always has its decisions"),
        (["extra.x", "1"], "Only the memory and the decisions"),
        (["zip"], "either a VALUE or --remove"),
        (["zip", "--remve"], "No such option"),
    ],
)
def test_a_mistake_is_explained_and_saves_nothing(agent, arguments, said):
    result = edit(agent, *arguments)
    assert result.exit_code and said in result.stderr
    assert agent.head.number == 1


def test_it_says_what_changed_and_how_to_undo_it(agent):
    assert "~ memory.budget: 9 → 10" in edit(agent, "budget", "10").stdout
    assert "Nothing to save" in edit(agent, "budget", "10").stdout
    found = json.loads(edit(agent, "decisions[1]", "stop", "--json").stdout)
    assert found.pop("checkpoint")["number"] == 3
    assert found.pop("undo").endswith("@2")
    assert found == {"path": "decisions[1]", "new": "stop"}


def test_an_agent_that_waits_still_does(agent):
    agent.save("ask", meta={"waiting": "the manager", "tokens": 3})
    edit(agent, "budget", "10")
    assert (agent.head.step, agent.head.meta) == ("edit", {"waiting": "the manager"})


def test_a_write_in_between_is_a_conflict(agent, monkeypatch):
    check = editing.require_usable_by_graph

    def interfering(*arguments):
        agent.save("theirs", {"budget": 0})
        check(*arguments)

    monkeypatch.setattr(editing, "require_usable_by_graph", interfering)
    assert "Someone else wrote" in edit(agent, "budget", "10").stderr
    assert agent.load().memory == {"budget": 0}
