"""The `workdir` argument, which every integration takes."""

import os
from collections.abc import Callable
from typing import TypeVar

from gitstate import Agent, InvalidInputError

K = TypeVar("K")

Folder = str | os.PathLike[str] | None
Workdir = Folder | Callable[[K], Folder]
"""A folder, or a function from a thread to its folder. None means that there is none."""


def settled(workdir: Workdir[K]) -> Workdir[K]:
    """A folder is made absolute now, so that a tool's `chdir` can't change which is meant."""
    return workdir if callable(workdir) else _absolute(workdir)


def folder_of(workdir: Workdir[K], thread: K) -> str | None:
    return _absolute(workdir(thread) if callable(workdir) else workdir)


class WithFolder:
    """Gives an agent a folder. It keeps the last object, which knows if it emptied the folder."""

    def __init__(self, agent: Agent) -> None:
        self._plain = agent
        self._last: tuple[str | None, Agent] = None, agent

    def __call__(self, folder: str | None) -> Agent:
        if folder is None:
            return self._plain
        if folder != self._last[0]:
            self._last = folder, self._plain.store.agent(self._plain.name, workdir=folder)
        return self._last[1]


def _absolute(folder: Folder) -> str | None:
    if folder is None:
        return None
    text = os.fspath(folder) if isinstance(folder, os.PathLike) else folder
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidInputError(
            f"{folder!r} is not a path. As workdir, give a folder, or a function that returns one."
        )
    return os.path.abspath(os.path.expanduser(text))
