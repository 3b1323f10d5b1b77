"""`gitstate import` for the file of LangGraph's `SqliteSaver`."""

import os
import sys
from fnmatch import fnmatchcase

import click

from gitstate.cli import output
from gitstate.cli.hints import agent_command
from gitstate.cli.options import open_store
from gitstate.cli.output import COULD_NOT, plural, safe, say, say_json
from gitstate.cli.targets import sessions_in_database
from gitstate.errors import GitStateError, InvalidInputError, StorageError

_SQLITE_HEADER = b"SQLite format 3\0"


def is_database(path: str) -> bool:
    """Whether it is a SQLite file, other than one that holds sessions."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        is_sqlite = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return is_sqlite and not sessions_in_database(path)


def import_threads(pattern: str, path: str, has_options: bool, as_json: bool) -> None:
    """Imports the thread with this id, or those that the glob matches, under their own ids."""
    import sqlite3

    if has_options:
        raise click.UsageError("A SqliteSaver's file takes no option but --json.")
    try:
        added, failed = _imported(pattern, path)
    except ImportError as error:
        raise InvalidInputError(f"{path} is a SQLite file. {error}") from None
    except sqlite3.Error as error:
        raise InvalidInputError(
            f"Can't read {path} as the file of LangGraph's SqliteSaver ({error}). Give an intact "
            "one, or export the run as JSON."
        ) from None
    if as_json:
        say_json({"threads": added, "added": sum(added.values()), "failed": failed})
    elif gained := [count for count in added.values() if count]:
        say(f"Imported {plural(sum(gained), 'checkpoint')} into {plural(len(gained), 'thread')}.")
    elif added:
        say(f"Nothing new in {plural(len(added), 'thread')}.")
    for name, reason in failed.items():
        output.note_error(f"{safe(name)} was not imported in full. {reason}")
    if failed:
        sys.exit(COULD_NOT)


def _imported(pattern: str, path: str) -> tuple[dict[str, int], dict[str, str]]:
    from gitstate.integrations.langgraph import GitSaver, sqlite_file

    saver = GitSaver(open_store(), serde=sqlite_file.Verbatim())
    added, failed = dict[str, int](), dict[str, str]()
    with output.progress("Importing") as show, sqlite_file.opened(path) as (source, names):
        chosen = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not chosen:
            raise InvalidInputError(
                f"{path} has {plural(len(names), 'LangGraph thread')}, and none is {pattern!r}. "
                f"Give a thread's id, or import all with `{agent_command('import', '*', path)}`."
            )
        for count, name in enumerate(chosen):
            show(f"{count:,} of {len(chosen):,} threads")
            try:
                added |= saver.import_threads(source, [name])
            except StorageError:
                raise
            except GitStateError as error:
                failed[name] = str(error)
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                failed[name] = f"It is damaged, or in a form that GitSaver lacks ({error!r:.200})."
    return added, failed
