"""Getting states in and out: save, import, show and restore."""

import os
import sys
from typing import Any, BinaryIO

import click

from gitstate import Agent, Checkpoint
from gitstate._util.paths import is_file_path
from gitstate._util.urls import is_database_url
from gitstate.agent import handle_of
from gitstate.cli import effects, output, workdirs
from gitstate.cli.file_changes import content_json
from gitstate.cli.hints import agent_command, ref_of
from gitstate.cli.importing import import_each
from gitstate.cli.options import (
    agent_argument,
    command,
    complete_ref,
    dry_run_option,
    json_option,
    open_store,
)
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
from gitstate.core import restoring
from gitstate.core.checkpoint import checkpoint_fields, state_fields
from gitstate.core.edits import OMITTED
from gitstate.core.parts import DECISIONS, MEMORY
from gitstate.core.reading import keys_of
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
@click.option(
    "--workdir",
    type=workdirs.folder_type,
    metavar="DIR",
    help="Save this folder too. With no JSON, the memory stays as it is.",
)
@json_option
def save_command(
    name: str,
    step: str,
    file: str | None,
    decisions: str | None,
    meta: str | None,
    validate: bool,
    validate_path: str | None,
    workdir: str | None,
    as_json: bool,
) -> None:
    """Save the JSON in FILE, or on standard input, as the agent's memory.

    STEP is any name for the checkpoint. The first save creates the agent.

    \b
    Examples:
      gitstate save researcher plan state.json
      echo '{"budget": 9}' | gitstate save researcher pay --meta '{"tokens": 812}'
      gitstate save coder edit state.json --workdir work
    """
    from gitstate.cli.edit import as_thread_memory
    from gitstate.importing import files

    agent = _agent_to_write(name, workdir)
    may_omit = file is None and workdir is not None
    if file is None and output.has_keyboard() and not may_omit:
        raise click.UsageError("Give the memory as FILE, or pipe it to standard input.")
    decided = _json_option("--decisions", decisions, list, '["retry"]')
    notes = _json_option("--meta", meta, dict, '{"tokens": 812}')
    if may_omit and (sys.stdin is None or output.has_keyboard()):
        text = files.JsonText("", "standard input")
    elif file is None or file == "-":
        text = files.read_stream(_standard_input(), "standard input")
    else:
        text = files.read_file(file)
    try:
        with output.progress("Saving"):
            memory = OMITTED if may_omit and not text.text else text.value()
            memory = as_thread_memory(agent, memory)
            checkpoint = agent.save(
                step, memory, decided, meta=notes, validate=validate_path or validate
            )
    except CorruptedSessionError as error:
        output.note_error(error)
        sys.exit(ANSWER_IS_NO)
    taken = {} if workdir is None else {"files": workdirs.files_json(agent, checkpoint)}
    if as_json:
        say_json(checkpoint_fields(checkpoint) | taken)
    else:
        say(f"Saved {label(checkpoint)} ({output.human_size(checkpoint.size)}).")
        for line in workdirs.files_lines(taken["files"]) if taken else ():
            say(line)


@command("import")
@agent_argument
@click.argument("path", type=_any_path)
@click.option("--key", metavar="KEY", help="Where a JSON object holds the list, as in run.history.")
@click.option("--agent-id", metavar="ID", help="Whose files to take from a folder with several.")
@click.option("--each", is_flag=True, help="PATH holds many runs: make an agent of each.")
@click.option(
    "--meta",
    metavar="FIELD",
    multiple=True,
    help="With --each: keep this field of a run as a label. May be repeated.",
)
@json_option
def import_command(
    name: str,
    path: str,
    key: str | None,
    agent_id: str | None,
    each: bool,
    meta: tuple[str, ...],
    as_json: bool,
) -> None:
    """Turn a run that already happened into checkpoints.

    PATH is a JSON list of messages, a JSON object that holds one, or JSON Lines (- reads standard
    input): each entry becomes a checkpoint, under memory.messages. Or it is a folder of
    <agent_id>_<step>.json files, or a session's id. Importing it again adds only what is new.

    If PATH is the file of LangGraph's SqliteSaver, AGENT is a thread's id or a glob of them.

    With --each, PATH is a file or a folder of runs, and AGENT holds fields of a run in braces.
    {file} is its file's name, and {index} its position.

    \b
    Examples:
      gitstate import researcher session.jsonl
      gitstate import fixer run.traj --key history
      gitstate import '*' checkpoints.sqlite
      gitstate import 'trial{trial}/{task_id}' results.json --each --key traj --meta reward
    """
    from gitstate.cli import threads
    from gitstate.importing import import_run

    if is_database_url(path):
        raise click.UsageError(
            "PATH is a database's URL. For a gitstate store, use `gitstate copy`. For LangGraph's "
            "PostgresSaver, call `GitSaver.import_threads` from Python."
        )
    if threads.is_database(path):
        threads.import_threads(
            name, path, (key, agent_id, each, meta) != (None, None, False, ()), as_json
        )
        return
    if each:
        if agent_id is not None:
            raise click.UsageError("--agent-id is for one run's files. Leave it or --each out.")
        import_each(name, _standard_input() if path == "-" else path, key, meta, as_json)
        return
    if meta:
        raise click.UsageError("--meta takes a field of each of many runs. Add --each.")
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
@click.option(
    "--path", metavar="PATH", help="Only this value, as in memory.plan, decisions[0] or files:a.py."
)
@click.option("--output", "-o", "file", type=_any_path, metavar="FILE", help="Write it to FILE.")
@click.option(
    "--files",
    "folder",
    type=workdirs.folder_type,
    metavar="DIR",
    help="Instead, write its files into this new or empty folder.",
)
@click.option("--chat", is_flag=True, help="Print the conversation for reading.")
@json_option
def show_command(
    name: str,
    ref: str | None,
    path: str | None,
    file: str | None,
    folder: str | None,
    chat: bool,
    as_json: bool,
) -> None:
    """Print the memory at REF, by default the newest checkpoint. It moves nothing.

    REF is a step name, a number (12 or @12), HEAD~3 or a commit id. --json gives the checkpoint's
    fields, with the memory and the decisions. A session file is given byte for byte.

    \b
    Examples:
      gitstate show researcher plan
      gitstate show researcher "@12" --path 'messages[-1]'
      gitstate show researcher --chat
      gitstate show researcher --json -o state.json
      gitstate show coder plan --files as-planned
    """
    if chat and (as_json or folder is not None):
        raise click.UsageError("--chat is for reading. Leave out --json and --files.")
    if folder is not None:
        if path is not None or file is not None:
            raise click.UsageError("--files writes a folder. Leave out --path and --output.")
        _export(open_run(name), ref, folder, as_json)
        return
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
        if chat:
            from gitstate.cli.chat import chat_lines  # Loads every format, which is slow.

            lines = chat_lines(agent, checkpoint, path)
            data = click.unstyle("\n".join([*lines, ""])).encode() if file else b""
        elif path is not None:
            keys = keys_of(path, handle_of(agent))
            value = agent.get(keys, checkpoint)
            if is_file_path(keys) and isinstance(value, bytes) and as_json:
                data = output.json_text(content_json(value, True)).encode() + b"\n"
            elif is_file_path(keys) and isinstance(value, bytes):
                data = value
            else:
                data = _json_bytes(value, strict=as_json)
        elif as_json:
            data = output.json_text(state_fields(agent.load(checkpoint))).encode() + b"\n"
        elif session:
            data = session.read(checkpoint)
        else:
            data = _json_bytes(agent.get(MEMORY, checkpoint), strict=False)
    if file is not None:
        output.write_file(file, data)
        note(f"Wrote {label(checkpoint)} to {safe(file)} ({output.human_size(len(data))}).")
    elif chat:
        output.page(lines)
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
@click.option(
    "--workdir", type=workdirs.folder_type, metavar="DIR", help="Put its files back in this folder."
)
@click.option("--no-files", is_flag=True, help="Go back in memory only, and touch no folder.")
@dry_run_option
@json_option
def restore_command(
    name: str,
    ref: str,
    to: str | None,
    workdir: str | None,
    no_files: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Go back to REF, so that the next save continues from there.

    Later checkpoints stay on an abandoned line, and the command prints how to return to them.
    A session file is saved as it is now, and then rewritten byte for byte.

    If REF has files, give --workdir or --no-files. Unsaved changes in the folder become a
    checkpoint first, and ignored or skipped files are left alone.

    \b
    Examples:
      gitstate restore researcher plan
      gitstate restore coder plan --workdir work --dry-run
      gitstate restore session.jsonl HEAD~3 --to earlier.jsonl
    """
    session = session_of(name)
    if to is not None and not session:
        raise click.UsageError(
            "--to is for a session file. To write an agent's memory to a file, use `show -o FILE`."
        )
    if workdir is not None and (no_files or to is not None):
        raise click.UsageError("--workdir goes with neither --no-files nor --to. Choose one.")
    agent = open_agent(name)
    target, left = agent.checkpoint(ref), agent.checkpoint()
    if workdir is None and to is None and not no_files:
        workdirs.require_choice(agent, name, ref, target)
    handle, report = handle_of(agent.store.agent(agent.name, workdir=workdir)), None
    passed = effects.passed_by(agent, target) if to is None and left != target else []
    with output.progress("Restoring"):
        if dry_run:
            report = restoring.rehearse(handle, target)
        elif not session:
            report = restoring.restore_reporting(handle, target, None)[1]
            left = report.unsaved if report and report.unsaved else left
        elif to is None:
            from gitstate.sessions.manager import file_of

            saved, report = file_of(session).restore(target, workdir)
            left = saved or left
        else:
            session.restore(target, to=to)
    has_moved = to is None and left.commit != target.commit
    undo = None
    if has_moved and not dry_run:
        flags = workdirs.undo_flags(agent, left, workdir if report else None)
        undo = agent_command("restore", name, ref_of(agent, left), flags=flags)
    if as_json:
        previous = checkpoint_json(left) if has_moved else None
        fields = {"checkpoint": checkpoint_json(target), "previous": previous, "undo": undo}
        passed_json = list(map(effects.effect_json, passed))
        say_json(
            fields
            | {"effects": passed_json, "files": workdirs.report_json(report), "dry_run": dry_run}
        )
        return
    if dry_run:
        where = safe(name) if to is None else safe(to)
        say(f"Would restore {where} to {label(target)}. Nothing was changed.")
    elif to is not None:
        say(f"Wrote {label(target)} to {safe(to)}.")
    elif undo:
        say(f"Restored {safe(name)} to {label(target)}, from {label(left)}. Nothing was lost.")
    else:
        say(f"{safe(name)} is at {label(target)}.")
    for line in workdirs.report_lines(report, workdir):
        say(line)
    if report and target.meta.get("stale_files"):
        say(f"The folder could not be saved with {label(target)}, so those are older files.")
    for line in effects.not_undone(name, passed):
        say(line)
    if undo:
        say(f"To undo: {undo}")


def _export(agent: Agent, ref: str | None, folder: str, as_json: bool) -> None:
    checkpoint = agent.checkpoint(ref)
    with output.progress("Writing"):
        agent.export_files(checkpoint, folder)
    files = workdirs.files_json(agent, checkpoint)
    if as_json:
        say_json(checkpoint_fields(checkpoint) | {"files": files})
    else:
        say(f"Wrote the files of {label(checkpoint)} to {safe(folder)}.")
        for line in workdirs.files_lines(files):
            say(line)


def _agent_to_write(name: str, workdir: str | None = None) -> Agent:
    if session_of(name):
        raise InvalidInputError(
            f"{name} is a session file, and AGENT comes first. Give an agent's name, or save the "
            f"file itself with `{agent_command('snapshot', name)}`."
        )
    return open_store().agent(name, workdir=workdir)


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
