"""Getting states in and out: save, import, show and restore."""

import os
import sys
from typing import Any, BinaryIO

import click

from gitstate import Agent, Checkpoint
from gitstate.cli import effects, output
from gitstate.cli.hints import agent_command, ref_of
from gitstate.cli.options import agent_argument, command, complete_ref, json_option, open_store
from gitstate.cli.output import (
    ANSWER_IS_NO,
    checkpoint_json,
    label,
    note,
    plural,
    safe,
    say,
    say_json,
)
from gitstate.cli.targets import import_source, open_agent, open_run, session_of
from gitstate.core.checkpoint import state_fields
from gitstate.core.parts import DECISIONS, MEMORY
from gitstate.encoding import to_json
from gitstate.errors import CorruptedSessionError, InvalidInputError

_any_path = click.Path(readable=False, allow_dash=True)


@command("save")
@agent_argument
@click.argument("step")
@click.argument("file", type=_any_path, required=False)
@click.option(
    "--decisions",
    metavar="JSON|FILE",
    help="The whole list of decisions. Default: those of the last checkpoint.",
)
@click.option("--meta", metavar="JSON|FILE", help="An object of notes on this checkpoint.")
@click.option("--validate", is_flag=True, help="Refuse a broken conversation, with status 1.")
@click.option("--validate-path", metavar="PATH", help="The same, for the messages at this path.")
@json_option
def save_command(
    name: str,
    step: str,
    file: str | None,
    decisions: str | None,
    meta: str | None,
    validate: bool,
    validate_path: str | None,
    as_json: bool,
) -> None:
    """Save the JSON in FILE, or on standard input, as the agent's memory.

    STEP is any name for the checkpoint. The first save creates the agent.

    \b
    Examples:
      gitstate save researcher plan state.json
      echo '{"budget": 9}' | gitstate save researcher pay --meta '{"tokens": 812}'
    """
    from gitstate.importing import files

    agent = _agent_to_write(name)
    if file is None and output.has_keyboard():
        raise click.UsageError("Give the memory as FILE, or pipe it to standard input.")
    decided = _json_option("--decisions", decisions, list, '["retry"]')
    notes = _json_option("--meta", meta, dict, '{"tokens": 812}')
    if file is None or file == "-":
        text = files.read_stream(_standard_input(), "standard input")
    else:
        text = files.read_file(file)
    try:
        with output.progress("Saving"):
            checkpoint = agent.save(
                step, text.value(), decided, meta=notes, validate=validate_path or validate
            )
    except CorruptedSessionError as error:
        output.note_error(error)
        sys.exit(ANSWER_IS_NO)
    if as_json:
        say_json(checkpoint_json(checkpoint))
    else:
        say(f"Saved {label(checkpoint)} ({output.human_size(checkpoint.size)}).")


@command("import")
@agent_argument
@click.argument("path", type=_any_path)
@click.option("--key", metavar="KEY", help="Where a JSON object holds the list, as in run.history.")
@click.option("--agent-id", metavar="ID", help="Whose files to take from a folder with several.")
@json_option
def import_command(
    name: str, path: str, key: str | None, agent_id: str | None, as_json: bool
) -> None:
    """Turn a run that already happened into checkpoints.

    PATH is a JSON list of messages, a JSON object that holds one, or JSON Lines (- reads standard
    input): each entry becomes a checkpoint, under memory.messages. Or it is a folder of
    <agent_id>_<step>.json files, or a session's id. Importing it again adds only what is new.

    \b
    Examples:
      gitstate import researcher session.jsonl
      gitstate import fixer run.traj --key history
    """
    from gitstate.importing import import_run

    agent = _agent_to_write(name)
    with output.progress("Importing") as show:
        report = import_run(
            agent,
            _standard_input() if path == "-" else import_source(path),
            key=key,
            agent_id=agent_id,
            progress=lambda done, total: show(f"{done:,} of {total:,}"),
        )
    added = report.added
    if as_json:
        head = checkpoint_json(agent.head)
        say_json({"agent": name, "added": len(added), "skipped": report.skipped, "head": head})
    elif added:
        span = label(added[0]) + (f" to {label(added[-1])}" if len(added) > 1 else "")
        before = f" It had {report.skipped:,} already." if report.skipped else ""
        say(f"Imported {plural(len(added), 'checkpoint')} into {safe(name)}: {span}.{before}")
    else:
        say(f"Nothing new: {safe(name)} has all {report.skipped:,} already.")


@command("show")
@agent_argument
@click.argument("ref", required=False, shell_complete=complete_ref)
@click.option("--path", metavar="PATH", help="Only this value, as in memory.plan or decisions[0].")
@click.option("--output", "-o", "file", type=_any_path, metavar="FILE", help="Write it to FILE.")
@json_option
def show_command(
    name: str, ref: str | None, path: str | None, file: str | None, as_json: bool
) -> None:
    """Print the memory at REF, by default the newest checkpoint. It moves nothing.

    REF is a step name, a number (12 or @12), HEAD~3 or a commit id. --json gives the checkpoint's
    fields, with the memory and the decisions. A session file is given byte for byte.

    \b
    Examples:
      gitstate show researcher plan
      gitstate show researcher "@12" --path 'messages[-1]'
      gitstate show researcher --json -o state.json
    """
    if file == "":
        raise click.BadParameter("it is empty. Give a file's path.", param_hint="--output")
    session = session_of(name)
    agent = open_run(name)
    checkpoint = agent.checkpoint(ref)
    file = None if file == "-" else file
    if session and file and os.path.realpath(file) == os.path.realpath(session.path):
        safer = agent_command("restore", name, ref_of(agent, checkpoint))
        raise InvalidInputError(f"That would overwrite the session unsaved. Use `{safer}`.")
    with output.progress("Reading"):
        if path is not None:
            data = _json_bytes(agent.get(path, checkpoint), strict=as_json)
        elif as_json:
            data = output.json_text(state_fields(agent.load(checkpoint))).encode() + b"\n"
        elif session:
            data = session.read(checkpoint)
        else:
            data = _json_bytes(agent.get(MEMORY, checkpoint), strict=False)
    if file is not None:
        output.write_file(file, data)
        note(f"Wrote {label(checkpoint)} to {safe(file)} ({output.human_size(len(data))}).")
    elif sys.stdout.isatty():
        if not as_json:
            note(_heading(agent, checkpoint))
        text = data.decode(errors="backslashreplace").removesuffix("\n")
        output.page(safe(text, multiline=True).split("\n"))
    else:
        output.say_bytes(data)


@command("restore")
@agent_argument
@click.argument("ref", shell_complete=complete_ref)
@click.option(
    "--to",
    type=click.Path(readable=False),
    metavar="FILE",
    help="For a session file: write it here, and leave the session as it is.",
)
@json_option
def restore_command(name: str, ref: str, to: str | None, as_json: bool) -> None:
    """Go back to REF, so that the next save continues from there.

    Later checkpoints stay on an abandoned line, and the command prints how to return to them.
    A session file is saved as it is now, and then rewritten byte for byte.

    \b
    Examples:
      gitstate restore researcher plan
      gitstate restore session.jsonl HEAD~3 --to earlier.jsonl
    """
    session = session_of(name)
    if to is not None and not session:
        raise click.UsageError(
            "--to is for a session file. To write an agent's memory to a file, use `show -o FILE`."
        )
    agent = open_agent(name)
    target, left = agent.checkpoint(ref), agent.checkpoint()
    passed = effects.passed_by(agent, target) if to is None and left != target else []
    with output.progress("Restoring"):
        if not session:
            agent.restore(target)
        elif to is None:
            from gitstate.sessions.manager import file_of

            left = file_of(session).restore(target) or left
        else:
            session.restore(target, to=to)
    has_moved = to is None and left.commit != target.commit
    undo = agent_command("restore", name, ref_of(agent, left)) if has_moved else None
    if as_json:
        previous = checkpoint_json(left) if has_moved else None
        say_json(
            {
                "checkpoint": checkpoint_json(target),
                "previous": previous,
                "undo": undo,
                "effects": list(map(effects.effect_json, passed)),
            }
        )
    elif to is not None:
        say(f"Wrote {label(target)} to {safe(to)}.")
    elif undo:
        say(f"Restored {safe(name)} to {label(target)}, from {label(left)}. Nothing was lost.")
        for line in effects.not_undone(name, passed):
            say(line)
        say(f"To undo: {undo}")
    else:
        say(f"{safe(name)} is at {label(target)}.")


def _agent_to_write(name: str) -> Agent:
    if session_of(name):
        raise InvalidInputError(
            f"{name} is a session file, and AGENT comes first. Give an agent's name, or save the "
            f"file itself with `{agent_command('snapshot', name)}`."
        )
    return open_store().agent(name)


def _standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise click.UsageError("Standard input is closed. Give a file.")
    return sys.stdin.buffer


def _json_option(flag: str, given: str | None, kind: type, example: str) -> Any:
    from gitstate.importing import files

    if given is None:
        return None
    wrong = click.BadParameter(
        f"give JSON such as '{example}', or a file that holds it.", param_hint=flag
    )
    if os.path.exists(given):
        value = files.read_file(given).value()
    elif given.lstrip().startswith(("[", "{")):
        value = files.JsonText(given, flag).value()
    else:
        raise wrong
    if not isinstance(value, kind):
        raise wrong
    return value


def _json_bytes(value: Any, *, strict: bool) -> bytes:
    """Unless `strict`, NaN is written as Python writes it, so that `save` reads it back."""
    if not strict and _is_plain(value):
        return output.json_text(value, allow_nan=True).encode() + b"\n"
    return output.json_text(to_json(value)).encode() + b"\n"


def _is_plain(value: Any) -> bool:
    """Whether `json.dumps` writes the value without changing a type or refusing it."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if type(item) is dict and all(type(key) is str for key in item):
            waiting += item.values()
        elif type(item) is list:
            waiting += item
        elif not (
            type(item) in (str, float, bool, type(None))
            or (type(item) is int and item.bit_length() < 2000)
        ):
            return False
    return True


def _heading(agent: Agent, checkpoint: Checkpoint) -> str:
    facts = [output.human_time(checkpoint.time), output.human_size(checkpoint.size)]
    if decisions := agent.get(DECISIONS, checkpoint):
        facts.append(f"{plural(len(decisions), 'decision')} (--path decisions)")
    return f"{label(checkpoint)}  {output.paint('  '.join(facts), dim=True)}"
