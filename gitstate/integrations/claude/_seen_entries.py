"""Which entries a transcript already holds, so that a batch that is sent again is stored once."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

_Identity = str | bytes
"""An entry's uuid; where it has none, a digest of it."""


class SeenEntries:
    def __init__(self, entries: Iterable[Any] = ()) -> None:
        self._identities: list[_Identity] = []
        self._positions: dict[_Identity | None, int] = {}
        self.extend(entries)

    def __len__(self) -> int:
        return len(self._identities)

    def extend(self, entries: Iterable[Any]) -> None:
        for entry in entries:
            if uuid := _uuid(entry):
                self._positions.setdefault(uuid, len(self._identities))
            self._identities.append(uuid or _digest(entry))

    def unseen(self, batch: Sequence[Any]) -> list[Any]:
        """The entries of the batch that are not stored yet."""
        fresh: list[Any] = []
        taken: set[str | None] = set()
        end = 0
        for has_uuid, group in groupby(batch, lambda entry: _uuid(entry) is not None):
            run = list(group)
            start, end = end, end + len(run)
            if has_uuid:
                for entry in run:
                    if (uuid := _uuid(entry)) not in self._positions and uuid not in taken:
                        taken.add(uuid)
                        fresh.append(entry)
            else:
                before = _uuid(batch[start - 1]) if start else None
                after = _uuid(batch[end]) if end < len(batch) else None
                fresh += run[self._count_replayed(run, before, after) :]
        return fresh

    def _count_replayed(self, run: list[Any], before: str | None, after: str | None) -> int:
        """How many entries at the start of a run without uuids are being sent again.

        Such an entry (a title, a tag) may rightly recur. It is a replay only if it comes beside
        a stored entry, and the transcript already has it on that side of that entry.
        """
        left, right = self._positions.get(before), self._positions.get(after)
        if left is None and right is None:
            return 0
        digests = [_digest(entry) for entry in run]
        if right is not None and self._identities[max(right - len(run), 0) : right] == digests:
            return len(run)
        stored = [] if left is None else self._identities[left + 1 : left + 1 + len(run)]
        pairs = enumerate(zip(digests, stored, strict=False))
        return next((count for count, (new, old) in pairs if new != old), len(stored))


def _uuid(entry: Any) -> str | None:
    uuid = entry.get("uuid") if isinstance(entry, Mapping) else None
    return uuid if isinstance(uuid, str) and uuid else None


def _digest(entry: Any) -> bytes:
    return hashlib.sha256(ascii(entry).encode()).digest()
