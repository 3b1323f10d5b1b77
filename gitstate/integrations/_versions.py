"""Explains a framework that is missing or too old."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

# The same as in the extras of pyproject.toml.
OLDEST = {
    "claude-agent-sdk": "0.1.72",
    "google-adk": "2.17",
    "langgraph": "1.0",
    "openai-agents": "0.25",
    "pydantic-ai-slim": "2.82",
    "strands-agents": "1.70",
}


@contextmanager
def importing(package: str, *, needed_by: str, extra: str) -> Iterator[None]:
    """Wraps the first import of a framework."""
    try:
        installed = metadata.version(package)
    except metadata.PackageNotFoundError:
        installed = None  # A frozen application has the code without its metadata.
    if installed and _numbers(installed) < _numbers(OLDEST[package]):
        raise ImportError(
            f"{needed_by} needs {package} {OLDEST[package]} or later, and {installed} is "
            f"installed. Upgrade it with `pip install -U {package}`."
        )
    try:
        yield
    except ImportError as error:
        raise type(error)(
            f"{needed_by} could not import {package} ({error}). Install it with "
            f"`pip install -U {package}`, or install gitstate-ai with its `{extra}` extra.",
            name=error.name,
        ) from error


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
