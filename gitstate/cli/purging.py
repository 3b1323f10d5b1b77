"""`purge`."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NoReturn

import click

from gitstate import Agent, PurgeReport
from gitstate.agent import handle_of
from gitstate.cli import output
from gitstate.cli.hints import agent_command, command_line
from gitstate.cli.options import command, json_option, yes_option
from gitstate.cli.output import ANSWER_IS_NO, plural, safe, say, say_json
from gitstate.cli.selection import (
    Selection,
    counted,
    one_agent,
    optional_agent,
    require_yes,
    selector_options,
)
from gitstate.cli.targets import open_agent
from gitstate.encoding import to_json
from gitstate.errors import GitStateError, UnsupportedFormatError
from gitstate.redaction.purged_text import PurgedText
from gitstate.redaction.purging import require_content
from gitstate.redaction.reports import shown

if TYPE_CHECKING:
    from gitstate.core.selecting import Selector


@command("purge", context_settings={"allow_extra_args": True})
@optional_agent
@selector_options
@click.option("--dry-run", is_flag=True, help="Say where the text is, and change nothing.")
@yes_option
@json_option
def purge_command(
    name: str | None, selector: "Selector | None", dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Rewrite a secret out of every checkpoint, step name, meta and event, for good.

    The text is asked for, or read from standard input, so that it stays out of the shell's
    history. The key must still be rotated. The exit status is 1 if the text has to stay
    somewhere, such as in a pickle.

    \b
    Examples:
      cat leaked-key.txt | gitstate purge researcher
      cat leaked-key.txt | gitstate purge --all --yes
    """
    if click.get_current_context().args or (selector and name is not None):
        raise click.UsageError("Give the text at the prompt or on standard input, not here.")
    if selector:
        _purge_selected(Selection(selector, name), dry_run, yes, as_json)
    agent = open_agent(one_agent(name))
    require_content(handle_of(agent))
    text = _read_text()
    if sys.stdin.isatty() and not (dry_run or yes):
        with output.progress("") as progress:
            found = agent.purge(text, dry_run=True, progress=progress)
        _say_purged(agent, found, output.note)
        output.confirm("Purge it? This can't be undone.", yes=False)
    with output.progress("") as progress:
        report = agent.purge(text, dry_run=dry_run, progress=progress)
    if as_json:
        say_json(_report_json(report))
    else:
        _say_purged(agent, report, say)
    if (report.checkpoints or report.effects) and not dry_run:
        output.note(
            "Rotate the key all the same. Forks still have it. "
            f"`{agent_command('push', agent.name)}` takes it off a remote, and off other copies "
            "when they pull, but a host may keep the old objects."
        )
    try:
        _require_searchable(agent)
    except UnsupportedFormatError as error:
        output.note(f"The text may still be in {safe(agent.name)}. {error}")
    if report.left_in or report.left_values:
        sys.exit(ANSWER_IS_NO)


def _purge_selected(selection: Selection, dry_run: bool, yes: bool, as_json: bool) -> NoReturn:
    require_yes(yes or dry_run)
    selection.choose(unsaved=True).spare()
    PurgedText(text := _read_text())  # One that can't be purged is refused once, and not for each.
    if not (dry_run or yes):
        found = selection.each("Searching", lambda agent: agent.purge(text, dry_run=True))
        holders = counted([name for name, report in found.items() if _holds_it(report)])
        output.confirm(f"That text is in {holders}. Purge it? This can't be undone.", yes=False)
    # Those that seem clean too, since that finishes a purge which was cut short.
    reports = selection.each("Purging", lambda agent: agent.purge(text, dry_run=dry_run))
    selection.each("Checking", _require_searchable)
    for name in list(selection.skipped):
        with suppress(GitStateError):
            _require_searchable(agent := selection.store.agent(name))
            if not _holds_it(agent.purge(text, dry_run=True)):
                del selection.skipped[name]
    held = {name: report for name, report in reports.items() if _holds_it(report)}
    if as_json:
        selection.say_json({n: _report_json(r) for n, r in reports.items()}, dry_run=dry_run)
    else:
        for name, report in held.items():
            _say_purged(selection.store.agent(name), replace(report, events=0), say)
        if events := max((report.events for report in reports.values()), default=0):
            _say_events(events, dry_run, say)
        share = f"{len(held):,} of {plural(len(reports), 'agent')}"
        say(f"That text {'is' if dry_run else 'was'} in {share}.")
    if held and not dry_run:
        output.note(
            f"Rotate the key all the same. `{command_line('push', '--all')}` takes it off a "
            "remote, and off other copies when they pull, but a host may keep the old objects."
        )
    stays = selection.skipped or any(r.left_in or r.left_values for r in held.values())
    selection.finish(ANSWER_IS_NO if stays else 0)


def _require_searchable(agent: Agent) -> None:
    from gitstate.history.grep import require_searchable

    handle_of(agent).read(lambda _, view: require_searchable(view), may_be_missing=True)


def _read_text() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Text to purge (not shown)", hide_input=True, err=True))
    return sys.stdin.buffer.read().decode(errors="surrogateescape").strip("\r\n")


def _holds_it(report: PurgeReport) -> bool:
    return any(
        (report.checkpoints, report.records, report.effects, report.left_in, report.left_values)
    )


def _report_json(report: PurgeReport) -> dict[str, Any]:
    left = [vars(each) | {"path": to_json(list(each.path))} for each in report.left_values]
    return asdict(report) | {"left_values": left}


def _say_events(count: int, dry_run: bool, write: Callable[[str], None]) -> None:
    verb = "Would remove" if dry_run else "Removed"
    write(f"{verb} it from {plural(count, 'place')} in the store's events and logs.")


def _say_purged(agent: Agent, report: PurgeReport, write: Callable[[str], None]) -> None:
    held = plural(len(report.checkpoints), "checkpoint")
    if report.checkpoints and report.dry_run:
        write(f"That text is in {held} of {safe(agent.name)}, from @{report.checkpoints[0]}.")
    elif report.checkpoints:
        write(f"Replaced it with {report.replacement} in {held} of {safe(agent.name)}.")
    elif not any(left.checkpoints for left in report.left_values):
        write(f"No checkpoint of {safe(agent.name)} holds that text.")
    elsewhere = report.events or report.records or report.left_in or report.left_values
    if not (report.checkpoints or report.effects or elsewhere):
        write("Nothing was found to purge. The text must match exactly, with its case and spaces.")
    verb = "Would remove" if report.dry_run else "Removed"
    if report.records:
        write(f"{verb} it from {plural(report.records, 'record')} of the agent's side logs.")
    if report.effects:
        write(f"{verb} it from {plural(report.effects, 'effect')}, which still can't run again.")
    if report.events:
        _say_events(report.events, report.dry_run, write)
    if report.damaged_files:
        write(f"{verb} {plural(report.damaged_files, 'damaged file')}, which can't be searched.")
    for file in report.left_in:
        write(f"It is still in {safe(str(agent.path / file))}. Edit or delete that file.")
    for left in report.left_values:
        where, numbers = safe(shown(left.path)), left.checkpoints
        if len(numbers) > 1:
            where += f" of {len(numbers):,} checkpoints, from @{numbers[0]} to @{numbers[-1]}"
        elif numbers:
            where += f" of @{numbers[0]}"
        write(f"It stays in {where}, which a replacement would break.")
    if any(left.path[0] == "effects" for left in report.left_values):
        write("Give an effect another result with `gitstate effects --resolve`, and purge again.")
    if any(left.path[0] != "effects" for left in report.left_values):
        write("Save the agent without those values, and prune the checkpoints that hold them.")
