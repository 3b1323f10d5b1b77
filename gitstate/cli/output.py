"""What commands print. Results go to standard output, and everything else to standard error."""

import json
import logging
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import click

from gitstate._util.files import write_atomically
from gitstate.cli import COULD_NOT
from gitstate.errors import InvalidInputError

if TYPE_CHECKING:
    from gitstate import Agent, Checkpoint

# Control characters, lone surrogates, line separators, and marks that reorder what is shown.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_QUIET_SECONDS, _REDRAW_SECONDS = 0.4, 0.1


def safe(text: str, *, multiline: bool = False) -> str:
    """Stored or user-given text, made harmless for a terminal."""
    kept = "\n\t" if multiline else ""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text)


def paint(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    return click.style(text, fg=colour, bold=bold or None, dim=dim or None)


def say(text: str = "") -> None:
    _write(sys.stdout, text)


def note(text: str) -> None:
    _write(sys.stderr, text)


def fail(message: str, status: int = COULD_NOT) -> NoReturn:
    note(f"{paint('Error:', 'red')} {safe(message, multiline=True)}")
    sys.exit(status)


def say_bytes(data: bytes) -> None:
    """For a pipe or a file, and for text that is already safe on a terminal."""
    sys.stdout.flush()
    rest = memoryview(data)
    while rest:  # Unbuffered output may take only a part.
        rest = rest[sys.stdout.buffer.write(rest) :]


def write_file(path: str, data: bytes) -> None:
    """Replaces a file whole or not at all, keeping its mode. A pipe or a device is written to."""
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
    """The library only logs them."""

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(f"{paint('Warning:', 'yellow')} {safe(record.getMessage(), multiline=True)}")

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


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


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


def command_line(*words: str | int) -> str:
    """A gitstate command to paste into a shell, for the store that is in use."""
    context = click.get_current_context(silent=True)
    chosen = context.meta.get("gitstate.dir") if context else None
    store = ("--dir", chosen) if chosen else ()
    return " ".join(_quoted(str(word)) for word in ("gitstate", *store, *words))


def agent_command(verb: str, name: str, *arguments: str, flags: Iterable[str] = ()) -> str:
    """`command_line` for an agent, whose name may look like an option."""
    if name.startswith("-"):
        return command_line(verb, *flags, "--", name, *arguments)
    return command_line(verb, name, *arguments, *flags)


def ref_of(agent: "Agent", checkpoint: "Checkpoint") -> str:
    """Its number, unless a step's name or another line's checkpoint would answer to that."""
    number = f"@{checkpoint.number}"
    return number if agent.checkpoint(number).commit == checkpoint.commit else checkpoint.commit


def confirm(question: str, *, yes: bool) -> None:
    """Asks before data is destroyed, if there is a person to ask."""
    if not yes and has_keyboard() and not click.confirm(question, err=True):
        raise InvalidInputError("Nothing was changed. To go ahead unasked, pass --yes.")


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """On a terminal, shows that long work goes on. Gives a function that says how far it is."""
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


def _quoted(word: str) -> str:
    if not _UNSAFE.search(word):
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape" if _is_from_bytes(word) else "surrogatepass")
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in "\\'" else None for byte in data)
    return "$'" + "".join(c or f"\\x{byte:02x}" for c, byte in zip(plain, data, strict=True)) + "'"


def _is_from_bytes(word: str) -> bool:
    return not re.search("[\ud800-\udc7f\udd00-\udfff]", word)


def _has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    printable = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(printable, file=stream, color=_has_colour(stream))
