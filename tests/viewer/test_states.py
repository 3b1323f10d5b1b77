"""The state that the page shows at a step is the one that `load` gives."""

import enum
import random
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

import pytest

from gitstate._util.paths import format_path
from gitstate.encoding import Record
from tests.viewer.browser import read_at

READ_TREE = """(view, text) => {
  const nodes = (parent) => [...parent.children].flatMap((node) =>
    node.matches(".group") ? nodes(node.lastChild) : [read(node)]);
  const read = (node) => {
    const head = node.matches(".leaf") ? node : node.firstChild;
    const [key, type, value, count, empty] = ["key", "type", "value", "count", "empty"].map(
      (name) => head.querySelector(`:scope > .${name}`));
    const label = key.matches(".index, .literal") ? `<${text(key)}>` : text(key);
    const content = value ? [value.classList[1], text(value)]
      : empty ? [text(empty), []] : [/key/.test(text(count)) ? "{}" : "[]", nodes(node.lastChild)];
    return [label, type ? text(type) : "", ...content];
  };
  return nodes(view.querySelector(".tree"));
}"""
READ_CHANGES = """(view, text) => [...view.querySelectorAll(".change[data-op]")].map(
  (change) => [change.dataset.op, text(change.querySelector(".path"))])"""


@dataclass
class Point:
    x: int
    y: tuple


class Colour(enum.Enum):
    RED = "red"


def shown(value):
    """The type, kind and content that the tree should give a loaded value."""
    kind = type(value)
    name = "" if kind in (dict, list) else kind.__name__
    if kind is Record:
        name = value.name.rpartition(".")[2]
        is_enum = value.kind == "enum"
        return (
            [name, "constant", f'"{value.fields}"'] if is_enum else [name, *shown(value.fields)[1:]]
        )
    if isinstance(value, dict):
        labels = (key if type(key) is str else f"<{format_path([key])[1:-1]}>" for key in value)
        return [name, "{}", [[k, *shown(v)] for k, v in zip(labels, value.values(), strict=True)]]
    if kind in (list, tuple, deque, set, frozenset):
        name += f"(maxlen={value.maxlen})" if kind is deque else ""
        items = sorted(value) if kind in (set, frozenset) else value
        return [name, "[]", [[f"<{at}>", *shown(item)] for at, item in enumerate(items)]]
    if kind is str:
        return ["", "string", value]
    if kind is bytes:
        plain = {10, *range(32, 127)} - {92}
        return [name, "string", "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in value)]
    if value is None or kind is bool:
        return ["", "constant", {None: "null", True: "true", False: "false"}[value]]
    if kind in (int, float, Decimal):
        return [name if kind is Decimal else "", "numeral", str(value)]
    return [name, "constant", value.isoformat() if kind is datetime else str(value)]


def assert_shows_what_load_gives(page, agent, numbers=None):
    numbers = numbers or [checkpoint.number for checkpoint in agent.log(all=True)]
    random.Random(0).shuffle(numbers)
    trees = read_at(page, (f"step={number}&tab=state" for number in numbers), READ_TREE)
    for number, tree in zip(numbers, trees, strict=True):
        state = agent.load(number, plain=True, unknown=lambda record: record)
        parts = {"memory": state.memory, "decisions": state.decisions}
        parts |= {} if state.extra is None else {"extra": state.extra}
        assert tree == shown(parts)[2], f"@{number}"


def test_every_type_and_key_survives(agent, view):
    memory = {
        "order": {
            "10": 1,
            "2": 2,
            "b": 3,
            "__proto__": {"polluted": True},
            "constructor": 4,
            "": 5,
        },
        "keys": {1: "int", "1": "str", (1, "a"): "tuple", None: "none", 2.5: "float"},
        "numbers": [2**53 + 1, -(2**63), 2**200, 1, 1.0, -0.0, 1e300, float("nan"), float("-inf")],
        "constants": [True, False, None, "null", "", [], {}, ()],
        "texts": ["\ud83d alone", "a\r\nb\0\x1b[31m\u202e\u2028", "😀 é", b"\xff\0\\", b"a\nb"],
        "lookalike": [{"$type": "int", "value": "5"}, {"items": [1], "keys": ["a"], "text": "t"}],
        "containers": [(1, (2,)), {3, 4}, frozenset("a"), deque([1], 3), Counter(a=2)],
        "ordered": OrderedDict(z=1, a=2),
        "scalars": [datetime(2025, 1, 2, 3, tzinfo=UTC), date(2025, 1, 2), timedelta(1, 2)],
        "more": [Decimal("1.10"), UUID(int=7), PurePosixPath("/a"), Point(1, (2,)), Colour.RED],
    }
    agent.save("types", memory, ["one"], extra={"framework": 1})
    memory["order"] = dict(reversed(memory["order"].items())) | {"__proto__": {"polluted": 0}}
    memory["numbers"][3:5] = [True, 1]
    memory["containers"][0] = [1, (2,)]
    memory["keys"] = {True: "int", **{k: v for k, v in memory["keys"].items() if k != 1}}
    agent.save("retyped", memory)
    for whole in ([1, 2], "text", None, 0, {}):
        agent.save("replaced", whole)
    page = view(agent)
    assert_shows_what_load_gives(page, agent)
    assert page.evaluate("({}).polluted") is None


def test_large_values_through_random_edits_and_restores(agent, view):
    chance = random.Random(1)

    def words(count):
        return "".join(chance.choices(["a", "é", "😀", "\n", " word", "\udc80"], k=count))

    memory = {
        "list": [f"{n}{'.' * 300}" for n in range(130)],
        "dict": {str(n * 7 % 120): "-" * 300 for n in range(120)},
        "text": words(300) + "a line of text\n" * 3000,
        "bytes": b"\xff" + b"a line of bytes\n" * 2500,
        "tuple": ({"large": "x" * 40_000}, 1),
    }
    for number in range(1, 13):
        agent.save("edit", memory)
        if number % 5 == 0:
            memory = agent.restore(number - 3).memory
        items, text, at = memory["list"], memory["text"], chance.randrange(100)
        items.insert(chance.randrange(100), items.pop(at))
        items[at : at + chance.randrange(3)] = [words(9)] * chance.randrange(3)
        key = chance.choice(list(memory["dict"]))
        memory["dict"][key] = memory["dict"].pop(key)
        memory["dict"][chance.choice([number, *memory["dict"]])] = words(5)
        memory["text"] = text[:at] + words(4) + text[at + 3 : 200] + text[201:] + words(5)
        memory["bytes"] = memory["bytes"][:at] + chance.randbytes(3) + memory["bytes"][at + 1 :]
        memory["tuple"] = ({"large": memory["tuple"][0]["large"] + "y"}, number)
    assert_shows_what_load_gives(view(agent), agent)


def test_a_long_line_and_deep_nesting(agent, view):
    for number in range(140):
        agent.append("count", {"seen": [number] * (number % 9 == 0)}, set={"count": number})
    for leaf in (1, 2):
        for _ in range(200):
            leaf = [leaf]
        agent.save("deep", leaf)
    assert_shows_what_load_gives(view(agent), agent, [1, 2, 64, 65, 66, 100, 129, 140, 142])


def test_changes_are_those_of_diff(agent, view):
    items = [{"id": n, "kind": "task", "done": False} for n in range(6)]
    memory = {"items": items, "a key": {"x": 1, (1, 2): 2}, "gone": 1}
    agent.save("first", memory, ["plan"])
    items[4]["done"] = True
    del items[0], memory["gone"]
    agent.save("second", memory, ["plan", "act"], extra={"ignored": 1})
    items.append(items.pop(0))
    memory["a key"] = {"x": 1.0, (1, 2): 3, "new\n": None}
    agent.save("third", memory)
    pairs = {"step=1": (1,), "step=2": (2,), "step=3": (3,), "step=1&from=2": (2, 1)}
    pairs["step=3&from=2"] = (2, 3)
    found = read_at(view(agent), (f"{address}&tab=changes" for address in pairs), READ_CHANGES)
    for refs, changes in zip(pairs.values(), found, strict=True):
        expected = [[change.op, format_path(change.path)] for change in agent.diff(*refs)]
        assert expected and sorted(changes) == sorted(expected)


def test_a_change_to_a_long_text_shows_its_lines(agent, view):
    lines = [f"line {n}" for n in range(100)]
    agent.save("before", {"text": "\n".join(lines)})
    lines[50] = "line fifty"
    del lines[80]
    agent.save("after", {"text": "\n".join(lines)})
    page = view(agent, "tab=changes")
    assert page.locator(".line.old").all_inner_texts() == ["line 50", "line 80"]
    assert page.locator(".line.new mark").all_inner_texts() == ["fifty"]
    skipped = [f"{count} unchanged lines" for count in (48, 25, 17)]
    assert page.locator(".line.skip").all_inner_texts() == skipped


def test_a_compaction_does_not_bury_the_other_changes(agent, view):
    agent.save("before", {"rows": list(range(300)), "rule": "keep"})
    agent.save("after", {"rows": [0, 299], "rule": "drop"})
    headers = view(agent, "tab=changes").locator("article.change > header").all_inner_texts()
    assert [header.split("\n") for header in headers] == [
        ["removed", "memory.rows[1 … 298]", "298 items"],
        ["changed", "memory.rule"],
    ]


def test_a_change_to_an_array_shows_its_items(agent, view):
    np = pytest.importorskip("numpy")
    memory = {"small": np.zeros((2, 2), "f4"), "large": np.zeros(64_000), "loss": np.float32(1)}
    agent.save("before", memory | {"rest": [range(2), bytearray(b"a"), np.datetime64(0, "D")]})
    memory["small"][1, 0], memory["large"][1500], memory["loss"] = 0.1, 7, np.float32(2)
    agent.append("after", set=memory)
    page = view(agent, "tab=changes")
    paths = ["memory.small[1, 0]", "memory.large[1000 … 1999]", "memory.loss"]
    assert page.locator(".change .path").all_inner_texts() == paths
    assert "0.1" in page.locator(".change").first.inner_text()
    assert "ndarray float32[2, 2]" in view(agent, "tab=state").locator(".tree").inner_text()
