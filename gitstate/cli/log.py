"""`gitstate log`."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, groupby, islice
from typing import Any

import click

from gitstate import LogEntry
from gitstate.agent import handle_of
from gitstate.cli import output
from gitstate.cli.columns import cut, cut_middle, padded, width
from gitstate.cli.effects import effect_json, in_log
from gitstate.cli.graph import Graph
from gitstate.cli.options import agent_argument, command, complete_ref, json_option
from gitstate.cli.output import note, paint, safe, say_json
from gitstate.cli.stops import STOP_COLOURS, stop_json
from gitstate.cli.targets import open_run
from gitstate.core.graphs import config_metadata
from gitstate.history.log import NO_CHANGE
from gitstate.repo.names import escape
from gitstate.repo.repository import ReadView, Repository

# The columns are fitted to this many rows, so that the first page need not wait for the rest.
_FIRST_ROWS = 48
_MAX_STEP_WIDTH, _MIN_SUMMARY_WIDTH = 28, 30
# LangChain names a middleware's nodes after its class and these hooks.
_MIDDLEWARE_HOOKS = (".before_agent", ".before_model", ".after_model", ".after_agent")


@command("log")
@agent_argument
@click.argument("ref", required=False, shell_complete=complete_ref)
@click.option("-n", "--limit", type=click.IntRange(0, sys.maxsize), metavar="N", help="At most N.")
@click.option(
    "--grep",
    metavar="TEXT",
    help="Only where TEXT entered or left the state, its files, a subgraph or an error.",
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
    """List an agent's checkpoints up to REF, newest first, with what each step did.

    On a terminal, middleware steps in a row that changed nothing share one line.

    \b
    Examples:
      gitstate log researcher -n 20
      gitstate log researcher --grep 'window seat'
      gitstate log researcher --step 'tool:*' --since 2h
      gitstate log coder --path files:src/a.py
    """
    agent = open_run(name)
    is_filtered = any(value is not None for value in filters.values())
    entries = agent.log_entries(ref, all=all_branches, limit=limit, **filters)
    with output.progress("Reading the history"):
        first = list(islice(entries, None if as_json else _FIRST_ROWS))
    if as_json:
        newest = cache(lambda step: agent.checkpoint(step).commit if agent.has(step) else None)
        say_json([_entry_json(entry, newest(entry.checkpoint.step)) for entry in first])
    elif first:
        graph = Graph() if all_branches and not is_filtered else None
        rows: Iterable[LogEntry] = chain(first, entries)
        if sys.stdout.isatty() and not (is_filtered or all_branches):
            rows = _folded(rows)
        output.page(_rows(first, rows, graph))
    elif is_filtered:
        note("No checkpoint matches.")
    if is_filtered and not first and handle_of(agent).read(_is_encrypted):
        note("This thread is encrypted, so its values can't be searched.")


def _is_encrypted(repository: Repository, view: ReadView) -> bool:
    return view.head is not None and config_metadata(view.objects, view.head).is_encrypted


def _entry_json(entry: LogEntry, tagged: str | None) -> dict[str, Any]:
    """`tagged` is the commit that the tag of the entry's step is on."""
    return {
        **(output.checkpoint_json(entry.checkpoint) or {}),
        "parent": entry.parent.number if entry.parent else None,
        "abandoned": entry.abandoned,
        "summary": entry.summary,
        "grep": entry.grep,
        "files": list(entry.files),
        "effects": list(map(effect_json, entry.effects)),
        "description": entry.description,
        "stops": list(map(stop_json, entry.stops)),
        "subgraph": entry.subgraph,
        "tag": escape(entry.checkpoint.step) if entry.checkpoint.commit == tagged else None,
    }


def _folded(entries: Iterable[LogEntry]) -> Iterator[LogEntry]:
    for is_idle, group in groupby(entries, _is_idle_middleware):
        if not is_idle:
            yield from group
            continue
        newest, *earlier = group
        if earlier:
            step = f"({len(earlier) + 1} middleware steps)"
            said = f"{NO_CHANGE} from @{earlier[-1].checkpoint.number} on"
            newest = replace(
                newest, checkpoint=replace(newest.checkpoint, step=step), description=said
            )
        yield newest


def _is_idle_middleware(entry: LogEntry) -> bool:
    is_idle = entry.description == NO_CHANGE and not entry.effects
    return is_idle and entry.checkpoint.step.endswith(_MIDDLEWARE_HOOKS)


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
        said, kinds = cut(safe(entry.description), room), [stop.kind for stop in entry.stops]
        yield start + (paint(said, STOP_COLOURS[min(kinds)]) if kinds else said)
        yield from (indent + line for line in in_log([e for e in entry.effects if not e.number]))


def _step(entry: LogEntry) -> str:
    return cut_middle(safe(entry.checkpoint.step), _MAX_STEP_WIDTH)
