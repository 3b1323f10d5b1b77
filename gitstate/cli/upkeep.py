"""Keeping an agent small and valid: prune, gc and verify."""

import sys
from dataclasses import asdict
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Any

import click

from gitstate import PruneReport, VerifyReport
from gitstate._util.times import parse_time
from gitstate.cli import output
from gitstate.cli.hints import agent_command
from gitstate.cli.options import agent_argument, command, complete_ref, json_option, yes_option
from gitstate.cli.output import ANSWER_IS_NO, human_size, paint, plural, safe, say, say_json
from gitstate.cli.targets import open_agent
from gitstate.errors import InvalidInputError

_MAX_RANGES_SHOWN = 8


def _cutoff(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> datetime | None:
    try:
        return None if text is None else parse_time(text)
    except InvalidInputError as error:
        raise click.BadParameter(str(error)) from None


@command("prune")
@agent_argument
@click.option("--keep-last", type=int, metavar="N", help="Keep the N most recently saved.")
@click.option(
    "--older-than",
    metavar="AGE",
    callback=_cutoff,
    help="Drop those older than this (30d, 12h or a date), on abandoned lines too.",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="REF",
    shell_complete=complete_ref,
    help="Keep this one. May be repeated. Alone, it keeps only these and the newest.",
)
@click.option("--abandoned", is_flag=True, help="Drop the lines that restores left behind.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@yes_option
@json_option
def prune_command(
    name: str,
    keep_last: int | None,
    older_than: datetime | None,
    keep: tuple[str, ...],
    abandoned: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Drop checkpoints for good, and return their space.

    A checkpoint stays if any rule keeps it, and the newest always does. Those that stay keep
    their numbers and steps, but get new commit ids.

    \b
    Examples:
      gitstate prune researcher --keep-last 5 --keep plan
      gitstate prune researcher --older-than 30d --dry-run
    """
    if keep_last is not None and keep_last < 1:
        raise click.BadParameter(
            "a prune keeps at least one checkpoint. To remove them all, use `gitstate delete`.",
            param_hint="--keep-last",
        )
    if not (keep_last or older_than or keep or abandoned):
        raise click.UsageError("Give a rule: --keep-last, --older-than, --keep or --abandoned.")
    agent = open_agent(name)
    prune = partial(agent.prune, keep_last, older_than=older_than, keep=keep, abandoned=abandoned)
    if not (dry_run or yes) and output.has_keyboard():
        with output.progress("Counting"):
            dropped = prune(dry_run=True).dropped
        if dropped:
            output.confirm(f"Drop {_counted(dropped)} of {safe(name)}, for good?", yes=False)
    with output.progress("Pruning"):
        report = prune(dry_run=dry_run)
    if as_json:
        say_json(_report_json(report))
        return
    kept = _counted(report.kept)
    if not report.dropped:
        say(f"Nothing to drop: {safe(name)} keeps {kept}.")
    elif dry_run:
        say(f"Would drop {_counted(report.dropped)} and keep {kept}.")
        say(f"That would return about {human_size(report.bytes_freed)}.")
    else:
        say(f"Dropped {_counted(report.dropped)} and kept {kept}.")
        say(_space(report))
    _say_what_holds_space(name, report)


@command("gc")
@agent_argument
@json_option
def gc_command(name: str, as_json: bool) -> None:
    """Pack an agent as small as it will go. Every checkpoint stays.

    \b
    Example:
      gitstate gc researcher
    """
    agent = open_agent(name)
    with output.progress("Packing"):
        report = agent.gc()
    if as_json:
        say_json(_report_json(report))
        return
    say(f"Packed {plural(len(report.kept), 'checkpoint')}. {_space(report)}")
    _say_what_holds_space(name, report)


@command("verify")
@agent_argument
@click.option(
    "--fix",
    is_flag=True,
    help="Rebuild what can be rebuilt, and set damaged checkpoints aside. It deletes nothing.",
)
@json_option
def verify_command(name: str, fix: bool, as_json: bool) -> None:
    """Check every stored byte of an agent. The exit status is 1 if there are problems.

    \b
    Examples:
      gitstate verify researcher
      gitstate verify researcher --fix
    """
    agent = open_agent(name)
    with output.progress("Verifying"):
        report = agent.verify(fix=fix)
    if as_json:
        say_json({"ok": report.ok, **asdict(report), "damaged": report.damaged})
    else:
        _say_verdict(name, report, fix)
    if not report.ok:
        sys.exit(ANSWER_IS_NO)


def _say_verdict(name: str, report: VerifyReport, fix: bool) -> None:
    for problem in report.fixed:
        say(f"{paint('Fixed:', 'green')} {safe(problem.message)}")
    for problem in report.problems:
        say(f"{paint('Problem:', 'red')} {safe(problem.message)}")
    verdict = "is sound" if report.ok else f"has {plural(len(report.problems), 'problem')}"
    say(f"{safe(name)} {verdict}: {plural(report.checkpoints, 'whole checkpoint')}.")
    if report.damaged:
        say(f"{'Set aside as damaged' if fix else 'Damaged'}: {_counted(report.damaged)}.")
    if not (report.ok or fix):
        say(f"To mend it: {agent_command('verify', name, flags=['--fix'])}")


def _report_json(report: PruneReport) -> dict[str, Any]:
    return {**asdict(report), "bytes_freed": report.bytes_freed}


def _space(report: PruneReport) -> str:
    before, after = human_size(report.bytes_before), human_size(report.bytes_after)
    return f"Returned {human_size(report.bytes_freed)}: it took {before}, and now takes {after}."


def _say_what_holds_space(name: str, report: PruneReport) -> None:
    if report.abandoned:
        size, drop = human_size(report.abandoned_bytes), ["--abandoned"]
        say(f"Abandoned lines hold {plural(len(report.abandoned), 'checkpoint')} in {size}.")
        say(f"To drop them: {agent_command('prune', name, flags=drop)}")
    if report.held_by:
        refs = safe(", ".join(report.held_by))
        say(f"Git's refs, reflogs or work trees keep dropped checkpoints on the disk: {refs}.")
        say(f"Delete them with git, and then run: {agent_command('gc', name)}")


def _counted(numbers: tuple[int, ...]) -> str:
    """Such as `7 checkpoints (@1-5, @8-9)`."""
    ranges = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = [number for _, number in pairs]
        ranges.append(f"@{first}-{rest[-1]}" if rest else f"@{first}")
    if len(ranges) > _MAX_RANGES_SHOWN:
        ranges[_MAX_RANGES_SHOWN - 1 : -1] = ["..."]
    return f"{plural(len(numbers), 'checkpoint')} ({', '.join(ranges)})"
