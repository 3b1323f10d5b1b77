"""What a LangGraph thread keeps outside its memory, read from its commits without LangGraph.

docs/internals/langgraph.md has the layout. Any other agent reads as having none of it.
Errors and interrupts are in `stops.py`.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import orjson

from gitstate.core.delta_channels import Assembled, replayed
from gitstate.core.parts import EXTRA, value_at
from gitstate.encoding import LazyValue
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

CHECKPOINT, WRITES = "checkpoint", "writes"

_FORMAT = 1
_SERIALIZED = "langgraph:serialized"
_ROUTING_PREFIXES = ("__", "branch:", "join:", "start:")
_STATE_CHANNELS = ("__root__", "__previous__")
# Repairs and edits that a graph has yet to take in.
_MAX_FOREIGN_COMMITS = 16
_MAX_STATES_KEPT = 4096


class Place(NamedTuple):
    """Where a commit stands in a thread: its `meta["langgraph"]`."""

    kind: str
    ns: str = ""
    id: str = ""
    parent: str = ""
    within: str = ""
    ahead: str = ""
    replays: Sequence[str] = ()
    carries: Sequence[list[str]] = ()

    @property
    def subgraph(self) -> tuple[str, ...]:
        """The nodes that lead to its subgraph, outermost first. Empty for the graph itself."""
        return tuple(part.partition(":")[0] for part in self.ns.split("|") if part)

    @property
    def is_root(self) -> bool:
        """Whether it is a checkpoint of the graph itself."""
        return self.kind == CHECKPOINT and not self.ns

    def has_earlier_news(self, root: str) -> bool:
        """For a commit of the graph itself, whether earlier ones may tell of `root`'s tasks.

        A subgraph's steps can be saved several checkpoints ahead of the one that starts it, and a
        repair or an edit saves a checkpoint again.
        """
        return self.ahead >= root or (self.id == root and ["", root] in self.carries)


class Write(NamedTuple):
    """What a task gave one channel."""

    path: str
    task: str
    place: int
    channel: str
    value: LazyValue


class Metadata(NamedTuple):
    """The `metadata` of a run's config, with the plain values of its `configurable`."""

    values: dict[str, Any]
    is_encrypted: bool = False


def place_of(commit: Commit) -> Place | None:
    """None for a commit that no graph wrote."""
    return _place(commit.meta) if b'"langgraph"' in commit.meta else None


@lru_cache(maxsize=1024)
def _place(meta: bytes) -> Place | None:
    try:
        stored = orjson.loads(meta)["langgraph"]
        known = {name: stored[name] for name in Place._fields if name in stored}
        return Place(**known) if stored["format"] == _FORMAT else None
    except (ValueError, LookupError, TypeError):
        return None


def thread_commits(source: ObjectStore, tip: Commit) -> Iterator[tuple[Commit, Place]]:
    """Those that a graph wrote, from `tip` back. For another agent it soon ends, with none."""
    commits = source.ancestry(tip.id)
    while True:
        nearby = ((each, place_of(each)) for each in islice(commits, _MAX_FOREIGN_COMMITS))
        found = next(((each, place) for each, place in nearby if place), None)
        if found is None:
            return
        yield found


def checkpoint_named(source: ObjectStore, tip: Commit, ns: str, id: str) -> Commit | None:
    """The commit of one of LangGraph's checkpoints, from `tip` back. A prune may have taken it."""
    commits = thread_commits(source, tip) if id else ()
    return next((each for each, place in commits if place[:3] == (CHECKPOINT, ns, id)), None)


def writes_in(source: ObjectStore, commit: Commit, ns: str, id: str) -> Iterator[Write]:
    """The writes that a commit holds of the tasks that started from one checkpoint."""
    stored = value_at(source, commit, (EXTRA, "writes"))
    for _, write in stored.children() if stored else ():
        fields = dict(write.children())
        if (fields["ns"].value(), fields["checkpoint"].value()) == (ns, id):
            path, task, place, channel = (fields[name].value() for name in Write._fields[:4])
            yield Write(path, task, place, channel, fields["value"])


def is_ciphertext(value: LazyValue) -> bool:
    """Whether only the graph's own serializer can read it. A pickle is like that too."""
    return value.class_name == _SERIALIZED


def config_metadata(source: ObjectStore, tip: Commit) -> Metadata:
    """That of the thread's newest checkpoint up to `tip`, less what LangGraph adds for itself."""
    for commit, place in thread_commits(source, tip):
        if place.is_root and (found := value_at(source, commit, (EXTRA, "metadata"))):
            if is_ciphertext(found):
                return Metadata({}, is_encrypted=True)
            own = ("source", "step", "parents", "writes", "counters_since_delta_snapshot")
            return Metadata({k: v for k, v in found.value(plain=True).items() if k not in own})
    return Metadata({})


class Subgraphs:
    """Reads the states of a thread's subgraphs. Keep one for a walk: it replays each step once."""

    def __init__(self, source: ObjectStore) -> None:
        self.source = source
        self._states: dict[bytes, dict[str, LazyValue]] = {}

    def state(self, commit: Commit | None) -> LazyValue | None:
        """The channels of the subgraph whose step this is, as a dict. None for any other commit."""
        if not (commit and is_subgraph_step(commit)):
            return None
        chain: list[tuple[Commit, Commit | None]] = []
        step: Commit | None = commit
        if len(self._states) > _MAX_STATES_KEPT and commit.id not in self._states:
            self._states = {}
        while step and step.id not in self._states:
            place = place_of(step)
            chain.append((step, self.previous(step) if place and place.replays else None))
            step = chain[-1][1]
        for step, previous in reversed(chain):
            self._states[step.id] = self._channels(step, previous)
        return Assembled.of_fields(self._states[commit.id])

    def previous(self, commit: Commit) -> Commit | None:
        """The same subgraph's step before this one, which is the one to compare it with."""
        place = place_of(commit)
        return checkpoint_named(self.source, commit, place.ns, place.parent) if place else None

    def running(self, tip: Commit) -> list[Commit]:
        """The newest step of each subgraph that the thread is inside at `tip`, oldest first."""
        newest: dict[str, Commit] = {}
        for commit, place in _steps_inside(self.source, tip):
            newest.setdefault(place.ns, commit)
        return list(newest.values())[::-1]

    def steps_behind(self, commit: Commit) -> list[Commit]:
        """The steps of the subgraphs whose results this root checkpoint took in, newest first."""
        place = place_of(commit)
        if not (place and place.is_root and place.parent and commit.parent):
            return []
        before = self.source.commit(commit.parent)
        return [step for step, _ in _steps_inside(self.source, before, place.parent)]

    def _channels(self, commit: Commit, previous: Commit | None) -> dict[str, LazyValue]:
        stored = value_at(self.source, commit, (EXTRA, "channels"))
        channels = {
            name: value
            for name, value in (stored.children() if stored else ())
            if name in _STATE_CHANNELS or not name.startswith(_ROUTING_PREFIXES)
        }
        place = place_of(commit)
        if place and place.replays and previous:
            before, writes = self._states[previous.id], self._writes(commit, place, previous)
            for name in place.replays:
                updates = [write.value for write in writes if write.channel == name]
                if value := replayed(name, before.get(name), updates):
                    channels[name] = value
        # LangGraph's order varies from step to step.
        return dict(sorted(channels.items()))

    def _writes(self, commit: Commit, place: Place, previous: Commit) -> list[Write]:
        """What led from one step to the next. A stop in between holds those of finished tasks."""
        key, found = (place.ns, place.parent), dict[tuple[str, int], Write]()
        for each, at in thread_commits(self.source, commit):
            if each.id == commit.id or at[:3] == (WRITES, *key) or list(key) in at.carries:
                found |= {(w.task, w.place): w for w in writes_in(self.source, each, *key)}
            if each.id == previous.id:
                break
        return sorted(found.values(), key=lambda write: write[:3])


def _steps_inside(
    source: ObjectStore, tip: Commit, root: str = ""
) -> Iterator[tuple[Commit, Place]]:
    """The subgraphs' steps that run from a root checkpoint, by default the newest."""
    for commit, place in thread_commits(source, tip):
        if place.is_root:
            root = root or place.id
            if not place.has_earlier_news(root):
                return
        elif place.kind == CHECKPOINT and root in ("", place.within):
            yield commit, place


def is_thread(source: ObjectStore, tip: Commit) -> bool:
    return next(thread_commits(source, tip), None) is not None


def is_subgraph_step(commit: Commit) -> bool:
    place = place_of(commit)
    return bool(place and place.ns and place.kind == CHECKPOINT)
