"""Real processes. Each agent is a shell script, whose $n is the number of its start."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gitstate import SessionManager
from gitstate.sessions import remedies
from tests.sessions.samples import GOOD, ORPHAN, TORN, chat, put, wait_for
from tests.support import invoke, needs_signals

pytestmark = needs_signals

MORE = chat("More")
GITSTATE = [sys.executable, "-m", "gitstate"]
QUICK = ["--backoff", "0", "--interval", "0.02", "--grace", "0.1"]
COUNTED = "echo >> starts; n=$(($(wc -l < starts))); cp chat.jsonl seen-$n 2> /dev/null\n"
WAIT = "touch ready; while :; do sleep 0.02; done"


@pytest.fixture
def session():
    for name, data in {"orphan": ORPHAN, "torn": TORN, "more": MORE}.items():
        put(name, data)
    return SessionManager(put("chat.jsonl", GOOD))


@pytest.fixture
def start():
    """Starts a command in a process group of its own, and ends what is left of that group."""
    started = []

    def start(*command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**pipes, "text": True, "start_new_session": True, **options}
        started.append(subprocess.Popen(command, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run(script, *options):
    command = ["sh", "-c", COUNTED + script]
    return [*GITSTATE, "run", "--session", "chat.jsonl", *QUICK, *options, "--", *command]


def finish(process, status=0, input=None):
    output, errors = process.communicate(input, timeout=60)
    assert process.returncode == status, errors
    return output, errors


def starts():
    return Path("starts").read_text().count("\n")


def kinds(session):
    return [event.kind for event in session.store.events()]


def is_alive(pid):
    import psutil

    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("remedy", "seen", "event"),
    [("repair", GOOD + MORE, "repair"), ("recover", GOOD, "rollback"), ("reset", None, "reset")],
    ids=["repair", "recover", "reset"],
)
def test_an_agent_that_corrupts_its_file_and_dies_comes_back(session, start, remedy, seen, event):
    script = "[ $n = 2 ] && exit; cat orphan more torn > all; cat all >> chat.jsonl; kill -9 $$"
    finish(start(*run(script, "--on-corrupt", remedy, "--grace", "1m")))
    assert (Path("seen-2").read_bytes() if Path("seen-2").exists() else None) == seen
    assert GOOD + ORPHAN + MORE + TORN in map(session.read, session.agent.log(all=True))
    assert kinds(session)[-2:] == [event, "restart"]
    assert "SIGKILL" in list(session.store.events())[-1].cause


def test_a_live_agent_is_saved_and_then_stopped_when_its_file_stays_corrupt(session, start):
    script = f"""[ $n = 2 ] && exit
        cat more >> chat.jsonl; read go
        trap '' TERM; sleep 600 & echo $! > helper; cat orphan >> chat.jsonl; {WAIT}"""
    process = start(*run(script, "--on-corrupt", "recover", "--stop-timeout", "0.1"))
    wait_for(lambda: session.agent.head and session.read() == GOOD + MORE)
    assert "its session is broken" in finish(process, input="\n")[1]
    assert Path("seen-2").read_bytes() == GOOD + MORE
    assert not is_alive(int(Path("helper").read_text()))


def test_a_record_that_is_still_growing_is_not_corruption(session, monkeypatch):
    from gitstate.sessions import watching

    clock = [0.0]
    monkeypatch.setattr(watching.time, "monotonic", lambda: clock[0])
    watch = watching.Watch(session, 100, pytest.fail)
    for length in range(1, 5):
        put(session.path, GOOD + TORN[: 10 + length])
        clock[0] += 1000
        assert watch.lasting_damage() is None
    if sys.platform == "linux":
        with session.path.open("ab"):
            clock[0] += 1000
            assert watch.lasting_damage() is None
    clock[0] += 1000
    assert watch.lasting_damage().errors[0].code == "truncated-line"


@pytest.mark.parametrize("cut", [0, len(GOOD) - 9])
def test_a_file_that_was_cut_short_gets_its_history_back(session, start, cut):
    put("cut", GOOD[:cut])
    finish(start(*run("[ $n = 2 ] && exit; mv cut chat.jsonl; exit 1")))
    assert Path("seen-2").read_bytes() == GOOD


def test_restarts_back_off_up_to_a_limit_and_spare_an_unrecognised_file(session, start):
    put(session.path, b"my own format")
    command = run("exit 7", "--max-restarts", "3", "--backoff", "0.01", "--on-corrupt", "reset")
    errors = finish(start(*command), status=7)[1]
    waits = [line.split()[-2] for line in errors.splitlines() if "restart " in line]
    assert (starts(), waits) == (4, ["0.01", "0.02", "0.04"])
    assert kinds(session) == ["restart"] * 3 + ["failure"]
    assert session.path.read_bytes() == session.read() == b"my own format"


def test_a_clean_exit_ends_it_and_streams_and_words_pass_through(session, start):
    session.path.unlink()
    script = 'cat; echo "$0 $1"; cp more chat.jsonl'
    output = finish(start(*run(script), "$(id); *", "--help"), input="typed\n")
    assert output == ("typed\n$(id); * --help\n", "")
    assert (starts(), session.read()) == (1, MORE)


def test_an_agent_is_not_started_on_a_file_that_cannot_be_mended(session, start):
    put(session.path, GOOD + ORPHAN)
    errors = finish(start(*run("", "--on-corrupt", "recover")), status=3)[1]
    assert "no good checkpoint" in errors
    assert not Path("starts").exists()


def test_signals_pass_through_and_cause_no_restart(session, start):
    process = start(*run(f"trap 'touch poked' USR1; trap 'exit 5' TERM; {WAIT}"))
    wait_for(Path("ready").exists)
    process.send_signal(signal.SIGUSR1)
    wait_for(Path("poked").exists)
    process.terminate()
    finish(process, status=5)
    assert starts() == 1


def test_a_signal_during_the_back_off_ends_it(session, start):
    process = start(*run("exit 1", "--backoff", "10m"))
    assert any("restart 1" in line for line in process.stderr)
    process.terminate()
    finish(process, status=128 + signal.SIGTERM)


def test_the_agent_has_the_terminal_and_gets_one_interrupt(session, start):
    import fcntl
    import termios

    agent = """if True:
        import os, signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
        print("read", input(), os.isatty(1), flush=True)
        while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
            print("interrupted", flush=True)
        print("done")
        sys.exit(1)
    """

    def as_a_shell_would():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    ours, theirs = os.openpty()
    process = start(
        *(*GITSTATE, "run", "--session", "chat.jsonl", "--", sys.executable, "-c", agent),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        preexec_fn=as_a_shell_would,
    )
    screen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    os.write(ours, b"typed\n")
    wait_for(lambda: shows(b"read typed True"))
    # Held back, so that a second interrupt could not merge with the first.
    process.send_signal(signal.SIGSTOP)
    os.write(ours, b"\x03")
    wait_for(lambda: shows(b"interrupted"))
    process.send_signal(signal.SIGUSR1)
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: shows(b"done"))
    assert (process.wait(60), screen.count(b"interrupted")) == (1, 1)
    os.close(ours)
    os.close(theirs)


def test_it_works_as_a_containers_first_process(session, start):
    import psutil

    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.call([*container, "true"]):
        pytest.skip("process namespaces are not allowed here")
    script = f"""[ $n = 1 ] && cat torn >> chat.jsonl && exit 1
        [ $PPID = 1 ] || exit 0
        (sleep 0.05 & echo $! > orphaned)
        while [ -e /proc/$(cat orphaned) ]; do sleep 0.02; done; {WAIT}"""
    process = start(*container, *run(script))
    wait_for(Path("ready").exists)
    psutil.Process(process.pid).children()[0].terminate()
    finish(process, status=128 + signal.SIGTERM)
    assert (starts(), Path("seen-2").read_bytes()) == (2, GOOD)


def revive(*options):
    command = ["sh", "-c", COUNTED + 'echo "back with $0"', "$(id)"]
    return [*GITSTATE, "revive", "--session", "chat.jsonl", "--json", *options, "--", *command]


def revived(session, plan):
    wait_for(lambda: {"exit", "failure"} & set(kinds(session)))
    return Path(json.loads(plan)["log"]).read_text()


def test_an_agent_that_is_killed_with_its_group_is_revived(session, start):
    # The revival can't begin until the caller is dead, since the caller ignores SIGTERM.
    script = """trap '' TERM; cat torn >> chat.jsonl
        "$0" -m gitstate revive --stop $$ --stop-timeout 1m "$@" > plan; kill -9 0"""
    process = start("sh", "-c", script, sys.executable, *revive("--after", "0.1s")[4:])
    finish(process, status=-signal.SIGKILL)
    assert revived(session, Path("plan").read_text()).count("back with $(id)\n") == 1
    assert (starts(), Path("seen-1").read_bytes()) == (1, GOOD)
    assert {"revive", "repair", "restart", "exit"} <= set(kinds(session))


def test_revive_stops_only_the_process_given_and_can_reset(session, start):
    agent, namesake = start("sleep", "600"), start("sleep", "600")
    plan = finish(start(*revive("--after", "0", "--stop", str(agent.pid), "--reset")))[0]
    assert "back with" in revived(session, plan)
    assert (agent.wait(60), namesake.poll()) == (-signal.SIGTERM, None)
    assert not Path("seen-1").exists()
    assert session.read("HEAD~1") == GOOD


def test_revive_spares_a_later_process_with_the_same_id(session, start):
    import psutil

    from gitstate.sessions.reviving import Order, _execute

    later = start("sleep", "600")
    earlier = psutil.Process(later.pid).create_time() - 0.01
    where = str(session.path), str(session.store.path)
    _execute(Order(*where, ["touch", "back"], 0, "repair", False, later.pid, 0, earlier))
    assert Path("back").exists()
    assert later.poll() is None


def test_revive_returns_at_once_and_warns_in_a_container(session, start, monkeypatch):
    monkeypatch.setenv("container", "podman")
    plan, errors = finish(start(*revive("--after", "10m")))
    os.kill(json.loads(plan)["pid"], signal.SIGTERM)
    assert "gitstate run --session" in errors
    assert not Path("starts").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "--", "python agent.py"], 3, "separate words"),
        (["revive", "--", "no-such-program"], 3, "no such executable"),
        (["revive", "--after", "soon", "--", "true"], 2, "not a length of time"),
        (["revive", "--stop", "0", "--", "true"], 2, "--stop"),
        (["revive", "--stop", "2147483647", "--", "true"], 3, "no process"),
        (["run"], 2, "Missing argument"),
    ],
)
def test_what_cannot_work_is_refused_at_once(session, arguments, status, message):
    result = invoke(arguments[0], "--session", "chat.jsonl", *arguments[1:])
    assert (result.exit_code, message in result.stderr) == (status, True)
    assert kinds(session) == []


UNKNOWN = b'{"event": "tool.finished", "output": "real work"}\n'


@pytest.mark.parametrize("remedy", ["repair", "recover", "reset"])
@pytest.mark.parametrize("content", [UNKNOWN, UNKNOWN + TORN])
def test_a_file_that_is_no_longer_recognised_is_saved_and_left(session, remedy, content):
    session.checkpoint()
    put(session.path, content)
    session.snapshot(check=False)  # As `revive` does first.
    remedies.make_usable(session, remedy, pytest.fail)
    assert session.path.read_bytes() == session.read() == content


@pytest.mark.parametrize("content", [b"", b"\0" * 50, GOOD[:9], b"Segmentation fault\n"])
def test_a_recognised_file_that_is_cut_or_overwritten_is_rolled_back(session, content):
    session.checkpoint()
    put(session.path, content)
    session.snapshot(check=False)
    remedies.make_usable(session, "repair", [].append)
    assert session.path.read_bytes() == GOOD


def test_an_agent_whose_file_grows_out_of_a_known_format_runs_on(session, start):
    put("unknown", UNKNOWN)
    finish(start(*run("cp unknown new; mv new chat.jsonl; sleep 0.5", "--on-corrupt", "reset")))
    assert (starts(), session.path.read_bytes(), session.read()) == (1, UNKNOWN, UNKNOWN)
