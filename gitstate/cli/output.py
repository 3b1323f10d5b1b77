"""What commands print. Results go to standard output, and everything else to standard error."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TextIO

import click

from gitstate._util.files import write_atomically
from gitstate._util.shell import UNPRINTABLE
from gitstate._util.urls import masked
from gitstate.errors import InvalidInputError

if TYPE_CHECKING:
    from gitstate import Checkpoint

ANSWER_IS_NO, COULD_NOT, INTERRUPTED, CLOSED_PIPE = 1, 3, 130, 141

_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_QUIET_SECONDS, _REDRAW_SECONDS = 0.4, 0.1


def safe(text: str, *, multiline: bool = False) -> str:
    """Escapes the characters of stored or user-given text that a terminal would act on."""
    kept = "\n\t" if multiline else ""
    return UNPRINTABLE.sub(
        lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text
    )


def paint(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    return click.style(text, fg=colour, bold=bold or None, dim=dim or None)


def say(text: str = "") -> None:
    """Prints a line of the result, to standard output."""
    _write(sys.stdout, text)


def note(text: str) -> None:
    """Prints a line that is not part of the result, to standard error."""
    _write(sys.stderr, text)


def warn(message: str) -> None:
    note(f"{paint('Warning:', 'yellow')} {safe(message, multiline=True)}")


def note_error(error: object) -> None:
    note(f"{paint('Error:', 'red')} {safe(masked(str(error)), multiline=True)}")


def say_bytes(data: bytes) -> None:
    """Writes to standard output with no escaping: for a pipe, a file or text that is safe."""
    sys.stdout.flush()
    rest = memoryview(data)
    while rest:  # Unbuffered output may take only a part.
        rest = rest[sys.stdout.buffer.write(rest) :]


def write_file(path: str, data: bytes) -> None:
    """Replaces a file atomically, keeping its mode. A pipe or a device is simply written to."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:
            stream.write(data)
        return
    try:
        write_atomically(os.path.realpath(path), data)
    except OSError as error:  # Name the user's file, not the temporary one.
        raise OSError(error.errno, error.strerror, path) from error


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Prints the warnings that the library logs."""
    import logging

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warn(record.getMessage())

    logger, handler = logging.getLogger("gitstate"), Notes(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def has_keyboard() -> bool:
    """Whether there is a person to ask."""
    return sys.stdin is not None and sys.stdin.isatty()


def page(lines: Iterable[str]) -> None:
    """Prints a result, through the user's pager if it is longer than their terminal."""
    import shutil

    lines = iter(lines)
    if sys.stdout.isatty() and has_keyboard():
        height = shutil.get_terminal_size().lines
        start = list(islice(lines, height))
        lines = chain(start, lines)
        if sum(line.count("\n") + 1 for line in start) >= height:
            os.environ.setdefault("LESS", "FRX")
            click.echo_via_pager((line + "\n" for line in lines), color=_has_colour(sys.stdout))
            return
    for line in lines:
        say(line)


def json_text(data: Any, *, indent: int | None = 2, allow_nan: bool = False) -> str:
    """Strict JSON, safe on a terminal. Stored values must have been through `encoding.to_json`."""
    text = json.dumps(data, indent=indent, ensure_ascii=False, allow_nan=allow_nan)
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say_json(data: Any, *, indent: int | None = 2) -> None:
    say_bytes(json_text(data, indent=indent).encode() + b"\n")


def checkpoint_json(checkpoint: "Checkpoint | None") -> dict[str, Any] | None:
    from gitstate.core.checkpoint import checkpoint_fields

    return checkpoint_fields(checkpoint) if checkpoint else None


def label(checkpoint: "Checkpoint") -> str:
    """`@12 plan`, as checkpoints are named in sentences."""
    return f"{paint(f'@{checkpoint.number}', 'yellow')} {safe(shorten(checkpoint.step, 80))}"


def shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def human_size(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def human_time(moment: datetime) -> str:
    try:
        moment = moment.astimezone()
    except (OverflowError, ValueError, OSError):
        return moment.isoformat(" ", "seconds")
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def confirm(question: str, *, yes: bool) -> None:
    """Asks before data is destroyed, if there is a person to ask."""
    if not yes and has_keyboard() and not click.confirm(question, err=True):
        raise InvalidInputError("Nothing was changed. To go ahead unasked, pass --yes.")


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Shows a status line on a terminal during slow work. Yields a function to add detail."""
    if not sys.stderr.isatty():
        yield lambda detail: None
        return
    import threading

    done, details, started = threading.Event(), [""], time.monotonic()

    def draw() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        while not done.wait(_REDRAW_SECONDS):
            text = safe(f"{title} {details[0]}".strip())
            sys.stderr.write(f"\r{shorten(text, 66)} ({time.monotonic() - started:.0f} s)\x1b[K")
            sys.stderr.flush()
        sys.stderr.write("\r\x1b[K")
        sys.stderr.flush()

    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield lambda detail: details.__setitem__(0, detail)
    finally:
        done.set()
        drawer.join()


def _has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    printable = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(printable, file=stream, color=_has_colour(stream))
