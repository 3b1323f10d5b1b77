"""A file with one record on each line."""

import io
import re
from collections import deque

import orjson

from gitstate.transcripts.documents import exact, lenient_json
from gitstate.transcripts.documents.document import Document
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.model import Entry, Fault

_RECORD_START = re.compile(r'\{\s*"')
_PADDING = " \t\r\n\0\ufeff"
_MAX_ENDS_TRIED = 8


class JsonLines(Document):
    has_lines = True

    def __init__(self, data: bytes, keep_sources: bool) -> None:
        super().__init__()
        self._data = data
        self._blank_lines: list[tuple[int, bytes]] = []
        self._salvaged: dict[Entry, bool] = {}  # True where it may be the inside of a torn record
        self._non_json_lines = 0
        self._could_be_torn = False  # true of the last line that was not a record
        first_end = data.find(b"\n")
        self._newline = b"\r\n" if data[first_end - 1 : first_end + 1] == b"\r\n" else b"\n"
        entries, loads = self.entries, orjson.loads
        odd: list[bytes] = []  # the lines since the last plain record
        number = 0
        for number, line in enumerate(io.BytesIO(data), 1):
            try:
                value = loads(line)
            except orjson.JSONDecodeError:
                value = None
            if type(value) is not dict:
                odd.append(line)
                continue
            if odd:
                self._read_odd(odd, number - len(odd))
                odd = []
            if keep_sources:
                entries.append(Entry(_exactly(line, value), number, line, True))
            else:
                entries.append(Entry(value, number, None, True))
        self._read_odd(odd, number + 1 - len(odd))
        if not entries:
            self.unreadable = "it holds no complete record" if data.strip() else "it is empty"

    def _read_odd(self, lines: list[bytes], first_number: int) -> None:
        at = 0
        while at < len(lines):
            taken = self._read_leniently(lines, at, first_number + at)
            if not taken:
                self._read_slowly(lines[at], first_number + at)
            at += taken or 1

    def _read_leniently(self, lines: list[bytes], start: int, number: int) -> int:
        """Reads a complete record that has syntax errors. Returns how many lines it covers."""
        if not lines[start].startswith(b"{"):
            return 0
        tried = 0
        for end in range(start, len(lines)):
            if tried == _MAX_ENDS_TRIED or (end > start and lines[end].startswith(b"{")):
                break
            if not lines[end].rstrip().endswith(b"}"):
                continue
            tried += 1
            written = b"".join(lines[start : end + 1]).rstrip()
            source = exact.encode(lenient_json.corrected(exact.decode(written)))
            # Line ends that remain are between tokens, where they mean nothing.
            source = source.replace(b"\r", b"").replace(b"\n", b"")
            if source != written and isinstance(value := _exactly(source, None), dict):
                self.entries.append(Entry(value, number, source + self._newline))
                problem = "the record is whole, but is not one line of valid JSON"
                self.faults.append(Fault("corrupt-line", number, problem, lenient_json.REMEDY))
                self._could_be_torn = False
                return end + 1 - start
        return 0

    def _read_slowly(self, line: bytes, number: int) -> None:
        if not line.strip():
            self._blank_lines.append((number, line))
            return
        source = exact.decode(line)
        if isinstance(value := _exactly(line, None), dict):
            self.entries.append(Entry(value, number, line))
            return
        before = len(self.entries)
        fault = Fault("corrupt-line", number, "the line is not one JSON record", "removed the line")
        fault.loses_record = self._salvage(source, number)
        salvaged = (e.source or b"" for e in self.entries[before:] if not self._salvaged[e])
        fault.removes = max(0, len(line.rstrip()) - sum(len(each.rstrip()) for each in salvaged))
        self.faults.append(fault)
        self._non_json_lines += len(self.entries) == before and not source.startswith(("{", "\0"))
        self._could_be_torn = source.startswith("{") or not source.endswith("\n")

    def _salvage(self, source: str, number: int) -> bool:
        """Takes the complete objects from a line, and says whether it held anything else."""
        done = at = 0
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
            is_inside = before.endswith((":", ",", "[")) and at < line_end
            # A LangChain message's body would pass for a message in the flat form.
            if is_inside or (before.endswith(('"data":', '"kwargs":')) and "content" in value):
                continue
            is_doubtful = bool(before.strip(_PADDING)) and not before.endswith("\0")
            entry = Entry(value, number, exact.encode(source[start:at]) + self._newline)
            self.entries.append(entry)
            self._salvaged[entry] = is_doubtful
            lost, done = lost or is_doubtful, at
        return lost or done < line_end

    def _describe_damage(self) -> None:
        kept = {entry.index for entry in self.entries if entry in self._salvaged}
        for fault in self.faults:
            if fault.index in kept:
                fault.remedy = "kept only the line's complete records"
        last = self.faults[-1]
        if self._could_be_torn and self.entries[-1].index < (last.index or 0):
            last.code, last.problem = "truncated-line", "the last record is incomplete"
            last.remedy, last.loses_record = "removed the fragment", False

    def recognise(self, wanted: str | None = None) -> Format | None:
        everything = self.entries
        self.entries = [entry for entry in everything if not self._salvaged.get(entry)]
        format = super().recognise(wanted) if self.entries else None
        # A log or a page that quotes a message is not a conversation, and must not be cut to one.
        if format is None or self._non_json_lines > len(self.entries):
            return None
        self.entries = [e for e in everything if not self._salvaged.get(e) or format.fits(e.value)]
        if self.faults:
            self._describe_damage()
        return format

    def render(self, entries: list[Entry]) -> bytes:
        spaced = exact.is_spaced(self._data)
        blanks = deque(self._blank_lines)
        lines = []
        for entry in entries:
            while blanks and blanks[0][0] < entry.index:
                lines.append(blanks.popleft()[1])
            line = entry.source or exact.dump(entry.value, spaced=spaced).encode()
            lines.append(line if line.endswith(b"\n") else line.rstrip(b"\r") + self._newline)
        return b"".join(lines + [line for _, line in blanks if line.endswith(b"\n")])


def _exactly(line: bytes, otherwise: object) -> object:
    try:
        return exact.decoder.decode(exact.decode(line))
    except exact.UNPARSEABLE:
        return otherwise
