"""What the session files of all hosts have in common."""

import re
from collections.abc import Iterable
from typing import Any

from gitstate.transcripts.model import UNRECOGNISED, Entry, Fault, Kind, Message, Part, Role
from gitstate.transcripts.values import Fields, fields, quoted, text

_UUID = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def first_field(records: Iterable[Any], key: str) -> str | None:
    return next(filter(None, (text(fields(record).get(key)) for record in records)), None)


def first_time(entries: list[Entry]) -> str:
    return first_field((entry.value for entry in entries), "timestamp") or "1970-01-01T00:00:00Z"


def session_id(file_name: str, entries: list[Entry]) -> str:
    """The id in the file's name, or else one that depends only on the content."""
    named: list[str] = re.findall(_UUID, file_name)
    return named[-1] if named else derived_uuid(entries[0].value)


def derived_uuid(seed: Any) -> str:
    import uuid  # Slow to import, and only a repair needs it.

    return str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(seed)))


def missing_header(kind: str, first: Entry, remedy: str) -> Fault:
    problem = f"the file does not open with its {kind} record"
    return Fault("missing-header", first.index, problem, remedy, loss_range=(-1, first.index))


def foreign_header(first: Entry) -> Fault:
    """For a file that opens with an unknown record, which may be another program's header."""
    kind = quoted(text(fields(first.value).get("type")))
    return Fault(UNRECOGNISED, first.index, f"it opens with a record of the type {kind}")


def event_of(record: Fields) -> tuple[str, Any]:
    """The type of a host's own record, and the text that it carries."""
    payload = fields(record.get("payload"))
    kind = text(record.get("subtype") or payload.get("type") or record.get("type")) or "record"
    return kind, record.get("summary") or payload.get("message") or record.get("content")


def host_turn(entry: Entry) -> Message:
    """A user turn that the host builds from a record, such as a summary."""
    message = Message(Role.USER, None, [Part(Kind.CONTENT, entry.value)])
    message.entry, message.fixed = entry, True
    return message
