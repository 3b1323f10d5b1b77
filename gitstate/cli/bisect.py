"""`gitstate bisect`."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count
from typing import Any

import click

from gitstate import Agent, BisectResult, Checkpoint
from gitstate.cli import output
from gitstate.cli.bisect_run import good_if_succeeds
from gitstate.cli.changes import change_json, detail_lines, details_json
from gitstate.cli.hints import agent_command, ref_of
from gitstate.cli.options import (
    agent_argument,
    command,
    complete_ref,
    full_option,
    json_option,
    read_size,
)
from gitstate.cli.output import ANSWER_IS_NO, label, note, paint, plural, say_json
from gitstate.cli.targets import open_run, session_of
from gitstate.cli.workdirs import files_at
from gitstate.history import predicates
from gitstate.history.bisect import Predicate

_COLOURS = {"good": "green", "bad": "red", "skip": "yellow"}
_MAX_TIMEOUT_SECONDS = 30 * 86_400


@command("bisect")
@agent_argument
@click.option("--run", metavar="CMD", help="Judge by this shell command's exit status.")
@click.option("--good-if", metavar="EXPR", help="Good where this JMESPath expression is true.")
@click.option("--contains", metavar="TEXT", help="Bad where the state holds TEXT.")
@click.option("--lost", metavar="TEXT", help="Bad where the state no longer holds TEXT.")
@click.option("--corrupt", is_flag=True, help="Bad where the conversation fails its check.")
@click.option("--path", metavar="PATH", help="For --corrupt: where the messages are.")
@click.option(
    "--max-size", metavar="SIZE", callback=read_size, help="Bad above this size, such as 200KB."
)
@click.option("--good", metavar="REF", shell_complete=complete_ref, help="Start here.")
@click.option("--bad", metavar="REF", shell_complete=complete_ref, help="End here.")
@click.option("--scan", is_flag=True, help="Judge every checkpoint, and list every turn.")
@click.option("--repeat", default=1, metavar="N", help="Take the majority of N answers (odd).")
@click.option("--timeout", type=float, metavar="SECONDS", help="Skip where --run takes longer.")
@full_option
@json_option
def bisect_command(
    name: str,
    path: str | None,
    good: str | None,
    bad: str | None,
    scan: bool,
    repeat: int,
    timeout: float | None,
    full: bool,
    as_json: bool,
    **judges: Any,
) -> None:
    """Find the step where a run turned bad, in about log2(n) probes. It moves nothing.

    The command of --run finds a state in the JSON file $GITSTATE_STATE, as `show --json` prints
    it, and a fresh copy of its files in the folder $GITSTATE_FILES. It exits with 0 for good, 1 to
    124 for bad, or 125 to skip. Anything else stops the search.

    A run that goes bad and recovers has several turns. Bisect finds one; --scan finds them all.
    The exit status is 1 if no step is found to be the one that turned it bad.

    \b
    Examples:
      gitstate bisect researcher --good-if 'memory.budget >= `0`'
      gitstate bisect researcher --lost 'window seat'
      gitstate bisect researcher --run 'python judge.py' --good plan
      gitstate bisect coder --run 'cd "$GITSTATE_FILES" && pytest -q'
    """
    if repeat < 1 or repeat % 2 == 0:
        raise click.UsageError("--repeat must be odd, such as 3, so that a majority exists.")
    predicate = _predicate(name, judges, path, timeout)
    agent = open_run(name)
    probes, is_run = count(1), judges["run"] is not None
    # A command writes to the terminal itself, and a line that redraws would spoil its output.
    with nullcontext(None) if is_run else output.progress("Judging") as show:

        def on_probe(checkpoint: Checkpoint, verdict: str) -> None:
            if show:
                show(f"@{checkpoint.number}, probe {next(probes):,}")
            else:
                note(f"{paint(verdict.ljust(4), _COLOURS[verdict])}  {label(checkpoint)}")

        found = agent.bisect(
            predicate, good=good, bad=bad, scan=scan, repeat=repeat, plain=True, on_probe=on_probe
        )
    if as_json:
        say_json(_result_json(found, full))
    else:
        output.page(_report(agent, name, found, scan=scan, full=full))
        if judges["corrupt"] and found.skipped:
            first = label(found.skipped[0])
            note(f"{first} holds no conversation in a recognised format. That is not a fault.")
    if found.outcome != "found":
        raise SystemExit(ANSWER_IS_NO)


def _predicate(
    name: str, judges: dict[str, Any], path: str | None, timeout: float | None
) -> Predicate:
    given = [kind for kind, value in judges.items() if value is not None and value is not False]
    if len(given) != 1:
        raise click.UsageError(
            "Say what is bad with exactly one of --run, --good-if, --contains, --lost, --corrupt "
            "and --max-size."
        )
    kind, value = given[0], judges[given[0]]
    if isinstance(value, str) and not (value if kind in ("contains", "lost") else value.strip()):
        raise click.UsageError(f"--{kind.replace('_', '-')} is empty. Give it some text.")
    if timeout is not None and not (kind == "run" and 0 < timeout <= _MAX_TIMEOUT_SECONDS):
        raise click.UsageError("--timeout bounds --run: give both, with seconds above 0.")
    if path is not None and kind != "corrupt":
        raise click.UsageError("--path tells --corrupt where the messages are: give both.")
    if kind == "run":
        return good_if_succeeds(open_run(name), value, timeout)
    if kind == "corrupt":
        return predicates.bad_if_corrupt(path)
    if kind == "max_size":
        return predicates.bad_if_larger(value)
    if kind == "good_if":
        return predicates.good_if(value)
    return predicates.bad_if_lost(value) if kind == "lost" else predicates.bad_if_contains(value)


def _result_json(found: BisectResult, full: bool) -> dict[str, Any]:
    return {
        "outcome": found.outcome,
        "first_bad": output.checkpoint_json(found.first_bad),
        "last_good": output.checkpoint_json(found.last_good),
        "probes": found.probes,
        "skipped": list(map(output.checkpoint_json, found.skipped)),
        "turns": [
            {
                "to": t.to,
                "before": output.checkpoint_json(t.before),
                "after": output.checkpoint_json(t.after),
            }
            for t in found.turns
        ],
        "diff": None if found.diff is None else [change_json(c, full) for c in found.diff],
        "details": None if found.diff is None else details_json(found.diff, full),
        "first_seen": output.checkpoint_json(found.first_seen),
    }


def _report(
    agent: Agent, name: str, found: BisectResult, *, scan: bool, full: bool
) -> Iterator[str]:
    yield from _verdict(found, scan)
    if found.first_seen:
        entry = next(agent.log_entries(found.first_seen))
        how = "It came from" if found.first_bad else "But outside the state, the text is in"
        yield f"{how} {label(entry.checkpoint)}: {output.safe(entry.description)}"
    if found.turns:
        yield f"\n{plural(len(found.turns), 'turn')}:"
        for turn in found.turns:
            yield f"  {paint(turn.to.ljust(4), _COLOURS[turn.to])} from {label(turn.after)}"
    if found.diff is not None:
        yield ""
        yield from list(detail_lines(found.diff, full=full)) or ["The states are equal."]
    if not scan and (found.first_bad or found.last_good):
        hint = "A run can go bad and recover, and bisect sees only one turn: --scan finds them all."
        yield "\n" + paint(hint, dim=True)
    if found.first_bad and found.last_good:
        ref = ref_of(agent, found.last_good)
        # A fork of a session file would be an agent that no file belongs to.
        can_fork = session_of(name) is None
        yield f"\nGo back to the last good step{', or try again beside this run' * can_fork}:"
        flags = ["--workdir", "DIR"] if files_at(agent, found.last_good).tree else []
        yield f"  {agent_command('restore', name, ref, flags=flags)}"
        if can_fork:
            yield f"  {agent_command('fork', name, ref, _unused_name(agent))}"


def _verdict(found: BisectResult, scan: bool) -> Iterator[str]:
    good, bad, probes = found.last_good, found.first_bad, plural(found.probes, "probe")
    skipped = plural(len(found.skipped), "checkpoint")
    if good and bad:
        if found.skipped:
            yield f"The run turned bad at {label(bad)}, or in the {skipped} before it that"
            yield f"could not be judged, from {label(found.skipped[0])} on ({probes})."
        else:
            yield f"{paint('First bad checkpoint:', 'red', bold=True)} {label(bad)} ({probes})"
        yield f"{paint('Last good checkpoint:', 'green', bold=True)} {label(good)}"
    elif bad:
        yield f"Bad from the start: {label(bad)} is already bad ({probes})."
        if found.skipped:
            yield f"The {skipped} before it could not be judged."
    elif good:
        if scan:
            yield f"Never bad: every checkpoint up to {label(good)} is good ({probes})."
        else:
            yield f"Not bad at either end: the start and {label(good)} are good ({probes})."
        if found.skipped:
            yield f"The {skipped} after it could not be judged."
    else:
        yield f"No checkpoint could be judged ({probes}). Check what the judge looks for."


def _unused_name(agent: Agent) -> str:
    names = (f"{agent.name}-retry{f'-{n}' if n > 1 else ''}" for n in count(1))
    return next(name for name in names if name not in agent.store)
