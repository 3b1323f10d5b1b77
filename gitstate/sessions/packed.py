"""Sessions that a host keeps compressed or in a database. They are read, and never written.

One of OpenClaw's has the path `DATABASE/ID`, and its content is its events as JSON Lines.
"""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from gitstate.errors import InvalidInputError

if TYPE_CHECKING:
    import sqlite3

DATABASE = "openclaw-agent.sqlite"

_MAX_SIZE = 2 << 30
_CHUNK = 1 << 20


def is_packed(path: Path) -> bool:
    return path.parent.name == DATABASE or path.name.endswith(".jsonl.zst")


def read_only_error(path: Path) -> InvalidInputError:
    where = "in OpenClaw's database" if path.parent.name == DATABASE else "compressed"
    return InvalidInputError(
        f"{path} is {where}, so gitstate only reads it. To get a copy that can be changed, "
        "snapshot it, and restore HEAD with --to FILE."
    )


def read(path: Path) -> bytes | None:
    """None if there is no such session."""
    if path.parent.name != DATABASE:
        with open(path, "rb") as file:
            return _unpacked(file, path, _MAX_SIZE)
    if not path.parent.is_file():
        return None
    lines = bytearray()
    with _opened(path.parent) as database:
        if path.name in _in_cold_storage(database):
            raise InvalidInputError(
                f"OpenClaw has moved session {path.name} to cold storage, which gitstate can't "
                "read. Open it in OpenClaw, and try again."
            )
        query = "SELECT {}, {} FROM transcript_events WHERE session_id = ? ORDER BY seq"
        query = query.format("CAST(event_json AS BLOB)", _zstd_column(database))
        for text, packed in database.execute(query, (path.name,)):
            event = text or _unpacked(io.BytesIO(packed), path, _MAX_SIZE - len(lines))
            lines += event.replace(b"\n", b" ") + b"\n"  # In JSON, a line end is only a space.
    return bytes(lines) or None


def sessions_in(path: Path) -> list[tuple[Path, float, int]]:
    """Each session of the database, with the time of its last event and its stored size."""
    with _opened(path) as database:
        size = f"length(coalesce(CAST(event_json AS BLOB), {_zstd_column(database)}))"
        query = f"SELECT session_id, max(created_at), sum({size}) FROM transcript_events GROUP BY 1"
        found = {id: (time, size) for id, time, size in database.execute(query)}
        found |= _in_cold_storage(database)
    return [
        (path / id, time / 1000, size or 0)
        for id, (time, size) in found.items()
        # The id becomes a path, which must stay inside the database's.
        if isinstance(id, str) and Path(id).name == id and id.isprintable() and id.strip(".")
        if isinstance(time, int)
    ]


@contextmanager
def _opened(path: Path) -> Iterator["sqlite3.Connection"]:
    import sqlite3

    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("BEGIN")  # One moment, though OpenClaw goes on writing.
            yield database
    except sqlite3.Error as error:
        raise InvalidInputError(
            f"{path} can't be read as OpenClaw's sessions: {error}. If OpenClaw can read it, its "
            "schema is not one that this gitstate knows."
        ) from error


def _zstd_column(database: "sqlite3.Connection") -> str:
    """Older schemas have no compressed events."""
    columns = [row[1] for row in database.execute("PRAGMA table_info(transcript_events)")]
    return "event_zstd" if "event_zstd" in columns else "NULL"


def _in_cold_storage(database: "sqlite3.Connection") -> dict[str, tuple[int, int]]:
    table = "session_transcript_cold_archives"
    if not database.execute(f"PRAGMA table_info({table})").fetchall():
        return {}
    rows = database.execute(f"SELECT session_id, archived_at, archive_bytes FROM {table}")
    return {id: (time, size) for id, time, size in rows}


def _unpacked(file: BinaryIO, path: Path, limit: int) -> bytes:
    import zstandard

    data = bytearray()
    try:
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        while chunk := reader.read(_CHUNK):
            data += chunk
            if len(data) > limit:
                raise zstandard.ZstdError(f"it holds more than {_MAX_SIZE >> 30} GiB")
    except zstandard.ZstdError as error:
        raise InvalidInputError(f"{path} can't be unpacked: {error}. Use another copy.") from error
    return bytes(data)
