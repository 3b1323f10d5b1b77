"""`check` and `repair`."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import click

from gitstate import Agent
from gitstate._util.files import explaining_failures
from gitstate.agent import handle_of
from gitstate.cli import output
from gitstate.cli.collector import collector_paused
from gitstate.cli.hints import agent_command, command_line, path_argument
from gitstate.cli.options import (
    command,
    dry_run_option,
    json_option,
    messages_path_option,
    open_store,
)
from gitstate.cli.output import (
    ANSWER_IS_NO,
    COULD_NOT,
    label,
    note,
    paint,
    plural,
    safe,
    say,
    say_json,
)
from gitstate.cli.selection import Selection, selector_options
from gitstate.cli.sessions import note_how_to_resume, undo_command
from gitstate.cli.targets import (
    chosen_name,
    file_argument,
    last_option,
    names_of,
    open_target,
    session_at,
    sessions_in_database,
)
from gitstate.core import rollback
from gitstate.errors import CorruptedSessionError, GitStateError, NotFoundError
from gitstate.sessions import SessionManager, SessionRepair, remedies
from gitstate.sessions.manager import file_of
from gitstate.transcripts import FORMATS, Finding, HistoryReport, RepairChange, check_bytes

if TYPE_CHECKING:
    from gitstate.core.selecting import Selector

_MAX_SHOWN = 50
_MAX_DIFF_LINES = 200
_MAX_DIFF_WIDTH = 240
_CONVERSATION_SUFFIXES = (".json", ".jsonl", ".jsonl.zst", ".ndjson", ".traj")

_format_option = click.option(
    "--format", type=click.Choice(FORMATS), metavar="NAME", help=f"One of {', '.join(FORMATS)}."
)
_model_option = click.option(
    "--model", metavar="NAME", help="The model that it is for, if not the one that it names."
)


class _CheckOptions(NamedTuple):
    format: str | None
    ready: bool
    model: str | None
    path: str | None

    @property
    def asked(self) -> dict[str, Any]:
        return {"format": self.format, "ready": self.ready, "model": self.model}

    @property
    def flags(self) -> list[str]:
        valued = (("--format", self.format), ("--model", self.model))
        flags = [word for flag, value in valued if value for word in (flag, value)]
        return flags + ["--ready"] * self.ready + (["--path", self.path] if self.path else [])


class _Result(NamedTuple):
    name: str
    report: HistoryReport
    fix: str | None = None


@command("check")
@click.argument("names", metavar="[FILE]...", nargs=-1)
@last_option
@selector_options
@_format_option
@_model_option
@click.option("--ready", is_flag=True, help="Ask whether it can be sent now, with no call pending.")
@messages_path_option
@json_option
def check_command(
    names: tuple[str, ...], last: bool, selector: "Selector | None", as_json: bool, **asked: Any
) -> None:
    """Find what is broken in a conversation.

    FILE is a session file, a list of messages or a request body. It may also be a folder, a
    session's id, an agent of the store, or - for standard input. The exit status is 1 if any is
    broken or is not a conversation. Selectors choose agents of the store, and pass over those
    that have no conversation.

    \b
    Examples:
      gitstate check --last
      gitstate check --since 1d
    """
    if selector:
        _check_selected(Selection(selector, names or last or None), _CheckOptions(**asked), as_json)
    if bool(names) == last:
        raise click.UsageError("Give files, folders, session ids or agents, or --last or --all.")
    options, status = _CheckOptions(**asked), 0
    for given in names or [chosen_name(None, last)]:
        for name in _conversation_files(given) or [given]:
            if name != given and _is_new_and_empty(name):
                _say_empty(name, as_json)
                continue
            try:
                with output.progress(f"Checking {name}"), collector_paused():
                    result = _check(name, options)
            except GitStateError as error:
                output.note_error(error)
                status = COULD_NOT
                failure = Finding("unreadable", "error", str(error))
                if as_json:
                    _say_result_json(_Result(name, HistoryReport(None, (failure,))))
                continue
            (_say_result_json if as_json else _say_result)(result)
            status = max(status, 0 if result.report.ok else ANSWER_IS_NO)
    sys.exit(status)


@command("repair")
@file_argument
@last_option
@dry_run_option
@click.option(
    "--drop-thinking",
    is_flag=True,
    help="Also drop thinking that is refused or that the edits invalidate, and all of it from a "
    "Codex session that ends unanswered.",
)
@click.option(
    "--shorten",
    is_flag=True,
    help="Also cut the largest tool results, if it overflows. A list or a Codex session that ends "
    "unanswered is taken to overflow.",
)
@_format_option
@_model_option
@click.option("--ready", is_flag=True, help="Also answer pending calls, so it can be sent now.")
@messages_path_option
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
    target, dry_run = open_target(chosen_name(name, last), path), options["dry_run"]
    session = target if isinstance(target, SessionManager) else None
    shown, word = names_of(target)
    with output.progress("Repairing"), collector_paused():
        if isinstance(target, SessionManager):
            repair = _repair_file(target, options)
        else:
            repair = _repair_agent(target, path, options)

    if as_json:
        say_json(
            {
                "file": shown,
                "changed": repair.checkpoint is not None and not repair.new_session,
                "dry_run": dry_run,
                "changes": [_finding_json(change) for change in repair.changes],
                "invalidates_thinking": repair.invalidates_thinking,
                "checkpoint": output.checkpoint_json(repair.checkpoint),
                "saved": output.checkpoint_json(repair.saved),
                "new_session": repair.new_session and str(repair.new_session),
            }
        )
        return
    if not repair.changes:
        say(f"{safe(shown)} is healthy, so nothing was changed.")
        return
    done = f", as {label(repair.checkpoint)}" if repair.checkpoint else ""
    if repair.new_session:
        done = f", in the new session {safe(str(repair.new_session))}"
    say(f"{'Would repair' if dry_run else 'Repaired'} {safe(shown)}{done}:")
    _say_some([safe(str(change)) for change in repair.changes])
    if session and dry_run:
        for line in _differences(file_of(session).require_content().data, repair.data):
            say(line)
    if repair.saved:
        note(f"To undo: {undo_command(target, repair.saved)}")
    if repair.invalidates_thinking:
        flags = _as_check(options, path).flags + ["--shorten"] * options["shorten"]
        again = agent_command("repair", word, flags=[*flags, "--drop-thinking"])
        note("Signed thinking follows an edit, and newer Claude models may refuse it.")
        note(f"To drop it{'' if dry_run else ', undo and run'}: {again}")
    if session and not dry_run:
        note_how_to_resume(session, repair.new_session)


def _as_check(options: dict[str, Any], path: str | None) -> _CheckOptions:
    return _CheckOptions(options["format"], options["ready"], options["model"], path)


def _repair_file(session: SessionManager, options: dict[str, Any]) -> SessionRepair:
    try:
        return session.repair(**options)
    except CorruptedSessionError as error:
        fix = _check_file(session, str(session.path), _as_check(options, None)).fix
        advice = f"\nTry: {fix}" if fix else ""
        raise CorruptedSessionError(f"{session.path}: {error}{advice}", error.findings) from None


def _repair_agent(agent: Agent, path: str | None, options: dict[str, Any]) -> SessionRepair:
    before = agent.check(path=path, **_as_check(options, path).asked) if options["ready"] else None
    damaged, repair = agent.checkpoint(), agent.repair(path, **options)
    for finding in before.findings if before is not None else ():
        if finding.code == "waiting":
            note(f"warning: {safe(str(finding))}")
    saved = damaged if repair.checkpoint else None
    return SessionRepair(b"", repair.changes, repair.invalidates_thinking, repair.checkpoint, saved)


def _conversation_files(name: str) -> list[str]:
    if not os.path.isdir(name) or name in open_store():
        return sessions_in_database(name)
    found = []
    for folder, folders, names in os.walk(name):
        # A store's files and a project's own repository hold no conversations.
        folders[:] = sorted(f for f in folders if not f.endswith((".git", ".gitstate")))
        paths = (os.path.join(folder, file) for file in sorted(names))
        found += [
            p for p in paths if p.lower().endswith(_CONVERSATION_SUFFIXES) and os.path.isfile(p)
        ]
    return found


def _is_new_and_empty(name: str) -> bool:
    """A host makes a session's file before its first message. One that had messages is broken."""
    with suppress(OSError, GitStateError):
        if not os.path.getsize(name):
            session = session_at(name)
            return not (file_of(session).has_checkpoints() and session.history_corrupted())
    return False


def _say_empty(name: str, as_json: bool) -> None:
    if as_json:
        _say_result_json(_Result(name, HistoryReport(None)))
    else:
        say(f"{safe(name)}: empty")


def _check(name: str, options: _CheckOptions) -> _Result:
    is_pipe = os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)
    if name == "-" or is_pipe:
        with explaining_failures(f"read {name}"):
            data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return _Result(name, check_bytes(data, **options.asked))
    target = open_target(name)
    if not isinstance(target, SessionManager):
        return _check_agent(target, name, options)
    if os.path.isdir(name):
        raise NotFoundError(f"There is no .json or .jsonl file in {name}. Name the files instead.")
    return _check_file(target, name if os.path.lexists(name) else str(target.path), options)


def _check_selected(selection: Selection, options: _CheckOptions, as_json: bool) -> NoReturn:
    def check(agent: Agent) -> _Result | None:
        with suppress(NotFoundError), collector_paused():
            result = _check_agent(agent, agent.name, options)
            return result if result.report.recognised else None
        return None

    checked = selection.choose().each("Checking", check)
    results = list(filter(None, checked.values()))
    broken = [result for result in results if not result.report.ok]
    if as_json:
        for name, error in selection.failed.items():
            results.append(
                _Result(name, HistoryReport(None, (Finding("unreadable", "error", error),)))
            )
        for result in results:
            _say_result_json(result)
    else:
        for result in broken:
            _say_result(result)
        without = len(checked) - len(results)
        rest = f", {without:,} with no conversation" if without else ""
        verdicts = f"{len(results) - len(broken):,} healthy, {len(broken):,} broken{rest}"
        say(f"Checked {plural(len(checked), 'agent')}: {verdicts}.")
    selection.finish(ANSWER_IS_NO if broken else 0)


def _check_agent(agent: Agent, name: str, options: _CheckOptions) -> _Result:
    report = agent.check(path=options.path, **options.asked)
    return _Result(name, report, _agent_fix(agent, name, report, options))


def _check_file(session: SessionManager, name: str, options: _CheckOptions) -> _Result:
    report = check_bytes(file_of(session).require_content().data, **options.asked)
    if report.ok or not (remedy := remedies.recommend(session, report, **options.asked)):
        return _Result(name, report)
    flags = options._replace(path=None).flags if remedy[0] == "repair" else []
    return _Result(name, report, command_line(remedy[0], path_argument(name), *flags, *remedy[1:]))


def _agent_fix(
    agent: Agent, name: str, report: HistoryReport, options: _CheckOptions
) -> str | None:
    if report.ok or not report.recognised:
        return None
    needs: dict[str, Any] = dict.fromkeys(report.repair_needs, True)
    with suppress(GitStateError):
        agent.repair(options.path, dry_run=True, **options.asked, **needs)
        return agent_command(
            "repair", name, flags=options.flags + remedies.repair_flags(report.repair_needs)
        )
    with suppress(GitStateError):
        if rollback.plan(handle_of(agent), options.path):
            return agent_command(
                "recover", name, flags=["--path", options.path] if options.path else []
            )
    return None


def _say_result(result: _Result) -> None:
    report = result.report
    if not report.recognised:
        say(f"{safe(result.name)}: {paint(safe(report.errors[0].message), 'red')}")
    else:
        verdict = paint("healthy", "green") if report.ok else paint("broken", "red")
        about = [str(report.format), plural(report.message_count, "message")]
        if report.pending:
            about.append(f"{plural(len(report.pending), 'call')} pending")
        say(f"{safe(result.name)}: {verdict} ({', '.join(about)})")
        warnings = [f"warning: {f}" for f in report.findings if f.severity == "warning"]
        _say_some([safe(str(finding)) for finding in (*report.errors, *warnings)])
    if result.fix:
        say(f"  To fix it: {result.fix}")


def _say_result_json(result: _Result) -> None:
    report = result.report
    fields = {
        "file": result.name,
        "format": report.format,
        "ok": report.ok,
        "findings": [{**_finding_json(f), "severity": f.severity} for f in report.findings],
        "pending": list(report.pending),
        "message_count": report.message_count,
        "fix": result.fix,
    }
    say_json(fields, indent=None)


def _finding_json(item: Finding | RepairChange) -> dict[str, Any]:
    position = {"line": item.line} if item.index is None else {"index": item.index}
    size = {"removed_bytes": item.removed_bytes} if isinstance(item, RepairChange) else {}
    return {"code": item.code, "message": item.message, **position, "ids": list(item.ids), **size}


def _say_some(lines: list[str]) -> None:
    for line in lines[:_MAX_SHOWN]:
        say(f"  {line}")
    if len(lines) > _MAX_SHOWN:
        say(f"  and {len(lines) - _MAX_SHOWN:,} more, which --json lists")


def _differences(old: bytes, new: bytes) -> Iterator[str]:
    from difflib import unified_diff

    before, after = (data.decode(errors="backslashreplace").split("\n") for data in (old, new))
    lines = islice(unified_diff(before, after, n=0, lineterm=""), 2, None)
    for line in islice(lines, _MAX_DIFF_LINES):
        colour = {"-": "red", "+": "green"}.get(line[0], "cyan")
        yield paint(output.shorten(safe(line[: _MAX_DIFF_WIDTH + 1]), _MAX_DIFF_WIDTH), colour)
    if rest := sum(1 for _ in lines):
        yield f"and {plural(rest, 'more line')}"
