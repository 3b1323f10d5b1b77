"""Turns a call that no provider would accept, and its results, into text that loses nothing."""

from collections.abc import Iterator
from functools import partial

from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.model import Fault, Kind, Message, Part, Replay, Role, Stage
from gitstate.transcripts.values import as_text, items, quoted, value_at

_Placed = tuple[Message, Part]


def as_notes(
    format: Format, replay: Replay, calls: list[_Placed], code: str, problem: str
) -> Iterator[Fault]:
    groups = {part: [(message, part)] for message, part in calls}
    latest: dict[str, Part] = {}
    for message in replay.messages if calls else ():
        for part in message.parts:
            if part.kind in Kind.CALLS:
                latest[part.id or part.name] = part
            elif part.kind in Kind.RESULTS and (call := latest.get(part.id or part.name)):
                groups.get(call, []).append((message, part))
    for message, call in calls:
        label = call.id or call.name
        name, fix = f"call {quoted(label)}", partial(_rewrite, format, groups[call])
        remedy = f"turned {name} and any result into text"
        yield Fault(code, message.index, f"{name} {problem}", remedy, Stage.NOTES, fix, (label,))


def _rewrite(format: Format, group: list[_Placed]) -> None:
    for message, part in group:
        is_call = part.kind in Kind.CALLS
        content = part.block if is_call else value_at(part.block, format.output_path(part.block))
        # An image stays a block: as text it would fill the context window.
        blocks = items(content) if message.role == Role.USER else ()
        images = [b for b in blocks if isinstance(b, dict) and format.attachment(b)]
        content = [block for block in blocks if block not in images] if images else content
        note = f"[gitstate] A tool {'call' if is_call else 'result'}, as text: {as_text(content)}"
        message.replace(part, format.text_block(note, part.block))
        part.kind = Kind.CONTENT
        at = message.parts.index(part) + 1
        message.parts[at:at] = [Part(Kind.CONTENT, image) for image in images]
