"""Each step's changes to files, as lines that are ready to show. Their size is bounded."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from gitstate._util.paths import format_path
from gitstate.history.align import align, gaps
from gitstate.history.files import FileChange, Side, diff_files, is_binary
from gitstate.history.steps import parent_of
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView
from gitstate.viewer.edits import common_start, lines_of

MAX_PAGE_BYTES = 8_000_000
"""Once the page has this much, a step only counts its files. Lines may take half of it."""
_MAX_FILES, _MAX_ROWS, _MAX_LINE_BYTES, _MAX_FILE_BYTES = 200, 300, 400, 1_000_000
_CONTEXT_LINES, _ROW_BYTES, _CARD_BYTES = 2, 12, 60
_LEFT_OUT = "left out of this page: `gitstate diff --full` has them"


class FileCards:
    """Ask for the newest steps first, since the room may run out."""

    def __init__(self) -> None:
        self._used = 0

    def of_step(self, view: ReadView, commit: Commit) -> dict[str, Any] | None:
        old, new = Side.of(view.objects, parent_of(view, commit)), Side.of(view.objects, commit)
        changes = diff_files(old, new)
        cards = [self._card(c) for c in changes[:_MAX_FILES] if self._used < MAX_PAGE_BYTES]
        return {"count": len(changes), "cards": cards} if changes else None

    def _card(self, change: FileChange) -> dict[str, Any]:
        path, notes, rows = format_path(change.path), "; ".join(change.notes()), []
        if change.is_edit:
            has_room = self._used < MAX_PAGE_BYTES // 2
            rows = _rows(change) if has_room else [("skip", f"Its lines are {_LEFT_OUT}")]
        self._used += _CARD_BYTES + len(path) + len(notes)
        self._used += sum(_ROW_BYTES + len(text) for _, text in rows)
        return {"op": change.op, "verb": change.verb, "path": path, "notes": notes, "rows": rows}


def _rows(change: FileChange) -> list[tuple[str, str]]:
    old, new = change.old or b"", change.new or b""
    if is_binary(old) or is_binary(new):
        return [("skip", f"binary, {len(old):,} → {len(new):,} bytes")]
    if max(len(old), len(new)) > _MAX_FILE_BYTES:
        return [("skip", f"The lines of so large a file are {_LEFT_OUT}")]
    rows = list(islice(_line_rows(lines_of(old), lines_of(new)), _MAX_ROWS + 1))
    if len(rows) > _MAX_ROWS:
        rows[-1] = ("skip", f"More lines are {_LEFT_OUT}")
    return rows


def _line_rows(old: list[bytes], new: list[bytes]) -> Iterator[tuple[str, str]]:
    hunks, shown = list(gaps(align(old, new), len(old), len(new))), 0
    for index, (removed, added) in enumerate(hunks):
        start = max(added.start - _CONTEXT_LINES, shown)
        if start > shown:
            yield "skip", f"line {start + 1:,}"
        yield from (("same", _text(line)) for line in new[start : added.start])
        olds, news = old[removed.start : removed.stop], new[added.start : added.stop]
        same = common_start(olds[0], news[0]) if len(olds) == len(news) == 1 else 0
        # A long line is shown from near its first difference.
        offset = same - _MAX_LINE_BYTES // 4 if same > _MAX_LINE_BYTES // 2 else 0
        yield from (("old", _text(line, offset)) for line in olds)
        yield from (("new", _text(line, offset)) for line in news)
        if olds and news and olds[-1].endswith(b"\n") != news[-1].endswith(b"\n"):
            which = "old" if news[-1].endswith(b"\n") else "new"
            yield "skip", f"The {which} text has no final newline"
        following = hunks[index + 1][1].start if index + 1 < len(hunks) else len(new)
        shown = min(added.stop + _CONTEXT_LINES, following)
        yield from (("same", _text(line)) for line in new[added.stop : shown])


def _text(line: bytes, offset: int = 0) -> str:
    rest = line.removesuffix(b"\n")[offset:]
    text = rest[:_MAX_LINE_BYTES].decode(errors="backslashreplace")
    return "…" * bool(offset) + text + "…" * (len(rest) > _MAX_LINE_BYTES)
