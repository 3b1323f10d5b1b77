"""`gitstate log`."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import click

from gitstate import LogEntry
from gitstate.cli import output
from gitstate.cli.columns import cut, padded, width
from gitstate.cli.effects import effect_json, in_log
from gitstate.cli.graph import Graph
from gitstate.cli.options import agent_argument, command, complete_ref, json_option
from gitstate.cli.output import note, paint, safe, say_json
from gitstate.cli.targets import open_run

# The columns are fitted to this many rows, so that the first page need not wait for the rest.
_FIRST_ROWS = 48
_MAX_STEP_WIDTH, _MIN_SUMMARY_WIDTH = 28, 30


@command("log")
@agent_argument
@click.argument("ref", required=False, shell_complete=complete_ref)
@click.option("-n", "--limit", type=click.IntRange(0, sys.maxsize), metavar="N", help="At most N.")
@click.option(
    "--grep", metavar="TEXT", help="Only where TEXT entered or left the state or its files."
)
@click.option(
    "--step",
    metavar="NAME",
    shell_complete=complete_ref,
    help="Only this step; * is any text.",
)
@click.option("--since", metavar="WHEN", help="From a time (2026-03-01T14:30) or an age (2h).")
@click.option("--until", metavar="WHEN", help="Up to a time or an age.")
@click.option("--path", metavar="PATH", help="Only steps that changed it. Narrows --grep too.")
@click.option("--all", "all_branches", is_flag=True, help="Draw the abandoned lines too.")
@json_option
def log_command(
    name: str, ref: str | None, limit: int | None, all_branches: bool, as_json: bool, **filters: Any
) -> None:
    """List an agent's checkpoints up to REF, newest first, with what each step changed.

    \b
    Examples:
      gitstate log researcher -n 20
      gitstate log researcher --grep 'window seat'
      gitstate log researcher --step 'tool:*' --since 2h
      gitstate log coder --path files:src/a.py
    """
    agent = open_run(name)
    is_filtered = any(value is not None for value in filters.values())
    entries = islice(agent.log_entries(ref, all=all_branches, **filters), limit)
    with output.progress("Reading the history"):
        first = list(islice(entries, None if as_json else _FIRST_ROWS))
    if as_json:
        say_json(list(map(_entry_json, first)))
    elif first:
        graph = Graph() if all_branches and not is_filtered else None
        output.page(_rows(first, chain(first, entries), graph))
    elif is_filtered:
        note("No checkpoint matches.")


def _entry_json(entry: LogEntry) -> dict[str, Any]:
    return {
        **(output.checkpoint_json(entry.checkpoint) or {}),
        "parent": entry.parent.number if entry.parent else None,
        "abandoned": entry.abandoned,
        "summary": entry.summary,
        "grep": entry.grep,
        "files": list(entry.files),
        "effects": list(map(effect_json, entry.effects)),
    }


def _rows(first: list[LogEntry], entries: Iterable[LogEntry], graph: Graph | None) -> Iterator[str]:
    number_width = len(f"@{first[0].checkpoint.number}")
    step_width = max(width(_step(entry)) for entry in first)
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for entry in entries:
        checkpoint = entry.checkpoint
        step_width = max(step_width, width(_step(entry)))
        lanes = ""
        if graph:
            *joins, lanes = graph.rows(entry)
            yield from joins
        cells = [
            lanes + paint(f"@{checkpoint.number}".ljust(number_width), "yellow"),
            paint(padded(_step(entry), step_width), bold=True),
            paint(output.human_time(checkpoint.time), dim=True),
            output.human_size(checkpoint.size).rjust(8),
        ]
        if entry.grep:
            cells.append(paint(entry.grep.ljust(7), "green" if entry.grep == "entered" else "red"))
        if entry.abandoned:
            cells.append(paint("(abandoned)", "magenta"))
        start = "  ".join(cells) + "  "
        room = max(columns - width(click.unstyle(start)), _MIN_SUMMARY_WIDTH)
        indent = lanes.replace("●", "│").replace("○", "│") + " " * (number_width + 2)
        yield from (indent + line for line in in_log([e for e in entry.effects if e.number]))
        yield start + cut(safe(entry.summary), room)
        yield from (indent + line for line in in_log([e for e in entry.effects if not e.number]))


def _step(entry: LogEntry) -> str:
    return cut(safe(entry.checkpoint.step), _MAX_STEP_WIDTH)
