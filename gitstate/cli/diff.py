"""`gitstate diff`."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import click

from gitstate import Agent, Checkpoint, Diff, Divergence
from gitstate._util.paths import file_path, format_path
from gitstate.agent import handle_of
from gitstate.cli.changes import change_count, change_json, detail_lines, details_json
from gitstate.cli.options import (
    agent_argument,
    command,
    complete_agent,
    complete_ref,
    details_option,
    full_option,
    ignore_order_option,
    json_option,
    tolerance_option,
)
from gitstate.cli.output import (
    ANSWER_IS_NO,
    checkpoint_json,
    label,
    note,
    page,
    plural,
    progress,
    safe,
    say_json,
)
from gitstate.cli.targets import open_run
from gitstate.cli.workdirs import folder_type


@command("diff")
@agent_argument
@click.argument("a", required=False, shell_complete=complete_ref)
@click.argument("b", required=False, shell_complete=complete_ref)
@click.option(
    "--path", metavar="PATH", help="Only what changed under this path, such as files:src."
)
@click.option(
    "--ignore",
    metavar="PATH",
    multiple=True,
    help="Leave out a path (* is any key), or one key at any depth. May be repeated.",
)
@ignore_order_option
@tolerance_option
@click.option(
    "--against",
    metavar="AGENT",
    shell_complete=complete_agent,
    help="Take B from this agent. B defaults to A, and A to the newest.",
)
@click.option("--first", is_flag=True, help="With --against: find the step where the runs part.")
@click.option(
    "--workdir",
    type=folder_type,
    metavar="DIR",
    help="Compare the files of A, by default the newest, with this folder. It writes nothing.",
)
@click.option("--stat", is_flag=True, help="Count the changes under each key.")
@full_option
@details_option
@json_option
def diff_command(
    name: str,
    a: str | None,
    b: str | None,
    path: str | None,
    ignore: tuple[str, ...],
    ignore_order: bool,
    tolerance: float | None,
    against: str | None,
    first: bool,
    workdir: str | None,
    stat: bool,
    full: bool,
    details: bool,
    as_json: bool,
) -> None:
    """Show what changed from checkpoint A to B.

    With one checkpoint it shows that step, and with none the last step.

    \b
    Examples:
      gitstate diff researcher plan execute
      gitstate diff researcher "@12" --path memory.messages
      gitstate diff monday --against tuesday --first --ignore id --ignore timestamp
      gitstate diff monday --against tuesday --ignore-order --tolerance 0.01
      gitstate diff coder --workdir work
    """
    if first and (against is None or a is not None):
        raise click.UsageError("--first compares two whole runs: give AGENT --against OTHER.")
    if workdir is not None and (against is not None or b is not None):
        raise click.UsageError("--workdir is the second side. Leave out B and --against.")
    agent = open_run(name)
    if workdir is not None:
        saved = agent.checkpoint(a)
        changes = _unsaved(agent.store.agent(agent.name, workdir=workdir), saved, path, ignore)
        if as_json:
            say_json(_json(changes, full, details))
        else:
            heading = f"{label(saved)} → {safe(workdir)}: {change_count(changes)}"
            page(_lines(heading, changes, stat, full))
        return
    other = agent if against is None else open_run(against)
    options: dict[str, Any] = {"path": path, "ignore": ignore}
    options |= {"ignore_order": ignore_order, "tolerance": tolerance}
    if first:
        with progress("Comparing the runs"):
            divergence = agent.divergence(other, **options)
        if as_json:
            say_json(_divergence_json(divergence, full, details))
        else:
            heading = _divergence_heading(agent, other, divergence)
            page(_lines(heading, divergence.diff if divergence else None, stat, full))
        raise SystemExit(0 if divergence else ANSWER_IS_NO)

    # Resolved once, so that the heading matches the changes even if the agent saves meanwhile.
    new = other.checkpoint(a if b is None else b)
    old: Checkpoint | None
    with progress("Comparing"):
        if against is None and b is None:
            old = next(islice(agent.log(new), 1, None), None)
            changes = agent.diff(new, **options)
        else:
            old = agent.checkpoint(a)
            changes = agent.diff(old, new, against=other, **options)
    if as_json:
        say_json(_json(changes, full, details))
        return
    sides = [label(old) if old else "(nothing)", label(new)]
    if against is not None:
        sides = [f"{safe(agent.name)} {sides[0]}", f"{safe(other.name)} {sides[1]}"]
    page(_lines(f"{' → '.join(sides)}: {change_count(changes.details)}", changes, stat, full))


def _unsaved(agent: Agent, saved: Checkpoint, path: str | None, ignore: tuple[str, ...]) -> Diff:
    from gitstate.history import unsaved  # Scanning a folder takes long to import.

    with progress("Comparing"):
        changes, skipped = unsaved.diff(handle_of(agent), saved, path, ignore)
    for name, why in skipped.items():
        if why != "ignored":
            note(f"A save would skip {format_path(file_path(name))} ({why}).")
    return changes


def _lines(heading: str, changes: Diff | None, stat: bool, full: bool) -> Iterator[str]:
    yield heading
    if changes is not None:
        yield from detail_lines(changes, full=full, stat=stat)


def _json(changes: Diff, full: bool, details: bool) -> object:
    return details_json(changes, full) if details else [change_json(c, full) for c in changes]


def _divergence_heading(agent: Agent, other: Agent, found: Divergence | None) -> str:
    if found is None:
        return "The runs never part: they hold the same state at every step."
    sides = [
        f"{safe(run.name)} {label(checkpoint) if checkpoint else 'ends there'}"
        for run, checkpoint in ((agent, found.checkpoint), (other, found.other))
    ]
    start = "The runs differ from the start."
    if found.shared:
        start = f"The runs agree for {plural(found.shared, 'checkpoint')}, and then part."
    if not found.diff:
        return f"{start}\n{sides[0]}; {sides[1]}"
    return f"{start}\n{' → '.join(sides)}: {change_count(found.diff.details)}"


def _divergence_json(
    found: Divergence | None, full: bool, details: bool
) -> dict[str, object] | None:
    if found is None:
        return None
    return {
        "shared": found.shared,
        "checkpoint": checkpoint_json(found.checkpoint),
        "other": checkpoint_json(found.other),
        "diff": _json(found.diff, full, details),
    }
