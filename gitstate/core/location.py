"""Where a store lives, and with which settings."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gitstate._util.files import explaining_failures
from gitstate.core.cache import AgentCache
from gitstate.core.save_hooks import Hook, as_hooks
from gitstate.errors import InvalidInputError
from gitstate.repo import layout
from gitstate.repo.disk import Disk

_DEFAULT_NAME = ".gitstate"


class Location:
    """A store's folder and settings: all that the core knows of `Store`, its subclass."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        durable: bool = True,
        lock_timeout: float = 30.0,
        git_delay: float = 0,
        pre_save: Hook | Iterable[Hook] | None = None,
        post_save: Hook | Iterable[Hook] | None = None,
    ) -> None:
        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        if text is not None and (not isinstance(text, str) or not text or "\0" in text):
            raise InvalidInputError(f"{path!r} is not a path. Give the store's folder.")
        if not (isinstance(lock_timeout, int | float) and lock_timeout >= 0):
            raise InvalidInputError(
                f"lock_timeout is {lock_timeout!r}. Give the seconds to wait for another writer."
            )
        if type(git_delay) not in (int, float) or not 0 <= git_delay < math.inf:
            raise InvalidInputError(
                f"git_delay is {git_delay!r}. Give the seconds by which stock git may lag, or 0."
            )
        with explaining_failures("find the store"):
            self.path = Path(os.path.abspath(os.path.expanduser(path or _default_path())))
        self.durable = durable
        self.lock_timeout = lock_timeout
        self.git_delay = git_delay
        self.pre_save, self.post_save = as_hooks(pre_save), as_hooks(post_save)
        self._open_agents = AgentCache()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update({"git_delay": 0, **settings}, _open_agents=AgentCache())


def cache_of(location: Location) -> AgentCache:
    # After a fork, start again: the parent's threads may have held the cache's locks.
    if location._open_agents.pid != os.getpid():
        clear_cache(location)
    return location._open_agents


def clear_cache(location: Location) -> None:
    location._open_agents = AgentCache()


def make_folder(location: Location) -> Disk:
    """Creates the store's folder if it is missing."""
    shared = os.environ.get("GITSTATE_SHARED", "")
    if shared not in ("", "group"):
        raise InvalidInputError(f"GITSTATE_SHARED is {shared!r}. Set it to 'group', or unset it.")
    return layout.make_store(str(location.path))


def folder_path(path: str | os.PathLike[str], what: str) -> str:
    """A folder that the caller names, as an absolute path."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidInputError(f"{path!r} is not a path. Give {what}.")
    with explaining_failures(f"find {text}"):
        return os.path.abspath(os.path.expanduser(text))


def _default_path() -> str | Path:
    if chosen := os.environ.get("GITSTATE_DIR"):
        return chosen
    here = Path.cwd()
    candidates = (folder / _DEFAULT_NAME for folder in (here, *here.parents))
    return next((path for path in candidates if os.path.isdir(path)), here / _DEFAULT_NAME)
