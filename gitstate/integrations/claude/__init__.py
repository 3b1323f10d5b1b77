"""A session store for the Claude Agent SDK in which every batch of entries is a checkpoint."""

from gitstate.integrations._versions import importing

with importing("claude-agent-sdk", needed_by="GitSessionStore", extra="claude"):
    from claude_agent_sdk import fold_session_summary as _  # noqa: F401

from gitstate.integrations.claude._store import GitSessionStore

__all__ = ["GitSessionStore"]
