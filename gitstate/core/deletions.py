"""The store's record of agents that were deleted everywhere. It outlives the agents.

A deletion is the file `SALT/DIGEST/ID`, where the digest is of the salt and the agent's name. It
lists the uids of the agent's checkpoints, which tell a copy of that agent from a new one of the
same name. Its `fork` lines tell it from a fork where names can't, as in a remote for one agent.
Until a remote has heard of it, that remote's URL is in `ID.pending`.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from gitstate.core.location import Location, backend_of
from gitstate.errors import UnsupportedFormatError
from gitstate.repo.lock import locked
from gitstate.repo.removals import Removals

KEY = re.compile(r"[0-9a-f]{32}/[0-9a-f]{32}/[0-9a-f]{16}")
ANY_FORK = "fork *"
"""In a deletion, where the deleting copy did not know its `fork` lines."""

_FOLDER = ".work/deleted"
_PENDING = ".pending"


class Deletion(NamedTuple):
    key: str
    time: datetime
    checkpoints: Removals

    @classmethod
    def parse(cls, key: str, text: bytes) -> "Deletion":
        """One that can't be read covers no checkpoint, so nothing is deleted on its word."""
        first, *lines = text.decode("ascii", "ignore").split("\n")
        try:
            time = datetime.fromisoformat(first.removeprefix("Deleted ")).astimezone(UTC)
        except (ValueError, OverflowError):
            return cls(key, datetime.now(UTC), Removals())
        return cls(key, time, Removals(lines))

    @property
    def text(self) -> str:
        return "\n".join([f"Deleted {self.time.isoformat()}", "", *self.checkpoints])

    def covers(self, uids: Iterable[str], removals: Removals) -> bool:
        """Whether a history with these checkpoints and this record is of the deleted agent."""
        return exemption(self.key) not in removals and (
            removals.shares_a_checkpoint(self.checkpoints)
            or any(uid in self.checkpoints for uid in uids)
        )

    def forks(self, default: Removals) -> set[str]:
        """The deleted agent's `fork` lines, or those of `default` if they are unknown."""
        return (default if ANY_FORK in self.checkpoints else self.checkpoints).of_kind("fork")

    def for_name(self, escaped_name: str) -> "Deletion":
        """The same deletion, for a copy that may have another name."""
        salt, _, id = self.key.split("/")
        return self._replace(key=f"{salt}/{digest(salt, escaped_name)}/{id}")


def new_fork() -> str:
    """The line in a fork's removals that tells it from the agent whose checkpoints it has."""
    return f"fork {os.urandom(8).hex()}"


def exemption(key: str) -> str:
    """The line in an agent's removals that says that it was made after this deletion."""
    return f"after {key.rpartition('/')[2]}"


def digest(salt: str, folder_name: str) -> str:
    """Takes the escaped name, which is all that a remote's refs give."""
    return hashlib.sha256(f"{salt} {folder_name}".encode()).hexdigest()[:32]


class Deletions:
    """The deletions that one store has made or heard of."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._disk = backend_of(location).records(_FOLDER)

    def keys(self, escaped_name: str | None = None) -> list[str]:
        """Those of one agent, or all."""
        if escaped_name is None:
            return sorted(filter(KEY.fullmatch, self._disk.files_below("")))
        folders = [f"{salt}/{digest(salt, escaped_name)}" for salt in self._salts()]
        keys = [f"{folder}/{id}" for folder in folders for id in self._disk.names(folder)]
        return sorted(filter(KEY.fullmatch, keys))

    def read(self, key: str) -> Deletion:
        return Deletion.parse(key, self._disk.read(key) or b"")

    def pending_urls(self, key: str) -> list[str]:
        return os.fsdecode(self._disk.read(key + _PENDING) or b"").split("\n")[:-1]

    def create(self, escaped_name: str, checkpoints: Removals, urls: Collection[str]) -> None:
        # Any salt in use will do. With few salts, looking up a name takes few digests.
        salt = min(self._salts(), default=os.urandom(16).hex())
        key = f"{salt}/{digest(salt, escaped_name)}/{os.urandom(8).hex()}"
        self.add(Deletion(key, datetime.now(UTC), checkpoints), urls)

    def add(self, deletion: Deletion, urls: Collection[str] = ()) -> None:
        with self._locked(deletion.key):
            self._set_pending(deletion.key, urls)
            self._disk.publish(deletion.key, deletion.text.encode(), sync=True, temporary="tmp")
            for folder in (deletion.key.partition("/")[0], "", "..", "../.."):
                self._disk.sync_folder(folder)

    def mark_sent(self, key: str, url: str) -> None:
        if url in self.pending_urls(key):
            with self._locked(key):
                self._set_pending(key, [other for other in self.pending_urls(key) if other != url])

    def _set_pending(self, key: str, urls: Collection[str]) -> None:
        if urls:
            content = os.fsencode("".join(f"{url}\n" for url in urls))
            self._disk.publish(key + _PENDING, content, sync=True, temporary="tmp")
        else:
            with suppress(NotADirectoryError):
                self._disk.remove(key + _PENDING)

    def _salts(self) -> list[str]:
        return [name for name in self._disk.names("") if re.fullmatch("[0-9a-f]{32}", name)]

    @contextmanager
    def _locked(self, key: str) -> Iterator[None]:
        for folder in Path(_FOLDER, key).parents[:-1]:
            if (path := self._location.path / folder).is_symlink():
                raise UnsupportedFormatError(
                    f"{path} is a link, and gitstate writes through none. Replace it with a real "
                    "folder."
                )
        backend_of(self._location).make_folder().make_folder(_FOLDER)
        with locked(self._disk, "lock", self._location.lock_timeout):
            yield
