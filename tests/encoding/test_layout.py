"""The real cut rule: what a save writes, what an append reads, and the names on disk."""

import copy
import enum
import random
import re

import orjson
import pytest

from gitstate.encoding import Encoder, append, decode
from gitstate.encoding.serializing import Serializer
from gitstate.errors import InvalidInputError, UnstorableValueError
from tests.encoding.support import Objects, conversation, decode_at, exact, message

BIG = "x" * 40_000
LINES = b"".join(orjson.dumps(item) + b"\n" for item in conversation(3000))


def written(objects):
    return objects.bytes_of(entry.id for entry in objects.offered)


def test_a_small_state_is_one_readable_file():
    objects = Objects()
    stored = objects.save({"goal": "café", "steps": [1]})
    expected = '{\n  "goal": "café",\n  "steps": [\n    1\n  ]\n}\n'
    assert objects.files(stored.entry) == {"": expected.encode()}


def test_the_format_never_changes():
    """Stores exist with these trees. A change here needs a new format version."""
    state = {
        "messages": conversation(4000),
        "index": {f"key{n}": n for n in range(9000)},
        (1, "odd key"): tuple(range(9000)),
        "file": LINES,
        "blob": random.Random(5).randbytes(200_000),
        "line": "é" * 50_000,
    }
    assert Objects().save(state).entry.id.hex() == "fa5ab20afccc14df753577b686d9735c822e2212"


def test_names_are_safe_everywhere_and_folders_stay_small():
    hostile = [
        ".git",
        "GIT~1",
        "..",
        "",
        "a/b",
        "a\\b",
        "CON",
        "a",
        "A",
        "é",
        "x" * 300,
        "a.",
        "\0",
    ]
    state = dict.fromkeys(hostile, BIG) | {f"k{n}": BIG for n in range(500)}
    objects = Objects()
    stored = objects.save(state)
    assert exact(decode(stored.entry, objects)) == exact(state)
    for folder in (content for content in objects.content.values() if isinstance(content, dict)):
        assert len({name.lower() for name in folder}) == len(folder) <= 192
        for name in folder:
            assert re.fullmatch(r"\d+[-.][\w.-]{0,63}[\w-]|key\.json|value", name, re.ASCII)


@pytest.mark.parametrize(
    "change",
    [
        lambda items: items.append(message(-1)),
        lambda items: items.insert(0, message(-1)),
        lambda items: (items.pop(0), items.append(message(-1))),
        lambda items: items[1000]["content"][0].update(text="short"),
        lambda items: items.insert(500, {"output": BIG}),
    ],
    ids=["append", "front", "window", "edit", "large-item"],
)
def test_a_change_writes_and_walks_only_the_segments_near_it(change, monkeypatch):
    items, objects, encoder = conversation(2000), Objects(), Encoder("memory")
    encoder.encode({"messages": items}, objects)
    objects.reset_counts()
    change(items)
    walked, original = [], Serializer.serialize
    monkeypatch.setattr(
        Serializer, "serialize", lambda *a, **k: walked.append(1) or original(*a, **k)
    )
    stored = encoder.encode({"messages": items}, objects)
    assert 0 < written(objects) < stored.size / 10
    assert 0 < len(walked) < 600
    assert stored == Objects().save({"messages": items})
    assert encoder.weight >= stored.size


class Word(enum.StrEnum):
    A = "a"


def _swap_order(item):
    item["a"] = item.pop("a")


def _equal_key_of_another_type(item):
    item.clear()
    item.update({Word.A: 1, "b": 1})


def _rename(item):
    item["c"] = item.pop("b")


def _move_across_lists(item):
    item["right"].insert(0, item["left"].pop())


@pytest.mark.parametrize("copies", [False, True], ids=["in-place", "fresh-copies"])
@pytest.mark.parametrize(
    ("item", "change"),
    [
        ({"a": 1}, lambda item: item.update(a=True)),
        ({"a": 1}, lambda item: item.update(a=1.0)),
        ({"a": 0.0}, lambda item: item.update(a=-0.0)),
        ({"a": None}, lambda item: item.update(a=float("nan"))),
        ({"a": [1]}, lambda item: item.update(a=(1,))),
        ({"a": "a"}, lambda item: item.update(a=Word.A)),
        ({"a": ([],)}, lambda item: item["a"][0].append(1)),
        ({"a": {1}}, lambda item: (item["a"].clear(), item["a"].add(True))),
        ({"a": 1, "b": 1}, _swap_order),
        ({"a": 1, "b": 1}, _equal_key_of_another_type),
        ({"a": 1, "b": 1}, _rename),
        ({"left": [1, 2], "right": [3]}, _move_across_lists),
    ],
)
def test_the_subtlest_changes_deep_in_an_old_message(item, change, copies):
    items, objects, encoder = conversation(100), Objects(), Encoder("memory")
    items[20]["deep"] = copy.deepcopy(item)
    passed = copy.deepcopy if copies else lambda value: value
    before = [encoder.encode(passed(items), objects) for _ in range(3)]
    change(items[20]["deep"])
    assert before[-1] != encoder.encode(passed(items), objects) == Objects().save(items)


def test_fresh_copies_are_recognised_without_a_walk_but_a_buffer_is_not_bytes(monkeypatch):
    text, objects, encoder = orjson.dumps(conversation(1000)), Objects(), Encoder("memory")

    def state(data):
        items = orjson.loads(text)
        items[300]["data"] = data
        return items

    for _ in range(2):
        encoder.encode(state(bytes([97, 98])), objects)
    walked, original = [], Serializer.serialize
    monkeypatch.setattr(
        Serializer, "serialize", lambda *a, **k: walked.append(1) or original(*a, **k)
    )
    encoder.encode(state(bytes([97, 98])), objects)
    assert len(walked) < 600
    with pytest.raises(UnstorableValueError, match="memoryview"):
        encoder.encode(state(memoryview(b"ab")), objects)


def test_an_encoder_is_right_after_a_refusal():
    items, objects, encoder = conversation(100), Objects(), Encoder("memory")
    encoder.encode(items, objects)
    with pytest.raises(UnstorableValueError):
        encoder.encode([*items, 1, object()], objects)
    assert encoder.encode([*items, 2], objects) == Objects().save([*items, 2])


def test_append_and_decode_at_touch_only_what_they_need():
    objects, items = Objects(), conversation(5000)
    stored = objects.save({"messages": items, "file": LINES, "budget": 10})
    objects.reset_counts()
    more = {"messages": [message(-1)], "file": b"{}\n"}
    stored = append(stored, objects, objects, root="memory", extend=more, set={"budget": 9})
    assert decode_at(stored.entry, objects, ("messages", 2500, "id")) == 2500
    assert decode_at(stored.entry, objects, ("messages", -1, "id")) == -1
    assert objects.bytes_of(objects.read) < 150_000
    assert written(objects) < 80_000
    whole = {"messages": [*items, message(-1)], "file": LINES + b"{}\n", "budget": 9}
    assert stored == Objects().save(whole)


def test_bytes_that_get_lighter_by_growing_become_one_file_again():
    objects, data = Objects(), b"\x01" * 9000
    stored = objects.save({"data": data})
    grown = append(stored, objects, objects, root="memory", extend={"data": b"\xff"})
    assert (stored.entry.is_folder, grown) == (True, objects.save({"data": data + b"\xff"}))


@pytest.mark.parametrize(
    ("memory", "extend", "words"),
    [
        ({"a": 1}, {"a": [1]}, "memory.a .* 'int'"),
        ({"a": (1,)}, {"a": [1]}, "'tuple'"),
        ({"a": [1]}, {"a": "text"}, "'list'"),
        ({"a": BIG}, {"a": [1]}, "'str'"),
        ({"a": []}, {"a": {"role": "user"}}, "Give a list"),
        ([1], {"a": [1]}, "not a dict"),
        ({"a": 1}, [1], "'dict'"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_appending_to_the_wrong_type(memory, extend, words):
    objects = Objects()
    with pytest.raises(InvalidInputError, match=words):
        append(objects.save(memory), objects, objects, root="memory", extend=extend)


@pytest.mark.parametrize("length", [0, 3, 500])
def test_a_refused_addition_has_its_place_in_the_whole_list(length):
    objects = Objects()
    stored = objects.save({"log": conversation(length)} if length else None)
    with pytest.raises(UnstorableValueError) as refusal:
        append(stored, objects, objects, root="memory", extend={"log": [1, {"k": object()}]})
    assert refusal.value.path == ("memory", "log", length + 1, "k")


@pytest.mark.parametrize(
    "data",
    [LINES, LINES.replace(b"\n", "é".encode()), random.Random(6).randbytes(1_500_000)],
    ids=["lines", "one-line", "binary"],
)
def test_a_repair_in_the_middle_of_a_file_writes_few_chunks(data):
    objects, encoder = Objects(), Encoder("memory")
    encoder.encode(data, objects)
    objects.reset_counts()
    stored = encoder.encode(data[:200_000] + data[200_100:], objects)
    assert written(objects) < 150_000
    assert decode(stored.entry, objects) == data[:200_000] + data[200_100:]


def test_chunks_of_text_are_readable_alone():
    objects = Objects()
    assert all(chunk.endswith(b"\n") for chunk in objects.files(objects.save(LINES).entry).values())
    chunks = objects.files(objects.save("語" * 60_000).entry).values()
    assert sum(len(chunk.decode()) for chunk in chunks) == 60_000
