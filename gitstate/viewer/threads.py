"""What the page shows of a LangGraph thread besides its memory, and why any run stopped."""

from collections.abc import Iterable, Mapping
from typing import Any

from gitstate.core import graphs
from gitstate.core.delta_channels import Assembled, is_guess
from gitstate.core.parts import MEMORY, parts_of
from gitstate.core.stops import Stop, answer_at, open_stops, stops
from gitstate.encoding import LazyValue
from gitstate.history.readers import memory_by_key
from gitstate.history.steps import parent_of
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView
from gitstate.transcripts.messages import MessageInfo
from gitstate.transcripts.values import fields, text


class ThreadReader:
    """Reads a run's commits, oldest first. `indexes` gives each one's place among the steps."""

    def __init__(self, view: ReadView, indexes: Mapping[bytes, int]) -> None:
        self._view, self._indexes = view, indexes
        self._subgraphs = graphs.Subgraphs(view.objects)
        self._outer: dict[bytes | None, bytes | None] = {None: None}
        self._stopped: set[bytes | None] = set()
        self._counted: set[str] = set()

    def base(self, commit: Commit) -> bytes | None:
        """The commit whose state this one's follows from: the last in the same graph."""
        outer = self._outer[commit.parent]
        if not graphs.is_subgraph_step(commit):
            self._outer[commit.id] = commit.id
            return outer
        self._outer[commit.id] = outer
        previous = self._subgraphs.previous(commit)
        return previous.id if previous else None

    def state(self, commit: Commit) -> dict[str, LazyValue]:
        """Its parts. At a subgraph's step, the memory is the subgraph's."""
        source = self._view.objects
        parts = {name: LazyValue.of(at, source) for name, at in parts_of(source, commit).items()}
        if graphs.place_of(commit):
            shown = self._subgraphs.state(commit) or memory_by_key(source, commit)
            parts[MEMORY] = shown or parts[MEMORY]
        return parts

    def fields(self, commit: Commit, memory: LazyValue) -> dict[str, Any]:
        """Those of a step's fields about subgraphs and stops that are not empty."""
        source, place = self._view.objects, graphs.place_of(commit)
        own = stops(source, commit)
        may_be_stopped = own or commit.parent in self._stopped or commit.id == self._view.main
        still_open = open_stops(source, commit) if may_be_stopped else ()
        if still_open:
            self._stopped.add(commit.id)
        channels = memory.children() if isinstance(memory, Assembled) else ()
        running = self._subgraphs.running(commit) if still_open else ()
        found = {
            "subgraph": place and graphs.is_subgraph_step(commit) and ":".join(place.subgraph),
            "stops": [_shown(stop) for stop in sorted(own, key=lambda s: s.is_cancellation)],
            "open": list(map(_shown, still_open)),
            "inside": [self._indexes[step.id] for step in running],
            "answer": place and answer_at(source, commit, parent_of(self._view, commit)),
            "guessed": [name for name, value in channels if is_guess(value)],
        }
        return {name: value for name, value in found.items() if value}

    def usage(self, commit: Commit, messages: Iterable[Any]) -> dict[str, float]:
        """The tokens that a thread's new messages report. Older threads have none in `meta`."""
        total: dict[str, float] = {}
        for message in messages if graphs.place_of(commit) else ():
            id = text(fields(message).get("id"))
            if id not in self._counted:  # An edited message is not a second call.
                self._counted.update([id] if id else [])
                for name, amount in MessageInfo(message).usage.items():
                    total[name] = total.get(name, 0) + amount
        return total


def _shown(stop: Stop) -> dict[str, str]:
    return {"kind": stop.kind, "where": stop.where, "text": stop.text or "(encrypted)"}
