"""Imports an existing run as checkpoints. See docs/importing.md."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from gitstate import encoding
from gitstate.agent import Agent, Checkpoint
from gitstate.errors import InvalidInputError
from gitstate.importing import files
from gitstate.store import Store

__all__ = ["ImportReport", "import_run", "import_runs"]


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
                entries = messages.entries_of(text := files.read_file(source), key, agent.name)
            except files.UnreadableError as error:
                raise InvalidInputError(f"{error}{files.repair_advice(source)}") from None
        else:
            text = files.read_stream(source, "the input")
            entries = messages.entries_of(text, key, agent.name)
        plan = messages.plan(agent, entries, text.name)
        added, skipped = messages.append_new(plan, progress), plan.known
    return ImportReport(tuple(added), skipped)


def import_runs(
    store: Store,
    name: str,
    source: str | os.PathLike[str] | BinaryIO,
    *,
    key: str | None = None,
    meta: str | Sequence[str] = (),
    progress: Callable[[int, int], object] | None = None,
) -> dict[str, ImportReport]:
    """Imports each run of a file or a folder as an agent. Returns the reports by agent.

    `name` holds fields of a run, as in "trial{trial}/{task_id}". `key` is where a run has its
    messages, and the fields in `meta` become the agent's labels. All runs are checked before any
    is written. `progress(done, total)` is called after each.
    """
    from gitstate.importing import messages, runs

    found = runs.named_runs(name, source, key, [meta] if isinstance(meta, str) else meta)
    plans = []
    for agent_name, run in found.items():
        encoding.dumps(run.meta, root="meta")
        plans.append((messages.plan(store.agent(agent_name), run.entries, run.origin), run.meta))
    reports = {}
    for done, (plan, values) in enumerate(plans, 1):
        added = messages.append_new(plan, lambda done, total: None, values)
        reports[plan.agent.name] = ImportReport(tuple(added), plan.known)
        if progress:
            progress(done, len(plans))
    return reports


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
