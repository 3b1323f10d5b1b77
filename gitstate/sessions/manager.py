"""One session file and its checkpoints."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gitstate._util.files import explaining_failures
from gitstate.core.checkpoint import Checkpoint, Ref
from gitstate.errors import (
    ConflictError,
    CorruptedSessionError,
    CorruptedStoreError,
    InvalidInputError,
    NotFoundError,
)
from gitstate.repo import layout
from gitstate.sessions import files, health, versions
from gitstate.sessions.files import Content
from gitstate.sessions.health import Validator, Verdict
from gitstate.sessions.results import SessionRecovery, SessionRepair
from gitstate.store import Store

if TYPE_CHECKING:
    from gitstate.transcripts import Finding

_MOST_ATTEMPTS = 20
_MOST_FINDINGS_LOGGED = 20
_MOST_VERSIONS_READ = 200


def session_store(store: Store | str | os.PathLike[str] | None = None) -> Store:
    """Session files belong to no project, so by default they go to the user's data folder."""
    if isinstance(store, Store):
        return store
    if store is None and not os.environ.get("GITSTATE_DIR"):
        from platformdirs import user_data_dir

        # A user id with no home, as in many containers, gets the project's store.
        with suppress(RuntimeError):
            if os.path.isabs(folder := user_data_dir("gitstate", appauthor=False)):
                store = folder
    return Store(store)


class SessionManager:
    """Versions a file that another program writes, byte for byte, as an agent named by its path.

    `validator` is given a version's bytes, and refuses them by returning something false or by
    raising `ValueError`. It alone judges a file whose format is not recognised.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        store: Store | str | os.PathLike[str] | None = None,
        validator: Validator | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
            raise InvalidInputError(f"{path!r} is not a path. Give the session file's.")
        if validator is not None and not callable(validator):
            raise InvalidInputError(f"validator must be a function of bytes, not {validator!r}.")
        with explaining_failures(f"find {path}"):
            given = os.path.abspath(os.path.expanduser(path))
            self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self.store = session_store(store)
        self.validator = validator
        # A history from another machine keeps its name, though that leads through a link here.
        is_foreign = given != str(self.path) and not os.path.exists(given) and given in self.store
        self.agent = self.store.agent(given if is_foreign else str(self.path))
        self._logged: Sequence[Finding] = ()
        self._last_verdict: tuple[bytes, Verdict] | None = None

    def __repr__(self) -> str:
        return f"SessionManager({str(self.path)!r}, {self.store!r})"

    def validate_history(self) -> bool:
        """Whether the file is known to be healthy. A missing or unrecognised one is not."""
        return self._judge(files.read(self.path)).health == "healthy"

    def history_corrupted(self) -> bool:
        """Whether the file is known to be broken, or has lost the conversation that it held."""
        return self._judge(files.read(self.path)).is_broken

    def snapshot(
        self,
        step: str = "snapshot",
        *,
        check: bool = True,
        force: bool = False,
        meta: Mapping[str, Any] | None = None,
    ) -> Checkpoint:
        """Saves the file, whatever its health. If it is unchanged, returns the newest checkpoint.

        Without `check` the health is not judged now, and the cost is a hash and the growth.
        `force` saves an unchanged file too, so that the step's name exists.
        """
        verdict, checkpoint = self._save(step, check=check, force=force, meta=meta)
        if checkpoint is None:
            raise self._missing()
        self._log_findings(verdict.errors if verdict else (), checkpoint)
        return checkpoint

    def checkpoint(self, step: str = "snapshot") -> Checkpoint | None:
        """Saves the file, unless it is broken or missing."""
        verdict, checkpoint = self._save(step, only_sound=True)
        self._log_findings(verdict.errors if verdict else (), checkpoint)
        return checkpoint

    def read(self, ref: Ref | None = None) -> bytes:
        """The file as it was at `ref`, by default the newest checkpoint."""
        return versions.read(self.agent, ref).data

    def restore(self, ref: Ref, to: str | os.PathLike[str] | None = None) -> Checkpoint:
        """Puts that version back, after saving the present one. Returns its checkpoint.

        With `to` it is written there instead, and this file and its history stay as they are.
        """
        checkpoint = self.agent.checkpoint(ref)
        content = None if versions.is_reset(checkpoint) else versions.read(self.agent, checkpoint)
        other = self if to is None else SessionManager(to, self.store, self.validator)
        if other.agent.name == self.agent.name:
            present = files.read(self.path)
            self._write(present, content, "before-restore")
            if self.agent.head != checkpoint:
                self.agent.restore(checkpoint)
            elif content and not present:
                self._record("restore", "the file was missing", checkpoint)
        elif content is None:
            raise InvalidInputError(
                f"@{checkpoint.number} is a reset, where there was no file. Choose an earlier one."
            )
        else:
            present = files.read(other.path)
            other._write(present, content, "before-restore")
            copy = other._keep(content, "restore")
            other._record("restore", f"from @{checkpoint.number} of {self.path}", copy)
        return checkpoint

    def repair(
        self,
        *,
        format: str | None = None,
        ready: bool = False,
        drop_thinking: bool = False,
        dry_run: bool = False,
    ) -> SessionRepair:
        """Makes the smallest change that leaves the file healthy, saving it before and after.

        Raises `CorruptedSessionError`, and leaves the file be, where no repair is known.
        """
        from gitstate.transcripts import repair_bytes

        damaged = self._require_content()
        repair = repair_bytes(
            damaged.data,
            format=format,
            ready=ready,
            drop_thinking=drop_thinking,
            file_name=self.path.name,
            earlier=self._earlier_versions(),
        )
        repaired = Content(repair.data, damaged.mode)
        if self.validator and (verdict := self._judge(repaired)).is_broken:
            raise CorruptedSessionError(
                f"No repair is known for {self.path}: {verdict.cause}. Recover it instead.",
                verdict.errors,
            )
        result = SessionRepair(repair.data, repair.changes, repair.invalidates_thinking)
        if dry_run or not repair.changes:
            return result
        saved = self._write(damaged, repaired, "damaged")
        checkpoint = self._keep(repaired, "repair", Verdict("healthy", repair.report.format))
        more = f", and {len(repair.changes) - 1:,} more" if len(repair.changes) > 1 else ""
        self._record("repair", f"{repair.changes[0]}{more}", checkpoint, saved)
        return replace(result, checkpoint=checkpoint, saved=saved)

    def recover(
        self, *, before_error: bool = False, dry_run: bool = False
    ) -> SessionRecovery | None:
        """Rolls a broken or missing file back to its last good checkpoint since the last reset.

        Returns None for a healthy file. `before_error` also leaves out the request that the
        provider refused. Raises `CorruptedSessionError` where there is nothing to go back to.
        """
        from gitstate.sessions import recovering

        present = files.read(self.path)
        verdict = self._judge(present)
        if verdict.health == "healthy":
            return None
        if present and not verdict.is_broken:
            raise InvalidInputError(
                f"{self.path} is not recognised as a conversation, so no version of it is known "
                "to be good. Restore one from its log, or give SessionManager a validator."
            )
        target = recovering.choose(self.agent, present, self.validator, before_error=before_error)
        if target is None:
            raise self._no_way_back(present, verdict)
        recovery = recovering.cost(target, present, self.path.name)
        if dry_run:
            return recovery
        saved = self._write(present, target.content, "damaged")
        if checkpoint := target.checkpoint:
            versions.return_to(self.agent, checkpoint)
        else:
            checkpoint = self._keep(target.content, "recover")
        cause = verdict.cause if present else "the file is missing"
        self._record("rollback", cause, checkpoint, saved, messages_lost=recovery.messages_lost)
        return replace(recovery, checkpoint=checkpoint, saved=saved)

    def reset(self) -> Checkpoint | None:
        """Saves the file and removes it. Returns the checkpoint that has it, if there was a file.

        No later recovery goes back across this.
        """
        saved = self._write(files.read(self.path), None, "before-reset")
        if next(versions.since_reset(self.agent), None):
            cause = f"the file was saved as @{saved.number}" if saved else "the file was missing"
            self._record("reset", cause, versions.mark_reset(self.agent), saved)
        return saved

    def _has_checkpoints(self) -> bool:
        """False too where the store is out of reach, as for a user with no home."""
        return os.access(self.store.path, os.X_OK) and self.agent.name in self.store

    def _earlier_versions(self) -> Iterator[bytes]:
        if self._has_checkpoints():
            yield from map(self.read, islice(versions.since_reset(self.agent), _MOST_VERSIONS_READ))

    def _require_content(self) -> Content:
        if content := files.read(self.path):
            return content
        raise self._missing()

    def _missing(self) -> NotFoundError:
        head = self.agent.head
        if head and versions.is_reset(head):
            advice = "It was reset. To get it back, restore an earlier checkpoint from its log."
        elif head:
            advice = "`gitstate recover` brings back its last good checkpoint."
        else:
            advice = "Check the path. `gitstate sessions` lists the sessions that there are."
        return NotFoundError(f"There is no file {self.path}. {advice}")

    def _no_way_back(self, present: Content | None, verdict: Verdict) -> Exception:
        if present is None and not verdict.is_broken and not any(versions.since_reset(self.agent)):
            return self._missing()
        was_reset = self.agent.head and any(map(versions.is_reset, self.agent.log()))
        advice = "Try a repair, or a reset" if present else "Restore one from its log and repair it"
        if any(error.code == "provider-refused" for error in verdict.errors):
            advice = "Recover it with --before-error, or reset it"
        return CorruptedSessionError(
            f"{self.path} has no good checkpoint{' since its reset' if was_reset else ''}, and was "
            f"left as it is: {verdict.cause}. {advice}.",
            verdict.errors,
        )

    def _judge(self, content: Content | None) -> Verdict:
        data = content.data if content else None
        if data is None or self.validator:
            return health.judge(self.agent, data, self.validator)
        # One mending asks about the same bytes several times, and a hash is cheaper than a check.
        digest, verdict = hashlib.sha256(data).digest(), self._last_verdict
        if verdict is None or verdict[0] != digest or not verdict[1].is_by_rules_alone:
            verdict = self._last_verdict = digest, health.judge(self.agent, data, None)
        return verdict[1]

    def _log_findings(self, errors: Sequence[Finding], checkpoint: Checkpoint | None) -> None:
        """Only those that are news, for a caller that asks in a loop."""
        for error in errors[:_MOST_FINDINGS_LOGGED]:
            if error not in self._logged:
                self._record("finding", str(error), checkpoint, code=error.code)
        self._logged = errors[:_MOST_FINDINGS_LOGGED]

    def _save(
        self,
        step: str,
        *,
        check: bool = True,
        only_sound: bool = False,
        force: bool = False,
        meta: Mapping[str, Any] | None = None,
    ) -> tuple[Verdict | None, Checkpoint | None]:
        for _ in range(_MOST_ATTEMPTS):
            # In this order, a slower process can't save an older version on top of a newer one.
            head, content = self.agent.head, files.read(self.path)
            verdict = self._judge(content) if check else None
            if content is None or (only_sound and verdict and verdict.is_broken):
                return verdict, None
            details = {**(meta or {}), **(verdict.meta if verdict else {})}
            with suppress(ConflictError):
                return verdict, versions.save(self.agent, head, content, step, details, force=force)
        raise ConflictError(f"Other processes kept saving {self.path} first. Try again.")

    def _keep(self, content: Content, step: str, verdict: Verdict | None = None) -> Checkpoint:
        """Saves what may be the only copy, so it is read back before it counts as saved."""
        verdict = verdict or self._judge(content)
        for attempt in range(_MOST_ATTEMPTS):
            with suppress(ConflictError, CorruptedStoreError):
                head = self.agent.head
                saved = versions.save(
                    self.agent, head, content, step, verdict.meta, whole=attempt > 0
                )
                if self.read(saved) == content.data:
                    self._log_findings(verdict.errors, saved)
                    return saved
        raise CorruptedStoreError(
            f"{self.path} could not be read back from the store. Run `gitstate verify` on it."
        )

    def _write(self, old: Content | None, new: Content | None, step: str) -> Checkpoint | None:
        """Saves `old` under `step`, then makes the file hold `new`. None is no file."""

        def rescue(late: Content) -> None:
            self._keep(late, "late-write")

        saved = self._keep(old, step) if old else None
        if new and not (old and old.data == new.data):
            files.replace(self.path, old, new, rescue)
        elif old and not new:
            files.remove(self.path, old, rescue)
        return saved

    def _make_store(self) -> None:
        with suppress(OSError):  # Whatever then writes there says what is wrong.
            layout.make_store(str(self.store.path))

    def _record(
        self,
        kind: str,
        cause: str,
        checkpoint: Checkpoint | None = None,
        saved: Checkpoint | None = None,
        **details: Any,
    ) -> None:
        self._make_store()
        if saved:
            details["saved"] = saved.number
        number = checkpoint.number if checkpoint else None
        self.store.record_event(kind, cause, self.agent.name, number, **details)
