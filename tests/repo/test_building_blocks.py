import random
import re

from hypothesis import given
from hypothesis import strategies as st

from gitstate.repo import refs
from gitstate.repo.deltas import apply_delta, make_delta
from gitstate.repo.disk import Disk
from gitstate.repo.names import escape, unescape

names = st.text(min_size=1) | st.text("aA.%-+5/k0 ", min_size=1, max_size=100)


@given(names, names)
def test_escaping_is_flat_bounded_and_collision_free(name, other):
    escaped = escape(name)
    assert re.fullmatch(r"[a-z0-9_%+][a-z0-9_%+.-]{0,79}", escaped)
    assert ".." not in escaped
    assert not escaped.endswith((".", ".lock"))
    assert unescape(escaped) == (None if "+" in escaped else name)
    assert (escaped == escape(other)) == (name == other)


def test_plain_names_are_their_own_tags():
    plain = ["plan", "step-12", "fetch_page", "v1.2"]
    assert [escape(name) for name in plain] == plain


@given(
    st.binary(), st.binary(), st.binary(max_size=300), st.binary(), st.sampled_from([1, 40, 9000])
)
def test_a_delta_gives_its_target(start, old, new, end, times):
    base, target = start * times + old + end * times, start * times + new + end * times
    delta = make_delta(base, target)
    if delta is None:
        assert len(start + end) * times < max(24, len(target) // 4)
    else:
        assert apply_delta(base, delta) == target


tags = st.text("ab-0", min_size=1, max_size=3).map("refs/tags/t{}".format)
ids = st.binary(min_size=20, max_size=20)


@given(st.lists(st.dictionaries(tags, st.none() | ids), max_size=4))
def test_packed_refs_stay_sorted_through_any_changes(tmp_path_factory, rounds):
    disk, wanted = Disk(str(tmp_path_factory.mktemp("refs"))), {}
    for changes in rounds:
        refs.pack(disk, changes)
        wanted = {name: id for name, id in (wanted | changes).items() if id}
        rows = disk.read(refs.PACKED).decode().splitlines()[1:]
        assert rows == [f"{id.hex()} {name}" for name, id in sorted(wanted.items())]


def test_a_packed_object_larger_than_one_read_comes_back(store, tmp_path):
    noise = random.Random(0).randbytes(40_000)
    (folder := tmp_path / "work").mkdir()
    (folder / "noise").write_bytes(noise)
    agent = store.agent("coder", workdir=folder)
    agent.save("write")
    agent.gc()
    assert agent.get("files:noise") == noise
