"""A log or a diff as a table, for a notebook or for `print`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import islice
from typing import Any, Protocol

from gitstate._util.shell import UNPRINTABLE
from gitstate.core.checkpoint import Checkpoint

MAX_ROWS = 40
_CELL = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'
_MORE = "… and earlier ones. Give a ref to start there, or loop over it for all."


class Entry(Protocol):
    @property
    def checkpoint(self) -> Checkpoint: ...

    @property
    def description(self) -> str: ...

    @property
    def grep(self) -> Any: ...


def log_text(entries: Iterator[Entry]) -> str:
    rows, note = _log_rows(entries)
    rows = [list(map(_visible, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(filter(None, [*lines, note]))


def log_html(entries: Iterator[Entry]) -> str:
    return table(["", "Step", "Time (UTC)", "What happened"], *_log_rows(entries))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> str:
    """HTML, in which every text stays text."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag} {_CELL}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    shown = f"<table><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>"
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"{shown if body else ''}{f'<p>{_text(note)}</p>' if note else ''}</div>"
    )


def _log_rows(entries: Iterator[Entry]) -> tuple[list[list[str]], str]:
    rows = [
        [
            f"@{entry.checkpoint.number}",
            entry.checkpoint.step,
            f"{entry.checkpoint.time:%Y-%m-%d %H:%M:%S}",
            f"({entry.grep}) {entry.description}" if entry.grep else entry.description,
        ]
        for entry in islice(entries, MAX_ROWS + 1)
    ]
    return rows[:MAX_ROWS], _MORE if len(rows) > MAX_ROWS else "" if rows else "No checkpoints."


def _text(text: str) -> str:
    return escape(_visible(text))


def _visible(text: str) -> str:
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
