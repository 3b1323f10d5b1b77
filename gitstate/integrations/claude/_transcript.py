"""One transcript as an agent. Its entries are the memory, and the SDK's summary is the `extra`."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from claude_agent_sdk import SessionKey, SessionSummaryEntry, fold_session_summary

from gitstate import Agent, Checkpoint, ConflictError, NotFoundError
from gitstate.integrations._conversations import KEY, read
from gitstate.integrations._workdirs import WithFolder
from gitstate.integrations.claude._seen_entries import SeenEntries
from gitstate.transcripts import step_name

_SUMMARY = "summary"

_logger = logging.getLogger("gitstate")


class Transcript:
    """For one thread at a time. Other processes may write to the agent between any two calls."""

    def __init__(self, agent: Agent, key: SessionKey) -> None:
        self._agent = agent
        self._with_folder = WithFolder(agent)
        self._key = key
        self._known: tuple[SeenEntries, Checkpoint | None] = SeenEntries(), None

    def load(self) -> list[Any] | None:
        entries, checkpoint = read(self._agent)
        self._known = SeenEntries(entries), checkpoint
        return entries if checkpoint else None

    def append(self, batch: list[Any], folder: Callable[[], str | None]) -> None:
        self._agent.retry(lambda: self._append(batch, folder))

    def _append(self, batch: list[Any], folder: Callable[[], str | None]) -> None:
        seen, head = self._catch_up()
        fresh = seen.unseen(batch)
        if not fresh:
            return
        options: dict[str, Any] = {}
        if self._key.get("subpath") is None:
            before = summary(self._agent, self._key, head) if head else None
            options["extra"] = {_SUMMARY: fold_session_summary(before, self._key, fresh)["data"]}
        step = step_name(fresh, "claude-code")

        def save(agent: Agent, **more: Any) -> Checkpoint:
            return agent.append(step, {KEY: fresh}, expect=head or 0, **options, **more)

        # A title or a tag may come long after, when the folder holds another session's work.
        is_work = any("message" in entry for entry in fresh)
        self._advance(fresh, self._save_with(folder, save) if is_work else save(self._agent))

    def _save_with(
        self, folder: Callable[[], str | None], save: Callable[..., Checkpoint]
    ) -> Checkpoint:
        """Saves without a folder that is refused, since the SDK drops a batch that fails."""
        agent = None
        try:
            agent = self._with_folder(folder())
            return save(agent)
        except Exception as error:
            if agent is self._agent or isinstance(error, ConflictError):
                raise
            saved = save(self._agent, meta={"stale_files": True})
            cause = f"the entries were saved, and the folder was not: {error}"
            _logger.warning("In @%d of %r, %s", saved.number, self._agent.name, cause)
            self._agent.store.record_event("files-failed", cause, self._agent.name, saved.number)
            return saved

    def _catch_up(self) -> tuple[SeenEntries, Checkpoint | None]:
        head, known = self._agent.head, self._known[1]
        if head != known:
            added = self._added(known, head) if known and head else None
            if added is None:
                self.load()
            else:
                self._advance(added, head)
        return self._known

    def _advance(self, added: list[Any], checkpoint: Checkpoint | None) -> None:
        # Forget it first, so that a failure can't leave it ahead of its checkpoint.
        (seen, _), self._known = self._known, (SeenEntries(), None)
        seen.extend(added)
        self._known = seen, checkpoint

    def _added(self, old: Checkpoint, new: Checkpoint) -> list[Any] | None:
        """What others appended, at the cost of the change. None if they did anything else."""
        added = []
        try:
            changes = self._agent.diff(old, new, path=("memory", KEY))
            for index, change in enumerate(changes, len(self._known[0])):
                if (change.op, change.path) != ("add", ("memory", KEY, index)):
                    return None
                added.append(change.new)
        except NotFoundError:
            return None
        return added


def summary(agent: Agent, key: SessionKey, checkpoint: Checkpoint) -> SessionSummaryEntry:
    data = None
    with suppress(NotFoundError):
        data = agent.get(("extra", _SUMMARY), checkpoint, plain=True)
    if data is None:  # Something else saved this checkpoint: a repair, say.
        entries = agent.get(("memory", KEY), checkpoint, plain=True)
        data = fold_session_summary(None, key, entries)["data"]
    return {"session_id": key["session_id"], "mtime": milliseconds(checkpoint), "data": data}


def milliseconds(checkpoint: Checkpoint) -> int:
    return int(checkpoint.time.timestamp() * 1000)
