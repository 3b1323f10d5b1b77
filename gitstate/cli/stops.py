"""An error or a question, as lines for a terminal or as JSON."""

from collections.abc import Iterator
from typing import Any

from gitstate.cli.output import paint, safe
from gitstate.cli.values import LINE_WIDTH, text_lines
from gitstate.core.stops import ENCRYPTED, Stop
from gitstate.encoding import to_json

STOP_COLOURS = {"error": "red", "waiting": "yellow"}


def stop_json(stop: Stop) -> dict[str, Any]:
    fields = {"kind": stop.kind, "text": stop.text, "node": stop.node, "subgraph": stop.subgraph}
    return fields | {"value": to_json(stop.value)}


def stop_lines(stop: Stop, *, full: bool) -> Iterator[str]:
    heading = paint(f"! {safe(stop.heading)}:", STOP_COLOURS[stop.kind], bold=True)
    if len(text := stop.text or ENCRYPTED) <= LINE_WIDTH and "\n" not in text:
        yield f"{heading} {safe(text)}"
    else:
        yield heading
        yield from (f"    {line}" for line in text_lines(text, full=full))
