"""The arguments and options that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from gitstate.cli import dir_option
from gitstate.errors import GitStateError

if TYPE_CHECKING:
    from gitstate import Store

_MOST_COMPLETIONS = 2000

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Don't ask first.")


def command(name: str, **settings: Any) -> Callable[[Callable[..., Any]], click.Command]:
    """`click.command`, with `--dir`."""
    return lambda function: dir_option(click.command(name, **settings)(function))


def chosen_dir() -> str | None:
    """`--dir`, from before or after the command's name."""
    chosen: str | None = click.get_current_context().meta.get("gitstate.dir")
    return chosen


def open_store() -> "Store":
    """The project's store, which is closed when the command ends."""
    from gitstate import Store

    return click.get_current_context().with_resource(Store(chosen_dir()))


def complete_agent(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from gitstate import Store

    with suppress(GitStateError):
        return _matching(Store(context.meta.get("gitstate.dir")).agents(), start)
    return []


def complete_ref(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """For a command whose agent is the parameter `name`."""
    from gitstate import Store

    with suppress(GitStateError):
        agent = Store(context.meta.get("gitstate.dir")).agent(context.params.get("name") or "")
        steps = dict.fromkeys(found.step for found in islice(agent.log(), _MOST_COMPLETIONS))
        return _matching([*steps, "HEAD"], start)
    return []


agent_argument = click.argument("name", metavar="AGENT", shell_complete=complete_agent)


def _matching(names: list[str], start: str) -> list[str]:
    return [name for name in names if name.startswith(start) and name.isprintable()]
