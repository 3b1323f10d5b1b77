"""`git_delay`, and the packing of agents that a process has stopped writing."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitstate import ANY, ConflictError, InvalidInputError, Store
from gitstate.agent import handle_of
from gitstate.core import packer
from gitstate.repo import compaction, disk, packing
from tests.remotes.support import every_byte
from tests.support import fsck, git, import_or_skip, run_git

pytestmark = pytest.mark.folder

NEVER = 3600

needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")


def seen_by_git(agent):
    """The number that stock git has for `main`, or 0."""
    subject = run_git(agent.path, "log", "-1", "--format=%s", "main").stdout
    return int(subject.split()[0][1:]) if subject else 0


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def files(agent):
    walk = os.walk(agent.path)  # Unlike `rglob`, it passes over a folder that goes meanwhile.
    return {os.path.join(top, name) for top, folders, names in walk for name in folders + names}


def is_packed(agent):
    found = {os.path.basename(path) for path in files(agent)}
    is_small = len(files(agent)) < 15 and (agent.path / "gitstate/journal").stat().st_size < 4096
    return is_small and "packed-refs" in found and "heads" not in found


def save(agent, *numbers):
    for number in numbers:
        agent.save(f"step-{number}", {"number": number})
    return agent


def python(script, *arguments):
    options = ["-X", "dev", "-W", "ignore:This process:DeprecationWarning"]  # About threads.
    command = [sys.executable, *options, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stderr == ""
    return done.returncode


@pytest.fixture
def delayed(tmp_path):
    return Store(tmp_path / "store", git_delay=NEVER).agent("agent")


@pytest.fixture
def soon_idle(monkeypatch):
    monkeypatch.setattr(packer, "IDLE_SECONDS", 0.05)


def test_a_delayed_save_writes_only_the_journal_and_every_reader_sees_it(delayed, first_release):
    before = files(save(delayed, 1))
    assert files(save(delayed, 2, 3)) == before
    assert seen_by_git(delayed) == 0
    other = Store(delayed.store.address).agent("agent")
    assert other.load("step-2").memory == {"number": 2}
    assert other.verify().ok
    first_release(
        f"import gitstate; agent = gitstate.Store({delayed.store.address!r}).agent('agent')\n"
        "assert agent.load().memory == {'number': 3} and agent.verify().ok\n"
        "agent.save('old', 4)"
    )
    assert seen_by_git(delayed) == 4
    assert save(delayed, 5).head.number == 5
    assert delayed.verify().ok


@pytest.mark.parametrize("saves", [1, 12])
def test_git_follows_by_itself(tmp_path, saves):
    agent = save(Store(tmp_path, git_delay=0.5).agent("agent"), *range(1, saves + 1))
    eventually(lambda: seen_by_git(agent) == saves)
    agent.store.close()
    assert git(agent.path, "rev-parse", "step-1") == agent.checkpoint(1).commit
    fsck(agent.path)


def test_a_save_catches_up_itself_when_the_background_is_late(delayed):
    save(delayed, 1, 2).store.git_delay = 1e-9
    assert seen_by_git(save(delayed, 3)) == 3


@pytest.mark.parametrize(
    "action",
    [
        lambda agent: agent.store.close(),
        lambda agent: agent.fork(1, "forked"),
        lambda agent: agent.prune(2),
        lambda agent: agent.push("remote.git"),
        lambda agent: agent.once("key", str),
        lambda agent: agent.save("again", parent=1),
    ],
    ids=["close", "fork", "prune", "push", "once", "a save on a parent"],
)
def test_other_work_brings_git_up_to_date(delayed, action):
    git(".", "init", "--quiet", "--bare", "remote.git")
    action(save(delayed, 1, 2, 3))
    assert seen_by_git(delayed) == delayed.head.number
    fsck(delayed.path)


def test_a_backlog_that_a_failure_made_us_forget_is_still_written(delayed):
    with pytest.raises(KeyboardInterrupt), handle_of(save(delayed, 1)).writing("fail"):
        raise KeyboardInterrupt
    save(delayed, 2)
    handle_of(delayed).repository.forget()
    delayed.store.close()
    assert seen_by_git(delayed) == 2


def test_a_store_that_was_dropped_is_still_caught_up_and_packed(tmp_path, soon_idle):
    save(Store(tmp_path, git_delay=0.02).agent("agent"), 1, 2)
    agent = Store(tmp_path).agent("agent")
    eventually(lambda: is_packed(agent))
    assert seen_by_git(agent) == 2


@pytest.mark.parametrize("kind", ["large", "left by a killed writer", "files"])
def test_git_repack_drops_nothing_that_a_delayed_save_needs(delayed, tmp_path, kind):
    state = {"text": os.urandom(900_000).hex()}
    save(delayed, 1)
    if kind == "files":
        (work := tmp_path / "work").mkdir()
        (work / "a").write_text("first")
        delayed = delayed.store.agent("agent", workdir=work)
        save(delayed, 2)
        (work / "a").write_text(state.pop("text"))
    elif kind != "large":
        source = Store(tmp_path / "source").agent("agent")
        source.save("large", state)
        for file in source.path.glob("objects/pack/*"):
            (delayed.path / "objects/pack" / file.name).write_bytes(file.read_bytes())
        handle_of(delayed).repository.objects.packs(rescan=True)
    delayed.save("large", state)
    git(delayed.path, "repack", "-adq")
    reader = Store(delayed.store.address).agent("agent")
    assert reader.load().memory == state
    assert reader.verify().ok


def test_git_gc_while_git_lags_loses_nothing(delayed):
    save(delayed, 1, 2).store.close()
    save(delayed, 3, 4)
    git(delayed.path, "gc", "--quiet", "--prune=now")
    save(delayed, 5).store.close()
    assert [delayed.load(n).memory["number"] for n in range(1, 6)] == [1, 2, 3, 4, 5]
    assert delayed.verify().ok
    fsck(delayed.path)


@pytest.mark.parametrize("git_delay", [0, NEVER])
def test_the_packer_leaves_a_moved_main_for_the_next_write_to_report(tmp_path, git_delay):
    agent = save(Store(tmp_path, git_delay=git_delay).agent("agent"), 1, 2)
    packer.catch_up(repository := handle_of(agent).repository)
    save(agent, 3)
    git(agent.path, "update-ref", "refs/heads/main", agent.checkpoint(1).commit)
    packer.catch_up(repository)
    packer.pack(repository)
    with pytest.raises(ConflictError, match="moved `main`"):
        save(agent, 4)
    assert save(agent, 4).head.number == 4


@pytest.mark.parametrize("git_delay", [0, 0.01, NEVER])
def test_an_idle_thread_is_small_and_the_first_release_goes_on_with_it(
    tmp_path, soon_idle, first_release, git_delay
):
    if not hasattr(import_or_skip("langgraph.channels"), "DeltaChannel"):
        pytest.skip("the first release needs LangGraph 1.2")
    from gitstate.integrations.langgraph import GitSaver
    from tests.benchmarks.graphs import MessagesState, tool_loop

    saver = GitSaver(Store(tmp_path / "store", git_delay=git_delay))
    graph = tool_loop(MessagesState, 4).compile(checkpointer=saver)
    graph.invoke({"messages": [("user", "Go.")]}, {"configurable": {"thread_id": "t"}})
    agent = saver.store.agent("t")
    eventually(lambda: is_packed(agent) and not (agent.path / "gitstate/lock").stat().st_size)
    eventually(lambda: not (agent.path / "gitstate/langgraph-writes-lock").stat().st_size)
    blocks = [-(-os.lstat(path).st_size // 4096) for path in (agent.path, *files(agent))]
    assert sum(blocks) * 4096 <= 64_000
    assert seen_by_git(agent) == 6
    fsck(agent.path)
    first_release(
        f"import gitstate; agent = gitstate.Store({saver.store.address!r}).agent('t')\n"
        "assert len(agent.get('messages', plain=True)) == 5 and agent.verify().ok\n"
        "agent.save('old', 1); agent.restore(6); agent.save('older', 2); assert agent.verify().ok"
    )
    assert agent.verify().ok
    fsck(agent.path)


def test_an_agent_that_is_idle_again_and_again_keeps_one_pack(agent):
    for number in range(4):
        packer.pack(handle_of(save(agent, number)).repository)
        assert is_packed(agent)
    assert len(list(agent.log())) == 4
    assert agent.verify().ok


def test_a_copy_that_left_out_the_empty_folder_is_read_and_fixed(agent):
    save(agent, 1).gc()
    (agent.path / "refs").rmdir()
    assert agent.load().memory == {"number": 1}
    assert [problem.code for problem in agent.verify(fix=True).fixed] == ["file"]
    fsck(agent.path)


def test_gc_makes_what_the_first_release_left_as_small(store, first_release):
    first_release(
        f"import gitstate; agent = gitstate.Store({store.address!r}).agent('old')\n"
        "for n in range(9): agent.save(f'step-{n}', n)\n"
        "agent.restore(8); agent.save('more', 0)"
    )
    store.agent("old").gc()
    assert is_packed(store.agent("old"))
    fsck(store.agent("old").path)


def test_a_save_does_not_wait_for_the_slow_part_of_packing(agent, monkeypatch):
    prepare = packing.prepare_pack

    def save_meanwhile(objects):
        monkeypatch.setattr(packing, "prepare_pack", prepare)
        save(Store(agent.store.address, lock_timeout=0).agent(agent.name), 3)
        return prepare(objects)

    monkeypatch.setattr(packing, "prepare_pack", save_meanwhile)
    packer.pack(handle_of(save(agent, 1, 2)).repository)
    assert not is_packed(agent)
    assert agent.load().memory == {"number": 3}
    assert agent.verify().ok


@pytest.mark.parametrize(("owner", "work"), [(compaction, "compact"), (os, "ftruncate")])
def test_the_packer_makes_no_writer_time_out(tmp_path, monkeypatch, soon_idle, owner, work):
    has_lock, real = threading.Event(), getattr(owner, work)

    def slowly(*arguments):
        real(*arguments)
        has_lock.set()
        time.sleep(0.3)

    monkeypatch.setattr(owner, work, slowly)
    agent = save(Store(tmp_path, lock_timeout=0).agent("agent"), 1)
    assert has_lock.wait(60)
    assert save(agent, 2).head.number == 2


def test_the_packer_does_not_revive_a_deleted_agent(delayed, caplog):
    save(delayed, 1, 2).store.delete("agent")
    delayed.store.close()
    assert not delayed.path.exists()
    assert not caplog.records


def test_a_backlog_does_not_outlive_a_delete_by_another_process(delayed):
    delayed.save("erased", {"card": "a secret"})
    Store(delayed.store.address).delete("agent")
    save(delayed, 1).store.close()
    assert git(delayed.path, "tag") == "step-1"
    assert b"a secret" not in every_byte(delayed.store.path)


def test_a_push_by_stock_git_does_not_take_delayed_saves_off_main(delayed, tmp_path):
    save(delayed, 1).store.close()
    git(".", "clone", "--quiet", "--bare", delayed.path, tmp_path / "other/agent.git")
    other = save(Store(tmp_path / "other").agent("agent"), 12, 13, 14)
    save(delayed, 2, 3)
    git(other.path, "push", "--quiet", delayed.path, "main")
    with pytest.raises(ConflictError, match="moved `main`"):
        save(delayed, 4)
    assert [each.step for each in delayed.log()] == ["step-3", "step-2", "step-1"]
    assert "step-14" in [each.step for each in delayed.log(all=True)]


def test_a_close_in_the_middle_of_a_save_leaves_it_whole(tmp_path, monkeypatch):
    agent, flush = save(Store(tmp_path, git_delay=0.01).agent("agent"), 1), disk.flush
    monkeypatch.setattr(packer, "_WAIT_AT_CLOSE", 0)

    def as_a_signal_handler_would(*arguments, **options):
        if threading.current_thread() is threading.main_thread():
            monkeypatch.setattr(disk, "flush", flush)
            time.sleep(0.05)
            agent.store.close()
        flush(*arguments, **options)

    monkeypatch.setattr(disk, "flush", as_a_signal_handler_would)
    save(agent, 2, 3).store.close()
    assert [each.number for each in Store(tmp_path).agent("agent").log()] == [3, 2, 1]
    assert agent.verify().ok


def test_closing_one_store_leaves_anothers_work_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "IDLE_SECONDS", 0.3)
    agent = save(Store(tmp_path).agent("agent"), 1)
    Store(tmp_path).close()
    eventually(lambda: is_packed(agent))


def test_close_packs_every_one_of_many_agents(store):
    agents = [save(store.agent(f"agent-{n}"), 1, 2, 3, 4) for n in range(12)]
    store.close()
    assert all(map(is_packed, agents))


ENDING = """
import atexit, multiprocessing, os, signal, sys
from gitstate import Store
def save(*numbers):
    for number in numbers:
        agent.save("step", number)
if sys.argv[2] == "in an exit handler":
    atexit.register(save, 7)
agent = Store(sys.argv[1], git_delay=3600).agent("agent")
if sys.argv[2] == "only in an exit handler":
    import filelock  # An old one can't be imported once Python is exiting.
    atexit.register(save, *range(1, 7))
    sys.exit()
if sys.argv[2] == "in a child":
    save(1)
    child = multiprocessing.get_context("fork").Process(target=save, args=range(2, 7))
    child.start(), child.join(), os._exit(0)
save(*range(1, 7))
if sys.argv[2] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
"""


@needs_fork
@pytest.mark.parametrize(
    "how", ["normally", "in an exit handler", "only in an exit handler", "in a child", "killed"]
)
def test_a_process_ends_without_waiting_and_git_has_its_saves(delayed, how):
    assert python(ENDING, delayed.store.path, how) == (-signal.SIGKILL if how == "killed" else 0)
    if how == "killed":
        assert (seen_by_git(delayed), delayed.head.number) == (0, 6)
        save(delayed, 7)
    assert seen_by_git(delayed) == (7 if how == "in an exit handler" else 6)
    assert is_packed(delayed) or how != "normally"
    fsck(delayed.path)


def append_many(agent, worker):
    for place in range(15):
        agent.append("step", {"items": [[worker, place]]}, expect=ANY)
        time.sleep(0.003 * (place % 4))


@needs_fork
def test_threads_and_forked_children_write_beside_their_packers(tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "IDLE_SECONDS", 0.002)
    agent = Store(tmp_path, git_delay=0.004).agent("agent")
    agent.save("start", {"items": []})
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=append_many, args=[agent, worker]) for worker in range(3)]
    for child in children:
        child.start()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(append_many, [agent] * 2, [3, 4]))
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    agent.store.close()
    assert sorted(agent.load().memory["items"]) == [[w, p] for w in range(5) for p in range(15)]
    assert agent.verify().ok
    assert seen_by_git(agent) == 76
    fsck(agent.path)


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), "1", None, True])
def test_a_wrong_delay_is_refused(tmp_path, value):
    with pytest.raises(InvalidInputError, match="git_delay is"):
        Store(tmp_path, git_delay=value)


def test_the_delay_travels_with_a_pickled_store(delayed):
    assert pickle.loads(pickle.dumps(delayed.store)).git_delay == NEVER
