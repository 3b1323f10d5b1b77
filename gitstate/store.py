"""`Store`: the public face of a folder of agents."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from gitstate._util.files import explaining_failures
from gitstate._util.names import checked_name
from gitstate._util.progress import Progress
from gitstate._util.threads import in_thread
from gitstate.agent import Agent, handle_of
from gitstate.core import agents, events, packer
from gitstate.core.handle import Handle
from gitstate.core.location import Location, backend_of
from gitstate.core.saving import Expected, require_expected
from gitstate.errors import GitStateError, InvalidInputError

if TYPE_CHECKING:
    from gitstate.core.copying import CopyReport
    from gitstate.core.summaries import AgentInfo
    from gitstate.history.compare import Comparison
    from gitstate.history.grep import Hit
    from gitstate.remotes.reports import PullReport, PushReport


class Store(Location):
    """A folder with one git repository for each agent. Only saving creates anything.

    With no `path` it is `$GITSTATE_DIR`, else the nearest `.gitstate` at or above the working
    directory, else a new one there. With `durable=False` a power cut may take the latest saves.
    A write waits `lock_timeout` seconds for another writer. With `git_delay`, saves are quicker,
    and stock git sees them up to that many seconds late. `pre_save` functions may refuse a
    checkpoint, and `post_save` functions hear of it.

    With a `postgresql://` URL for `path`, many machines share the store. Each keeps repositories
    as a cache, below the folder `cache`.
    """

    def agent(self, name: str, *, workdir: str | os.PathLike[str] | None = None) -> Agent[Self]:
        """The agent with this name, which may be any text. It exists from its first save.

        With a `workdir`, every save also takes in that folder, and a restore puts it back.
        """
        return Agent(self, name, workdir)

    def agents(self, prefix: str = "") -> list[str]:
        """The names of the agents that have a checkpoint and start with `prefix`, sorted."""
        if not isinstance(prefix, str):
            raise InvalidInputError(f"prefix is {prefix!r}. Give text, or leave it out.")
        return agents.names(self, prefix)

    def find(
        self,
        match: str | re.Pattern[str] | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        status: str | None = None,
        since: timedelta | datetime | str | None = None,
        idle: timedelta | datetime | str | None = None,
        ever: bool = False,
        order: str = "written",
        limit: int | None = None,
        on_error: Callable[[str, GitStateError], object] | None = None,
    ) -> "Iterator[AgentInfo]":
        """The agents that pass every filter, most recently written first. Each is read on demand.

        `match` is a glob or a compiled pattern for the whole name. `where` gives labels a value,
        or a list of values. `status` is "ok", "error" or "waiting". With `ever`, these two also
        match what any checkpoint had. `since` and `idle` take an age, such as "30d", or a time.
        `order="checkpoint_id"` gives only LangGraph's threads, the greatest such id first.
        An agent that is damaged, or whose labels are needed and encrypted, is left out: `on_error`
        is given its name and the reason, and by default a warning is logged.
        """
        from gitstate.core import selecting

        selector = selecting.Selector.of(match, where, status, since, idle, ever, order)
        limit, on_error = selecting.checked_limit(limit), selecting.checked_handler(on_error)
        return islice(selecting.find(self, selector, on_error), limit)

    def grep(
        self,
        text: str,
        match: str | re.Pattern[str] | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        status: str | None = None,
        since: timedelta | datetime | str | None = None,
        idle: timedelta | datetime | str | None = None,
        ever: bool = False,
        limit: int | None = None,
        on_error: Callable[[str, GitStateError], object] | None = None,
    ) -> "Iterator[Hit]":
        """Where the text first entered each agent that `find` gives, though it may have left since.

        States, files, subgraphs, errors and questions count, on any branch. `limit` counts hits.
        """
        from gitstate.core import selecting
        from gitstate.history import grep, search

        wanted = search.SearchText(text)
        selector = selecting.Selector.of(match, where, status, since, idle, ever)
        limit, on_error = selecting.checked_limit(limit), selecting.checked_handler(on_error)
        names = (info.name for info in selecting.find(self, selector, on_error))
        return islice(grep.hits(self, wanted, names, on_error), limit)

    def compare(
        self,
        good: Agent[Any] | str,
        bad: Agent[Any] | str,
        *,
        changed: str | None = None,
        ignore: str | Sequence[str] = (),
        ignore_order: bool = False,
        tolerance: float | None = None,
    ) -> "list[Comparison]":
        """Aligns runs on their tool calls. Each side is an agent, a name or a glob.

        Two globs are paired by what `*` matched, and the pairs are grouped by the first call that
        differs, most common first. `changed` keeps those that differ in that label. `ignore`
        names arguments to leave out; `ignore_order` and `tolerance` are as in `Agent.diff`.
        """
        from gitstate.history.compare import compare

        ours, theirs = (
            handle_of(side) if isinstance(side, Agent) else checked_name(side, "An agent's name")
            for side in (good, bad)
        )
        return compare(self, self.find, ours, theirs, changed, ignore, ignore_order, tolerance)

    def delete(self, name: str, *, everywhere: bool = False, expect: Expected = None) -> None:
        """Removes an agent and all its checkpoints. This can't be undone.

        Remotes keep their copy, and a pull brings it back. With `everywhere`, the next push
        deletes it from them, and the next pull deletes it from other stores. `expect` is as in
        `Agent.save`.
        """
        handle = Handle(self, name)
        if expect is not None:
            handle.guard = lambda: handle.read(
                lambda _, view: require_expected(handle, view.head, expect, "deleted")
            )
        if everywhere:
            from gitstate.remotes.deleting import delete_everywhere

            delete_everywhere(handle)
        else:
            agents.delete(handle)

    def copy_to(self, other: "Store | str | os.PathLike[str]") -> "CopyReport":
        """Copies every agent, with its numbers, branches, effects and side logs, and the events.

        It can be run again, and then copies what has changed. An agent that has been written to
        in `other` is left as it is, and is in the report's `skipped`.
        """
        from gitstate.core.copying import copy_store

        with nullcontext(other) if isinstance(other, Store) else Store(other or "") as target:
            return copy_store(self, target)

    def events(self) -> Iterator[events.Event]:
        """What was done other than saving (restores, prunes, repairs, restarts), oldest first."""
        with explaining_failures(f"read the events in {self.address}"):
            yield from events.read(backend_of(self).events)

    def record_event(
        self,
        kind: str,
        cause: str,
        agent: str | None = None,
        checkpoint: int | None = None,
        **details: Any,
    ) -> None:
        """Adds to `events`. If the disk refuses, it logs a warning and does not raise."""
        checked_name(kind, "An event's kind")
        if not (isinstance(cause, str) and isinstance(agent, str | None)):
            raise InvalidInputError("An event's cause is text, and its agent is a name or None.")
        if checkpoint is not None and type(checkpoint) is not int:
            raise InvalidInputError(f"checkpoint is {checkpoint!r}. Give its number, or None.")
        with suppress(OSError, InvalidInputError):
            backend_of(self).make_folder()
        events.record(backend_of(self).events, kind, agent, cause, checkpoint, **details)

    def push(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        allow_secrets: bool = False,
        timeout: float = 60.0,
        progress: Progress | None = None,
        interactive: bool = False,
    ) -> "list[PushReport]":
        """`Agent.push` for every agent, into one remote repository, all or nothing."""
        from gitstate.remotes import pushing, transport

        with explaining_failures(f"push {self.address}"):
            connect = transport.Remote.at(timeout, progress, interactive)
            return pushing.push(self, None, url, connect, allow_secrets)

    def pull(
        self,
        url: str | os.PathLike[str] | None = None,
        *,
        missing_ok: bool = False,
        timeout: float = 60.0,
        progress: Progress | None = None,
        interactive: bool = False,
    ) -> "list[PullReport]":
        """`Agent.pull` for every agent in a remote that holds a whole store."""
        from gitstate.remotes import pulling, transport

        with explaining_failures(f"pull into {self.address}"):
            connect = transport.Remote.at(timeout, progress, interactive)
            return pulling.pull(self, None, url, connect, missing_ok)

    apush = in_thread(push)
    apull = in_thread(pull)

    def close(self) -> None:
        """Packs what was written, and frees memory. Optional, and the store stays usable."""
        packer.close(self)
        backend_of(self).close()

    def __contains__(self, name: str) -> bool:
        return agents.exists(lambda: handle_of(self.agent(name)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({self.address!r})"
