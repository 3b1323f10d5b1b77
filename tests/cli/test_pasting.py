"""The commands that gitstate prints, pasted into real shells."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gitstate import Store
from gitstate._util import shell
from gitstate.sessions import hosts
from tests.reference import help_texts
from tests.support import invoke

WORDS = [
    *("plain", "@2", "HEAD~3", "--", "--to", "-a.b", "-a:b", "1kb", "0x10", "1e3", "007"),
    *("", "a b", "a,b", "a;b", "a|b", "a&b", "(a)", "{a}", "[a]", "<a>", "#a", "*", "~", "!a"),
    *("$HOME", "$(exit 9)", "%PATH%", "`a`", "it's", 'say "hi"', "'", '"', "é 漢字 🙂"),
    *("C:\\My files\\a.jsonl", "C:\\My files\\", "\\\\host\\share"),
    *("\u2018a\u2019 \u201ab\u201b", "\u2019; exit 9; \u2018$", "\u201d; exit 9; \u201c"),
    *("two\nlines", "\x1b[2J $(exit 9) `n \"a\" 'b' \u201d \\", "\u202eright to left"),
]
PRINT_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"


@pytest.fixture(params=["bash", "pwsh"])
def paste(request, monkeypatch, tmp_path):
    """Has gitstate quote for one shell, and gives a function that runs lines in that shell."""
    name = request.param
    if not shutil.which(name) or os.name != "posix":
        pytest.skip(f"needs {name}, and programs that are shell scripts")
    monkeypatch.setattr(shell, "IS_WINDOWS", name == "pwsh")
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")

    def paste(text, **programs):
        for program, arguments in programs.items():
            script = f'#!/bin/sh\nexec {shlex.join([sys.executable, *arguments])} "$@"\n'
            (folder / program).write_text(script)
            (folder / program).chmod(0o700)
        (file := tmp_path / "pasted.ps1").write_text(text, encoding="utf-8")
        done = subprocess.run([name, file], input="", capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return paste


def test_any_word_arrives_as_it_was(paste):
    line = shell.join("show", *WORDS)
    assert not shell.UNPRINTABLE.search(line)
    assert json.loads(paste(line, show=["-c", PRINT_ARGUMENTS])) == WORDS


@pytest.mark.parametrize("name", ["plain", '-it\'s $(exit 9) "@2"'])
def test_the_undo_line_undoes(paste, name):
    agent = Store().agent(name)
    agent.save("one", 1)
    agent.save("two", 2)
    undo = invoke("restore", "--", name, "one").stdout.partition("To undo: ")[2]
    assert agent.head.step == "one"
    paste(undo, gitstate=["-m", "gitstate"])
    assert agent.head.step == "two"


def test_a_session_is_resumed_in_its_project(paste, tmp_path):
    (project := tmp_path / "it's [a] $project").mkdir()
    host = hosts.HOSTS[0]._replace(resume=("host", "{id}"))
    line = hosts.resume_command(host, Path("@{id} 2.jsonl"), str(project))
    said = paste(line, host=["-c", "import os, sys; print(os.getcwd(), sys.argv[1:])"])
    assert said == f"{project} ['@{{id}} 2']\n"


def test_the_examples_in_the_help_keep_their_arguments(paste):
    text = "\n".join(text for _, text in help_texts())
    examples = re.findall(r"(?m)^    (?:.* \| )?(gitstate .*)", text)
    said = paste("\n".join(examples), gitstate=["-Sc", PRINT_ARGUMENTS])
    assert any("@12" in example for example in examples)
    assert list(map(json.loads, said.splitlines())) == [shlex.split(e)[1:] for e in examples]


def test_posix_hints_leave_a_number_bare(monkeypatch):
    monkeypatch.setattr(shell, "IS_WINDOWS", False)
    assert shell.join("restore", "demo", "@195") == "restore demo @195"
