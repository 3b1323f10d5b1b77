"""Two things at once: a fault beside a process or a thread that lives on, or one after another."""

import errno
import itertools
import os
import random
import shutil
import stat
import subprocess
import threading
from contextlib import suppress

import pytest

from gitstate import ConflictError, StorageError
from gitstate.repo import compaction
from gitstate.repo.repository import Repository
from tests.faults.interception import intercepting, operations
from tests.faults.powerloss import Recorder
from tests.faults.scenarios import (
    Trial,
    check_it_goes_on,
    contents,
    memory,
    open_agent,
    restoring,
    saving,
)
from tests.faults.test_killed import run_until_killed
from tests.faults.test_rot import built, flip
from tests.support import fsck, git, run_git


class Killed(BaseException):
    """Ends a step where the recorder of a power cut can see it, which a real kill would not."""


def in_another_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join(0.02)  # It may have to wait for the writer.
    return thread


@pytest.mark.parametrize("name", ["gc", "prune"])
@pytest.mark.usefixtures("git_delay")
def test_a_reader_that_fails_does_not_disturb_a_thread_that_writes(name, tmp_path, sample):
    trial = Trial(name, tmp_path)
    names = operations(trial)
    for point in sample([n for n, name in enumerate(names) if name == "fdatasync"], 8):
        agent, counter, readers = open_agent(place := trial.fresh_copy()), itertools.count(), []

        def read(agent=agent):
            with suppress(StorageError):
                agent.load()

        def handle(name, path, arguments, proceed, counter=counter, readers=readers, point=point):
            if threading.current_thread() is not threading.main_thread():
                if path.endswith("journal"):
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            elif name not in ("open", "read", "pread") and next(counter) == point:
                readers.append(in_another_thread(read))
            return proceed()

        with intercepting(place, handle, reads=True):
            for step in trial.scenario.steps:
                step(agent)
            for reader in readers:
                reader.join()
        assert readers
        assert open_agent(place).verify().problems == ()
        trial.check(place, len(trial.scenario.steps), agent)


def test_a_survivor_finishes_a_killed_prune_that_left_main_alone(tmp_path):
    steps = [*saving(1, 2, 3), *restoring(1), *saving(4), lambda agent: agent.gc()]
    built(tmp_path / "start", steps)
    prune, names = [lambda agent: agent.prune(drop=2)], []
    with intercepting(tmp_path, lambda *call: (names.append(call[0]), call[-1]())[1]):
        prune[0](open_agent(shutil.copytree(tmp_path / "start", tmp_path / "whole")))
    commit_point = names.index("fdatasync") - names.index("write")
    for point in range(commit_point, commit_point + 6):
        place = shutil.copytree(tmp_path / "start", tmp_path / f"trial-{point}")
        (survivor := open_agent(place)).restore("HEAD")
        assert run_until_killed(place, prune, point)[1]
        survivor.save("next")
        fsck(survivor.path)
        assert survivor.verify().problems == ()


def test_a_killed_writers_pack_is_made_durable_before_a_survivor_relies_on_it(tmp_path):
    (place := tmp_path / "live").mkdir()
    survivor, large = built(place, saving(1)), memory(2, size=400_000)
    recorder = Recorder(place)

    def die_before_the_folder_is_synced(name, path, arguments, proceed):
        if name == "fsync" and path.endswith("objects/pack") and os.listdir(path):
            raise Killed
        return recorder(name, path, arguments, proceed)

    with intercepting(place, die_before_the_folder_is_synced), pytest.raises(Killed):
        open_agent(place).save("large", large)
    with intercepting(place, recorder):
        survivor.prune(1, dry_run=True)  # Any read that lists the packs.
        survivor.save("large", large)
    for seed in range(6):
        recorder.write_image(image := tmp_path / f"{seed}", recorder.moment, random.Random(seed))
        assert open_agent(image).load().memory == large


@pytest.mark.parametrize("refs", [(1, 3), (1, 2, 1)], ids=["undone", "within-a-line"])
def test_rot_in_the_record_of_a_restore_does_not_undo_it(tmp_path, refs):
    agent = built(tmp_path, [*saving(1, 2, 3), lambda agent: agent.gc()])
    for ref in refs:
        agent.restore(ref)
    before, journal = contents(tmp_path), agent.path / "gitstate/journal"
    flip(journal, 8 * (len(journal.read_bytes().rstrip(b"\0")) - 5))
    assert contents(tmp_path) == before
    check_it_goes_on(tmp_path, open_agent(tmp_path))


@pytest.mark.parametrize("branch", ["main", "abandoned/5"])
def test_a_rotten_tip_in_a_clone_is_named_and_its_number_is_not_reused(tmp_path, branch):
    steps = [*saving(1, 2, 3, 4, 5), *(restoring(2) if branch != "main" else [])]
    source, clone = built(tmp_path / "source", steps), open_agent(tmp_path)
    git(".", "clone", "--quiet", "--bare", "--no-local", source.path, clone.path)
    tip = git(clone.path, "rev-parse", branch)
    git(clone.path, "repack", "-adf", "--window=0")
    (pack,) = clone.path.glob("objects/pack/*.pack")
    rows = [line.split() for line in git(clone.path, "verify-pack", "-v", pack).splitlines()]
    flip(pack, 8 * (next(int(row[4]) for row in rows if row[0] == tip) + 20))
    assert clone.verify().damaged == (5,)
    assert clone.verify(fix=True).ok
    assert clone.head.number == (4 if branch == "main" else 2)
    assert clone.save("next").number == 6
    fsck(clone.path)


def test_a_fix_with_losses_is_finished_after_a_kill(tmp_path, sample):
    agent = built(tmp_path / "start", [*saving(1, 2, 3), lambda agent: agent.gc(), *saving(4)])
    git(agent.path, "tag", "mine", "main")
    blob = git(agent.path, "rev-parse", "main:decisions.json")
    (agent.path / "objects" / blob[:2] / blob[2:]).write_bytes(b"")
    (agent.path / "gitstate/journal").unlink()

    def fix(agent):
        return agent.verify(fix=True)

    counter, place = itertools.count(), shutil.copytree(tmp_path / "start", tmp_path / "whole")
    with intercepting(place, lambda *call: (next(counter), call[-1]())[1]):
        assert fix(open_agent(place)).damaged == (4,)
    for point in sample(range(next(counter)), 8):
        shutil.rmtree(place := tmp_path / "trial", ignore_errors=True)
        run_until_killed(shutil.copytree(tmp_path / "start", place), [fix], point)
        agent = open_agent(place)
        assert fix(agent).ok
        fsck(agent.path)
        assert contents(place) == contents(tmp_path / "whole")
        agent.gc()
        assert agent.save("next").number == 5


def work_tree_git(*arguments):
    subprocess.run(["git", "-C", "tree", *arguments], check=True, capture_output=True)


def test_a_prune_keeps_what_a_reflog_names_and_says_so(tmp_path):
    agent = built(tmp_path, saving(1, 2, 3))
    git(agent.path, "worktree", "add", "--detach", "tree", "step-1")
    work_tree_git("checkout", "step-2")
    assert "worktrees/tree/logs/HEAD" in agent.prune(1).held_by
    fsck(agent.path)
    git(agent.path, "worktree", "remove", "tree")
    agent.gc()
    assert git(agent.path, "cat-file", "--batch-all-objects", "--batch-check").count("commit") == 1


def test_a_prune_keeps_what_a_work_tree_has_checked_out_or_staged(tmp_path):
    agent = built(tmp_path, saving(1))
    git(agent.path, "worktree", "add", "tree", "main")
    shutil.rmtree(agent.path / "worktrees/tree/logs", ignore_errors=True)
    with open("tree/notes", "w") as notes:
        notes.write("only here")
    work_tree_git("add", "notes")
    agent.save("other", {}, [])
    open_agent(tmp_path).prune(1)
    work_tree_git("fsck", "--strict")
    work_tree_git("show", ":notes", ":decisions.json")


def test_a_fix_sets_aside_a_reflog_that_names_what_is_lost(tmp_path):
    agent = built(tmp_path, saving(1, 2))
    git(agent.path, "update-ref", "--create-reflog", "refs/heads/mine", "main")
    git(agent.path, "update-ref", "refs/heads/mine", "main~1")
    blob = git(agent.path, "rev-parse", "main:decisions.json")
    (agent.path / "objects" / blob[:2] / blob[2:]).unlink()
    (agent.path / "gitstate/journal").unlink()
    assert open_agent(tmp_path).verify(fix=True).damaged == (2,)
    fsck(agent.path)


def test_an_open_process_removes_what_git_has_unpacked(tmp_path):
    agent = built(tmp_path, saving(1, 2))
    git(agent.path, "tag", "mine", "step-1")
    blob = git(agent.path, "rev-parse", "mine:decisions.json")
    agent.prune(1)
    agent.gc()
    git(agent.path, "tag", "-d", "mine")
    git(agent.path, "repack", "-Ad")
    agent.save("next")
    agent.prune(1)
    assert run_git(agent.path, "cat-file", "-e", blob).returncode


def test_a_users_tags_in_a_folder_named_like_a_step_stay(tmp_path):
    agent = built(tmp_path, saving(1))
    git(agent.path, "tag", "release/1", "main")
    first = agent.head.commit
    for number in range(12):
        saved = agent.save("release", number)
        assert git(agent.path, "rev-parse", "main", "release/1").split() == [saved.commit, first]
    assert agent.load("release").memory == 11
    assert agent.verify().problems == ()
    fsck(agent.path)


def test_a_writer_whose_agent_is_deleted_under_it_is_told_so(tmp_path, monkeypatch):
    agent, locked = built(tmp_path, saving(1)), Repository.locked

    def deleted_first(*arguments, **options):
        open_agent(tmp_path).store.delete(agent.name)
        return locked(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Repository, "locked", deleted_first)
        with pytest.raises(ConflictError, match="was deleted"):
            agent.save("late")
    assert not agent.path.exists()
    assert agent.save("anew", {}).number == 1


def test_a_kill_in_a_shared_store_leaves_nothing_closed_to_the_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GITSTATE_SHARED", "group")
    chmod, closed = os.chmod, set()

    def note_what_a_kill_would_leave(path, mode):
        for found in (tmp_path / "store").glob("agent.git/**/*"):
            needed = 0o070 if found.is_dir() else 0o060
            is_scratch = found.name.startswith("tmp")
            if stat.S_IMODE(found.stat().st_mode) & needed != needed and not is_scratch:
                closed.add(found)
        chmod(path, mode)

    monkeypatch.setattr(os, "chmod", note_what_a_kill_would_leave)
    built(tmp_path, [*saving(1, 2, 3, 4, 5, 6), *restoring(2), lambda agent: agent.prune(1)])
    assert closed == set()


def test_a_power_cut_cannot_leave_an_old_tags_value_in_main(tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 8)
    agent = open_agent(place := tmp_path / "live")
    for number in range(8):
        agent.save(f"step-{number}", number)
    git(agent.path, "pack-refs", "--all")
    with intercepting(place, recorder := Recorder(place)):
        agent.save("last", "state")
    recorder.write_image_of_names(image := tmp_path / "image")
    assert open_agent(image).save("next").number == 10


@pytest.mark.parametrize("is_open", [True, False], ids=["survivor", "newcomer"])
@pytest.mark.parametrize("name", ["save-large", "restore", "prune", "prune-often", "pack", "gc"])
def test_a_power_cut_after_a_kill_loses_nothing_acknowledged(name, is_open, tmp_path, sample):
    trial = Trial(name, tmp_path)
    for point in sample(range(len(operations(trial))), 1):
        follower, counter = open_agent(place := trial.fresh_copy()), itertools.count()
        if is_open:
            follower.restore("HEAD")
        recorder, acknowledged = Recorder(place), 0

        def die(*call, recorder=recorder, counter=counter, point=point):
            if next(counter) >= point:
                raise Killed
            return recorder(*call)

        with suppress(Killed), intercepting(place, die):
            victim = open_agent(place)
            for step in trial.scenario.steps:
                step(victim)
                acknowledged += 1
        killed_at, stages = recorder.moment, [contents(place)]
        with intercepting(place, recorder):
            follower.prune(1, dry_run=True)
            follower.save("large", memory(2, size=400_000) if name == "save-large" else memory(2))
        saved_at = recorder.moment
        stages.append(contents(place))
        with intercepting(place, recorder):
            follower.prune(1)
        stages.append(contents(place))

        generator = random.Random(point)
        for moment in (generator.randrange(killed_at, saved_at), saved_at, recorder.moment):
            shutil.rmtree(image := tmp_path / "image", ignore_errors=True)
            recorder.write_image(image, moment, generator)
            allowed = {saved_at: stages[1:2], recorder.moment: stages[2:]}
            assert contents(image) in allowed.get(moment, [trial.stages[acknowledged], *stages[:2]])
        check_it_goes_on(image, open_agent(image))
