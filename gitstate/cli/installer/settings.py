"""The Claude Code hook in a settings file that belongs to the user."""

import codecs
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gitstate.cli.installer import hook_command
from gitstate.cli.installer.edit import Edit
from gitstate.errors import InvalidInputError
from gitstate.integrations.hooks import CLAUDE_CODE
from gitstate.sessions import files
from gitstate.sessions.files import Content

EVENTS = ("Stop", "StopFailure", "SubagentStop", "PreCompact", "SessionEnd")

# The default timeout of a SessionEnd hook is too short for a first snapshot.
_TIMEOUT_SECONDS, _TIMEOUT_WITH_FILES = 20, 60

_Settings = dict[str, Any]


def default_path() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude", "settings.json")


def plan_install(path: Path, store: Path | None, with_files: bool = False) -> Edit:
    arguments = ([str(store)] if store else []) + (["--files"] if with_files else [])
    timeout = _TIMEOUT_WITH_FILES if with_files else _TIMEOUT_SECONDS
    # With `args`, no shell runs it. On Windows that could be Bash or PowerShell.
    python, *args = hook_command.without_shell(CLAUDE_CODE, *arguments)
    command = {"type": "command", "command": python, "args": args}

    def add(settings: _Settings) -> None:
        for event in EVENTS:
            groups = settings.setdefault("hooks", {}).setdefault(event, [])
            if not isinstance(groups, list):
                raise _unusable(path, f"hooks.{event} is not a list")
            ours = _our_handlers(groups)
            for handler in ours:
                handler.update(command)
                if with_files and handler.get("timeout") == _TIMEOUT_SECONDS:  # Not the user's own.
                    handler["timeout"] = timeout
            if not ours:
                groups.append({"hooks": [{**command, "timeout": timeout}]})

    return _plan_edit(path, add)


def plan_uninstall(path: Path) -> Edit:
    def remove(settings: _Settings) -> None:
        # A container that this empties is removed too. One that was already empty stays.
        hooks = settings.get("hooks", {})
        for event in [event for event, groups in hooks.items() if _our_handlers(groups)]:
            hooks[event] = [group for group in hooks[event] if _remove_ours(group)]
            if not hooks[event]:
                del hooks[event]
            if not hooks:
                del settings["hooks"]

    return _plan_edit(path, remove)


def status(path: Path) -> tuple[bool, str | None]:
    """Whether the hook is installed, and what keeps it from working."""
    settings = _parse(path, files.read(path))
    ours = {event: _our_handlers(groups) for event, groups in settings.get("hooks", {}).items()}
    handlers = [handler for found in ours.values() for handler in found]
    if not handlers:
        return False, None
    if settings.get("disableAllHooks"):
        return True, "these settings have disableAllHooks on."
    if missing := [event for event in EVENTS if not ours.get(event)]:
        return True, f"it is missing from {', '.join(missing)}. Install the hook again."
    find = hook_command.python_problem if "args" in handlers[0] else hook_command.problem
    return True, find(handlers[0]["command"])


def _our_handlers(groups: Any) -> list[dict[str, Any]]:
    return [
        handler
        for group in (groups if isinstance(groups, list) else ())
        if isinstance(group, dict) and isinstance(group.get("hooks"), list)
        for handler in group["hooks"]
        if isinstance(handler, dict) and isinstance(handler.get("command"), str)
        if isinstance(args := handler.get("args", []), list)
        if hook_command.is_in(CLAUDE_CODE, handler["command"], args)
    ]


def _remove_ours(group: Any) -> bool:
    """Takes our handlers out of the group. Returns False if that left it empty."""
    if ours := _our_handlers([group]):
        group["hooks"] = [handler for handler in group["hooks"] if handler not in ours]
    return not ours or bool(group["hooks"])


def _plan_edit(path: Path, change: Callable[[_Settings], None]) -> Edit:
    old = files.read(path)
    settings = _parse(path, old)
    before = json.dumps(settings)
    change(settings)
    if json.dumps(settings) == before:
        return Edit(path, old, old)
    data = _render(settings, old.data if old else b"")
    return Edit(path, old, old._replace(data=data) if old else Content(data))


def _parse(path: Path, content: Content | None) -> _Settings:
    try:
        text = content.data.decode("utf-8-sig") if content else ""
        settings = (
            json.loads(text, object_pairs_hook=_refuse_duplicate_keys) if text.strip() else {}
        )
        json.dumps(settings, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise _unusable(path, f"it is not plain JSON ({error})") from None
    if not isinstance(settings, dict):
        raise _unusable(path, "it is not a JSON object")
    if not isinstance(settings.get("hooks", {}), dict):
        raise _unusable(path, "its `hooks` is not an object")
    return settings


def _refuse_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Writing the file back would drop all but the last value of a key."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} comes twice")
        found[key] = value
    return found


def _render(settings: _Settings, original: bytes) -> bytes:
    """The settings as JSON, with the original's indentation and line endings."""
    indent = re.search(rb"\n([ \t]+)\S", original)
    text = json.dumps(settings, indent=indent[1].decode() if indent else 2, ensure_ascii=False)
    if original.endswith(b"\n") or not original.strip():
        text += "\n"
    if b"\r\n" in original:
        text = text.replace("\n", "\r\n")
    mark = codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b""
    return mark + text.encode(errors="backslashreplace")


def _unusable(path: Path, reason: str) -> InvalidInputError:
    return InvalidInputError(
        f"{path} was left as it is, because {reason}. Correct it, and try again."
    )
