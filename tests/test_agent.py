import asyncio
import threading
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from gitstate import (
    CheckpointNotFoundError,
    ConflictError,
    InvalidInputError,
    NotFoundError,
    Store,
    UnstorableValueError,
)
from tests.support import HAS_GIT, fsck, git, needs_git


def steps(agent, *names):
    return [agent.save(name, {"at": place}) for place, name in enumerate(names, start=1)]


def test_a_checkpoint_describes_itself(agent):
    before = datetime.now(UTC)
    saved = agent.save("plan", {"a": 1}, ["go"], meta={"cost": Decimal("0.1"), "note": "a\n\nb"})
    assert Store(agent.store.address).agent(agent.name).head == saved
    assert (saved.number, saved.step) == (1, "plan")
    assert saved.meta == {"cost": Decimal("0.1"), "note": "a\n\nb"}
    assert before <= saved.time <= datetime.now(UTC)
    if HAS_GIT:
        files = git(agent.path, "ls-tree", "-rl", saved.commit).splitlines()
        assert saved.size == sum(int(line.split()[3]) for line in files)


def test_parts_that_are_left_out_carry_forward_but_extra_does_not(agent):
    agent.save("one", {"a": 1}, ["x"], extra={"version": 1})
    second = agent.save("two", decisions=["y"])
    agent.save("three", None)
    found = [agent.load(number) for number in (1, 2, 3)]
    assert [(state.memory, state.decisions, state.extra) for state in found] == [
        ({"a": 1}, ["x"], {"version": 1}),
        ({"a": 1}, ["y"], None),
        (None, ["y"], None),
    ]
    assert second.size == agent.checkpoint(1).size
    assert [change.path[0] for change in agent.diff(2)] == ["decisions"]


def test_append_gives_the_tree_of_a_whole_save(store):
    appended, saved, messages = store.agent("appended"), store.agent("saved"), []
    for number in range(40):
        messages.append(new := {"text": f"{number} " * 900})
        appended.append("step", {"messages": [new]}, [number], set={"budget": -number})
        saved.save("step", {"messages": messages, "budget": -number}, list(range(number + 1)))
    if HAS_GIT:
        assert git(appended.path, "rev-parse", "main^{tree}") == git(
            saved.path, "rev-parse", "main^{tree}"
        )
    assert appended.head.size == saved.head.size
    assert appended.load().memory == saved.load().memory


def test_append_does_not_run_text_together(agent):
    agent.save("start", {"status": "running"})
    with pytest.raises(InvalidInputError, match="use `set`"):
        agent.append("end", {"status": "done"})
    assert agent.load().memory == {"status": "running"}


def test_changes_in_place_are_seen_and_loaded_values_are_the_callers(agent):
    memory = {"messages": [{"flag": 1, "text": "x" * 500, "n": n} for n in range(200)]}
    agent.save("one", memory)
    memory["messages"][3]["flag"] = True
    agent.save("two", memory)
    agent.load().memory["messages"].clear()
    assert agent.load().memory["messages"][3]["flag"] is True
    assert type(agent.get("memory.messages[3].flag", "one")) is int


def test_a_refused_value_writes_nothing(agent):
    memory = {"messages": [{"text": f"{n}" * 900} for n in range(100)]}
    agent.save("one", {})
    before = {path: path.read_bytes() for path in agent.path.rglob("*") if path.is_file()}
    with pytest.raises(UnstorableValueError, match=r"decisions\[0\]\.tool"):
        agent.save("two", memory, [{"tool": object()}])
    assert {path: path.read_bytes() for path in agent.path.rglob("*") if path.is_file()} == before
    agent.save("two", memory, [])
    assert Store(agent.store.address).agent(agent.name).load().memory == memory


def test_a_state_that_was_pruned_can_be_saved_again(agent):
    memory = {"messages": [{"text": f"{n}" * 900} for n in range(100)]}
    agent.save("large", memory)
    other = Store(agent.store.address).agent(agent.name)
    other.save("small", {})
    other.prune(1)
    agent.save("large", memory)
    assert other.load().memory == memory
    fsck(agent.path)


def test_every_form_of_ref(agent):
    saved = steps(agent, "plan", "loop", "loop", "2", "end")
    wanted = {
        None: 5,
        "HEAD": 5,
        "HEAD~": 4,
        "HEAD^^": 3,
        "HEAD~4": 1,
        "plan": 1,
        "loop": 3,
        2: 2,
        "@2": 2,
        "2": 4,
        "3": 3,
        saved[1]: 2,
        saved[1].commit: 2,
        saved[2].commit[:7]: 3,
    }
    assert {ref: agent.checkpoint(ref).number for ref in wanted} == wanted


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ("plann", "Did you mean 'plan'"),
        ("end", "abandoned line.*@3"),
        (9, "from 1 to 3"),
        (0, "from 1 to 3"),
        (-1, "from 1 to 3"),
        ("HEAD~2", "HEAD~1"),
        ("abcdef0", "prune changes commit ids"),
    ],
)
def test_a_ref_that_means_nothing_says_why(agent, ref, message):
    steps(agent, "plan", "act", "end")
    agent.restore("act")
    with pytest.raises(CheckpointNotFoundError, match=message):
        agent.load(ref)


def test_wrong_arguments_are_explained(agent):
    (ours,) = steps(agent, "plan")
    (theirs,) = steps(agent.store.agent("other"), "plan")
    pytest.raises(CheckpointNotFoundError, agent.load, theirs)
    pytest.raises(NotFoundError, agent.get, "memory.absent")
    for arguments in ({"decisions": "go"}, {"meta": [1]}, {"expect": "plan"}, {"time": "now"}):
        pytest.raises(InvalidInputError, agent.save, "step", **arguments)
    pytest.raises(InvalidInputError, agent.load, 1.0)
    assert agent.head == ours


def test_a_restore_keeps_the_line_left_behind_and_can_be_undone(agent):
    saved = steps(agent, "plan", "act", "act", "end")
    assert agent.restore(2).memory == {"at": 2}
    assert (agent.has("end"), agent.checkpoint("act").number) == (False, 2)
    if HAS_GIT:
        assert git(agent.path, "rev-parse", "abandoned/4") == saved[3].commit
    assert agent.save("retry").number == 5
    agent.restore(4)
    assert list(agent.log()) == saved[::-1]
    if HAS_GIT:
        assert git(agent.path, "branch", "--format=%(refname:short)").split() == [
            "abandoned/5",
            "main",
        ]
    assert [(event.kind, event.checkpoint) for event in agent.store.events()] == [
        ("restore", 2),
        ("restore", 4),
    ]


def test_a_fork_is_independent(agent):
    saved = steps(agent, "plan", "act", "end")
    fork = agent.fork("act", "second")
    with pytest.raises(ConflictError, match="already"):
        agent.fork("plan", "second")
    agent.store.delete(agent.name)
    assert list(fork.log()) == saved[1::-1]
    assert fork.save("other").number == 3


def test_resume_gives_a_copy_of_the_default_and_then_the_newest_state(agent):
    default = {"messages": []}
    agent.resume(default=default).memory["messages"].append(1)
    assert default == {"messages": []}
    agent.save("step", {"messages": [2]}, expect=0)
    pytest.raises(ConflictError, agent.save, "step", expect=0)
    assert agent.resume(default=default).memory == {"messages": [2]}


@pytest.mark.parametrize("task", ["short", "long " * 9000], ids=["small", "large"])
def test_the_first_append_goes_on_from_the_default_that_resume_gave(store, task):
    agent, default = store.agent("appends"), {"messages": [task], "budget": 10, "goal": (1,)}
    agent.resume(default=default).memory["messages"].append("reply")
    agent.append("think", {"messages": ["reply"]}, ["go"], set={"budget": 9})
    agent.append("think", {"messages": ["more"]})
    state = store.agent("appends").resume(default=default)
    assert state.memory == {"messages": [task, "reply", "more"], "budget": 9, "goal": (1,)}
    assert state.decisions == ["go"]
    if HAS_GIT:
        assert git(agent.path, "fsck", "--strict") == ""


@pytest.mark.parametrize("write", ["save", "append"])
@pytest.mark.parametrize("default", [{"budget": 10}, ["task"]])
def test_a_first_write_with_no_memory_carries_the_default_forward(agent, write, default):
    agent.resume(default=default)
    getattr(agent, write)("decide", decisions=["go"])
    assert agent.load().memory == default


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda agent: agent.restore(None), "None is no checkpoint to restore"),
        (lambda agent: agent.prune(keep=[None]), "None is no checkpoint to keep"),
        (lambda agent: agent.prune(1, keep=None), "None is no checkpoint to keep"),
        (lambda agent: agent.prune(1, keep=1.5), "not float"),
        (lambda agent: agent.append("x", {"m": [1]}, set={"m": []}), "'m' is both"),
        (
            lambda agent: agent.save("x", time=datetime.fromisoformat("0001-01-01T00:00+05:00")),
            "out of range",
        ),
        (lambda agent: Store(b"store"), "not a path"),
        (lambda agent: Store(agent.store.address, lock_timeout=None), "seconds to wait"),
    ],
)
def test_a_mistaken_argument_is_named_and_changes_nothing(agent, mistake, said):
    saved = steps(agent, "plan", "act")
    with pytest.raises(InvalidInputError, match=said):
        mistake(agent)
    assert list(agent.log(all=True)) == saved[::-1]


@needs_git
def test_plain_git_reads_like_the_story_of_the_run(agent):
    agent.save("plan", {"goal": "ship", "budget": 10})
    agent.save("tool:search")
    agent.save("execute", {"goal": "ship", "budget": 7})
    assert git(agent.path, "log", "--format=%s%d").splitlines() == [
        "@3 execute (HEAD -> main, tag: execute)",
        "@2 tool:search (tag: tool%3asearch)",
        "@1 plan (tag: plan)",
    ]
    assert '-  "budget": 10\n+  "budget": 7' in git(agent.path, "diff", "plan", "execute")


def test_async_forms_leave_the_loop_free_and_a_cancelled_one_finishes_whole(tmp_path):
    entered, release = threading.Event(), threading.Event()

    def pause(save):
        entered.set()
        assert release.wait(30)

    async def run():
        agent = Store(tmp_path, pre_save=pause).agent("agent")
        saving = asyncio.create_task(agent.asave("one", {"items": [1]}))
        await asyncio.to_thread(entered.wait)
        saving.cancel()
        await asyncio.sleep(0)
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await saving
        await agent.aappend("two", {"items": [2]})
        assert (await agent.aresume()).memory == {"items": [1, 2]}
        assert (await agent.arestore("one")).memory == {"items": [1]}
        assert [checkpoint.step for checkpoint in await agent.alog()] == ["one"]

    asyncio.run(run())


def test_append_can_first_drop_the_end_of_a_list(agent):
    agent.resume(default={"items": [1, 2, 3]})
    agent.append("a", {"items": [4]}, drop={"items": 2})
    agent.append("b", drop={"items": 1, "absent": 0}, set={"n": 1})
    for drop in [{"items": 2}, {"items": -1}, {"items": True}, {"n": 1}, ["items"]]:
        pytest.raises(InvalidInputError, agent.append, "c", drop=drop)
    pytest.raises(InvalidInputError, agent.append, "c", drop={"items": 1}, set={"items": []})
    assert [agent.load(step).memory for step in "ab"] == [{"items": [1, 4]}, {"items": [1], "n": 1}]
    assert agent.head.step == "b"
