import errno
import json
import os
import random
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psutil
import pytest

from gitstate import (
    ConflictError,
    CorruptedSessionError,
    InvalidInputError,
    NotFoundError,
    SessionManager,
    StorageError,
    Store,
    transcripts,
)
from gitstate.sessions.processes import writer_of
from tests.sessions.samples import (
    CASES,
    GOOD,
    MANIFEST,
    ORPHAN,
    TORN,
    chat,
    claude_row,
    hosted,
    put,
    refused,
)
from tests.support import DATA, HAS_MODES, fsck, link_or_skip, needs_data, needs_signals

pytestmark = pytest.mark.folder


@pytest.fixture
def session(tmp_path, store):
    return SessionManager(put(tmp_path / "work" / "chat.jsonl", GOOD), store)


def kinds(session):
    return [event.kind for event in session.store.events()]


def test_every_version_comes_back_byte_for_byte(session):
    rng, data, saved = random.Random(1), b"", {}
    pieces = [GOOD, "é🌿".encode() * 9000, b"\xf0\x9f", b"\x8c\xbf", b"\r\n\0", b"\xed\xa0\x80"]
    for _ in range(60):
        cut = rng.choice([len(data)] * 4 + [0, rng.randint(0, len(data))])
        data = data[:cut] + rng.choice(pieces)
        put(session.path, data)
        fresh = SessionManager(session.path, session.store.path)
        saved[fresh.snapshot(check=False).number] = data
    assert {number: session.read(number) for number in saved} == saved
    for number in list(saved)[::15]:
        assert session.restore(number).number == number
        assert session.path.read_bytes() == saved[number]
    fsck(session.agent.path)


def test_an_unchanged_file_makes_no_checkpoint(session):
    first = session.snapshot()
    assert session.snapshot() == session.checkpoint() == first
    assert session.snapshot("named", force=True).number == 2


def test_an_edit_that_keeps_the_length_and_time_is_seen(session):
    session.snapshot()
    before = session.path.stat()
    session.path.write_bytes(GOOD.replace(b"Hello", b"Jello"))
    os.utime(session.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert b"Jello" in session.read(session.snapshot())


def test_growth_costs_only_the_growth(session):
    def stored():
        session.store.close()
        return sum(p.stat().st_size for p in session.agent.path.rglob("*") if p.is_file())

    large = chat(*(random.Random(n).randbytes(2000).hex() for n in range(500)))
    put(session.path, large)
    session.snapshot()
    before = stored()
    put(session.path, large + GOOD)
    assert session.read(session.snapshot()) == large + GOOD
    assert stored() - before < len(large) / 20


def test_an_unchecked_snapshot_loads_no_checker(session):
    code = (
        "import sys, gitstate; gitstate.SessionManager(*sys.argv[1:]).snapshot(check=False);"
        "print({'gitstate.transcripts', 'psutil', 'click'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, session.path, session.store.path]
    assert subprocess.check_output(command, text=True) == "set()\n"
    assert session.read() == GOOD


def test_racing_snapshots_never_store_a_part_twice(session):
    def grow_and_save(n):
        with session.path.open("ab") as file:
            file.write(chat(f"q{n}", f"a{n}"))
        SessionManager(session.path, session.store.path).snapshot(check=False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(grow_and_save, range(24)))
    final = session.path.read_bytes()
    assert session.read() == final
    assert all(final.startswith(session.read(found)) for found in session.agent.log())


def test_the_default_store_is_the_users_and_then_the_variables(home, tmp_path, monkeypatch):
    assert SessionManager("a.jsonl").store.path.is_relative_to(home)
    monkeypatch.setenv("GITSTATE_DIR", str(tmp_path))
    assert SessionManager("a.jsonl").store.path == tmp_path
    assert list(home.iterdir()) == []


def test_a_user_with_no_home_gets_the_projects_store(monkeypatch):
    pytest.importorskip("pwd", reason="Windows has no user database to be missing from")
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert SessionManager("a.jsonl").store.path == Path.cwd() / ".gitstate"


def test_checkpoint_takes_only_a_healthy_file(session, capfd):
    assert (session.validate_history(), session.history_corrupted()) == (True, False)
    put(session.path, GOOD + ORPHAN)
    assert (session.validate_history(), session.history_corrupted()) == (False, True)
    assert (session.checkpoint(), session.checkpoint(), session.agent.head) == (None, None, None)
    assert kinds(session) == ["finding"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("case", MANIFEST, ids=lambda case: case["file"])
def test_a_repair_is_a_commit_that_a_restore_undoes(case, tmp_path, store):
    original = (CASES / case["file"]).read_bytes()
    session = SessionManager(put(tmp_path / case["file"], original), store)
    session.path.chmod(0o640)
    repair = session.repair()
    if case["verdict"] == "healthy":
        assert (repair.changes, session.agent.head) == ((), None)
    else:
        assert session.validate_history()
        assert session.path.read_bytes() == session.read() == repair.data != original
        session.restore(repair.saved)
    assert session.path.read_bytes() == original
    if HAS_MODES:
        assert session.path.stat().st_mode & 0o777 == 0o640


@needs_data
def test_real_sessions_are_healthy_and_come_back(tmp_path, store):
    for source in (DATA / "transcripts").iterdir():
        session = SessionManager(put(tmp_path / source.name, source.read_bytes()), store)
        assert session.validate_history()
        session.checkpoint()
        session.path.unlink()
        session.recover()
        assert session.path.read_bytes() == source.read_bytes()


def test_a_link_stays_a_link(session, tmp_path):
    put(session.path, GOOD + TORN)
    link = tmp_path / "current.jsonl"
    link_or_skip(link, session.path)
    SessionManager(link, session.store).repair()
    assert link.is_symlink()
    assert session.path.read_bytes() == session.read() == GOOD


def test_a_file_that_changes_during_a_repair_is_left(session, monkeypatch):
    repair_bytes = transcripts.repair_bytes

    def slow(data, **options):
        put(session.path, GOOD + TORN + b'ent": "late"}\n')
        return repair_bytes(data, **options)

    put(session.path, GOOD + TORN)
    monkeypatch.setattr(transcripts, "repair_bytes", slow)
    with pytest.raises(ConflictError, match="changed after it was read"):
        session.repair()
    assert b"late" in session.path.read_bytes()
    assert os.listdir(session.path.parent) == ["chat.jsonl"]


def test_a_write_in_the_instant_of_replacement_is_kept(session, monkeypatch):
    replace = os.replace

    def raced(source, target):
        if Path(target) == session.path:
            put(session.path, GOOD + ORPHAN + GOOD)
        replace(source, target)

    put(session.path, GOOD + ORPHAN)
    monkeypatch.setattr(os, "replace", raced)
    with pytest.raises(ConflictError, match="newest checkpoint"):
        session.repair()
    assert session.read() == GOOD + ORPHAN + GOOD


@contextmanager
def held_open(path, mode):
    """Another process holds the file."""
    code = "import sys; f = open(*sys.argv[1:]); print(flush=True); sys.stdin.read(); f.close()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, path, mode], **pipes) as host:
        host.stdout.readline()
        yield host


@pytest.fixture(params=["native", "no mode"])
def listing(request, monkeypatch):
    """Also as psutil lists open files on macOS: a path and a descriptor, and no mode."""
    if request.param == "no mode":
        if sys.platform != "linux":
            pytest.skip("stands in for macOS on Linux")
        real, file = psutil.Process.open_files, namedtuple("popenfile", "path fd")
        monkeypatch.setattr(psutil.Process, "open_files", lambda p: [file(*f[:2]) for f in real(p)])
    return "no mode" if sys.platform == "darwin" else request.param


def test_a_file_that_a_process_holds_open_is_left(tmp_path, store, listing):
    session = SessionManager(put(tmp_path / "é 漢" / "chat.jsonl", GOOD), store)
    good = session.checkpoint()
    put(session.path, GOOD + ORPHAN)
    with held_open(session.path, "ab") as host:
        who = "another program" if sys.platform == "win32" else f"process {host.pid}"
        for action in (
            session.repair,
            session.recover,
            session.reset,
            lambda: session.restore(good),
        ):
            with pytest.raises(ConflictError, match=f"is open in {who}"):
                action()
    assert session.path.read_bytes() == GOOD + ORPHAN
    assert session.repair().data == GOOD


def test_a_reader_is_a_writer_only_where_the_mode_is_unknown(session, tmp_path, listing):
    with held_open(put(tmp_path / "chat.jsonl", GOOD), "ab"):
        assert writer_of(session.path) is None
    with held_open(session.path, "rb"):
        assert bool(writer_of(session.path)) == (listing == "no mode")


def test_a_full_disk_leaves_the_file_whole(session, monkeypatch):
    def full(descriptor, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    put(session.path, GOOD + TORN)
    monkeypatch.setattr("gitstate._util.files.flush", full)
    with pytest.raises(StorageError, match="Free some space"):
        session.repair()
    assert session.path.read_bytes() == GOOD + TORN
    assert os.listdir(session.path.parent) == ["chat.jsonl"]


@needs_signals
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("action", ["repair", "recover", "reset"])
def test_a_kill_at_any_change_to_the_disk_loses_nothing(action, tmp_path):
    damaged = GOOD + ORPHAN + chat("More")
    results = {"repair": GOOD + chat("More"), "recover": GOOD, "reset": None}

    def die_at(n):
        changes = count()

        def hook(event, arguments):
            if event in ("os.rename", "os.remove", "os.utime") and next(changes) == n:
                os._exit(9)

        sys.addaudithook(hook)

    for n in count():
        path, store = put(tmp_path / f"{n}.jsonl", GOOD), Store(tmp_path / "store", durable=False)
        SessionManager(path, store).snapshot()
        put(path, damaged)
        if not (pid := os.fork()):
            try:
                die_at(n)
                getattr(SessionManager(path, store), action)()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        session = SessionManager(path, store.path)
        now = path.read_bytes() if path.exists() else None
        assert now in (damaged, results[action])
        assert damaged in [now, *map(session.read, session.agent.log(all=True))]
        if status != 9:
            break
    assert (status, now) == (0, results[action])
    assert n > 3


def test_a_hash_that_lies_is_not_trusted_with_the_only_copy(session):
    session.agent.save("edited", {"content": "other"}, meta=session.snapshot().meta)
    assert session.read(session.reset()) == GOOD


def test_restore_saves_the_present_and_reads_its_ref_first(session):
    session.snapshot()
    put(session.path, GOOD + GOOD)
    session.snapshot()
    put(session.path, b"unsaved")
    assert session.restore("HEAD~1").number == 1
    assert session.path.read_bytes() == GOOD
    session.restore(3)
    assert session.path.read_bytes() == b"unsaved"


def test_restore_to_another_path_saves_what_was_there(session, tmp_path):
    first = session.snapshot()
    put(session.path, GOOD + GOOD)
    head = session.snapshot()
    other = put(tmp_path / "other.txt", b"notes")
    for path in (other, tmp_path / "new" / "folder" / "chat.jsonl"):
        assert session.restore(first, to=path) == first
        assert path.read_bytes() == GOOD
    assert SessionManager(other, session.store).read("before-restore") == b"notes"
    assert (session.agent.head, session.path.read_bytes()) == (head, GOOD + GOOD)


def test_recover_judges_unchecked_snapshots_and_counts_the_loss(session):
    assert session.recover() is None
    for data in (GOOD, GOOD + ORPHAN):
        put(session.path, data)
        session.snapshot(check=False)
    damaged = GOOD + ORPHAN + chat("Still there?", "Yes")
    put(session.path, damaged)
    plan = session.recover(dry_run=True)
    assert (plan.checkpoint.number, plan.messages_lost, plan.repair_would_keep) == (1, 3, 2)
    assert session.path.read_bytes() == damaged
    recovery = session.recover()
    assert (session.path.read_bytes(), session.read(recovery.saved)) == (GOOD, damaged)
    assert {"finding", "rollback"} <= set(kinds(session))


def test_the_loss_is_counted_by_content_after_a_trim(session):
    put(session.path, chat(*"abcdef"))
    session.snapshot()
    put(session.path, ORPHAN + chat(*"efgh"))
    recovery = session.recover()
    assert (recovery.messages_lost, recovery.repair_would_keep) == (3, 2)


@pytest.mark.parametrize("ruin", [None, b"", b"\0" * 99])
@pytest.mark.parametrize("check", [True, False])
def test_a_missing_or_ruined_conversation_is_corrupted(session, ruin, check):
    session.path.chmod(0o640)
    session.snapshot(check=check)
    if ruin is None:
        session.path.unlink()
    else:
        put(session.path, ruin)
        session.snapshot(check=check)
    assert session.history_corrupted()
    session.recover()
    assert session.path.read_bytes() == GOOD
    if HAS_MODES:
        assert session.path.stat().st_mode & 0o777 == 0o640


def test_recover_never_crosses_a_reset(session):
    saved = session.reset()
    assert not session.path.exists()
    assert not session.history_corrupted()
    with pytest.raises(NotFoundError, match="It was reset"):
        session.recover()
    put(session.path, chat("New") + ORPHAN)
    with pytest.raises(CorruptedSessionError, match="no good checkpoint since its reset"):
        session.recover()
    session.restore(saved)
    assert session.path.read_bytes() == GOOD


@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_before_error_leaves_out_the_refused_request(session, has_checkpoints):
    answered = hosted()
    asked = claude_row(answered, "user", "Look at this")
    stuck = refused(claude_row(refused(asked), "user", "Hello?"))
    for data in (answered, asked) if has_checkpoints else ():
        put(session.path, data)
        session.snapshot()
    put(session.path, stuck)
    if has_checkpoints:
        assert session.recover(dry_run=True).checkpoint.number == 2
    recovery = session.recover(before_error=True)
    assert session.path.read_bytes() == session.read(recovery.checkpoint) == answered
    assert (recovery.messages_lost, session.read(recovery.saved)) == (2, stuck)


def test_an_unrecognised_file_is_saved_and_never_mended(session):
    put(session.path, b"step = 1\n")
    assert session.checkpoint().number == 1
    assert (session.validate_history(), session.history_corrupted()) == (False, False)
    with pytest.raises(CorruptedSessionError, match="not recognised"):
        session.repair()
    with pytest.raises(InvalidInputError, match="validator"):
        session.recover()
    session.path.unlink()
    session.recover()
    assert session.path.read_bytes() == b"step = 1\n"


def test_a_validator_judges_what_the_rules_cannot(session):
    session = SessionManager(put(session.path, b'{"step": 1}'), session.store, json.loads)
    assert session.validate_history()
    session.checkpoint()
    put(session.path, b'{"step": ')
    assert (session.history_corrupted(), session.checkpoint()) == (True, None)
    assert session.recover().messages_lost is None
    assert session.path.read_bytes() == b'{"step": 1}'


def test_a_repair_that_the_validator_refuses_is_not_made(session):
    session.validator = lambda data: b"Hello" not in data
    put(session.path, GOOD + TORN)
    with pytest.raises(CorruptedSessionError, match="validator refused"):
        session.repair()
    assert session.path.read_bytes() == GOOD + TORN


def test_what_is_no_file_is_refused(tmp_path, store):
    errors = {"": "a folder", "typo": "no file"}
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        errors["pipe"] = "not a regular file"
    for name, error in errors.items():
        with pytest.raises((InvalidInputError, NotFoundError), match=error):
            SessionManager(tmp_path / name, store).snapshot()
    assert not store.path.exists()


@pytest.mark.parametrize("padding", [0, 100_000])
@pytest.mark.parametrize("secret", ["hunter2-key", "a-much-longer-hunter2-key"])
@pytest.mark.parametrize("growth", [b"", GOOD])
def test_a_snapshot_after_a_purge_is_still_byte_for_byte(session, padding, secret, growth):
    data = chat(secret, "x" * padding or "y")
    put(session.path, data)
    session.snapshot()
    session.agent.purge(secret)
    assert secret.encode() not in session.read()
    put(session.path, data + growth)
    assert session.read(session.snapshot()) == data + growth


@pytest.mark.parametrize("format", ["pi", "codex"])
def test_a_lost_header_comes_back_from_a_checkpoint_of_the_same_conversation(session, format):
    whole = hosted(format)
    put(session.path, whole)
    session.snapshot()
    put(session.path, whole.partition(b"\n")[2])
    session.snapshot()
    assert session.repair().data == whole

    another = whole.partition(b"\n")[2].replace(b"2026", b"2027")
    put(session.path, another)
    assert b'"s1"' not in session.repair().data


def test_a_recovery_and_a_restore_are_one_event_each(session):
    good = session.checkpoint()
    put(session.path, GOOD + TORN)
    session.recover()
    assert kinds(session) == ["finding", "rollback"]
    assert session.agent.head == good
    session.path.unlink()
    session.restore("HEAD")
    assert kinds(session) == ["finding", "rollback", "restore"]
