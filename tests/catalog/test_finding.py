"""`Store.find` and `Store.grep`: labels, status and idleness."""

import os
import re
import shutil
import time
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from gitstate import InvalidInputError, Store
from tests.support import git, needs_git


def names(store, *arguments, **filters):
    return [info.name for info in store.find(*arguments, **filters)]


def only(store, name):
    (info,) = store.find(re.compile(re.escape(name)))
    return info


def moment():
    """A time between two writes, also by the coarse clock that dates files."""
    time.sleep(0.02)
    now = datetime.now(UTC)
    time.sleep(0.02)
    return now


@pytest.fixture
def desk(store):
    store.agent("support/1").save("a", {}, meta={"customer_id": 7, "vip": True})
    store.agent("support/2").save("a", {}, meta={"customer_id": "7", "error": "timed out"})
    store.agent("Sales/Ü").save("a", {}, meta={"customer_id": 8, "waiting": "a signature"})
    store.agent("x" * 300).save("a", {})
    return store


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, ["x" * 300, "Sales/Ü", "support/2", "support/1"]),
        ({"match": "support/*"}, ["support/2", "support/1"]),
        ({"match": "sales*"}, []),
        ({"match": "x*"}, ["x" * 300]),
        ({"where": {"customer_id": 7}}, ["support/2", "support/1"]),
        ({"where": {"customer_id": "7", "vip": "true"}}, ["support/1"]),
        ({"where": {"vip": "True"}}, ["support/1"]),
        ({"where": {"vip": 1}}, []),
        ({"where": {"customer_id": [8, 9]}}, ["Sales/Ü"]),
        ({"where": {"customer_id": []}}, []),
        ({"where": {"nobody": 1}}, []),
        ({"status": "error"}, ["support/2"]),
        ({"status": "waiting"}, ["Sales/Ü"]),
        ({"status": "ok", "match": "support/*"}, ["support/1"]),
        ({"since": "1d", "limit": 2}, ["x" * 300, "Sales/Ü"]),
        ({"idle": timedelta(days=1)}, []),
        ({"limit": 0}, []),
    ],
)
def test_filters_give_the_same_with_and_without_the_catalog(desk, filters, expected):
    assert [names(desk, **filters), names(Store(desk.address), **filters)] == [expected] * 2


def test_an_agent_says_why_it_stopped(desk):
    info = only(desk, "support/2")
    assert (info.status, info.reason, info.reason_at) == ("error", "timed out", 1)
    assert (info.head, info.labels) == (desk.agent("support/2").head, {"customer_id": "7"})


def test_ever_finds_what_an_agent_has_gone_past(desk):
    desk.agent("support/2").save("retry", {}, meta={"customer_id": 9})
    assert names(desk, status="error") == []
    (info,) = desk.find(status="error", ever=True)
    assert (info.status, info.reason, info.reason_at) == ("ok", "timed out", 1)
    assert names(desk, where={"customer_id": 7}) == ["support/1"]
    assert names(desk, where={"customer_id": 7}, ever=True) == ["support/2", "support/1"]


def test_only_plain_values_are_labels(store, agent):
    meta = {"a": 0.5, "b": None, "c": [1], "d": {"e": 1}, 5: 1, "id": UUID(int=1), "n": 10**5000}
    agent.save("a", {}, meta=meta | {"\ud800": "\udfff"})
    assert only(store, agent.name).labels == {"a": 0.5, "id": str(UUID(int=1)), "\ud800": "\udfff"}
    assert names(store, where={"id": UUID(int=1), "\ud800": "\udfff"}) == [agent.name]


@pytest.mark.parametrize(
    "filters",
    [
        {"match": 5},
        {"match": re.compile(b"a")},
        {"where": "a=1"},
        {"where": {"a": None}},
        {"where": {1: 1}},
        {"status": "failed"},
        {"since": "soon"},
        {"idle": 30},
        {"limit": -1},
        {"on_error": "ignore"},
    ],
)
def test_a_bad_filter_is_refused_at_the_call(store, filters):
    with pytest.raises(InvalidInputError):
        store.find(**filters)
    with pytest.raises(InvalidInputError):
        store.grep("text", **filters)


def test_a_query_makes_no_store(store):
    assert names(store) == list(store.grep("a")) == []
    assert not store.path.exists()


def test_an_agent_that_changes_after_the_choice_is_judged_again(desk):
    found = desk.find(where={"customer_id": 7})
    desk.agent("support/1").save("b", {}, meta={"customer_id": 1})
    desk.delete("support/2")
    assert list(found) == []


@pytest.mark.folder
def test_a_damaged_agent_is_reported_and_hides_no_other(desk, caplog):
    path = desk.agent("support/1").path
    desk.agent("support/1").gc()
    for pack in path.glob("objects/pack/*.pack"):
        pack.write_bytes(b"rot")
    failed = []
    assert names(desk, "support/*", on_error=lambda name, _: failed.append(name)) == ["support/2"]
    assert failed == ["support/1"]
    assert names(desk, "support/*") == ["support/2"]
    assert "'support/1' was left out" in caplog.text


def test_idleness_is_not_the_time_that_a_caller_gave(store):
    for name, days in (("past", -90), ("future", 90)):
        store.agent(name).save("a", {}, time=datetime.now(UTC) + timedelta(days=days))
    assert names(store, idle="30d") == []
    assert names(store, idle=moment()) == ["future", "past"]


def long_agent(store):
    agent = store.agent("a")
    for number in range(8):
        agent.save(f"s{number}", {"key": f"a long secret {number}"})
    return agent


@needs_git
@pytest.mark.folder
def test_upkeep_leaves_an_agent_idle(store, tmp_path):
    agent, remote = long_agent(store), tmp_path / "remote.git"
    git(remote, "init", "--bare")
    cutoff = moment()
    for upkeep in (
        store.close,
        lambda: agent.prune(5),
        lambda: agent.prune(4),
        agent.gc,
        lambda: agent.verify(fix=True),
        lambda: agent.purge("a long secret"),
        lambda: agent.push(remote),
        lambda: agent.pull(remote),
        lambda: git(agent.path, "gc", "--quiet"),
        lambda: shutil.rmtree(store.path / ".work"),
    ):
        upkeep()
        assert names(store, idle=cutoff) == ["a"]
    shutil.copytree(store.path, tmp_path / "copy", copy_function=shutil.copy)
    assert names(Store(tmp_path / "copy"), idle=cutoff) == ["a"]


@needs_git
@pytest.mark.parametrize(
    "action",
    ["save", "restore", "effect", "pull", pytest.param("git push", marks=pytest.mark.folder)],
)
def test_use_ends_idleness(store, tmp_path, action):
    agent, remote = long_agent(store), tmp_path / "remote.git"
    git(remote, "init", "--bare")
    agent.push(remote)
    other = Store(tmp_path / "other").agent("a")
    other.pull(remote)
    other.save("more", {}, time=datetime(2020, 1, 1, tzinfo=UTC))
    other.push(remote)
    store.close()
    assert names(store, idle=(cutoff := moment())) == ["a"]
    {
        "save": lambda: agent.save("b", {}, time=datetime(2020, 1, 1, tzinfo=UTC)),
        "restore": lambda: agent.restore(1),
        "effect": lambda: agent.once("mail", int),
        "pull": lambda: agent.pull(remote),
        "git push": lambda: git(other.path, "push", "--quiet", agent.path, "main"),
    }[action]()
    assert (names(store, idle=cutoff), names(store, since=cutoff)) == ([], ["a"])
    agent.gc()
    assert names(store, idle=cutoff) == []


def test_a_save_that_git_has_yet_to_see_is_found(tmp_path):
    with Store(tmp_path, git_delay=60) as store:
        store.agent("a").save("s", {})
        assert names(Store(tmp_path), status="error") == []
        store.agent("a").save("s", {}, meta={"error": "now"})
        assert names(Store(tmp_path), status="error", idle=(cutoff := moment())) == ["a"]
    assert names(store, status="error", idle=cutoff) == ["a"]


@pytest.mark.folder
def test_an_earlier_releases_agent_is_as_idle_as_its_files(store, first_release):
    save = f"import gitstate; gitstate.Store({store.address!r}).agent('a').save('s', {{}}, %s)"
    first_release(save % "meta={'customer_id': 7}")
    assert names(store, idle=(cutoff := moment()), where={"customer_id": 7}) == ["a"]
    store.agent("a").gc()
    assert names(store, idle=cutoff) == ["a"]
    first_release(save % "meta={'error': 'no'}")
    assert names(store, since=cutoff, status="error") == ["a"]
    for path in store.path.rglob("*"):  # As some archives and image builders leave them.
        os.utime(path, (0, 0))
    assert names(store, idle="1h") == []


@needs_git
@pytest.mark.folder
def test_a_plain_clone_is_found_and_is_new(store, tmp_path):
    source = Store(tmp_path / "source").agent("a")
    source.save("s", {}, meta={"error": "no"}, time=datetime(2020, 1, 1, tzinfo=UTC))
    git(source.path, "clone", "--quiet", "--bare", source.path, store.path / "My Clone.git")
    assert names(store, status="error", since="1h") == ["My Clone"]


def test_grep_says_where_a_text_first_entered(store, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "log.txt").write_text("refunded 5000")
    store.agent("files", workdir=tmp_path / "work").save("a", {})
    left = store.agent("left")
    for notes in ([], ["a", "refunded 5000 today"], ["refunded 5000"], []):
        left.save("step", {"notes": notes})
    undone = store.agent("undone")
    undone.save("a", {})
    undone.save("b", {"x": "refunded 5000"})
    undone.restore("a")
    store.agent("failed").save("a", {}, meta={"error": "refunded 5000 twice"})
    store.agent("clean").save("a", {"x": "refunded 50"})
    assert [
        (hit.agent, hit.checkpoint.number, hit.path, hit.stop)
        for hit in store.grep("refunded 5000")
    ] == [
        ("failed", 1, (), "error"),
        ("undone", 2, ("memory", "x"), None),
        ("left", 2, ("memory", "notes", 1), None),
        ("files", 1, ("files", "log.txt"), None),
    ]
    assert [hit.agent for hit in store.grep("refunded 5000", status="ok", limit=1)] == ["undone"]
