"""An index of the commits on `main`, to find a number, a step or an id without a walk.

A commit fixes its ancestors, so a saved index may be out of date but is never wrong. To update it,
walk back from the new tip to a commit that it has.
"""

import hashlib
import struct
from bisect import bisect_left
from collections.abc import Iterator

from zlib_ng import zlib_ng

from gitstate.repo.commits import Commit
from gitstate.repo.disk import Disk
from gitstate.repo.objectstore import ObjectStore

FILE = "gitstate/index"
MIN_COMMITS_TO_SAVE = 32  # Fewer are quick to walk, and are not worth a file.

_HEADER = struct.Struct(">16sI")
_MAGIC = b"gitstate index 1"
_NUMBER, _STEP, _ID = 8, 4, 20


class CommitIndex:
    """Numbers, step hashes and ids in three columns, oldest checkpoint first. Immutable."""

    def __init__(self, numbers: bytes = b"", steps: bytes = b"", ids: bytes = b"") -> None:
        self._numbers, self._steps, self._ids = numbers, steps, ids

    def __len__(self) -> int:
        return len(self._ids) // _ID

    def id(self, position: int) -> bytes:
        return self._ids[position * _ID : (position + 1) * _ID]

    def number(self, position: int) -> int:
        return int.from_bytes(self._numbers[position * _NUMBER : (position + 1) * _NUMBER])

    def count_below(self, number: int) -> int:
        return bisect_left(range(len(self)), number, key=self.number)

    def position_of_number(self, number: int) -> int | None:
        position = self.count_below(number)
        return position if position < len(self) and self.number(position) == number else None

    def position_of(self, commit: Commit) -> int | None:
        position = self.count_below(commit.number)
        return position if self.id(position) == commit.id else None

    def candidates_for(self, step: str) -> Iterator[int]:
        """The positions whose step has the same hash as this one, newest first."""
        wanted, end = _step_hash(step), len(self._steps)
        while (start := self._steps.rfind(wanted, 0, end)) >= 0:
            if start % _STEP == 0:
                yield start // _STEP
            end = start + _STEP - 1

    def ids_starting(self, digits: str) -> list[bytes]:
        prefix, found = bytes.fromhex(digits[: len(digits) // 2 * 2]), []
        start = self._ids.find(prefix)
        while start >= 0:
            if start % _ID == 0 and self.id(start // _ID).hex().startswith(digits):
                found.append(self.id(start // _ID))
            start = self._ids.find(prefix, start + 1)
        return found

    def leading_to(self, tip: bytes | None, objects: ObjectStore) -> "CommitIndex":
        """The index of `tip` and its ancestors, reusing what it shares with this one."""
        if self and tip == self.id(len(self) - 1):
            return self
        shared, added = 0, []
        for commit in objects.ancestry(tip):
            if (position := self.position_of(commit)) is not None:
                shared = position + 1
                break
            added.append((commit.number.to_bytes(_NUMBER), _step_hash(commit.step), commit.id))
            below = self.count_below(commit.number)
            if below and self.id(below - 1) == commit.parent:
                shared = below
                break
        added.reverse()
        return CommitIndex(
            self._numbers[: shared * _NUMBER] + b"".join([row[0] for row in added]),
            self._steps[: shared * _STEP] + b"".join([row[1] for row in added]),
            self._ids[: shared * _ID] + b"".join([row[2] for row in added]),
        )

    def save(self, disk: Disk) -> None:
        if len(self) < MIN_COMMITS_TO_SAVE:
            disk.remove(FILE)
            return
        columns = self._numbers + self._steps + self._ids
        disk.publish(FILE, _HEADER.pack(_MAGIC, zlib_ng.crc32(columns)) + columns, sync=True)

    @classmethod
    def load(cls, disk: Disk) -> "CommitIndex | None":
        """The saved index; None if it is missing or damaged."""
        count, excess = divmod((disk.size(FILE) or 0) - _HEADER.size, _NUMBER + _STEP + _ID)
        if excess or count < 0:
            return None
        try:
            with open(disk.open(FILE), "rb") as file:
                # Column by column, since copying them out of one read would double the cost.
                header = file.read(_HEADER.size)
                numbers, steps, ids = (file.read(count * width) for width in (_NUMBER, _STEP, _ID))
        except FileNotFoundError:
            return None
        checksum = zlib_ng.crc32(ids, zlib_ng.crc32(steps, zlib_ng.crc32(numbers)))
        return cls(numbers, steps, ids) if header == _HEADER.pack(_MAGIC, checksum) else None


def _step_hash(step: str) -> bytes:
    return hashlib.sha256(step.encode(errors="surrogatepass")).digest()[:_STEP]
