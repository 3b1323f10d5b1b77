"""What an AGENT or FILE argument names: an agent of the store, or a session file.

The sessions package is imported only when needed, so that commands on an agent start quickly.
"""

import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

import gitstate
from gitstate import Agent, Store
from gitstate._util.urls import is_database_url
from gitstate.cli.hints import agent_command, command_line, path_argument
from gitstate.cli.options import chosen_dir, open_store
from gitstate.errors import AgentNotFoundError, GitStateError, InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from gitstate import SessionManager

_LOOKS_LIKE_ID = re.compile(r"[0-9a-f]{8}[0-9a-f-]*", re.IGNORECASE)
_LOOKS_LIKE_PATH = re.compile(r"(\.\.?|~)[/\\]")

file_argument = click.argument("name", metavar="[FILE]", required=False)
last_option = click.option(
    "--last", is_flag=True, help="Take the newest session that `gitstate sessions` lists."
)


def open_session_store() -> Store:
    """The store of session files, which is closed when the command ends."""
    from gitstate.sessions.manager import session_store

    context = click.get_current_context()
    if "gitstate.sessions" not in context.meta:
        context.meta["gitstate.sessions"] = context.with_resource(session_store(chosen_dir()))
    store: Store = context.meta["gitstate.sessions"]
    return store


def session_at(path: str | Path) -> "SessionManager":
    """The file's session, with the history that it had if its host has moved it."""
    from gitstate.sessions.manager import file_of

    session = gitstate.SessionManager(path, open_session_store())
    with suppress(GitStateError):  # Whatever the command does next says what is wrong.
        file_of(session).follow_move()
    return session


def sessions_in_database(name: str) -> list[str]:
    """The paths of the sessions in the file, if it is OpenClaw's database."""
    from gitstate.sessions import packed

    if os.path.basename(name) != packed.DATABASE or not os.path.isfile(name):
        return []
    return [os.path.join(name, path.name) for path, _, _ in packed.sessions_in(Path(name))]


def import_source(name: str) -> str | BinaryIO:
    """What `import` reads for its PATH, which may also be a session's id or a packed session."""
    if os.path.lexists(name) and not name.endswith((".zst", ".sqlite")):
        return name
    from gitstate.sessions import hosts, packed
    from gitstate.sessions.manager import file_of

    if inside := sessions_in_database(name):
        raise InvalidInputError(
            f"{name} holds OpenClaw's sessions. Give one of them, such as {inside[0]}."
        )
    listed = () if os.path.lexists(name) else (session.path for session in hosts.sessions())
    path = hosts.with_id(name, listed) or Path(name)
    if packed.is_packed(path):
        return io.BytesIO(file_of(session_at(path)).require_content().data)
    return str(path) if path != Path(name) else name


def session_of(name: str) -> "SessionManager | None":
    """The session file that the argument names, unless it names an agent.

    That is a path, even of a file that is now missing, or a session's id.
    """
    if not name or "\0" in name:
        return None
    store = open_store()
    if name in store:
        return _stored_session(name, store) if os.path.isabs(name) and _keeps_sessions() else None
    if not (_keeps_sessions() or os.path.isfile(name)):
        return None
    session = session_at(name)
    is_path = os.path.isabs(name) or _LOOKS_LIKE_PATH.match(name) or os.path.isfile(name)
    if is_path or _has_checkpoints(session):
        return session
    return _with_id(name) if _LOOKS_LIKE_ID.fullmatch(name) else None


def open_agent(name: str) -> Agent:
    session = session_of(name)
    return session.agent if session else open_store().agent(name)


def open_run(name: str) -> Agent:
    """`open_agent`, with advice if the argument is a file that has never been saved."""
    session = session_of(name)
    if session and session.agent.head is None and os.path.isfile(session.path):
        file = str(session.path)
        raise AgentNotFoundError(
            f"{file} has no checkpoints yet. Bring it in with one for each message, or save it "
            f"as it is now:\n  {command_line('import', 'my-run', file)}\n"
            f"  {agent_command('snapshot', file)}"
        )
    return session.agent if session else open_store().agent(name)


def chosen_name(name: str | None, last: bool) -> str:
    """The argument, or the newest session's path for `--last`."""
    from gitstate.sessions import hosts

    if last == (name is not None):
        raise click.UsageError("Give either a session's file or id, or --last.")
    if name is not None:
        return name
    if not (found := hosts.sessions()):
        raise NotFoundError(f"{no_sessions()} Give the file's path instead of --last.")
    return str(found[0].path)


def no_sessions() -> str:
    from gitstate.sessions import hosts

    folders = (str(folder) for host in hosts.HOSTS for folder in host.folders)
    return f"There is no session in {', '.join(folders)}."


def open_session(name: str) -> "SessionManager":
    """The session that a path or an id names. The file need not exist."""
    return session_of(name) or (not os.path.lexists(name) and _with_id(name)) or session_at(name)


def open_target(name: str, messages_path: str | None = None) -> "SessionManager | Agent":
    """The session or the agent that the argument names. An unknown name is taken for a file."""
    store = open_store()
    is_agent = name in store or not _keeps_sessions()
    target = session_of(name) or (store.agent(name) if is_agent else open_session(name))
    if messages_path is not None and not isinstance(target, Agent):
        raise click.UsageError("--path is only for an agent of the store.")
    return target


def names_of(target: "SessionManager | Agent") -> tuple[str, str]:
    """What to call it in a sentence, and in a command."""
    if isinstance(target, Agent):
        return target.name, target.name
    return str(target.path), path_argument(target.agent.name)


def _keeps_sessions() -> bool:
    return not is_database_url(chosen_dir() or "")


def _has_checkpoints(session: "SessionManager") -> bool:
    from gitstate.sessions.manager import file_of

    return file_of(session).has_checkpoints()


def _stored_session(path: str, store: Store) -> "SessionManager | None":
    """The session for a path that names an agent in the project's store, if it is a file's."""
    from gitstate.sessions import SessionManager, versions

    session = session_at(path)
    if session.store.path == store.path or _has_checkpoints(session):
        return session
    head = store.agent(path).head
    return SessionManager(path, store) if head and versions.is_version(head) else None


def _with_id(wanted: str) -> "SessionManager | None":
    from gitstate.sessions import hosts, moving

    path = hosts.with_id(wanted, (session.path for session in hosts.sessions()))
    if path is None and os.access(open_session_store().path, os.R_OK):
        store = open_session_store()
        saved = (
            name
            for name in store.agents()
            if os.path.isabs(name) and wanted.lower() in name.lower()
        )
        path = hosts.with_id(
            wanted, (Path(n) for n in saved if not moving.moved_to(store.agent(n).head))
        )
    return session_at(path) if path else None
