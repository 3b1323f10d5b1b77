"""LangGraph's checkpointer on a gitstate store. Layout: docs/internals/langgraph.md."""

from gitstate.integrations._versions import importing

with importing("langgraph", needed_by="GitSaver", extra="langgraph"):
    import langgraph.checkpoint.base  # noqa: F401

from gitstate.integrations.langgraph.saver import GitSaver

__all__ = ["GitSaver"]
