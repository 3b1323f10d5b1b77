"""Questions about a whole store: agents and grep."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import click

from gitstate import AgentInfo, Hit
from gitstate._util.paths import format_path
from gitstate._util.progress import Progress
from gitstate.cli import output
from gitstate.cli.columns import padded, width
from gitstate.cli.options import command, json_option
from gitstate.cli.output import ANSWER_IS_NO, checkpoint_json, label, note, paint, safe, say_json
from gitstate.cli.selection import Selection, note_by_reason, selector_options
from gitstate.core import selecting
from gitstate.core.backend import UnreachableError
from gitstate.core.labels import SHARED
from gitstate.core.selecting import Selector
from gitstate.encoding import to_json
from gitstate.errors import AgentNotFoundError, GitStateError, InvalidInputError

_MAX_NAME_WIDTH, _MAX_REASON_LENGTH = 40, 200
_COLOURS = {"ok": "green", "error": "red", "waiting": "yellow"}

_Row = tuple[str, AgentInfo | str]
"""An agent's name, with what is known of it or why it can't be read."""

_limit_option = click.option(
    "--limit", "-n", type=click.IntRange(0, 1 << 30), metavar="N", help="List at most N agents."
)


@command("agents")
@selector_options
@click.option(
    "--sort",
    type=click.Choice(["name", "written", "size"]),
    help="The newest or the largest comes first. Default: written with a filter, else name.",
)
@_limit_option
@click.option("--labels", "with_labels", is_flag=True, help="Show each agent's labels.")
@json_option
def agents_command(
    selector: Selector | None, sort: str | None, limit: int | None, with_labels: bool, as_json: bool
) -> None:
    """List the agents in the store, each with its newest checkpoint and its status.

    One that has failed shows its error, and one that waits shows its question.

    \b
    Examples:
      gitstate agents --json
      gitstate agents --status error --since 1d
      gitstate agents --where customer_id=7 --labels
    """
    selection = Selection(selector or Selector())
    is_filtered = selection.selector != Selector()
    sort = sort or ("written" if is_filtered else "name")
    with output.progress("Listing") as progress:
        found = _found(selection, sort, progress)
        if with_labels or (as_json and is_filtered):
            found = _with_labels(found)
        rows = list(islice(found, limit))
    if not rows:
        selection.require_known_keys()
    if as_json:
        say_json([_row_json(selection, *row, with_labels or is_filtered) for row in rows])
    elif rows:
        output.page(_lines(rows, is_filtered, with_labels, sort))
    elif is_filtered:
        note("No agent matches.")
    elif limit != 0:
        path = safe(selection.store.address)
        note(f"There are no agents in {path}. `gitstate demo` makes one.")
    note_by_reason(paint("Left out", "red"), selection.failed)


@command("grep")
@click.argument("text")
@selector_options
@_limit_option
@json_option
def grep_command(text: str, selector: Selector | None, limit: int | None, as_json: bool) -> None:
    """Find the agents in which TEXT ever appeared, and the step at which it entered each.

    It searches states, files, subgraphs, errors and questions, on abandoned lines too. TEXT is
    matched exactly. The exit status is 1 if no agent has it.

    \b
    Example:
      gitstate grep "refunded 5000" --since 7d
    """
    from gitstate.history import grep, search

    try:
        wanted = search.SearchText(text)
    except InvalidInputError as error:
        raise click.BadParameter(str(error), param_hint="TEXT") from None
    selection = Selection(selector or Selector())
    with output.progress("Choosing") as progress:
        found = selecting.find(selection.store, selection.selector, selection.fail, progress)
        selection.names = [info.name for info in found]
    if not selection.names:
        selection.require_known_keys()
    names = selection.counting("Searching")
    hits = list(islice(grep.hits(selection.store, wanted, names, selection.fail), limit))
    names.close()
    if as_json:
        say_json(list(map(_hit_json, hits)))
    elif hits:
        cells = _name_width([hit.agent for hit in hits])
        output.page(
            f"{padded(safe(hit.agent), cells)}  {label(hit.checkpoint)}  {_place(hit)}"
            for hit in hits
        )
    else:
        note(f"It is in none of {output.plural(len(selection.remaining), 'agent')}.")
    selection.finish(0 if hits else ANSWER_IS_NO)


def _found(selection: Selection, sort: str, progress: Progress) -> Iterator[_Row]:
    store, selector = selection.store, selection.selector
    if sort == "name" and selector.is_by_name:  # The catalog would save nothing.
        for name in selecting.named(store, selector):
            try:
                if reading := selector.read(store, name):
                    yield name, reading.info
            except UnreachableError:
                raise
            except GitStateError as error:
                yield name, str(error)
        return
    found = selecting.find(store, selector, selection.fail, progress)
    if sort == "name":
        found = iter(sorted(found, key=lambda info: info.name))
    elif sort == "size":
        found = iter(sorted(found, key=lambda info: -info.head.size))
    yield from ((info.name, info) for info in found)
    for name in sorted(selection.failed) if selector.is_by_name else ():
        yield name, selection.failed.pop(name)


def _with_labels(rows: Iterator[_Row]) -> Iterator[_Row]:
    """Reads them now, so that damage in one agent's history is that row's error."""
    for name, info in rows:
        try:
            with suppress(AgentNotFoundError):
                _ = isinstance(info, str) or info.labels
                yield name, info
        except UnreachableError:
            raise
        except GitStateError as error:
            yield name, str(error)


def _row_json(
    selection: Selection, name: str, info: AgentInfo | str, with_labels: bool
) -> dict[str, Any]:
    fields = {"name": name, "path": str(selection.store.agent(name).path)}
    more = ["status", "reason", "reason_at", "written", *["labels"] * with_labels]
    if isinstance(info, str):
        return fields | {"head": None, "error": info} | dict.fromkeys(more)
    values = {key: getattr(info, key) for key in more} | {"written": info.written.isoformat()}
    return {**fields, "head": checkpoint_json(info.head), "error": None, **to_json(values)}


def _lines(rows: list[_Row], is_filtered: bool, with_labels: bool, sort: str) -> Iterator[str]:
    cells = _name_width([name for name, _ in rows])
    statuses = {info.status for _, info in rows if not isinstance(info, str)}
    for name, info in rows:
        parts = [padded(safe(name), cells)]
        if isinstance(info, str):
            yield f"{parts[0]}  {paint(safe(info), 'red')}"
            continue
        if is_filtered or statuses != {"ok"}:
            parts.append(paint(info.status.ljust(max(map(len, statuses))), _COLOURS[info.status]))
        when = output.human_time(info.written if sort == "written" else info.head.time)
        parts += [when, f"{output.human_size(info.head.size):>8}", label(info.head)]
        if info.reason:
            past = "" if info.reason_at == info.head.number else f"at @{info.reason_at}: "
            parts.append(past + _short(info.reason))
        if with_labels and (shown := [key for key in info.labels if not _is_marker(key)]):
            pairs = (_short(f"{key}={info.labels[key]}") for key in shown)
            parts.append(paint(" ".join(pairs), dim=True))
        yield "  ".join(parts)


def _is_marker(label: str) -> bool:
    """Whether an integration keeps it for itself."""
    return label.startswith("gitstate.") and label != SHARED


def _short(text: str) -> str:
    return safe(output.shorten(text, _MAX_REASON_LENGTH))


def _name_width(names: list[str]) -> int:
    return min(_MAX_NAME_WIDTH, max(width(safe(name)) for name in names))


def _place(hit: Hit) -> str:
    where = {"error": "its error", "waiting": "its question"}.get(hit.stop or "")
    inside = f" in the subgraph {':'.join(hit.subgraph)}" if hit.subgraph else ""
    return safe((where or format_path(hit.path)) + inside)


def _hit_json(hit: Hit) -> dict[str, Any]:
    return {
        "agent": hit.agent,
        "checkpoint": checkpoint_json(hit.checkpoint),
        "path": to_json(list(hit.path)),
        "subgraph": list(hit.subgraph),
        "stop": hit.stop,
    }
