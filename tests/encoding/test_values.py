"""What can be stored, what is refused, and what a stranger's files can't do."""

import json
import os
import random
import subprocess
import sys
from collections import OrderedDict, defaultdict
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from gitstate.encoding import LazyValue, append, decode, dumps, loads, to_json
from gitstate.errors import (
    CorruptedStoreError,
    GitStateError,
    NotFoundError,
    UnstorableValueError,
    UnsupportedFormatError,
)
from gitstate.history.diff import diff_parts
from tests.encoding.support import Objects, conversation, decode_at, exact
from tests.support import DATA, ROOT, needs_data

BIG = "x" * 40_000


def nest(value, wrap, times):
    for _ in range(times):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "value",
    [
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        datetime(2026, 1, 1, tzinfo=UTC),
        time(1, 2, tzinfo=ZoneInfo("Asia/Tokyo")),
        pytest.param(-(10**5000), id="huge-int"),
        Decimal("-0.10"),
        {"$type": "tuple", "value": [1]},
        ["$type", {"a": '"$type"'}],
        "\ud83d\ude00",
        b"a\r\nb\xe2\x80\xa8\n\n",
        pytest.param(nest(1, lambda inner: [inner], 240), id="deep"),
        pytest.param(nest(BIG, lambda inner: {"k": inner}, 240), id="deep-and-large"),
        pytest.param(nest(date.min, lambda inner: (inner,), 120), id="deep-tuples"),
        pytest.param(nest(BIG, lambda inner: frozenset([inner]), 30), id="deep-sets"),
        pytest.param({BIG: 1, (BIG,): BIG}, id="large-keys"),
    ],
)
def test_awkward_values_come_back(value):
    assert exact(Objects().round_trip(value)) == exact(value)


def test_a_defaultdict_is_a_dict_and_an_ordered_dict_keeps_its_new_order():
    ordered = OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    loaded = Objects().round_trip([defaultdict(list, a=[1]), ordered])
    assert exact(loaded) == exact([{"a": [1]}, OrderedDict(b=2, a=1)])


def test_a_value_that_was_shared_comes_back_unshared():
    loaded = Objects().round_trip([conversation(100)] * 2)
    loaded[0][0].clear()
    assert loaded[1] == conversation(100)


@needs_data
def test_every_file_of_the_json_test_suite():
    files = sorted((DATA / "json-test-suite").rglob("*.json"))
    assert files
    for file in files:
        value = json.loads(file.read_bytes())
        assert exact(Objects().round_trip(value)) == exact(value), file.name


def test_equal_sets_give_equal_trees_in_every_process():
    code = (
        "from gitstate.encoding import dumps;"
        "print(dumps({*'abcdefg', 3, (1, 'x'), frozenset('pqrs'), None}, root='m'))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}, cwd=ROOT
        )
        for seed in "123"
    }
    assert len(outputs) == 1


class Text(str):
    pass


class Summer(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=moment.month // 6)


@pytest.mark.parametrize("padding", [0, 300], ids=["small", "large"])
@pytest.mark.parametrize(
    ("value", "words"),
    [
        (object(), "gitstate.register(object"),
        (Text("a"), "Text is not a storable type"),
        (memoryview(b"a"), "memoryview"),
        ({Text("a"): 1}, "Text"),
        (datetime(2026, 1, 1, tzinfo=Summer()), "astimezone"),
    ],
)
def test_a_refusal_gives_the_path_and_writes_nothing(value, words, padding):
    objects = Objects()
    with pytest.raises(UnstorableValueError) as refusal:
        objects.save({"messages": [*conversation(padding), {"a key": (value,)}]})
    assert refusal.value.path == ("memory", "messages", padding, "a key", 0)
    assert f'memory.messages[{padding}]["a key"][0]' in str(refusal.value)
    assert words in str(refusal.value)
    assert objects.offered == []


@pytest.mark.parametrize("padding", [0, 300], ids=["small", "large"])
def test_a_value_that_contains_itself(padding):
    memory = {"log": conversation(padding)}
    memory["log"].append({"up": memory, "again": memory})
    with pytest.raises(UnstorableValueError, match="contains itself") as refusal:
        Objects().save(memory)
    assert refusal.value.path == ("memory", "log", padding, "up")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nest(1, lambda inner: [inner], 241), "240 levels"),
        (lambda: nest(1, lambda inner: {1: inner}, 5000), "240 levels"),
        (lambda: nest([], lambda inner: [inner, inner], 60), "1 GiB"),
        (lambda: nest(0, lambda inner: (inner, {"k": inner}), 50), "1 GiB"),
        (lambda: [[0] * 5000] * 100_000, "1 GiB"),
        (lambda: ["x" * 30_000] * 100_000, "1 GiB"),
        (lambda: ["x" * 2_000_000] * 1000, "1 GiB"),
    ],
)
def test_limits(make, words):
    value = make()
    for store in (Objects().save, lambda value: dumps(value, root="meta")):
        with pytest.raises(UnstorableValueError, match=words) as refusal:
            store(value)
        assert len(str(refusal.value)) < 200


def test_dumps_is_one_line():
    meta = {"note": "a\nb", "at": date(2026, 1, 2)}
    line = dumps(meta, root="meta")
    assert line == b'{"note":"a\\nb","at":{"$type":"date","value":"2026-01-02"}}'
    assert loads(line) == meta


def test_to_json_tags_only_what_json_lacks():
    plain = {"$type": "mine", "big": [2**80], "half": "\ud83d", "\udc80": 1.0}
    assert exact(to_json(plain)) == exact(plain)
    assert to_json({1: (float("inf"), 2**80)}) == {
        "$type": "dict",
        "value": [[1, {"$type": "tuple", "value": [{"$type": "float", "value": "inf"}, 2**80]}]],
    }


@pytest.mark.parametrize("path", [("b",), ("a", 2), ("a", -3), ("a", "0"), ("a", 0, 0), (0,)])
def test_a_missing_path(path):
    objects = Objects()
    with pytest.raises(NotFoundError):
        decode_at(objects.save({"a": [1, 2]}).entry, objects, path)


@pytest.mark.parametrize(
    ("tree", "error"),
    [
        (b"{", CorruptedStoreError),
        (b'{"$type": "hologram", "value": 1}', UnsupportedFormatError),
        (b'{"$type": "tuple", "value": "abc"}', CorruptedStoreError),
        (b'{"$type": "set", "value": [[]]}', CorruptedStoreError),
        (b'{"$type": "timedelta", "value": [1e300]}', CorruptedStoreError),
        (b"[" * 1000 + b'{"$type": "int", "value": "1"}' + b"]" * 1000, CorruptedStoreError),
        ({}, CorruptedStoreError),
        ({"README": b""}, UnsupportedFormatError),
        ({"000000.json": b"[1]", "000005.json": b"[2]"}, CorruptedStoreError),
        ({"000.txt": b"a", "002.txt": b"b"}, CorruptedStoreError),
        ({"000.txt": b"a", "001.bin": b"b"}, CorruptedStoreError),
        ({"000.txt": b"\xff"}, CorruptedStoreError),
        ({"type.json": b"[]", "value": {"000.txt": b"a"}}, CorruptedStoreError),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_malformed_data(tree, error):
    objects = Objects()
    with pytest.raises(error):
        decode(objects.build(tree), objects)


def test_a_stored_zone_name_opens_nothing():
    stored = b'{"$type": "datetime", "value": "2026-01-01T00:00+00:00", "zone": "../../x"}'
    assert exact(loads(stored)) == exact(datetime(2026, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("leaf", "width", "depth"), [(b"a", 2, 60), (b"a" * 10**6, 50, 2)], ids=["deep", "wide"]
)
def test_tree_bombs(leaf, width, depth):
    objects = Objects()
    bomb = objects.build({"000.txt": leaf})
    for _ in range(depth):
        bomb = objects.build({f"{place:03}.text": bomb for place in range(width)})
    with pytest.raises(CorruptedStoreError):
        decode(bomb, objects)
    assert objects.bytes_of(objects.read) < 20 * 10**6


def test_random_trees_give_a_value_or_an_error_of_ours():
    rng = random.Random(4)
    tags = "dict list tuple set deque Counter enum model dataclass namedtuple bytes str int time"
    names = "000000.json 000001.json 000000.item 000000.items 000.keys.json 001.keys.json 000-a"
    names += " 000.pair 000.keys 000.txt 000.bin 000.text"

    def data(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice([None, 1, -1, "a", "1", [], {}])
        items = [data(depth - 1) for _ in range(rng.randint(1, 2))]
        notes = {rng.choice(["class", "class", "maxlen", "unset", "$type"]): data(0)}
        tagged = {"$type": rng.choice(tags.split()), "value": items[0], **notes}
        return rng.choice([items, dict(zip("ab", items, strict=False)), tagged, tagged])

    def tree(depth):
        if depth == 0:
            return json.dumps(data(3)).encode()
        if rng.random() < 0.3:
            return {rng.choice(["type.json", "key.json"]): tree(0), "value": tree(depth - 1)}
        chosen = rng.sample(names.split(), rng.choice([1, 1, 1, 2]))
        return {name: tree(0 if name[-4:] in "json.txt.bin" else depth - 1) for name in chosen}

    objects, outcomes = Objects(), set()
    other = objects.save({"a": [1, {"b": 2}]})
    attempts = [
        lambda entry: decode(entry, objects),
        lambda entry: decode_at(entry, objects, rng.choice([("a",), (-1,), (0, "a")])),
        lambda entry: [piece.children() for piece in LazyValue.of(entry, objects).pieces()],
        lambda entry: diff_parts({"memory": entry}, {"memory": other.entry}, objects, objects),
        lambda entry: append(other._replace(entry=entry), objects, objects, root="m", extend=[1]),
        lambda entry: append(other._replace(entry=entry), objects, objects, root="m", set={"a": 1}),
    ]
    for _ in range(2000):
        entry = objects.build(tree(rng.randint(0, 3)))
        for number, attempt in enumerate(attempts):
            try:
                attempt(entry)
            except GitStateError:
                outcomes.add((number, "error"))
            else:
                outcomes.add((number, "value"))
    assert len(outcomes) == 2 * len(attempts)
