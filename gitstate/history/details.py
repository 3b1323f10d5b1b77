"""What a diff of a LangGraph thread's stored states leaves out: stops, subgraphs and keys."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from gitstate.core.delta_channels import Assembled, is_guess
from gitstate.core.graphs import Subgraphs, is_subgraph_step, place_of
from gitstate.core.parts import MEMORY, Keys
from gitstate.core.stops import Stop, open_stops, stops
from gitstate.encoding import LazyValue
from gitstate.errors import NotFoundError
from gitstate.history.changes import Change
from gitstate.history.diff import diff_values
from gitstate.history.readers import Sides, follow, memory_by_key, with_empty_channels
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

if TYPE_CHECKING:
    from gitstate.history.noise import Noise

Sources = tuple[ObjectStore, ObjectStore]
"""Where the old commit is stored, and the new one."""


class Details(NamedTuple):
    memory: list[Change] | None
    """The memory's changes by key, where that differs from how it is stored."""
    subgraphs: list[Change]
    has_path: bool
    """Whether either of the two has the path that was asked for."""

    def added_to(self, stored: list[Change]) -> list[Change]:
        if self.memory is not None:
            stored = self.memory + [change for change in stored if change.path[0] != MEMORY]
        return stored + self.subgraphs


def of_threads(
    sources: Sources,
    old: Commit | None,
    new: Commit,
    path: Keys,
    ignore: Sequence[Keys],
    noise: Noise | None,
) -> Details:
    if path[:1] not in ((), (MEMORY,)):
        return Details(None, [], False)

    def compare(before: LazyValue | None, after: LazyValue | None) -> list[Change] | None:
        before = with_empty_channels(before, after)
        olds, news = ({MEMORY: side} if side else {} for side in (before, after))
        with suppress(NotFoundError):
            changes = diff_values(olds, news, path, ignore, noise)
            return [
                replace(c, is_guess=any(is_guess(follow(s, c.path[1:2])) for s in (before, after)))
                for c in changes
                if c.op != "move" or len(c.path) > 2  # The order of channels means nothing.
            ]
        return None

    memories = memory_by_key(sources[0], old), memory_by_key(sources[1], new)
    memory = compare(*memories) if any(isinstance(m, Assembled) for m in memories) else None
    inner = [(nodes, compare(*states)) for nodes, states in _subgraph_states(sources, old, new)]
    return Details(
        memory,
        [replace(change, subgraph=nodes) for nodes, changes in inner for change in changes or ()],
        has_path=memory is not None or any(changes is not None for _, changes in inner),
    )


def new_stops(sources: Sources, old: Commit | None, new: Commit) -> list[Stop]:
    is_recorded = bool(recorded := stops(sources[1], new))
    if not place_of(new):
        return list(recorded)
    if _is_one_step(sources, old, new):
        return list(open_stops(sources[1], new)) if is_recorded else []
    known = open_stops(sources[0], old) if old else ()
    return [stop for stop in open_stops(sources[1], new) if stop not in known]


def _subgraph_states(
    sources: Sources, old: Commit | None, new: Commit
) -> list[tuple[tuple[str, ...], Sides]]:
    """The subgraph whose step it is; over several steps, each that the new checkpoint is inside."""
    before, after = map(Subgraphs, sources)
    pairs: list[tuple[Commit | None, Commit]] = []
    if _is_one_step(sources, old, new):
        before, pairs = after, [(after.previous(new), new)] if is_subgraph_step(new) else []
    elif running := after.running(new):
        # Another run's namespaces have other ids.
        key = _namespace if sources[0] is sources[1] else _nodes
        earlier = {key(step): step for step in (before.running(old) if old else ())}
        pairs = [(earlier.get(key(step)), step) for step in running]
    return [(_nodes(step), (before.state(was), after.state(step))) for was, step in pairs]


def _is_one_step(sources: Sources, old: Commit | None, new: Commit) -> bool:
    return sources[0] is sources[1] and new.parent == (old and old.id)


def _namespace(commit: Commit) -> tuple[str, ...]:
    return (place.ns,) if (place := place_of(commit)) else ()


def _nodes(commit: Commit) -> tuple[str, ...]:
    return place.subgraph if (place := place_of(commit)) else ()
