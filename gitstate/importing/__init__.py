"""Imports an existing run as checkpoints. See docs/importing.md."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from gitstate.agent import Agent, Checkpoint
from gitstate.errors import InvalidInputError
from gitstate.importing import files

__all__ = ["ImportReport", "import_run"]


@dataclass(frozen=True)
class ImportReport:
    """What `import_run` did."""

    added: tuple[Checkpoint, ...]
    """The new checkpoints, oldest first."""
    skipped: int
    """How many of the entries or files the agent had already."""

    def __repr__(self) -> str:
        return f"<ImportReport added={len(self.added)} skipped={self.skipped}>"


def import_run(
    agent: Agent,
    source: str | os.PathLike[str] | BinaryIO,
    *,
    key: str | None = None,
    agent_id: str | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> ImportReport:
    """Adds a checkpoint for each message, line or per-step file that the agent does not have yet.

    `source` is a JSON list, a JSON object that holds one (at `key`, where it is unclear), JSON
    Lines, or a folder of `<agent_id>_<step>.json` files. All of it is checked before anything is
    written. `progress(done, total)` is called after each checkpoint.
    """
    # `gitstate save` reads its JSON with `files`, and must not wait for the message formats.
    from gitstate.importing import messages

    progress = progress or (lambda done, total: None)
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        if key is not None:
            raise InvalidInputError(f"{source} is a folder, and --key is for a file. Leave it out.")
        added, skipped = _import_folder(agent, Path(source), agent_id, progress)
    else:
        if agent_id is not None:
            raise InvalidInputError("--agent-id is for a folder of per-step files. Leave it out.")
        if isinstance(source, str | os.PathLike):
            try:
                entries = messages.entries_of(text := files.read_file(source), key)
            except files.UnreadableError as error:
                raise InvalidInputError(f"{error}{files.repair_advice(source)}") from None
        else:
            entries = messages.entries_of(text := files.read_stream(source, "the input"), key)
        added, skipped = messages.append_new(agent, entries, text.name, progress)
    return ImportReport(tuple(added), skipped)


def _import_folder(
    agent: Agent, folder: Path, agent_id: str | None, progress: Callable[[int, int], object]
) -> tuple[list[Checkpoint], int]:
    from gitstate.importing import step_files

    scan = step_files.scan(step_files.candidates(folder))
    owners = sorted({file.agent_id for file in scan.files})
    if agent_id is None:
        agent_id = owners[0] if len(owners) == 1 else agent.name
    for name, error in scan.unreadable.items():
        if name.startswith(f"{agent_id}_"):
            raise InvalidInputError(f"{error} To import the rest, move that file away.") from error
    if not owners:
        raise InvalidInputError(
            f"There are no per-step files in {folder}: JSON objects with agent_id, step and "
            "memory. To import a transcript, give its own path."
        )
    if agent_id not in owners:
        raise InvalidInputError(
            f"No file in {folder} belongs to {agent_id!r}. Choose with --agent-id: "
            f"{', '.join(map(repr, owners))}."
        )
    writer = step_files.StepWriter(agent)
    writer.recall()
    owned = [file for file in scan.files if file.agent_id == agent_id]
    new, done = [file for file in owned if file.digest not in writer.taken], count(1)
    added = writer.take(new, lambda: progress(next(done), len(new)))
    return added, len(owned) - len(added)
