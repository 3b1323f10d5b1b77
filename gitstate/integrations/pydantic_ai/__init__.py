"""A conversation store for Pydantic AI in which every save, or every step, is a checkpoint."""

from gitstate.integrations._versions import importing

with importing("pydantic-ai-slim", needed_by="GitConversationStore", extra="pydantic-ai"):
    from pydantic_ai import conversation_store as _  # noqa: F401

from gitstate.integrations.pydantic_ai._store import GitConversationStore

__all__ = ["GitConversationStore"]
