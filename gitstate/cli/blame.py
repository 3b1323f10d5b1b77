"""`gitstate blame`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import click

from gitstate import Agent, Origin, Revision
from gitstate._util.paths import format_path, is_file_path
from gitstate.agent import handle_of
from gitstate.cli import output
from gitstate.cli.changes import diff_lines, guess_lines, path_json
from gitstate.cli.columns import cut_middle, padded, width
from gitstate.cli.file_changes import content_json
from gitstate.cli.options import (
    agent_argument,
    command,
    complete_ref,
    details_option,
    full_option,
    json_option,
)
from gitstate.cli.output import paint, safe, say_json
from gitstate.cli.targets import open_run
from gitstate.cli.values import as_text, block, fits, inline, preview, text_line
from gitstate.core.reading import keys_of
from gitstate.encoding import to_json
from gitstate.encoding.arrays import as_array
from gitstate.errors import InvalidInputError, NotFoundError

_MAX_STEP_WIDTH, _SHORT_VALUE, _ENTRY_WIDTH = 28, 40, 80


@command("blame")
@agent_argument
@click.argument("path")
@click.argument("ref", required=False, shell_complete=complete_ref)
@click.option("--changes", is_flag=True, help="List the changes of a dict, a list or a file too.")
@full_option
@details_option
@json_option
def blame_command(
    name: str, path: str, ref: str | None, changes: bool, full: bool, details: bool, as_json: bool
) -> None:
    """List each checkpoint up to REF that changed PATH, newest first, with old and new.

    For a dict or a list, show which step last wrote each entry, and for a file each line. An item
    that only shifted keeps its writer.

    \b
    Examples:
      gitstate blame researcher memory.plan.budget
      gitstate blame researcher memory.messages
      gitstate blame coder files:src/a.py
    """
    agent = open_run(name)
    keys = keys_of(path, handle_of(agent))
    tip = None if ref is None else agent.checkpoint(ref)
    details = details or not as_json
    origins: list[Origin] = []
    with output.progress("Reading the history"):
        if not changes:
            with suppress(NotFoundError, InvalidInputError):  # There are no entries to show.
                origins = agent.blame_entries(keys, tip, details=details)
        revisions = [] if origins else agent.blame(keys, tip, details=details)
    if as_json and origins:
        say_json(list(map(_origin_json, origins)))
    elif as_json:
        _say_revisions(revisions, full)
    else:
        lines = _origin_lines(origins, full) if origins else _revision_lines(agent, revisions, full)
        found: Sequence[Origin | Revision] = origins or revisions
        output.page(chain(lines, guess_lines(each.path for each in found if each.is_guess)))


def _say_revisions(revisions: list[Revision], full: bool) -> None:
    """Prints a JSON list, freeing each revision as it goes: each may be as large as the state."""
    revisions.reverse()
    opening = "[\n  "
    while revisions:
        text = output.json_text(_revision_json(revisions.pop(), full))
        output.say_bytes((opening + text.replace("\n", "\n  ")).encode())
        opening = ",\n  "
    output.say_bytes(b"\n]\n")


def _origin_json(origin: Origin) -> dict[str, Any]:
    return {
        "checkpoint": output.checkpoint_json(origin.checkpoint),
        **path_json(origin.path),
        "value": content_json(origin.value, True) if origin.line else to_json(origin.value),
        **({"line": origin.line} if origin.line else {}),
        **_details_json(origin),
    }


def _revision_json(revision: Revision, full: bool) -> dict[str, Any]:
    is_file = is_file_path(revision.path)
    return {
        "checkpoint": output.checkpoint_json(revision.checkpoint),
        **path_json(revision.path),
        "op": revision.op,
        "old": content_json(revision.old, full) if is_file else to_json(revision.old),
        "new": content_json(revision.new, full) if is_file else to_json(revision.new),
        **_details_json(revision),
    }


def _details_json(found: Origin | Revision) -> dict[str, Any]:
    return {"via": output.checkpoint_json(found.via), "is_guess": found.is_guess}


def _origin_lines(origins: list[Origin], full: bool) -> Iterator[str]:
    for origin, start in zip(origins, _row_prefixes(origins), strict=True):
        if origin.line:
            number = paint(str(origin.line).rjust(len(str(len(origins)))), "cyan")
            line = as_text(origin.value).removesuffix("\n").removesuffix("\r")
            yield f"{start}{number}  {text_line(line, full=full)}"
            continue
        start += paint(format_path(origin.path[-1:]), "cyan")
        if full and not fits(origin.value, _ENTRY_WIDTH):
            yield start
            yield from (f"    {line}" for line in block(origin.value, full=True))
        else:
            yield f"{start}: {preview(origin.value, _ENTRY_WIDTH)}"


def _revision_lines(agent: Agent, revisions: list[Revision], full: bool) -> Iterator[str]:
    starts = _row_prefixes(revisions)
    for revision, start in zip(revisions, starts, strict=True):
        if not _fits_one_line(revision):
            yield start.rstrip()
            changes = agent.diff(revision.checkpoint, path=revision.path).details
            yield from (f"    {line}" for line in diff_lines(changes, full=full))
        else:
            old = "(absent)" if revision.op == "add" else inline(revision.old)
            new = "(absent)" if revision.op == "remove" else inline(revision.new)
            yield f"{start}{paint(old, 'red')} → {paint(new, 'green')}"


def _fits_one_line(revision: Revision) -> bool:
    if revision.is_large or not all(fits(v, _SHORT_VALUE) for v in (revision.old, revision.new)):
        return False
    if as_array(revision.old) and as_array(revision.new):
        return False
    # Instances of two classes can have the same fields. A diff names the classes.
    return revision.op != "change" or inline(revision.old) != inline(revision.new)


def _row_prefixes(rows: Sequence[Origin | Revision]) -> Iterator[str]:
    """The columns that name each checkpoint."""
    checkpoints = [row.checkpoint for row in rows]
    steps = [cut_middle(safe(checkpoint.step), _MAX_STEP_WIDTH) for checkpoint in checkpoints]
    step_width = max(map(width, steps))
    number_width = len(str(max(checkpoint.number for checkpoint in checkpoints)))
    for row, checkpoint, step in zip(rows, checkpoints, steps, strict=True):
        number = paint(f"@{checkpoint.number:<{number_width}}", "yellow")
        time = paint(output.human_time(checkpoint.time), dim=True)
        via = f"(via {output.label(row.via)})  " if row.via else ""
        yield f"{number}  {paint(padded(step, step_width), bold=True)}  {time}  {via}"
