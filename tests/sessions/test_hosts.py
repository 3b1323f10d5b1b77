"""Where the hosts keep sessions, and where they move them."""

import json
import shlex
import sqlite3
from contextlib import closing

import pytest

from gitstate import SessionManager, Store
from tests.sessions.samples import CASES, GOOD, ID, TORN, claude_row, hosted, put
from tests.support import fsck, invoke
from tests.transcripts.histories import lines

OTHER = "00000000-0000-4000-8000-000000000001"
ROLLOUT = f"rollout-2026-01-02T03-04-05-{ID}.jsonl"


def succeed(*arguments, status=0):
    result = invoke(*arguments)
    assert result.exit_code == status, result.output
    return result


def listed(*keys):
    sessions = json.loads(succeed("sessions", "--json").stdout)
    return [tuple(session[key] for key in keys) for session in sessions]


def steps(name):
    return [found["step"] for found in json.loads(succeed("log", name, "--json").stdout)][::-1]


def compressed(data):
    return pytest.importorskip("zstandard").compress(data)


def cd(path, folder):
    moved = path.parent.parent / folder.replace("/", "-") / path.name
    data = path.read_bytes() + lines([{"type": "relocated", "relocatedCwd": folder}])
    path.unlink()
    return put(moved, data)


def test_the_history_follows_a_cd_there_and_back(home):
    first = put(home / f".claude/projects/-srv-a/{ID}.jsonl", hosted())
    SessionManager(first).snapshot("one")
    second = cd(first, "/srv/b")
    SessionManager(second).snapshot("two", check=False)
    assert steps(ID) == ["one", "two"]
    assert f"moved to {second}" in succeed("recover", first, status=3).stderr

    third = cd(second, "/srv/c")
    assert steps(third) == ["one", "two"]
    succeed("snapshot", third, "--step", "three")
    good = cd(third, "/srv/a").read_bytes()
    succeed("snapshot", first, "--step", "four")
    assert steps(ID) == ["one", "two", "three", "four"]
    first.unlink()
    succeed("recover", ID)
    assert (first.read_bytes(), second.exists(), third.exists()) == (good, False, False)
    fsck(SessionManager(first).agent.path)


def test_a_copy_does_not_take_the_history(home):
    first = put(home / f".claude/projects/-srv-a/{ID}.jsonl", hosted())
    SessionManager(first).snapshot("one")
    second = cd(first, "/srv/b")
    put(first, hosted())
    SessionManager(second).snapshot("two")
    assert (steps(first), steps(second)) == (["one"], ["two"])


def test_a_moved_session_is_resumed_in_its_last_folder(home):
    long = claude_row(hosted(), "user", "long " * 30_000)
    path = cd(cd(put(home / f".claude/projects/-srv-a/{ID}.jsonl", long), "/srv/b"), "/srv/c")
    decoy = {"type": "progress", "data": {"type": "relocated", "relocatedCwd": "/srv/decoy"}}
    put(path, path.read_bytes() + lines([decoy]) + TORN)
    assert listed("project") == [("/srv/c",)]
    assert "/srv/c" in succeed("repair", ID).stderr.splitlines()[-1]


def test_a_reverted_thread_has_one_id_which_means_its_latest_file(home):
    put(home / ".codex/sessions/2026/01/02" / ROLLOUT, hosted("codex"), age=10)
    name = f"rollout-2026-01-03T03-04-05-{ID}_{OTHER}.jsonl"
    latest = put(home / ".codex/sessions/2026/01/03" / name, hosted("codex") + TORN)
    assert listed("id") == [(ID,), (ID,)]
    for id in (ID, ID[:8], OTHER):
        assert str(latest) in succeed("check", id, status=1).stdout
    assert succeed("repair", ID).stderr.endswith(f"codex resume {ID}\n")


def test_a_rollout_is_followed_into_the_archive_and_when_compressed(home):
    live = put(home / ".codex/sessions/2026/01/02" / ROLLOUT, hosted("codex"))
    succeed("snapshot", ID, "--step", "live")
    live.unlink()
    archived = put(home / ".codex/archived_sessions" / ROLLOUT, hosted("codex") + TORN)
    assert f"codex unarchive {ID}" in succeed("recover", ID).stderr
    assert archived.read_bytes() == hosted("codex")

    archived.unlink()
    packed = put(f"{archived}.zst", data := compressed(hosted("codex") + TORN))
    assert (listed("id", "health"), steps(ID)) == ([(ID, "broken")], ["live"])
    assert "To fix it" not in succeed("check", home / ".codex", status=1).stdout
    assert "only reads it" in succeed("repair", ID, status=3).stderr
    assert packed.read_bytes() == data
    put(packed, b"not zstd")
    assert "can't be unpacked" in succeed("check", ID, status=3).stderr


def test_pis_own_folder_for_sessions_is_read_too(home, tmp_path, monkeypatch):
    put(home / f".pi/agent/sessions/--srv--/2026_{OTHER}.jsonl", hosted("pi"), age=100)
    path = put(tmp_path / "pi" / f"2026_{ID}.jsonl", hosted("pi"))
    for folder in (path.parent, home / ".pi/agent/sessions"):
        monkeypatch.setenv("PI_CODING_AGENT_SESSION_DIR", str(folder))
        assert listed("id", "host") == [(ID, "pi"), (OTHER, "pi")][folder != path.parent :]


@pytest.fixture
def database(home):
    """OpenClaw's, still open in the gateway, so that its rows are only in the write-ahead log."""
    path = home / ".openclaw/agents/a #1%/agent/openclaw-agent.sqlite"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as gateway:
        gateway.execute("PRAGMA journal_mode=WAL")
        gateway.execute(
            "CREATE TABLE transcript_events (session_id TEXT NOT NULL, seq INTEGER NOT NULL, "
            "event_json TEXT, created_at INTEGER NOT NULL, PRIMARY KEY (session_id, seq))"
        )
        broken = (CASES / "pi--broken--result-for-errored-turn.jsonl").read_bytes()
        for time, (id, data) in enumerate({"../x": GOOD, OTHER: broken, ID: hosted("pi")}.items()):
            for seq, event in reversed(list(enumerate(data.decode().splitlines()))):
                row = (id, seq, event, 1_780_000_000_000 + time)
                gateway.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?)", row)
        yield path, gateway


@pytest.mark.parametrize("has_zstd", [False, True])
def test_openclaws_database_is_listed_checked_and_imported(database, has_zstd):
    path, gateway = database
    if has_zstd:
        gateway.execute("ALTER TABLE transcript_events ADD event_zstd BLOB")
        gateway.execute(
            "UPDATE transcript_events SET event_json = NULL, event_zstd = ? "
            "WHERE seq = 1 AND session_id = ?",
            (compressed(hosted("pi").splitlines()[1]), ID),
        )
    before = list(gateway.iterdump())
    assert listed("id", "health") == [(ID, "healthy"), (OTHER, "broken")]
    checked = succeed("check", path, status=1).stdout
    assert ("orphan-result" in checked, "healthy" in checked, "To fix" in checked) == (1, 1, 0)
    succeed("import", "run", ID[:8])
    events = list(map(json.loads, hosted("pi").splitlines()))
    assert Store().agent("run").load().memory["messages"] == events
    assert str(path / OTHER) in succeed("import", "run", path, status=3).stderr

    for command in ("repair", "reset"):
        assert "only reads it" in succeed(command, OTHER, status=3).stderr
    succeed("snapshot", OTHER, status=1)
    succeed("restore", OTHER, "HEAD", "--to", "copy.jsonl")
    succeed("repair", "copy.jsonl")
    assert list(gateway.iterdump()) == before


def test_what_openclaw_keeps_in_another_way_is_named(database):
    path, gateway = database
    table = "session_transcript_cold_archives"
    gateway.execute(f"CREATE TABLE {table} (session_id, archived_at, archive_bytes)")
    gateway.execute(f"INSERT INTO {table} VALUES ('old.1', 5, 5)")
    assert listed("id", "health")[-1] == ("old.1", "unreadable")
    assert "cold storage" in succeed("check", "old.1", status=3).stderr
    gateway.execute("DROP TABLE transcript_events")
    assert f"Skipped: {path}" in succeed("sessions").stderr


def test_in_a_folder_a_file_is_empty_unless_it_had_messages(tmp_path):
    put(tmp_path / "a.jsonl", GOOD)
    empty = put(tmp_path / "b.jsonl", b"")
    assert succeed("check", tmp_path).stdout.endswith(f"{empty}: empty\n")
    assert json.loads(succeed("check", tmp_path, "--json").stdout.splitlines()[1])["ok"]
    SessionManager(put(empty, GOOD)).checkpoint()
    put(empty, b"")
    assert "recover" in succeed("check", tmp_path, status=1).stdout


@pytest.mark.parametrize("bad", [TORN, TORN + b"\n" + GOOD, b"\0\0\n" + GOOD, b"\xff\n" + GOOD])
def test_an_import_names_the_repair_that_helps(bad):
    put("-a b.jsonl", GOOD + bad)
    refusal = succeed("import", "run", "./-a b.jsonl", status=3).stderr
    succeed(*shlex.split(refusal.partition(": gitstate ")[2].replace("\\", "/")))
    succeed("import", "run", "./-a b.jsonl")


def test_an_import_names_no_repair_that_would_refuse():
    put("events.jsonl", b'{"event": 1}\n' + TORN)
    assert "repair" not in succeed("import", "run", "events.jsonl", status=3).stderr
