"""`gitstate compare`."""

import json
import os
from collections.abc import Iterator
from typing import Any

import click

from gitstate import Agent, Comparison, ToolCall
from gitstate.cli import output
from gitstate.cli.options import (
    check_page_file,
    command,
    complete_agent,
    full_option,
    ignore_order_option,
    json_option,
    open_store,
    page_option,
    tolerance_option,
)
from gitstate.cli.output import label, paint, plural, safe, shorten
from gitstate.cli.targets import open_run
from gitstate.encoding import to_json
from gitstate.history.compare import groups_of, verdict_of

_MAX_TEXT_LENGTH, _MAX_VALUE_LENGTH, _MAX_LINES_TOLD = 200, 80, 3


@command("compare")
@click.argument("good", shell_complete=complete_agent)
@click.argument("bad", shell_complete=complete_agent)
@click.option("--changed", metavar="LABEL", help="Only the pairs that differ in this label.")
@click.option(
    "--ignore",
    metavar="NAME",
    multiple=True,
    help="Leave out the arguments of this name, at any depth. May be repeated.",
)
@ignore_order_option
@tolerance_option
@page_option(
    "Also write a page with the runs side by side. - writes only that, to standard output."
)
@full_option
@json_option
def compare_command(
    good: str, bad: str, file: str | None, full: bool, as_json: bool, **options: Any
) -> None:
    """Show the first tool call in which two runs differ, and what each had just been told.

    GOOD and BAD are agents, session files or globs. Two globs are paired by what * matched, and
    the pairs are grouped by that call, most common first. It exits with 1 if no pair differs.

    \b
    Examples:
      gitstate compare monday tuesday
      gitstate compare 'trial0/*' 'trial1/*' --changed reward -o runs.html
    """
    sides = _side(good), _side(bad)
    check_page_file(file, as_json, *(side.name for side in sides if isinstance(side, Agent)))
    with output.progress("Comparing"):
        found = open_store().compare(*sides, **options)
    if file:
        _write_page(found, file)
    if as_json:
        output.say_json(list(map(_comparison_json, found)))
    elif file != "-":
        output.page(_lines(found, options["changed"], full))
    raise SystemExit(0 if any(each.first for each in found) else output.ANSWER_IS_NO)


def _side(name: str) -> Agent | str:
    is_glob = set(name) & set("*?[") and not os.path.isfile(name)
    return name if is_glob else open_run(name)


def _write_page(found: list[Comparison], file: str) -> None:
    from gitstate.viewer.comparison import build_comparison

    html = build_comparison(found).encode()
    if file == "-":
        output.say_bytes(html)
    else:
        output.write_file(file, html)
        output.note(f"Wrote {safe(file)} ({output.human_size(len(html))})")


def _lines(found: list[Comparison], changed: str | None, full: bool) -> Iterator[str]:
    if not found:
        yield f"No pair differs in {safe(changed or 'name')}."
    elif len(found) == 1:
        yield from _pair_lines(found[0], full)
    else:
        groups = [(plural(len(g), "pair"), safe(verdict_of(g[0])), g) for g in groups_of(found)]
        for count, verdict, _ in groups:
            yield f"{count:>9}  {verdict}"
        for count, verdict, group in groups:
            yield ""
            yield paint(f"{count}: {verdict}", bold=True)
            for each in group:
                yield from (f"  {line}" for line in _pair_lines(each, full))


def _pair_lines(found: Comparison, full: bool) -> Iterator[str]:
    names, first = f"{safe(found.good)} and {safe(found.bad)}", found.first
    if first is None:
        calls = f"the same {plural(found.shared, 'call')}" if found.shared else "no call"
        yield f"{names} make {calls}."
        return
    where = f", in {safe(', '.join(first.arguments))}" if first.arguments else ""
    yield f"{names} differ at call {found.shared + 1:,}{where}."
    for side, colour, call in (("good", "green", first.good), ("bad ", "red", first.bad)):
        yield f"  {paint(side, colour)}  {label(call.checkpoint)}"
        for line in call.told if full else call.told[-_MAX_LINES_TOLD:]:
            yield f"    told   {safe(line.role)}: {_brief(line.text, full)}"
        if call.said:
            yield f"    said   {_brief(call.said, full)}"
        yield f"    calls  {paint(_call_text(call, first.arguments, full), colour)}"


def _call_text(call: ToolCall, differing: tuple[str, ...], full: bool) -> str:
    """An argument that differs is never cut, since the difference may be at its end."""
    if call.tool is None:
        return "nothing more"
    if not isinstance(call.arguments, dict):
        return safe(f"{call.tool}({_written(call.arguments)})")
    arguments = []
    for name, value in call.arguments.items():
        text = _written(value)
        is_whole = full or str(name) in differing
        arguments.append(f"{name}={text if is_whole else shorten(text, _MAX_VALUE_LENGTH)}")
    return safe(f"{call.tool}({', '.join(arguments)})")


def _written(value: Any) -> str:
    return json.dumps(to_json(value), ensure_ascii=False)


def _brief(text: str, full: bool) -> str:
    return safe(text if full else shorten(" ".join(text.split()), _MAX_TEXT_LENGTH))


def _comparison_json(found: Comparison) -> dict[str, Any]:
    first = found.first and {
        "good": _call_json(found.first.good),
        "bad": _call_json(found.first.bad),
    }
    return {"good": found.good, "bad": found.bad, "shared": found.shared, "first": first}


def _call_json(call: ToolCall) -> dict[str, Any]:
    return {
        "tool": call.tool,
        "arguments": to_json(call.arguments),
        "checkpoint": output.checkpoint_json(call.checkpoint),
        "told": [line._asdict() for line in call.told],
        "said": call.said,
    }
