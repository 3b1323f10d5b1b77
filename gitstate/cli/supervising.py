"""`run` and `revive`."""

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gitstate._util.times import parse_duration
from gitstate.cli.hints import command_line
from gitstate.cli.options import command, json_option
from gitstate.cli.output import note, paint, safe, say, say_json, warn
from gitstate.cli.targets import chosen_name, last_option, open_session
from gitstate.errors import InvalidInputError

_Command = Callable[..., Any]

_MAX_SECONDS = 365 * 24 * 3600


def _as_seconds(context: click.Context, parameter: click.Parameter, text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        try:
            seconds = parse_duration(text).total_seconds()
        except InvalidInputError:
            seconds = math.nan
    if not 0 <= seconds <= _MAX_SECONDS:
        raise click.BadParameter(f"{text!r} is not a length of time, such as 0.5s, 90s or 2m.")
    return seconds


def _time_option(name: str, default: str, help: str) -> Callable[[_Command], _Command]:
    return click.option(
        name, metavar="TIME", callback=_as_seconds, default=default, show_default=True, help=help
    )


_session_option = click.option(
    "--session", "name", metavar="FILE", help="The file that the agent keeps its conversation in."
)
_remedy_option = click.option(
    "--on-corrupt",
    "remedy",
    type=click.Choice(["repair", "recover", "reset"]),
    default="repair",
    help="What to do to a broken session. Default: repair, and failing that recover.",
)
_stop_timeout_option = _time_option(
    "--stop-timeout", "10s", "How long the agent has between SIGTERM and SIGKILL."
)
_program_argument = click.argument("program", metavar="-- CMD...", nargs=-1, required=True)
_OPTIONS_END_AT_CMD = {"allow_interspersed_args": False}


@command("run", context_settings=_OPTIONS_END_AT_CMD)
@_session_option
@last_option
@_remedy_option
@click.option(
    "--max-restarts",
    type=click.IntRange(min=0),
    default=5,
    show_default=True,
    metavar="N",
    help="Give up after this many in a row. A minute of running starts the count again.",
)
@_time_option("--backoff", "0.5s", "The wait before a restart. It doubles each time, up to 30s.")
@_time_option("--interval", "0.5s", "How often to look at the file.")
@_time_option("--grace", "2s", "How long the file may stay broken while the agent runs.")
@_stop_timeout_option
@_program_argument
def run_command(name: str | None, last: bool, program: tuple[str, ...], **policy: Any) -> None:
    """Run an agent, and mend its session and restart it when it fails.

    The session is saved while it is healthy. A clean exit ends the run. Signals, the terminal
    and the exit status pass through.

    \b
    Example:
      gitstate run --session chat.jsonl -- python agent.py
    """
    if sys.platform == "win32":
        raise _needs_posix_error()
    from gitstate.sessions import supervisor

    if not policy["interval"]:
        raise click.BadParameter("it must be above 0.", param_hint="--interval")
    session = open_session(chosen_name(name, last))
    sys.exit(supervisor.Supervisor(session, program, supervisor.Policy(**policy), _notify).run())


@command("revive", context_settings=_OPTIONS_END_AT_CMD)
@_session_option
@last_option
@_time_option("--after", "5s", "How long to wait first.")
@click.option(
    "--stop",
    type=click.IntRange(1, 2**31 - 1),
    metavar="PID",
    help="Stop this process after the wait, if it is still there.",
)
@_stop_timeout_option
@_remedy_option
@click.option("--reset", is_flag=True, help="Start afresh, whatever the session's health.")
@click.option(
    "--log",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Append the command's output here. Default: a new file in the store's logs folder.",
)
@json_option
@_program_argument
def revive_command(
    name: str | None,
    last: bool,
    log: Path | None,
    as_json: bool,
    program: tuple[str, ...],
    **choices: Any,
) -> None:
    """Mend a session and start its agent again, later.

    This is for an agent that must restart itself. It returns at once. A detached process waits,
    mends the file as `run` does, and runs the command once.

    \b
    Example:
      gitstate revive --session chat.jsonl --after 2m --stop 4242 -- python agent.py
    """
    if sys.platform == "win32":
        raise _needs_posix_error()
    from gitstate.sessions import reviving

    session = open_session(chosen_name(name, last))
    order = reviving.Order(session.agent.name, str(session.store.path), list(program), **choices)
    pid, log = reviving.schedule(session, order, log and log.absolute())
    if order.stop == 1 or reviving.is_in_container():
        run = command_line("run", "--session", str(session.path), "--", "CMD...")
        warn(
            "this looks like a container, where nothing outlives the first process. If that is "
            f"the agent, start it with:\n  {run}"
        )
    if as_json:
        say_json({"file": str(session.path), "pid": pid, "after": order.after, "log": str(log)})
    else:
        say(f"Process {pid} starts the agent in {order.after:g} s. Its output: {safe(str(log))}")
        note(f"To call it off: kill {pid}")


def _notify(text: str) -> None:
    try:
        note(f"{paint('gitstate:', bold=True)} {safe(text, multiline=True)}")
    except OSError:  # The terminal has gone, and the agent still needs us.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _needs_posix_error() -> InvalidInputError:
    return InvalidInputError(
        "This command needs Linux or macOS. On Windows, use WSL, or run `gitstate repair` "
        "before each start."
    )
