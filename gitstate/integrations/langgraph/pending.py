"""The writes of finished tasks, from when they are reported until a commit takes them.

They wait in a side log. If each were a commit, half of a thread's steps would change nothing.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeAlias

from gitstate import SideLog
from gitstate.integrations.langgraph.compat import writes_sort_key

Key: TypeAlias = tuple[str, str]
"""A checkpoint's namespace and id."""

_MAX_DEAD_BYTES = 1 << 17


class Write(NamedTuple):
    ns: str
    checkpoint: str
    task: str
    path: str
    place: int
    """Its position among the task's writes; negative for an error, an interrupt or a resume."""
    channel: str
    value: Any

    @property
    def key(self) -> Key:
        return self.ns, self.checkpoint


def deduplicated(writes: Iterable[Write]) -> list[Write]:
    """One checkpoint's writes without repeats, in LangGraph's order. Give them oldest first."""
    kept: dict[tuple[str, int], Write] = {}
    for write in writes:
        if write.place < 0 or (write.task, write.place) not in kept:
            kept[write.task, write.place] = write
    return sorted(kept.values(), key=lambda w: writes_sort_key(w.path, w.task, w.place))


class _Batch(NamedTuple):
    """One task's writes."""

    after: int
    """The newest checkpoint when they were reported. A restore to before it undoes them."""
    writes: list[Write]
    highest: int | None
    """If the task had a working folder, the highest number on any branch at that time."""

    def as_record(self) -> dict[str, Any]:
        record = {"after": self.after, "writes": [write._asdict() for write in self.writes]}
        return record if self.highest is None else record | {"highest": self.highest}


class Pending:
    """To change it, hold the log's lock and call `refresh` first."""

    def __init__(self, log: SideLog) -> None:
        self._log = log
        self._batches: dict[Key, list[_Batch]] = {}
        self._compacted_size = 0
        self.undone_edits = 0
        """The checkpoint with the edits that a restore has just taken out of the folder, if any.

        A task that finished before it must run again, since its work went with them.
        """

    @property
    def rests_on_files(self) -> bool:
        return any(
            each.highest is not None for batches in self._batches.values() for each in batches
        )

    def refresh(self) -> None:
        if not self._log.changed():
            return
        records, self._batches = self._log.read(), {}
        for record in records:
            for ns, checkpoint in record.get("taken", ()):
                self._batches.pop((ns, checkpoint), None)
            if writes := [Write(**fields) for fields in record.get("writes", ())]:
                batch = _Batch(record["after"], writes, record.get("highest"))
                self._batches.setdefault(writes[0].key, []).append(batch)

    def checkpoints(self) -> list[Key]:
        return list(self._batches)

    def of(self, key: Key, head: int) -> list[Write]:
        return [write for report in self.reports(key, head) for write in report]

    def reports(self, key: Key, head: int) -> list[list[Write]]:
        """A checkpoint's writes as its tasks reported them, oldest first."""
        return [batch.writes for batch in self._batches.get(key, ()) if self._stands(batch, head)]

    def add(self, writes: list[Write], head: int, highest: int | None = None) -> None:
        batch = _Batch(head, writes, highest)
        self._log.append(batch.as_record())
        self._batches.setdefault(writes[0].key, []).append(batch)

    def remove(self, keys: Collection[Key]) -> None:
        taken = [list(key) for key in keys if self._batches.pop(key, None)]
        limit = 2 * self._compacted_size + _MAX_DEAD_BYTES
        if taken and (not self._batches or self._log.append({"taken": taken}, sync=False) > limit):
            self._compact()

    def redo(self, keys: Iterable[Key], head: int, finished: Collection[str]) -> None:
        """Brings back what a restore undid, except for tasks that have finished again since."""
        for key in keys:
            again = {*finished, *(write.task for write in self.of(key, head))}
            for batch in self._batches[key].copy():
                if batch.writes[0].task not in again:
                    self.add(batch.writes, head)

    def drop_undone(self, head: int) -> None:
        """Call it before a commit, whose higher number would bring back what a restore undid."""
        if not all(
            self._stands(batch, head) for batches in self._batches.values() for batch in batches
        ):
            self._batches = {
                key: kept
                for key, batches in self._batches.items()
                if (kept := [batch for batch in batches if self._stands(batch, head)])
            }
            self._compact()

    def _stands(self, batch: _Batch, head: int) -> bool:
        return batch.after <= head and (batch.highest is None or batch.highest >= self.undone_edits)

    def _compact(self) -> None:
        if records := [each.as_record() for batches in self._batches.values() for each in batches]:
            self._compacted_size = self._log.replace(records)
        else:
            self._compacted_size = 0
            self._log.clear()
