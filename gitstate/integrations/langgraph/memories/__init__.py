"""LangGraph's long-term memory on a gitstate store. Layout: docs/internals/langgraph.md."""
