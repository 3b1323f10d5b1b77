"""What changed between two versions of an array. It needs no numpy."""

from collections.abc import Iterator
from operator import ne
from typing import Any

from gitstate.encoding.arrays import as_array
from gitstate.encoding.npy import Array

_BLOCK = 4096
_UNSIGNED: dict[int, Any] = {1: "B", 2: "H", 4: "I", 8: "Q"}


class ArrayChange:
    """Items are compared by their bytes, so a NaN equals itself and 0.0 is not -0.0."""

    def __init__(self, old: Array, new: Array) -> None:
        self.old, self.new = old, new
        before, after = old.header.shape, new.header.shape
        are_alike = old.type == new.type and len(before) == len(after) and before[1:] == after[1:]
        self.compared = min(old.size, new.size) if are_alike else 0
        """How many items both have: none, unless at most the number of rows differs."""

    @classmethod
    def between(cls, old: Any, new: Any) -> "ArrayChange | None":
        """For two loaded values, if both are arrays."""
        before, after = as_array(old), as_array(new)
        return cls(before, after) if before and after and after.header.shape else None

    def __str__(self) -> str:
        old, new = str(self.old.header), str(self.new.header)
        shapes = new if old == new else f"{old} → {new}"
        if not self.compared:
            return shapes
        return f"{shapes}, {self.count():,} of {self.compared:,} changed"

    def count(self) -> int:
        return sum(sum(differs) for _, differs in self._blocks())

    def positions(self) -> Iterator[int]:
        for start, differs in self._blocks():
            yield from (position for position, it_does in enumerate(differs, start) if it_does)

    def _blocks(self) -> Iterator[tuple[int, Iterator[bool]]]:
        """Where each block that differs starts, and which of its items do."""
        for start in range(0, self.compared, _BLOCK):
            stop = min(start + _BLOCK, self.compared)
            old, new = self.old.bytes_of(start, stop), self.new.bytes_of(start, stop)
            if old != new:
                yield start, map(ne, self._split(old), self._split(new))

    def _split(self, data: bytes) -> Any:
        size = self.new.type.size
        if size in _UNSIGNED:
            return memoryview(data).cast(_UNSIGNED[size])
        return [data[start : start + size] for start in range(0, len(data), size)]
