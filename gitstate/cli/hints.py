"""Commands that are printed for a person to paste."""

import os
from collections.abc import Iterable
from pathlib import Path

from gitstate import Agent, Checkpoint
from gitstate._util import shell
from gitstate._util.urls import without_password
from gitstate.cli.options import chosen_dir


def command_line(*words: str) -> str:
    """A gitstate command, quoted for the shell, on the store that is in use."""
    store = ["--dir", without_password(chosen)] if (chosen := chosen_dir()) else []
    return shell.join("gitstate", *store, *words)


def agent_command(verb: str, name: str, *arguments: str, flags: Iterable[str] = ()) -> str:
    """`command_line` for an agent, whose name may look like an option."""
    if name.startswith("-"):
        return command_line(verb, *flags, "--", name, *arguments)
    return command_line(verb, name, *arguments, *flags)


def path_argument(path: Path | str) -> str:
    """The path in a form that no command takes for an option, or for an agent's name."""
    path = Path(os.path.abspath(path))
    inside = path.is_relative_to(Path.cwd())
    return os.path.join(".", *path.relative_to(Path.cwd()).parts) if inside else str(path)


def ref_of(agent: Agent, checkpoint: Checkpoint) -> str:
    """`@12`, or the commit id if `@12` would find another checkpoint."""
    number = f"@{checkpoint.number}"
    return number if agent.checkpoint(number).commit == checkpoint.commit else checkpoint.commit
