"""`once`: a finished call is not repeated, and an unfinished one is reported."""

import asyncio
import concurrent.futures
import shutil
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from gitstate import (
    AgentNotFoundError,
    ConflictError,
    InvalidInputError,
    LockTimeoutError,
    NotFoundError,
    OutcomeUnknownError,
    Store,
    UnstorableValueError,
)
from gitstate.repo import compaction
from tests.formats.sample import LARGE, TYPES
from tests.support import fsck, git, needs_git, needs_signals


class Service:
    def __init__(self):
        self.calls = []

    def __call__(self, *args, **kwargs):
        self.calls.append((args, kwargs))
        return {"receipt": len(self.calls)}

    def times_out(self, *args):
        self(*args)
        raise TimeoutError


@pytest.fixture
def charge():
    return Service()


def reopened(agent, **settings):
    return Store(agent.store.address, **settings).agent(agent.name)


def statuses(agent, **options):
    return {effect.key: effect.status for effect in agent.effects(**options)}


def test_a_finished_call_returns_its_stored_result(agent, charge):
    agent.save("plan")
    before = datetime.now(UTC)
    for caller in (agent, agent, reopened(agent)):
        assert caller.once("order-7", charge, "ada", key=1, fn=2, self_=3) == {"receipt": 1}
    assert charge.calls == [(("ada",), {"key": 1, "fn": 2, "self_": 3})]
    (effect,) = agent.effects()
    assert (effect.key, effect.status, effect.number) == ("order-7", "done", 1)
    assert effect.result == {"receipt": 1}
    assert before <= effect.time <= datetime.now(UTC)


@pytest.mark.parametrize("value", [None, 0, "", TYPES, LARGE, b"\n" * 2_000_000], ids=type)
def test_any_storable_value_is_an_argument_and_a_result(agent, value):
    assert agent.once("k", lambda given: given, value) is value
    assert repr(reopened(agent).once("k", pytest.fail, value)) == repr(value)


@pytest.mark.parametrize("key", ["../x", "a\nb", "\ud800", "K" * 60_000, "-x", "é"], ids=len)
def test_any_text_is_a_key(agent, charge, key):
    assert agent.once(key, charge) == agent.once(key, charge) != agent.once(key + " ", charge)
    assert list(statuses(agent)) == [key, key + " "]


def test_other_arguments_are_a_conflict_and_another_order_of_keys_is_not(agent, charge):
    agent.once("k", charge, {"to": "ada", "sum": 1}, a=1, b={2, 3})
    assert agent.once("k", charge, {"sum": 1, "to": "ada"}, b={3, 2}, a=1) == {"receipt": 1}
    for other in ({"to": "bob", "sum": 1}, {"to": "ada", "sum": Decimal(1)}):
        with pytest.raises(ConflictError, match="other arguments"):
            agent.once("k", charge, other, a=1, b={2, 3})
    assert len(charge.calls) == 1


def test_a_call_that_raised_is_unknown_until_someone_decides(agent, charge):
    for key in ("paid", "unpaid"):
        pytest.raises(TimeoutError, agent.once, key, charge.times_out, 5)
        with pytest.raises(OutcomeUnknownError, match=r"(?s)Check.*resolve_effect.*--forget") as e:
            agent.once(key, charge, 5)
        assert e.value.key == key
    assert statuses(agent) == {"paid": "unknown", "unpaid": "unknown"}
    agent.resolve_effect("paid", (1, 2))
    agent.forget_effect("unpaid")
    assert statuses(agent) == {"paid": "done"}
    assert agent.once("paid", charge, 5) == (1, 2)
    pytest.raises(ConflictError, agent.once, "paid", charge, 6)
    assert agent.once("unpaid", charge, 6) == {"receipt": 3}
    assert [event.kind for event in agent.store.events()] == ["effect"] * 2


def test_what_can_not_be_stored(agent, charge):
    with pytest.raises(UnstorableValueError, match=r"kwargs\.client"):
        agent.once("k", charge, client=object())
    assert (charge.calls, agent.path.exists()) == ([], False)
    socket = object()
    assert agent.once("k", lambda: {"socket": socket}) == {"socket": socket}
    with pytest.raises(UnstorableValueError, match=r"is done.*result\.socket.*resolve_effect"):
        agent.once("k", charge)
    assert [(effect.status, effect.result) for effect in agent.effects()] == [("done", None)]
    pytest.raises(UnstorableValueError, agent.resolve_effect, "k", socket)
    agent.resolve_effect("k", "sent")
    assert (agent.once("k", charge), charge.calls) == ("sent", [])


def test_bad_input_changes_nothing(agent, charge):
    async def later(): ...

    def lazy():
        yield

    for key, fn in [("", charge), (7, charge), ("k", {"receipt": 1}), ("k", later), ("k", lazy)]:
        pytest.raises(InvalidInputError, agent.once, key, fn)
    pytest.raises(AgentNotFoundError, agent.forget_effect, "k")
    assert (agent.effects(), agent.store.path.exists()) == ([], False)
    agent.save("plan")
    pytest.raises(NotFoundError, agent.forget_effect, "k")
    pytest.raises(NotFoundError, agent.resolve_effect, "k", 1)
    pytest.raises(InvalidInputError, agent.forget_effects)
    assert agent.forget_effects(older_than="0s", lost=True) == 0
    assert (agent.path / "gitstate/journal").read_bytes()[19] == 1, "it stays in format 1"


def test_before_the_first_checkpoint_it_makes_none(agent, charge):
    agent.once("welcome", charge)
    assert (agent.head, agent.effects()[0].number) == (None, None)
    assert agent.verify().ok
    assert "no checkpoint yet" in str(pytest.raises(AgentNotFoundError, agent.load).value)
    assert agent.resume({"messages": []}).memory == {"messages": []}
    assert agent.append("first", {"messages": [1]}, expect=0).number == 1
    assert agent.once("welcome", charge) == {"receipt": 1}
    assert [effect.key for effect in next(agent.log_entries()).effects] == ["welcome"]


def test_the_first_effect_is_no_conflict_for_an_append(agent, charge):
    saved = agent.save("plan", {"notes": []})
    reopened(agent).once("k", charge)
    assert agent.append("next", {"notes": [1]}).number == 2
    assert agent.load(saved).memory == {"notes": []}


def test_the_function_may_save_and_call_once(agent, charge):
    def book():
        agent.save("booking", {"hotel": agent.once("hotel", charge)})
        assert statuses(agent) == {"trip": "running", "hotel": "done"}
        pytest.raises(ConflictError, agent.forget_effect, "trip")
        pytest.raises(ConflictError, agent.resolve_effect, "trip", 1)
        with pytest.raises(InvalidInputError, match="inside itself"):
            agent.once("trip", book)
        agent.prune(1)
        return "booked"

    assert agent.once("trip", book) == agent.once("trip", pytest.fail) == "booked"


def test_a_pre_save_hook_is_told_that_it_can_not(store, charge):
    def hook(save):
        pytest.raises(InvalidInputError, agent.once, "k", charge)

    agent = Store(store.address, pre_save=hook).agent("a")
    agent.save("plan")
    assert charge.calls == []


def test_a_result_that_can_not_be_recorded_is_in_the_error(agent):
    if sys.platform == "win32":
        pytest.skip("Windows does not let go of a folder with an open file in it")
    with pytest.raises(OutcomeUnknownError, match=r"returned 'ch_1'.*deleted"):
        agent.once("k", lambda: agent.store.delete(agent.name) or "ch_1")


def test_a_second_caller_waits_for_a_live_one(agent):
    started, release = threading.Event(), threading.Event()

    def slow():
        started.set()
        release.wait(30)
        return "first"

    first = threading.Thread(target=agent.once, args=("k", slow))
    first.start()
    started.wait(30)
    with pytest.raises(LockTimeoutError, match="is running"):
        reopened(agent, lock_timeout=0.05).once("k", pytest.fail)
    reopened(agent, lock_timeout=0).save("the agent is not locked")
    threading.Timer(0.05, release.set).start()
    assert agent.once("k", pytest.fail) == "first"
    first.join()


RACER = """
import sys, time, gitstate

def charge(key):
    with open(sys.argv[2], "a") as file:
        file.write(key + "\\n")
    time.sleep(0.01)
    return sys.argv[3]

agent = gitstate.Store(sys.argv[1], lock_timeout=120).agent("researcher")
print(flush=True)
sys.stdin.readline()
for key in map(str, range(10)):
    print(agent.once(key, charge, key))
    agent.save("step")
"""


def test_eight_processes_run_each_key_once(agent, tmp_path):
    command = [sys.executable, "-c", RACER, agent.store.address, tmp_path / "charges"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([*command, str(number)], **pipes) for number in range(8)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.write("\n")
        racer.stdin.flush()
    results = [racer.communicate()[0].split() for racer in racers]
    assert (tmp_path / "charges").read_text().split() == list(map(str, range(10)))
    assert results == [[effect.result for effect in agent.effects()]] * 8
    assert (agent.head.number, agent.verify().problems) == (80, ())
    fsck(agent.path)


HANGING = """
import os, sys, gitstate

def charge():
    if sys.argv[2:] and os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    print(flush=True)
    sys.stdin.read()

gitstate.Store(sys.argv[1]).agent("researcher").once("k", charge)
"""


@pytest.mark.parametrize("child", [[], pytest.param(["child"], marks=needs_signals)])
@pytest.mark.folder
def test_a_killed_caller_is_unknown_at_once_though_its_child_lives(agent, child):
    command = [sys.executable, "-c", HANGING, agent.store.address, *child]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as caller:
        caller.stdout.readline()
        assert statuses(agent) == {"k": "running"}
        threading.Timer(0.05, caller.kill).start()
        pytest.raises(OutcomeUnknownError, agent.once, "k", pytest.fail)
    # The next caller takes the dead one's file, and must not bring it back to life.
    assert agent.once("next", lambda: statuses(agent)) == {"k": "unknown", "next": "running"}


def test_in_a_fork_a_running_effect_is_unknown(agent, charge):
    agent.save("plan")
    agent.once("before", charge)
    agent.save("paid")
    assert agent.once("k", lambda: statuses(agent.fork("plan", "twin"))) == {
        "before": "done",
        "k": "unknown",
    }
    assert agent.store.agent("twin").verify().ok


def test_many_tasks_run_each_key_once(agent):
    calls = []

    async def send(key):
        calls.append(key)
        await asyncio.to_thread(time.sleep, 0.01)  # It needs a thread while the others wait.
        return key

    async def race():
        return await asyncio.gather(*(agent.aonce(key, send, key) for key in "abc" * 20))

    assert asyncio.run(race()) == list("abc" * 20)
    assert sorted(calls) == list("abc")


def test_aonce_takes_a_plain_function_and_one_that_returns_an_awaitable(agent):
    for _ in range(2):
        assert asyncio.run(agent.aonce("a", lambda: asyncio.sleep(0, "slept"))) == "slept"
        assert asyncio.run(agent.aonce("b", threading.get_ident)) != threading.get_ident()
    assert statuses(agent) == {"a": "done", "b": "done"}


def test_work_that_was_not_waited_for_is_not_done(agent):
    async def forgets_to_await():
        return asyncio.sleep(0)

    async def main():
        calls = {
            "coroutine": lambda: asyncio.sleep(0),
            "task": lambda: asyncio.create_task(asyncio.sleep(0)),
            "future": concurrent.futures.Future,
        }
        for key, fn in calls.items():
            with pytest.raises(InvalidInputError, match="aonce"):
                agent.once(key, fn)
        with pytest.raises(InvalidInputError, match="without waiting"):
            await agent.aonce("inner", forgets_to_await)

    asyncio.run(main())
    assert statuses(agent) == dict.fromkeys(["coroutine", "task", "future", "inner"], "unknown")


def test_a_cancelled_task_leaves_what_is_known(agent):
    async def cancel(key, fn, when):
        task = asyncio.create_task(agent.aonce(key, fn))
        await asyncio.sleep(0)
        await asyncio.to_thread(when.wait, 30) if when else None
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async def hangs():
        awaiting.set()
        await asyncio.sleep(30)

    awaiting, blocking = threading.Event(), threading.Event()
    asyncio.run(cancel("not called", pytest.fail, None))
    asyncio.run(cancel("cut short", hangs, awaiting))
    asyncio.run(cancel("ran on", lambda: blocking.set() or time.sleep(0.1), blocking))
    assert statuses(agent) == {"cut short": "unknown", "ran on": "done"}


def cloned(agent):
    git(".", "clone", "--quiet", "--bare", "--no-local", agent.path, "clone.git")
    agent.store.delete(agent.name)
    shutil.move("clone.git", agent.path)


UPKEEP = {
    "restore": lambda agent: agent.restore(1),
    "prune": lambda agent: (agent.restore(1), agent.prune(1, abandoned=True)),
    "gc": lambda agent: agent.gc(),
    "fix": lambda agent: agent.verify(fix=True),
    "close": lambda agent: agent.store.close(),
    "no journal": lambda agent: (agent.path / "gitstate/journal").unlink(),
    "git gc": lambda agent: git(agent.path, "gc", "--aggressive", "--prune=now"),
    "git branch -D": lambda agent: git(agent.path, "branch", "-D", "gitstate/effects"),
    "git clone": cloned,
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_git] * name.startswith("git")) for name in UPKEEP]
)
@pytest.mark.folder
def test_the_ledger_outlives_upkeep(agent, charge, name, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 8)
    for number in range(6):
        agent.save("step", number)
        agent.once(f"k{number}", charge)
    pytest.raises(TimeoutError, agent.once, "open", charge.times_out)
    before = agent.effects()
    UPKEEP[name](agent)
    for user in (reopened(agent), agent):
        assert user.effects() == before
        assert user.once("k5", pytest.fail) == {"receipt": 6}
        pytest.raises(OutcomeUnknownError, user.once, "open", pytest.fail)
        user.save("on")
    assert agent.once("new", charge) == {"receipt": 8}
    assert agent.prune(1).held_by == ()
    assert (agent.effects()[:-1], agent.verify().problems) == (before, ())
    fsck(agent.path)


@needs_git
@pytest.mark.folder
def test_a_clone_with_no_checkpoint_has_the_ledger(agent, charge):
    agent.once("k", charge)
    cloned(agent)
    assert agent.once("k", pytest.fail) == {"receipt": 1}
    agent.save("first")
    assert "Format: 2" in git(agent.path, "log", "-1", "main")


def test_the_small_packs_of_the_first_effect_do_not_stop_others_from_being_joined(
    agent, monkeypatch
):
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 4)
    agent.save("plan")
    for number in range(40):
        agent.once(str(number), int)
    assert len(list(agent.path.glob("objects/pack/*.pack"))) < 10


def test_old_effects_are_dropped_on_request_and_their_space_returned(agent, charge):
    agent.save("plan")
    agent.once("old", lambda: LARGE)
    for key in ("unknown", "resolved later"):
        pytest.raises(TimeoutError, agent.once, key, charge.times_out)
    time.sleep(0.02)
    cutoff = datetime.now(UTC)
    agent.resolve_effect("resolved later", 1)
    agent.once("new", charge)
    size = agent.gc().bytes_after
    assert agent.forget_effects(older_than="1d") == 0
    assert agent.forget_effects(older_than=cutoff) == 1
    assert list(statuses(agent)) == ["unknown", "resolved later", "new"]
    assert agent.gc().bytes_after < size / 4
    assert agent.once("old", charge) == {"receipt": 4}


def test_which_effects_a_restore_goes_back_past(agent, charge):
    def step(name):
        agent.save(name)
        agent.once(f"after {name}", charge)

    agent.once("before all", charge)
    for name in "abc":
        step(name)
    assert list(statuses(agent, after="b")) == ["after b", "after c"]
    agent.restore("a")
    agent.once("again after a", charge)
    step("d")
    assert list(statuses(agent, after=3)) == ["again after a", "after d"]
    agent.restore(3)
    assert list(statuses(agent, after=4)) == ["after a", "after b", "after c"]
    agent.prune(drop=2)
    assert list(statuses(agent, after=1)) == ["after a", "after b", "after c", "again after a"]
