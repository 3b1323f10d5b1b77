"""The value at a path before and after a step: as it is stored, or as a graph's nodes saw it."""

from functools import lru_cache

from gitstate.core.delta_channels import PREVIEW_KEYS, Assembled, by_key, is_guess
from gitstate.core.graphs import Subgraphs, is_subgraph_step, is_thread, place_of
from gitstate.core.parts import MEMORY, Keys, value_at
from gitstate.encoding import LazyValue
from gitstate.history.shallow_diff import are_equal
from gitstate.history.summary import Pair
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

Sides = tuple[LazyValue | None, LazyValue | None]


class PathReader:
    """Reads a path as it is stored. Walking backwards, each value is read only once."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self._last: tuple[bytes | None, ObjectStore | None, LazyValue | None] = (None, None, None)

    def at(self, source: ObjectStore, commit: Commit | None) -> LazyValue | None:
        return value_at(source, commit, self.keys)

    def is_guess_at(self, source: ObjectStore, commit: Commit | None) -> bool:
        return False

    def previous(self, source: ObjectStore, commit: Commit, parent: Commit | None) -> Commit | None:
        """The checkpoint that a step is compared with."""
        return parent

    def before_and_after(self, source: ObjectStore, commit: Commit, parent: Commit | None) -> Sides:
        """The value before the step, and after it."""
        id, read_from, new = self._last
        if id != commit.id or read_from is not source:
            new = self.at(source, commit)
        previous = self.previous(source, commit, parent)
        old = new if previous is commit else self.at(source, previous)
        self._last = (previous and previous.id, source, old)
        return old, new


class ByKeyReader(PathReader):
    """Reads a thread's memory with the updates of its delta channels applied."""

    def at(self, source: ObjectStore, commit: Commit | None) -> LazyValue | None:
        if len(self.keys) == 1:
            return memory_by_key(source, commit)
        return follow(self._channel(source, commit), self.keys[2:])

    def is_guess_at(self, source: ObjectStore, commit: Commit | None) -> bool:
        return len(self.keys) > 1 and is_guess(self._channel(source, commit))

    def _channel(self, source: ObjectStore, commit: Commit | None) -> LazyValue | None:
        return by_key(self.keys[1], value_at(source, commit, self.keys[:2]))


class SubgraphReader(ByKeyReader):
    """Reads one subgraph's state as if it were the memory. Other steps leave it as it is."""

    def __init__(self, keys: Keys, step: Commit) -> None:
        super().__init__(keys)
        self._namespace = _namespace(step)
        self._subgraphs_in = lru_cache(maxsize=1)(Subgraphs)

    def at(self, source: ObjectStore, commit: Commit | None) -> LazyValue | None:
        if not (commit and _namespace(commit) == self._namespace):
            return None
        return follow(self._subgraphs_in(source).state(commit), self.keys[1:])

    def previous(self, source: ObjectStore, commit: Commit, parent: Commit | None) -> Commit | None:
        is_own = is_subgraph_step(commit) and _namespace(commit) == self._namespace
        return self._subgraphs_in(source).previous(commit) if is_own else commit

    def _channel(self, source: ObjectStore, commit: Commit | None) -> LazyValue | None:
        return follow(self._subgraphs_in(source).state(commit), self.keys[1:2])


def reader_in_detail(source: ObjectStore, commit: Commit, keys: Keys, is_named: bool) -> PathReader:
    """For a thread, by key. At a subgraph's step that was named, a path that it has is its own."""
    if keys[0] != MEMORY or not is_thread(source, commit):
        return PathReader(keys)
    if is_named and is_subgraph_step(commit):
        reader = SubgraphReader(keys, commit)
        if reader.at(source, commit):
            return reader
    return ByKeyReader(keys) if len(keys) < 3 or is_inside_channel(keys) else PathReader(keys)


def is_inside_channel(keys: Keys) -> bool:
    """Whether a path leads into a key of the memory, and not to a list of its updates."""
    return len(keys) > 2 and keys[0] == MEMORY and keys[2] not in PREVIEW_KEYS


def memory_by_key(source: ObjectStore, commit: Commit | None) -> LazyValue | None:
    """A thread's memory. It is an `Assembled` only if a channel in it had updates to apply."""
    memory = value_at(source, commit, (MEMORY,))
    stored = dict(memory.children()) if memory and memory.shape == "dict" else {}
    channels = {name: by_key(name, value) or value for name, value in stored.items()}
    return memory if channels == stored else Assembled.of_fields(channels)


def pair_in_detail(
    subgraphs: Subgraphs, parent: Commit | None, commit: Commit, path: Keys
) -> Pair | None:
    """What a thread's step changed, where its stored memory does not show that."""
    source, keys = subgraphs.source, path or (MEMORY,)
    if keys[0] != MEMORY or (len(keys) > 2 and not is_inside_channel(keys)):
        return None
    if is_subgraph_step(commit):
        old, new = subgraphs.state(subgraphs.previous(commit)), subgraphs.state(commit)
    elif are_equal(*(value_at(source, side, (MEMORY,)) for side in (parent, commit))):
        return None
    else:
        old, new = memory_by_key(source, parent), memory_by_key(source, commit)
        if not (isinstance(old, Assembled) or isinstance(new, Assembled)):
            return None
    return keys, follow(with_empty_channels(old, new), keys[1:]), follow(new, keys[1:])


def with_empty_channels(old: LazyValue | None, new: LazyValue | None) -> LazyValue | None:
    """The old state, ready to compare by key: a delta channel starts as an empty dict."""
    had = dict(old.children()) if old else {}
    missing: dict[str, LazyValue] = {
        name: Assembled("dict", [])
        for name, value in (new.children() if new else ())
        if name not in had and is_guess(value) and value.shape == "dict"
    }
    return Assembled.of_fields(had | missing) if missing else old


def follow(value: LazyValue | None, keys: Keys) -> LazyValue | None:
    for key in keys:
        child = value.child(key) if value else None
        value = child[1] if child else None
    return value


def _namespace(commit: Commit) -> str:
    place = place_of(commit)
    return place.ns if place else ""
