"""A ready-made save hook in a store: a short shell script in the store's `hooks` folder."""

import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

from gitstate._util.files import explaining_failures
from gitstate.cli.installer import hook_command
from gitstate.cli.installer.edit import Edit
from gitstate.core import save_hooks
from gitstate.errors import ConflictError, InvalidInputError
from gitstate.integrations.hooks import TRIGGERS
from gitstate.repo import layout
from gitstate.sessions import files
from gitstate.sessions.files import Content

_SIGNATURE = "# Written by `gitstate hooks install`, which will overwrite any changes."


def path_of(store: Path, name: str) -> Path:
    return store / save_hooks.FOLDER / f"{TRIGGERS[name]}.{name}"


def make_folder(store: Path) -> None:
    """Makes the hooks folder with the store's permissions, which matter in a shared store."""
    with explaining_failures(f"make {store / save_hooks.FOLDER}"):
        disk = layout.make_store(str(store))
        disk.make_folder(save_hooks.FOLDER)


def plan_install(store: Path, name: str, *arguments: str) -> Edit:
    if sys.platform == "win32":
        raise InvalidInputError(
            "The ready-made save hooks are shell scripts, which Windows can't run. Pass a "
            "function as Store(pre_save=...) or Store(post_save=...) instead."
        )
    path = path_of(store, name)
    old = files.read(path)
    if old and not _is_ours(old):
        raise ConflictError(
            f"{path} is a hook of your own, so it was left as it is. Rename it, and try again."
        )
    lines = ["#!/bin/sh", f"# {hook_command.description(name)}", _SIGNATURE]
    text = "\n".join([*lines, hook_command.build(name, *arguments), ""])
    return Edit(path, old, Content(os.fsencode(text), (old.mode if old else 0) | stat.S_IRWXU))


def plan_uninstall(store: Path, name: str) -> Edit:
    path = path_of(store, name)
    old = files.read(path)
    return Edit(path, old, None if old and _is_ours(old) else old)


def status(store: Path, name: str) -> tuple[bool, str | None]:
    """Whether the hook is installed, and what keeps it from working."""
    content = files.read(path_of(store, name))
    if not (content and _is_ours(content)):
        return False, None
    if not content.mode & stat.S_IXUSR:
        return True, "it is not executable. Install the hook again."
    problem = hook_command.problem(os.fsdecode(content.data))
    return True, problem or (_late_backup(store) if name == "backup" else None)


def _late_backup(store: Path) -> str | None:
    """The hook keeps this file while a save is not pushed, and dates it when the push is due."""
    with suppress(OSError):
        if (store / ".work/backup-due").stat().st_mtime < time.time():
            return (
                "a push that is due has not finished, so the remote may lack the last saves. The "
                "next save tries again. To push now, run `gitstate push --all`."
            )
    return None


def _is_ours(content: Content) -> bool:
    return _SIGNATURE.encode() in content.data.splitlines()
