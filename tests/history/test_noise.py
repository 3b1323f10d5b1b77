import json
import random
import subprocess
import sys
from decimal import Decimal
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitstate import InvalidInputError, Store
from gitstate._util.paths import format_path
from gitstate.history.diff import diff_parts, noise_of
from tests.encoding.support import Objects
from tests.support import ROOT

NAN, INF = float("nan"), float("inf")


def summary(old, new, ignore_order=False, tolerance=None, ignore=()):
    objects = Objects()
    parts = [{"memory": objects.save({"v": value}).entry} for value in (old, new)]
    noise = noise_of(ignore_order, tolerance, ignore)
    changes = diff_parts(*parts, objects, objects, ignore=ignore, noise=noise)
    return [f"{change.op} {format_path(change.path[1:])}" for change in changes]


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: [v], lambda v: [{"__n": [v, "x"]}, 7]])
@pytest.mark.parametrize("ignore_order", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "tolerance", "same"),
    [
        (1.0, 1.1, 0.1, True),
        (1.0, 1.1001, 0.1, False),
        (1, 1.0, 0, True),
        (1, 1.0, None, False),
        (0.0, -0.0, 0, True),
        (True, 1, 5, False),
        (True, False, 5, False),
        (None, 0, 5, False),
        ("1", "1.01", 5, False),
        (NAN, NAN, 1, True),
        (NAN, 0.0, 1e300, False),
        (INF, -INF, 1e300, False),
        (1_700_000_000.0, 1_700_000_001.0, 0.5, False),
        pytest.param(10**400, 10**400 + 1, 1, True, id="huge and close"),
        pytest.param(10**400, 10**400 + 2, 1, False, id="huge and far"),
        (Decimal("19.99"), 20, 0.01, True),
        (Decimal("19.98"), 20.0, 0.01, False),
        (Decimal("1e999999999"), 1, 1, False),
        (Decimal("sNaN"), 1, 1, False),
        ((1,), [1], 1, False),
    ],
)
def test_which_numbers_are_close(old, new, tolerance, same, ignore_order, wrap):
    assert (not summary(wrap(old), wrap(new), ignore_order, tolerance)) == same


def test_order_is_overlooked_at_every_depth_but_repeats_count():
    old = [{"a": [1, [2, 3]], "b": 1}, {"a": [4], "b": 2}]
    new = [{"b": 2, "a": [4]}, {"b": 1, "a": [[3, 2], 1]}]
    assert summary(old, new)
    assert summary(old, new, ignore_order=True) == []
    assert summary([1, 1, 2], [2, 1], ignore_order=True) == ["remove v[1]"]
    assert summary([[1, 1, 2]], [[1, 2, 2]], ignore_order=True) == ["change v[0][2]"]


def test_an_item_that_moved_and_changed_shows_its_change():
    old = [{"id": n, "name": f"item {n}", "price": 10} for n in range(4)]
    new = [old[3] | {"price": 11}, old[2], old[1], old[0] | {"price": 12}]
    assert summary(old, new, ignore_order=True) == ["change v[0].price", "change v[3].price"]
    assert summary(old, new, ignore_order=True, tolerance=1) == ["change v[3].price"]


def test_a_tolerance_alone_keeps_order():
    assert summary([0.5, 0.51, 0.52], [0.51, 0.52, 0.53], tolerance=0.01) == []
    assert summary([1.0, 2.0, 3.0], [9, 1.01, 2.01, 3.01], tolerance=0.1) == ["add v[0]"]
    assert summary([1.0, 2.0, 3.0], [2.01, 3.01, 1.01], tolerance=0.1) == ["move v[2]"]
    assert summary([{"a": 1, "b": 2}], [{"b": 2, "a": 1}], tolerance=0.1) == ["move v[0].a"]
    swapped = summary([{"a": 1, "b": 2}], [{"a": 2, "b": 1}], tolerance=0.1)
    assert swapped == ["change v[0].a", "change v[0].b"]


def test_ignored_keys_do_not_keep_items_apart():
    old = [{"id": "a", "t": "x"}, {"id": "b", "t": "y"}]
    new = [{"id": "a", "t": "y"}, {"id": "b", "t": "x"}]
    assert summary(old, new, ignore_order=True, ignore=[("id",)]) == []


def test_deep_nesting():
    old, new = [1.0, "x"], ["x", 1.01]
    for _ in range(60):
        old, new = [old, 0], [0, new]
    assert summary(old, new, ignore_order=True, tolerance=0.1) == []


def alike(a, b, ignore_order):
    if isinstance(a, list) and isinstance(b, list):
        orders = permutations(b) if ignore_order else [b]
        return len(a) == len(b) and any(
            all(alike(x, y, ignore_order) for x, y in zip(a, order, strict=True))
            for order in orders
        )
    if isinstance(a, dict) and isinstance(b, dict):
        return all(alike(a[key], b[key], ignore_order) for key in a)
    return isinstance(a, int) and isinstance(b, int) and abs(a - b) <= 1


def jittered(value, rng, shuffle):
    if isinstance(value, int):
        return value + rng.choice([-1, -1, -1, 0, 1, 1, 1, 2])
    if isinstance(value, dict):
        return {key: jittered(child, rng, shuffle) for key, child in value.items()}
    items = [jittered(item, rng, shuffle) for item in value]
    return rng.sample(items, len(items)) if shuffle else items


small = st.integers(0, 3)
points = st.fixed_dictionaries({"x": small, "y": small})
items = st.one_of(small, points, st.lists(small | points, max_size=3))


@given(st.lists(points, max_size=5) | st.lists(items, max_size=4), st.randoms(), st.booleans())
def test_the_verdict_is_that_of_trying_every_order(old, rng, ignore_order):
    new = jittered(old, rng, ignore_order)
    assert (not summary(old, new, ignore_order, 1)) == alike(old, new, ignore_order)


def test_an_item_gives_up_its_partner_to_one_that_has_no_other():
    old = [{"x": 1, "y": 1}, {"x": 0, "y": 2}]
    new = [{"x": 0, "y": 1}, {"x": 2, "y": 1}]
    assert summary(old, new, ignore_order=True, tolerance=1) == []


def test_one_change_in_a_large_shuffled_list():
    rng = random.Random(1)
    old = [{"doc": n % 7, "score": rng.random()} for n in range(1000)]
    new = [item | {"score": item["score"] + 1e-6} for item in rng.sample(old, len(old))]
    new[500]["score"] = 5.0
    assert summary(old, new, ignore_order=True, tolerance=1e-5) == ["change v[500].score"]


@pytest.fixture
def runs(tmp_path):
    store = Store(tmp_path / "store")
    for name, hits, score, answer in (("a", [1, 2], 0.5, "yes"), ("b", [2, 1], 0.501, "no")):
        store.agent(name).save("search", {"found": {"hits": hits, "score": score}})
        store.agent(name).append("answer", set={"answer": answer})
    return store


def test_from_python(runs):
    a, noise = runs.agent("a"), {"ignore_order": True, "tolerance": 0.01}
    assert [change.path for change in a.diff(against="b", **noise)] == [("memory", "answer")]
    assert a.divergence("b", ignore_order=True).shared == 0
    assert a.divergence("b", tolerance=0.01).shared == 0
    assert a.divergence("b", **noise).shared == 1


@pytest.mark.parametrize("tolerance", [-1, NAN, INF, "0.1", True])
def test_a_tolerance_is_a_number_from_zero_up(runs, tolerance):
    with pytest.raises(InvalidInputError, match="0 or more"):
        runs.agent("a").diff(tolerance=tolerance)


def test_from_the_command_line(runs):
    def run(*options):
        command = [sys.executable, "-X", "importtime", "-m", "gitstate", "--dir", str(runs.path)]
        command += ["diff", "a", "--against", "b", "--json", *options]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    exact, noisy = run("--first"), run("--first", "--ignore-order", "--tolerance", "0.01")
    assert (json.loads(exact.stdout)["shared"], json.loads(noisy.stdout)["shared"]) == (0, 1)
    assert ("deepdiff" in exact.stderr, "deepdiff" in noisy.stderr) == (False, True)
    assert run("--tolerance", "nan").returncode == 2
