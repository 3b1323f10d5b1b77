"""`log`, `diff`, `blame` and `bisect` as commands."""

import json
import os
import re
import shlex
import struct
import subprocess
import sys
import tracemalloc
from contextlib import redirect_stdout, suppress
from pathlib import Path

import pytest

from gitstate import Store
from gitstate.cli import cli
from tests.support import DATA, ROOT, gitstate, invoke, needs_data, needs_shell

HOSTILE = "\x1b]0;title\x07\x1b[2J\r\x9b\u202e\ud800"
PYTHON = f'"{sys.executable}" -S'


def save(*memories, name="bot"):
    agent = Store(durable=False).agent(name)
    for memory in memories:
        agent.save(f"step-{agent.head.number + 1 if agent.head else 1}", memory)
    return agent


@pytest.fixture
def bot():
    return save(*({"plan": {"budget": 5 - n}, "notes": list("abcdefgh"[:n])} for n in range(1, 9)))


def output(*arguments, status=0):
    result = invoke(*arguments)
    assert result.exit_code == status, result.output
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME", result.stdout)


def data(*arguments, status=0):
    return json.loads(output(*arguments, "--json", status=status))


def changes(old, new, *options):
    save(old, new)
    return output("diff", "bot", *options).splitlines()[1:]


def on_terminal(*arguments, rows=10, **environment):
    fcntl, pty, termios = map(pytest.importorskip, ("fcntl", "pty", "termios"))
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, 80, 0, 0))
    inherited = {key: value for key, value in os.environ.items() if key not in ("LINES", "COLUMNS")}
    process = subprocess.Popen(
        [sys.executable, "-m", "gitstate", *arguments],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={**inherited, "TERM": "xterm", **environment},
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    assert process.wait() == 0, shown
    return shown.decode()


def test_log(bot):
    assert output("log", "bot", "-n", 1) == (
        f"@8  step-8  TIME  {bot.head.size:6} B  plan.budget -2 → -3, notes +1: h\n"
    )
    first, second = data("log", "bot", "@4", "-n", 2)
    assert (first["number"], first["parent"], second["step"]) == (4, 3, "step-3")
    assert {"commit", "time", "size", "meta", "summary"} <= first.keys()
    assert re.fullmatch(
        r"@7 .* entered  plan.*\n",
        output("log", "bot", "--grep", "-2", "--until", "0s", "--step", "*7"),
    )
    assert output("log", "bot", "--since", "2999-01-01") == ""


def test_log_draws_abandoned_lines():
    agent = save(1, 2, 3)
    agent.restore(1)
    save(4).restore(1)
    save(5)
    drawn = [line.split("  step")[0] for line in output("log", "bot", "--all").splitlines()]
    assert drawn == ["● @5", "│ ○ @4", "│ │ ○ @3", "│ │ ○ @2", "├─┴─╯", "● @1"]


def test_log_loads_no_library_that_it_does_not_need():
    save({"a": {"b": {"c": 1}}}, {"a": {"b": {"c": 2}}})
    imports = gitstate(
        "log",
        "bot",
        encoding="utf-8",
        env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1", "PYTHONUTF8": "1"},
    )
    assert "a.b.c 1 → 2" in imports.stdout and "click" in imports.stderr
    assert not re.findall("deepdiff|jmespath|dulwich.repo|asyncio", imports.stderr)


def test_diff_refs_and_forms(bot):
    assert output("diff", "bot") == (
        '@7 step-7 → @8 step-8: 2 changes\n~ memory.plan.budget: -2 → -3\n+ memory.notes[7]: "h"\n'
    )
    assert output("diff", "bot", 1).startswith("(nothing) → @1 step-1")
    assert output("diff", "bot", 2, "step-5", "--stat").splitlines()[1:] == [
        "memory.plan   1 changed",
        "memory.notes  3 added",
    ]
    assert data("diff", "bot", 3, "--path", "plan") == [
        {
            "op": "change",
            "path": ["memory", "plan", "budget"],
            "path_text": "memory.plan.budget",
            "old": 3,
            "new": 2,
            "from_path": None,
        }
    ]
    assert output("diff", "bot", "--ignore", "budget", "--ignore", "notes").endswith("no changes\n")


def test_diff_tells_types_apart():
    assert changes(
        {"a": 1, "b": 1, "c": [1], "d": "1"}, {"a": True, "b": 1.0, "c": (1,), "d": 1}
    ) == [
        "~ memory.a: 1 → true",
        "~ memory.b: 1 → 1.0",
        "~ memory.c: [1] → tuple[1]",
        '~ memory.d: "1" → 1',
    ]


def test_diff_marks_words_in_a_long_line():
    text = "lorem ipsum " * 500
    _, line = changes(f"{text}a window seat {text}", f"{text}an aisle seat {text}")
    assert "[-a window-]{+an aisle+} seat" in line and len(line) < 150


@pytest.mark.parametrize("kind", [str, str.encode])
def test_diff_of_a_session_file_is_by_lines(kind):
    lines = [f'{{"n": {n}}}\n' for n in range(9000)]
    old = "".join(lines)
    lines[5000] = "oops\n"
    assert changes({"content": old}, {"content": kind("".join(lines) + "cut")})[-11:] == [
        "    @@ line 5,001 @@",
        '      {"n": 4998}',
        '      {"n": 4999}',
        '    - {"n": 5000}',
        "    + oops",
        '      {"n": 5001}',
        '      {"n": 5002}',
        "    @@ line 9,001 @@",
        '      {"n": 8998}',
        '      {"n": 8999}',
        "    + cut",
    ]


def test_a_long_session_line_shows_what_it_says():
    line = json.dumps({"uuid": "0" * 500, "message": {"content": [{"text": "Hello there"}]}})
    assert changes({"content": "{}\n"}, {"content": f"{{}}\n{line}\n"})[-1].endswith(
        "… Hello there"
    )
    assert output("log", "bot", "-n", 1).endswith("content +1 line: Hello there\n")
    assert line in output("diff", "bot", "--full")


def test_huge_values_are_cut_unless_full():
    new = {"text": "line\n" * 5000 + "END1", "wide": "x" * 90_000 + "END2", "items": [0] * 900}
    cut = "\n".join(changes({"items": []}, new))
    assert len(cut) < 2000 and "--full" in cut and "880 more added in memory.items" in cut
    full = output("diff", "bot", "--full")
    assert "END1" in full and "END2" in full and full.count("memory.items[") == 900


def test_stored_text_never_reaches_the_terminal_raw():
    long = f"{HOSTILE} word " * 40
    agent = Store().agent("bot")
    agent.save(HOSTILE, {HOSTILE: HOSTILE, "line": long, "text": f"{long}\n", "all": []})
    new = {HOSTILE: 1, "line": long + HOSTILE, "text": f"{long}\n{HOSTILE}"}
    agent.save(HOSTILE, new | {"all": [{"content": long, HOSTILE: [long.encode(errors="ignore")]}]})
    for arguments in (
        ["log", "bot"],
        ["log", "bot", "--json"],
        ["diff", "bot"],
        ["diff", "bot", "--full"],
        ["diff", "bot", "--stat"],
        ["blame", "bot", "memory"],
        ["blame", "bot", "all", "--full"],
        ["blame", "bot", "line"],
        ["bisect", "bot", "--contains", "content"],
    ):
        shown = output(*arguments)
        assert "title" in shown and shown.replace("\n", "").isprintable(), arguments


def test_diff_of_two_runs():
    save({"t": 1, "x": 1}, {"t": 2, "x": 2}, name="a")
    save({"t": 3, "x": 1}, {"t": 4, "x": 9}, name="b")
    arguments = ["diff", "a", "--against", "b", "--ignore", "t"]
    last = "a @2 step-2 → b @2 step-2: 1 change\n~ memory.x: 2 → 9\n"
    assert output(*arguments) == last
    assert (
        output(*arguments, "--first") == f"The runs agree for 1 checkpoint, and then part.\n{last}"
    )
    assert data(*arguments, "--first")["other"]["number"] == 2
    assert data(*arguments, "--first", "--ignore", "x", status=1) is None


def test_blame(bot):
    assert output("blame", "bot", "plan.budget", "@2") == (
        "@2  step-2  TIME  4 → 3\n@1  step-1  TIME  (absent) → 4\n"
    )
    save({"notes": ["z", "b"]})
    assert output("blame", "bot", "notes") == (
        '@9  step-9  TIME  [0]: "z"\n@2  step-2  TIME  [1]: "b"\n'
    )
    assert [row["checkpoint"]["number"] for row in data("blame", "bot", "notes")] == [9, 2]
    assert data("blame", "bot", "notes", "--changes")[0]["new"] == ["z", "b"]
    assert data("blame", "bot", "plan")[0]["op"] == "remove"


def test_bisect_ends_with_commands_that_work(bot):
    for _ in range(2):
        lines = output("bisect", "bot", "--good-if", "memory.plan.budget >= `0`").splitlines()
        output(*shlex.split(lines[-1])[1:])
    assert lines[0].startswith("First bad checkpoint: @6 step-6")
    assert "~ memory.plan.budget: 0 → -1" in lines and "--scan" in "".join(lines)
    output(*shlex.split(lines[-2])[1:])
    assert {Store().agent(name).head.number for name in ("bot", "bot-retry", "bot-retry-2")} == {5}


def test_bisect_without_a_script(bot):
    assert data("bisect", "bot", "--contains", "f")["first_bad"]["number"] == 6
    size = f"{bot.checkpoint(3).size / 1000}KB"
    assert data("bisect", "bot", "--max-size", size)["first_bad"]["number"] == 4
    assert data("bisect", "bot", "--lost", "-2")["first_bad"]["number"] == 8
    turns = data("bisect", "bot", "--contains", "-2", "--scan")["turns"]
    assert [(turn["to"], turn["after"]["number"]) for turn in turns] == [("bad", 7), ("good", 8)]
    assert output("bisect", "bot", "--contains", "zz", status=1).startswith("Not bad at either")
    assert output("bisect", "bot", "--contains", "plan", status=1).startswith("Bad from the start")
    assert output("bisect", "bot", "--good-if", "step > size", status=1).startswith("No checkpoint")


def test_bisect_runs_a_command_on_what_show_prints(bot):
    bot.save("$(touch hacked)", {"plan": {"budget": -9}, "x": "`touch hacked`"})
    Path("judge.py").write_text(
        "import json, os, shutil\n"
        "state = json.load(open(os.environ['GITSTATE_STATE']))\n"
        "shutil.move(os.environ['GITSTATE_STATE'], f\"{state['number']}.json\")\n"
        "print('chatter')\n"
        "is_bad = state['memory']['plan']['budget'] < 0\n"
        "raise SystemExit(125 if state['number'] == 1 else 124 * is_bad)\n"
    )
    result = gitstate("bisect", "bot", "--run", f"{PYTHON} judge.py", "--json")
    found = json.loads(result.stdout)
    assert (found["last_good"]["number"], found["first_bad"]["number"]) == (5, 6)
    assert result.stderr.count("chatter") == found["probes"] and "skip  @1" in result.stderr
    assert Path("6.json").read_text() == invoke("show", "bot", "@6", "--json").stdout
    assert not Path("hacked").exists()


@needs_shell
def test_a_timeout_ends_the_command_and_its_children(bot):
    # The child holds our pipe open: if it lived on, this would wait for it.
    slow = """grep -q '"number": 8' "$GITSTATE_STATE" || exit 0; sleep 600 & wait"""
    result = gitstate("bisect", "bot", "--run", slow, "--timeout", 1, "--json", timeout=60)
    assert [checkpoint["number"] for checkpoint in json.loads(result.stdout)["skipped"]] == [8]
    assert "stopped after 1 s" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("bisect bot", 2, "exactly one"),
        ("bisect bot --corrupt --lost x", 2, "exactly one"),
        ("bisect bot --run ' '", 2, "empty"),
        ("bisect bot --corrupt --timeout 3", 2, "--run"),
        ("bisect bot --corrupt --repeat 2", 2, "odd"),
        ("bisect bot --max-size big", 2, "200KB"),
        ("bisect bot --good-if 'a >= 0'", 3, "backticks"),
        ("bisect bot --good-if 'nope(step)'", 3, "can't be worked out"),
        ("bisect bot --run 'exit 200'", 3, "@1 'step-1', where the command exited with status 200"),
        ("bisect bot --run ./absent", 3, "not found"),
        ("bisect bot --corrupt", 3, "--path"),
        ("diff bot --first", 2, "--against"),
        ("diff bot --against bto", 3, "no agent 'bto'"),
        ("diff bot --path 'a['", 3, "Can't read the path"),
        ("blame bot absent", 3, "memory.absent"),
        ("log bot --since soon", 3, "neither an age nor a date"),
        ("log bot 99", 3, "no checkpoint @99"),
    ],
)
def test_mistakes(arguments, status, message):
    save(1, 2)
    result = invoke(*shlex.split(arguments))
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr


def test_corrupt_finds_where_a_session_file_broke():
    cases = ROOT / "tests/transcripts/cases"
    lines = (cases / "claude-code--healthy--parallel-calls-fan-out.jsonl").read_bytes()
    lines = lines.splitlines(keepends=True)
    contents = [b"".join(lines[:count]) for count in range(len(lines) + 1)]
    contents[7:] = [content.replace(lines[2], b"\0\xff\n") for content in contents[7:]]
    for content in contents:
        Path("session.jsonl").write_bytes(content)
        invoke("snapshot", "session.jsonl")
    assert data("bisect", "session.jsonl", "--corrupt")["first_bad"]["number"] == 8
    assert "+ \\x00\\xff\n" in output("diff", "session.jsonl", 8)


@needs_data
def test_a_real_run():
    path = DATA / "transcripts/tau-bench-003.json"
    text = "gift card balance is not enough"
    first = next(n for n, m in enumerate(json.loads(path.read_text()), 1) if text in str(m))
    output("import", "run", path)
    assert [row["number"] for row in data("log", "run", "--grep", text)] == [first]
    assert data("bisect", "run", "--contains", text)["first_bad"]["number"] == first


def test_a_terminal_gets_colour_and_a_pager_for_long_output(bot):
    Path("pager").write_text("#!/bin/sh\nsed 's/^/paged /'\n")
    Path("pager").chmod(0o700)
    pager = str(Path("pager").resolve())
    short = on_terminal("diff", "bot", PAGER=pager)
    assert "\x1b[32m" in short and "paged" not in short
    long = on_terminal("log", "bot", rows=5, PAGER=pager, NO_COLOR="1")
    assert long.count("paged @") == 8 and "\x1b[3" not in long


@needs_shell
def test_bash_completes_agents_and_steps(bot):
    save(0, name="other")
    script = """
        eval "$(_GITSTATE_COMPLETE=bash_source gitstate)"
        ask() {
            COMP_WORDS=(gitstate "$@") COMP_CWORD=$# COMPREPLY=()
            _gitstate_completion gitstate
            echo "${COMPREPLY[*]}"
        }
        ask log b; ask diff other s; ask bisect bot --good step-3; ask diff bot --against o
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-c", script], capture_output=True, text=True, env={**os.environ, "PATH": path}
    )
    assert result.stdout.splitlines() == ["bot", "step-1", "step-3", "other"], result.stderr


def test_the_way_back_is_not_taken_by_a_step_named_like_a_number(bot):
    bot.save("@5", {"plan": {"budget": -9}})
    lines = output("bisect", "bot", "--good-if", "memory.plan.budget >= `0`").splitlines()
    output(*shlex.split(lines[-2])[1:])
    assert Store().agent("bot").head.number == 5


def test_a_session_file_from_its_first_question_to_the_way_back():
    file, line = Path("my session.jsonl"), '{"role": "user", "content": "%s"}\n'
    file.write_text(line % "fine")
    for question in (["log"], ["diff"], ["blame", "content"], ["bisect", "--corrupt"], ["view"]):
        result = invoke(question[0], file, *question[1:])
        assert result.exit_code == 3 and "no checkpoints yet" in result.stderr
    for advice in result.stderr.splitlines()[-2:]:
        output(*shlex.split(advice)[1:])
    file.write_text(line % "fine" + line % "wrong")
    output("snapshot", file)
    assert invoke("view", file, "-o", file).exit_code == 2 and "wrong" in file.read_text()
    output(*shlex.split(output("bisect", file, "--contains", "wrong").splitlines()[-1])[1:])
    assert file.read_text() == line % "fine"


def test_blame_as_json_does_not_hold_every_version_at_once():
    save(*({"text": "x" * 100_000 + str(n)} for n in range(40)))
    output("blame", "bot", "text", 1, "--json")
    tracemalloc.start()
    try:
        with open("blame.json", "w") as file, redirect_stdout(file):
            cli.main(["blame", "bot", "text", "--json"], standalone_mode=False)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    text = Path("blame.json").read_text()
    assert peak < len(text) / 2
    assert [row["new"][100_000:] for row in json.loads(text)] == list(map(str, range(39, -1, -1)))


def test_wide_characters_keep_their_columns_and_their_line():
    agent = Store().agent("bot")
    agent.save("検索", {"n": 1, "notes": ["語" * 70]})
    agent.save("plan", {"n": 2, "notes": ["語" * 70]})
    for command in (["log", "bot"], ["blame", "bot", "n"]):
        starts = [row.partition("TIME")[0] for row in output(*command).splitlines()]
        assert starts == ["@2  plan  ", "@1  検索  "]
    row = on_terminal("log", "bot", "@1", NO_COLOR="1").rpartition("\x1b[K")[2].strip()
    assert row.endswith("語…") and len(row) + row.count("語") + len("検索") in (79, 80)
