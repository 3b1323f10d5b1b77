import subprocess
import sys
from dataclasses import dataclass

import pytest

from gitstate import InvalidInputError, LockTimeoutError, Record, Store, UnstorableValueError

SECRET = "hunter2-is-the-password"


@dataclass
class Result:
    text: str


def test_records_come_back_exactly_in_another_store_object(agent):
    records = [{"task": (1, b"\xff")}, None, "a line\nand another"]
    for record in records:
        agent.side_log("tasks").append(record)
    agent.side_log("tasks").append(Result("done"))
    *plain, instance = Store(agent.store.address).agent(agent.name).side_log("tasks").read()
    assert plain == records
    assert isinstance(instance, Record) and instance.fields == {"text": "done"}
    assert agent.side_log("other").read() == []
    assert agent.head is None


def test_reading_creates_nothing(agent):
    assert agent.side_log("tasks").read() == []
    assert not agent.store.path.exists()


@pytest.mark.parametrize("size", [10, 100_000])
def test_replace_and_clear(agent, size):
    log = agent.side_log("tasks")
    log.append("old")
    assert log.replace(["x" * size, 2]) > size
    assert log.read() == ["x" * size, 2]
    log.clear()
    log.append(3)
    assert agent.side_log("tasks").read() == [3]


def test_changed_reports_only_what_others_wrote(agent):
    ours, theirs = agent.side_log("tasks"), agent.side_log("tasks")
    assert ours.changed()
    ours.read()
    ours.append(1)
    assert not ours.changed()
    theirs.append(2)
    ours.append(3)
    assert ours.changed()
    assert ours.read() == [1, 2, 3]
    assert not ours.changed()


@pytest.mark.folder
def test_a_torn_record_is_skipped_and_later_ones_are_kept(agent):
    log = agent.side_log("tasks")
    log.append("whole")
    log.append("torn by a crash")
    file = agent.path / "gitstate" / "tasks-writes"
    file.write_bytes(file.read_bytes()[:-5])
    log.append("later")
    assert log.read() == ["whole", "later"]


def test_bad_input_changes_nothing(agent):
    for name in ("../journal", "", "Tasks", None):
        with pytest.raises(InvalidInputError, match="can't name a side log"):
            agent.side_log(name)
    log = agent.side_log("tasks")
    log.append(1)
    with pytest.raises(UnstorableValueError):
        log.replace([2, object()])
    assert log.read() == [1]


def test_the_lock_keeps_other_writers_out_and_lets_saves_in(agent):
    agent.store.lock_timeout = 0.05
    with agent.side_log("tasks").locked():
        agent.save("step", 1)
        with pytest.raises(LockTimeoutError):
            agent.side_log("tasks").append(1)


def test_processes_append_without_losing_records(agent):
    script = (
        "import sys, gitstate\n"
        "log = gitstate.Store(sys.argv[1]).agent('researcher').side_log('tasks')\n"
        "for n in range(30): log.append([sys.argv[2], n])"
    )
    command = [sys.executable, "-c", script, str(agent.store.address)]
    assert [p.wait() for p in [subprocess.Popen([*command, who]) for who in "abc"]] == [0, 0, 0]
    assert sorted(agent.side_log("tasks").read()) == [[w, n] for w in "abc" for n in range(30)]


def test_purge_reaches_any_frameworks_log(agent):
    agent.save("step", 1)
    log = agent.side_log("my-framework")
    log.append({"output": f"the key is {SECRET}"})
    report = agent.purge(SECRET)
    assert log.read() == [{"output": f"the key is {report.replacement}"}]
    files = [path for path in agent.store.path.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_the_callers_own_error_passes_through_the_lock(agent, tmp_path):
    with pytest.raises(FileNotFoundError), agent.side_log("tasks").locked():
        (tmp_path / "absent").read_text()
