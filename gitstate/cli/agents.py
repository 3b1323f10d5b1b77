"""Whole agents: fork and delete."""

from typing import TYPE_CHECKING, Any, NoReturn

import click

from gitstate import Agent, Checkpoint
from gitstate._util import shell
from gitstate.agent import handle_of
from gitstate.cli import output
from gitstate.cli.hints import agent_command, command_line
from gitstate.cli.options import (
    agent_argument,
    command,
    complete_ref,
    json_option,
    open_store,
    yes_option,
)
from gitstate.cli.output import checkpoint_json, label, note, plural, safe, say, say_json
from gitstate.cli.selection import (
    Selection,
    counted,
    one_agent,
    optional_agent,
    require_yes,
    selector_options,
)
from gitstate.cli.targets import open_agent
from gitstate.core import agents
from gitstate.errors import GitStateError

if TYPE_CHECKING:
    from gitstate.core.selecting import Selector


@command("fork")
@agent_argument
@click.argument("ref", shell_complete=complete_ref)
@click.argument("new_name", metavar="NEW_AGENT")
@json_option
def fork_command(name: str, ref: str, new_name: str, as_json: bool) -> None:
    """Start NEW_AGENT with a copy of AGENT's history up to REF.

    \b
    Example:
      gitstate fork researcher plan researcher-b
    """
    agent = open_agent(name)
    with output.progress("Forking"):
        fork = agent.fork(ref, new_name)
    head = fork.checkpoint()
    if as_json:
        say_json(_agent_json(fork, head))
        return
    say(f"Forked {safe(name)} at {label(head)} as {safe(new_name)}.")
    if fork.store.path != open_store().path:
        note(f"It is in the sessions' store: use --dir {shell.quote(str(fork.store.path))}")


@command("delete")
@optional_agent
@selector_options
@click.option(
    "--everywhere", is_flag=True, help="Also from remotes and other stores, by push and pull."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@yes_option
@json_option
def delete_command(
    name: str | None,
    selector: "Selector | None",
    everywhere: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove an agent and all its checkpoints. This can't be undone.

    For a session file it removes the checkpoints, and leaves the file. Without --everywhere,
    remotes keep their copy, and a pull brings it back. Selectors skip an agent that has an
    unresolved effect or holds shared state.

    \b
    Examples:
      gitstate delete researcher-b --yes
      gitstate delete --idle 30d --dry-run
      gitstate delete --where customer_id=7 --everywhere
    """
    from gitstate.remotes import urls

    if selector:
        _delete_selected(Selection(selector, name), everywhere, dry_run, yes, as_json)
    agent = open_agent(name := one_agent(name))
    remotes = urls.of_agent(handle_of(agent))
    fields = {"deleted": agent.name} | ({"remotes": remotes} if remotes else {})
    if agent.path.exists():
        reach = f", up to @{head.number}" if (head := _readable_head(agent)) else ""
        what, where = f"every checkpoint of {safe(name)}{reach}", "everywhere and " * everywhere
        if dry_run:
            say_json(fields | {"dry_run": True}) if as_json else say(f"Would delete {what}.")
            return
        output.confirm(f"Delete {what}, {where}for good?", yes=yes)
    elif dry_run:
        raise handle_of(agent).missing()
    with output.progress("Deleting"):
        agent.store.delete(agent.name, everywhere=everywhere)
    if as_json:
        say_json(fields)
    else:
        say(f"Deleted every checkpoint of {safe(name)}.")
    if remotes and everywhere:
        push = agent_command("push", agent.name)
        output.note(f"To delete it from {safe(', '.join(remotes))} too: {push}")
    elif remotes:
        output.note(
            f"A copy on {safe(remotes[0])} stays, and a pull brings it back. To be rid of that "
            "too, pull it and delete it with --everywhere."
        )


def _delete_selected(
    selection: Selection, everywhere: bool, dry_run: bool, yes: bool, as_json: bool
) -> NoReturn:
    from gitstate.remotes import deleting, urls

    def delete(agent: Agent) -> list[str]:
        handle = handle_of(agent)
        remotes = urls.of_agent(handle)
        if not dry_run:
            (deleting.delete_everywhere if everywhere else agents.delete)(handle)
        return remotes

    require_yes(yes or dry_run)
    if (names := selection.choose(unsaved=True).spare().remaining) and not dry_run:
        where = "everywhere and " if everywhere else ""
        output.confirm(f"Delete {counted(names)}, {where}for good?", yes=yes)
    deleted = selection.each("Deleting", delete)
    if as_json:
        selection.say_json({name: {"remotes": at} for name, at in deleted.items()}, dry_run=dry_run)
    elif dry_run:
        for name in deleted:
            say(safe(name))
        say(f"Would delete {plural(len(deleted), 'agent')}.")
    else:
        say(f"Deleted {counted(list(deleted))}.")
    remotes = safe(", ".join(dict.fromkeys(url for at in deleted.values() for url in at)))
    if remotes and everywhere and not dry_run:
        note(f"To delete them from {remotes} too: {command_line('push', '--all')}")
    elif remotes and not everywhere:
        note(f"Without --everywhere, any copies on {remotes} stay, and a pull brings them back.")
    selection.finish()


def _readable_head(agent: Agent) -> Checkpoint | None:
    """A damaged agent must still be deleted."""
    try:
        return agent.head
    except GitStateError:
        return None


def _agent_json(agent: Agent, head: Checkpoint | None) -> dict[str, Any]:
    return {"name": agent.name, "path": str(agent.path), "head": checkpoint_json(head)}
