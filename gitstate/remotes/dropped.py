"""A remote's note of the checkpoints that pushes dropped on purpose. Part of the stored format.

Without it, a line that was pruned looks the same as one that the remote lost, whenever other
saves there have its numbers.
"""

from collections.abc import Iterable

from gitstate.errors import CorruptedStoreError
from gitstate.remotes import naming
from gitstate.repo.gitobjects import COMMIT, Batch
from gitstate.repo.objectstore import ObjectStore

_LENGTH = 6
_MOST_KEPT = 10_000


class Dropped:
    """The start of each one's fingerprint, oldest drop first."""

    def __init__(self, starts: Iterable[bytes] = ()) -> None:
        self._starts = dict.fromkeys(starts)

    @classmethod
    def read(cls, objects: ObjectStore, id: bytes | None) -> "Dropped":
        """One that is missing or unreadable is empty, and a pull then keeps more."""
        try:
            message = objects.read(id, COMMIT)[1].partition(b"\n\n")[2] if id else b""
            return cls(bytes.fromhex(row) for row in message.decode().splitlines()[2:])
        except (CorruptedStoreError, ValueError):
            return cls()

    def __contains__(self, fingerprint: bytes) -> bool:
        return fingerprint[:_LENGTH] in self._starts

    def write(self, batch: Batch, more: Iterable[bytes]) -> bytes:
        starts = [*self._starts, *sorted(fingerprint[:_LENGTH] for fingerprint in more)][
            -_MOST_KEPT:
        ]
        rows = "\n".join(start.hex() for start in starts)
        return naming.write_message(batch, f"Dropped checkpoints\n\n{rows}")
