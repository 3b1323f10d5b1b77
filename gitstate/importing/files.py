"""Reads users' JSON files in any common encoding. Every error gives a line and column."""

import io
import json
import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gitstate._util import shell
from gitstate.encoding.limits import MAX_DEPTH, MAX_SIZE
from gitstate.errors import GitStateError, InvalidInputError

# Reading an integer takes time that grows with the square of its length.
_MAX_DIGITS = 4000
_CHUNK = 1 << 20
# Joining files leaves byte-order marks between records, and old Windows tools end on Ctrl-Z.
_GAP = re.compile(r"[ \t\r\n\ufeff]*(?:\x1a\Z)?")
_LINE_END = re.compile(r"\r\n?|\n")
_TOKEN = re.compile(r'"(?:[^"\\]+|\\.)*+"|[\[\]{}]|[-+.\deE]+', re.DOTALL)
_STRAY_CHARACTERS = {
    "'": "JSON needs double quotes; from Python, write it with json.dump",
    "`": "this is a Markdown code fence, which is no part of JSON",
    "/": "JSON has no comments",
    "#": "JSON has no comments",
    "\u201c": "this is a curly quote, and JSON needs straight ones",
    "\xa0": "this is a no-break space",
    "\0": "this is a NUL byte, as a crash may leave",
}


class UnreadableError(InvalidInputError):
    """The text goes wrong at a known place."""


class _UnreadableNumber(Exception):
    """Its arguments are the digits and the reason."""


def _read_int(digits: str) -> int:
    if len(digits.lstrip("-")) > _MAX_DIGITS:
        raise _UnreadableNumber(digits, f"this integer has more than {_MAX_DIGITS:,} digits")
    return int(digits)


def _read_float(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise _UnreadableNumber(digits, "this number is too large for a float")
    return number


# orjson rounds long integers, and refuses NaN and lone surrogates.
_decoder = json.JSONDecoder(parse_int=_read_int, parse_float=_read_float)


@dataclass(frozen=True)
class JsonText:
    """A file's text, and its name for error messages."""

    text: str
    name: str

    def value(self) -> Any:
        """The one value that it holds."""
        value, end = self._value_at(self._first())
        if end < len(self.text):
            next_step = "Give one JSON value; `gitstate import` takes JSON Lines."
            raise self._invalid(end, "more follows the first value", next_step)
        return value

    def values(self) -> list[Any]:
        """Every value, whether it takes one line or several."""
        found, position = [], self._first()
        while position < len(self.text):
            value, position = self._value_at(position)
            found.append(value)
        return found

    def _first(self) -> int:
        start = self._after_gap(0)
        if start == len(self.text):
            raise InvalidInputError(f"There is nothing in {self.name}. Give it some JSON.")
        return start

    def _after_gap(self, position: int) -> int:
        gap = _GAP.match(self.text, position)
        return gap.end() if gap else position

    def _value_at(self, start: int) -> tuple[Any, int]:
        try:
            value, end = _decoder.raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            raise self._syntax_error(start, error) from None
        except _UnreadableNumber as error:
            digits, reason = error.args
            tokens = _TOKEN.finditer(self.text, start)
            offset = next((token.start() for token in tokens if token[0] == digits), start)
            raise self._invalid(offset, reason, "Put it in quotes.") from None
        except RecursionError:
            reason = f"the value is nested more than {MAX_DEPTH} levels deep"
            raise self._invalid(start, reason, "Flatten it.") from None
        return value, self._after_gap(end)

    def _syntax_error(self, start: int, error: json.JSONDecodeError) -> InvalidInputError:
        text, offset = self.text, error.pos
        next_step = "Correct it and try again."
        if error.msg.startswith("Unterminated") or self._after_gap(offset) == len(text):
            reason, offset = "it ends in the middle of a value", len(text.rstrip())
            next_step = "If it is still being written, try again; otherwise complete or remove it."
        elif text[offset] in "]}" and text[start:offset].rstrip().endswith(","):
            reason = "JSON allows no comma before a closing bracket"
        elif text[offset] in "\r\n":
            reason = "the line ends inside a string"
        else:
            said = error.msg.removesuffix(" at")
            reason = _STRAY_CHARACTERS.get(text[offset]) or said[0].lower() + said[1:]
        # A record that was cut short is noticed only on a later line.
        first_line = _line_and_column(text, start)[0]
        if start != self._first() and first_line != _line_and_column(text, offset)[0]:
            reason += f", in the record that starts on line {first_line}"
        return self._invalid(offset, reason, next_step)

    def _invalid(self, position: int, reason: str, next_step: str) -> InvalidInputError:
        line, column = _line_and_column(self.text, position)
        return UnreadableError(
            f"Can't read the JSON in {self.name} at line {line}, column {column}: {reason}. "
            + next_step
        )


def read_file(path: str | os.PathLike[str]) -> JsonText:
    name = os.fspath(path)
    if os.path.isdir(name):
        raise InvalidInputError(f"{name} is a folder. Give a JSON file.")
    try:
        with open(name, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_SIZE:
                raise _too_large(name)
            return read_stream(file, name)
    except InvalidInputError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidInputError(f"Can't read {name!r}: {reason}. Check the path.") from error


def repair_advice(path: str | os.PathLike[str]) -> str:
    """How to mend the file, if it is a conversation that a repair would make readable."""
    from gitstate.transcripts import repair_bytes

    with suppress(GitStateError, OSError):
        if os.path.isfile(path):  # A pipe can't be read twice.
            repair = repair_bytes(Path(path).read_bytes())
            read_stream(io.BytesIO(repair.data), "").values()
            command = shell.join("gitstate", "repair", os.path.abspath(path))
            return f"\nA repair mends it, and can be undone. Import it after: {command}"
    return ""


def read_stream(stream: BinaryIO, name: str) -> JsonText:
    data = bytearray()
    while chunk := stream.read(_CHUNK):
        data += chunk
        if len(data) > MAX_SIZE:
            raise _too_large(name)
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd")):
        raise InvalidInputError(f"The data in {name} is compressed. Unpack it first.")
    encoding = json.detect_encoding(data)
    try:
        return JsonText(data.decode(encoding, "surrogatepass").lstrip("\ufeff"), name)
    except UnicodeDecodeError as error:
        # The offset counts from the start of `error.object`, which may lack the mark.
        before = error.object[: error.start].decode(encoding, "replace")
        line, column = _line_and_column(before, len(before))
        byte, expected = error.object[error.start], encoding.upper().removesuffix("-SIG")
        raise UnreadableError(
            f"Can't read {name} at line {line}, column {column}: the byte 0x{byte:02x} is not "
            f"valid {expected}. Save the file as UTF-8."
        ) from None


def _line_and_column(text: str, position: int) -> tuple[int, int]:
    line, line_start = 1, 0
    for end in _LINE_END.finditer(text, 0, position):
        line, line_start = line + 1, end.end()
    return line, position - line_start + 1


def _too_large(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"There is more than {MAX_SIZE >> 30} GiB in {name}, which is the limit for one state. "
        "Split it, or keep bulk data in files and store their paths."
    )
