"""A session store for the Claude Agent SDK in which every batch of entries is a checkpoint."""

try:
    from claude_agent_sdk import fold_session_summary as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "GitSessionStore needs the Claude Agent SDK. Install it with "
        "`pip install -U claude-agent-sdk`, or install gitstate-ai with its `claude` extra."
    ) from error

from gitstate.integrations.claude._store import GitSessionStore

__all__ = ["GitSessionStore"]
