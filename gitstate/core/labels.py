"""An agent's labels: the newest value of each plain key in its checkpoints' `meta`.

A prune moves those of the checkpoints that it drops into the `Labels` trailer of one that stays.
"""

from bisect import bisect
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias
from uuid import UUID

from gitstate import encoding
from gitstate.core import graphs
from gitstate.core.parts import SORTED
from gitstate.core.pauses import INPUT
from gitstate.encoding import arrays
from gitstate.errors import CorruptedStoreError
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import ReadView

Label: TypeAlias = str | int | float | bool
_ByNumber: TypeAlias = dict[int, dict[str, Label]]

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
        for number, each in (*kept(commit).items(), (commit.number, given)):
            self._take(number, each)

    def _take(self, number: int, given: Mapping[Any, Any]) -> None:
        for key, stored in given.items():
            if (value := as_label(stored)) is not None and _names_a_label(key, value):
                self.ever.add((key, as_text(value)))
                if key not in self.newest or number > self.newest[key][0]:
                    self.newest[key] = number, value


def kept(commit: Commit) -> _ByNumber:
    """The labels that a commit keeps for pruned checkpoints."""
    return _parse(commit.labels)


def carried(
    view: ReadView, main: list[Commit], others: list[Commit], keep: Collection[bytes]
) -> dict[bytes, bytes]:
    """For a prune: the new `labels` of the commits that take over those of the dropped ones.

    The heir is the next that stays on `main`, so a fork from there on has them. A value that
    the agent has replaced is not carried.
    """
    heirs, dropped = [c for c in reversed(main) if c.id in keep], dict[int, Labels]()
    numbers, everything = [heir.number for heir in heirs], [*main, *others]
    for commit in everything:
        if commit.id not in keep and (commit.meta or commit.labels):
            index = min(bisect(numbers, commit.number), len(heirs) - 1)
            dropped.setdefault(index, Labels(view.objects)).add(commit)
    unread, current = sorted(everything, key=lambda commit: commit.number), Labels(view.objects)

    def is_current(key: str, value: Label) -> bool:
        while unread and current.newest.get(key, (0,))[0] < unread[-1].number:
            current.add(unread.pop())
        return as_text(current.newest[key][1]) == as_text(value)

    changed = {}
    for index, lost in dropped.items():
        heir = heirs[index]
        own, rows = Labels(view.objects, [heir]).newest, kept(heir)
        if graphs.place_of(heir):  # Such a label says which checkpoints are one run's.
            lost.newest.pop(RUN_ID, None)
        for key, (number, value) in lost.newest.items():
            if number > own.get(key, (0,))[0] and is_current(key, value):
                rows.setdefault(number, {})[key] = value
        if rows != kept(heir):
            changed[heir.id] = _serialize(rows)
    return changed


def united(versions: list[bytes]) -> bytes:
    """One commit's `labels`, from copies that were pruned differently. The last one leads."""
    if len(present := set(filter(None, versions))) < 2:
        return max(present, default=b"")
    return _serialize({number: row for each in versions for number, row in _parse(each).items()})


def _parse(stored: bytes) -> _ByNumber:
    with suppress(CorruptedStoreError, ValueError, TypeError):
        rows = encoding.loads(stored, plain=True) if stored else ()
        return {number: dict(row) for number, row in rows if type(number) is int}
    return {}


def _serialize(rows: _ByNumber) -> bytes:
    return encoding.dumps([[number, rows[number]] for number in sorted(rows)], root="meta").strip()


def as_label(value: object) -> Label | None:
    if arrays.is_numpy(value):
        value = arrays.as_python(value)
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
    return isinstance(key, str) and key not in (INPUT, SORTED) and not is_status
