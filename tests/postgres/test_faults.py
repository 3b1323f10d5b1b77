"""Killed clients, crashed servers and cut connections lose nothing, and double nothing."""

import os
import signal
import threading
from contextlib import suppress
from itertools import count

import pytest

from gitstate import ANY, ConflictError, OutcomeUnknownError, StorageError, Store
from gitstate.core.postgres import history as rows
from gitstate.core.postgres import leases
from gitstate.core.postgres import server as connections
from gitstate.repo.disk import Disk
from tests.postgres.servers import Postgres, wait_until
from tests.support import fsck

SECRET = "correct-horse-battery"
ACTIONS = {
    "append": lambda x: x.append("more", {"items": [3]}, expect=ANY),
    "large": lambda x: x.save("large", {"items": [SECRET], "big": os.urandom(1 << 20).hex()}),
    "restore": lambda x: x.restore(1),
    "prune": lambda x: x.prune(keep_last=1),
    "purge": lambda x: x.purge(SECRET),
    "fork": lambda x: x.fork(None, x.name + "-twin"),
    "delete": lambda x: x.store.delete(x.name),
    "side log": lambda x: x.side_log("notes").append(2),
}


def prepared(store, name):
    agent = store.agent(name)
    agent.save("one", {"items": [SECRET]})
    agent.append("two", {"items": [2]})
    agent.side_log("notes").append(1)
    return agent


def outcome(store, name):
    def of(agent):
        log = agent.log(all=True) if agent.head else ()
        items = [[item == SECRET or item == 2 for item in agent.get("items", c)] for c in log]
        return agent.head and agent.head.number, items, agent.side_log("notes").read()

    return of(store.agent(name)), of(store.agent(name + "-twin"))


def killed_at(point, action):
    """Kills a child before its nth statement or change to the cache. False if it had fewer."""
    if not (pid := os.fork()):
        calls = count()

        def dying(real):
            def call(*args, **kwargs):
                if next(calls) == point:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*args, **kwargs)

            return call

        try:
            leases.LOCK_SECONDS = 0.02
            connections.Server._run = dying(connections.Server._run)
            for name in ("create", "overwrite", "move", "remove"):
                setattr(Disk, name, dying(getattr(Disk, name)))
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("action", ACTIONS)
def test_a_client_killed_at_any_point_leaves_before_or_after(machine, monkeypatch, request, action):
    monkeypatch.setattr(rows, "MAX_UNPACKED", 3 * rows._MIN_WEIGHT)  # So the write also packs.
    here, there, act = machine("here"), machine("there"), ACTIONS[action]
    before = outcome(there, prepared(here, "model").name)
    act(here.agent("model"))
    after, seen = outcome(there, "model"), []
    for point in count(step=1 if request.config.getoption("all_faults") else 3):
        agent = prepared(here, f"x{point}")
        was_killed = killed_at(point, lambda: act(here.agent(agent.name)))
        seen.append(outcome(there, agent.name))
        assert seen[-1] in (before, after) and outcome(here, agent.name) == seen[-1]
        if seen[-1] == before:
            act(here.agent(agent.name))
            assert outcome(there, agent.name) == after
        if not was_killed:
            break
    assert (seen[0], seen[-1]) == (before, after)


def once(verdict, marker):
    left = [verdict]
    return lambda data: left.pop() if left and marker in data else None


@pytest.fixture
def cut_off(machine, relay, database, monkeypatch):
    """An agent whose statements the relay can read, since none is prepared."""
    real = connections.Server.run
    monkeypatch.setattr(
        connections.Server, "run", lambda *a, **k: real(*a, **k | {"prepare": False})
    )
    return prepared(machine("a", relay.url(database)), "x")


WRITE = b"AND stamp = $"


@pytest.mark.parametrize("verdict", ["before", "after", "late"])
@pytest.mark.parametrize("action", ["append", "prune", "delete", "side log"])
def test_a_connection_cut_during_the_commit_gives_one_write(cut_off, relay, b, action, verdict):
    ACTIONS[action](prepared(b.store, "model"))
    relay.fault = fault = once(verdict, WRITE)
    ACTIONS[action](cut_off)
    assert fault(WRITE) is None
    relay.deliver()
    assert outcome(b.store, "x") == outcome(b.store, "model")


@pytest.mark.parametrize("verdict", ["after", "late"])
def test_the_outcome_is_found_out_though_another_machine_has_taken_over(
    cut_off, relay, b, postgres, database, verdict
):
    def take_over():
        wait_until(lambda: relay.held or b.head.number == 3)
        postgres.sql(f"UPDATE {database.rpartition('=')[2]}.agents SET held_until = now()")
        b.append("other", {"items": ["b"]}, expect=ANY)
        relay.fault = lambda data: None

    def cut(data):
        if WRITE in data:
            relay.fault = lambda data: "before"
            other.start()
            return verdict
        return None

    other, relay.fault = threading.Thread(target=take_over), cut
    if verdict == "after":
        assert cut_off.append("ours", {"items": ["a"]}).number == 3
    else:
        pytest.raises(ConflictError, cut_off.append, "ours", {"items": ["a"]})
    other.join()
    relay.deliver()
    assert cut_off.get("items")[2:] == (["a", "b"] if verdict == "after" else ["b"])


def test_a_server_that_stays_away_leaves_a_doubt_that_is_named(cut_off, relay, monkeypatch):
    def cut(data):
        if WRITE in data:
            relay.fault = lambda data: "before"
            return "after"
        return None

    monkeypatch.setattr(leases, "LOCK_SECONDS", 0.2)
    cut_off.store.lock_timeout, relay.fault = 0.2, cut
    with pytest.raises(StorageError, match="may or may not have been made"):
        cut_off.append("ours", {"items": [3]})
    relay.fault, cut_off.store.lock_timeout = lambda data: None, 30
    assert cut_off.get("items")[1:] == [2, 3]
    assert cut_off.append("next", {"items": [4]}, expect=3).number == 4


def test_a_cut_commit_that_a_standby_then_refuses_is_still_found_out(cut_off, relay, monkeypatch):
    def connect(**settings):
        options = {"options": "-c default_transaction_read_only=on"} if next(attempts) == 0 else {}
        return real(**settings | options)

    real, attempts = connections._Connection.connect, count()
    monkeypatch.setattr(connections._Connection, "connect", connect)
    relay.fault = once("after", WRITE)
    assert cut_off.append("ours", {"items": [3]}).number == 3
    assert cut_off.get("items")[1:] == [2, 3] and next(attempts) > 1


def test_a_silent_server_is_given_up_on(cut_off, relay, monkeypatch):
    monkeypatch.setattr(connections, "SILENCE_SECONDS", 0.3)
    relay.fault = once("silence", b"SELECT")
    with pytest.raises(StorageError, match="no answer for 0.3 s"):
        cut_off.load()
    monkeypatch.undo()
    assert cut_off.head.number == 2


def write_through(url, tmp_path, faults):
    """Two machines write while each fault happens. Every acknowledged write must be there once."""
    acknowledged, ran, done, problems = [], [], threading.Event(), []

    def write(name):
        agent = Store(url, cache=tmp_path / name).agent("x")
        for n in count():
            try:
                with suppress(OutcomeUnknownError):
                    agent.once(f"k{n // 4}", lambda: ran.append(n // 4))
                agent.append("step", {"items": [f"{name}{n}"]}, expect=ANY)
                acknowledged.append(f"{name}{n}")
            except (StorageError, ConflictError) as error:
                problems.append(str(error))
            if done.wait(0.002):
                return

    def some_more():
        start = len(acknowledged)
        wait_until(lambda: {item[0] for item in acknowledged[start + 10 :]} == {"a", "b"})

    threads = [threading.Thread(target=write, args=name) for name in "ab"]
    for thread in threads:
        thread.start()
    try:
        for fault in faults:
            some_more()
            fault()
        some_more()
    finally:
        done.set()
        for thread in threads:
            thread.join()
    agent = Store(url, cache=tmp_path / "empty").agent("x")
    # The server was back soon, so no write was left in doubt.
    assert sorted(agent.get("items")) == sorted(acknowledged) and len(ran) == len(set(ran))
    assert not [problem for problem in problems if "may or may not" in problem]
    fsck(agent.path)


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(leases, "LOCK_SECONDS", 0.5)
    monkeypatch.setattr(leases, "CALLER_SECONDS", 0.5)


@pytest.mark.slow
def test_the_server_crashes_again_and_again(tmp_path, short_leases):
    # With its own setting off, only gitstate's makes a commit wait.
    with Postgres(synchronous_commit="off", wal_writer_delay="10s") as postgres:
        url = postgres.new_store()

        def crash():
            postgres.stop()
            with pytest.raises(StorageError, match="Could not reach .*Connection refused"):
                Store(url).agent("x").load()
            postgres.start()

        write_through(url, tmp_path, [crash] * 3)


@pytest.mark.slow
def test_a_synchronous_standby_is_promoted(tmp_path, short_leases):
    with Postgres() as primary, Postgres(primary) as standby:
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.sql("SELECT pg_reload_conf()")
        wait_until(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)])
        both = primary.new_store().replace("@", f"@127.0.0.1:{standby.port},")

        def fail_over():
            primary.stop()
            standby.promote()

        write_through(both + "&target_session_attrs=read-write", tmp_path, [fail_over])
