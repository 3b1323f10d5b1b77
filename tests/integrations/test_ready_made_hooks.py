import json
import os
import subprocess
import sys
import sysconfig
import time
import venv
import zipfile
from pathlib import Path

import pytest
from filelock import FileLock

from gitstate import SessionManager, Store
from gitstate.errors import SaveRefusedError
from gitstate.integrations.hooks import TRIGGERS
from tests.support import ROOT, fsck, git, invoke

pytestmark = [
    pytest.mark.folder,
    pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell"),
]

PROMPT = {"role": "user", "content": "Hello"}
CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
ORPHAN = {"type": "function_call_output", "call_id": "c", "output": "x"}


def hooks(store, *arguments, status=0):
    result = invoke("hooks", *arguments, "--dir", store.address)
    assert result.exit_code == status, result.output
    return result


def installed(store):
    return [h["name"] for h in json.loads(hooks(store, "list", "--json").stdout) if h["installed"]]


def test_check_history(store, agent, tmp_path):
    hooks(store, "install", "check-history")
    agent.save("pending", {"messages": [PROMPT, CALL]})
    with pytest.raises(SaveRefusedError, match=r"index 1: .*orphan-result"):
        agent.save("trimmed", {"messages": [PROMPT, ORPHAN]})
    agent.save("no-conversation", {"messages": [1, 2]})
    assert [found.step for found in agent.log()] == ["no-conversation", "pending"]

    (tmp_path / "damaged.json").write_text(json.dumps([PROMPT, ORPHAN]))
    assert SessionManager(tmp_path / "damaged.json", store).snapshot().number == 1

    hooks(store, "uninstall", "check-history")
    assert agent.save("trimmed", {"messages": [PROMPT, ORPHAN]}).number == 3


def test_size_budget(store):
    agent = store.agent("語" * 50_000)  # Too long for the hook's environment.
    agent.save("large", "x" * 3000)
    hooks(store, "install", "size-budget", "--max-size", "1KB")
    agent.save("trimmed", "x" * 2000)
    with pytest.raises(SaveRefusedError, match="the budget is 1,000"):
        agent.save("grown", "x" * 2001)
    hooks(store, "install", "size-budget", "--max-size", "1MB")
    assert agent.save("grown", "x" * 2001).number == 3


def test_backup_catches_up_after_a_failure(store, agent, tmp_path):
    remote = Path("it's a $backup.git").absolute()
    remote.touch()
    hooks(store, "install", "backup", "--to", remote.name, "--interval", "0")
    os.chdir(tmp_path)
    agent.save("plan", {"step": 1})
    assert [event.kind for event in store.events()] == ["hook-failed"]

    remote.unlink()
    git(remote, "init", "--bare", "-b", "main")
    store.agent("Other one").save("plan", {"step": 2})
    fsck(remote)
    copy = Store(tmp_path / "copy")
    assert invoke("--dir", copy.path, "pull", "--all", remote).exit_code == 0
    states = {name: copy.agent(name).load().memory for name in copy.agents()}
    assert states == {"researcher": {"step": 1}, "Other one": {"step": 2}}


def backup_problem(store):
    listed = json.loads(hooks(store, "list", "--json").stdout)
    return next(hook["problem"] for hook in listed if hook["name"] == "backup")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("ending", ["pushed", "failed"])
def test_backup_pushes_the_last_save_when_its_interval_is_over(store, agent, tmp_path, ending):
    git(".", "init", "--bare", "-b", "main", remote := tmp_path / "backup.git")
    hooks(store, "install", "backup", "--to", remote, "--interval", "1h")
    first = agent.save("first", 1)
    assert first.commit in git(remote, "for-each-ref")

    # Holding the lock is to be a waiting process, and letting go of it is to be killed.
    with FileLock(store.path / ".work/backup-lock"):
        skipped = agent.save("skipped", 2)
        assert skipped.commit not in git(remote, "for-each-ref")
        assert backup_problem(store) is None
        os.utime(store.path / ".work/backup-due", (0, 0))
        assert "has not finished" in backup_problem(store)

    if ending == "failed":
        remote.rename(tmp_path / "away.git")
    os.utime(store.path / ".work/backup-last", (time.time() - 3599,) * 2)
    last = agent.save("last", 3)
    if ending == "failed":
        eventually(lambda: [event.kind for event in store.events()] == ["hook-failed"])
        assert "has not finished" in backup_problem(store)
    else:
        eventually(lambda: not (store.path / ".work/backup-due").exists())
        assert last.commit in git(remote, "for-each-ref")


def test_a_backup_hook_with_no_interval_pushes_every_save(store, agent, tmp_path):
    git(".", "init", "--bare", "-b", "main", remote := tmp_path / "backup.git")
    hooks(store, "install", "backup", "--to", remote, "--interval", "soon", status=2)
    hooks(store, "install", "check-history", "--interval", "1m", status=2)
    hooks(store, "install", "backup", "--to", remote)
    launcher = store.path / "hooks/post-save.backup"
    assert launcher.read_text().endswith(" 60\n")
    launcher.write_text(launcher.read_text().removesuffix(" 60\n"))
    for number in range(2):
        assert agent.save("step", number).commit in git(remote, "for-each-ref")


def test_installing_is_idempotent_and_mends_a_lost_mode(store):
    hooks(store, "install", "check-history", "--dry-run")
    assert not store.path.exists()
    assert "+#!/bin/sh" in hooks(store, "install", "check-history").stdout
    assert "is already in" in hooks(store, "install", "check-history").stdout
    assert installed(store) == ["check-history"]
    assert (store.path / ".gitignore").exists()

    launcher = store.path / "hooks" / "pre-save.check-history"
    launcher.chmod(0o600)
    assert "not executable" in hooks(store, "list").stdout
    hooks(store, "install", "check-history")
    assert launcher.stat().st_mode & 0o777 == 0o700


def test_the_users_own_hook_of_the_same_name_is_left(store):
    theirs = store.path / "hooks" / "pre-save.check-history"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("#!/bin/sh\n")
    assert "of your own" in hooks(store, "install", "check-history", status=3).stderr
    hooks(store, "uninstall", "check-history")
    assert (theirs.read_text(), installed(store)) == ("#!/bin/sh\n", [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["size-budget"], "needs --max-size"),
        (["size-budget", "--max-size", "lots"], "is not a size"),
        (["backup"], "needs --to"),
        (["backup", "--to", "https://me:hunter2@example.invalid/x"], "credential helper"),
        (["check-history", "--to", "x"], "--to is for backup"),
        (["claude"], "claude-code"),
    ],
)
def test_wrong_usage(store, arguments, message):
    said = hooks(store, "install", *arguments, status=2).stderr
    assert message in said
    assert "hunter2" not in said
    assert not store.path.exists()


def test_every_script_is_offered():
    assert {path.stem.replace("_", "-") for path in (ROOT / "hooks").glob("*.py")} == set(TRIGGERS)


def test_from_a_wheel(tmp_path, monkeypatch):
    build = pytest.importorskip("hatchling.build")
    with monkeypatch.context() as patch:
        patch.chdir(ROOT)
        wheel = tmp_path / build.build_wheel(str(tmp_path))
    folder = tmp_path / "a venv"
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    command = [folder / "bin" / "python", "-m", "gitstate", "hooks", "install", "check-history"]
    subprocess.run(command, check=True, capture_output=True)
    with pytest.raises(SaveRefusedError, match="orphan-result"):
        Store().agent("a").save("trimmed", [PROMPT, ORPHAN])
    (packages / "gitstate" / "_hooks" / "check_history.py").write_text("exit('from the wheel')")
    with pytest.raises(SaveRefusedError, match="from the wheel"):
        Store().agent("a").save("fine", [PROMPT])
