"""A large value cut into files, and how the next save finds the pieces that still hold."""

import marshal
from dataclasses import dataclass, field
from operator import is_
from typing import Any, NamedTuple

from gitstate.encoding.deserializing import has_tags
from gitstate.encoding.layout import Kind
from gitstate.encoding.mutation_tracker import MutationTracker
from gitstate.encoding.serializing import Kept


@dataclass(slots=True)
class Segment:
    """A run of small items in one file. `keys` is empty in a list."""

    keys: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    tracker: MutationTracker = field(default_factory=MutationTracker)
    # Kept only while the segment can still grow.
    lowered_keys: list[Any] = field(default_factory=list)
    lowered_values: list[Any] = field(default_factory=list)
    weight: int = 0
    closed: bool = False
    text: bytes = b""
    # The items as `marshal` writes them, for callers who pass an equal copy on each save.
    imprint: bytes = b""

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


class Items(NamedTuple):
    kind: Kind
    pieces: list[Segment | LargeItem]
    depth: int
    size: int


class Chunks(NamedTuple):
    value: Any
    chunks: list[bytes]
    size: int


class Typed(NamedTuple):
    type_file: bytes
    content: "Plan"
    size: int


Plan = Items | Chunks | Typed | Kept


class LastPlan:
    """Finds a container's old pieces again, wherever their items have moved."""

    def __init__(self, items: Items) -> None:
        self._segments = [piece for piece in items.pieces if isinstance(piece, Segment)]
        self._places = {
            id((segment.keys or segment.values)[0]): place
            for place, segment in enumerate(self._segments)
        }
        self._texts = {segment.text: place for place, segment in enumerate(self._segments)}
        self._expected = 0
        self._imprint = (0, b"")
        self.plans = {
            id(piece.value) if items.kind == "list" else piece.key: piece.plan
            for piece in items.pieces
            if isinstance(piece, LargeItem)
        }

    def find(self, start: int, keys: list[Any], values: list[Any]) -> Segment | None:
        """An old segment that holds the items from `start` on, unchanged."""
        self._imprint = (0, b"")
        # One object may start several segments, so the next in line is tried as well.
        by_object = self._places.get(id((keys or values)[start]), self._expected)
        for place in {self._expected, by_object}:
            if place < len(self._segments) and self._segments[place].is_at(start, keys, values):
                self._expected = place + 1
                return self._segments[place]
        return self._find_copy(start, keys, values)

    def replaced_by(self, segment: Segment) -> None:
        """Learns from a segment that was made anew where in the old plan we are."""
        place = self._texts.get(segment.text)
        self._expected = (self._expected if place is None else place) + 1
        is_copy = place is not None and self._imprint[0] == len(segment.values)
        if is_copy and not has_tags(segment.text):
            segment.imprint = self._imprint[1]

    def _find_copy(self, start: int, keys: list[Any], values: list[Any]) -> Segment | None:
        if self._expected >= len(self._segments):
            return None
        segment = self._segments[self._expected]
        end = start + len(segment.values)
        # marshal is exact about JSON's own types and refuses their subclasses, but it writes any
        # buffer as bytes. Its output also varies with sharing, which only costs a miss.
        if not segment.closed or end > len(values) or has_tags(segment.text):
            return None
        try:
            imprint = marshal.dumps((keys[start:end], values[start:end]))
        except ValueError:
            return None
        if imprint == segment.imprint:
            self._expected += 1
            return segment
        self._imprint = (end - start, imprint)
        return None
