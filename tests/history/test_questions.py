"""Log filters, text search, blame, and comparing two runs."""

import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import islice

import pytest

from gitstate import InvalidInputError, NotFoundError, Store
from gitstate._util.paths import format_path
from gitstate.agent import handle_of
from gitstate.encoding.chunking import chunks_of
from gitstate.history.predicates import bad_if_contains
from gitstate.repo.objectstore import ObjectStore


@pytest.fixture(autouse=True)
def quick(store):
    store.durable = False


def run(agent, *memories):
    for memory in memories:
        agent.save("step", memory)
    return agent


def numbers(checkpoints):
    return [checkpoint.number for checkpoint in checkpoints]


def prose(lines):
    generator = random.Random(0)
    return "".join(f"line {n} é {generator.getrandbits(200):x}\n" for n in range(lines))


@pytest.fixture
def reads(monkeypatch):
    seen, find = [], ObjectStore.find
    monkeypatch.setattr(ObjectStore, "find", lambda self, id: seen.append(id) or find(self, id))
    return seen


def test_log_filters(agent):
    start = datetime(2026, 3, 1, tzinfo=UTC)
    for day, step in enumerate(["plan", "tool:a", "tool:b", "plan", "done"]):
        agent.save(step, {"day": day, "half": day // 2}, time=start + timedelta(day))
    assert numbers(agent.log(step="plan")) == [4, 1]
    assert numbers(agent.log(step="tool:*")) == [3, 2]
    assert numbers(agent.log(since=start + timedelta(1), until="2026-03-04T00:00Z")) == [4, 3, 2]
    assert numbers(agent.log(path="half")) == [5, 3, 1]
    assert numbers(agent.log(4, path="memory.half", step="tool:*")) == [3]
    with pytest.raises(InvalidInputError, match="neither an age nor a date"):
        agent.log(since="last week")
    with pytest.raises(InvalidInputError, match="some text"):
        agent.log(grep="")


def test_all_lines_each_with_its_parent(agent):
    run(agent, 1, 2, 3).restore(1)
    run(agent, 4)
    found = [
        (entry.checkpoint.number, entry.parent and entry.parent.number, entry.abandoned)
        for entry in agent.log_entries(all=True)
    ]
    assert found == [(4, 1, False), (3, 2, True), (2, 1, True), (1, None, False)]


@pytest.mark.parametrize("every_line", [False, True])
def test_a_log_goes_on_after_a_prune(agent, every_line):
    log = run(agent, *range(40)).log(all=every_line)
    first = numbers(islice(log, 15))
    agent.prune(drop=[3, 20])
    assert first + numbers(log) == [n for n in range(40, 0, -1) if n not in (3, 20)]


def test_the_first_page_reads_no_more_of_a_longer_history(store, reads):
    counts = []
    for length in (30, 150):
        run(store.agent(str(length)), *range(length))
        reads.clear()
        next(Store(store.address).agent(str(length)).log_entries())
        counts.append(len(reads))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    ("old", "new", "summary"),
    [
        ({"a": 1}, {"a": 1}, "no change"),
        ({"a": {"b": 1}}, {"a": {"b": True}}, "a.b 1 → true"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "memory reordered"),
        ({"a": 1}, {"b": "x"}, 'b = "x", a removed'),
        ({"m": [1, 2, 3]}, {"m": [2, 3, {"id": "7", "content": "a\nb"}]}, "m +1 -1: a b"),
        ({"m": [1, 2, 3]}, {"m": [3, 1, 2]}, "m (1 moved)"),
        ({"m": [1, 2, 3]}, {"m": [1, 5, 3]}, "m ~1"),
        ({"m": [1]}, {"m": (1,)}, "m changed"),
        ({"content": prose(2000)}, {"content": prose(2003)}, "content +3 lines"),
        ({"content": prose(9)}, {"content": prose(9).replace("line 4", "x")}, "content edited"),
    ],
    ids=range(10),
)
def test_summaries(agent, old, new, summary):
    assert next(run(agent, old, new).log_entries()).summary == summary


def test_grep_lists_where_text_entered_and_left(agent):
    run(agent, {}, {"a": "a seat"}, {"a": "seat", "b": "seat"}, {"b": ["seat"]}, {}, {"seat": 1})
    found = [(entry.checkpoint.number, entry.grep) for entry in agent.log_entries(grep="seat")]
    assert found == [(6, "entered"), (5, "left"), (2, "entered")]
    assert numbers(agent.log(grep="seat", path="a")) == [4, 2]


@dataclass
class Note:
    body: str


AWKWARD = 'say "é"\n\t\\ \U0001f600\x1b'


@pytest.mark.parametrize(
    ("text", "value", "is_found"),
    [
        (AWKWARD, f"<{AWKWARD}>", True),
        (AWKWARD, AWKWARD.encode(), True),
        (AWKWARD, b"\0\xff" + AWKWARD.encode(), True),
        (AWKWARD, json.dumps({"a": AWKWARD}), True),
        (AWKWARD, prose(900) + json.dumps(AWKWARD, ensure_ascii=False), True),
        (AWKWARD, {(1, AWKWARD): 1}, True),
        (AWKWARD, {AWKWARD: prose(900)}, True),
        (AWKWARD, Note(prose(900) + AWKWARD), True),
        ("a\ud800b", {"xa\ud800bx"}, True),
        ("ong-ke", {"long-key": prose(900)}, True),
        ("4711", [4711], True),
        ("1.25", Decimal("1.25"), True),
        ("2026-03-01", date(2026, 3, 1), True),
        ("true", True, True),
        ("tuple", (1, 2), False),
        ("tuple", (prose(900),), False),
        ("Note", Note("x"), False),
        ("nb", "a\nb", False),
        ("ab", ["a", "b"], False),
    ],
    ids=range(19),
)
def test_grep_and_bisect_see_values_and_not_how_they_are_stored(agent, text, value, is_found):
    run(agent, {}, {"k": value})
    assert numbers(agent.log(grep=text)) == [2] * is_found
    assert numbers(agent.log(grep=text, path="k")) == [2] * is_found
    assert agent.bisect(bad_if_contains(text)).outcome == ("found" if is_found else "never-bad")


def test_grep_finds_text_across_chunks_and_their_groups(agent):
    data = prose(30_000).encode()
    run(agent, "", data.decode())
    chunks = chunks_of(data)
    assert len(chunks) > 100
    ends = [sum(map(len, chunks[:count])) for count in range(1, len(chunks))]
    from_root = handle_of(agent).read(lambda repository, view: _first_group_size(view))
    for end in (ends[0], ends[from_root - 1], ends[-1]):
        assert numbers(agent.log(grep=data[end - 9 : end + 4].decode())) == [2]
    assert numbers(agent.log(grep=data[ends[1] - 9 : ends[4] + 4].decode())) == [2]
    skipping = data[ends[1] - 30 : ends[1]] + data[ends[2] : ends[2] + 9]
    assert numbers(agent.log(grep=skipping.decode(errors="ignore"))) == []


def _first_group_size(view):
    folder = view.objects.read_folder
    return len(folder(folder(folder(view.head.tree)["memory"].id)["000.text"].id))


def test_grep_and_blame_read_only_what_changed(agent, reads):
    agent.save("start", {"big": [prose(100) + str(n) for n in range(200)], "n": 0})
    for n in range(1, 30):
        agent.append("step", set={"n": n})
    reads.clear()
    agent.load()
    one_load = len(reads)
    for question in (lambda: list(agent.log(grep="absent")), lambda: agent.blame("n")):
        reads.clear()
        question()
        assert len(reads) < one_load + 30 * 8 < 30 * one_load / 5


def test_blame_gives_old_and_new(agent):
    plans = [{}, {"budget": 1}, {"budget": 1, "x": 0}, {"budget": True}, 5, {"budget": None}]
    run(agent, *({"plan": plan} for plan in plans))
    found = [(r.checkpoint.number, r.op, r.old, r.new) for r in agent.blame("memory.plan.budget")]
    expected = [(6, "add", None, None), (5, "remove", True, None), (4, "change", 1, True)]
    assert repr(found) == repr([*expected, (2, "add", None, 1)])
    assert repr(agent.blame("plan.budget", 4)[0]) == (
        "<Revision @4 'step' change memory.plan.budget: 1 -> True>"
    )
    with pytest.raises(NotFoundError, match=r"memory\.plan\.bugdet"):
        agent.blame("plan.bugdet")
    with pytest.raises(InvalidInputError, match="no dict or list"):
        agent.blame_entries("plan.budget")


def test_large_values_are_still_there_after_a_prune(agent):
    newest = run(agent, 0, prose(900), prose(901)).blame("memory")[0]
    agent.prune(keep_last=2)
    assert (newest.old, newest.new) == (prose(900), prose(901))


def test_every_path_that_diff_prints_can_be_blamed(agent):
    keys = ["a.b", "", "x y", '"]', "\x1b\n", "*", "3", 3, None, (1, "a"), date(2026, 3, 1), b"k"]
    run(agent, dict.fromkeys(keys, 0), {key: n for n, key in enumerate(keys, 1)})
    changes = agent.diff()
    assert len(changes) == len(keys)
    for change in changes:
        text = format_path(change.path)
        assert [revision.new for revision in agent.blame(text)] == [change.new, 0]
        assert list(agent.diff(path=text)) == [change]


@pytest.mark.parametrize(("size", "count"), [(0, 20), (2500, 900)])
def test_entries_keep_their_writer_as_they_shift(agent, size, count):
    generator = random.Random(size)

    def item(number):
        return f"{number} {generator.getrandbits(64)} " + "x" * size

    items = [item(1) for _ in range(count)]
    agent.save("start", {"items": items})
    for number in range(2, 40):
        place = generator.randrange(len(items))
        action = generator.choice(["insert", "append", "edit", "move", "slide", "remove", "rest"])
        if action in ("edit", "slide", "remove"):
            del items[0 if action == "slide" else place]
        if action == "move":
            items.insert(generator.randrange(len(items)), items.pop(place))
        elif action not in ("remove", "rest"):
            items.insert(place if action in ("insert", "edit") else len(items), item(number))
        agent.save(action, {"items": items})
    found = [(origin.value, origin.checkpoint.number) for origin in agent.blame_entries("items")]
    assert found == [(text, int(text.split()[0])) for text in items]


def test_entries_of_a_dict(agent):
    run(agent, [], {"a": 1, "b": [1], "c": 1}, {"b": [1, 2], "a": 1}, {"c": 1, "a": 1, "b": [1, 2]})
    found = [(origin.path[1], origin.checkpoint.number) for origin in agent.blame_entries("memory")]
    assert found == [("c", 4), ("a", 2), ("b", 3)]


def talk(agent, texts):
    for number, text in enumerate(texts):
        message = {"id": f"{agent.name}{number}", "text": text, "filler": "x" * 3000}
        agent.append("step", {"messages": [message]}, set={"started": agent.name})
    return agent


def test_two_runs(store, tmp_path):
    texts = ["same"] * 20
    a = talk(store.agent("a"), texts)
    b = talk(Store(tmp_path / "elsewhere").agent("b"), [*texts[:17], "other", *texts[18:]])
    noise = ["id", "memory.started"]
    assert a.divergence(b).shared == 0
    found = a.divergence(b, ignore=noise)
    assert (found.shared, found.checkpoint.number, found.other.number) == (17, 18, 18)
    expected = [(("memory", "messages", 17, "text"), "same", "other")]
    assert [(change.path, change.old, change.new) for change in found.diff] == expected
    assert a.diff(against=b, ignore=["messages[*].id", "started"]) == found.diff
    assert not a.diff(17, against=b, ignore=noise)
    assert [change.op for change in a.diff(3, 4, against=b, ignore=noise)] == ["add"]
    assert a.divergence(b, ignore=[*noise, "text"]) is None
    assert a.divergence(b, path="messages[0].text") is None

    a.fork(5, "short")
    ended = a.divergence("short")
    assert (ended.shared, ended.checkpoint.number, ended.other) == (5, 6, None)


def test_runs_that_part_and_meet_again(store):
    a, b = run(store.agent("a"), 1, 2, 3, 4, 5), run(store.agent("b"), 1, 2.0, 3, 4, 5)
    assert a.divergence(b).checkpoint.number == 2


def test_a_step_of_a_long_list_reads_only_its_last_group(agent, reads):
    agent.save("start", {"items": [f"{n:33000}" for n in range(700)]})
    agent.append("step", {"items": ["new"]})
    reads.clear()
    Store(agent.store.address).agent(agent.name).get("items[0]")
    every_group = len(reads)
    reads.clear()
    (change,) = Store(agent.store.address).agent(agent.name).diff()
    assert (change.path, change.new) == (("memory", "items", 700), "new")
    assert len(reads) < every_group
