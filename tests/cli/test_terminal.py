"""What depends on a real terminal or a real pipe."""

import os
import select
import subprocess
import sys
from contextlib import suppress

import pytest

from gitstate import Store

pty = pytest.importorskip("pty")
GITSTATE = [sys.executable, "-m", "gitstate"]


def on_terminal(*command, typed="", after=""):
    """Runs the command, and types once it has shown `after`."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PAGER": "cat"}
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while after.encode() not in shown and select.select([ours], [], [], 60)[0]:
            shown += os.read(ours, 65536)
        os.write(ours, typed.encode())
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    return process.wait(), shown.decode()


@pytest.fixture
def agent():
    agent = Store().agent("a")
    agent.save("one", 1)
    agent.save("two\x1b]0;x\x07", {"text": "\x1b[2J\x9b\u202e"})
    return agent


def test_destroying_asks_first(agent):
    for words in (["delete", "a"], ["prune", "a", "--keep-last", "1"]):
        status, shown = on_terminal(*GITSTATE, *words, typed="n\n")
        assert (status, "for good?" in shown, agent.has("one")) == (3, True, True)
    assert on_terminal(*GITSTATE, "prune", "a", "--keep-last", "1", typed="y\n")[0] == 0
    assert not agent.has("one")
    assert on_terminal(*GITSTATE, "delete", "a", "--yes")[0] == 0
    assert Store().agents() == []


def test_stored_text_is_never_raw_and_colour_can_be_turned_off(agent, monkeypatch):
    assert "\x1b[33m@2" in on_terminal(*GITSTATE, "show", "a")[1]
    monkeypatch.setenv("NO_COLOR", "1")
    status, shown = on_terminal(*GITSTATE, "show", "a")
    assert (status, "\\u001b[2J" in shown) == (0, True)
    assert not set(shown) & set("\x1b\x07\x9b\u202e")


def test_save_does_not_wait_on_a_keyboard():
    status, shown = on_terminal(*GITSTATE, "save", "a", "step")
    assert (status, "FILE" in shown) == (2, True)


def test_slow_work_shows_progress():
    command = ["sh", "-c", 'head -n 1 | "$@"', "sh", *GITSTATE, "import", "a", "-"]
    status, shown = on_terminal(*command, typed="[1]\n", after="\rImporting")
    assert (status, "\rImporting" in shown) == (0, True)


def test_a_closed_pipe_is_quiet(agent):
    agent.save("large", "x" * 1_000_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*GITSTATE, "show", "a"], **pipes) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_closed_output_does_not_stop_the_work(agent):
    command = ["sh", "-c", '"$@" >&- 2>&-', "sh", *GITSTATE, "restore", "a", "one"]
    assert (subprocess.run(command).returncode, agent.head.step) == (0, "one")


def test_bash_completes_a_step_as_one_harmless_word(agent):
    step = "x: $(touch hacked); 'y'"
    agent.save(step, 3)
    asking = {"_GITSTATE_COMPLETE": "bash_complete", "COMP_WORDS": "gitstate show a x"}
    environment = os.environ | asking | {"COMP_CWORD": "3"}
    word = subprocess.check_output(GITSTATE, env=environment, text=True).removeprefix("plain,")
    assert subprocess.check_output(["bash", "-c", f"printf %s {word}"], text=True) == step
