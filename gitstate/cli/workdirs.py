"""What save, show and restore say about a working folder."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from gitstate import Agent, Checkpoint
from gitstate.agent import handle_of
from gitstate.cli.hints import agent_command, path_argument
from gitstate.cli.output import checkpoint_json, human_size, label, paint, plural, safe
from gitstate.core.checkpoint import find
from gitstate.core.files import Files
from gitstate.core.parts import FILES
from gitstate.workdir.trees import FileChange

if TYPE_CHECKING:
    from gitstate.core.workdirs import FolderReport

folder_type = click.Path(readable=False)

_MAX_SKIPPED_SHOWN, _MAX_CHANGES_SHOWN = 10, 50
_COLOURS = {"add": "green", "remove": "red", "change": "yellow"}


def files_at(agent: Agent, checkpoint: Checkpoint) -> Files:
    """Without loading the memory."""
    return handle_of(agent).read(lambda r, view: Files(view.objects, find(r, view, checkpoint)))


def files_json(agent: Agent, checkpoint: Checkpoint) -> dict[str, Any]:
    size = handle_of(agent).read(lambda r, view: find(r, view, checkpoint).sizes.get(FILES, 0))
    return {"size": size, "skipped": files_at(agent, checkpoint).skipped}


def files_lines(files: dict[str, Any]) -> Iterator[str]:
    """Of `files_json`. What the user's own rules ignore is only counted."""
    others = [(path, why) for path, why in files["skipped"].items() if why != "ignored"]
    ignored = len(files["skipped"]) - len(others)
    yield f"Files: {human_size(files['size'])}" + (
        f", and {plural(ignored, 'path')} ignored." if ignored else "."
    )
    for path, why in others[:_MAX_SKIPPED_SHOWN]:
        yield f"  skipped  {safe(path)} ({safe(why)})"
    if len(others) > _MAX_SKIPPED_SHOWN:
        yield f"  and {len(others) - _MAX_SKIPPED_SHOWN:,} more, which --json lists"


def require_choice(agent: Agent, name: str, ref: str, target: Checkpoint) -> None:
    """The folder always comes from the user, and to leave it behind must be their choice."""
    if files_at(agent, target).tree:
        raise click.UsageError(
            f"{label(target)} has files. Say which folder gets them, or that none does:\n"
            f"  {agent_command('restore', name, ref, flags=['--workdir', 'DIR'])}\n"
            f"  {agent_command('restore', name, ref, flags=['--no-files'])}"
        )


def undo_flags(agent: Agent, left: Checkpoint, workdir: str | None) -> list[str]:
    """`workdir` is the folder that the restore wrote to, if any."""
    if not files_at(agent, left).tree:
        return []
    return ["--workdir", path_argument(workdir)] if workdir else ["--no-files"]


def report_json(report: FolderReport | None) -> dict[str, Any] | None:
    return report and {
        "changes": [{"op": _op(change), "path": change.path} for change in report.changes],
        "left_alone": report.left_alone,
        "saves_first": report.saves_first,
        "unsaved": checkpoint_json(report.unsaved),
    }


def report_lines(report: FolderReport | None, workdir: str | None) -> Iterator[str]:
    if workdir is None:
        return
    folder = safe(workdir)
    if report is None:
        yield f"That checkpoint has no files, so {folder} is left alone."
        return
    if report.unsaved:
        yield f"The unsaved changes in {folder} are in {label(report.unsaved)}."
    elif report.saves_first:
        yield f"The unsaved changes in {folder} would be saved first."
    if not (report.changes or report.left_alone):
        yield f"The files in {folder} match it already."
    for change in report.changes[:_MAX_CHANGES_SHOWN]:
        yield f"  {paint(_op(change).ljust(6), _COLOURS[_op(change)])}  {safe(change.path)}"
    if len(report.changes) > _MAX_CHANGES_SHOWN:
        yield f"  and {len(report.changes) - _MAX_CHANGES_SHOWN:,} more, which --json lists"
    for path, why in report.left_alone.items():
        yield f"  leave   {safe(path)} ({why})"


def _op(change: FileChange) -> str:
    return "add" if change.old is None else "remove" if change.new is None else "change"
