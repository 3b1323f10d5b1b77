"""Pairs of runs side by side, as one HTML page with no script."""

import hashlib
import html
import json
import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

from gitstate.encoding import to_json
from gitstate.history.compare import Comparison, groups_of, verdict_of
from gitstate.history.compare_calls import Line, ToolCall

_MAX_UNFOLDED_LENGTH, _PREVIEW_LENGTH = 400, 160
_UNUSUAL = re.compile(r"[^\t\n -~]")


def build_comparison(comparisons: Sequence[Comparison]) -> str:
    """The page's HTML, in ASCII."""
    web = files("gitstate.viewer") / "web"
    style = "".join((web / name).read_text("utf-8") for name in ("theme.css", "comparison.css"))
    style = re.sub(r"[^\0-\x7f]", lambda found: f"\\{ord(found[0]):x} ", style)
    digest = b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; base-uri 'none'"
    differing = sum(each.first is not None for each in comparisons)
    title = f"Tool calls differ in {differing:,} of {_pairs(len(comparisons))}"
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style>',
        f"<main><h1>{title}</h1>",
    ]
    for group in groups_of(comparisons):
        page.append(f"<h2>{_pairs(len(group))}: {_text(verdict_of(group[0]))}</h2>")
        for each in group:
            page += _pair(each, is_open=each is comparisons[0])
    return "\n".join([*page, "</main></html>\n"]).encode("ascii", "xmlcharrefreplace").decode()


def _pair(comparison: Comparison, is_open: bool) -> Iterator[str]:
    good, bad, first = _text(comparison.good), _text(comparison.bad), comparison.first
    names = _text(", ".join(first.arguments)) if first else ""
    yield (
        f'<details class="pair"{" open" * is_open}><summary><bdi>{good}</bdi> against '
        f'<bdi>{bad}</bdi> <span class="hint">{names}</span></summary>'
        f'<div class="row sides"><div>Good: <bdi>{good}</bdi></div>'
        f"<div>Bad: <bdi>{bad}</bdi></div></div>"
    )
    rows, shown = [], set[int]()
    for row in comparison.rows:
        cells = (
            _cell(row.good, row.arguments, first.good if first else None, shown),
            _cell(row.bad, row.arguments, first.bad if first else None, shown),
        )
        rows.append(f'<div class="row{"" if row.same else " differs"}">{"".join(cells)}</div>')
    if first and comparison.shared:
        calls = "1 call agrees" if comparison.shared == 1 else f"{comparison.shared:,} calls agree"
        yield f'<details class="shared"><summary>{calls}</summary>'
        yield from rows[: comparison.shared]
        yield "</details>"
        del rows[: comparison.shared]
    yield from rows
    yield "</details>"


def _cell(
    call: ToolCall | None, differing: Sequence[str], first: ToolCall | None, shown: set[int]
) -> str:
    """A call after what led to it. Its `differing` arguments are marked."""
    if call is None:
        return '<div class="side"></div>'
    # Parallel calls have the same lines, which are shown once.
    lines = () if id(call.lines) in shown and call is not first else call.lines
    shown.add(id(call.lines))
    arguments = "".join(
        f"<pre{' class=changed' if name in differing else ''}>"
        f'<span class="label">{_text(name)}</span> {_text(value)}</pre>'
        for name, value in _arguments(call).items()
    )
    name = "No further call" if call.tool is None else _text(call.tool)
    flag = '<p class="flag">First difference</p>' if call is first else ""
    return (
        f'<div class="side">{"".join(map(_line, lines))}'
        f'<div class="call{" first" * (call is first)}">{flag}<strong>{name}</strong> '
        f'<span class="number">@{call.checkpoint.number}</span>{arguments}</div></div>'
    )


def _arguments(call: ToolCall) -> dict[str, str]:
    given: Any = call.arguments
    named = given if isinstance(given, dict) else {} if given is None else {"": given}
    return {str(k): json.dumps(to_json(v), ensure_ascii=False) for k, v in named.items()}


def _line(line: Line) -> str:
    role = f'<span class="label">{_text(line.role)}</span>'
    whole = f'<p dir="auto">{_text(line.text)}</p>'
    if len(line.text) <= _MAX_UNFOLDED_LENGTH:
        return f'<div class="line">{role}{whole}</div>'
    start = f'<span class="start" dir="auto">{_text(line.text[:_PREVIEW_LENGTH])}…</span>'
    return f'<details class="line"><summary>{role}{start}</summary>{whole}</details>'


def _text(text: str) -> str:
    """Escapes markup, and spells out the characters that would not be seen."""

    def spelled(found: re.Match[str]) -> str:
        if found[0].isprintable():
            return found[0]
        return f'<span class="unseen">{ascii(found[0])[1:-1]}</span>'

    return _UNUSUAL.sub(spelled, html.escape(text))


def _pairs(count: int) -> str:
    return f"{count:,} pair{'s' * (count != 1)}"
