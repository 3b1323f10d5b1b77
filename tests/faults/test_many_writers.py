import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from gitstate import ANY, ConflictError, LockTimeoutError, PrunedError, Store
from gitstate.repo import compaction
from tests.faults.scenarios import memory
from tests.support import fsck

WORKERS, EACH = 8, 12
FORK = multiprocessing.get_context("fork")


def append_many(agent, worker):
    items = [[worker, place] for place in range(EACH)]
    return [agent.append("step", {"items": [item]}, expect=ANY).number for item in items]


def check_nothing_is_lost(agent, numbers, workers):
    first = min(map(min, numbers))
    assert sorted(n for found in numbers for n in found) == [*range(first, first + workers * EACH)]
    items = agent.load().memory["items"]
    for worker in range(workers):
        assert [place for who, place in items if who == worker] == list(range(EACH))
    assert agent.verify().ok
    fsck(agent.path)


@pytest.fixture(autouse=True)
def occasional_compaction(monkeypatch, small_limits):
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 20)


@pytest.mark.slow
def test_processes_and_threads_lose_nothing_even_while_the_agent_is_created(agent):
    with (
        ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as processes,
        ThreadPoolExecutor(WORKERS) as threads,
    ):
        list(processes.map(append_many, [agent.store.agent("warm-up")] * WORKERS, range(WORKERS)))
        pools = [processes] * WORKERS + [threads] * WORKERS
        work = [pool.submit(append_many, agent, worker) for worker, pool in enumerate(pools)]
        check_nothing_is_lost(agent, [done.result() for done in work], 2 * WORKERS)


def test_children_forked_while_a_thread_writes_lose_nothing(agent):
    agent.save("start", {"items": []})
    results = FORK.SimpleQueue()

    def work(worker):
        results.put(append_many(agent, worker))

    workers = [threading.Thread(target=work, args=[0])]
    workers += [FORK.Process(target=work, args=[worker]) for worker in range(1, WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers[1:]] == [0] * (WORKERS - 1)
    check_nothing_is_lost(agent, [results.get() for _ in workers], WORKERS)


def test_a_writer_that_was_overtaken_gets_a_conflict(store):
    ours, theirs = store.agent("shared"), Store(store.address).agent("shared")
    ours.resume(default={})
    theirs.append("first", {"items": [1]})
    with pytest.raises(ConflictError, match="@1 'first'"):
        ours.append("late", {"items": [2]})
    seen = ours.load().checkpoint
    theirs.append("second", {"items": [3]})
    ours.load(seen)
    for attempt in (lambda: ours.append("late"), lambda: ours.save("late", {}, expect=seen)):
        pytest.raises(ConflictError, attempt)
    seen = ours.load().checkpoint
    theirs.prune(1)
    assert ours.append("in time", {"items": [4]}).number == 3
    pytest.raises(ConflictError, theirs.save, "late", expect=seen)
    assert theirs.load().memory == {"items": [1, 3, 4]}


def test_waiting_has_a_deadline_and_a_killed_holder_frees_the_lock(agent):
    agent.save("first")
    reading, writing = os.pipe()

    def hold(save):
        # A child that outlives the holder must not keep its lock.
        if (grandchild := os.fork()) == 0:
            signal.pause()
        os.write(writing, b"%d" % grandchild)
        signal.pause()

    holder = FORK.Process(
        target=Store(agent.store.address, pre_save=hold).agent(agent.name).save, args=["x"]
    )
    holder.start()
    grandchild = int(os.read(reading, 20))
    try:
        with pytest.raises(LockTimeoutError, match=f"process {holder.pid} "):
            Store(agent.store.address, lock_timeout=0.05).agent(agent.name).save("late")
        assert agent.load().checkpoint.step == "first"
        holder.kill()
        assert agent.save("next").number == 2
    finally:
        holder.kill()
        os.kill(grandchild, signal.SIGKILL)
        holder.join()


def test_readers_beside_prunes_and_packs_are_right_or_told_it_is_pruned(agent):
    def state(number):
        return memory(4) | {"number": number}

    def write():
        for number in range(2, 70):
            agent.save(f"step-{number}", state(number))
            if number % 3 == 0:
                agent.prune(3) if number % 2 else agent.gc()

    agent.save("step-1", state(1))
    writer = FORK.Process(target=write)
    writer.start()
    reads = 0
    while writer.is_alive() or not reads:
        for reader in (agent, Store(agent.store.address).agent(agent.name)):
            newest = reader.load()
            assert newest.memory == state(newest.checkpoint.number)
            for checkpoint in reader.log():
                try:
                    assert reader.load(checkpoint.number).memory == state(checkpoint.number)
                    reads += 1
                except PrunedError:
                    assert checkpoint.number <= reader.head.number - 3
        assert agent.verify().ok
    assert writer.exitcode == 0
