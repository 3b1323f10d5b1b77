"""Snapshots Claude Code's transcript after each turn, before a compaction and at the end.

A subagent's transcript is a file of its own, and is saved when the subagent stops.

Claude Code writes the event to standard input. It shows a hook's output to the model and takes
exit status 2 as a veto, so this prints nothing and exits 0. Failures go to `gitstate events`.
The one optional argument is the store.
"""

import json
import os
import sys
from contextlib import suppress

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


def snapshot(store: Store) -> None:
    session = None
    try:
        event, path = read_event()
        session = SessionManager(path, store)
        may_have_none = event in ("SessionEnd", "SubagentStop")
        if may_have_none and not os.path.lexists(path) and not session.agent.head:
            return  # It ended before its first message was written.
        # Forced, so that the name `before-compact` exists even if the last turn saved it all.
        session.snapshot(STEPS.get(event, "snapshot"), check=False, force=event == "PreCompact")
    except Exception as error:
        reason = str(error) if isinstance(error, GitStateError | ValueError) else repr(error)
        agent = session.agent.name if session else None
        store.record_event("hook-failed", f"the claude-code hook failed: {reason}", agent)


def read_event() -> tuple[str, str]:
    try:
        payload = json.loads(sys.stdin.buffer.read().decode(errors="surrogateescape"))
    except ValueError as error:
        raise ValueError(f"its input is not JSON ({error}).") from None
    fields = payload if isinstance(payload, dict) else {}
    event = str(fields.get("hook_event_name"))
    key = "agent_transcript_path" if event == "SubagentStop" else "transcript_path"
    if not isinstance(path := fields.get(key), str):
        raise ValueError(f"its input has no {key}.")
    return event, path


if __name__ == "__main__":
    with suppress(BaseException):
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        # Left unclosed: closing may pack the repository, and the host should not wait for that.
        # The default store is the same for every file, so any path will do to find it.
        store = SessionManager(__file__, sys.argv[1] if sys.argv[1:] else None).store
        store.lock_timeout = LOCK_SECONDS
        snapshot(store)
