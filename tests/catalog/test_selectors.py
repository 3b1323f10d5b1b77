"""The commands that take selectors in place of an agent."""

import json
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime
from unittest.mock import Mock

import click
import pytest

from gitstate import Store
from gitstate.cli import output
from gitstate.core import events
from gitstate.core.location import backend_of
from tests.support import git, invoke, needs_git

SECRET = "hunter2-hunter2"
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f"}}]}
DESTROYING = [["delete"], ["prune", "--keep-last", "1"], ["purge"]]


@pytest.fixture(autouse=True)
def store(store, monkeypatch):
    monkeypatch.setenv("GITSTATE_DIR", store.address)
    for name, meta in [
        ("b", {"customer_id": 7, "error": "timed\nout\x1b[2J"}),
        ("c", {"customer_id": 8, "waiting": "Refund?"}),
        ("a", {"customer_id": 7}),
    ]:
        store.agent(name).save("first", {"key": SECRET})
        store.agent(name).save(
            "second", {"key": SECRET, "size": name * 9 * (name == "c")}, meta=meta
        )
    return store


def run(*words, status=0):
    result = invoke(*words, input=SECRET)
    assert result.exit_code == status, result.output
    return result


def listed(*words):
    return [row["name"] for row in json.loads(run("agents", "--json", *words).stdout)]


def intact(store):
    """The agents that no delete, prune or purge has touched."""
    agents = map(Store(store.address).agent, store.agents())
    return [a.name for a in agents if a.has("first") and a.get("key", "first") == SECRET]


def damage(agent):
    agent.gc()
    for pack in agent.path.glob("objects/pack/*.pack"):
        pack.write_bytes(b"rot")


@pytest.fixture
def answer(monkeypatch):
    """Stands at a terminal. It takes a function that answers, and returns the questions."""
    questions = []

    def install(reply):
        monkeypatch.setattr(output, "has_keyboard", lambda: True)
        monkeypatch.setattr(click, "confirm", lambda text, err: questions.append(text) or reply())
        return questions

    return install


def test_agents_filters_sorts_and_limits():
    assert listed() == listed("--all") == ["a", "b", "c"]
    assert listed("--since", "1h") == listed("--sort", "written") == ["a", "c", "b"]
    assert listed("--sort", "size", "--limit", "1") == listed("--status", "waiting") == ["c"]
    assert listed("--where", "customer_id=7", "--match", "[bc]") == ["b"]
    assert listed("--where", "customer_id=9") == listed("--idle", "1h") == []


def test_agents_shows_status_and_why(store):
    lines = run("agents", "--labels").stdout.splitlines()
    assert [line.split()[1] for line in lines] == ["ok", "error", "waiting"]
    assert lines[1].endswith(r"@2 second  timed\nout\x1b[2J  customer_id=7")
    store.agent("b").save("third", {})
    assert "@3 third  at @2: timed" in run("agents", "--status", "error", "--ever").stdout
    (row,) = json.loads(run("agents", "--status", "waiting", "--json").stdout)
    assert (row["error"], row["reason"], row["labels"]) == (None, "Refund?", {"customer_id": 8})


def test_grep(store):
    store.agent("a").save("third", {"key": "elsewhere"})
    assert run("grep", SECRET, "--status", "ok").stdout == "a  @1 first  memory.key\n"
    assert run("grep", "timed").stdout == "b  @2 second  its error\n"
    hits = json.loads(run("grep", SECRET, "--json", "-n", "2").stdout)
    assert [(hit["agent"], hit["path"]) for hit in hits] == [(n, ["memory", "key"]) for n in "ac"]
    assert run("grep", "absent", "--json", status=1).stdout == "[]\n"


@pytest.mark.parametrize(
    "words",
    [
        "delete",
        "delete a --all --yes",
        "delete --ever --yes",
        "delete --where customer_id --yes",
        "delete --where a=1 --where a=2 --yes",
        "delete --where customer_id= --yes",
        "delete --match= --yes",
        "delete --match a --match * --yes",
        "delete --status error --status ok --yes",
        "delete --idle 30d --idle 0s --yes",
        "delete --since 0s --since 1d --yes",
        "delete --idle 30 --yes",
        "delete --status failed --yes",
        "delete --all",
        "prune --all --keep-last 1",
        "prune --all --yes",
        "purge --all",
        f"purge --all --yes {SECRET}",
        "check --all --last",
        "gc",
        "verify a --all",
    ],
)
def test_wrong_usage_changes_nothing(store, words):
    assert SECRET not in run(*words.split(), status=2).output
    assert intact(store) == ["a", "b", "c"]


@pytest.mark.parametrize("command", [["agents"], ["grep", "x"], ["gc"], ["delete", "--yes"]])
def test_an_unknown_key_is_an_error_that_suggests_one(command):
    result = run(*command, "--where", "customer=7", status=3)
    assert "Did you mean 'customer_id'?" in result.stderr


@pytest.mark.parametrize("command", DESTROYING)
def test_destroying_takes_only_what_was_chosen(store, command):
    words = [*command, "--where", "customer_id=7"]
    rehearsed = json.loads(run(*words, "--dry-run", "--json").stdout)
    assert ([row["name"] for row in rehearsed["agents"]], rehearsed["dry_run"]) == (
        ["a", "b"],
        True,
    )
    assert intact(store) == ["a", "b", "c"]
    run(*words, "--yes")
    assert intact(store) == ["c"]


@pytest.mark.parametrize("command", DESTROYING)
def test_it_asks_with_the_count(store, answer, command):
    questions = answer(lambda: False)
    run(*command, "--all", status=3)
    assert ["3 agents (a, b, c)" in question for question in questions] == [True]
    assert intact(store) == ["a", "b", "c"]


@pytest.mark.parametrize("command", DESTROYING)
def test_an_agent_is_judged_again_under_its_lock(store, answer, command):
    def write_meanwhile():
        store.agent("a").save("third", meta={"customer_id": 7})
        store.delete("b")
        return True

    answer(write_meanwhile)
    time.sleep(0.02)
    result = run(*command, "--idle", "0s", status=1 if command == ["purge"] else 0)
    assert "Skipped a: It was written after it was chosen" in result.stderr
    assert intact(store) == ["a"]


@pytest.mark.parametrize("command", DESTROYING)
def test_unresolved_effects_and_shared_state_are_spared(store, command):
    with suppress(ZeroDivisionError):
        store.agent("a").once("charge", lambda: 1 / 0)
    store.agent("b").save("third", meta={"gitstate.shared": True})
    store.agent("b").save("fourth")
    store.agent("b").prune(drop="third")
    store.agent("c").once("mail", int)
    # A purge that leaves the text somewhere says so by its status.
    result = run(*command, "--all", "--yes", "--json", status=1 if command == ["purge"] else 0)
    reasons = {row["name"]: row["reason"] for row in json.loads(result.stdout)["skipped"]}
    assert "unresolved effect" in reasons["a"] and "shared state" in reasons["b"]
    assert "Skipped a:" in result.stderr
    assert intact(store) == ["a", "b"]
    run(*command, "b", "--yes")
    assert intact(store) == ["a"]


def test_an_effect_that_starts_after_the_choice_spares_its_agent(store, answer):
    def start():
        with suppress(ZeroDivisionError):
            store.agent("a").once("charge", lambda: 1 / 0)
        return True

    answer(start)
    run("delete", "--all")
    assert store.agents() == ["a"]


@pytest.mark.parametrize("selector", ["--all", "--since=1h"])
@pytest.mark.parametrize(
    "command", [["gc"], ["check"], ["grep", SECRET], *([*words, "--yes"] for words in DESTROYING)]
)
@pytest.mark.folder
def test_a_damaged_agent_is_named_at_the_end(store, command, selector):
    damage(store.agent("a"))
    assert run(*command, selector, status=3).stderr.splitlines()[-1].startswith("Left out a: ")
    assert "a" in store
    if "--yes" in command:
        store.delete("a")
        assert intact(store) == []


@pytest.mark.parametrize("offset", [0, 300])
@pytest.mark.folder
def test_an_erasure_names_an_agent_whose_only_copy_is_a_damaged_journal(store, tmp_path, offset):
    with Store(tmp_path / "live", git_delay=60) as live:
        live.agent("d").save("first", {"key": SECRET}, meta={"customer_id": 7})
        killed = shutil.copytree(live.agent("d").path, store.path / "d.git")
    with open(killed / "gitstate/journal", "r+b") as journal:
        journal.seek(offset)
        journal.write(b"rot")
    assert "Left out d: " in run("delete", "--where", "customer_id=7", "--yes", status=3).stderr
    run("delete", "d", "--yes")
    assert not killed.exists()


def test_only_recent_side_records_spare_an_idle_agent(store):
    store.agent("a").side_log("tasks").append("old")
    time.sleep(0.03)
    cutoff = datetime.now(UTC).isoformat()
    time.sleep(0.03)
    for name in "bc":
        store.agent(name).side_log("tasks").append("new")
    store.agent("c").side_log("tasks").clear()
    assert "Skipped b: It is not idle" in run("delete", "--idle", cutoff, "--yes").stderr
    assert store.agents() == ["b"]


def test_an_erasure_parses_no_event_of_another_agent(store, monkeypatch):
    for number in range(20):
        events.record(backend_of(store).events, "prune", f"other-{number}", "dropped 1")
    events.record(backend_of(store).events, "prune", "cust-7", "dropped 1")
    events.record(backend_of(store).events, "fork", "other", "from cust-7 and not cust-70")
    with monkeypatch.context() as patch:
        patch.setattr(events.json, "loads", loads := Mock(wraps=json.loads))
        events.erase(backend_of(store).events, "cust-7")
    assert loads.call_count == 1
    causes = [event.cause for event in events.read(backend_of(store).events)]
    assert causes == ["dropped 1"] * 20 + ["from ****** and not cust-70"]


@pytest.mark.folder
def test_verify_names_the_damaged(store):
    assert run("verify", "--all").stdout == "Verified 3 agents: no problems.\n"
    damage(store.agent("b"))
    assert run("verify", "--all", status=1).stdout.endswith("problems in 1 agent (b).\n")
    rows = json.loads(run("verify", "--all", "--json", status=1).stdout)["agents"]
    assert [row["ok"] for row in rows] == [True, False, True]
    assert listed() == ["a", "b", "c"] and listed("--match", "*") == ["a", "c", "b"]


def test_check_finds_the_broken_conversations(store):
    hello = {"role": "user", "content": "Hello"}
    store.agent("a").save("third", {"messages": [hello]})
    assert "1 healthy, 0 broken, 2 with no conversation" in run("check", "--all").stdout
    store.agent("b").save("third", {"messages": [hello, CALL, hello]})
    assert run("check", "--all", status=1).stdout.startswith("b: broken")
    rows = map(json.loads, run("check", "--all", "--json", status=1).stdout.splitlines())
    assert [(row["file"], row["ok"]) for row in rows] == [("a", True), ("b", False)]


def test_purge_reaches_an_agent_that_has_only_effects(store):
    store.agent("d").once("login", lambda: SECRET)
    assert "was in 4 of 4 agents" in run("purge", "--all", "--yes").stdout
    assert store.agent("d").effects()[0].result.startswith("PURGED")


@pytest.mark.parametrize("target", ["a", "--all"])
def test_pruning_by_age_points_to_delete(target):
    said = run("prune", target, "--older-than", "30d", "--yes").stderr
    assert "keeps the newest state" in said and "delete --idle" in said


def test_deleting_one_agent_can_be_rehearsed(store):
    assert run("delete", "a", "--dry-run").stdout.startswith("Would delete every checkpoint of a")
    run("delete", "absent", "--dry-run", status=3)
    assert intact(store) == ["a", "b", "c"]


@needs_git
def test_erasure_reaches_other_stores(store, tmp_path):
    git(remote := tmp_path / "remote.git", "init", "--bare")
    store.push(remote)
    (other := Store(tmp_path / "other")).pull(remote)
    assert "push --all" in run("delete", "--where", "customer_id=7", "--everywhere", "-y").stderr
    run("push", "--all")
    other.pull()
    assert other.agents() == ["c"]
