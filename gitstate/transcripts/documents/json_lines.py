"""A file with one record on each line."""

import io
import re
from collections import deque

import orjson

from gitstate.transcripts.documents import exact
from gitstate.transcripts.documents.document import Document
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.model import Entry, Fault

_RECORD_START = re.compile(r'\{\s*"')
_PADDING = " \t\r\n\0\ufeff"


class JsonLines(Document):
    has_lines = True

    def __init__(self, data: bytes, keep_sources: bool) -> None:
        super().__init__()
        self._data = data
        self._blank_lines: list[tuple[int, bytes]] = []
        self._salvaged: dict[Entry, bool] = {}  # True where it may be the inside of a torn record
        self._prose = 0
        first_end = data.find(b"\n")
        self._newline = b"\r\n" if data[first_end - 1 : first_end + 1] == b"\r\n" else b"\n"
        entries, loads = self.entries, orjson.loads
        for number, line in enumerate(io.BytesIO(data), 1):
            try:
                value = loads(line)
            except orjson.JSONDecodeError:
                value = None
            if type(value) is not dict:
                self._read_slowly(line, number)
            elif keep_sources:
                entries.append(Entry(_exactly(line, value), number, line, True))
            else:
                entries.append(Entry(value, number, None, True))
        self._name_torn_tail()
        if not entries:
            self.unreadable = "it holds no complete record" if data.strip() else "it is empty"

    def _read_slowly(self, line: bytes, number: int) -> None:
        if not line.strip():
            self._blank_lines.append((number, line))
            return
        source = exact.decode(line)
        if isinstance(value := _exactly(line, None), dict):
            self.entries.append(Entry(value, number, line))
            return
        found, lost = self._salvage(source, number)
        self._prose += not found and not source.startswith(("{", "\0"))
        remedy = f"kept the line's {found} complete record(s)" if found else "removed the line"
        fault = Fault("corrupt-line", number, "the line is not one JSON record", remedy)
        fault.loses_record = lost
        self.faults.append(fault)
        self._last_is_fragment = not found and (source[0] == "{" or not source.endswith("\n"))

    def _salvage(self, source: str, number: int) -> tuple[int, bool]:
        """Takes the complete records from a line. Gives their number, and whether more was lost."""
        found = done = at = 0
        lost = "\0" in source
        line_end = len(source.rstrip(_PADDING))
        while start_match := _RECORD_START.search(source, at):
            start = start_match.start()
            try:
                value, at = exact.decoder.raw_decode(source, start)
            except exact.UNPARSEABLE:
                at = start + 1
                continue
            before = source[max(done, start - 16) : start].rstrip(" ")
            if before.endswith((":", ",", "[")) and at < line_end:
                continue
            is_doubtful = bool(before.strip(_PADDING)) and not before.endswith("\0")
            entry = Entry(value, number, exact.encode(source[start:at]) + self._newline)
            self.entries.append(entry)
            self._salvaged[entry] = is_doubtful
            found += not before.endswith((":", ",", "[")) or _looks_whole(before, value)
            lost, done = lost or is_doubtful, at
        return found, lost or done < line_end

    def _name_torn_tail(self) -> None:
        if not self.faults or not self._last_is_fragment:
            return
        fault = self.faults[-1]
        whole = (entry for entry in reversed(self.entries) if entry not in self._salvaged)
        last = next(whole, None)
        if fault.place is not None and (last is None or last.place < fault.place):
            fault.code, fault.problem = "truncated-line", "the last record is incomplete"
            fault.remedy, fault.loses_record = "removed the fragment", False

    def recognise(self, wanted: str | None) -> Format | None:
        everything = self.entries
        self.entries = [entry for entry in everything if not self._salvaged.get(entry)]
        format = super().recognise(wanted) if self.entries else None
        # A log or a page that quotes a message is no conversation, and must not be cut down to one.
        if format is None or (self._prose > len(self.entries) and not format.is_session_file):
            return None
        self.entries = [e for e in everything if not self._salvaged.get(e) or format.fits(e.value)]
        return format

    def render(self, entries: list[Entry]) -> bytes:
        spaced = exact.is_spaced(self._data)
        blanks = deque(self._blank_lines)
        lines = []
        for entry in entries:
            while blanks and blanks[0][0] < entry.place:
                lines.append(blanks.popleft()[1])
            line = entry.source or exact.dump(entry.value, spaced=spaced).encode()
            lines.append(line if line.endswith(b"\n") else line.rstrip(b"\r") + self._newline)
        return b"".join(lines + [line for _, line in blanks if line.endswith(b"\n")])


def _looks_whole(before: str, value: dict[str, object]) -> bool:
    """Whether an object that ends a torn line is a record of its own, and not a field."""
    is_field = before.endswith(('"message":', '"payload":'))
    return not is_field and not {"role", "parentUuid", "parentId", "payload"}.isdisjoint(value)


def _exactly(line: bytes, otherwise: object) -> object:
    try:
        return exact.decoder.decode(exact.decode(line))
    except exact.UNPARSEABLE:
        return otherwise
