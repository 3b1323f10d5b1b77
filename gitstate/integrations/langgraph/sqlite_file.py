"""Reads a `SqliteSaver`'s file without changing it, and without the classes that it names."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from gitstate import InvalidInputError
from gitstate.integrations.langgraph.compat import SNAPSHOT_EXTENSION, as_snapshot


class Verbatim:
    """A serializer that leaves each object packed, so that it is saved again as it was."""

    def __init__(self) -> None:
        self._plain = JsonPlusSerializer()

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._plain.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] == "msgpack":
            return _unpacked(data[1])
        if data[0] in ("null", "bytes", "bytearray"):
            return self._plain.loads_typed(data)
        raise InvalidInputError(
            f"It is stored as {data[0]!r}, which needs the graph's own serializer. Import it from "
            "Python, with `GitSaver(store, serde=serde).import_threads(old_saver)`."
        )


@contextmanager
def opened(path: str) -> Iterator[tuple[BaseCheckpointSaver[Any], list[str]]]:
    """A saver on a private copy of the file as it is now, and the ids of its threads."""
    try:
        from langgraph.checkpoint.sqlite import SqliteSaver
    except ImportError as error:
        raise ImportError(
            "Reading a SqliteSaver's file needs `pip install langgraph-checkpoint-sqlite`."
        ) from error

    # With no name, SQLite keeps it in a temporary file that no one else can open.
    with closing(sqlite3.connect("")) as copy:
        _copy(os.path.realpath(path), copy)
        rows = copy.execute("SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id")
        names = [str(name) for (name,) in rows]
        yield SqliteSaver(copy, serde=Verbatim()), names


def _copy(path: str, copy: sqlite3.Connection) -> None:
    def read(options: str) -> None:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?{options}", uri=True)) as source:
            source.backup(copy)

    # Even a read-only connection leaves a log beside a file that had none. One that takes no
    # locks does not, and is right unless a writer comes.
    modified = os.stat(path).st_mtime_ns
    if not any(os.path.exists(path + ending) for ending in ("-wal", "-journal")):
        read("immutable=1")
        if os.stat(path).st_mtime_ns == modified:
            return
    read("mode=ro")


def _unpacked(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _extension(code: int, data: bytes) -> Any:
    if code > SNAPSHOT_EXTENSION:
        raise ValueError("it has a TranscriptChannel, or a newer kind of channel")
    if code == SNAPSHOT_EXTENSION:
        return as_snapshot("a channel", _unpacked(data))
    return ormsgpack.Ext(code, data)
