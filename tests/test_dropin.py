import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from gitstate import AgentCheckpoint, GitStateError, Store
from tests.support import fsck

FOLDER = Path("checkpoints")


def old_file(step, minute, agent_id="a", **changes):
    memory = {"at": minute}
    record = {
        "agent_id": agent_id,
        "step": step,
        "timestamp": f"2025-03-01T12:{minute:02}:00+00:00",
        "memory": memory,
        "decisions": [step],
        "context_length": len(str(memory)),
    } | changes
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{agent_id}_{step}.json").write_text(json.dumps(record, indent=2))
    return record


def steps(agent_id="a"):
    return [found.step for found in Store(FOLDER).agent(agent_id).log()][::-1]


def test_it_answers_as_the_file_per_step_class_did():
    checkpoints = AgentCheckpoint(agent_id="a")
    assert (checkpoints.checkpoint_dir, checkpoints.state) == ("checkpoints", {})
    first = checkpoints.save(step_name="plan", memory={"n": 1}, decisions=["go"])
    assert checkpoints.save("act", {"n": 2}, []) != first
    restored = AgentCheckpoint("a", FOLDER).restore(step_name="plan")
    assert checkpoints.restore(first) == restored
    assert datetime.fromisoformat(restored.pop("timestamp")).utcoffset() == timedelta(0)
    assert restored == {
        "agent_id": "a",
        "step": "plan",
        "memory": {"n": 1},
        "decisions": ["go"],
        "context_length": 8,
    }
    checkpoints.save("end", {}, [])
    assert steps() == ["plan", "act", "end"]
    fsck(FOLDER / "a.git")


@pytest.mark.parametrize("step", ["nope", "HEAD", "1", "@9", ""])
def test_an_unknown_step_is_a_missing_file(step):
    checkpoints = AgentCheckpoint("a")
    for _ in range(2):
        with pytest.raises(FileNotFoundError) as caught:
            checkpoints.restore(step)
        assert isinstance(caught.value, GitStateError)
        checkpoints.save("plan", {}, [])


@pytest.mark.parametrize("decisions", [None, {"a": 1}, "text"])
def test_decisions_need_not_be_a_list(decisions):
    checkpoints = AgentCheckpoint("a")
    checkpoints.save(1, {}, ["earlier"])
    checkpoints.save(2, None, decisions)
    restored = checkpoints.restore(2)
    assert (restored["step"], restored["memory"], restored["decisions"]) == (2, None, decisions)


def test_a_step_on_an_abandoned_line_is_still_restorable():
    checkpoints = AgentCheckpoint("a")
    checkpoints.save("plan", 1, [])
    checkpoints.save("act", 2, [])
    Store(FOLDER).agent("a").restore("plan")
    assert checkpoints.restore("act")["memory"] == 2


def test_it_follows_its_attributes_and_survives_pickling_and_chdir(tmp_path):
    checkpoints, folder = AgentCheckpoint("a"), FOLDER.absolute()
    checkpoints.agent_id = "b"
    checkpoints.save("plan", 1, [])
    os.chdir(tmp_path)
    pickle.loads(pickle.dumps(checkpoints)).save("act", 2, [])
    assert checkpoints.restore("act")["memory"] == 2
    assert Store(folder).agents() == ["b"]


def test_a_prune_keeps_the_latest_save_of_the_latest_names():
    checkpoints = AgentCheckpoint("a")
    checkpoints.prune_old_checkpoints()
    for number, step in enumerate("zyxzwwvu"):
        checkpoints.save(step, number, [])
    checkpoints.prune_old_checkpoints()
    assert steps() == list("xzwvu")
    assert [checkpoints.restore(step)["memory"] for step in "zw"] == [3, 5]
    with pytest.raises(FileNotFoundError):
        checkpoints.restore("y")
    with pytest.raises(ValueError, match="at least one"):
        checkpoints.prune_old_checkpoints(keep_last=0)


def test_old_files_are_taken_in_time_order_and_left_alone():
    records = [old_file("z", 1), old_file("b_x", 2), old_file("m", 3, context_length=99)]
    theirs = old_file("y", 0, agent_id="a_b")
    (FOLDER / "a_notes.json").write_text("[1]")
    (FOLDER / "a_folder.json").mkdir()
    before = {path: path.read_bytes() for path in FOLDER.iterdir() if path.is_file()}
    checkpoints = AgentCheckpoint("a")
    assert [checkpoints.restore(record["step"]) for record in records] == records
    assert steps() == ["z", "b_x", "m"]
    checkpoints.prune_old_checkpoints(1)
    assert AgentCheckpoint("a_b").restore("y") == theirs
    assert {path: path.read_bytes() for path in before} == before


def prune_as_usual(agent):
    AgentCheckpoint("a").save("new", {}, [])
    AgentCheckpoint("a").prune_old_checkpoints(1)


def prune_after_another_save(agent):
    agent.save("new", {})
    agent.prune(keep_last=1)


def prune_after_a_restore(agent):
    agent.restore("one")
    agent.prune(abandoned=True)


@pytest.mark.parametrize("prune", [prune_as_usual, prune_after_another_save, prune_after_a_restore])
def test_old_files_do_not_come_back(prune):
    old_file("one", 1)
    old_file("two", 2)
    AgentCheckpoint("a").restore("one")
    prune(Store(FOLDER).agent("a"))
    left = steps()
    for count in (1, 2):
        os.utime(FOLDER / "a_two.json")
        AgentCheckpoint("a").save("next", {}, [])
        assert steps() == left + ["next"] * count


def test_an_unreadable_file_blocks_nothing_and_is_taken_once_mended(caplog):
    old_file("good", 2)
    (FOLDER / "a_torn.json").write_text('{"agent_id": "a", "st')
    checkpoints = AgentCheckpoint("a")
    checkpoints.save("new", {}, [])
    assert "a_torn.json" in caplog.text
    with pytest.raises(ValueError, match=r"a_torn\.json at line 1"):
        checkpoints.restore("torn")
    checkpoints.prune_old_checkpoints(1)
    mended = old_file("torn", 1)
    assert AgentCheckpoint("a").restore("torn") == mended
    assert steps() == ["new", "torn"]


def test_a_late_file_does_not_hide_a_newer_save():
    AgentCheckpoint("a").save("plan", "newer", [])
    old_file("plan", 1)
    assert AgentCheckpoint("a").restore("plan")["memory"] == "newer"


def test_a_file_that_old_code_rewrites_is_taken_again():
    old_file("plan", 1)
    AgentCheckpoint("a").restore("plan")
    rewritten = old_file("plan", 22)
    assert AgentCheckpoint("a").restore("plan") == rewritten


def test_workers_that_start_together_take_each_file_once():
    names = [old_file(f"s{minute}", minute)["step"] for minute in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: AgentCheckpoint("a").save("new", n, []), range(4)))
    assert steps() == names + ["new"] * 4


KILLED = """
import os, sys
from gitstate import AgentCheckpoint

def kill(event, arguments, left=[int(sys.argv[1])]):
    if event in ("open", "os.rename", "os.mkdir") and "checkpoints" in str(arguments[0]):
        left[0] -= 1
        if not left[0]:
            os._exit(9)

sys.addaudithook(kill)
AgentCheckpoint("a").restore("s0")
"""


@pytest.mark.parametrize("operations", [25, 70, 110, 150])
def test_a_kill_while_taking_files_loses_and_repeats_nothing(operations):
    records = [old_file(f"s{minute}", minute) for minute in range(8)]
    assert subprocess.run([sys.executable, "-c", KILLED, str(operations)]).returncode == 9
    checkpoints = AgentCheckpoint("a")
    assert [checkpoints.restore(record["step"]) for record in records] == records
    assert steps() == [record["step"] for record in records]
