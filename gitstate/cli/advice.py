"""What the session commands tell a person to do next."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from gitstate.cli.output import command_line, note, safe

if TYPE_CHECKING:
    from gitstate import Checkpoint, SessionManager


def argument(path: Path | str) -> str:
    """A path that no command takes for an option, or for an agent's name."""
    path = os.path.abspath(path)
    inside = Path(path).is_relative_to(Path.cwd())
    return os.path.join(".", os.path.relpath(path)) if inside else path


def restore_line(session: "SessionManager", saved: "Checkpoint") -> str:
    return command_line("restore", argument(session.agent.name), f"@{saved.number}")


def note_how_to_resume(session: "SessionManager") -> None:
    from gitstate.sessions import hosts
    from gitstate.transcripts import summarize_bytes

    head = session.agent.head
    host = hosts.host_of(session.path, head.meta.get("format") if head else None)
    if host is None:
        note("If the agent is running, restart it: it keeps its own copy in memory.")
        return
    fields = {"{id}": hosts.id_of(session.path), "{path}": str(session.path)}
    resume = safe(shlex.join(fields.get(word, word) for word in host.resume))
    if host.resumes_in_project and (project := summarize_bytes(session.read()).cwd):
        resume = f"cd {safe(shlex.quote(project))} && {resume}"
    note(f"{host.title} keeps its own copy in memory. Quit it, then resume with: {resume}")
