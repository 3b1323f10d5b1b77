"""Turns a call that no provider would accept, and its results, into text that loses nothing."""

from collections.abc import Container, Iterator
from functools import partial

from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.model import Fault, Kind, Message, Part, Replay, Role, Stage
from gitstate.transcripts.values import as_text, fields, items, quoted, text, value_at

IN_USER_MESSAGE = "is in a user message, where no provider takes it"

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


def calls_among_words(format: Format, replay: Replay, types: Container[str]) -> Iterator[Fault]:
    """Finds blocks of these types in user messages, for a format that reads those as one part."""
    for message in replay.messages:
        if message.role != Role.USER:
            continue
        # The message may be inside a wrapper.
        body = format.body(message.value)
        wrapper = (key for key, inner in fields(message.value).items() if inner is body)
        path = (*wrapper, format.content_key)
        for n, block in enumerate(items(value_at(message.value, path))):
            if text(fields(block).get("type")) in types:
                note = format.text_block(_note("call", block), block)
                problem, remedy = f"a call {IN_USER_MESSAGE}", "turned the call into text"
                fix = partial(message.set, (*path, n), note)
                yield Fault("misplaced-call", message.index, problem, remedy, Stage.NOTES, fix)


def _note(kind: str, content: object) -> str:
    return f"[gitstate] A tool {kind}, as text: {as_text(content)}"


def _rewrite(format: Format, group: list[_Placed]) -> None:
    for message, part in group:
        is_call = part.kind in Kind.CALLS
        content = part.block if is_call else value_at(part.block, format.output_path(part.block))
        # An image stays a block: as text it would fill the context window.
        blocks = items(content) if message.role == Role.USER else ()
        images = [b for b in blocks if isinstance(b, dict) and format.attachment(b)]
        content = [block for block in blocks if block not in images] if images else content
        note = _note("call" if is_call else "result", content)
        message.replace(part, format.text_block(note, part.block))
        part.kind = Kind.CONTENT
        at = message.parts.index(part) + 1
        message.parts[at:at] = [Part(Kind.CONTENT, image) for image in images]
