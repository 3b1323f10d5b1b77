"""Which step of a subgraph wrote a value that its parent graph then took in."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gitstate.core.checkpoint import Checkpoint, describe
from gitstate.core.graphs import Subgraphs
from gitstate.core.parts import MEMORY, Keys
from gitstate.encoding import LazyValue
from gitstate.history.readers import follow
from gitstate.history.shallow_diff import are_equal, differing_items, differing_keys
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

_Identity = tuple[Any, bytes]


class Sources:
    """Looks at one path of the memory, and at the same path in the subgraphs' states."""

    def __init__(self, path: Keys) -> None:
        self._path = path
        self._subgraphs_in = lru_cache(maxsize=1)(Subgraphs)
        self._entries: dict[bytes, dict[_Identity, Commit]] = {}

    def of_value(self, source: ObjectStore, commit: Commit, value: LazyValue) -> Checkpoint | None:
        """For the value that `commit` put at the path."""
        steps = (step for step, _, new in self._changes(source, commit) if are_equal(new, value))
        return next(map(describe, steps), None)

    def of_entry(
        self, source: ObjectStore, commit: Commit, key: Any, value: LazyValue
    ) -> Checkpoint | None:
        """For an entry that `commit` wrote in the dict or the list at the path."""
        if commit.id not in self._entries:
            self._entries[commit.id] = {
                identity: step
                for step, old, new in reversed(list(self._changes(source, commit)))
                for identity in _written(old, new)
            }
        if not (written := self._entries[commit.id]):
            return None
        step = written.get((key, value.fingerprint)) or written.get(_item_identity(value))
        return describe(step) if step else None

    def _changes(
        self, source: ObjectStore, commit: Commit
    ) -> Iterator[tuple[Commit, LazyValue | None, LazyValue]]:
        """The steps behind a commit that changed the path, newest first, with old and new."""
        subgraphs = self._subgraphs_in(source)
        for step in subgraphs.steps_behind(commit) if self._path[0] == MEMORY else ():
            sides = subgraphs.previous(step), step
            old, new = (follow(subgraphs.state(side), self._path[1:]) for side in sides)
            # What a subgraph starts with, it was given.
            if new and not step.step.endswith(":__start__") and not are_equal(old, new):
                yield step, old, new


def _written(old: LazyValue | None, new: LazyValue) -> list[_Identity]:
    old = old if old and old.shape == new.shape else None
    if new.shape == "dict":
        return [(key, after.fingerprint) for key, _, after in differing_keys(old, new) if after]
    added = differing_items(old, new).added if old and new.shape == "list" else new.children()
    return [_item_identity(item) for _, item in added]


def _item_identity(item: LazyValue) -> _Identity:
    """A message is known by its text, since a sub-agent's answer comes back as a tool's result."""
    content = follow(item, ("content",))
    return None, (content if content and content.fingerprint != b'""' else item).fingerprint
