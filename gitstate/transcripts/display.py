"""One record of a conversation, in any format, as JSON data for a person to read."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gitstate.transcripts import formats
from gitstate.transcripts.formats import VOCABULARY, hosts
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.formats.langchain import MIRRORED_CALLS, PROVIDER_FIELDS, is_shorthand
from gitstate.transcripts.messages import MessageInfo, ToolBlock, read_tool_block
from gitstate.transcripts.model import Kind
from gitstate.transcripts.values import Fields, fields, first_value, items, text

Shown = dict[str, Any]

NOT_JSON = (TypeError, ValueError, RecursionError)
"""A state may hold what no provider could be sent. The other records must still be shown."""

_EVENT_ROLES = dict(VOCABULARY.events)
_MAX_UNREADABLE_LENGTH = 2000


class ShownCall(Shown):
    """A call's part. It also has the arguments as values, which its JSON leaves out."""

    arguments: Any


def show_record(value: Any) -> Shown:
    """`role` and `parts` for a message; `label` for a host's own record."""
    try:
        return _show(value)
    except NOT_JSON:
        return {"role": "unreadable", "parts": [{"kind": "data", "text": _written(value)}]}


def _show(value: Any) -> Shown:
    record = fields(value)
    if plain := formats.translated(record):
        return _plain(plain)
    format = formats.recognise([value])
    if format and format.is_session_file:
        value = format.message_in(record)
        if not fields(value):
            return _host_record(record)
    elif format is None and "role" not in record and not isinstance(value, str):
        return _host_record(record) if record else {"label": _written(value)[:80]}
    if isinstance(value, str) or is_shorthand(value):
        role = formats.named("langchain").read(value).role
        content = value if isinstance(value, str) else value[1]
        return {"role": role, "parts": list(_content(content))}
    return _message(format or formats.named("openai-chat"), value)


def show_unreadable(line: bytes) -> Shown:
    if not line.strip():
        return {"label": "blank line"}
    words = line[:_MAX_UNREADABLE_LENGTH].decode("utf-8", "backslashreplace")
    return {"role": "unreadable", "parts": [{"kind": "data", "text": words}]}


def _host_record(record: Fields) -> Shown:
    kind, content = hosts.event_of(record)
    if kind not in _EVENT_ROLES:
        return {"label": kind}
    return {"role": _EVENT_ROLES[kind], "parts": list(_content(content))}


def _plain(message: Fields) -> Shown:
    if "content" not in message:
        return {"label": text(message["type"]) or "record"}
    parts: list[Shown] = []
    for block in message["content"]:
        tool = read_tool_block(fields(block))
        if tool.type in ("tool-call", "tool-result"):
            parts.append((_call if tool.type == "tool-call" else _result)(tool, tool.id))
        else:
            parts += _content(block)
    stopped = {"stopped": message["stopped"]} if text(message.get("stopped")) else {}
    return {"role": MessageInfo(message).role, "parts": parts, **stopped}


def _message(format: Format, value: Any) -> Shown:
    message, body = format.read(value), _unwrapped(format, value)
    outside = format.content_outside_parts(message, body)
    is_result = any(part.kind == Kind.RESULT for part in message.parts)
    parts = [] if is_result else list(_blocks(outside))
    for part in message.parts:
        if part.kind in Kind.CALLS:
            parts.append(_call(read_tool_block(_unwrapped(format, part.block)), part.id))
        elif part.kind in Kind.RESULTS:
            parts.append(_result(read_tool_block(_unwrapped(format, part.block)), part.id))
        elif part.block is value and "content" in body:
            parts += _blocks(body["content"]) if outside is None else ()
        elif outside is None or part.block is value:
            parts += _blocks(part.block)
    if not parts and body.get("type") == Kind.REASONING:
        parts += _content(value)
    if not parts:  # A framework may keep a refusal among the provider's own fields.
        parts += _content(first_value(fields(body.get(PROVIDER_FIELDS)), VOCABULARY.refusals))
    shown = {"role": message.role or text(body.get("role")), "parts": parts}
    if error := format.stop_error(body):
        shown["stopped"] = error
    return shown


def _call(call: ToolBlock, id: str) -> Shown:
    given = call.input
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            given = parsed if isinstance(parsed := json.loads(given), dict) else given
    named = given if isinstance(given, dict) else {} if given is None else {"": given}
    arguments = [[str(name), _written(value)] for name, value in named.items()]
    shown = ShownCall(kind="call", id=id, name=call.name or call.type, input=arguments)
    shown.arguments = given
    return shown


def _result(result: ToolBlock, id: str) -> Shown:
    name, output = result.name, "\n".join(shown["text"] for shown in _content(result.output))
    return {"kind": "result", "id": id, "name": name, "text": output, "failed": result.failed}


def _blocks(content: Any) -> Iterator[Shown]:
    for block in content if isinstance(content, list | tuple) else [content]:
        yield from _hosted(fields(block)) or _content([block])


def _hosted(block: Fields) -> list[Shown]:
    """A call that the provider ran itself, its result or both. No rule pairs these."""
    tool = read_tool_block(block)
    if call := fields(first_value(block, VOCABULARY.hosted_call_keys)):
        return [_call(read_tool_block(call)._replace(name="code"), "")]
    if result := fields(first_value(block, VOCABULARY.hosted_result_keys)):
        return [_result(read_tool_block(result)._replace(name="code"), "")]
    name = tool.name or tool.type.removesuffix("_output").removesuffix("_call")
    tool = tool._replace(name=name)
    if tool.type.endswith((*VOCABULARY.result_types, "_output")):
        return [_result(tool, tool.id)]
    if not tool.type.endswith(VOCABULARY.call_types) or tool.type in MIRRORED_CALLS:
        return []
    output = tool.output or first_value(block, VOCABULARY.hosted_outputs)
    if output is None and block.keys().isdisjoint(VOCABULARY.call_ids):
        output = block.get("status")  # No result can follow: the provider keeps it to itself.
    results = [] if output is None else [_result(tool._replace(output=output), tool.id)]
    return [_call(tool, tool.id), *results]


def _content(content: Any) -> Iterator[Shown]:
    for block in content if isinstance(content, list | tuple) else [content]:
        found = fields(block)
        kind = text(found.get("type"))
        if block is None or block == "" or kind in MIRRORED_CALLS:
            continue
        if isinstance(block, str):
            yield {"kind": "text", "text": block}
        elif thinking := _thinking_in(found):
            thought = first_value(thinking, ("thinking", "text", "summary", "reasoning"))
            blocks = _content(items(thought) or text(thought))
            yield {"kind": "thought", "text": "\n\n".join(shown["text"] for shown in blocks)}
        elif isinstance(found.get("text"), str):
            yield from _content(found["text"])
        elif kind in VOCABULARY.refusals and text(found.get(kind)):
            yield {"kind": "text", "text": found[kind]}
        elif media := next((key for key in VOCABULARY.media if key == kind or found.get(key)), ""):
            yield {"kind": "data", "text": f"[{media}]"}
        else:
            yield {"kind": "data", "text": _written(block)}


def _thinking_in(block: Fields) -> Fields | None:
    if block.get("type") in (*VOCABULARY.thinking_types, Kind.REASONING):
        return block
    return next(filter(None, (format.thinking_in(block) for format in formats.ALL)), None)


def _unwrapped(format: Format, block: Any) -> Fields:
    """The message, call or result inside a block that only wraps one."""
    found = fields(block)
    if "role" in found or "content" in found:
        return found
    keys = (*VOCABULARY.call_keys, *VOCABULARY.result_keys, *format.vocabulary.envelopes)
    return next(filter(None, (fields(found.get(key)) for key in keys)), found)


def _written(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        line = json.dumps(value, ensure_ascii=False, default=_named)
        is_short = len(line) < 60
        return line if is_short else json.dumps(value, ensure_ascii=False, default=_named, indent=2)
    except NOT_JSON:
        return "[see the state]"


def _named(value: Any) -> str:
    return f"[{len(value):,} bytes]" if isinstance(value, bytes) else str(value)
