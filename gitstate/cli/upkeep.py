"""Keeping an agent small and valid: prune, gc and verify."""

import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NoReturn

import click

from gitstate import Agent, PruneReport, VerifyReport
from gitstate.cli import output
from gitstate.cli.hints import agent_command, command_line
from gitstate.cli.options import command, complete_ref, json_option, yes_option
from gitstate.cli.output import ANSWER_IS_NO, human_size, paint, plural, safe, say, say_json
from gitstate.cli.selection import (
    Selection,
    counted,
    one_agent,
    optional_agent,
    read_age,
    require_yes,
    selector_options,
)
from gitstate.cli.targets import open_agent

if TYPE_CHECKING:
    from gitstate.core.selecting import Selector

_MAX_RANGES_SHOWN = 8


@command("prune")
@optional_agent
@selector_options
@click.option("--keep-last", type=int, metavar="N", help="Keep the N most recently saved.")
@click.option(
    "--older-than",
    metavar="AGE",
    callback=read_age,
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
    name: str | None,
    selector: "Selector | None",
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
    their numbers and steps, but get new commit ids. To remove whole agents that are no longer
    used, see `gitstate delete --idle`.

    \b
    Examples:
      gitstate prune researcher --keep-last 5 --keep plan
      gitstate prune researcher --older-than 30d --dry-run
      gitstate prune --all --keep-last 20
    """
    if keep_last is not None and keep_last < 1:
        raise click.BadParameter(
            "a prune keeps at least one checkpoint. To remove them all, use `gitstate delete`.",
            param_hint="--keep-last",
        )
    if not (keep_last or older_than or keep or abandoned):
        raise click.UsageError("Give a rule: --keep-last, --older-than, --keep or --abandoned.")
    prune = partial(
        Agent.prune, keep_last=keep_last, older_than=older_than, keep=keep, abandoned=abandoned
    )
    if selector:
        _prune_selected(selection := Selection(selector, name), prune, dry_run, yes, as_json)
        if older_than:
            _note_that_the_newest_stays()
        selection.finish()
    agent = open_agent(name := one_agent(name))
    if not (dry_run or yes) and output.has_keyboard():
        with output.progress("Counting"):
            dropped = prune(agent, dry_run=True).dropped
        if dropped:
            output.confirm(f"Drop {_counted(dropped)} of {safe(name)}, for good?", yes=False)
    with output.progress("Pruning"):
        report = prune(agent, dry_run=dry_run)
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
        say(_space([report]))
    _say_what_holds_space(name, report)
    if older_than:
        _note_that_the_newest_stays()


@command("gc")
@optional_agent
@selector_options
@json_option
def gc_command(name: str | None, selector: "Selector | None", as_json: bool) -> None:
    """Pack an agent as small as it will go. Every checkpoint stays.

    \b
    Examples:
      gitstate gc researcher
      gitstate gc --all
    """
    if selector:
        _gc_selected(Selection(selector, name), as_json)
    agent = open_agent(name := one_agent(name))
    with output.progress("Packing"):
        report = agent.gc()
    if as_json:
        say_json(_report_json(report))
        return
    say(f"Packed {plural(len(report.kept), 'checkpoint')}. {_space([report])}")
    _say_what_holds_space(name, report)


@command("verify")
@optional_agent
@selector_options
@click.option(
    "--fix",
    is_flag=True,
    help="Rebuild what can be rebuilt, and set damaged checkpoints aside. It deletes nothing.",
)
@json_option
def verify_command(name: str | None, selector: "Selector | None", fix: bool, as_json: bool) -> None:
    """Check every stored byte of an agent. The exit status is 1 if there are problems.

    \b
    Examples:
      gitstate verify researcher
      gitstate verify researcher --fix
      gitstate verify --all
    """
    if selector:
        _verify_selected(Selection(selector, name), fix, as_json)
    agent = open_agent(name := one_agent(name))
    with output.progress("Verifying"):
        report = agent.verify(fix=fix)
    if as_json:
        say_json(_verdict_json(report))
    else:
        _say_verdict(name, report, fix)
    if not report.ok:
        sys.exit(ANSWER_IS_NO)


def _prune_selected(
    selection: Selection, prune: Callable[..., PruneReport], dry_run: bool, yes: bool, as_json: bool
) -> None:
    def dropping(reports: dict[str, PruneReport]) -> str:
        count = sum(len(report.dropped) for report in reports.values())
        names = [name for name, report in reports.items() if report.dropped]
        return f"{plural(count, 'checkpoint')} of {counted(names)}" if count else ""

    require_yes(yes or dry_run)
    selection.choose().spare()
    if not (dry_run or yes):
        planned = selection.each("Counting", partial(prune, dry_run=True))
        selection.names = [name for name, report in planned.items() if report.dropped]
        if selection.names:
            output.confirm(f"Drop {dropping(planned)}, for good?", yes=False)
    reports = selection.each("Pruning", partial(prune, dry_run=dry_run))
    if as_json:
        selection.say_json({n: _report_json(r) for n, r in reports.items()}, dry_run=dry_run)
        return
    if not dropping(reports):
        say("Nothing to drop.")
    elif dry_run:
        say(f"Would drop {dropping(reports)}.")
        say(f"That would return about {human_size(sum(r.bytes_freed for r in reports.values()))}.")
    else:
        say(f"Dropped {dropping(reports)}.")
        say(_space(reports.values()))
    if held := [name for name, report in reports.items() if report.held_by]:
        say(f"Git's refs, reflogs or work trees keep dropped checkpoints of {counted(held)}.")


def _note_that_the_newest_stays() -> None:
    idle = command_line("delete", "--idle", "AGE")
    output.note(f"A prune keeps the newest state, however old. To remove idle agents: {idle}")


def _gc_selected(selection: Selection, as_json: bool) -> NoReturn:
    reports = selection.choose().each("Packing", Agent.gc)
    if as_json:
        selection.say_json({name: _report_json(report) for name, report in reports.items()})
    else:
        say(f"Packed {plural(len(reports), 'agent')}. {_space(reports.values())}")
    selection.finish()


def _verify_selected(selection: Selection, fix: bool, as_json: bool) -> NoReturn:
    reports = selection.choose().each("Verifying", partial(Agent.verify, fix=fix))
    damaged = [name for name, report in reports.items() if not report.ok]
    if as_json:
        results = {name: _verdict_json(report) for name, report in reports.items()}
        selection.say_json(results, ok=not (damaged or selection.failed))
    else:
        for name, report in reports.items():
            if report.fixed or not report.ok:
                _say_verdict(name, report, fix)
        problems = f"problems in {counted(damaged)}" if damaged else "no problems"
        say(f"Verified {plural(len(reports), 'agent')}: {problems}.")
    selection.finish(ANSWER_IS_NO if damaged else 0)


def _verdict_json(report: VerifyReport) -> dict[str, Any]:
    return {"ok": report.ok, **asdict(report), "damaged": report.damaged}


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


def _space(reports: Collection[PruneReport]) -> str:
    before, after = sum(r.bytes_before for r in reports), sum(r.bytes_after for r in reports)
    sizes = f"it took {human_size(before)}, and now takes {human_size(after)}"
    return f"Returned {human_size(max(0, before - after))}: {sizes}."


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
