"""LangGraph's checkpointer on a gitstate store. docs/langgraph.md gives the stored layout."""

from gitstate.integrations._versions import importing

with importing("langgraph", needed_by="GitSaver", extra="langgraph"):
    import langgraph.checkpoint.base  # noqa: F401

from gitstate.integrations.langgraph.saver import GitSaver

__all__ = ["GitSaver"]
