"""The arguments and options that several commands share."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

import click

from gitstate import Store
from gitstate.cli import dir_option
from gitstate.errors import GitStateError

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:([kmg])(i?))?b?")
_MAX_COMPLETIONS = 2000

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
details_option = click.option(
    "--details",
    is_flag=True,
    help="With --json: add what the text shows of errors, subgraphs and DeltaChannels.",
)
full_option = click.option("--full", is_flag=True, help="Don't cut long values short.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the change, and make none.")
messages_path_option = click.option(
    "--path", help="For an agent: where its messages are. Default: memory.messages."
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Don't ask first.")


def command(name: str, **settings: Any) -> Callable[[Callable[..., Any]], click.Command]:
    """`click.command`, with `--dir`."""
    return lambda function: dir_option(click.command(name, **settings)(function))


def chosen_dir() -> str | None:
    """`--dir`, from before or after the command's name."""
    chosen: str | None = click.get_current_context().meta.get("gitstate.dir")
    return chosen


def open_store() -> Store:
    """The project's store, which is closed when the command ends."""
    return click.get_current_context().with_resource(Store(chosen_dir()))


def read_size(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := _SIZE.fullmatch(text.strip().lower())):
        raise click.BadParameter(f"{text!r} is not a size. Give bytes, or such as 200KB or 1.5MB.")
    unit: int = (1024 if found[3] else 1000) ** " kmg".index(found[2] or " ")
    return round(float(found[1]) * unit)


def complete_agent(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    with suppress(GitStateError):
        return _matching(Store(context.meta.get("gitstate.dir")).agents(), start)
    return []


def complete_ref(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    """For a command whose agent is the parameter `name`."""
    # click stops at an option that has no value yet, and leaves the arguments unassigned.
    name = context.params.get("name") or next(iter(context.args), "")
    with suppress(GitStateError):
        agent = Store(context.meta.get("gitstate.dir")).agent(name)
        steps = dict.fromkeys(found.step for found in islice(agent.log(), _MAX_COMPLETIONS))
        return _matching([*steps, "HEAD"], start)
    return []


agent_argument = click.argument("name", metavar="AGENT", shell_complete=complete_agent)


def _matching(names: list[str], start: str) -> list[str]:
    found = [name for name in names if name.startswith(start) and name.isprintable()]
    if os.environ.get("_GITSTATE_COMPLETE") != "bash_complete":
        return found
    # Unlike zsh and fish, bash puts a completion on the command line as it is.
    return [shlex.quote(name) for name in found]


def page_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`-o FILE`, for a command that writes a page. See `check_page_file`."""
    kind = click.Path(dir_okay=False, readable=False, allow_dash=True)
    return click.option("--output", "-o", "file", type=kind, metavar="FILE", help=help)


def check_page_file(file: str | None, as_json: bool, *names: str) -> None:
    """`names` are those of the agents on the page. That of a session file is its path."""
    if file == "":
        raise click.BadParameter("it is empty. Give the page's file.", param_hint="--output")
    if file == "-" and as_json:
        raise click.UsageError("The page and --json can't share standard output. Give -o a file.")
    if file and os.path.realpath(file) in names:
        raise click.BadParameter("that is the session file. Name another.", param_hint="--output")


def _checked_tolerance(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < float("inf"):
        raise click.BadParameter("give the most by which two numbers may differ: 0 or more.")
    return value


ignore_order_option = click.option(
    "--ignore-order", is_flag=True, help="Overlook the order of a list's items and a dict's keys."
)
tolerance_option = click.option(
    "--tolerance",
    type=float,
    metavar="NUMBER",
    callback=_checked_tolerance,
    help="Numbers that are at most this far apart count as equal.",
)
