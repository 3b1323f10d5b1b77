"""The command that `check` prints heals each case, keeps its work, and can be undone."""

import json
import re
import shlex

import pytest

from gitstate import Store
from tests.sessions.samples import put
from tests.support import invoke
from tests.transcripts.histories import build, lines, script
from tests.transcripts.stuck import CLAUDE, image, png, session
from tests.transcripts.test_cases import FOLDER

CASES = [
    case | {"path": folder / case["file"]}
    for folder in (FOLDER, FOLDER / "refusals")
    for case in json.loads((folder / "manifest.json").read_bytes())
]


def check(*arguments):
    return json.loads(invoke("check", *arguments, "--json").stdout)


def run(command):
    result = invoke(*shlex.split(command)[1:])
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_the_fix_of_a_case(case):
    data = case["path"].read_bytes()
    path = put(case["file"], data)
    report = check(path)
    if case["verdict"] != "broken":
        assert report["fix"] is None
        assert report["ok"] or (case["verdict"], report["format"]) == ("untouched", None)
        assert invoke("repair", path).exit_code == (0 if report["ok"] else 3)
        assert path.read_bytes() == data
        return
    assert (report["ok"], bool(report["format"])) == (False, True)
    done = run(report["fix"])
    assert check(path)["ok"]
    mended = path.read_bytes().decode()
    assert [kept for kept in case["keep"] if kept not in mended] == []
    assert re.search(case.get("must_match", ""), mended)
    assert not re.search(case.get("must_not_match", "(?!)"), mended)
    run(re.search("To undo: (.*)", done.stderr)[1])
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("claude-code--broken--prompt-too-long.jsonl", "--shorten"),
        ("claude-code--broken--thinking-cannot-be-modified.jsonl", "--drop-thinking"),
        ("codex--broken--encrypted-content-refused.jsonl", "--drop-thinking"),
    ],
)
def test_what_loses_content_must_be_asked_for(name, flag):
    data = (FOLDER / "refusals" / name).read_bytes()
    path = put(name, data)
    result = invoke("repair", path)
    assert (result.exit_code, path.read_bytes()) == (3, data)
    assert result.stderr.endswith(f" {flag}\n")
    assert invoke("recover", path, "--before-error", "--dry-run").stderr.endswith(f" {flag}\n")
    changes = json.loads(invoke("repair", path, flag, "--json").stdout)["changes"]
    assert sum(change["removed_bytes"] for change in changes) > 100


def test_a_recovery_goes_back_to_before_the_block_and_not_only_the_request():
    rows = session([[image(png(2400, 9))], [image(png(9, 9))], [image(png(9, 9))] * 20])
    error = "An image in the conversation exceeds the dimension limit (2000px)."
    for end in (2, 6, 10):
        assert invoke("snapshot", put("s.jsonl", lines(rows[:end]))).exit_code == 0
    path = put("s.jsonl", lines(session(rows, error)))
    run("gitstate recover s.jsonl --before-error")
    assert path.read_bytes() == lines(rows[:3])


def test_a_pasted_overflow_leads_to_a_recovery_because_no_cut_would_do():
    rows = build("claude-code", script(0, padding="x" * 9000))
    stuck = build("claude-code", [*script(0, padding="x" * 9000), ("user", "y" * 900_000, [])])
    path = put("s.jsonl", lines(session(stuck, "Prompt is too long")))
    assert check(path)["fix"].endswith("--before-error")
    run(check(path)["fix"])
    assert path.read_bytes() == lines(rows)


def test_no_fix_is_printed_where_none_would_work():
    rows = build("claude-code", [("user", "y" * 9000, [])])
    for data in (
        lines(session(rows, "Prompt is too long")),
        b'[{"role":"user","content":"q"} 7 {}]',
    ):
        report = check(put("s.jsonl", data))
        assert (report["ok"], report["fix"]) == (False, None)


def test_the_fix_keeps_the_model_and_drops_thinking_that_it_would_refuse():
    messages = build("anthropic", script(0))
    del messages[2]
    Store().agent("a").save("s", {"messages": messages})
    assert check("a", "--model", CLAUDE)["fix"].endswith(f"repair a --model {CLAUDE}")
    fix = check("a", "--model", "claude-fable-5-1")["fix"]
    assert fix.endswith("--model claude-fable-5-1 --drop-thinking")
    assert "may refuse" not in run(fix).stderr
    assert check("a")["ok"]


def test_an_unknown_format_is_not_sent_to_a_repair():
    state = json.dumps({"messages": [{"speaker": "a", "words": "b"}]})
    result = invoke("save", "a", "s", "--validate", input=state)
    assert result.exit_code and "repair" not in result.stderr
    assert "without validation" in result.stderr
