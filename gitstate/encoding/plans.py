"""A plan lists the files of a large value. The next save reuses those that are unchanged."""

import marshal
from dataclasses import dataclass, field
from operator import is_
from typing import Any, NamedTuple

from gitstate.encoding.deserializing import has_tags
from gitstate.encoding.layout import Kind
from gitstate.encoding.mutation_tracker import MutationTracker
from gitstate.encoding.serializing import StoredFolder


@dataclass(slots=True)
class Segment:
    """Consecutive small items in one file. `keys` is empty in a list."""

    keys: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    tracker: MutationTracker = field(default_factory=MutationTracker)
    # Kept only while the segment can still grow.
    json_keys: list[Any] = field(default_factory=list)
    json_values: list[Any] = field(default_factory=list)
    # The size of the items as compact JSON, which decides where the segment ends.
    json_size: int = 0
    closed: bool = False
    text: bytes = b""
    # The items as `marshal` writes them, for callers who pass an equal copy on each save.
    marshalled: bytes = b""

    def is_at(self, start: int, keys: list[Any], values: list[Any]) -> bool:
        end = start + len(self.values)
        return (
            end <= len(values)
            and all(map(is_, self.values, values[start:end]))
            and all(map(is_, self.keys, keys[start:end]))
            and self.tracker.unchanged()
        )


class LargeItem(NamedTuple):
    """A list item or dict value with a folder of its own. `key` is the index in a list."""

    key: Any
    value: Any
    plan: "Plan"
    key_file: bytes = b""


class ContainerPlan(NamedTuple):
    kind: Kind
    pieces: list[Segment | LargeItem]
    depth: int
    size: int


class TextPlan(NamedTuple):
    value: Any
    chunks: list[bytes]
    size: int


class TaggedPlan(NamedTuple):
    type_file: bytes
    content: "Plan"
    size: int


Plan = ContainerPlan | TextPlan | TaggedPlan | StoredFolder


class PreviousPlan:
    """Finds the segments of a container's last save again, even if their items have moved."""

    def __init__(self, items: ContainerPlan) -> None:
        self._segments = [piece for piece in items.pieces if isinstance(piece, Segment)]
        self._by_first_id = {
            id((segment.keys or segment.values)[0]): index
            for index, segment in enumerate(self._segments)
        }
        self._texts = {segment.text: index for index, segment in enumerate(self._segments)}
        self._expected = 0
        self._marshalled = (0, b"")
        self.plans = {
            id(piece.value) if items.kind == "list" else piece.key: piece.plan
            for piece in items.pieces
            if isinstance(piece, LargeItem)
        }

    def find(self, start: int, keys: list[Any], values: list[Any]) -> Segment | None:
        """An old segment that holds the items from `start` on, unchanged."""
        self._marshalled = (0, b"")
        # One object may start several segments, so the one after the last match is tried too.
        by_object = self._by_first_id.get(id((keys or values)[start]), self._expected)
        for index in {self._expected, by_object}:
            if index < len(self._segments) and self._segments[index].is_at(start, keys, values):
                self._expected = index + 1
                return self._segments[index]
        return self._find_copy(start, keys, values)

    def replaced_by(self, segment: Segment) -> None:
        """Notes a segment that had to be rebuilt, to know which old one should come next."""
        index = self._texts.get(segment.text)
        self._expected = (self._expected if index is None else index) + 1
        is_copy = index is not None and self._marshalled[0] == len(segment.values)
        if is_copy and not has_tags(segment.text):
            segment.marshalled = self._marshalled[1]

    def _find_copy(self, start: int, keys: list[Any], values: list[Any]) -> Segment | None:
        """The expected segment, if the items are an exact copy of those in it."""
        if self._expected >= len(self._segments):
            return None
        segment = self._segments[self._expected]
        end = start + len(segment.values)
        # marshal is exact about JSON's own types and refuses their subclasses, but it writes any
        # buffer as bytes. Its output also varies with reference counts, which only costs a miss.
        if not segment.closed or end > len(values) or has_tags(segment.text):
            return None
        try:
            marshalled = marshal.dumps((keys[start:end], values[start:end]))
        except ValueError:
            return None
        if marshalled == segment.marshalled:
            self._expected += 1
            return segment
        self._marshalled = (end - start, marshalled)
        return None
