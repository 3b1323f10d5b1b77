"""`sessions`, `snapshot`, `recover` and `reset`."""

import sys
from pathlib import Path
from typing import Any

import click

from gitstate import Agent, Checkpoint, Effect
from gitstate.agent import handle_of
from gitstate.cli import effects, output, workdirs
from gitstate.cli.collector import collector_paused
from gitstate.cli.hints import agent_command, command_line, path_argument
from gitstate.cli.options import command, json_option, messages_path_option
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
from gitstate.cli.targets import (
    chosen_name,
    file_argument,
    last_option,
    names_of,
    no_sessions,
    open_session,
    open_target,
    session_at,
)
from gitstate.core import rollback
from gitstate.errors import GitStateError
from gitstate.sessions import SessionManager, SessionRecovery, files, hosts, remedies
from gitstate.sessions.manager import file_of
from gitstate.transcripts import SessionSummary, rollouts, summarize_bytes

_COLOURS = {"healthy": "green", "broken": "red"}


@command("sessions")
@click.option("--host", type=click.Choice([host.name for host in hosts.HOSTS]), help="Only these.")
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@json_option
def sessions_command(host: str | None, limit: int | None, as_json: bool) -> None:
    """List Claude Code, Codex, pi and OpenClaw sessions, newest first.

    The other commands take an id from this list in place of a file.

    \b
    Example:
      gitstate sessions -n 5
    """
    everything = hosts.sessions(_note_skipped)
    found = [session for session in everything if host in (None, session.host.name)][:limit]
    if as_json:
        say_json([_describe(session) for session in found])
    elif found:
        ids = hosts.short_ids(session.path for session in everything)
        width = max(len(ids[session.path]) for session in found)
        output.page(_session_row(session, ids[session.path].ljust(width)) for session in found)
    else:
        note(f"There is no {host} session." if everything else safe(no_sessions()))


@command("snapshot")
@click.argument("names", metavar="[FILE]...", nargs=-1)
@last_option
@click.option("--all", "everything", is_flag=True, help="Take every known host's sessions.")
@click.option("--step", metavar="NAME", help="Name the checkpoint, and save even if unchanged.")
@json_option
def snapshot_command(
    names: tuple[str, ...], last: bool, everything: bool, step: str | None, as_json: bool
) -> None:
    """Save a session file as a checkpoint. Only what has changed is stored.

    A broken file is saved too, but is never what `recover` goes back to, and the exit status
    is 1.

    \b
    Example:
      gitstate snapshot chat.jsonl --step before-refactor
    """
    if bool(names) + last + everything != 1:
        raise click.UsageError("Give sessions' files or ids, or --last, or --all.")
    if everything:
        names = tuple(str(session.path) for session in hosts.sessions(_note_skipped))
        if not names:
            note(safe(no_sessions()))
    status = 0
    for name in (chosen_name(None, last),) if last else names:
        try:
            if not _snapshot(open_session(name), step, as_json) and not everything:
                status = max(status, ANSWER_IS_NO)
        except GitStateError as error:
            output.note_error(error)
            status = COULD_NOT
    sys.exit(status)


@command("recover")
@file_argument
@last_option
@click.option(
    "--before-error", is_flag=True, help="Go back to before the request that the provider refused."
)
@click.option("--dry-run", is_flag=True, help="Say what would be lost, and change nothing.")
@messages_path_option
@json_option
def recover_command(
    name: str | None, last: bool, before_error: bool, dry_run: bool, path: str | None, as_json: bool
) -> None:
    """Roll a broken or missing session back to its last good checkpoint.

    The damaged file is saved first, and a healthy one is left alone. FILE may also be a
    session's id, or an agent of the store.

    \b
    Example:
      gitstate recover --last --dry-run
    """
    target, passed = open_target(chosen_name(name, last), path), list[Effect]()
    with output.progress("Looking for a good checkpoint"), collector_paused():
        if isinstance(target, SessionManager):
            recovery = target.recover(before_error=before_error, dry_run=dry_run)
        elif before_error:
            raise click.UsageError("--before-error is only for session files.")
        else:
            recovery, passed = _recover_agent(target, path, dry_run)
    shown, word = names_of(target)
    if as_json:
        _say_recovery_json(shown, recovery, dry_run)
    elif recovery:
        _say_recovery(target, recovery, dry_run, path)
        for line in effects.not_undone(word, passed):
            say(line)
        if isinstance(target, SessionManager) and not dry_run:
            note_how_to_resume(target, recovery.new_session)
        elif isinstance(target, Agent) and not dry_run and target.check(path=path).pending:
            note("It ends on a call with no result. Let the run go on before you add a message.")
    else:
        say(f"{safe(shown)} is healthy, so nothing was changed.")


@command("reset")
@file_argument
@last_option
@json_option
def reset_command(name: str | None, last: bool, as_json: bool) -> None:
    """Save a session file and remove it, for a fresh start that loses nothing.

    \b
    Example:
      gitstate reset chat.jsonl
    """
    session = open_session(chosen_name(name, last))
    if not session.agent.head:
        file_of(session).require_content()
    saved = session.reset()
    if as_json:
        say_json({"file": str(session.path), "saved": output.checkpoint_json(saved)})
    elif saved:
        say(f"Saved {safe(str(session.path))} as {label(saved)}, and removed it.")
        undo = undo_command(session, saved)
        note(f"To get it back: {undo}")
    else:
        say(f"{safe(str(session.path))} was already gone. Its next start is a fresh one.")


def undo_command(target: SessionManager | Agent, saved: Checkpoint) -> str:
    """For a command that touched no working folder, so that its undo touches none."""
    flags = workdirs.undo_flags(target if isinstance(target, Agent) else target.agent, saved, None)
    return agent_command("restore", names_of(target)[1], f"@{saved.number}", flags=flags)


def note_how_to_resume(session: SessionManager, new_session: Path | None = None) -> None:
    head = session.agent.head
    if new_session:
        note(f"{rollouts.REASON}, so that file was left as it is.")
        note(f"Resume the new session with: {hosts.resume_command(hosts.CODEX, new_session)}")
    elif host := hosts.host_of(session.path, head.meta.get("format") if head else None):
        project = summarize_bytes(session.read()).cwd if host.resumes_in_project else None
        resume = hosts.resume_command(host, session.path, project)
        note(f"{host.title} keeps its own copy in memory. Quit it, then resume with: {resume}")
    else:
        note("If the agent is running, restart it: it keeps its own copy in memory.")


def _note_skipped(reason: str) -> None:
    note(f"Skipped: {safe(reason)}")


def _describe(found: hosts.Session) -> dict[str, Any]:
    try:
        content = files.read(found.path)
        health: str = file_of(session_at(found.path)).judge(content).health
        summary = summarize_bytes(content.data) if content else SessionSummary()
    except GitStateError:
        health, summary = "unreadable", SessionSummary()
    return {
        "id": hosts.id_of(found.path),
        "host": found.host.name,
        "file": str(found.path),
        "modified": found.modified.isoformat(),
        "size": found.size,
        "project": summary.cwd,
        "first_prompt": summary.first_prompt,
        "health": health,
    }


def _session_row(found: hosts.Session, id: str) -> str:
    about = _describe(found)
    columns = (
        paint(safe(id), "yellow"),
        output.human_time(found.modified)[:16],
        found.host.name.ljust(11),
        paint(about["health"].ljust(7), _COLOURS.get(about["health"])),
        safe(about["project"] or "-"),
        paint(safe(output.shorten(" ".join((about["first_prompt"] or "").split()), 60)), dim=True),
    )
    return "  ".join(columns)


def _snapshot(session: SessionManager, step: str | None, as_json: bool) -> bool:
    """Saves the file and says so. Returns False if it is broken."""
    file, before = file_of(session), session.agent.head
    with output.progress(f"Saving {session.path.name}"), collector_paused():
        verdict, saved = file.save("snapshot" if step is None else step, force=bool(step))
    if not saved:
        raise file.missing_error()
    changed = saved != before
    if changed:
        file.record_findings(verdict.errors, saved)
    shown = safe(str(session.path))
    if as_json:
        fields = {"file": str(session.path), "changed": changed, "health": verdict.health}
        say_json({**fields, "checkpoint": output.checkpoint_json(saved)}, indent=None)
    elif changed:
        say(f"Saved {shown} as {label(saved)} ({output.human_size(saved.meta['bytes'])}).")
    else:
        say(f"{shown} is unchanged since {label(saved)}.")
    if verdict.is_broken and not as_json:
        note(f"It is broken: {safe(verdict.cause)}")
        note(f"To see how to mend it: {command_line('check', path_argument(session.path))}")
    return not verdict.is_broken


def _say_recovery_json(name: str, recovery: SessionRecovery | None, dry_run: bool) -> None:
    found = recovery or SessionRecovery(None, 0, 0)
    say_json(
        {
            "file": name,
            "changed": bool(recovery) and not dry_run and not found.new_session,
            "dry_run": dry_run,
            "checkpoint": output.checkpoint_json(found.checkpoint),
            "saved": output.checkpoint_json(found.saved),
            "messages_lost": found.messages_lost,
            "repair_would_keep": found.repair_would_keep,
            "new_session": found.new_session and str(found.new_session),
        }
    )


def _say_recovery(
    target: SessionManager | Agent, recovery: SessionRecovery, dry_run: bool, path: str | None
) -> None:
    shown, word = names_of(target)
    where = label(recovery.checkpoint) if recovery.checkpoint else "before the refused request"
    copy = f", in the new session {safe(str(recovery.new_session))}" if recovery.new_session else ""
    say(f"{'Would roll' if dry_run else 'Rolled'} {safe(shown)} back to {where}{copy}.")
    lost, kept = recovery.messages_lost, recovery.repair_would_keep
    loses = "Going back would lose" if dry_run else "Going back lost"
    if lost is None:
        say("The damaged file is not a readable conversation, so its messages can't be counted.")
    elif lost:
        share = "none" if not kept else "all" if kept == lost else f"{kept:,}"
        keeps = f"{share} of them" if lost > 1 else "it" if kept else "nothing more"
        say(f"{loses} {plural(lost, 'message')}. A repair would keep {keeps}.")
    elif dry_run or recovery.saved:
        say(f"{loses} no messages.")
    if recovery.saved:
        note(f"To undo: {undo_command(target, recovery.saved)}")
    if kept:
        flags = remedies.repair_flags(recovery.repair_needs) + (["--path", path] if path else [])
        repair = agent_command("repair", word, flags=flags)
        note(f"To repair instead{', undo and run' if recovery.saved else ''}: {repair}")


def _recover_agent(
    agent: Agent, path: str | None, dry_run: bool
) -> tuple[SessionRecovery | None, list[Effect]]:
    if not (plan := rollback.plan(handle_of(agent), path)):
        return None, []
    passed = effects.passed_by(agent, plan.healthy)
    healthy = plan.healthy if dry_run else agent.recover(path).checkpoint
    saved = None if dry_run else plan.broken
    return SessionRecovery(healthy, plan.messages_lost, plan.repair_would_keep, saved), passed
