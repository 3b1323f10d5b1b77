import copy
import dataclasses
import enum
import random
import subprocess
import sys
from collections import OrderedDict, deque
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitstate._util.paths import format_path, parse_path
from gitstate.core.parts import path_keys
from gitstate.encoding import Record, register
from gitstate.errors import CorruptedStoreError, NotFoundError
from gitstate.history.align import align
from gitstate.history.changes import Change, Diff
from gitstate.history.diff import diff_parts
from tests.encoding.support import (
    Objects,
    conversation,
    decode_at,
    exact,
    message,
    mutate,
    tiny_pieces,
    values,
)
from tests.support import ROOT

__all__ = ["tiny_pieces"]


def diff(old, new, objects=None, path="", ignore=()):
    objects = objects or Objects()
    parts = [{"memory": objects.save(value).entry} for value in (old, new)]
    patterns = [ignore] if isinstance(ignore, str) else ignore
    ignored = [path_keys(pattern, wildcards=True) for pattern in patterns]
    return diff_parts(*parts, objects, objects, path=path_keys(path), ignore=ignored)


def summary(old, new, **options):
    return [f"{change.op} {format_path(change.path[1:])}" for change in diff(old, new, **options)]


def patched(value, changes, depth=1):
    """Applies changes as `Change` documents them."""
    if not changes:
        return value
    if len(changes[0].path) == depth and changes[0].op == "change":
        assert exact(changes[0].old) == exact(value)
        return changes[0].new
    here = [c for c in changes if len(c.path) == depth + 1 and c.op != "change"]
    inner = {}
    for change in changes:
        if len(change.path) > depth + 1 or change.op == "change":
            inner.setdefault(change.path[depth], []).append(change)
    removed, added, moved = ([c for c in here if c.op == op] for op in ("remove", "add", "move"))
    if isinstance(value, set | frozenset):
        return (value - {c.old for c in removed}) | {c.new for c in added}
    if isinstance(value, dict):
        gone = [c.path[-1] for c in removed + moved]
        order = [key for key in value if key not in gone]
        for change in moved:
            order.insert(change.new, change.path[-1])
        items = {key: value[key] for key in order} | {c.path[-1]: c.new for c in added}
    else:
        gone = {(c.from_path or c.path)[-1]: c.old for c in removed + moved}
        assert all(exact(value[index]) == exact(old) for index, old in gone.items())
        items = [item for index, item in enumerate(value) if index not in gone]
        for change in sorted(added + moved, key=lambda change: change.path[-1]):
            items.insert(change.path[-1], change.new)
    for key, deeper in inner.items():
        items[key] = patched(items[key], deeper, depth + 1)
    return deque(items, value.maxlen) if isinstance(value, deque) else type(value)(items)


def unordered(value):
    """`exact`, but for key order: a diff doesn't say where among the keys a new one went."""
    if isinstance(value, dict):
        return type(value), sorted(repr((exact(k), unordered(v))) for k, v in value.items())
    if isinstance(value, list | tuple | deque):
        return type(value), [unordered(item) for item in value]
    return exact(value)


def check_laws(old, new):
    objects = Objects()
    changes = diff(old, new, objects)
    assert unordered(patched(old, list(changes))) == unordered(new)
    assert bool(changes) == (exact(old) != exact(new))
    entry = objects.save(new).entry
    for change in changes:
        if change.op in ("add", "change"):
            pasted = parse_path(format_path(change.path))
            assert exact(decode_at(entry, objects, pasted[1:])) == exact(change.new)


@pytest.mark.usefixtures("tiny_pieces")
@given(st.lists(values, min_size=2, max_size=8), st.data())
def test_a_diff_applied_to_the_old_state_gives_the_new_one(old, data):
    new = copy.deepcopy(old)
    for _ in range(data.draw(st.integers(1, 5))):
        mutate(new, data)
    check_laws(old, new)


@pytest.mark.usefixtures("tiny_pieces")
def test_lists_full_of_equal_items_and_shuffled_keys():
    rng = random.Random(1)
    for _ in range(150):
        pool = [0, 1, True, "a", {"k": [1]}, {"k": [2], "j": 0}, "x" * 99][: rng.randint(2, 7)]
        check_laws(*(rng.choices(pool, k=rng.randint(0, 40)) for _ in range(2)))
        old = {f"key{n}": n for n in range(rng.randint(0, 30))}
        new = dict(sorted(old.items(), key=lambda item: item[1] + rng.choice([0, 0, 0, 9.5])))
        assert exact(patched(old, list(diff(old, new)))) == exact(new)


def test_alignment_is_the_longest_possible_for_short_lists():
    rng = random.Random(2)
    for _ in range(300):
        old, new = (rng.choices("abcd", k=rng.randint(0, 14)) for _ in range(2))
        best = [0] * (len(new) + 1)
        for token in old:
            above = best.copy()
            for j, other in enumerate(new):
                best[j + 1] = above[j] + 1 if token == other else max(above[j + 1], best[j])
        matches = align(old, new)
        assert len(matches) == best[-1]
        assert all(old[i] == new[j] for i, j in matches)


MESSAGES = conversation(2000)
EDITED = copy.deepcopy(MESSAGES[700])
EDITED["content"][0]["text"] = "redacted"


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (MESSAGES, []),
        ([*MESSAGES, message(-1)], ["add [2000]"]),
        ([message(-1), *MESSAGES], ["add [0]"]),
        ([*MESSAGES[1:], message(-1)], ["remove [0]", "add [1999]"]),
        ([*MESSAGES[:700], EDITED, *MESSAGES[701:]], ["change [700].content[0].text"]),
        (
            [*MESSAGES[:700], message(-1), EDITED, *MESSAGES[701:]],
            ["add [700]", "change [701].content[0].text"],
        ),
        ([*MESSAGES[:5], *MESSAGES[6:], MESSAGES[5]], ["move [1999]"]),
        (
            [{"role": "user", "content": "a summary"}, *MESSAGES[3:]],
            ["remove [0]", "remove [1]", "remove [2]", "add [0]"],
        ),
    ],
    ids=["same", "append", "front", "window", "edit", "insert-and-edit", "move", "compaction"],
)
def test_a_conversation_changes_as_a_person_would_say_and_little_is_read(new, expected):
    objects = Objects()
    changes = diff(MESSAGES, new, objects)
    assert [f"{c.op} {format_path(c.path[1:])}" for c in changes] == expected
    assert objects.bytes_of(objects.read) < objects.save(new).size / 5


def test_a_window_that_slides_while_every_item_is_edited():
    new = [{**item, "seen": True} for item in conversation(103)[3:]]
    changes = summary(conversation(100), new)
    assert changes[:3] == ["remove [0]", "remove [1]", "remove [2]"]
    assert changes[3:] == [f"add [{n}]" + ".seen" * (n < 97) for n in range(100)]


def test_few_edits_among_many_equal_items():
    old = [0, 1] * 8000
    new = [*old[:1000], 7, *old[1000:15_000], *old[15_001:]]
    assert [change.op for change in diff(old, new)] == ["add", "remove"]
    assert summary([0, 0, 0, 0, 0], [0, 1, 0, 1, 0]) == ["change [1]", "change [3]"]


def test_unrelated_lists_of_equal_items_finish():
    rng = random.Random(3)
    old, new = (rng.choices([0, 1], k=6000) for _ in range(2))
    assert patched(old, list(diff(old, new))) == new


@pytest.mark.parametrize(
    ("old", "new"),
    [(1, True), (1, 1.0), (0.0, -0.0), (None, float("nan")), ([1], (1,)), ("a", b"a"), ({}, [])],
)
@pytest.mark.parametrize("key", ["__interrupt__", "both ' and \"", "", "$type"])
def test_types_count_under_any_key(old, new, key):
    (change,) = diff({"outer": {"inner": {key: old}}}, {"outer": {"inner": {key: new}}})
    assert change.path == ("memory", "outer", "inner", key)
    assert exact((change.op, change.old, change.new)) == exact(("change", old, new))


def test_keys_differ_by_type_and_order():
    assert summary({1: "a"}, {True: "a"}) == ["remove [1]", "add [True]"]
    path = ("memory", "d", "a")
    old, new = {"d": {"a": 1, "b": 2, "c": 3}}, {"d": {"b": 2, "c": 3, "a": 1}}
    assert diff(old, new) == [Change("move", path, 0, 2, path)]
    assert summary(OrderedDict(a=1), {"a": 1}) == ["change "]


def test_a_large_dict_reads_only_its_changed_segments():
    old, objects = {f"key{n}": n for n in range(50_000)}, Objects()
    assert diff(old, {**old, "key777": None}, objects) == [
        Change("change", ("memory", "key777"), 777, None)
    ]
    assert objects.bytes_of(objects.read) < 150_000


def test_instances_are_compared_by_field_and_by_class():
    Cat, Dog = (dataclasses.make_dataclass(name, ["age"]) for name in ("Cat", "Dog"))
    assert diff([Cat(1)], [Cat(2)]) == [Change("change", ("memory", 0, "age"), 1, 2)]
    (change,) = diff([Cat(1)], [Dog(1)])
    assert isinstance(change.new, Record)
    assert (change.old.name[-3:], change.new.name[-3:]) == ("Cat", "Dog")


@pytest.mark.parametrize("text", ["short", "long " * 9000], ids=["small", "large"])
def test_an_instance_that_was_loaded_as_its_fields_and_saved_again_has_not_changed(text):
    Role = enum.Enum("Role", {"USER": "user"})
    Block = dataclasses.make_dataclass("Block", ["role", "text"])
    old, fields = [{"content": [Block(Role.USER, text)]}], {"role": "user", "text": text}
    assert summary(old, [{"content": [fields]}, "next"]) == ["add [1]"]
    assert summary([{"content": [fields]}], old) == []
    assert summary(old, [{"content": [fields | {"role": "tool"}]}]) == [
        "change [0].content[0].role"
    ]


def test_losing_a_class_that_is_registered_is_a_change():
    Kept = register(dataclasses.make_dataclass("Kept", ["age"]))
    assert diff([Kept(1)], [{"age": 1}]) == [Change("change", ("memory", 0), Kept(1), {"age": 1})]


def test_sets_gain_and_lose_members():
    assert [(c.op, c.old, c.new) for c in diff({"a", "b"}, {"a", "c"})] == [
        ("remove", "b", None),
        ("add", None, "c"),
    ]


def test_the_first_checkpoint_lists_its_keys_and_items():
    objects = Objects()
    parts = {"decisions": objects.save(["go"]).entry, "memory": objects.save({"a": [1]}).entry}
    assert diff_parts({}, parts, objects, objects) == [
        Change("add", ("memory", "a"), None, [1]),
        Change("add", ("decisions", 0), None, "go"),
    ]


def test_path_narrows_the_diff_and_the_reading():
    objects = Objects()
    old = {"messages": MESSAGES, "plan": {date(2026, 1, 2): [1, 2]}}
    new = {"messages": MESSAGES[::-1], "plan": {date(2026, 1, 2): [1, 3]}, "extra": 0}
    (change,) = diff(old, new, objects, path='memory.plan[<"datetime.date(2026, 1, 2)">][-1]')
    assert change == Change("change", ("memory", "plan", date(2026, 1, 2), 1), 2, 3)
    assert objects.bytes_of(objects.read) < 1000
    assert summary(old, new, path=("memory", "extra")) == ["add extra"]
    with pytest.raises(NotFoundError, match=r"memory\.plna"):
        diff({}, {}, path="memory.plna")


@pytest.mark.parametrize(
    ("ignore", "expected"),
    [
        (["time"], ["log[0].run_id"]),
        (["memory.log[*].time"], ["time", "log[0].run_id"]),
        (["memory.log.*.*"], ["time"]),
        (["*_id", "memory.time"], ["log[0].time"]),
        ("log", ["time"]),
    ],
)
def test_ignore(ignore, expected):
    old, new = ({"time": n, "log": [{"time": n, "run_id": n, "say": "hi"}]} for n in (1, 2))
    assert summary(old, new, ignore=ignore) == [f"change {path}" for path in expected]


def test_the_deepest_values_can_be_compared():
    old, new = 1, 2
    for _ in range(119):
        old, new = {"k": [old]}, {"k": [new]}
    assert diff(old, new) == [Change("change", ("memory", *("k", 0) * 119), 1, 2)]


def test_a_tree_bomb_is_refused():
    objects = Objects()
    parts = []
    for leaf in (b"[1]", b"[2]"):
        bomb = objects.build({"000000.json": leaf})
        for _ in range(40):
            bomb = objects.build({"000-a": bomb, "001-b": bomb})
        parts.append({"memory": bomb})
    with pytest.raises(CorruptedStoreError):
        diff_parts(*parts, objects, objects)


def test_a_diff_reads_well():
    changes = diff(
        {"a": 1, "list": [1, 2, 3], "old": "\x1b[2J"}, {"list": [2, 3, 1], "a": 2, "new": "x" * 99}
    )
    assert repr(changes).splitlines() == [
        "<Diff: 5 changes",
        "  move memory.a: position 0 -> 1",
        "  change memory.a: 1 -> 2",
        "  move memory.list[0] -> memory.list[2]",
        "  remove memory.old: '\\x1b[2J'",
        f"  add memory.new: '{'x' * 27}...{'x' * 28}'>",
    ]
    assert changes[1:2] == Diff([changes[1]])
    assert repr(Diff()) == "<Diff: no changes>"


def test_deepdiff_is_not_imported_until_needed():
    code = "import sys, gitstate.history.diff; sys.exit('deepdiff' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
