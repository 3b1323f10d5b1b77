"""The run that a debugging command asks about."""

import os
from typing import TYPE_CHECKING

from gitstate.cli.options import open_store
from gitstate.cli.output import agent_command, command_line
from gitstate.cli.targets import session_of
from gitstate.errors import AgentNotFoundError

if TYPE_CHECKING:
    from gitstate import Agent, SessionManager


def open_run(name: str) -> "Agent":
    """`open_agent`, which tells someone with a file that was never saved how to go on."""
    return run_of(name, session_of(name))


def run_of(name: str, session: "SessionManager | None") -> "Agent":
    """`open_run`, for a command that has already asked `session_of`."""
    if session is None:
        return open_store().agent(name)
    if session.agent.head is None and os.path.isfile(session.path):
        file = str(session.path)
        raise AgentNotFoundError(
            f"{file} has no checkpoints yet. Bring it in with one for each message, or save it "
            f"as it is now:\n  {command_line('import', 'my-run', file)}\n"
            f"  {agent_command('snapshot', file)}"
        )
    return session.agent
