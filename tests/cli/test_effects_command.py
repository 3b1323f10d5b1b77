"""`gitstate effects`, and the effects in `log` and `restore`."""

import json
import shlex

import pytest

from gitstate import OutcomeUnknownError, Store
from tests.support import invoke, needs_shell


@pytest.fixture
def shop():
    shop = Store().agent("shop")
    shop.once("hello", str)
    shop.save("plan", {})
    shop.once("charge", dict, id="ch_1")
    shop.save("pay", {"paid": True})
    pytest.raises(ValueError, shop.once, "mail \x1b[2J", int, "x")
    shop.save("end")
    return shop


def as_json(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)


def test_listing(shop):
    assert [line.split()[2:] for line in invoke("effects", "shop").stdout.splitlines()] == [
        ["-", "done", "hello", '""'],
        ["@1", "done", "charge", '{"id":', '"ch_1"}'],
        ["@2", "unknown", "mail", "\\x1b[2J"],
    ]
    time = shop.effects()[1].time.isoformat()
    fields = {"key": "charge", "status": "done", "result": {"id": "ch_1"}, "number": 1}
    assert as_json("effects", "shop")[1] == fields | {"time": time}


def test_settling(shop):
    assert invoke("effects", "shop", "--resolve", "mail \x1b[2J", "--result", "[1]").exit_code == 0
    assert shop.once("mail \x1b[2J", int, "x") == [1]
    assert as_json("effects", "shop", "--forget", "charge") == {"forgot": "charge"}
    assert as_json("effects", "shop", "--forget-older-than", "0s") == {"dropped": 2}
    assert shop.effects() == []


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["shp"], 3, "Did you mean 'shop'"),
        (["shop", "--resolve", "charge"], 2, "go together"),
        (["shop", "--resolve", "charge", "--result", "{"], 3, "--result"),
        (["shop", "--forget", "chrge"], 3, "no effect 'chrge'"),
        (["shop", "--forget", "charge", "--forget-lost"], 2, "Give one of"),
        (["shop", "--forget-older-than", "soon"], 3, "neither an age nor a date"),
    ],
)
def test_bad_input(shop, arguments, status, words):
    before, done = shop.effects(), invoke("effects", *arguments)
    assert (done.exit_code, words in done.stderr, shop.effects()) == (status, True, before)


@needs_shell
@pytest.mark.parametrize("name", ["shop", "-a b"])
def test_the_commands_in_an_error_can_be_pasted(store, name):
    agent, key = store.agent(name), "-it's $HOME"
    pytest.raises(ValueError, agent.once, key, int, "x")
    message = str(pytest.raises(OutcomeUnknownError, agent.once, key, int, "x").value)
    resolve, forget = (line.partition("or: gitstate")[2] for line in message.splitlines()[1:])
    invoke(*shlex.split(resolve.replace("JSON", "5")))
    assert agent.once(key, int, "x") == 5
    invoke(*shlex.split(forget))
    assert agent.effects() == []


def test_log_has_each_at_its_step(shop):
    assert [line.split()[:2] for line in invoke("log", "shop").stdout.splitlines()] == [
        *(["@3", "end"], ["effect", "mail"], ["@2", "pay"]),
        *(["effect", "charge"], ["@1", "plan"], ["effect", "hello"]),
    ]
    keys = [[effect["key"] for effect in entry["effects"]] for entry in as_json("log", "shop")]
    assert keys == [[], ["mail \x1b[2J"], ["hello", "charge"]]


def test_restore_names_what_it_does_not_undo(shop):
    assert invoke("restore", "shop", "plan").stdout.splitlines()[1:4] == [
        *("2 effects since then are not undone:", "  charge", "  mail \\x1b[2J (unknown)")
    ]
    assert as_json("restore", "shop", "@3")["effects"] == []
    assert [found["number"] for found in as_json("restore", "shop", "pay")["effects"]] == [2]


def test_recover_names_them_too(shop):
    shop.save("ask", {"messages": [{"role": "user", "content": "Hello"}]})
    shop.once("refund", int)
    shop.append("trim", {"messages": [{"role": "tool", "tool_call_id": "gone", "content": "1"}]})
    assert "1 effect since then is not undone:\n  refund\n" in invoke("recover", "shop").stdout
