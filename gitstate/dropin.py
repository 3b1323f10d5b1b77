"""A stand-in for the small class that writes one JSON file for each step."""

import logging
import os
import re
import threading
from contextlib import suppress
from datetime import datetime
from typing import Any

from gitstate._util.urls import is_database_url
from gitstate.agent import Agent, Checkpoint, State
from gitstate.errors import (
    CheckpointNotFoundError,
    GitStateError,
    InvalidInputError,
    NotFoundError,
    PrunedError,
)
from gitstate.importing import step_files
from gitstate.importing.step_files import StepFile, StepWriter
from gitstate.store import Store

_logger = logging.getLogger("gitstate")


class StepNotFoundError(CheckpointNotFoundError, FileNotFoundError):
    """`AgentCheckpoint` has no such step. It is what code that opened a file would catch."""


class AgentCheckpoint:
    """Saves and restores steps by name, in a store at `checkpoint_dir`.

    Files there named `<agent_id>_<step>.json` are taken in on first use, and left as they are.
    """

    def __init__(
        self, agent_id: str, checkpoint_dir: str | os.PathLike[str] = "checkpoints"
    ) -> None:
        self.agent_id = agent_id
        self.checkpoint_dir = checkpoint_dir
        self.state: dict[Any, Any] = {}
        self._steps = _Steps(agent_id, checkpoint_dir)

    def save(self, step_name: str, memory: Any, decisions: Any) -> str:
        """Returns the checkpoint's ref, such as `@12`, which a prune does not change."""
        return f"@{self._current().save(str(step_name), memory, decisions).number}"

    def restore(self, step_name: str) -> dict[str, Any]:
        """The latest save of that step, or the one that `save` gave this ref. It moves nothing."""
        checkpoint, state = self._current().load(str(step_name))
        from_file = checkpoint.meta if "file" in checkpoint.meta else {}
        return {
            "agent_id": self.agent_id,
            "step": step_name if str(step_name) == checkpoint.step else checkpoint.step,
            "timestamp": _if_utc(from_file.get("timestamp")) or checkpoint.time.isoformat(),
            "memory": state.memory,
            "decisions": step_files.decisions_of(state),
            "context_length": from_file.get("context_length") or len(str(state.memory)),
        }

    def prune_old_checkpoints(self, keep_last: int = 5) -> None:
        """Keeps the latest save of each of the `keep_last` most recently saved step names."""
        if type(keep_last) is not int or keep_last < 1:
            raise InvalidInputError(
                f"Can't keep the last {keep_last!r} steps: a prune keeps at least one. "
                "To remove them all, delete the agent."
            )
        self._current().prune(keep_last)

    def _current(self) -> "_Steps":
        # Callers may assign to either attribute, as they could before.
        if self._steps.key != (self.agent_id, self.checkpoint_dir):
            self._steps = _Steps(self.agent_id, self.checkpoint_dir)
        return self._steps


class _Steps:
    """One agent's steps in one folder."""

    def __init__(self, agent_id: str, folder: str | os.PathLike[str]) -> None:
        self.key = (agent_id, folder)
        self._agent: Agent = Store(folder or ".").agent(str(agent_id))
        self._writer: StepWriter | None = None
        self._unreadable: dict[str, GitStateError] = {}
        self._mutex = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        store = self._agent.store
        where = self.key[1] if is_database_url(store.address) else store.path
        return _Steps, (self.key[0], where), {"key": self.key}

    def save(self, step: str, memory: Any, decisions: Any) -> Checkpoint:
        with self._mutex:
            return self._ready().save(step, memory, decisions)

    def load(self, step: str) -> tuple[Checkpoint, State]:
        self._ready()
        agent = self._agent
        with suppress(NotFoundError):
            if step and (agent.has(step) or re.fullmatch("@[0-9]+", step)):
                state = agent.load(step)
            else:  # `gitstate restore` may have left it on an abandoned branch.
                saves = [found for found in agent.log(all=True) if found.step == step]
                state = agent.load(max((found.number for found in saves), default=0))
            if (found := state.checkpoint) and step in (found.step, f"@{found.number}"):
                return found, state
        if error := self._unreadable.get(f"{agent.name}_{step}.json"):
            raise error
        raise StepNotFoundError(
            f"Agent {agent.name!r} has no step {step!r} in {agent.store.address}: it was never "
            "saved, or has been pruned. `gitstate log` lists the steps that it has."
        )

    def prune(self, keep_last: int) -> None:
        self._ready()
        while self._agent.head:
            with suppress(PrunedError):  # Another process pruned first, so look again.
                kept: set[str] = set()
                dropped = []
                for checkpoint in self._agent.log():
                    if checkpoint.step in kept or len(kept) == keep_last:
                        dropped.append(checkpoint)
                    else:
                        kept.add(checkpoint.step)
                # Name what to drop, not what to keep, so that a concurrent save is kept.
                if dropped:
                    self._agent.prune(drop=dropped)
                return

    def _ready(self) -> StepWriter:
        with self._mutex:
            if self._writer is None:
                self._writer = self._take_files()
            return self._writer

    def _take_files(self) -> StepWriter:
        agent, writer = self._agent, StepWriter(self._agent)
        paths = step_files.candidates(agent.store.path, f"{agent.name}_")
        if not paths:
            return writer
        in_doubt = writer.recall()
        files, self._unreadable = step_files.scan(paths, writer.taken.values())
        for name, error in self._unreadable.items():
            _logger.warning("%r was not taken in, and is left as it is: %s", name, error)
        new = []
        for file in [file for file in files if file.agent_id == agent.name]:
            may_be_pruned = in_doubt is not None and file.time <= in_doubt
            if file.digest in writer.taken or may_be_pruned or self._is_superseded(file):
                writer.taken[file.digest] = file.stamp
            else:
                new.append(file)
        writer.take(new, lambda: None)
        return writer

    def _is_superseded(self, file: StepFile) -> bool:
        """Whether the step has a newer save, which importing this file would hide."""
        return self._agent.has(file.step) and self._agent.checkpoint(file.step).time > file.time


def _if_utc(timestamp: Any) -> str | None:
    try:
        return None if datetime.fromisoformat(timestamp).utcoffset() else str(timestamp)
    except (TypeError, ValueError):
        return None
