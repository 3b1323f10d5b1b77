"""Whole agents: agents, fork and delete."""

from typing import Any

import click

from gitstate import Agent, Checkpoint
from gitstate._util import shell
from gitstate.agent import handle_of
from gitstate.cli import output
from gitstate.cli.columns import padded, width
from gitstate.cli.hints import agent_command
from gitstate.cli.options import (
    agent_argument,
    command,
    complete_ref,
    json_option,
    open_store,
    yes_option,
)
from gitstate.cli.output import checkpoint_json, label, note, safe, say, say_json
from gitstate.cli.targets import open_agent
from gitstate.errors import GitStateError

_MAX_NAME_WIDTH = 40


@command("agents")
@json_option
def agents_command(as_json: bool) -> None:
    """List the agents in the store, each with its newest checkpoint.

    \b
    Example:
      gitstate agents --json
    """
    store = open_store()
    with output.progress("Listing"):
        rows = [(agent, *_head_or_error(agent)) for agent in map(store.agent, store.agents())]
    if as_json:
        say_json([{**_agent_json(agent, head), "error": error} for agent, head, error in rows])
    elif rows:
        cells = min(_MAX_NAME_WIDTH, max(width(safe(agent.name)) for agent, _, _ in rows))
        output.page(
            f"{padded(safe(agent.name), cells)}  {_summary(head, error)}"
            for agent, head, error in rows
        )
    else:
        note(f"There are no agents in {safe(str(store.path))}. `gitstate demo` makes one.")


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
@agent_argument
@click.option(
    "--everywhere", is_flag=True, help="Also from remotes and other stores, by push and pull."
)
@yes_option
@json_option
def delete_command(name: str, everywhere: bool, yes: bool, as_json: bool) -> None:
    """Remove an agent and all its checkpoints. This can't be undone.

    For a session file it removes the checkpoints, and leaves the file. Without --everywhere,
    remotes keep their copy, and a pull brings it back.

    \b
    Example:
      gitstate delete researcher-b --yes
    """
    from gitstate.remotes import urls

    agent = open_agent(name)
    remotes = urls.of_agent(handle_of(agent))
    if agent.path.exists():
        head, _ = _head_or_error(agent)
        reach = f", up to @{head.number}" if head else ""
        where = "everywhere and " if everywhere else ""
        output.confirm(f"Delete every checkpoint of {safe(name)}{reach}, {where}for good?", yes=yes)
    with output.progress("Deleting"):
        agent.store.delete(agent.name, everywhere=everywhere)
    if as_json:
        say_json({"deleted": agent.name} | ({"remotes": remotes} if remotes else {}))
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


def _head_or_error(agent: Agent) -> tuple[Checkpoint | None, str | None]:
    """The head, or why it can't be read: a damaged agent must still be listed and deleted."""
    try:
        return agent.head, None
    except GitStateError as error:
        return None, str(error)


def _agent_json(agent: Agent, head: Checkpoint | None) -> dict[str, Any]:
    return {"name": agent.name, "path": str(agent.path), "head": checkpoint_json(head)}


def _summary(head: Checkpoint | None, error: str | None) -> str:
    if head is None:
        return output.paint(safe(error or "no checkpoints"), "red")
    return f"{output.human_time(head.time)}  {output.human_size(head.size):>8}  {label(head)}"
