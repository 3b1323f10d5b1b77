"""After a purge no byte of the store holds the text, and everything else is as it was."""

import hashlib
import json
import operator
import pickle
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated

import pytest

from gitstate import ConflictError, InvalidInputError, SessionManager, Store
from gitstate.repo import rewriting
from tests.remotes.support import (
    across_a_cut,
    assert_same,
    assert_sound,
    every_byte,
    is_cut,
    live,
    noise,
    save,
    steps,
)
from tests.support import git, invoke, needs_modes

SECRET = "leaked-" + noise(30).lower()


@dataclass
class Call:
    argument: str


def state(text):
    return {
        "plain": f"before {text} after {text}",
        text: {"small": 1},
        "large": {text: noise(40_000), "k" * 57 + text[:7]: 1},
        "messages": [{"n": n, "text": noise(300, seed=n) + text * (n == 77)} for n in range(200)],
        "spanning": across_a_cut(text),
        "binary": b"\0\xff" + text.encode(),
        "lines": f"one\n{text}\ntwo".encode(),
        "long bytes": across_a_cut(text).encode() + b"\0",
        "typed": [(text,), {text}, {(1, text): 2}, PurePosixPath("/a", text), "\ud800" + text],
        "json": json.dumps({"inner": json.dumps(text)}),
    }


@pytest.mark.parametrize("secret", [SECRET, 'pass"wörd\\\nsecond-' + noise(9)])
def test_the_text_goes_from_every_place(here, secret):
    assert is_cut(secret)
    here.save("clean", {"n": 1})
    here.save(f"use {secret}", state(secret), [Call(secret)], meta={"k": secret}, extra=[secret])
    here.gc()
    here.save(secret)
    here.restore(2)
    here.save("pruned", [secret, "only here"])
    here.save("last", state(secret))
    here.prune(drop="pruned")
    here.store.record_event("note", f"saw {secret}", here.name)
    for name in ("gitstate/damaged/old", "gitstate/tmp-pack", "objects/pack/tmp_pack_1"):
        (here.path / name).parent.mkdir(exist_ok=True)
        (here.path / name).write_text(secret)
    before = [(found.number, found.time) for found in here.log(all=True)]
    tail = secret[-9:].encode()

    assert here.purge(secret, dry_run=True).checkpoints == (2, 3, 5)
    assert here.load().memory == state(secret)
    report = here.purge(secret)

    marker = report.replacement
    assert (report.checkpoints, report.events, report.damaged_files) == ((2, 3, 5), 1, 1)
    assert tail not in every_byte(here.store.path)
    expected = state(marker)
    expected["large"] = {marker: noise(40_000), "k" * 57 + secret[:7]: 1}
    purged = Store(here.store.address).agent(here.name).load(f"use {marker}")
    assert (purged.memory, purged.decisions) == (expected, [{"argument": marker}])
    assert (purged.extra, purged.checkpoint.meta) == ([marker], {"k": marker})
    assert here.load(3).checkpoint.step == marker
    assert [(found.number, found.time) for found in here.log(all=True)] == before
    assert [event.kind for event in here.store.events()][-2:] == ["note", "purge"]
    sizes = git(here.path, "ls-tree", "-r", "--format=%(objectsize)", "main").split()
    assert here.head.size == sum(map(int, sizes))

    here.append("on", {"messages": ["new"]}, set={marker: 5}, expect=here.head)
    assert here.load().memory == expected | {"messages": [*expected["messages"], "new"], marker: 5}
    assert_sound(here)


def test_a_large_values_key_may_outgrow_its_file_name(here):
    here.save("a", {"k" * 58 + "hunter": noise(40_000), "other": 1})
    marker = here.purge("hunter").replacement
    assert here.load().memory == {"k" * 58 + marker: noise(40_000), "other": 1}


@pytest.mark.parametrize("value", [uuid.UUID(int=7**40), 4111222233334444, 10**30 + 7])
def test_a_number_or_a_uuid_becomes_text(here, value):
    here.save("a", [value, 12])
    assert [here.purge(str(value)).replacement, 12] == here.load().memory


def test_two_purged_keys_of_one_dict_stay_apart(here):
    here.save("a", {"first-key": 1, "second-key": 2})
    first, second = here.purge("first-key"), here.purge("second-key")
    assert here.load().memory == {first.replacement: 1, second.replacement: 2}


@pytest.mark.parametrize("text", ["", "short", "decisions", "gitstate", "researcher"])
def test_a_text_that_cannot_be_purged_changes_nothing(here, text):
    head = here.save("a", {"note": f"a {text}"})
    pytest.raises(InvalidInputError, here.purge, text)
    assert here.head == head


def test_refs_made_with_stock_git_move_or_are_named(here):
    here.save("a", SECRET)
    here.save("b", "clean")
    git(here.path, "branch", "mine", "a")
    git(here.path, "tag", "-a", "-m", "note", "annotated", "a")
    here.prune(1)
    with pytest.raises(ConflictError, match="refs/tags/annotated"):
        here.purge(SECRET)
    git(here.path, "tag", "-d", "annotated")
    (here.path / "notes.txt").write_text(SECRET)
    report = here.purge(SECRET)
    assert report.left_in == ("notes.txt",)
    assert report.replacement in git(here.path, "show", "mine:memory.json")
    (here.path / "notes.txt").unlink()
    assert SECRET.encode() not in every_byte(here.store.path)


def test_a_purge_that_was_cut_short_is_finished_by_the_next(here, monkeypatch):
    here.save(SECRET, SECRET)
    with monkeypatch.context() as patch:
        patch.setattr(rewriting, "remove_traces", lambda repository: 1 / 0)
        pytest.raises(ZeroDivisionError, here.purge, SECRET)
    assert SECRET.encode() in every_byte(here.store.path)
    assert here.purge(SECRET).checkpoints == ()
    assert SECRET.encode() not in every_byte(here.store.path)


def test_another_writer_does_not_build_on_what_was_purged(here):
    other = Store(here.store.address).agent(here.name)
    memory = {"messages": [noise(300, seed=n) + SECRET for n in range(200)]}
    other.save("a", memory)
    here.purge(SECRET)
    other.save("b", memory)
    assert here.load().memory == memory
    assert_sound(here)


@pytest.mark.parametrize("purger_pushes_first", [True, False])
def test_a_purge_spreads_while_the_other_side_saves(here, there, remote, purger_pushes_first):
    save(here, "a")
    here.save(SECRET, {"key": SECRET})
    here.save("c", {})
    here.push(remote)
    there.pull(remote)
    marker = here.purge(SECRET).replacement
    assert SECRET.encode() not in every_byte(here.store.path)
    save(there, "d")
    first, second = (here, there) if purger_pushes_first else (there, here)
    first.push()
    second.pull()
    second.push()
    first.pull()
    assert_same(here, there)
    assert live(there) == ["a", marker, "c", "d"] and len(steps(there)) == 4
    git(remote, "gc", "--quiet", "--prune=now")
    for folder in (here.store.path, there.store.path, remote.parent):
        assert SECRET.encode() not in every_byte(folder)


@pytest.mark.folder
def test_a_clone_can_purge_its_origin(here, there, remote):
    here.save("a", SECRET)
    here.push(remote)
    git(".", "clone", "--quiet", "--bare", remote, there.store.path / "researcher.git")
    marker = there.purge(SECRET).replacement
    there.push()
    here.pull()
    assert (here.load().memory, steps(here)) == (marker, ["a"])


@pytest.mark.parametrize("purger_pushes_first", [True, False])
@pytest.mark.parametrize("secret", [SECRET, 'pass"wörd\\\nsecond-' + noise(9)])
def test_a_purge_reaches_the_saves_that_carried_the_text_forward(
    here, there, remote, purger_pushes_first, secret
):
    other = "another-" + noise(12)
    here.save("a", {"log": [json.dumps({"key": secret, "again": secret})], "steps": []})
    here.append("b", {"log": [f"{other} and more"]})
    here.push(remote)
    there.pull(remote)
    save(there, "c")
    there.store.record_event("note", f"saw {secret}", there.name)
    marker, second_marker = here.purge(secret).replacement, here.purge(other).replacement
    first, second = (here, there) if purger_pushes_first else (there, here)
    first.push()
    report = second.pull()
    assert (report.head, report.changed) == (second.head, True)
    assert (report.received, report.dropped) == ((2, 2) if purger_pushes_first else (1, 0))
    second.push()
    first.pull()
    assert_same(here, there)
    assert live(here) == steps(here) == ["a", "b", "c"]
    log = [json.dumps({"key": marker, "again": marker}), f"{second_marker} and more"]
    assert here.load().memory == {"log": log, "steps": ["c"]}
    git(remote, "gc", "--quiet", "--prune=now")
    for folder in (here.store.path, there.store.path, remote.parent):
        assert not any(text[-9:].encode() in every_byte(folder) for text in (secret, other))


@pytest.mark.folder
def test_the_first_releases_spare_files_and_logs_are_purged(here):
    for number in range(6):
        here.save("a", [number, SECRET])
    (here.path / "gitstate/spares").mkdir()
    (here.path / "gitstate/spares/0123").write_text(SECRET)
    (here.store.path / "logs").mkdir()
    for name in ("push.log", "logs/revived.log"):
        (here.store.path / name).write_text(f"at {SECRET}\n")
    assert here.purge(SECRET).events == 2
    assert not list(here.path.glob("gitstate/spares/*"))
    assert SECRET.encode() not in every_byte(here.store.path)


def test_a_thread_with_waiting_writes_is_purged_and_still_runs(tmp_path):
    graphs = pytest.importorskip("langgraph.graph")
    from gitstate.integrations.langgraph import GitSaver

    ran = []

    def fetch(state):
        ran.append("fetch")
        return [f"got {SECRET}", b"\0" + SECRET.encode()]

    builder = graphs.StateGraph(Annotated[list, operator.add])
    builder.add_node("fetch", fetch).add_edge(graphs.START, "fetch")
    saver, config = GitSaver(tmp_path / "store"), {"configurable": {"thread_id": "thread"}}

    def killed(config, checkpoint, metadata, versions):
        assert not ran, "killed before the commit"
        return GitSaver.put(saver, config, checkpoint, metadata, versions)

    saver.put = killed
    with pytest.raises(AssertionError, match="killed"):
        builder.compile(saver).invoke(["start"], config, durability="sync")
    del saver.put
    agent = Store(tmp_path / "store").agent("thread")
    assert SECRET.encode() in (agent.path / "gitstate/langgraph-writes").read_bytes()

    report = agent.purge(SECRET)
    marker = report.replacement
    assert report.left_in == () and SECRET.encode() not in every_byte(agent.store.path)
    result = builder.compile(saver).invoke(None, config)
    assert (result, ran) == (["start", f"got {marker}", b"\0" + marker.encode()], ["fetch"])
    assert SECRET.encode() not in every_byte(agent.store.path)


def test_a_pull_after_damage_does_not_undo_a_purge(here, remote):
    here.save("a", SECRET)
    here.push(remote)
    (here.path / "gitstate/damaged").mkdir()
    (here.path / "gitstate/damaged/old").write_text("rot")
    here.purge(SECRET)
    assert here.pull().received == 0
    assert SECRET.encode() not in every_byte(here.store.path)
    assert here.push().dropped == 1


def test_a_purge_beside_a_prune_brings_no_line_back(here, there, remote):
    here.save("a", {"key": SECRET, "steps": []})
    save(here, "dead end")
    here.restore("a")
    here.push(remote)
    there.pull(remote)
    save(there, "new")
    here.prune(abandoned=True)
    here.purge(SECRET)
    here.push()
    there.pull()
    assert steps(there) == ["a", "new"]
    assert SECRET.encode() not in every_byte(there.store.path)


@pytest.mark.parametrize("purger_pushes_first", [True, False])
def test_one_sides_purge_does_not_undo_the_others_prune(here, there, remote, purger_pushes_first):
    here.save("a", {"key": SECRET, "steps": []})
    save(here, "b", "dead end")
    here.restore("b")
    here.push(remote)
    there.pull(remote)
    here.purge(SECRET)
    there.prune(1, abandoned=True)
    first, second = (here, there) if purger_pushes_first else (there, here)
    first.push()
    second.pull()
    second.push()
    first.pull()
    assert_same(here, there)
    assert steps(here) == ["b"]
    for agent in (here, there):
        assert SECRET.encode() not in every_byte(agent.store.path)


KILLED = """
import os, sys
from gitstate import Store
from gitstate.repo import layout
from gitstate.repo.disk import Disk
from gitstate.repo.fetched_objects import FetchedObjects
store, action, url = Store(sys.argv[1]), sys.argv[2], sys.argv[3]
move = Disk.move
def dying_move(disk, source, target):
    if source.endswith("repository"):
        os._exit(9)
    move(disk, source, target)
    if target.endswith("repository"):
        os._exit(9)
Disk.move, FetchedObjects.stage = dying_move, lambda *_: os._exit(9)
if action == "pull":
    store.agent("pulled").pull(url)
store.agent("researcher").fork("HEAD", "fork") if action == "fork" else store.delete("other")
"""


@pytest.mark.parametrize("action", ["fork", "delete", "pull"])
@pytest.mark.folder
def test_what_a_killed_command_left_in_the_work_folder_goes(here, remote, action):
    here.save("a", SECRET)
    here.push(remote)
    if action == "delete":
        here.fork("HEAD", "other")
    killed = subprocess.run([sys.executable, "-c", KILLED, here.store.address, action, remote])
    work = here.store.path / ".work"
    assert killed.returncode == 9 and list(work.rglob("*.pack"))
    here.purge(SECRET, dry_run=True)
    assert list(work.rglob("*.pack"))
    here.purge(SECRET)
    assert not list(work.rglob("objects")) and here.store.agents() == [here.name]


READ_ONLY = """
import os, sys, dulwich.pack, gitstate, gitstate.redaction.purging
agent = gitstate.Store(sys.argv[1]).agent("a")
if os.getuid() == 0:  # Root may write anywhere.
    os.setuid(65534)
report = agent.purge(sys.argv[2], dry_run=True)
print(os.access(sys.argv[1], os.W_OK), report.checkpoints, report.records, report.events)
"""


@needs_modes
def test_a_dry_run_needs_no_write():
    with tempfile.TemporaryDirectory() as folder:  # Another user can't enter pytest's.
        agent = Store(folder, durable=False).agent("a")
        agent.save("a", SECRET)
        agent.side_log("log").append(SECRET)
        agent.store.record_event("note", SECRET, agent.name)
        for path in (agent.store.path, *agent.store.path.rglob("*")):
            path.chmod(0o555)
        done = subprocess.run(
            [sys.executable, "-c", READ_ONLY, folder, SECRET], capture_output=True
        )
    assert (done.stdout, done.stderr) == (b"False (1,) 1 1\n", b"")


@pytest.mark.parametrize("padding", [0, 100_000])
@pytest.mark.parametrize("ending", [b"", b"\xff"])
def test_a_purged_snapshot_has_its_own_length_and_hash(tmp_path, padding, ending):
    file = tmp_path / "session.jsonl"
    session, data = SessionManager(file, Store(tmp_path / "store", durable=False)), b""
    for number in range(4):
        content = noise(padding, seed=number) + SECRET * (number % 2)
        data += json.dumps({"role": "user", "content": content}).encode() + b"\n"
        file.write_bytes(data + ending)
        session.snapshot()
    assert session.agent.purge(SECRET).checkpoints == (2, 3, 4)
    for checkpoint in session.agent.log():
        held = session.read(checkpoint)
        expected = len(held), hashlib.sha256(held).hexdigest()
        assert (checkpoint.meta["bytes"], checkpoint.meta["sha256"]) == expected
    file.write_bytes(session.read())
    assert session.snapshot().number == 4


def test_a_hash_in_a_users_own_meta_stays(here):
    meta = {"sha256": "of something else", "bytes": 3}
    here.save("a", {"content": SECRET}, meta=meta)
    here.purge(SECRET)
    assert here.head.meta == meta


def test_the_command_says_what_it_found_and_what_stays(here):
    def purge(text, *options):
        return invoke("--dir", here.store.address, "purge", here.name, *options, input=text)

    here.save("a", {"client": pickle.dumps(SECRET)})
    here.save("b")
    here.side_log("log").append("only-in-the-log")
    nothing, logged, stuck = purge("not-there"), purge("only-in-the-log"), purge(SECRET)
    assert (nothing.exit_code, logged.exit_code, stuck.exit_code) == (0, 0, 1)
    assert "Nothing was found" in nothing.stdout
    assert "Nothing was found" not in logged.stdout and "1 record" in logged.stdout
    assert stuck.stdout.startswith("It stays in memory.client of 2 checkpoints, from @1 to @2,")
    expected = [{"path": ["memory", "client"], "checkpoints": [1, 2]}]
    assert json.loads(purge(SECRET, "--json").stdout)["left_values"] == expected
