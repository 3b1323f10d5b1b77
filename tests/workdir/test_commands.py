"""save --workdir, restore and show --files, as a user types them."""

import json
import shlex
from pathlib import Path

import pytest

from gitstate import Store
from tests.support import invoke
from tests.workdir.support import needs_any_name, read, write

PLAN = {"src/a.py": b"one", ".env": b"key", ".gitignore": b"*.log"}


@pytest.fixture(autouse=True)
def saved():
    write("work", {**PLAN, "x.log": b""})
    result = invoke("save", "coder", "plan", "--workdir", "work", input='{"n": 1}')
    write("work", {"x.log": None})
    return result


def as_json(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)


def test_save_reports_what_it_skipped_and_needs_no_memory(saved):
    assert saved.stdout.splitlines()[1:] == [
        "Files: 8 B, and 1 path ignored.",
        "  skipped  .env (secret)",
    ]
    files = as_json("save", "coder", "again", "--workdir", "work")["files"]
    assert files == {"size": 8, "skipped": {".env": "secret"}}
    assert Store().agent("coder").load().memory == {"n": 1}
    assert invoke("save", "coder", "bad", "--workdir", "work", input="{").exit_code == 3
    assert invoke("save", "coder", "none").exit_code == 3
    assert "does not exist" in invoke("save", "coder", "typo", "--workdir", "wrok").stderr


@pytest.mark.parametrize("flags", [[], ["--dry-run"], ["--workdir", "work", "--no-files"]])
def test_restore_needs_one_of_the_two_flags(flags):
    invoke("save", "coder", "think", input="2")
    result = invoke("restore", "coder", "plan", *flags)
    assert (result.exit_code, Store().agent("coder").head.step) == (2, "think")
    assert "--no-files" in result.stderr


def test_a_dry_run_says_the_same_and_the_printed_undo_works():
    write("work", {"src/a.py": b"two", "new": b"never saved"})
    before, command = read("work"), ["restore", "coder", "plan", "--workdir", "work"]
    rehearsed = as_json(*command, "--dry-run")
    assert (read("work"), rehearsed["undo"], rehearsed["dry_run"]) == (before, None, True)
    done = as_json(*command)
    changes = [{"op": "remove", "path": "new"}, {"op": "change", "path": "src/a.py"}]
    assert done["files"]["changes"] == changes
    assert done["files"] == rehearsed["files"] | {"unsaved": done["previous"]}
    assert read("work") == PLAN
    undo = shlex.split(done["undo"].replace("\\", "/"))
    assert "  add     new" in invoke(*undo[1:]).stdout
    assert read("work") == before


def test_no_files_touches_no_folder_nor_does_its_undo():
    write("work", {"src/a.py": b"two"})
    invoke("save", "coder", "execute", "--workdir", "work")
    done = as_json("restore", "coder", "plan", "--no-files")
    assert (done["files"], done["undo"].split()[-1]) == (None, "--no-files")
    assert read("work")["src/a.py"] == b"two"


@needs_any_name
def test_a_name_stays_text_in_a_terminal():
    write("work", {"\x1b[2J\udcff": b"", "\x1b[2J.pem": b""})
    outputs = [invoke("save", "coder", "odd", "--workdir", "work").stdout]
    outputs.append(invoke("restore", "coder", "plan", "--workdir", "work").stdout)
    assert all("\\x1b[2J" in text and "\x1b" not in text for text in outputs)


def test_show_writes_the_files_into_a_new_folder():
    assert "skipped  .env" in invoke("show", "coder", "--files", "copy").stdout
    assert read("copy") == {"src/a.py": b"one", ".gitignore": b"*.log"}
    assert invoke("show", "coder", "--files", "work").exit_code == 3
    assert invoke("show", "coder", "--files", "other", "--path", "n").exit_code == 2
    assert not Path("other").exists()
