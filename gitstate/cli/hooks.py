"""Ready-made hooks: install, uninstall and list."""

import os
from pathlib import Path
from typing import Any

import click

from gitstate._util.times import parse_duration
from gitstate._util.urls import is_database_url, require_folder
from gitstate.cli import dir_option
from gitstate.cli.hints import command_line
from gitstate.cli.installer import hook_command, launchers, settings
from gitstate.cli.installer.edit import Edit
from gitstate.cli.options import (
    chosen_dir,
    command,
    dry_run_option,
    json_option,
    open_store,
    read_size,
)
from gitstate.cli.output import note, paint, safe, say, say_json
from gitstate.errors import GitStateError, InvalidInputError
from gitstate.integrations.hooks import CLAUDE_CODE, TRIGGERS
from gitstate.remotes.address import parse

_HOOK_OF_FLAG = {"--settings": CLAUDE_CODE, "--max-size": "size-budget", "--to": "backup"}
_BACKUP_SECONDS = "60"
_COLOURS = {"+": "green", "-": "red"}


def _size(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    return None if text is None else str(read_size(context, parameter, text))


def _seconds(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    try:
        return text if text in (None, "0") else f"{parse_duration(str(text)).total_seconds():g}"
    except InvalidInputError as error:
        raise click.BadParameter(str(error)) from None


def _remote(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    try:
        address = None if text is None else parse(text)
    except InvalidInputError as error:
        raise click.BadParameter(str(error)) from None
    if address and address.password is not None:
        raise click.BadParameter(
            "it holds a password or a token, which the hook would keep in a file. Leave that to "
            "git's credential helper, or use SSH."
        )
    return address.url if address else None


_name_argument = click.argument("name", metavar="NAME", type=click.Choice(list(TRIGGERS)))
_settings_option = click.option(
    "--settings",
    "settings_file",
    type=click.Path(dir_okay=False),
    metavar="FILE",
    help="Claude Code's settings. Default: the user's, ~/.claude/settings.json.",
)


@command("install")
@_name_argument
@_settings_option
@click.option("--files", is_flag=True, help="For claude-code: save the project with each turn too.")
@click.option("--max-size", metavar="SIZE", callback=_size, help="For size-budget, such as 5MB.")
@click.option("--to", metavar="URL", callback=_remote, help="For backup: the git remote.")
@click.option(
    "--interval",
    metavar="TIME",
    callback=_seconds,
    help="For backup: the least time between two pushes, or 0 for none. Default: 1m.",
)
@dry_run_option
@json_option
def install_command(
    name: str,
    settings_file: str | None,
    files: bool,
    max_size: str | None,
    to: str | None,
    interval: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Put a hook in place, or bring it up to date.

    NAME is claude-code, which goes into Claude Code's settings, or one of check-history,
    size-budget and backup, which go into the store. Other hooks and settings are kept.

    \b
    Examples:
      gitstate hooks install claude-code
      gitstate hooks install claude-code --files --settings .claude/settings.local.json
      gitstate hooks install size-budget --max-size 5MB
      gitstate hooks install backup --to ../backup.git
    """
    argument = _hook_argument(
        name, {"--settings": settings_file, "--max-size": max_size, "--to": to}
    )
    if name == "backup":
        interval = interval or _BACKUP_SECONDS
    elif interval:
        raise click.UsageError(f"--interval is for backup, not {name}. Leave it out.")
    if files and name != CLAUDE_CODE:
        raise click.UsageError(f"--files is for {CLAUDE_CODE}, not {name}. Leave it out.")
    if name == CLAUDE_CODE:
        is_chosen = chosen_dir() or os.environ.get("GITSTATE_DIR")
        store = _hooks_store() if is_chosen else None
        edit = settings.plan_install(_settings_path(settings_file), store, files)
    else:
        store = _hooks_store()
        edit = launchers.plan_install(store, name, *filter(None, [argument, interval]))
        if not dry_run:
            launchers.make_folder(store)
    _apply(name, edit, dry_run, as_json, "Installed {} in {}", "{} is already in {}")
    if name == CLAUDE_CODE and edit.is_needed and not (dry_run or as_json):
        note("It needs Claude Code 2.1.139 or later, and takes effect at its next start.")
        note(f"Then see: {command_line('sessions')}")


@command("uninstall")
@_name_argument
@_settings_option
@dry_run_option
@json_option
def uninstall_command(name: str, settings_file: str | None, dry_run: bool, as_json: bool) -> None:
    """Remove a hook. Its checkpoints stay, and so do your own hooks.

    \b
    Example:
      gitstate hooks uninstall claude-code
    """
    _hook_argument(name, {"--settings": settings_file})
    if name == CLAUDE_CODE:
        edit = settings.plan_uninstall(_settings_path(settings_file))
    else:
        edit = launchers.plan_uninstall(open_store().path, name)
    _apply(name, edit, dry_run, as_json, "Removed {} from {}", "{} is not installed in {}")


@command("list")
@_settings_option
@json_option
def list_command(settings_file: str | None, as_json: bool) -> None:
    """List the ready-made hooks, and which are installed.

    \b
    Example:
      gitstate hooks list --json
    """
    hooks = [_describe(name, _settings_path(settings_file), open_store().path) for name in TRIGGERS]
    if as_json:
        say_json(hooks)
        return
    width = max(map(len, TRIGGERS)) + 2
    for hook in hooks:
        say(paint(hook["name"].ljust(width), bold=True) + hook["description"])
        if hook["installed"]:
            say(f"{'':{width}}{paint('Installed', 'green')} in {safe(hook['path'])}")
        if hook["problem"]:
            say(f"{'':{width}}{paint('Problem:', 'red')} {safe(hook['problem'])}")
    if is_database_url(open_store().address):
        note("These hooks need a store in a folder. Give one with --dir.")
    elif not any(hook["installed"] for hook in hooks):
        note(f"None is installed. To add one: {command_line('hooks', 'install', 'NAME')}")


@click.group("hooks", commands=[install_command, uninstall_command, list_command])
@dir_option
def hooks_command() -> None:
    """Install, list or remove ready-made hooks.

    One snapshots Claude Code's sessions, and the others guard or back up a store's saves.

    \b
    Examples:
      gitstate hooks list
      gitstate hooks install claude-code
      gitstate hooks uninstall claude-code
    """


def _hook_argument(name: str, given: dict[str, str | None]) -> str | None:
    """The value of the option that this hook takes. Another hook's option is refused."""
    for flag, value in given.items():
        if value is not None and _HOOK_OF_FLAG[flag] != name:
            raise click.UsageError(
                f"{flag} is for {_HOOK_OF_FLAG[flag]}, not {name}. Leave it out."
            )
        if value is None and _HOOK_OF_FLAG[flag] == name != CLAUDE_CODE:
            raise click.UsageError(f"{name} needs {flag}.")
    return next(filter(None, given.values()), None)


def _settings_path(given: str | None) -> Path:
    if given == "":
        raise click.UsageError("--settings is empty. Give the file's path, or leave it out.")
    return Path(os.path.abspath(os.path.expanduser(given or settings.default_path())))


def _hooks_store() -> Path:
    store = open_store()
    advice = "Pass functions instead, as Store(pre_save=..., post_save=...)."
    require_folder(store.address, "A hook is a program on one machine, and", advice)
    return store.path


def _describe(name: str, settings_path: Path, store: Path) -> dict[str, Any]:
    is_host = name == CLAUDE_CODE
    try:
        installed, problem = (
            settings.status(settings_path) if is_host else launchers.status(store, name)
        )
    except GitStateError as error:
        installed, problem = False, str(error)
    return {
        "name": name,
        "runs": TRIGGERS[name],
        "description": hook_command.description(name),
        "installed": installed,
        "path": str(settings_path if is_host else launchers.path_of(store, name)),
        "problem": problem,
    }


def _apply(name: str, edit: Edit, dry_run: bool, as_json: bool, done: str, idle: str) -> None:
    if not dry_run:
        edit.apply()
    if as_json:
        fields = {"name": name, "path": str(edit.path), "changed": edit.is_needed}
        say_json({**fields, "dry_run": dry_run, "diff": edit.diff()})
        return
    for line in edit.diff():
        say(paint(safe(line, multiline=True), _COLOURS.get(line[0]), dim=line[0] == "@"))
    sentence = idle if not edit.is_needed else "Dry run: {1} was left as it is" if dry_run else done
    say(sentence.format(name, safe(str(edit.path))) + ".")
