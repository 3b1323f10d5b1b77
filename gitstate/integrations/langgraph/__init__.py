"""LangGraph's checkpointer on a gitstate store. docs/langgraph.md gives the stored layout."""

try:
    import langgraph.checkpoint.base  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "GitSaver needs LangGraph. Install it with `pip install langgraph`, or install "
        "gitstate-ai with its `langgraph` extra.",
        name=error.name,
    ) from error

from gitstate.integrations.langgraph.saver import GitSaver

__all__ = ["GitSaver"]
