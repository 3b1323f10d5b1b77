"""The `gitstate` command. A command's module is imported only when it runs."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from gitstate._util.urls import masked
from gitstate.cli import output
from gitstate.errors import GitStateError

# Each command's module, and its line in the help. The module has it as `<name>_command`.
COMMANDS = {
    "Store": {
        "save": ("states", "Save a JSON file, or standard input, as a checkpoint."),
        "edit": ("edit", "Change one value, as a checkpoint."),
        "import": ("states", "Turn a run that already happened into checkpoints."),
        "agents": ("finding", "List the agents in the store, or those that match."),
        "grep": ("finding", "Find the agents in which a text ever appeared."),
        "log": ("log", "List an agent's checkpoints, newest first."),
        "show": ("states", "Print the state at a checkpoint."),
        "restore": ("states", "Go back to a checkpoint. Nothing is lost."),
        "effects": ("effects", "List the calls that must not repeat, or settle one."),
        "fork": ("agents", "Start a new agent from a checkpoint."),
        "prune": ("upkeep", "Drop old checkpoints and return their space."),
        "gc": ("upkeep", "Pack an agent as small as it will go."),
        "verify": ("upkeep", "Check every stored byte, and mend damage."),
        "delete": ("agents", "Remove an agent and all its checkpoints."),
        "demo": ("demo", "Watch an agent go wrong, then find and undo the fault."),
    },
    "Debug": {
        "diff": ("diff", "Show what changed between two checkpoints."),
        "compare": ("compare", "Find the first tool call in which runs differ."),
        "blame": ("blame", "Show which steps changed a value."),
        "bisect": ("bisect", "Find the step where a run went wrong."),
        "view": ("view", "Write the whole run as one HTML page."),
    },
    "Sessions": {
        "sessions": ("sessions", "List Claude Code, Codex, pi and OpenClaw sessions."),
        "check": ("checking", "Find what is broken in a conversation."),
        "repair": ("checking", "Mend a broken conversation, as a commit."),
        "snapshot": ("sessions", "Save a session file as a checkpoint."),
        "recover": ("sessions", "Roll a broken session back to its last good checkpoint."),
        "reset": ("sessions", "Save a session file and remove it, for a fresh start."),
        "run": ("supervising", "Run an agent, and mend and restart it when it fails."),
        "revive": ("supervising", "Mend a session and start its agent again, later."),
        "events": ("events", "List findings, repairs, restores, restarts and prunes."),
        "hooks": ("hooks", "Install, list or remove ready-made hooks."),
    },
    "Remotes": {
        "push": ("remotes", "Send an agent to a git remote."),
        "pull": ("remotes", "Bring an agent from a git remote."),
        "copy": ("copying", "Copy a whole store, to or from a folder or PostgreSQL."),
        "purge": ("purging", "Rewrite a secret out of every checkpoint."),
    },
}
_MODULES = {name: module for group in COMMANDS.values() for name, (module, _) in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"gitstate.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            hint = "".join(f" Did you mean {n!r}?" for n in get_close_matches(args[0], _MODULES, 1))
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, group in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), line) for name, (_, line) in group.items()])

    def invoke(self, ctx: click.Context) -> Any:
        ctx.with_resource(output.showing_warnings())
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            _discard_output()
            sys.exit(output.CLOSED_PIPE)
        except (KeyboardInterrupt, click.Abort):
            sys.exit(output.INTERRUPTED)
        except click.UsageError as error:
            if (message := error.format_message()) != masked(message):
                raise click.UsageError(masked(message), error.ctx) from None
            raise
        except GitStateError as error:
            _fail(str(error))
        except MemoryError:
            _fail("There is not enough memory for this. Free some, and try again.")
        except OSError as error:
            where = f": {error.filename}" if error.filename else ""
            _fail(f"{error.strerror or error}{where}. Check the path and the disk, and try again.")


def _fail(message: str) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    output.note_error(message)
    sys.exit(output.COULD_NOT)


def _discard_output() -> None:
    """Drops unwritten output, which Python would otherwise fail to flush again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _remember_store(ctx: click.Context, parameter: click.Parameter, path: str | None) -> None:
    if path == "":
        raise click.BadParameter("it is empty. Give the store's folder.")
    if path is not None:
        ctx.meta["gitstate.dir"] = path


dir_option = click.option(
    "--dir",
    type=click.Path(readable=False),
    metavar="FOLDER",
    expose_value=False,
    is_eager=True,
    callback=_remember_store,
    help="The store: a folder, or a postgresql:// URL. Default: $GITSTATE_DIR, else the nearest "
    ".gitstate; for a session file, your data folder.",
)


@click.group("gitstate", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@dir_option
@click.version_option(package_name="gitstate-ai")
def cli() -> None:
    """Version control for an AI agent's state: save, diff, bisect, restore and repair.

    \b
    Example:
      gitstate demo
    """


def main(arguments: Sequence[str] | None = None) -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `>&-`.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    cli.main(arguments, prog_name="gitstate", windows_expand_args=False)
