"""`SessionManager`, the public API for one session file and its checkpoints."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gitstate._util.files import explaining_failures
from gitstate._util.urls import is_database_url, require_folder
from gitstate.agent import Checkpoint, Ref
from gitstate.errors import CorruptedSessionError, InvalidInputError
from gitstate.sessions import files, hosts, versions
from gitstate.sessions.files import Content
from gitstate.sessions.health import Validator, Verdict, first_of
from gitstate.sessions.results import SessionRecovery, SessionRepair
from gitstate.sessions.session_file import SessionFile
from gitstate.store import Store


def session_store(store: Store | str | os.PathLike[str] | None = None) -> Store:
    """The store for session files: by default the user's data folder, as they have no project."""
    if isinstance(store, Store):
        return store
    chosen = os.environ.get("GITSTATE_DIR", "")
    if store is None and (not chosen or is_database_url(chosen)):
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
        require_folder(self.store.address, "Session files belong to one machine, and their history")
        # A history pulled from another machine keeps its name, even if that path is a link here.
        is_foreign = given != str(self.path) and not os.path.exists(given) and given in self.store
        self.agent = self.store.agent(given if is_foreign else str(self.path))
        self._file = SessionFile(self.path, self.agent, validator)

    @property
    def validator(self) -> Validator | None:
        return self._file.validator

    @validator.setter
    def validator(self, validator: Validator | None) -> None:
        self._file.validator = validator

    def __repr__(self) -> str:
        return f"SessionManager({str(self.path)!r}, {self.store!r})"

    def validate_history(self) -> bool:
        """Whether the file is known to be healthy. A missing or unrecognised one is not."""
        return self._file.judge(files.read(self.path)).health == "healthy"

    def history_corrupted(self) -> bool:
        """Whether the file is known to be broken, or has lost the conversation that it held."""
        return self._file.judge(files.read(self.path)).is_broken

    def snapshot(
        self,
        step: str = "snapshot",
        *,
        check: bool = True,
        force: bool = False,
        meta: Mapping[str, Any] | None = None,
        workdir: str | os.PathLike[str] | None = None,
    ) -> Checkpoint:
        """Saves the file, whatever its health. If it is unchanged, returns the newest checkpoint.

        Without `check` it is quicker: the file is only hashed, and what it has gained is stored.
        `force` saves an unchanged file too, so that the step's name exists. With `workdir`, the
        checkpoint also holds that folder, and a change to either is saved.
        """
        verdict, checkpoint = self._file.save(
            step, check=check, force=force, meta=meta, workdir=workdir
        )
        if checkpoint is None:
            raise self._file.missing_error()
        self._file.record_findings(verdict.errors, checkpoint)
        return checkpoint

    def checkpoint(self, step: str = "snapshot") -> Checkpoint | None:
        """Saves the file, unless it is broken or missing."""
        verdict, checkpoint = self._file.save(step, unless_broken=True)
        self._file.record_findings(verdict.errors, checkpoint)
        return checkpoint

    def read(self, ref: Ref | None = None) -> bytes:
        """The file as it was at `ref`, by default the newest checkpoint."""
        return versions.read(self.agent, ref).data

    def restore(
        self,
        ref: Ref,
        to: str | os.PathLike[str] | None = None,
        *,
        workdir: str | os.PathLike[str] | None = None,
    ) -> Checkpoint:
        """Puts that version back, after saving the present one. Returns its checkpoint.

        With `to` it is written there instead, and this file and its history stay as they are.
        With `workdir`, the checkpoint's files go back into that folder.
        """
        if to is not None and workdir is not None:
            raise InvalidInputError("Give `to` or `workdir`. agent.export_files copies the files.")
        self._file.follow_move()
        checkpoint = self.agent.checkpoint(ref)
        other = self if to is None else SessionManager(to, self.store, self.validator)
        if other.agent.name == self.agent.name:
            self._file.restore(checkpoint, workdir)
        elif versions.is_reset(checkpoint):
            raise InvalidInputError(
                f"@{checkpoint.number} is a reset, where there was no file. Choose an earlier one."
            )
        else:
            content = versions.read(self.agent, checkpoint)
            self._copy(content, other.path, "restore", f"from @{checkpoint.number} of {self.path}")
        return checkpoint

    def repair(
        self,
        *,
        format: str | None = None,
        ready: bool = False,
        drop_thinking: bool = False,
        model: str | None = None,
        shorten: bool = False,
        dry_run: bool = False,
    ) -> SessionRepair:
        """Makes the smallest change that leaves the file healthy, saving it before and after.

        Raises `CorruptedSessionError`, and leaves the file unchanged, if no repair is known.
        """
        from gitstate.transcripts import repair_bytes, rollouts

        damaged = self._file.require_content()
        try:
            repair = repair_bytes(
                damaged.data,
                format=format,
                ready=ready,
                drop_thinking=drop_thinking,
                model=model,
                shorten=shorten,
                file_name=self.path.name,
                earlier=self._file.earlier_versions(),
            )
        except rollouts.NoRoomError as error:
            repair = error.repair
        repaired = Content(repair.data, damaged.mode)
        if self.validator and (verdict := self._file.judge(repaired)).is_broken:
            raise CorruptedSessionError(
                f"No repair is known for {self.path}: {verdict.cause}. Recover it instead.",
                verdict.errors,
            )
        result = SessionRepair(repair.data, repair.changes, repair.invalidates_thinking)
        result = replace(result, new_session=self._file.new_session_for(damaged, repaired))
        if dry_run or not repair.changes:
            return result
        if other := result.new_session:
            copy = self._copy(repaired, other, "repair", f"a repaired copy of {self.path}")
            return replace(result, checkpoint=copy)
        saved = self._file.write(damaged, repaired, "damaged")
        checkpoint = self._file.save_verified(
            repaired, "repair", Verdict("healthy", repair.report.format)
        )
        self._file.record("repair", first_of(repair.changes), checkpoint, saved)
        return replace(result, checkpoint=checkpoint, saved=saved)

    def recover(
        self, *, before_error: bool = False, dry_run: bool = False
    ) -> SessionRecovery | None:
        """Rolls a broken or missing file back to its last good checkpoint since the last reset.

        Returns None for a healthy file. `before_error` also leaves out the request that the
        provider refused. Raises `CorruptedSessionError` where there is nothing to go back to.
        """
        from gitstate.sessions import recovering
        from gitstate.transcripts import rollouts

        self._file.follow_move()
        present = files.read(self.path)
        verdict = self._file.judge(present)
        if verdict.health == "healthy":
            return None
        if present and not verdict.is_broken:
            advice = "Restore one from its log, or give" if self._file.has_checkpoints() else "Give"
            raise InvalidInputError(
                f"{self.path} is not recognised as a conversation, so no version of it is known "
                f"to be good. {advice} SessionManager a validator."
            )
        target = recovering.choose_target(
            self.agent, present, self.validator, before_error=before_error
        )
        if target is None:
            raise self._no_good_checkpoint_error(present, verdict)
        recovery = recovering.count_losses(target, present, self.path.name)
        if present:
            data = rollouts.padded(present.data, target.content.data)
            target = target._replace(content=target.content._replace(data=data))
        recovery = replace(
            recovery, new_session=self._file.new_session_for(present, target.content)
        )
        if dry_run:
            return recovery
        if other := recovery.new_session:
            self._copy(target.content, other, "recover", f"an earlier version of {self.path}")
            return recovery
        saved = self._file.write(present, target.content, "damaged")
        if checkpoint := target.checkpoint:
            versions.return_to(self.agent, checkpoint)
        else:
            checkpoint = self._file.save_verified(target.content, "recover")
        cause = verdict.cause if present else "the file is missing"
        self._file.record(
            "rollback", cause, checkpoint, saved, messages_lost=recovery.messages_lost
        )
        return replace(recovery, checkpoint=checkpoint, saved=saved)

    def reset(self) -> Checkpoint | None:
        """Saves the file and removes it. Returns the checkpoint that has it, if there was a file.

        A later recovery never goes back to a checkpoint from before the reset.
        """
        saved = self._file.write(files.read(self.path), None, "before-reset")
        if next(versions.since_reset(self.agent), None):
            cause = f"the file was saved as @{saved.number}" if saved else "the file was missing"
            self._file.record("reset", cause, versions.mark_reset(self.agent), saved)
        return saved

    def _copy(self, content: Content, path: Path, step: str, cause: str) -> Checkpoint:
        """Writes another file. A paginated rollout takes the thread's id from its new name."""
        from gitstate.transcripts import rollouts

        id = hosts.id_of(path)
        is_new_thread = hosts.is_rollout(path) and id != hosts.id_of(self.path)
        if is_new_thread and rollouts.is_paginated(content.data):
            content = content._replace(data=rollouts.as_session(content.data, id))
        other = file_of(SessionManager(path, self.store, self.validator))
        other.write(files.read(path), content, f"before-{step}")
        copy = other.save_verified(content, step)
        other.record("rollback" if step == "recover" else step, cause, copy)
        return copy

    def _no_good_checkpoint_error(self, present: Content | None, verdict: Verdict) -> Exception:
        if present is None and not verdict.is_broken and not any(versions.since_reset(self.agent)):
            return self._file.missing_error()
        was_reset = self.agent.head and any(map(versions.is_reset, self.agent.log()))
        advice = "Check it to see if a repair is known, or reset it"
        if present is None or verdict.depends_on_history:
            advice = "Restore one from its log and check it"
        return CorruptedSessionError(
            f"{self.path} has no good checkpoint{' since its reset' if was_reset else ''}, and was "
            f"left as it is: {verdict.cause}. {advice}.",
            verdict.errors,
        )


def file_of(session: SessionManager) -> SessionFile:
    """The lower-level object that the session works through. It is for gitstate's own use."""
    return session._file
