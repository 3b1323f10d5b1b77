"""The steps that session operations are made of: check the file, save it, rewrite it, log it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gitstate._util import shell
from gitstate.agent import Agent, Checkpoint
from gitstate.errors import ConflictError, CorruptedStoreError, NotFoundError
from gitstate.sessions import files, health, hosts, moving, packed, versions
from gitstate.sessions.files import Content
from gitstate.sessions.health import UNCHECKED, Validator, Verdict

if TYPE_CHECKING:
    from gitstate.transcripts import Finding

Folder = str | os.PathLike[str] | None

_MAX_ATTEMPTS = 20
_MAX_FINDINGS_RECORDED = 20
_MAX_VERSIONS_READ = 200


class SessionFile:
    """A file that another program writes, and the agent that holds its versions."""

    def __init__(self, path: Path, agent: Agent, validator: Validator | None) -> None:
        self.path, self.agent, self.validator = path, agent, validator
        self.is_unattended = False
        """Nobody will confirm a change, so only what is recognised may be called broken."""
        self._recorded: Sequence[Finding] = ()
        self._last_verdict: tuple[bytes, Verdict] | None = None

    def has_checkpoints(self) -> bool:
        """Also False if the store can't be entered, as for a user with no home folder."""
        return os.access(self.agent.store.path, os.X_OK) and self.agent.name in self.agent.store

    def follow_move(self) -> None:
        moving.follow(self.agent, self.path)

    def earlier_versions(self) -> Iterator[bytes]:
        """The saved versions since the last reset, newest first."""
        if self.has_checkpoints():
            for checkpoint in islice(versions.since_reset(self.agent), _MAX_VERSIONS_READ):
                yield versions.read(self.agent, checkpoint).data

    def require_content(self) -> Content:
        if content := files.read(self.path):
            return content
        raise self.missing_error()

    def missing_error(self) -> NotFoundError:
        head = self.agent.head
        if head and (place := moving.moved_to(head)):
            advice = f"It was moved to {place}, and its history goes on there."
        elif head and versions.is_reset(head):
            advice = "It was reset. To get it back, restore an earlier checkpoint from its log."
        elif head:
            advice = "`gitstate recover` brings back its last good checkpoint."
        else:
            advice = "Check the path. `gitstate sessions` lists the sessions that there are."
        return NotFoundError(f"There is no file {self.path}. {advice}")

    def judge(self, content: Content | None) -> Verdict:
        """The file's health if it held `content`. None means a missing file."""
        data = content.data if content else None
        if data is None or self.validator:
            return health.judge(self.agent, data, self.validator, self.is_unattended)
        # One repair asks about the same bytes several times, and a hash is cheaper than a check.
        digest, last = hashlib.sha256(data).digest(), self._last_verdict
        if last is None or last[0] != digest or last[1].depends_on_history:
            last = self._last_verdict = (
                digest,
                health.judge(self.agent, data, None, self.is_unattended),
            )
        return last[1]

    def save(
        self,
        step: str,
        *,
        check: bool = True,
        unless_broken: bool = False,
        force: bool = False,
        meta: Mapping[str, Any] | None = None,
        workdir: Folder = None,
    ) -> tuple[Verdict, Checkpoint | None]:
        """Saves the file as it is now. There is no checkpoint if it is missing or was refused."""
        self.follow_move()
        agent = self._with(workdir)
        for _ in range(_MAX_ATTEMPTS):
            # The head is read first, so a slow process can't save an old version over a newer one.
            head, content = self.agent.head, files.read(self.path)
            verdict = self.judge(content) if check else UNCHECKED
            if content is None or (unless_broken and verdict.is_broken):
                return verdict, None
            details = {**(meta or {}), **(verdict.meta if check else {})}
            with suppress(ConflictError):
                saved = versions.save(agent, head, content, step, details, force=force)
                if (
                    workdir is not None
                    and saved == head
                    and not versions.holds_folder(agent, saved)
                ):
                    saved = versions.save(agent, head, content, step, details, force=True)
                return verdict, saved
        raise ConflictError(f"Other processes kept saving {self.path} first. Try again.")

    def save_verified(
        self, content: Content, step: str, verdict: Verdict | None = None
    ) -> Checkpoint:
        """Saves the content and reads it back, since the store's may soon be the only copy."""
        verdict = verdict or self.judge(content)
        for attempt in range(_MAX_ATTEMPTS):
            with suppress(ConflictError, CorruptedStoreError):
                head = self.agent.head
                saved = versions.save(
                    self.agent, head, content, step, verdict.meta, trust_head=attempt == 0
                )
                if versions.read(self.agent, saved).data == content.data:
                    self.record_findings(verdict.errors, saved)
                    return saved
        raise CorruptedStoreError(
            f"{self.path} could not be read back from the store. Run `gitstate verify` on it."
        )

    def write(self, old: Content | None, new: Content | None, step: str) -> Checkpoint | None:
        """Saves `old` under `step`, then makes the file hold `new`. None means no file."""
        if packed.is_packed(self.path):
            raise packed.read_only_error(self.path)
        self._require_unmoved(old, new)
        self.follow_move()
        rescue = partial(self.save_verified, step="late-write")
        saved = self.save_verified(old, step) if old else None
        if new and not (old and old.data == new.data):
            files.replace(self.path, old, new, rescue)
        elif old and not new:
            files.remove(self.path, old, rescue)
        return saved

    def new_session_for(self, old: Content | None, new: Content) -> Path | None:
        """Where `new` must go instead, if writing it over `old` would move a rollout's bytes."""
        from gitstate.transcripts import rollouts

        if old and not packed.is_packed(self.path) and rollouts.moves_bytes(old.data, new.data):
            for other in hosts.new_rollouts(self.path, new.data):
                # Asked again, it makes no second copy, unless the first has been used since.
                there = files.read(other)
                if not there or there.data == rollouts.as_session(new.data, hosts.id_of(other)):
                    return other
        return None

    def _require_unmoved(self, old: Content | None, new: Content | None) -> None:
        from gitstate.transcripts import rollouts

        if not (other := self.new_session_for(old, new or Content(b""))):
            return
        advice = "Start a new session in Codex instead."
        if new:
            option, resume = (
                shell.join("--to", str(other)),
                hosts.resume_command(hosts.CODEX, other),
            )
            advice = f"To make it a new session, restore with `{option}`, then `{resume}`."
        raise ConflictError(
            f"{self.path} was left as it is: {rollouts.REASON}, and this would move them. {advice}"
        )

    def restore(
        self, checkpoint: Checkpoint, workdir: Folder = None
    ) -> tuple[Checkpoint | None, versions.Report]:
        """Puts that version back, and its files into any `workdir`.

        Returns the checkpoint of what they held, if there was anything, and what the folder got.
        """
        content = None if versions.is_reset(checkpoint) else versions.read(self.agent, checkpoint)
        agent, unsaved, step = self._with(workdir), None, "before-restore"
        # Asked first, so that a folder that is refused leaves the file as it is too.
        plan = versions.rehearse(agent, checkpoint)
        if plan and plan.saves_first:  # As one version with the file, which one undo brings back.
            unsaved = self.save(step, force=True, workdir=workdir)[1]
            if not unsaved and versions.is_reset(agent.checkpoint()):
                unsaved = versions.mark_reset(agent, step)
        saved = self.write(files.read(self.path), content, step) or unsaved
        if self.agent.head == checkpoint and content and not saved:
            self.record("restore", "the file was missing", checkpoint)
        report = (
            versions.restore(agent, checkpoint) if plan or self.agent.head != checkpoint else None
        )
        if report and unsaved and not report.unsaved:
            report = report._replace(saves_first=True, unsaved=saved)
        return saved or (report.unsaved if report else None), report

    def _with(self, workdir: Folder) -> Agent:
        """Only a call that is given a folder touches one. The rest carry the files forward."""
        return (
            self.agent
            if workdir is None
            else self.agent.store.agent(self.agent.name, workdir=workdir)
        )

    def record(
        self,
        kind: str,
        cause: str,
        checkpoint: Checkpoint | None = None,
        saved: Checkpoint | None = None,
        **details: Any,
    ) -> None:
        """Adds an event to the store's log."""
        if saved:
            details["saved"] = saved.number
        number = checkpoint.number if checkpoint else None
        self.agent.store.record_event(kind, cause, self.agent.name, number, **details)

    def record_findings(self, errors: Sequence[Finding], checkpoint: Checkpoint | None) -> None:
        """Records those that the last call didn't have, so that polling doesn't fill the log."""
        for error in errors[:_MAX_FINDINGS_RECORDED]:
            if error not in self._recorded:
                self.record("finding", str(error), checkpoint, code=error.code)
        self._recorded = errors[:_MAX_FINDINGS_RECORDED]
