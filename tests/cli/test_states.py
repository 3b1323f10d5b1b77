import json
import os
import shlex
from datetime import date
from pathlib import Path

import pytest

from gitstate import Store
from tests.support import DATA, HAS_MODES, gitstate, invoke, needs_data


def ok(*arguments, input=None):
    result = invoke(*arguments, input=input)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_save_and_show():
    Path("decisions.json").write_text('["go"]', encoding="utf-16")
    flags = ["--decisions", "decisions.json", "--meta", '{"tokens": 8}']
    saved = json.loads(ok("save", "a", "plan", *flags, "--json", input='{"x": [1, 2]}'))
    assert (saved["number"], saved["step"], saved["meta"]) == (1, "plan", {"tokens": 8})
    assert "Saved @2 act" in ok("save", "a", "act", "-", input="null")
    shown = json.loads(ok("show", "a", "plan", "--json"))
    assert shown == {**saved, "memory": {"x": [1, 2]}, "decisions": ["go"]}
    assert ok("show", "a") == "null\n"
    assert ok("show", "a", "1", "--path", "x[-1]") == "2\n"
    assert ok("show", "a", "--path", "decisions[0]") == '"go"\n'


def test_what_show_writes_save_reads_back():
    text = '{"nan": NaN, "big": 123456789012345678901234567890, "half": "\\ud83d", "$type": "x"}'
    ok("save", "a", "one", input=text)
    Path("out.json").touch(mode=0o600)
    assert ok("show", "a", "-o", "out.json") == ""
    ok("save", "a", "two", "out.json")
    assert repr(Store().agent("a").load().memory) == repr(json.loads(text))
    if HAS_MODES:
        assert os.stat("out.json").st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == [".gitstate", "out.json"]
    json.loads(ok("show", "a", "--json"), parse_constant=pytest.fail)


def test_show_tags_what_json_cannot_say():
    Store().agent("a").save("s", {"day": date(2026, 3, 1)})
    assert json.loads(ok("show", "a")) == {"day": {"$type": "date", "value": "2026-03-01"}}


@needs_data
def test_every_valid_json_file_saves_and_shows_again():
    paths = sorted(DATA.glob("json-test-suite/y_*.json"))
    assert paths
    for path in paths:
        ok("save", "a", "s", path)
        expected = repr(json.loads(path.read_bytes()))
        assert repr(json.loads(ok("show", "a"))) == expected, path.name
        assert repr(json.loads(ok("show", "a", "--json"))["memory"]) == expected, path.name


def test_validate_refuses_a_broken_conversation():
    orphan = [
        {"role": "user", "content": "hi"},
        {"role": "tool", "tool_call_id": "c", "content": ""},
    ]
    for flags, key in [(["--validate"], "messages"), (["--validate-path", "chat"], "chat")]:
        result = invoke("save", "a", "s", *flags, input=json.dumps({key: orphan}))
        assert (result.exit_code, Store().agents()) == (1, [])
    ok("save", "a", "s", "--validate", input=json.dumps({"messages": orphan[:1]}))


@pytest.mark.parametrize(
    ("words", "input", "status", "said"),
    [
        ("save a s", '{\n"a": }', 3, "line 2, column 6"),
        ("save a s", "", 3, "nothing in standard input"),
        ("save a s", "[" * 300 + "]" * 300, 3, "nested"),
        ("save a ''", "1", 3, "step's name"),
        ("save a s missing.json", "", 3, "missing.json"),
        ("save a s .", "", 3, "is a folder"),
        ("save a s --meta tokens=3", "1", 2, "--meta"),
        ("save a s --decisions {}", "1", 2, "--decisions"),
        ("import a -", '{"a": 1}\n{', 3, "line 2"),
        ("show reseacher", "", 3, "Did you mean 'researcher'"),
        ("show researcher plna", "", 3, "Did you mean 'plan'"),
        ("show researcher --path x.y", "", 3, "nothing at memory.x.y"),
        ("show researcher --path 'x['", "", 3, "path"),
        ("show researcher -o no/folder.json", "", 3, "no/folder.json"),
        ("show researcher -o ''", "", 2, "empty"),
        ("restore researcher 9", "", 3, "@9"),
        ("restore researcher plan --to f", "", 2, "show -o"),
        ("fork researcher plan researcher", "", 3, "already"),
        ("prune researcher", "", 2, "Give a rule"),
        ("prune researcher --keep-last 0", "", 2, "at least one"),
        ("prune researcher --older-than soon", "", 2, "30d"),
        ("gc nobody", "", 3, "no agent"),
        ("verify nobody", "", 3, "no agent"),
        ("delete nobody", "", 3, "no agent"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_explained_and_changes_nothing(words, input, status, said):
    head = Store().agent("researcher").save("plan", {"x": 1})
    result = invoke(*shlex.split(words), input=input)
    assert (result.exit_code, result.stdout) == (status, "")
    assert said in result.stderr
    assert (Store().agents(), Store().agent("researcher").head) == (["researcher"], head)


def test_import_says_what_was_new():
    assert "2 checkpoints into a: @1 user to @2 entry" in ok(
        "import", "a", "-", input='{"role": "user"}\n2\n'
    )
    Path("run.jsonl").write_text('{"role": "user"}\n2\n3\n')
    report = json.loads(ok("import", "a", "run.jsonl", "--json"))
    assert (report["added"], report["skipped"], report["head"]["number"]) == (1, 2, 3)
    assert "Nothing new" in ok("import", "a", "run.jsonl")


@pytest.mark.parametrize("name", ["plain", "it's mine", "-dash"])
def test_the_printed_command_undoes_a_restore(name):
    agent = Store("my store").agent(name)
    for step in ("plan", "@3", "end"):
        agent.save(step, step)
    said = ok("restore", "--dir", "my store", "--", name, "plan")
    assert agent.head.step == "plan"
    ok(*shlex.split(said.partition("To undo: gitstate ")[2]))
    assert agent.head.step == "end"
    again = json.loads(ok("restore", "--dir", "my store", "--json", "--", name, "end"))
    assert (again["previous"], again["undo"]) == (None, None)


def test_a_session_file_is_shown_and_restored_byte_for_byte():
    path, first, unsaved = Path("s.jsonl"), b'{"a":  1}\r\n\xff\x1b', b'{"a": 3}'
    for content in (first, b'{"a": 2}\n'):
        path.write_bytes(content)
        ok("snapshot", path)
    path.write_bytes(unsaved)
    assert invoke("show", path, "1").stdout_bytes == first
    ok("show", path, "1", "-o", "shown")
    ok("restore", path, "1", "--to", "copy")
    assert invoke("show", path, "1", "-o", path).exit_code == 3
    assert invoke("save", path, "step", input="{}").exit_code == 3
    assert [Path(name).read_bytes() for name in ("shown", "copy", path)] == [first, first, unsaved]
    undo = json.loads(ok("restore", path, "1", "--json"))["undo"]
    assert path.read_bytes() == first
    ok(*shlex.split(undo)[1:])
    assert path.read_bytes() == unsaved


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_the_output_is_one_error():
    Store().agent("a").save("s", 1)
    result = gitstate("show", "a", "-o", "/dev/full")
    assert (result.returncode, result.stderr.count("\n")) == (3, 1)
