"""The laws of the format, on generated values, with the cut rule shrunk to reach every case."""

import copy
import json
import random
from collections import OrderedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gitstate._util.paths import format_path, parse_path
from gitstate.encoding import Encoder, LazyValue, append, decode, dumps, loads, to_json
from gitstate.errors import InvalidInputError
from tests.encoding.support import (
    Objects,
    decode_at,
    exact,
    keys,
    mutate,
    places,
    scalars,
    texts,
    tiny_pieces,
    values,
)

__all__ = ["tiny_pieces"]
pytestmark = pytest.mark.usefixtures("tiny_pieces")


@settings(max_examples=80)
@given(values)
def test_what_goes_in_comes_out(value):
    objects = Objects()
    stored = objects.save(value)
    assert exact(decode(stored.entry, objects)) == exact(value)
    assert stored.size == sum(map(len, objects.files(stored.entry).values()))
    assert set(objects.offered) == {entry for _, entry in objects.walk(stored.entry)}
    assert exact(loads(dumps(value, root="meta"))) == exact(value)
    json.dumps(to_json(value), allow_nan=False)


@settings(max_examples=60)
@given(values)
def test_every_printed_path_leads_to_its_value(value):
    objects = Objects()
    entry = objects.save(value).entry
    for path, expected in places(value):
        assert exact(decode_at(entry, objects, parse_path(format_path(path)))) == exact(expected)
        if isinstance(expected, dict):
            children = LazyValue.of(entry, objects).at(path).children()
            assert [key for key, _ in children] == list(expected)


additions = st.lists(values, max_size=4) | st.lists(st.integers(), max_size=40) | texts
additions |= st.binary(max_size=200)


@given(st.dictionaries(keys, values | additions, max_size=12), st.booleans(), st.data())
@pytest.mark.slow
def test_append_gives_the_tree_of_a_whole_save(memory, ordered, data):
    memory = OrderedDict(memory) if ordered else memory
    objects = Objects()
    stored = objects.save(memory)
    for _ in range(3):
        some_key = st.sampled_from(list(memory)) | keys if memory else keys
        extend = {}
        for key in data.draw(st.lists(some_key, max_size=3, unique=True)):
            addition = data.draw(additions)
            if type(memory.get(key, addition)) is type(addition):
                extend[key] = addition
        replace = data.draw(st.dictionaries(some_key, scalars | values, max_size=3))
        objects.reset_counts()
        stored = append(stored, objects, objects, root="memory", extend=extend, set=replace)
        for key, addition in extend.items():
            memory[key] = memory[key] + addition if key in memory else addition
        memory.update(replace)
        assert stored == Objects().save(memory)
        assert set(objects.offered) <= {entry for _, entry in objects.walk(stored.entry)}


@pytest.mark.parametrize("seed", range(40))
def test_dropping_a_lists_end_gives_the_tree_of_a_whole_save(seed):
    chance = random.Random(seed)

    def some(count):
        lengths = chance.choices([0, 3, 20, 90], [9, 9, 4, seed % 2], k=count)
        return [f"{chance.randrange(99)}{'x' * length}" for length in lengths]

    memory = {"before": some(seed % 5), "list": some(chance.choice([3, 30, 300])), "after": 1}
    objects = Objects()
    stored = objects.save(memory)
    while length := len(memory["list"]):
        count = min(length, chance.choice([1, 2, 7, 40, 150]))
        more = some(chance.choice([0, 0, 1, 4]))
        with pytest.raises(InvalidInputError, match="not a list of that many"):
            wrong = chance.choice([{"list": length + 1}, {"after": 1}, {"missing": 1}])
            append(stored, objects, objects, root="memory", drop=wrong)
        edit = {"extend": {"list": more}, "drop": {"list": count}}
        stored = append(stored, objects, objects, root="memory", **edit)
        memory["list"][-count:] = more
        assert stored == Objects().save(memory)


@pytest.mark.parametrize(
    "addition",
    [st.lists(scalars, max_size=30), texts, st.binary(max_size=300)],
    ids=["list", "str", "bytes"],
)
@settings(max_examples=30)
@given(data=st.data())
def test_a_part_that_grows_matches_a_whole_save(addition, data):
    objects, encoder, stored, whole = Objects(), Encoder("decisions"), None, None
    for more in data.draw(st.lists(addition, min_size=4, max_size=12)):
        whole = more if whole is None else whole + more
        stored = append(stored, objects, objects, root="decisions", extend=more)
        assert stored == Objects().save(whole) == encoder.encode(whole, objects)


@settings(max_examples=60)
@given(st.lists(values, min_size=3, max_size=10), st.data())
@pytest.mark.slow
def test_a_warm_encoder_sees_every_change_in_place(value, data):
    value = copy.deepcopy(value)
    objects, encoder = Objects(), Encoder("memory")
    held = set()
    for _ in range(5):
        objects.reset_counts()
        stored = encoder.encode(value, objects)
        assert stored == Objects().save(value)
        now = {entry for _, entry in objects.walk(stored.entry)}
        assert set(objects.offered) == now - held
        held = now
        mutate(value, data)
