"""`check` and `repair`."""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from gitstate._util.files import explaining_failures
from gitstate.cli import ANSWER_IS_NO, COULD_NOT
from gitstate.cli.advice import argument, note_how_to_resume
from gitstate.cli.options import command, json_option, open_store
from gitstate.cli.output import (
    checkpoint_json,
    command_line,
    label,
    note,
    paint,
    plural,
    progress,
    safe,
    say,
    say_json,
    shorten,
)
from gitstate.cli.targets import chosen_name, last_option, open_target
from gitstate.errors import CorruptedSessionError, GitStateError, NotFoundError
from gitstate.sessions import SessionManager, SessionRepair
from gitstate.sessions.mending import recovery_keeps_more
from gitstate.transcripts import FORMATS, Finding, HistoryReport, RepairChange, check_bytes

if TYPE_CHECKING:
    from gitstate import Agent

_MOST_SHOWN = 50
_MOST_DIFF_LINES = 200
_WIDEST_DIFF_LINE = 240
_CONVERSATION_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")

_format_option = click.option(
    "--format", type=click.Choice(FORMATS), metavar="NAME", help=f"One of {', '.join(FORMATS)}."
)
_path_option = click.option(
    "--path", help="For an agent: where its messages are. Default: memory.messages."
)


class _Question(NamedTuple):
    format: str | None
    ready: bool
    path: str | None

    @property
    def flags(self) -> list[str]:
        format = ["--format", self.format] if self.format else []
        return format + ["--ready"] * self.ready + (["--path", self.path] if self.path else [])


class _Answer(NamedTuple):
    name: str
    report: HistoryReport
    fix: tuple[str, ...] = ()


@command("check")
@click.argument("names", metavar="[FILE]...", nargs=-1)
@last_option
@_format_option
@click.option("--ready", is_flag=True, help="Ask whether it can be sent now, with no call pending.")
@_path_option
@json_option
def check_command(names: tuple[str, ...], last: bool, as_json: bool, **asked: Any) -> None:
    """Find what is broken in a conversation.

    FILE is a session file, a list of messages or a request body. It may also be a folder, a
    session's id, an agent of the store, or - for standard input. The exit status is 1 if any is
    broken or is not a conversation.

    \b
    Example:
      gitstate check --last
    """
    if bool(names) == last:
        raise click.UsageError("Give files, folders, session ids or agents, or --last.")
    question, status = _Question(**asked), 0
    for given in names or [chosen_name(None, last)]:
        for name in _files_below(given) or [given]:
            try:
                with progress(f"Checking {name}"):
                    answer = _check(name, question)
            except GitStateError as error:
                note(f"{paint('Error:', 'red')} {safe(str(error), multiline=True)}")
                status = COULD_NOT
                failure = Finding("unreadable", "error", str(error))
                if as_json:
                    _say_answer_json(_Answer(name, HistoryReport(None, (failure,))))
                continue
            (_say_answer_json if as_json else _say_answer)(answer)
            status = max(status, 0 if answer.report.ok else ANSWER_IS_NO)
    sys.exit(status)


@command("repair")
@click.argument("name", metavar="[FILE]", required=False)
@last_option
@click.option("--dry-run", is_flag=True, help="Show the change, and make none.")
@click.option(
    "--drop-thinking", is_flag=True, help="Also drop signed thinking that the edits invalidate."
)
@_format_option
@click.option("--ready", is_flag=True, help="Also answer pending calls, so it can be sent now.")
@_path_option
@json_option
def repair_command(
    name: str | None, last: bool, path: str | None, as_json: bool, **options: Any
) -> None:
    """Mend a broken conversation with the smallest change, as a commit.

    The damaged file is saved first, so `gitstate diff` shows the repair and `gitstate restore`
    undoes it. FILE may also be a session's id, or an agent of the store.

    \b
    Example:
      gitstate repair --last --dry-run
    """
    target, dry_run = open_target(chosen_name(name, last)), options["dry_run"]
    session = target if isinstance(target, SessionManager) else None
    if session and path is not None:
        raise click.UsageError("--path is only for an agent of the store.")
    with progress("Repairing"):
        if isinstance(target, SessionManager):
            shown, word = str(target.path), argument(target.agent.name)
            repair = _repair_file(target, options)
        else:
            shown = word = target.name
            repair = _repair_agent(target, path, options)

    if as_json:
        say_json(
            {
                "file": shown,
                "changed": repair.checkpoint is not None,
                "dry_run": dry_run,
                "changes": [_placed_json(change) for change in repair.changes],
                "invalidates_thinking": repair.invalidates_thinking,
                "checkpoint": checkpoint_json(repair.checkpoint),
                "saved": checkpoint_json(repair.saved),
            }
        )
        return
    if not repair.changes:
        say(f"{safe(shown)} is healthy, so nothing was changed.")
        return
    done = f", as {label(repair.checkpoint)}" if repair.checkpoint else ""
    say(f"{'Would repair' if dry_run else 'Repaired'} {safe(shown)}{done}:")
    _say_some([safe(str(change)) for change in repair.changes])
    if session and dry_run:
        for line in _differences(session._require_content().data, repair.data):
            say(line)
    if repair.saved:
        note(f"To undo: {command_line('restore', word, f'@{repair.saved.number}')}")
    if repair.invalidates_thinking:
        flags = _Question(options["format"], options["ready"], path).flags
        again = command_line("repair", word, *flags, "--drop-thinking")
        note("Signed thinking follows an edit, and newer Claude models may refuse it.")
        note(f"To drop it{'' if dry_run else ', undo and run'}: {again}")
    if session and not dry_run:
        note_how_to_resume(session)


def _repair_file(session: SessionManager, options: dict[str, Any]) -> SessionRepair:
    try:
        return session.repair(**options)
    except CorruptedSessionError as error:
        fix = _other_than_repair(session, error.findings)
        advice = f"\nTry: {command_line(*fix)}" if fix else ""
        raise CorruptedSessionError(f"{session.path}: {error}{advice}", error.findings) from None


def _repair_agent(agent: "Agent", path: str | None, options: dict[str, Any]) -> SessionRepair:
    damaged, repair = agent.checkpoint(), agent.repair(path, **options)
    saved = damaged if repair.checkpoint else None
    return SessionRepair(b"", repair.changes, repair.invalidates_thinking, repair.checkpoint, saved)


def _files_below(name: str) -> list[str]:
    if not os.path.isdir(name) or name in open_store():
        return []
    found = []
    for folder, folders, names in os.walk(name):
        # A store's files and a project's own repository hold no conversations.
        folders[:] = sorted(f for f in folders if not f.endswith((".git", ".gitstate")))
        paths = (os.path.join(folder, file) for file in sorted(names))
        found += [
            p for p in paths if p.lower().endswith(_CONVERSATION_SUFFIXES) and os.path.isfile(p)
        ]
    return found


def _check(name: str, question: _Question) -> _Answer:
    format, ready, path = question
    is_pipe = os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)
    if name == "-" or is_pipe:
        with explaining_failures(f"read {name}"):
            data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return _Answer(name, check_bytes(data, format=format, ready=ready))
    target = open_target(name)
    if not isinstance(target, SessionManager):
        report = target.check(path=path, format=format, ready=ready)
        is_mendable = report.recognised and not report.ok
        return _Answer(name, report, ("repair", name, *question.flags) if is_mendable else ())
    if os.path.isdir(name):
        raise NotFoundError(f"There is no .json or .jsonl file in {name}. Name the files instead.")

    report = check_bytes(target._require_content().data, format=format, ready=ready)
    shown = name if os.path.lexists(name) else str(target.path)
    if report.ok:
        return _Answer(shown, report)
    if report.recognised and target._has_checkpoints():
        target._log_findings(report.errors, None)
        if recovery_keeps_more(target):
            return _Answer(shown, report, ("recover", argument(shown)))
    repair = ("repair", argument(shown), *question._replace(path=None).flags)
    fix = _other_than_repair(target, report.errors) or (repair if report.recognised else ())
    return _Answer(shown, report, fix)


def _other_than_repair(session: SessionManager, errors: Sequence[Finding]) -> tuple[str, ...]:
    codes = {error.code for error in errors}
    if "provider-refused" in codes:
        return ("recover", argument(session.path), "--before-error")
    if "unrecognised" in codes and session._has_checkpoints() and session.history_corrupted():
        return ("recover", argument(session.path))
    return ()


def _say_answer(answer: _Answer) -> None:
    report = answer.report
    if not report.recognised:
        say(f"{safe(answer.name)}: {paint(safe(report.errors[0].message), 'red')}")
    else:
        verdict = paint("healthy", "green") if report.ok else paint("broken", "red")
        about = [str(report.format), plural(report.message_count, "message")]
        if report.pending:
            about.append(f"{plural(len(report.pending), 'call')} pending")
        say(f"{safe(answer.name)}: {verdict} ({', '.join(about)})")
        warnings = [f"warning: {f}" for f in report.findings if f.severity == "warning"]
        _say_some([safe(str(finding)) for finding in (*report.errors, *warnings)])
    if answer.fix:
        say(f"  To fix it: {command_line(*answer.fix)}")


def _say_answer_json(answer: _Answer) -> None:
    report = answer.report
    fields = {
        "file": answer.name,
        "format": report.format,
        "ok": report.ok,
        "findings": [{**_placed_json(f), "severity": f.severity} for f in report.findings],
        "pending": list(report.pending),
        "message_count": report.message_count,
        "fix": command_line(*answer.fix) if answer.fix else None,
    }
    say_json(fields, indent=None)


def _placed_json(item: Finding | RepairChange) -> dict[str, Any]:
    place = {"line": item.line} if item.index is None else {"index": item.index}
    return {"code": item.code, "message": item.message, **place, "ids": list(item.ids)}


def _say_some(lines: list[str]) -> None:
    for line in lines[:_MOST_SHOWN]:
        say(f"  {line}")
    if len(lines) > _MOST_SHOWN:
        say(f"  and {len(lines) - _MOST_SHOWN:,} more, which --json lists")


def _differences(old: bytes, new: bytes) -> Iterator[str]:
    from difflib import unified_diff

    before, after = (data.decode(errors="backslashreplace").split("\n") for data in (old, new))
    lines = islice(unified_diff(before, after, n=0, lineterm=""), 2, None)
    for line in islice(lines, _MOST_DIFF_LINES):
        colour = {"-": "red", "+": "green"}.get(line[0], "cyan")
        yield paint(shorten(safe(line[: _WIDEST_DIFF_LINE + 1]), _WIDEST_DIFF_LINE), colour)
    if rest := sum(1 for _ in lines):
        yield f"and {plural(rest, 'more line')}"
