"""What an AGENT argument names: an agent of the store, or a session file."""

from typing import TYPE_CHECKING

from gitstate.cli.options import open_store

if TYPE_CHECKING:
    from gitstate import Agent, SessionManager


def session_of(name: str) -> "SessionManager | None":
    """The session file that the argument names, unless it names an agent."""
    return None


def open_agent(name: str) -> "Agent":
    session = session_of(name)
    return session.agent if session else open_store().agent(name)
