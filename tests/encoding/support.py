"""An in-memory object store, values to put in it, and an equality that misses nothing."""

import copy
import dataclasses
from collections import Counter, OrderedDict, deque
from datetime import timedelta, timezone
from hashlib import sha1
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from hypothesis import strategies as st

from gitstate._util.objects import TreeEntry
from gitstate.encoding import (
    Encoder,
    LazyValue,
    appending,
    chunking,
    decode,
    planning,
    sorted_dicts,
)


class Objects:
    """A source and a sink with git's ids, which notes what it is offered and asked for."""

    def __init__(self):
        self.content = {}
        self.offered = []
        self.read = []

    def add_file(self, data):
        return self._add(b"blob", data, data)

    def add_folder(self, entries):
        ordered = dict(sorted(entries.items(), key=lambda item: item[0] + "/" * item[1].is_folder))
        body = b"".join(
            b"%s %s\0%s" % (b"40000" if entry.is_folder else b"100644", name.encode(), entry.id)
            for name, entry in ordered.items()
        )
        return self._add(b"tree", body, ordered)

    def _add(self, kind, body, content):
        entry = TreeEntry(sha1(b"%s %d\0%s" % (kind, len(body), body)).digest(), kind == b"tree")
        self.content[entry.id] = content
        self.offered.append(entry)
        return entry

    def read_file(self, id):
        self.read.append(id)
        return self.content[id]

    read_folder = read_file

    def save(self, value):
        return Encoder("memory").encode(value, self)

    def round_trip(self, value, **options):
        return decode(self.save(value).entry, self, **options)

    def build(self, tree):
        """Stores nested dicts of bytes as they are, as a stranger might."""
        if isinstance(tree, TreeEntry):
            return tree
        if isinstance(tree, bytes):
            return self.add_file(tree)
        return self.add_folder({name: self.build(child) for name, child in tree.items()})

    def walk(self, entry, path=""):
        yield path, entry
        if entry.is_folder:
            for name, child in self.content[entry.id].items():
                yield from self.walk(child, f"{path}/{name}".lstrip("/"))

    def files(self, entry):
        return {path: self.content[e.id] for path, e in self.walk(entry) if not e.is_folder}

    def bytes_of(self, ids):
        return sum(len(self.content[id]) for id in ids if isinstance(self.content[id], bytes))

    def reset_counts(self):
        self.offered.clear()
        self.read.clear()


def decode_at(entry, source, path):
    return LazyValue.of(entry, source).at(path).value()


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Shrinks the cut rule, so that small generated values reach every part of the layout."""
    sizes = {"LARGE": 64, "MIN_PIECE": 8, "MAX_PIECE": 64, "SPACING": 23, "_MAX_SHORT_TEXT": 16}
    sizes |= {"MIN_FOLDER": 2, "MAX_FOLDER": 4, "FOLDER_SPACING": 2}
    for module in (chunking, planning, appending, sorted_dicts):
        for name in sizes.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, sizes[name])


def exact(value):
    """Equal for two values only if types, order and representations all are."""
    kind = type(value)
    if isinstance(value, dict):
        return kind, [(exact(key), exact(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return kind, sorted(map(exact, value), key=repr)
    if isinstance(value, list | tuple | deque):
        return kind, getattr(value, "maxlen", None), [exact(item) for item in value]
    if dataclasses.is_dataclass(value):
        return kind, [exact(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return kind, hex(value) if kind is int else repr(value)


def message(number, words=60):
    text = " ".join(f"word{(number * 7919 + place * 31) % 9973}" for place in range(words))
    return {"role": "user", "content": [{"type": "text", "text": text}], "id": number}


def conversation(length, words=60):
    return [message(number, words) for number in range(length)]


texts = st.one_of(
    st.sampled_from(["$type", "value", "", "a", "A", ".git", "a/b", "\ud83d", "\ud83d\ude00", "é"]),
    st.text(max_size=8),
    st.text("ab\né\U0001f600\udc80", min_size=20, max_size=120),
)
zones = st.sampled_from([None, timezone(timedelta(0)), timezone(timedelta(hours=-3), "Home")])
keys = st.one_of(
    texts,
    texts,
    st.integers(),
    st.sampled_from([None, True, 1.5, b"k", (1, "a"), (), frozenset({1, "a"}), 2**70]),
    st.dates(),
)
scalars = st.one_of(
    keys,
    st.sampled_from([0, 1, True, False, 1.0, 0.0, -0.0, 2**63, 2**64, -(2**63) - 1]),
    st.floats(),
    st.binary(max_size=150),
    st.one_of(
        st.datetimes(timezones=zones),
        st.times(timezones=zones),
        st.timedeltas(),
        st.decimals(),
        st.uuids(),
        st.builds(range, st.integers(), st.integers(), st.sampled_from([1, -3, 2**70])),
        st.binary(max_size=150).map(bytearray),
        st.sampled_from([Path("a/b"), PurePosixPath("/\udc80"), PureWindowsPath("c:/x")]),
    ),
)


def _containers(inner):
    lists, dicts = st.lists(inner, max_size=8), st.dictionaries(keys, inner, max_size=6)
    return st.one_of(
        lists,
        dicts,
        st.dictionaries(st.sampled_from("abcdefgh"), inner),
        st.one_of(
            lists.map(tuple),
            lists.map(deque),
            lists.map(lambda items: deque(items, 9)),
            dicts.map(OrderedDict),
            st.lists(keys).map(Counter),
            st.sets(keys),
            st.frozensets(keys),
        ),
    )


values = st.recursive(scalars, _containers, max_leaves=25)


def places(value, path=()):
    yield path, value
    if isinstance(value, dict | list | tuple | deque):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, key))


def mutate(root, data):
    """Changes one container somewhere in `root`, in place."""
    mutable = [v for _, v in places(root) if isinstance(v, list | dict | set | deque)]
    target = mutable[data.draw(st.integers(0, len(mutable) - 1))]
    action = data.draw(st.sampled_from(["add", "drop", "replace", "move"]))
    if isinstance(target, set):
        target ^= {data.draw(keys)}
    elif isinstance(target, dict):
        key = data.draw(st.sampled_from(list(target)) if target and action != "add" else keys)
        if action in ("add", "replace") or not target:
            target[key] = copy.deepcopy(data.draw(scalars | values))
        elif action == "drop":
            del target[key]
        else:
            target[data.draw(st.just(key) | keys)] = target.pop(key)
    else:
        index = data.draw(st.integers(0, max(len(target) - 1, 0)))
        moved = target[index] if target else None
        if target and (action != "add" or len(target) == getattr(target, "maxlen", None)):
            del target[index]
        if action == "move":
            target.insert(data.draw(st.integers(0, len(target))), moved)
        elif action != "drop":
            target.insert(index, copy.deepcopy(data.draw(scalars | values)))
