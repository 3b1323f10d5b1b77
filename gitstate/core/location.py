"""Where a store lives, and with which settings."""

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gitstate._util.files import explaining_failures
from gitstate._util.urls import is_database_url
from gitstate.core.backend import Backend
from gitstate.core.cache import AgentCache
from gitstate.core.save_hooks import Hook, as_hooks
from gitstate.errors import InvalidInputError, StorageError

_DEFAULT_NAME = ".gitstate"
_CACHE = re.compile("postgres-cache-[0-9a-f]{16}")


class Location:
    """A store's folder and settings: all that the core knows of `Store`, its subclass."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        cache: str | os.PathLike[str] | None = None,
        durable: bool = True,
        lock_timeout: float = 30.0,
        git_delay: float = 0,
        pre_save: Hook | Iterable[Hook] | None = None,
        post_save: Hook | Iterable[Hook] | None = None,
    ) -> None:
        text = os.fspath(path) if isinstance(path, os.PathLike) else path
        if text is not None and (not isinstance(text, str) or not text or "\0" in text):
            raise InvalidInputError(
                f"{_shown(path)} is not a path. Give the store's folder or URL."
            )
        if not (isinstance(lock_timeout, int | float) and lock_timeout >= 0):
            raise InvalidInputError(
                f"lock_timeout is {lock_timeout!r}. Give the seconds to wait for another writer."
            )
        if type(git_delay) not in (int, float) or not 0 <= git_delay < math.inf:
            raise InvalidInputError(
                f"git_delay is {git_delay!r}. Give the seconds by which stock git may lag, or 0."
            )
        cache = None if cache is None else folder_path(cache, "a folder for the cache")
        with explaining_failures("find the store"):
            where = text or os.fspath(_default_path())
            if not is_database_url(where):
                where = os.path.abspath(os.path.expanduser(where))
            self._backend = _open(where, cache)
        self.path = self._backend.path
        """The store's folder. For a database, that of this machine's cache."""
        self.durable = durable
        self.lock_timeout = lock_timeout
        self.git_delay = git_delay
        self.pre_save, self.post_save = as_hooks(pre_save), as_hooks(post_save)
        self._open_agents = AgentCache()

    @property
    def address(self) -> str:
        """The folder, or the URL without its password: what to show, and to give to `--dir`."""
        return self._backend.address

    def __getstate__(self) -> dict[str, Any]:
        settings = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return settings | {"_backend": self._backend.arguments}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        backend = _open(*settings.get("_backend", (str(settings["path"]), None)))
        vars(self).update({"git_delay": 0, **settings}, _open_agents=AgentCache())
        self.path, self._backend = backend.path, backend


def backend_of(location: Location) -> Backend:
    cache_of(location)
    return location._backend


def cache_of(location: Location) -> AgentCache:
    # After a fork, start again: the parent's threads may have held the cache's locks.
    if location._open_agents.pid != os.getpid():
        location._backend = _open(*location._backend.arguments)
        clear_cache(location)
    return location._open_agents


def clear_cache(location: Location) -> None:
    location._open_agents = AgentCache()


def folder_path(path: str | os.PathLike[str], what: str) -> str:
    """A folder that the caller names, as an absolute path."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise InvalidInputError(f"{path!r} is not a path. Give {what}.")
    with explaining_failures(f"find {text}"):
        return os.path.abspath(os.path.expanduser(text))


def _open(where: str, cache: str | None) -> Backend:
    if _CACHE.fullmatch(os.path.basename(where)):
        raise InvalidInputError(
            f"{where} is the cache of a store on PostgreSQL, and is no store itself. Give that "
            "store's URL: its `address`, not its `path`."
        )
    if not is_database_url(where):
        return Backend(where)
    try:
        from gitstate.core.postgres.database import open_database
    except ImportError as error:
        raise InvalidInputError(
            f"A store on PostgreSQL needs psycopg ({error}). Install it with "
            "`pip install 'psycopg[binary]'`, or install gitstate-ai with its `postgres` extra."
        ) from None
    with suppress(RuntimeError, PermissionError, NotADirectoryError):  # RuntimeError: no home.
        path = (backend := open_database(where, cache)).path
        if os.access(next(filter(os.path.exists, (path, *path.parents)), path), os.W_OK):
            return backend
    if chosen := cache or os.environ.get("GITSTATE_CACHE"):
        raise StorageError(
            f"The store's cache can't be kept in {chosen}. Give a folder that you can write to, as "
            "$GITSTATE_CACHE or as Store(url, cache=...)."
        )
    from tempfile import gettempdir

    return _open(where, gettempdir())  # A container's user often has no home to write to.


def _shown(path: object) -> str:
    return "That" if "://" in str(path) else repr(path)


def _default_path() -> str | Path:
    if chosen := os.environ.get("GITSTATE_DIR"):
        return chosen
    here = Path.cwd()
    candidates = (folder / _DEFAULT_NAME for folder in (here, *here.parents))
    return next((path for path in candidates if os.path.isdir(path)), here / _DEFAULT_NAME)
