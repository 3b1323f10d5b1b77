"""One record of a conversation, in any format, as what the page shows of it.

`transcripts` says who speaks and which blocks are calls and results. This adds where their words
are, which no check needs to know.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gitstate.transcripts import formats, model
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.formats.langchain import is_shorthand
from gitstate.transcripts.values import Fields, fields, items, text

Shown = dict[str, Any]

NOT_JSON = (TypeError, ValueError, RecursionError)
"""A state may hold what no provider could be sent. That must not cost the rest of the page."""

_WRAPPERS = (
    *("function", "custom", "toolUse", "toolResult", "data", "kwargs"),
    *("functionCall", "function_call", "functionResponse", "function_response"),
)
_INPUTS = ("input", "arguments", "args", "action", "operation", "code")
_OUTPUTS = ("content", "output", "response", "tools")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_MEDIA = (
    *("image", "image_url", "input_image", "audio", "input_audio"),
    *("document", "file", "input_file", "inlineData", "inline_data"),
)
_COMPACTIONS = ("compaction", "compacted", "compact_boundary", "branch_summary")
_LONGEST_RECORD_TEXT = 2000


def show_record(value: Any) -> Shown:
    """`role` and `parts` for a message; `label` for a host's own record."""
    try:
        return _show(value)
    except NOT_JSON:
        return {"role": "unreadable", "parts": [{"kind": "data", "text": _written(value)}]}


def _show(value: Any) -> Shown:
    record = fields(value)
    format = formats.recognise([value], None, None)
    if format and format.is_session_file:
        is_item = record.get("type") == "response_item"
        value = record.get("payload") if is_item else record.get("message")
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
    words = line[:_LONGEST_RECORD_TEXT].decode("utf-8", "backslashreplace")
    return {"role": "unreadable", "parts": [{"kind": "data", "text": words}]}


def _host_record(record: Fields) -> Shown:
    payload = fields(record.get("payload"))
    label = text(record.get("subtype") or payload.get("type") or record.get("type")) or "record"
    if label == "custom_message":
        return {"role": "custom", "parts": list(_content(record.get("content")))}
    if label not in _COMPACTIONS:
        return {"label": label}
    summary = record.get("summary") or payload.get("message") or record.get("content")
    return {"role": "compaction", "parts": list(_content(summary))}


def _message(format: Format, value: Any) -> Shown:
    message, body = format.read(value), _unwrapped(value)
    parts: list[Shown] = []
    has_own_blocks = format.name in ("anthropic", "claude-code", "bedrock", "gemini") or (
        format.name == "pi" and message.role == model.ASSISTANT
    )
    if not has_own_blocks and all(part.kind != model.RESULT for part in message.parts):
        parts += _thought(body.get("reasoning_content")) if body.get("reasoning_content") else ()
        parts += _content(body.get("content") or body.get("refusal")) if "content" in body else ()
    for part in message.parts:
        if part.kind in (model.CALL, model.SERVER_CALL):
            parts.append(_call(part))
        elif part.kind in (model.RESULT, model.SERVER_RESULT):
            parts.append(_result(part))
        elif part.block is value and "content" in body:
            parts += _content(body["content"]) if has_own_blocks else ()
        elif has_own_blocks or part.block is value or part.kind == model.REASONING:
            parts += _content(part.block)
    if not parts and body.get("type") == "reasoning":
        parts += _content(value)
    shown = {"role": message.role or text(body.get("role")), "parts": parts}
    if body.get("stopReason") in ("error", "aborted"):
        shown["stopped"] = text(body.get("errorMessage")) or body["stopReason"]
    return shown


def _call(part: model.Part) -> Shown:
    body = _unwrapped(part.block)
    given = _first(body, _INPUTS)
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            given = parsed if isinstance(parsed := json.loads(given), dict) else given
    named = given if isinstance(given, dict) else {} if given is None else {"": given}
    return {
        "kind": "call",
        "id": part.id,
        "name": text(body.get("name") or body.get("type")),
        "input": [[str(name), _written(value)] for name, value in named.items()],
    }


def _result(part: model.Part) -> Shown:
    body = _unwrapped(part.block)
    failed = (
        body.get("is_error") or body.get("isError") or body.get("status") in ("error", "failed")
    )
    return {
        "kind": "result",
        "id": part.id,
        "name": part.name or text(body.get("name") or body.get("toolName")),
        "text": "\n".join(shown["text"] for shown in _content(_first(body, _OUTPUTS))),
        "failed": bool(failed),
    }


def _content(content: Any) -> Iterator[Shown]:
    for block in content if isinstance(content, list | tuple) else [content]:
        found = fields(block)
        kind = text(found.get("type"))
        if block is None or block == "" or kind in ("tool_use", "tool_call", "function_call"):
            continue  # LangChain mirrors its calls among the content.
        if isinstance(block, str):
            yield {"kind": "text", "text": block}
        elif kind in _THOUGHTS or found.get("thought") is True or "reasoningContent" in found:
            inner = fields(fields(found.get("reasoningContent")).get("reasoningText")) or found
            yield from _thought(_first(inner, ("thinking", "text", "summary", "reasoning")))
        elif isinstance(found.get("text"), str):
            yield from _content(found["text"])
        elif media := next((name for name in _MEDIA if name == kind or found.get(name)), None):
            yield {"kind": "data", "text": f"[{media}]"}
        else:
            yield {"kind": "data", "text": _written(block)}


def _thought(content: Any) -> Iterator[Shown]:
    blocks = _content(items(content) or text(content))
    yield {"kind": "thought", "text": "\n\n".join(shown["text"] for shown in blocks)}


def _unwrapped(block: Any) -> Fields:
    found = fields(block)
    if "role" in found or "content" in found:
        return found
    return next(filter(None, (fields(found.get(key)) for key in _WRAPPERS)), found)


def _first(body: Fields, keys: tuple[str, ...]) -> Any:
    return next((body[key] for key in keys if body.get(key) is not None), None)


def _written(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        line = json.dumps(value, ensure_ascii=False, default=str)
        is_short = len(line) < 60
        return line if is_short else json.dumps(value, ensure_ascii=False, default=str, indent=2)
    except NOT_JSON:
        return "[see the state]"
