"""`Agent.update`, and the bisection under it."""

import random

import pytest

from gitstate import ConflictError, InvalidInputError, NotFoundError, UnstorableValueError
from gitstate.encoding import sorted_dicts
from gitstate.encoding.sorted_dicts import REMOVED
from tests.encoding.support import Objects, tiny_pieces  # noqa: F401
from tests.support import fsck

ODD_KEYS = ["", "$type", "a b", "é", "\ud800", "k" * 70]


def table(count):
    return {f"key-{number:06}": {"text": f"fact {number} " * 20} for number in range(count)}


@pytest.mark.parametrize("seed", range(6))
def test_any_edits_give_the_tree_of_a_full_save(tiny_pieces, seed):  # noqa: F811
    generator, objects, model, stored = random.Random(seed), Objects(), {}, None
    keys = sorted([*ODD_KEYS, *(f"k{number}" for number in range(generator.choice([30, 250])))])
    for _ in range(100):
        start, count = generator.randrange(-20, len(keys)), generator.choice([1, 1, 1, 3, 40, 250])
        chosen, removes = keys[max(start, 0) :][:count], generator.choice([0, 0, 0.5, 1])
        edits = {
            key: REMOVED if generator.random() < removes else "x" * generator.choice([0, 3, 9, 70])
            for key in chosen
        }
        stored = sorted_dicts.update(
            stored, objects, objects, root="memory", edits=edits, is_sorted=True
        )
        model = {k: v for k, v in sorted((model | edits).items()) if v is not REMOVED}
        assert stored == Objects().save(model)
        for key in generator.sample(keys, 10) if stored.entry.is_folder else ():
            found = sorted_dicts.find(stored.entry, objects, key)
            assert (found and found.value()) == model.get(key)


def test_one_key_of_a_large_dict_touches_a_few_objects():
    objects, entries = Objects(), table(20_000)
    stored = objects.save(entries)
    assert len(objects.content) > 300
    for key in ("a", "key-010000", "key-010000+", "z"):
        objects.reset_counts()
        found = sorted_dicts.find(stored.entry, objects, key)
        assert (found and found.value()) == entries.get(key)
        sorted_dicts.update(stored, objects, objects, root="memory", edits={key: 1}, is_sorted=True)
        assert len(objects.read) < 30
        assert len(objects.offered) < 10


def test_update_sets_removes_and_sorts(store, agent):
    agent.resume({"c": 0, "gone": 0})
    agent.update("one", {"b": (1,), "a": 2}, ["gone", "absent"], meta={"by": "me"})
    assert list(agent.load().memory.items()) == [("a", 2), ("b", (1,)), ("c", 0)]
    assert agent.head.meta == {"by": "me"}
    store.agent(agent.name).update("two", table(1000), ["a"])
    with pytest.raises(ConflictError):
        agent.update("stale", {"a": 3})
    assert agent.load().memory == {"b": (1,), "c": 0, **table(1000)}
    assert [each.checkpoint.step for each in agent.blame("a")] == ["two", "one"]
    assert next(store.find()).labels == {"by": "me"}
    fsck(agent.path)


@pytest.mark.parametrize("change", ["append", "purge"])
def test_keys_are_found_after_something_else_has_unsorted_them(agent, change):
    agent.update("fill", table(1000) | {"zebra-secret": 1})
    if change == "append":  # With the meta of the checkpoint that was sorted.
        agent.append("edit", set={"A": 1}, meta=agent.head.meta)
    else:
        agent.purge("zebra-secret")
    *_, last = agent.load().memory
    assert last < "key"
    assert agent.get((last,)) == 1
    agent.update("again", {last: 2})
    assert list(agent.load().memory.items())[:2] == [(last, 2), *table(1).items()]
    with pytest.raises(NotFoundError):
        agent.get("key-000500+")


def test_mistakes_are_explained_and_save_nothing(agent):
    agent.save("numbers", {1: "one"})
    for arguments, message in [
        (({"a": 1},), "some are not text"),
        (({2: 1},), "2 is not"),
        (({}, "key"), "a list of those to remove"),
        (({"a": 1}, ["a"]), "both set and removed"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            agent.update("bad", *arguments)
    agent.save("list", [])
    with pytest.raises(InvalidInputError, match="not a dict"):
        agent.update("bad", {"a": 1})
    agent.save("empty", {})
    agent.update("fill", table(1000))
    with pytest.raises(UnstorableValueError, match=r"memory\.a\[0\]"):
        agent.update("bad", {"a": [object()]})
    assert not agent.has("bad")
