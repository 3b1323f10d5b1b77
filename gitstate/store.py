"""A folder of agents."""

import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gitstate._util.files import explaining_failures
from gitstate._util.threads import in_thread
from gitstate.agent import Agent
from gitstate.core import events
from gitstate.core.save_hooks import Hook, as_hooks
from gitstate.core.saving import Saver, checked_name
from gitstate.errors import AgentNotFoundError, GitStateError, InvalidInputError
from gitstate.repo import compaction, layout, writer
from gitstate.repo.disk import Disk
from gitstate.repo.repository import Repository

if TYPE_CHECKING:
    from gitstate.remotes.reports import Progress, PullReport, PushReport

_DEFAULT_NAME = ".gitstate"

# What is remembered of agents other than the one in use. It only saves time.
_MOST_AGENTS_REMEMBERED = 1024
_MOST_BYTES_REMEMBERED = 64 << 20

_logger = logging.getLogger("gitstate")


class Store:
    """A folder with one git repository for each agent. Only saving creates anything.

    With no `path` it is `$GITSTATE_DIR`, else the nearest `.gitstate` at or above the working
    directory, else a new one there. With `durable=False` a power cut may take the latest saves.
    A write waits `lock_timeout` seconds for another writer. `pre_save` functions may refuse a
    checkpoint, and `post_save` functions hear of it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        durable: bool = True,
        lock_timeout: float = 30.0,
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
        with explaining_failures("find the store"):
            self.path = Path(os.path.abspath(os.path.expanduser(path or _default_path())))
        self.durable = durable
        self.lock_timeout = lock_timeout
        self.pre_save, self.post_save = as_hooks(pre_save), as_hooks(post_save)
        self._start_afresh()

    def agent(self, name: str) -> Agent:
        """The agent with this name, which may be any text. It exists from its first save."""
        return Agent(self, checked_name(name, "An agent's name"))

    def agents(self) -> list[str]:
        """The names of the agents that have a checkpoint, sorted."""
        with explaining_failures(f"list the agents in {self.path}"):
            return [name for name in layout.agent_names(str(self.path)) if name in self]

    def delete(self, name: str) -> None:
        """Removes an agent and all its checkpoints. This can't be undone."""
        with explaining_failures(f"delete {name!r}"):
            if not self._saver(checked_name(name, "An agent's name")).repository.exists():
                raise self._missing(name)
            layout.delete(Disk(str(self.path)), name, self.lock_timeout)
        with self._mutex:
            self._savers.pop(name, None)
            self._weight -= self._weights.pop(name, 0)
        events.record(self.path, "delete", name, "the agent was deleted")

    def events(self) -> Iterator[events.Event]:
        """What was done other than saving (restores, prunes, repairs, restarts), oldest first."""
        with explaining_failures(f"read the events in {self.path}"):
            yield from events.read(self.path)

    def push(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        allow_secrets: bool = False,
        timeout: float = 60.0,
        progress: "Progress | None" = None,
        interactive: bool = False,
    ) -> "list[PushReport]":
        """`Agent.push` for every agent, into one remote repository, all or nothing."""
        from gitstate.remotes import copies, pushing

        with explaining_failures(f"push {self.path}"):
            remote = copies.remote_for(self, None, url, timeout, progress, interactive)
            return pushing.push(self, None, remote, allow_secrets)

    def pull(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        missing_ok: bool = False,
        timeout: float = 60.0,
        progress: "Progress | None" = None,
        interactive: bool = False,
    ) -> "list[PullReport]":
        """`Agent.pull` for every agent in a remote that holds a whole store."""
        from gitstate.remotes import copies, pulling

        with explaining_failures(f"pull into {self.path}"):
            remote = copies.remote_for(self, None, url, timeout, progress, interactive)
            return pulling.pull(self, None, remote, missing_ok)

    apush = in_thread(push)
    apull = in_thread(pull)

    def close(self) -> None:
        """Packs what was written, and frees memory. Optional, and the store stays usable."""
        savers = list(self._savers.values()) if self._pid == os.getpid() else []
        self._start_afresh()
        for saver in savers:
            try:
                _tidy(saver.repository)
            except (GitStateError, OSError) as error:
                _logger.info("%s was left unpacked: %s", saver.repository.disk.root, error)

    def __contains__(self, name: str) -> bool:
        try:
            return self.agent(name).head is not None
        except InvalidInputError:
            return False
        except GitStateError:
            return True  # It is there, and using it will say what is wrong.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._mutex = threading.RLock()
        self._savers: OrderedDict[str, Saver] = OrderedDict()
        self._weights: dict[str, int] = {}
        self._weight = 0
        self._pid = os.getpid()

    def _saver(self, name: str) -> Saver:
        if self._pid != os.getpid():
            self._start_afresh()  # The parent's threads may have held our locks at the fork.
        with self._mutex:
            savers = self._savers
            previous = next(reversed(savers), None)
            if previous == name:
                return savers[name]
            if previous is not None:
                weight = savers[previous].weight
                self._weight += weight - self._weights.get(previous, 0)
                self._weights[previous] = weight
            saver = savers.pop(name, None)
            self._weight -= self._weights.pop(name, 0)
            while savers and (
                len(savers) >= _MOST_AGENTS_REMEMBERED or self._weight > _MOST_BYTES_REMEMBERED
            ):
                self._weight -= self._weights.pop(savers.popitem(last=False)[0], 0)
            if saver is None:
                folder = layout.folder_of(str(self.path), name)
                saver = Saver(Repository(os.path.join(self.path, folder), name))
            savers[name] = saver
            return saver

    def _create(self, name: str, fill: Callable[[Disk], None] | None = None) -> bool:
        return layout.create(self._make_folder(), name, self.lock_timeout, fill)

    def _make_folder(self) -> Disk:
        shared = os.environ.get("GITSTATE_SHARED", "")
        if shared not in ("", "group"):
            raise InvalidInputError(
                f"GITSTATE_SHARED is {shared!r}. Set it to 'group', or unset it."
            )
        return layout.make_store(str(self.path))

    def _missing(self, name: str) -> AgentNotFoundError:
        from difflib import get_close_matches

        others = [other for other in layout.agent_names(str(self.path)) if other != name]
        by_lower_case = {other.lower(): other for other in others}
        if close := get_close_matches(name.lower(), by_lower_case, n=1):
            hint = f"Did you mean {by_lower_case[close[0]]!r}?"
        elif others:
            hint = "`gitstate agents` lists those that are."
        else:
            hint = "Save a checkpoint first, or choose another store (--dir)."
        return AgentNotFoundError(f"There is no agent {name!r} in {self.path}. {hint}")


def _default_path() -> str | Path:
    if chosen := os.environ.get("GITSTATE_DIR"):
        return chosen
    here = Path.cwd()
    candidates = (folder / _DEFAULT_NAME for folder in (here, *here.parents))
    return next((path for path in candidates if os.path.isdir(path)), here / _DEFAULT_NAME)


def _tidy(repository: Repository) -> None:
    """Only where this process wrote, and never waiting: another writer will do it in time."""
    if repository.recovered and repository.exists():
        with writer.exclusive(repository, timeout=0):
            view = repository.view()
            if view.generation == repository.recovered and view.main_file == view.main:
                if compaction.is_worthwhile(repository.journal) and not repository.journal.is_torn:
                    compaction.compact(repository)
                compaction.remove_leftovers(repository)
