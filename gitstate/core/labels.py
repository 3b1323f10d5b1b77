"""An agent's labels: the newest value of each plain key in its checkpoints' `meta`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias
from uuid import UUID

from gitstate import encoding
from gitstate.core import graphs
from gitstate.core.pauses import INPUT
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

Label: TypeAlias = str | int | float | bool

SHARED = "gitstate.shared"
"""True for an agent whose state many runs share. Selectors that destroy leave it alone."""
RUN_ID = "run_id"

_STATUS_KEYS = ("error", "waiting")
_MAX_INT_BITS = 1024


class Labels:
    """What some checkpoints say, on whichever branch they are."""

    def __init__(self, source: ObjectStore, commits: Iterable[Commit] = ()) -> None:
        self._source = source
        self.newest: dict[str, tuple[int, Label]] = {}
        """Each key's value, after the number of the checkpoint that gave it."""
        self.ever: set[tuple[str, str]] = set()
        """Each key with each value that it has had, as text."""
        self.is_encrypted = False
        """Whether there may be more, which only a graph's own serializer can read."""
        for commit in commits:
            self.add(commit)

    @property
    def values(self) -> dict[str, Label]:
        return {key: value for key, (_, value) in sorted(self.newest.items())}

    def add(self, commit: Commit) -> None:
        given = encoding.loads(commit.meta, plain=True) if commit.meta else {}
        if place := graphs.place_of(commit):
            if run := given["langgraph"].get("run"):  # It is in the clear in every thread.
                given = {RUN_ID: run, **given}
            if place.kind == graphs.CHECKPOINT and not place.ns:
                metadata = graphs.config_metadata(self._source, commit)
                self.is_encrypted |= metadata.is_encrypted
                given = metadata.values | given
        self._take(commit.number, given)

    def _take(self, number: int, given: Mapping[Any, Any]) -> None:
        for key, stored in given.items():
            if (value := as_label(stored)) is not None and _names_a_label(key, value):
                self.ever.add((key, as_text(value)))
                if key not in self.newest or number > self.newest[key][0]:
                    self.newest[key] = number, value


def as_label(value: object) -> Label | None:
    if isinstance(value, int):
        return value if value.bit_length() <= _MAX_INT_BITS else None
    if isinstance(value, UUID):
        return str(value)
    return value if isinstance(value, str | float) else None


def as_text(value: Label) -> str:
    """How `where` compares it. Python and JSON spell a boolean differently, and both match."""
    text = str(value)
    return text.lower() if text in ("True", "False") else text


def _names_a_label(key: object, value: Label) -> bool:
    """The others describe one step, and not the agent."""
    is_status = key in _STATUS_KEYS and isinstance(value, str)
    return isinstance(key, str) and key != INPUT and not is_status
