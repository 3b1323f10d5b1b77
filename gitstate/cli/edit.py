"""Changing one value by hand, and reading what is typed or saved as the types that it replaces."""

import re
from collections import deque
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import click

from gitstate import Agent
from gitstate._util.paths import format_path
from gitstate.agent import handle_of
from gitstate.cli import workdirs
from gitstate.cli.hints import agent_command, ref_of
from gitstate.cli.options import agent_argument, command, json_option, open_store
from gitstate.cli.output import checkpoint_json, label, note, safe, say, say_json
from gitstate.cli.targets import session_of
from gitstate.cli.values import preview
from gitstate.core import editing
from gitstate.core.edits import OMITTED
from gitstate.core.parts import MEMORY
from gitstate.core.reading import keys_of
from gitstate.encoding import Record, to_json
from gitstate.encoding.deserializing import PLAIN, keep_record
from gitstate.errors import GitStateError, InvalidInputError
from gitstate.importing.files import JsonText

_TYPES_OF_TEXT = (Decimal, UUID, PurePath)
_TYPES_OF_LIST = (tuple, set, frozenset, deque)


# Unknown options are let through, so that VALUE can be a negative number.
@command("edit", context_settings={"ignore_unknown_options": True})
@agent_argument
@click.argument("path")
@click.argument("value", required=False)
@click.option(
    "--as", "form", type=click.Choice(["json", "text"]), help="Read VALUE so, whatever it replaces."
)
@click.option("--remove", is_flag=True, help="Remove the key or the item. Give no VALUE.")
@json_option
def edit_command(
    name: str, path: str, value: str | None, form: str | None, remove: bool, as_json: bool
) -> None:
    """Change the value at PATH, and save that as the step `edit`.

    Text is replaced with text, and a date with a date. Elsewhere VALUE is JSON, or for a new key
    a plain word. An index just past a list's end adds an item. A LangGraph thread goes on from
    the edit.

    \b
    Examples:
      gitstate edit researcher budget 20
      gitstate edit researcher 'messages[-1].content' 'Search again.'
      gitstate edit researcher plan --remove
    """
    if value and not form and re.fullmatch(r"--?[a-z][a-z-]*(=.*)?", value):
        raise click.UsageError(f"No such option {value!r}. If it is the value, add --as text.")
    if remove == (value is not None):
        raise click.UsageError("Give either a VALUE or --remove.")
    if session_of(name):
        raise InvalidInputError(
            f"{name} is a session file. Change it in an editor, and save it with "
            f"`{agent_command('snapshot', name)}`."
        )
    agent = open_store().agent(name)
    handle = handle_of(agent)
    keys = keys_of(path, handle)
    where = format_path(keys)
    before, saved, old, new = editing.edit(
        handle, keys, lambda old: OMITTED if value is None else _read(value, old, form, where)
    )
    undo = None
    if saved:
        flags = workdirs.undo_flags(agent, before, None)
        undo = agent_command("restore", name, ref_of(agent, before), flags=flags)
    if as_json:
        values = {k: to_json(v) for k, v in (("old", old), ("new", new)) if v is not OMITTED}
        say_json({"checkpoint": checkpoint_json(saved), "path": where, **values, "undo": undo})
    elif not saved:
        say(f"Nothing to save: {safe(where)} is {preview(old)} already.")
    else:
        sign = "+" if old is OMITTED else "-" if new is OMITTED else "~"
        shown = " → ".join(preview(each) for each in (old, new) if each is not OMITTED)
        say(f"Edited {safe(name)}, as {label(saved)}:\n  {sign} {safe(where)}: {shown}")
        say(f"To undo: {undo}")
        is_new_key = old is OMITTED and len(keys) == 2 and keys[0] == MEMORY
        if is_new_key and editing.graph_checkpoint(handle):
            note(f"The graph keeps {safe(repr(keys[1]))} only if its state has that key.")
    if saved and keys[0] == MEMORY and editing.has_own_copies(handle):
        note(
            "A tool call, Send or subgraph is under way, and goes on with its own copy of the old "
            "values. To change those, restore to the step before it started, and edit there."
        )


def as_thread_memory(agent: Agent, memory: Any) -> Any:
    """For a LangGraph thread, checks the memory and reads back the tags that `show` prints."""
    handle = handle_of(agent)
    if memory is OMITTED or not editing.graph_checkpoint(handle):
        return memory
    memory = _untagged(memory)
    before = agent.get(MEMORY, plain=True, unknown=keep_record)
    editing.require_usable_by_graph(handle, before, memory)
    return memory


def _untagged(data: Any) -> Any:
    if type(data) is list:
        return list(map(_untagged, data))
    if type(data) is not dict:
        return data
    if "$type" in data:
        with suppress(GitStateError, ValueError, TypeError, LookupError, ArithmeticError):
            return PLAIN.deserialize(data)
    return {key: _untagged(item) for key, item in data.items()}


def _read(text: str, old: Any, form: str | None, where: str) -> Any:
    if form:
        return text if form == "text" else JsonText(text, "VALUE").value()
    if type(old) is Record:
        new = _read(text, old.fields, form, where)
        is_alike = type(new) is type(old.fields) and (
            type(new) is not dict or new.keys() == old.fields.keys()
        )
        return replace(old, fields=new, notes={}) if is_alike else new
    if isinstance(old, (str, bytes, date, time, *_TYPES_OF_TEXT)):
        return _as_type_of(old, _unquoted(text), where)
    try:
        new = JsonText(text, "VALUE").value()
    except InvalidInputError as error:
        if (old is OMITTED or old is None) and not text.lstrip().startswith(("[", "{")):
            return text
        raise InvalidInputError(f"{error} To make {where} text, add --as text.") from None
    with suppress(TypeError, OverflowError):
        if type(new) is list and isinstance(old, deque):
            return deque(new, old.maxlen)
        is_collection = type(new) is list and isinstance(old, _TYPES_OF_LIST)
        if is_collection or (type(old), type(new)) == (float, int):
            return type(old)(new)
    return new


def _unquoted(text: str) -> str:
    with suppress(InvalidInputError):
        if text.startswith('"'):
            return str(JsonText(text, "VALUE").value())
    return text


def _as_type_of(old: Any, text: str, where: str) -> Any:
    kind = type(old)
    try:
        if kind in (datetime, date, time):
            return kind.fromisoformat(text)
        return text.encode(errors="surrogateescape") if kind is bytes else kind(text)
    except (ValueError, ArithmeticError):
        raise InvalidInputError(
            f"{where} is a {kind.__name__}, such as {old}, and {text!r} is not one. To change its "
            "type, add --as json or --as text."
        ) from None
