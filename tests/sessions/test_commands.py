import json
import os
import shlex
from pathlib import Path

import pytest

from gitstate import SessionManager, Store
from tests.sessions.samples import (
    CASES,
    GOOD,
    ID,
    MANIFEST,
    ORPHAN,
    TORN,
    chat,
    claude_row,
    hosted,
    put,
    refused,
)
from tests.support import invoke, link_or_skip


def succeed(*arguments, status=0):
    result = invoke(*arguments)
    assert result.exit_code == status, result.output
    return result


def records(*arguments, status=0):
    output = succeed(*arguments, "--json", status=status).stdout
    return [json.loads(line) for line in output.splitlines()]


def value(*arguments):
    return json.loads(succeed(*arguments, "--json").stdout)


def follow(result, lead):
    """Runs the command that the output offers after `lead`."""
    line = next(line for line in result.output.splitlines() if lead in line)
    return succeed(*shlex.split(line.partition(": gitstate ")[2]))


@pytest.fixture
def hosts(home):
    other = "00000000-0000-4000-8000-00000000000"
    places = {
        "claude-code": f".claude/projects/-srv-demo/{ID}.jsonl",
        "codex": f".codex/sessions/2026/01/02/rollout-2026-01-02T03-04-05-{other}1.jsonl",
        "pi": f".pi/agent/sessions/--srv-demo--/2026-01-02T03-04-05-000Z_{other}2.jsonl",
        "openclaw": ".openclaw/agents/main/sessions/kitchen.jsonl",
    }
    put(home / ".claude/projects/-srv-demo/agent-1a2b.jsonl", hosted())
    return {
        host: put(home / place, hosted(host.replace("openclaw", "pi")), age=100 * n)
        for n, (host, place) in enumerate(places.items(), 1)
    }


def test_check_gives_each_case_in_a_folder_its_verdict(home):
    found = {Path(line["file"]).name: line for line in records("check", CASES, status=1)}
    assert [f["code"] for f in found.pop("manifest.json")["findings"]] == ["unrecognised"]
    assert found.keys() >= {case["file"] for case in MANIFEST}
    for case in MANIFEST:
        line = found[case["file"]]
        errors = {f["code"] for f in line["findings"] if f["severity"] == "error"}
        assert (line["ok"], errors) == (case["verdict"] == "healthy", {case["fault"]} - {"none"})
        assert all(("line" in f) != ("index" in f) for f in line["findings"])
    assert os.listdir(home) == os.listdir() == []


@pytest.mark.parametrize("name", ["chat.jsonl", "my chat; $(x).jsonl", "-n.jsonl"])
def test_the_commands_that_are_offered_work(name):
    path = put(name, GOOD + ORPHAN)
    checked = succeed("check", "--", name, status=1)
    assert "line 3" in checked.stdout
    repaired = follow(checked, "To fix it")
    assert path.read_bytes() == GOOD
    assert "gone" in succeed("diff", "--", name).stdout
    follow(repaired, "To undo")
    assert path.read_bytes() == GOOD + ORPHAN
    reset = succeed("reset", "--", name)
    assert not path.exists()
    follow(reset, "To get it back")
    assert path.read_bytes() == GOOD + ORPHAN


def test_check_goes_on_after_a_missing_file_and_reads_standard_input():
    found = records("check", "typo.jsonl", put("a.jsonl", GOOD), status=3)
    assert [line["ok"] for line in found] == [False, True]
    assert invoke("check", "-", input=GOOD + TORN).exit_code == 1


def test_ready_reaches_the_offered_repair():
    path = put("a.json", (CASES / "anthropic--healthy--pending-call-at-end.json").read_bytes())
    assert "pending" in succeed("check", path).stdout
    follow(succeed("check", path, "--ready", status=1), "To fix it")
    succeed("check", path, "--ready")


def test_a_dry_run_shows_the_change_and_makes_none(home):
    path = put("a.jsonl", GOOD + ORPHAN.replace(b"42", b"\xc2\x9b2J"))
    output = succeed("repair", path, "--dry-run").stdout
    assert '-{"role": "tool", "tool_call_id": "gone", "content": "\\x9b2J"}' in output
    assert b"gone" in path.read_bytes()
    assert os.listdir(home) == []


def test_a_dry_run_shows_bytes_that_are_not_text():
    path = put("a.jsonl", GOOD + TORN + b"\xc3")
    assert "\\xc3" in succeed("repair", path, "--dry-run").stdout


def test_dropping_thinking_is_offered():
    rows = hosted().splitlines(keepends=True)
    path = put(
        "a.jsonl", b"".join(row for row in rows if b'"tool_use_id": "call_0_0_0"' not in row)
    )
    follow(succeed("repair", path, "--dry-run"), "To drop it")
    assert path.read_bytes().count(b"signature") == 1


def test_sessions_lists_every_host_newest_first(hosts):
    put(hosts["codex"], hosted("codex") + TORN, age=200)
    found = value("sessions")
    assert [(s["host"], s["file"]) for s in found] == [(h, str(p)) for h, p in hosts.items()]
    assert [s["health"] for s in found] == ["healthy", "broken", "healthy", "healthy"]
    assert {(s["project"], s["first_prompt"]) for s in found} == {("/srv/demo", "said-0-é🌿.")}
    ids = [line.split()[0] for line in succeed("sessions").stdout.splitlines()]
    assert [line["file"] for line in records("check", *ids, status=1)] == [s["file"] for s in found]
    assert "fits several" in succeed("check", "00000000", status=3).stderr


def test_a_hosts_own_variable_moves_its_home(hosts, home, monkeypatch):
    (home / ".codex").rename(home / "elsewhere")
    monkeypatch.setenv("CODEX_HOME", str(home / "elsewhere"))
    assert len(value("sessions", "--host", "codex")) == 1


def test_repair_of_the_last_session_says_how_to_resume(hosts):
    put(hosts["claude-code"], hosted() + TORN)
    posix = f"cd /srv/demo && claude --resume {ID}\n"
    powershell = f"cd -LiteralPath /srv/demo; if ($?) {{ claude --resume {ID} }}\n"
    assert succeed("repair", "--last").stderr.endswith(powershell if os.name == "nt" else posix)
    assert hosts["claude-code"].read_bytes() == hosted()
    assert [event["kind"] for event in value("events", "--last")] == ["finding", "repair"]


def test_a_deleted_session_comes_back_by_its_id(hosts):
    assert [line["changed"] for line in records("snapshot", "--all")] == [True] * 4
    assert [line["changed"] for line in records("snapshot", "--all")] == [False] * 4
    hosts["claude-code"].unlink()
    hosts["claude-code"].parent.joinpath("agent-1a2b.jsonl").unlink()
    hosts["claude-code"].parent.rmdir()
    assert value("recover", ID[:8])["changed"]
    assert hosts["claude-code"].read_bytes() == hosted()


def test_recover_says_what_it_costs():
    path = put("a.jsonl", GOOD)
    succeed("snapshot", path)
    put(path, GOOD + ORPHAN + chat("More"))
    succeed("snapshot", path, status=1)
    planned = succeed("recover", path, "--dry-run").stdout
    assert "would lose 2 messages. A repair would keep 1 of them." in planned
    recovered = succeed("recover", path)
    assert path.read_bytes() == GOOD
    assert not value("recover", path)["changed"]
    follow(recovered, "To undo")
    assert path.read_bytes() == GOOD + ORPHAN + chat("More")


def test_a_refusal_and_an_emptied_file_lead_to_recover():
    path = put("a.jsonl", refused(claude_row(hosted(), "user", "Go on")))
    assert "--before-error" in succeed("repair", path, status=3).stderr
    for _ in range(2):
        follow(succeed("check", path, status=1), "To fix it")
        assert path.read_bytes() == hosted()
        put(path, b"")


def test_a_file_that_was_cut_short_leads_to_its_checkpoint():
    succeed("snapshot", path := put("a.jsonl", GOOD))
    put(path, GOOD[:-9])
    follow(succeed("check", path, status=1), "To fix it")
    assert path.read_bytes() == GOOD


def test_a_home_that_is_out_of_reach_matters_only_to_saving_sessions(home, monkeypatch):
    link_or_skip(home / "loop", "loop")  # Unlike a permission, this keeps root out too.
    monkeypatch.setenv("HOME", str(home / "loop"))
    assert invoke("save", ID, "start", input="{}").exit_code == 0
    succeed("check", put("a.jsonl", GOOD + TORN), status=1)
    assert value("events") == value("sessions") == []
    succeed("repair", "a.jsonl", status=3)
    assert Path("a.jsonl").read_bytes() == GOOD + TORN


def test_an_agent_wins_over_a_file_of_its_name():
    messages = [json.loads(line) for line in (GOOD + ORPHAN).splitlines()]
    agent = Store().agent("notes")
    agent.save("one", {"messages": messages[:2]})
    agent.save("two", {"messages": messages})
    put("notes", GOOD)
    succeed("check", "./notes")
    follow(follow(succeed("check", "notes", status=1), "To fix it"), "To undo")
    assert value("recover", "notes")["checkpoint"]["step"] == "one"
    succeed("check", "notes")


def test_events_joins_both_stores():
    agent = Store().agent("worker")
    agent.save("one")
    agent.save("two")
    path = put("a.jsonl", GOOD)
    SessionManager(path).reset()
    agent.restore("one")
    found = [(event["kind"], event["agent"], event["checkpoint"]) for event in value("events")]
    assert found == [("reset", str(path.resolve()), 2), ("restore", "worker", 1)]
    assert len(value("events", "a.jsonl")) == len(value("events", "--kind", "restore")) == 1
    assert "Did you mean 'worker'" in succeed("events", "wroker", status=3).stderr


@pytest.mark.parametrize("command", ["check", "repair", "snapshot", "recover", "reset"])
def test_bad_targets_are_explained_and_create_nothing(command, home):
    succeed(command, status=2)
    succeed(command, "a.jsonl", "--last", status=2)
    assert ".claude" in succeed(command, "--last", status=3).stderr
    assert "There is no file" in succeed(command, "typo.jsonl", status=3).stderr
    assert os.listdir(home) == os.listdir() == []


def test_recovering_an_agent_says_what_it_costs_and_has_a_dry_run():
    good = [json.loads(line) for line in GOOD.splitlines()]
    later = [json.loads(ORPHAN), {"role": "user", "content": "More"}]
    with Store() as store:
        agent = store.agent("worker")
        agent.save("good", {"log": good})
        agent.save("bad", {"log": good + later})
    recover = ("recover", "worker", "--path", "memory.log")
    plan = value(*recover, "--dry-run")
    assert (plan["changed"], plan["messages_lost"], plan["repair_would_keep"]) == (False, 2, 1)
    assert Store().agent("worker").head.step == "bad"
    done = succeed(*recover)
    assert "lost 2 messages" in done.stdout
    assert Store().agent("worker").head.step == "good"
    follow(done, "To undo")
    follow(done, "To repair instead")
    assert Store().agent("worker").load().memory == {"log": good + later[1:]}
