"""The difference between two texts: by lines, and by words within a line."""

import re
from collections.abc import Iterator
from itertools import islice

from gitstate.cli.output import paint, plural, safe, shorten
from gitstate.cli.values import cut_note, text_line
from gitstate.history.align import align, gaps
from gitstate.history.summary import gist_of_line

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_CONTEXT_LINES, _CONTEXT_CHARACTERS = 2, 40
_MAX_LINES, _MAX_LINES_PER_HUNK, _MAX_EDITS, _MAX_EDIT_LENGTH = 80, 15, 12, 200
# A shorter line is easier to read whole, once old and once new.
_LONG_LINE = 160


def text_diff(old: str, new: str, *, full: bool) -> Iterator[str]:
    if "\n" not in old and "\n" not in new:
        yield from _changed_line(old, new, full)
    else:
        yield from line_diff(old, new, full=full)


def line_diff(old: str, new: str, *, full: bool) -> Iterator[str]:
    lines = _hunks(_LINE.findall(old), _LINE.findall(new), full)
    yield from lines if full else islice(lines, _MAX_LINES)
    if next(lines, None) is not None:
        yield cut_note("more changed lines")


def _hunks(old: list[str], new: list[str], full: bool) -> Iterator[str]:
    hunks = list(gaps(align(old, new), len(old), len(new)))
    shown = -1
    for index, (removed, added) in enumerate(hunks):
        start = max(added.start - _CONTEXT_LINES, shown, 0)
        if start > shown:
            yield paint(f"@@ line {added.start + 1:,} @@", "cyan")
        yield from _marked(" ", None, new[start : added.start], full)
        olds, news = old[removed.start : removed.stop], new[added.start : added.stop]
        if len(olds) == len(news) and max(map(len, olds)) > _LONG_LINE:
            for before, after in zip(olds, news, strict=True):
                yield from _changed_line(before.removesuffix("\n"), after.removesuffix("\n"), full)
        else:
            yield from _marked("-", "red", olds, full)
            yield from _marked("+", "green", news, full)
        if olds and news and olds[-1].endswith("\n") != news[-1].endswith("\n"):
            which = "old" if news[-1].endswith("\n") else "new"
            yield paint(f"\\ the {which} text has no final newline", dim=True)
        following = hunks[index + 1][1].start if index + 1 < len(hunks) else len(new)
        shown = min(added.stop + _CONTEXT_LINES, following)
        yield from _marked(" ", None, new[added.stop : shown], full)


def _marked(mark: str, colour: str | None, lines: list[str], full: bool) -> Iterator[str]:
    for line in lines if full else lines[:_MAX_LINES_PER_HUNK]:
        text = _shown(line.removesuffix("\n"), is_context=colour is None, full=full)
        yield paint(f"{mark} {text}", colour, dim=colour is None)
    if not full and len(lines) > _MAX_LINES_PER_HUNK:
        yield f"{mark} " + cut_note(plural(len(lines) - _MAX_LINES_PER_HUNK, "more line"))


def _shown(line: str, *, is_context: bool, full: bool) -> str:
    if not full and len(line) > _LONG_LINE:
        # A session file's line starts with ids, and its text comes much later.
        if gist := gist_of_line(line):
            return safe(f"{line[:_CONTEXT_CHARACTERS]}… {gist}")
        if is_context:
            return text_line(shorten(line, _LONG_LINE), full=False)
    return text_line(line, full=full)


def _changed_line(old: str, new: str, full: bool) -> Iterator[str]:
    """A word diff in git's notation, or both lines if they have little in common."""
    olds, news = _WORD.findall(old), _WORD.findall(new)
    matches = align(olds, news)
    if 2 * sum(len(olds[i]) for i, _ in matches) < min(len(old), len(new)):
        yield paint(f"- {text_line(old, full=full)}", "red")
        yield paint(f"+ {text_line(new, full=full)}", "green")
        return
    # A space between two changed words is not worth a break.
    kept = set(matches)
    matches = [
        (i, j)
        for i, j in matches
        if not olds[i].isspace() or (i - 1, j - 1) in kept or (i + 1, j + 1) in kept
    ]
    edits = list(gaps(matches, len(olds), len(news)))
    text, position = "~ ", 0
    for removed, added in edits if full else edits[:_MAX_EDITS]:
        same = "".join(news[position : added.start])
        text += _elided(same, _CONTEXT_CHARACTERS * bool(position), _CONTEXT_CHARACTERS, full)
        if removed:
            text += paint(f"[-{_edit(olds[removed.start : removed.stop], full)}-]", "red")
        if added:
            text += paint(f"{{+{_edit(news[added.start : added.stop], full)}+}}", "green")
        position = added.stop
    if full or len(edits) <= _MAX_EDITS:
        yield text + _elided("".join(news[position:]), _CONTEXT_CHARACTERS, 0, full)
    else:
        yield f"{text} {cut_note(plural(len(edits) - _MAX_EDITS, 'more edit'))}"


def _edit(words: list[str], full: bool) -> str:
    return _elided("".join(words), _MAX_EDIT_LENGTH, _CONTEXT_CHARACTERS, full)


def _elided(text: str, head: int, tail: int, full: bool) -> str:
    if full or len(text) <= head + tail + _CONTEXT_CHARACTERS // 2:
        return safe(text)
    return safe(f"{text[:head]}…{text[len(text) - tail :]}")
