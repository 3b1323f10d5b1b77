"""Changes to files, as lines for a terminal or as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from gitstate._util.paths import format_path
from gitstate.cli.output import human_size, paint, plural, safe
from gitstate.cli.text_diff import line_diff
from gitstate.cli.values import as_text, cut_note
from gitstate.encoding import to_json
from gitstate.history.files import FileChange, is_binary
from gitstate.workdir.trees import LINK, File

_MARKS = {
    "added": ("+", "green"),
    "removed": ("-", "red"),
    "changed": ("~", "yellow"),
    "renamed": (">", "cyan"),
    "skipped": ("!", "magenta"),
}
_MAX_BYTES, _MAX_FILES_READ = 1_000_000, 50


def file_json(change: FileChange, full: bool) -> dict[str, Any]:
    old, new = change.old, change.new
    sides = {"old": _side_json(change.before, old), "new": _side_json(change.after, new)}
    return {
        "old": content_json(old, full),
        "new": content_json(new, full),
        "file": {**sides, "skipped": change.skipped},
    }


def content_json(content: Any, full: bool) -> Any:
    """Text as a string, and other bytes in their stored form. Null if large, unless `full`."""
    if not isinstance(content, bytes):
        return to_json(content)
    if not full and len(content) > _MAX_BYTES:
        return None
    text = content.decode(errors="replace")
    return to_json(content) if is_binary(content) or text.encode() != content else text


def file_lines(changes: Sequence[FileChange], *, full: bool) -> Iterator[str]:
    edits = 0
    for change in changes:
        yield heading(change)
        edits += change.is_edit
        if change.is_edit and (full or edits <= _MAX_FILES_READ):
            yield from (f"    {line}" for line in _content_lines(change, full))
    if not full and edits > _MAX_FILES_READ:
        yield cut_note(f"the lines of {plural(edits - _MAX_FILES_READ, 'more file')}")


def heading(change: FileChange) -> str:
    (mark, colour), notes = _MARKS[change.verb], safe("; ".join(change.notes()))
    named = paint(f"{mark} {format_path(change.path)}", colour, bold=True)
    return f"{named}  ({notes})" if notes else named


def _content_lines(change: FileChange, full: bool) -> Iterator[str]:
    old, new = change.old, change.new
    present = [content for content in (old, new) if content is not None]
    sizes = " → ".join(human_size(len(content)) for content in present)
    if any(map(is_binary, present)):
        yield f"binary, {sizes}"
    elif all(file.mode == LINK for file in (change.before, change.after) if file):
        yield "to " + " → ".join(safe(as_text(target)) for target in present)
    elif not any(present):
        yield "empty"
    elif not full and max(map(len, present)) > _MAX_BYTES:
        yield cut_note(f"text, {sizes}")
    else:
        yield from line_diff(as_text(old or b""), as_text(new or b""), full=full)


def _side_json(file: File | None, content: bytes | None) -> dict[str, Any] | None:
    if file is None or content is None:
        return None
    mode = file.mode.decode()
    return {"mode": mode, "id": file.id.hex(), "size": len(content), "binary": is_binary(content)}
