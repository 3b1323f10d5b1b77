"""The commands, and the scripts on the page about remotes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gitstate import Store
from tests.remotes.support import fake_key, hook, live, refs_of, save
from tests.support import ROOT, invoke


def run(agent, *arguments, **options):
    return invoke("--dir", agent.store.address, *arguments, **options)


def script(containing):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "remotes.md").read_text(), re.DOTALL)
    (found,) = [block for block in blocks if containing in block]
    return found


@pytest.fixture
def on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def test_push_and_pull_say_what_happened_and_how_to_switch_lines(here, there, remote):
    save(here, "a")
    assert "1 new checkpoint, now at @1 a" in run(here, "push", "researcher", remote).stdout
    pulled = json.loads(run(there, "pull", "researcher", remote, "--json").stdout)
    assert pulled.pop("head")["step"] == "a"
    assert pulled == {
        "agent": "researcher",
        "url": str(remote),
        "received": 1,
        "dropped": 0,
        "changed": True,
        "theirs": None,
        "missing": False,
    }
    save(here, "ours")
    save(there, "theirs")
    assert json.loads(run(there, "push", "researcher", "--json").stdout)["sent"] == 1
    refused = run(here, "push", "researcher")
    assert (refused.exit_code, "gitstate pull" in refused.stderr) == (3, True)
    said = run(here, "pull", "researcher").stdout
    assert "@2 ours is live" in said
    invoke(*shlex.split(said.splitlines()[-1])[1:])
    assert live(here) == ["a", "theirs"]


def test_wrong_usage_never_repeats_a_secret(here):
    save(here, "a")
    url = "https://me:hunter2@example.invalid/x"
    for arguments in (
        ["push", url],
        ["pull", "--all", "a", url],
        ["purge", "researcher", "hunter2"],
    ):
        result = run(here, *arguments)
        assert (result.exit_code, "hunter2" in result.output) == (2, False)


def test_a_find_is_purged_and_then_the_push_goes_through(here, remote):
    here.save("leak", {"env": fake_key()})
    stopped = run(here, "push", "--all", remote, "--json")
    (secret,) = json.loads(stopped.stdout)["secrets"]
    assert (stopped.exit_code, secret["checkpoint"], secret["path"]) == (3, 1, ["memory", "env"])
    purged = run(here, "purge", "researcher", input=fake_key() + "\n")
    assert "in 1 checkpoint" in purged.stdout
    assert "Rotate the key" in purged.stderr and "host may keep" in purged.stderr
    assert fake_key() not in stopped.output + purged.output
    assert run(here, "push", "--all", remote).exit_code == 0


def test_a_session_file_is_restored_to_a_new_path_on_another_machine(tmp_path, remote, monkeypatch):
    cases = ROOT / "tests" / "transcripts" / "cases"
    content = (cases / "claude-code--healthy--parallel-calls-fan-out.jsonl").read_bytes()
    old, new = tmp_path / "session.jsonl", tmp_path / "moved.jsonl"
    old.write_bytes(content)
    assert invoke("snapshot", old).exit_code == 0
    assert invoke("push", "--all", "--sessions", remote).exit_code == 0
    old.unlink()
    monkeypatch.setenv("HOME", str(tmp_path / "other-home"))
    assert "1 new checkpoint" in invoke("pull", "--all", "--sessions", remote).stdout
    assert invoke("restore", old, "HEAD", "--to", new).exit_code == 0
    assert new.read_bytes() == content


@pytest.mark.parametrize("is_remembered", [True, False])
@pytest.mark.folder
def test_the_backup_hook_pushes_each_save(here, there, remote, on_path, monkeypatch, is_remembered):
    save(here, "a")
    here.store.push(remote)
    if not is_remembered:
        shutil.rmtree(here.store.path / ".work/remote")
        monkeypatch.setenv("GITSTATE_REMOTE", str(remote))
    hook(here.store.path, "post-save", script("push.log"))
    save(Store(here.store.address).agent("new"), "first")
    log, deadline = here.store.path / "push.log", time.monotonic() + 120
    while not (log.exists() and log.read_text()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert log.read_text().startswith("Pushed new")
    assert [report.head.step for report in there.store.pull(remote)] == ["first", "a"]


AGENT = """
import signal, sys, time
from gitstate import Store
agent = Store().agent("worker")
runs = agent.resume(default={"runs": 0}).memory["runs"]
def stop(*_):
    agent.save("stopped", {"runs": runs + 1})
    sys.exit(7)
signal.signal(signal.SIGTERM, stop)
print("ready", flush=True)
time.sleep(120)
"""


def test_the_container_script_resumes_and_pushes_when_stopped(tmp_path, remote, on_path):
    Path("entrypoint.sh").write_text(script("entrypoint.sh"))
    for container in ("first", "second"):
        settings = {"AGENT": "worker", "REMOTE": str(remote), "HOME": "/nonexistent"}
        environment = os.environ | settings | {"GITSTATE_DIR": str(tmp_path / container)}
        command = ["sh", "entrypoint.sh", sys.executable, "-c", AGENT]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            assert b"ready\n" in iter(process.stdout.readline, b"")
            process.terminate()
            assert b"Pushed worker" in process.stdout.read()
        assert process.returncode == 7
    worker = Store(tmp_path / "second").agent("worker")
    assert worker.load().memory == {"runs": 2}
    assert refs_of(remote) == refs_of(worker.path)
    assert [path for path in worker.store.path.rglob("*") if not path.stat().st_mode & 0o020] == []


@pytest.mark.parametrize("start", ["https//bot", "//bot", "https:/bot", "bot"])
@pytest.mark.parametrize("names", [(), ("researcher",)])
def test_a_mistyped_url_does_not_show_its_password(here, start, names):
    save(here, "a")
    arguments = ["--dir", here.store.address, "push", *names, f"{start}:hunter2@127.0.0.1/a.git"]
    done = subprocess.run([sys.executable, "-m", "gitstate", *arguments], capture_output=True)
    assert b"URL" in done.stderr and b"hunter2" not in done.stdout + done.stderr
