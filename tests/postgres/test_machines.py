"""Machines that share a store behave as one."""

import os
import random
import signal
import threading

import pytest

from gitstate import ANY, ConflictError, LockTimeoutError, OutcomeUnknownError, Store
from gitstate.core.postgres import history as rows
from gitstate.core.postgres import leases
from tests.postgres.support import history, table
from tests.support import fsck, git


def test_each_machine_sees_the_others_writes_and_conflicts_with_them(a, b):
    first = a.save("plan", {"items": [1]})
    assert b.load().memory == {"items": [1]}
    a.append("more", {"items": [2]})
    pytest.raises(ConflictError, b.append, "late", {"items": [3]})
    pytest.raises(ConflictError, b.save, "late", {}, expect=first)
    assert b.append("anyway", {"items": [3]}, expect=ANY).number == 3
    assert git(a.path, "log", "--format=%s", "anyway") == "@3 anyway\n@2 more\n@1 plan"
    fsck(a.path)


@pytest.mark.parametrize("seed", range(3))
def test_random_work_on_three_machines_matches_one_folder(machine, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(rows, "MAX_UNPACKED", 5 * rows._MIN_WEIGHT)
    rng, model = random.Random(seed), Store(tmp_path / "model", durable=False)
    stores = [machine(name) for name in "abc"]
    (work := tmp_path / "work").mkdir()

    def facts(store):
        agent = store.agent("x")
        states = [agent.load(each) for each in agent.log(all=True)] if agent.head else []
        return (
            [(s.checkpoint.number, s.memory, dict(s.files)) for s in states],
            agent.head and (agent.head.number, [(e.key, e.result) for e in agent.effects()]),
            agent.side_log("notes").read(),
            [
                [(i.status, i.labels) for i in store.find(where={"k": k}, ever=k == 2)]
                for k in range(3)
            ],
            [[i.name for i in store.find(status=status)] for status in ("ok", "error", "waiting")],
        )

    for step in range(70):
        numbers = [each.number for each in model.agent("x").log(all=True)] if "x" in model else []
        past, big = rng.choice(numbers or [0]), rng.randbytes(700_000) if step % 29 == 7 else b""
        meta = rng.choice([{}, {}, {"k": step % 3}, {"error": "no"}, {"waiting": "yes"}])
        (work / f"{step % 4}.txt").write_text(str(step % 6))
        memory = {"n": step % 5, "big": [big, big[::-1]]}
        saves = [
            lambda x: x.save(f"s{step % 4}", memory, meta=meta),
            lambda x: x.save("same", decisions=[step], meta=meta) if numbers else None,
            lambda x: x.store.agent("x", workdir=work).save("files", memory),
            lambda x: x.side_log("notes").append(step),
        ]
        others = [
            lambda x: x.restore(past),
            lambda x: x.save("branch", memory, parent=past),
            lambda x: x.once(f"k{step % 5}", lambda: step),
            lambda x: x.prune(keep_last=6),
            lambda x: x.side_log("notes").replace([-step]),
            lambda x: x.store.delete("x") if step % 4 == 0 else x.gc(),
        ]
        act = rng.choice(saves * 3 + others if numbers else saves)
        for store in (model, rng.choice(stores)):
            act(store.agent("x"))
        if step % 3 == 0:
            assert facts(rng.choice(stores)) == facts(model)
    for store in (*stores, machine("empty")):
        assert facts(store) == facts(model)
        fsck(store.agent("x").path)


def test_processes_get_distinct_numbers_and_run_a_key_once(start, a, tmp_path):
    script = f"""
def charge(key):
    print(key, file=open({str(tmp_path / "charges")!r}, "a"), flush=True)
print("ready"), input()
for n in range(8):
    agent.once(str(n), charge, n)
    print(agent.append("step", {{"by": [os.getpid()]}}, expect=gitstate.ANY).number)
"""
    # They also make the tables at once. Two share a cache, as workers on one machine do.
    children = [start(script, f"cache-{n % 9}", lease=30) for n in range(10)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    numbers = [int(number) for child in children for number in child.communicate()[0].split()]
    assert sorted(numbers) == list(range(1, 81))
    assert sorted(a.get("by")) == sorted([child.pid for child in children] * 8)
    assert (tmp_path / "charges").read_text().split() == list(map(str, range(8)))


FROZEN_SAVE = """
store.pre_save = [lambda save: (print("holding"), os.kill(os.getpid(), signal.SIGSTOP))]
try:
    agent.save("stale", "stale")
except gitstate.ConflictError as error:
    print(error)
"""


def test_a_frozen_machine_is_passed_and_its_write_can_not_commit(start, a):
    a.save("first", 1)
    child = start(FROZEN_SAVE)
    assert child.stdout.readline() == "holding\n"
    a.save("second", 2)
    os.waitpid(child.pid, os.WUNTRACED)
    child.send_signal(signal.SIGCONT)
    assert "took over 'x'" in child.communicate()[0]
    assert [each.step for each in a.log(all=True)] == ["second", "first"]


def test_a_live_holder_keeps_its_lease_and_never_holds_up_a_reader(machine, a, monkeypatch):
    monkeypatch.setattr(leases, "LOCK_SECONDS", 1.5)
    a.save("first", 1)
    other = machine("b", lock_timeout=2).agent("x")
    with a.side_log("notes").locked():
        with pytest.raises(LockTimeoutError, match=f"locked by process {os.getpid()}"):
            other.save("second")
        assert other.load().memory == 1
        (thread := threading.Thread(target=a.save, args=("in a thread", 2))).start()
        thread.join()
    assert other.load().memory == 2


FROZEN_EFFECT = """
def charge():
    print("running"), input()
    os.kill(os.getpid(), signal.SIGSTOP)
    return "late"
agent.once("k", charge)
"""


@pytest.mark.parametrize("resolved", [False, True])
def test_a_lapsed_effect_is_unknown_and_its_late_result_counts_unless_resolved(start, a, resolved):
    child = start(FROZEN_EFFECT, lease=1.5)
    child.stdout.readline()
    assert [effect.status for effect in a.effects()] == ["running"]
    print(file=child.stdin, flush=True)
    pytest.raises(OutcomeUnknownError, a.once, "k", pytest.fail)
    if resolved:
        a.resolve_effect("k", "by hand")
    child.send_signal(signal.SIGCONT)
    assert child.wait() == 0
    assert a.once("k", pytest.fail) == ("by hand" if resolved else "late")


def test_an_effect_that_ends_as_it_is_listed_is_done(a, b, monkeypatch):
    def charge():
        started.set()
        return may_end.wait()

    def is_calling(*args):
        may_end.set()
        thread.join()
        return real(*args)

    started, may_end, real = threading.Event(), threading.Event(), leases.is_calling
    (thread := threading.Thread(target=a.once, args=("k", charge))).start()
    started.wait()
    monkeypatch.setattr(leases, "is_calling", is_calling)
    assert [effect.status for effect in b.effects()] == ["done"]


def test_the_log_has_the_effects_of_another_machine(a, b):
    b.save("one", 1)
    a.once("k", int)
    assert [len(entry.effects) for entry in b.log_entries()] == [1]


def test_a_long_history_is_packed_and_a_machine_that_is_behind_gets_only_the_rest(
    machine, postgres, database, a, b
):
    for n in range(300):
        a.append("step", {"items": [n]})
        if n == 200:
            (kept := b.path / "description").touch()
    assert postgres.sql(f"SELECT count(*) FROM {table(database, 'updates')}") == [(2 + 300 - 256,)]
    assert b.get("items") == machine("empty").agent("x").get("items") == list(range(300))
    assert kept.exists()


def test_a_fork_and_a_pull_reach_other_machines(a, b, tmp_path):
    git(tmp_path / "remote.git", "init", "--bare")
    a.save("one", 1, meta={"team": "red"})
    a.once("k", int)
    assert history(a.fork(None, "twin")) == history(b.store.agent("twin"))
    a.push(tmp_path / "remote.git")
    elsewhere = Store(tmp_path / "folder").agent("x")
    elsewhere.pull(tmp_path / "remote.git")
    elsewhere.save("two", 2, meta={"team": "blue"})
    elsewhere.save("three", 3)
    elsewhere.push()
    b.pull()  # The remote's URL is in the database too.
    assert history(a) == history(elsewhere)
    assert [info.name for info in a.store.find(where={"team": "blue"})] == ["x"]


def test_find_reads_only_the_agents_that_match(machine, a):
    for n in range(120):
        a.store.agent(f"t/{n}").save(
            "s", meta={"team": n % 40} | ({"error": "no"} if n == 7 else {})
        )
    a.store.agent("t/3").save("moved", meta={"team": 99})
    store = machine("empty")
    assert [info.name for info in store.find(status="error")] == ["t/7"]
    assert [info.name for info in store.find("t/*", where={"team": 3})] == ["t/83", "t/43"]
    assert len(list(store.path.glob("*.git"))) == 3
    assert [info.name for info in store.find()] == [
        "t/3",
        *(f"t/{n}" for n in range(119, -1, -1) if n != 3),
    ]


def test_a_save_takes_three_round_trips_and_a_warm_read_one(machine, relay, database, monkeypatch):
    monkeypatch.setattr(leases, "LOCK_SECONDS", 1000)
    agent = machine("a", relay.url(database)).agent("x")

    def trips(action):
        found = []
        for _ in range(5):  # The first few also prepare the statements.
            before, _ = relay.trips, action()
            found.append(relay.trips - before)
        return found[-1]

    assert trips(lambda: agent.save("step", {"a": 1}, meta={"n": relay.trips})) == 3
    assert trips(agent.load) == 1
