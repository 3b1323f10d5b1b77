"""Files named `<agent_id>_<step>.json`, as checkpoints.

The files stay where they are, so the agent must know which it has imported, even after a prune.
That ledger is in each checkpoint's `extra`, so one commit both imports a file and records it.
"""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gitstate import encoding, errors
from gitstate._util.files import explaining_failures
from gitstate._util.names import checked_name
from gitstate._util.times import parse_timestamp
from gitstate.agent import Agent, Checkpoint, State
from gitstate.importing.files import read_file

_LEDGER = "step_files"
_REQUIRED_KEYS = {"agent_id", "step", "memory"}


class StepFile(NamedTuple):
    """A file's metadata. Its state is left out, since all of them might not fit in memory."""

    time: datetime
    modified: int
    path: Path
    agent_id: str
    step: str
    digest: str
    stamp: str


class Scan(NamedTuple):
    files: list[StepFile]
    """Oldest first."""
    unreadable: dict[str, errors.GitStateError]


class StepWriter:
    """Saves to an agent, carrying its ledger forward."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.taken: dict[str, str] = {}
        """The digest of each file's content, and its name, size and mtime as a stamp."""
        self._head: Checkpoint | None = None

    def recall(self) -> datetime | None:
        """Loads the ledger. If it may have been pruned, returns the time that it covered."""
        if not self.agent.head:
            return None
        history = sorted(self.agent.log(all=True), key=lambda found: found.number, reverse=True)
        in_doubt = datetime.now(UTC) if self._was_pruned(history[0].number + 1) else None
        for checkpoint, older in zip(history, [*history[1:], None], strict=True):
            if self._learn_from(checkpoint):
                break
            if checkpoint.number - 1 > (older.number if older else 0):
                in_doubt = in_doubt or checkpoint.time
        return in_doubt

    def save(self, step: str, memory: Any, decisions: Any) -> Checkpoint:
        while True:
            with suppress(errors.ConflictError):
                self._catch_up()
                return self._commit(step, memory, decisions, self.taken)

    def take(self, files: Iterable[StepFile], progress: Callable[[], object]) -> list[Checkpoint]:
        """Imports the files, skipping any that another process imports first."""
        added = []
        for file in files:
            while self._lacks(file):
                with suppress(errors.ConflictError):
                    added += self._take(file)
                    break
            progress()
        return added

    def _lacks(self, file: StepFile) -> bool:
        self._catch_up()
        return file.digest not in self.taken

    def _take(self, listed: StepFile) -> list[Checkpoint]:
        found = _read(listed.path)
        if found is None or found[0].agent_id != listed.agent_id:
            return []  # It has been replaced since the scan.
        file, record = found
        meta = {"file": file.path.name}
        meta |= {key: record[key] for key in ("timestamp", "context_length") if key in record}
        taken = self.taken | {file.digest: file.stamp}
        decisions = record.get("decisions", [])
        return [self._commit(file.step, record["memory"], decisions, taken, meta, file.time)]

    def _commit(
        self,
        step: str,
        memory: Any,
        decisions: Any,
        taken: dict[str, str],
        meta: dict[str, Any] | None = None,
        time: datetime | None = None,
    ) -> Checkpoint:
        extra: dict[str, Any] = {_LEDGER: taken}
        if type(decisions) is not list:  # A file could hold anything there.
            extra["decisions"], decisions = decisions, []
        self._head = self.agent.save(
            step, memory, decisions, meta=meta, extra=extra, time=time, expect=self._head or 0
        )
        self.taken = taken
        return self._head

    def _catch_up(self) -> None:
        head = self.agent.head
        if head and not (self._head and self._head.number == head.number):
            self._learn_from(head)
        self._head = head

    def _learn_from(self, checkpoint: Checkpoint) -> bool:
        try:
            self.taken = self.agent.get(("extra", _LEDGER), checkpoint) | self.taken
        except errors.NotFoundError:
            return False
        return True

    def _was_pruned(self, number: int) -> bool:
        try:
            self.agent.checkpoint(number)
        except errors.NotFoundError as error:
            return isinstance(error, errors.PrunedError)
        return False


def decisions_of(state: State) -> Any:
    """The decisions as they were given to `StepWriter`."""
    is_ours = isinstance(state.extra, dict) and _LEDGER in state.extra
    return state.extra.get("decisions", state.decisions) if is_ours else state.decisions


def candidates(folder: Path, prefix: str = "") -> list[Path]:
    """By name alone, `a_b_c.json` may be agent `a`'s or agent `a_b`'s: `scan` looks inside."""
    with explaining_failures(f"list {folder}"):
        names = os.listdir(folder) if folder.is_dir() else []
    named = [name for name in names if name.startswith(prefix) and name.lower().endswith(".json")]
    return [folder / name for name in sorted(named) if (folder / name).is_file()]


def scan(paths: Iterable[Path], known_stamps: Iterable[str] = ()) -> Scan:
    """Leaves out JSON of other kinds, and does not open a file whose stamp is known."""
    known, found = set(known_stamps), Scan([], {})
    for path in paths:
        try:
            if _stamp(path)[0] not in known and (read := _read(path)):
                found.files.append(read[0])
        except errors.GitStateError as error:
            found.unreadable[path.name] = error
    found.files.sort()
    return found


def _stamp(path: Path) -> tuple[str, int]:
    with explaining_failures(f"read {path}"):
        status = path.stat()
    return f"{path.name} {status.st_size} {status.st_mtime_ns}", status.st_mtime_ns


def _read(path: Path) -> tuple[StepFile, dict[str, Any]] | None:
    stamp, modified = _stamp(path)
    record = read_file(path).value()
    if not (isinstance(record, dict) and record.keys() >= _REQUIRED_KEYS):
        return None
    digest = hashlib.sha256()
    try:
        step = checked_name(str(record["step"]), "Its step")
        for key in ("agent_id", "step", "timestamp", "memory", "decisions"):
            digest.update(encoding.dumps(record.get(key), root=key) + b"\n")
    except errors.GitStateError as error:
        raise errors.InvalidInputError(f"Can't take {path}. {error}") from error
    time = parse_timestamp(record.get("timestamp")) or datetime.fromtimestamp(modified / 1e9, UTC)
    owner = str(record["agent_id"])
    return StepFile(time, modified, path, owner, step, digest.hexdigest()[:32], stamp), record
