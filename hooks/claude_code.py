"""Snapshots Claude Code's transcript after each turn, before a compaction and at the end.

A subagent's transcript is a file of its own, and is saved when the subagent stops.

Claude Code writes the event to standard input. It shows a hook's output to the model and takes
exit status 2 as a veto, so this prints nothing and exits 0. Failures go to `gitstate events`.
It takes two optional arguments: the store, and `--files` to save the project with the transcript.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from gitstate import GitStateError, SessionManager, Store

STEPS = {
    "Stop": "turn",
    "StopFailure": "failed-turn",
    "SubagentStop": "turn",
    "PreCompact": "before-compact",
    "SessionEnd": "end",
}

# Claude Code waits for this hook, and the next snapshot makes up for one that is missed.
LOCK_SECONDS = 3
# Less than the hook's timeout, so that there is still time to save the transcript alone.
FILES_SECONDS = 45


def snapshot(store: Store, with_files: bool) -> None:
    session = None
    try:
        event, path, cwd = read_event()
        session = SessionManager(path, store)
        may_have_none = event in ("SessionEnd", "SubagentStop")
        if may_have_none and not os.path.lexists(path) and not session.agent.head:
            return  # It ended before its first message was written.
        # Forced, so that the name `before-compact` exists even if the last turn saved it all.
        step, force = STEPS.get(event, "snapshot"), event == "PreCompact"
        save = partial(session.snapshot, step, check=False, force=force)
        # A subagent stops in the middle of a turn, and that turn's snapshot has its work.
        if not with_files or event == "SubagentStop":
            save()
            return
        try:
            with time_limit(FILES_SECONDS):
                save(workdir=project(cwd))
        except Exception as error:
            saved = save(meta={"stale_files": True})
            cause = f"the claude-code hook saved the transcript without the files: {reason(error)}"
            store.record_event("hook-failed", cause, session.agent.name, saved.number)
    except Exception as error:
        agent = session.agent.name if session else None
        store.record_event("hook-failed", f"the claude-code hook failed: {reason(error)}", agent)


def reason(error: Exception) -> str:
    return str(error) if isinstance(error, GitStateError | ValueError) else repr(error)


def project(cwd: object) -> str:
    """The event's `cwd` comes second, since it follows every `cd` in the agent's shell."""
    folder = os.environ.get("CLAUDE_PROJECT_DIR") or cwd
    if not (isinstance(folder, str) and os.path.isabs(folder)):
        raise ValueError("neither $CLAUDE_PROJECT_DIR nor the event's cwd is a full path.")
    return folder


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    if sys.platform == "win32":  # It has no such timer.
        yield
        return
    import signal

    def give_up(*_: object) -> None:
        raise GitStateError(f"they took over {seconds} s. List what is large in .gitstateignore.")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def read_event() -> tuple[str, str, object]:
    try:
        payload = json.loads(sys.stdin.buffer.read().decode(errors="surrogateescape"))
    except ValueError as error:
        raise ValueError(f"its input is not JSON ({error}).") from None
    fields = payload if isinstance(payload, dict) else {}
    event = str(fields.get("hook_event_name"))
    key = "agent_transcript_path" if event == "SubagentStop" else "transcript_path"
    if not isinstance(path := fields.get(key), str):
        raise ValueError(f"its input has no {key}.")
    return event, path, fields.get("cwd")


if __name__ == "__main__":
    with suppress(BaseException):
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        # Left unclosed: closing may pack the repository, and the host should not wait for that.
        # The default store is the same for every file, so any path will do to find it.
        chosen = next((word for word in sys.argv[1:] if word != "--files"), None)
        store = SessionManager(__file__, chosen).store
        store.lock_timeout = LOCK_SECONDS
        snapshot(store, "--files" in sys.argv)
