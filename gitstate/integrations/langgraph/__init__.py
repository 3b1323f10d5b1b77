"""LangGraph's checkpointer and store on gitstate. Layout: docs/internals/langgraph.md."""

from gitstate.integrations._versions import importing

with importing("langgraph", needed_by="GitSaver", extra="langgraph"):
    import langgraph.checkpoint.base  # noqa: F401

from gitstate.integrations.langgraph.memories.store import GitStore
from gitstate.integrations.langgraph.saver import GitSaver

__all__ = ["GitSaver", "GitStore"]
