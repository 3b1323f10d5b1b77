"""Working across machines: push and pull."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from gitstate import Agent, PullReport, PushReport, Secret, Store
from gitstate.cli import output
from gitstate.cli.hints import agent_command
from gitstate.cli.options import (
    command,
    complete_agent,
    json_option,
    open_store,
)
from gitstate.cli.output import checkpoint_json, label, plural, safe, say, say_json
from gitstate.cli.targets import open_agent, open_session_store
from gitstate.encoding import to_json
from gitstate.errors import SecretsFoundError
from gitstate.remotes.address import may_hold_password


def _transfer_options(function: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.argument("name", metavar="[AGENT]", required=False, shell_complete=complete_agent),
        click.argument("url", required=False),
        click.option("--all", "everything", is_flag=True, help="Every agent, in one repository."),
        click.option("--sessions", is_flag=True, help="With --all: the store of session files."),
        click.option(
            "--timeout",
            type=click.FloatRange(0, min_open=True),
            default=60,
            metavar="SECONDS",
            help="Give up after this long with no sign of life. Default: 60.",
        ),
        json_option,
    )
    for option in reversed(options):
        function = option(function)
    return function


@command("push")
@_transfer_options
@click.option("--allow-secrets", is_flag=True, help="Send what looks like a secret all the same.")
def push_command(as_json: bool, **options: Any) -> None:
    """Send an agent to a git remote: a folder, or an SSH or HTTP(S) URL.

    The URL is remembered. Nothing is sent if it would undo someone else's work, or if it holds
    what looks like a secret.

    \b
    Example:
      gitstate push researcher git@example.com:team/researcher.git
      gitstate push --all /mnt/backup/agents.git
    """
    try:
        done = _transfer("push", **options)
    except SecretsFoundError as error:
        if as_json:
            say_json({"secrets": [_path_json(secret) for secret in error.secrets]})
        raise
    if done == []:
        output.note("There is nothing to push.")
    _report(done, as_json, _say_pushed)


@command("pull")
@_transfer_options
@click.option("--missing-ok", is_flag=True, help="Succeed if the remote lacks the agent.")
def pull_command(as_json: bool, **options: Any) -> None:
    """Bring an agent's saves, restores and prunes from a git remote.

    The URL is remembered. If both sides have saved, both lines are kept, and this side's stays
    live.

    \b
    Example:
      gitstate pull researcher git@example.com:team/researcher.git
      gitstate pull --all --missing-ok /mnt/backup/agents.git
    """
    done = _transfer("pull", **options)
    if done == []:
        output.note("The remote has no agent yet.")
    _report(done, as_json, _say_pulled)


def _transfer(
    verb: str, name: str | None, url: str | None, everything: bool, sessions: bool, **options: Any
) -> Any:
    """Calls `push` or `pull` on the agent or the store that the arguments name."""
    target: Store | Agent
    if everything and url is not None:
        raise click.UsageError("With --all, give only the URL.")
    if everything:
        target, url = open_session_store() if sessions else open_store(), name
    elif sessions:
        raise click.UsageError("--sessions goes with --all. For one session, give its file.")
    elif name is None or (url is None and _is_url(name)) or "://" in name:
        # The message leaves the argument out, since it may hold a password.
        raise click.UsageError("Give the agent's name before the URL, or --all.")
    else:
        target = open_agent(name)
    with _progress() as progress:
        transfer = getattr(target, verb)
        return transfer(url, progress=progress, interactive=sys.stdin.isatty(), **options)


def _is_url(name: str) -> bool:
    return (
        may_hold_password(name) and not os.path.exists(name) and name not in open_store().agents()
    )


@contextmanager
def _progress() -> Iterator[Callable[[str], None] | None]:
    """A status line that redraws only on news, so that git's password prompt stays visible."""
    if not sys.stderr.isatty():
        yield None
        return

    def draw(line: str) -> None:
        width = max(20, shutil.get_terminal_size().columns - 1)
        sys.stderr.write(f"\r{output.shorten(safe(line), width)}\x1b[K")
        sys.stderr.flush()

    try:
        yield draw
    finally:
        draw("")


def _report(done: Any, as_json: bool, say_one: Callable[[Any], None]) -> None:
    is_many = isinstance(done, list)
    if as_json:
        say_json([_report_json(report) for report in done] if is_many else _report_json(done))
    else:
        for report in done if is_many else [done]:
            say_one(report)


def _report_json(report: PushReport | PullReport) -> dict[str, Any]:
    return {
        field: checkpoint_json(value) if field in ("head", "theirs") else value
        for field, value in vars(report).items()
        if value or field not in ("deleted", "unremoved", "effects")
    }


def _path_json(find: Secret) -> dict[str, Any]:
    return vars(find) | {"path": to_json(list(find.path))}


def _say_pushed(report: PushReport) -> None:
    name, url = safe(report.agent) or "the agent", safe(report.url)
    if report.head is None:
        say(f"Deleted {name} from {url}." if report.changed else f"{url} no longer has {name}.")
        return
    head = label(report.head)
    if report.deleted:
        say(f"Did not push {name}, which was deleted everywhere.")
    elif report.changed:
        say(f"Pushed {name} to {url}: {_counts(report.sent, report)}, now at {head}.")
    else:
        say(f"{url} already has {name} at {head}.")


def _say_pulled(report: PullReport) -> None:
    name, url = safe(report.agent), safe(report.url)
    if report.deleted:
        here = "It has newer saves here, so it is kept." if report.head else "It is gone here too."
        say(f"{name} was deleted everywhere. {here}")
    elif report.missing or report.head is None:
        say(f"{url} has no agent {name} yet.")
    elif report.changed:
        counts = _counts(report.received, report)
        say(f"Pulled {name} from {url}: {counts}, now at {label(report.head)}.")
    else:
        say(f"Nothing new for {name} in {url}: still at {label(report.head)}.")
    if report.theirs and report.head:
        commit = report.theirs.commit[:12]
        say(f"Both sides had moved on. This side's {label(report.head)} is live.")
        say(f"The remote's {label(report.theirs)} is kept as {commit}. To go on from it instead:")
        say(f"  {agent_command('restore', report.agent, commit)}")


def _counts(new: int, report: PushReport | PullReport) -> str:
    dropped = f", {report.dropped:,} dropped" if report.dropped else ""
    effects = f", {plural(report.effects, 'effect')}" if report.effects else ""
    return plural(new, "new checkpoint") + dropped + effects
