"""In which of a store's agents a text ever appeared."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gitstate.core import graphs
from gitstate.core.checkpoint import Checkpoint, describe
from gitstate.core.handle import Handle
from gitstate.core.location import Location
from gitstate.core.selecting import OnError
from gitstate.errors import AgentNotFoundError, GitStateError, UnsupportedFormatError
from gitstate.history.search import SearchText
from gitstate.history.tracing import Tracer
from gitstate.repo.repository import ReadView, Repository


@dataclass(frozen=True)
class Hit:
    """Where a text first entered one agent, on any branch."""

    agent: str
    checkpoint: Checkpoint
    path: tuple[Any, ...]
    """As in a `Diff`. In a subgraph, `memory` is that one's state. Empty with `stop`."""
    subgraph: tuple[str, ...] = ()
    """The nodes that lead to the subgraph which it is in, outermost first."""
    stop: str | None = None
    """It is "error" if the text is in an error, and "waiting" if in a question."""


def hits(
    location: Location, text: SearchText, names: Iterable[str], on_error: OnError
) -> Iterator[Hit]:
    tracer = Tracer(text)  # One for all, since agents share files such as a system prompt.

    def first(repository: Repository, view: ReadView) -> Hit | None:
        tips = [view.objects.commit(tip) for tip in view.branches.values()]
        if found := list(filter(None, (tracer.first_hit(view.objects, tip) for tip in tips))):
            commit, path, subgraph, stop = min(found, key=lambda hit: hit.commit.number)
            kind = stop.kind if stop else None
            return Hit(repository.name, describe(commit), path, subgraph, kind)
        require_searchable(view)
        return None

    for name in names:
        try:
            hit = Handle(location, name).read(first)
        except AgentNotFoundError:
            continue  # It was deleted since it was chosen.
        except GitStateError as error:
            on_error(name, error)
            continue
        if hit:
            yield hit


def require_searchable(view: ReadView) -> None:
    """That a text was not found in an encrypted thread says nothing."""
    if view.head and graphs.config_metadata(view.objects, view.head).is_encrypted:
        raise UnsupportedFormatError("It is encrypted, so it can't be searched.")
