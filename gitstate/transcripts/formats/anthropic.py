"""Anthropic Messages, and a flat list of its blocks."""

import re
from collections.abc import Iterator
from typing import Any

from gitstate.transcripts import refusals
from gitstate.transcripts.formats.base import (
    NO_DETAILS,
    OUTCOME_UNKNOWN,
    Format,
    attached,
    call_flaw,
    empty_error,
    tool_part,
    unread_field,
)
from gitstate.transcripts.formats.notes import as_notes
from gitstate.transcripts.formats.vocabulary import Vocabulary
from gitstate.transcripts.model import (
    UNRECOGNISED,
    Attachment,
    Fault,
    Flaw,
    Kind,
    Message,
    Part,
    Replay,
    Role,
)
from gitstate.transcripts.providers import is_a
from gitstate.transcripts.values import REMOVED, Fields, edited, fields, items, quoted, text

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", *_SERVER_CALLS)
_RESULT_KEYS = (
    "type",
    "tool_use_id",
    "content",
    "is_error",
    "cache_control",
    "toolset_name",
    "status",
)
CLAUDE_NAMES = r"(?s).{1,200}"


def read_attachment(block: Fields) -> Attachment | None:
    kind = block.get("type")
    if kind != "image" and kind != "document":
        return None
    source = fields(block.get("source"))
    if not source or (kind == "document" and source.get("media_type") != "application/pdf"):
        return None
    return attached(block, source.get("data"), ("source", "media_type"), kind == "image")


def _is_own(block: Fields) -> bool:
    kind = text(block.get("type"))
    if kind == "thinking":  # other providers use the word for a list of chunks
        return not isinstance(block.get("thinking"), list)
    return kind in _OWN_BLOCKS or kind.endswith("_tool_result") or "source" in block


class Anthropic(Format):
    name = "anthropic"
    vocabulary = Vocabulary(
        call_types=("tool_use",),
        server_call_types=_SERVER_CALLS,
        result_types=("tool_result",),
        call_ids=("tool_use_id",),
        error_flags=("is_error",),
        thinking_types=("thinking", "redacted_thinking"),
        cached_tokens=("cache_read_input_tokens", "cache_creation_input_tokens"),
    )
    provider = "anthropic"
    name_pattern = CLAUDE_NAMES
    joins_next_message = True
    merges_turns = True
    wants_unique_ids = True
    id_pattern = r"[a-zA-Z0-9_-]+"

    def fits(self, record: Fields) -> bool:
        return (
            record.get("role") in (Role.USER, Role.ASSISTANT, Role.SYSTEM) and "content" in record
        )

    def claims(self, record: Fields) -> bool:
        return "role" in record and any(_is_own(fields(b)) for b in items(record.get("content")))

    def may_end_on(self, empty_reply: Message) -> bool:
        return True

    def progress_mark(self, result: Part) -> str | None:
        found = fields(result.block)
        if not isinstance(found.get("status", ""), str):
            return "status"
        return next((str(key) for key in found if key not in _RESULT_KEYS), None)

    def attachment(self, block: Fields) -> Attachment | None:
        return read_attachment(block)

    def is_foreign(self, model: str) -> bool:
        return not is_a(model, "claude")

    def own_faults(self, replay: Replay) -> Iterator[Fault]:
        """Another provider's built-in tool leaves a server call with an id of its own."""
        is_refused = refusals.about(replay, refusals.SERVER_ID)
        if not (is_refused or is_a(replay.model, "claude")):
            return
        accepted = replay.count_accepted() if self.is_session_file and not is_refused else 0
        foreign = [
            (message, part)
            for message in replay.messages[accepted:]
            for part in message.parts
            if part.kind is Kind.SERVER_CALL
            and fields(part.block)["type"] == "server_tool_use"
            and not re.fullmatch(r"srvtoolu_[a-zA-Z0-9_]+", part.id)
        ]
        problem = "is to another provider's built-in tool"
        yield from as_notes(self, replay, foreign, "foreign-server-call", problem)

    def is_blank(self, words: str) -> bool:
        return not words or words.isspace()

    def read(self, value: Any) -> Message:
        found = fields(value)
        role, content = text(found.get("role")), found.get("content")
        if role not in (Role.USER, Role.ASSISTANT):
            return Message(
                role, value, [Part(Kind.CONTENT if role == Role.SYSTEM else Kind.ASIDE, value)]
            )
        if isinstance(content, (list, tuple)):
            parts = [self.read_block(block) for block in content]
            if len(parts) > 2:
                warn_of_blanks_between_signed(parts)
        elif isinstance(content, str) and not self.is_blank(content):
            parts = [Part(Kind.CONTENT, {"type": "text", "text": content})]
        elif found.get("tool_calls") or not isinstance(content, str | None):
            parts = [Part(Kind.CONTENT, content)]
        else:
            parts = []
        return Message(role, value, parts)

    def read_block(self, block: Any) -> Part:
        found = fields(block)
        kind = found.get("type")
        if kind == "text":
            return Part(
                Kind.BLANK if self.is_blank(text(found.get("text"))) else Kind.CONTENT, block
            )
        if kind == "tool_use":
            part = tool_part(Kind.CALL, block, found.get("id"))
            part.flaw = part.flaw or call_flaw(block, part.id, "input")
            return part
        if kind == "tool_result":
            part = tool_part(Kind.RESULT, block, found.get("tool_use_id"))
            if part.flaw:
                return part
            part.stays_open = found.get("status") == "running"
            if part.stays_open and found.get("is_error") is not None:
                problem = f"the running result for {quoted(part.id)} also has is_error"
                repaired = edited(block, is_error=REMOVED)
                part.flaw = Flaw("malformed-call", problem, "removed is_error", repaired)
            elif found.get("is_error") and not found.get("content"):
                is_empty = not unread_field(found, _RESULT_KEYS)
                repaired = edited(block, content=NO_DETAILS)
                part.flaw = empty_error(part.id, repaired) if is_empty else None
            return part
        if kind == "thinking":
            return _read_thinking(block, found)
        if kind == "redacted_thinking":
            return Part(Kind.SIGNED, block)
        if kind in _SERVER_CALLS:
            return tool_part(Kind.SERVER_CALL, block, found.get("id"))
        if text(kind).endswith("_tool_result"):
            return tool_part(Kind.SERVER_RESULT, block, found.get("tool_use_id"))
        return Part(Kind.CONTENT, block)

    def lost_result(self, call: Part, message: Message) -> Any:
        return {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": OUTCOME_UNKNOWN,
            "is_error": True,
        } | ({"toolset_name": name} if (name := fields(call.block).get("toolset_name")) else {})

    def with_call_id(self, part: Part, id: str) -> Any:
        key = "id" if part.kind in Kind.CALLS else "tool_use_id"
        return edited(part.block, **{key: id})


def _read_thinking(block: Any, found: Fields) -> Part:
    signature = found.get("signature", "")
    if signature:
        return Part(Kind.SIGNED, block)
    part = Part(Kind.UNSIGNED, block)
    if signature != "" or unread_field(found, ("thinking",)):
        part.flaw = Flaw("unsigned-thinking", "a thinking block's signature is in an unknown form")
    return part


def warn_of_blanks_between_signed(parts: list[Part]) -> None:
    """Removing such a block is reported both to work and to fail, so it only gets a warning."""
    signed = [n for n, part in enumerate(parts) if part.kind is Kind.SIGNED]
    for part in parts[signed[0] : signed[-1]] if signed else ():
        if part.kind is Kind.BLANK:
            part.flaw = Flaw("empty-content", "an empty text lies between signed thinking blocks")


class AnthropicBlocks(Anthropic):
    """Blocks have no roles, so only the pairing of ids can be judged."""

    name = "anthropic-blocks"
    adjacent = False
    bare_results = True
    joins_next_message = False
    wants_unique_ids = False
    id_pattern = name_pattern = ""

    def fits(self, record: Fields) -> bool:
        return "role" not in record and "type" in record

    def claims(self, record: Fields) -> bool:
        kind = record.get("type")
        is_text = kind == "text" and ("text" in record or len(record) == 1)
        return self.fits(record) and (is_text or kind in _OWN_BLOCKS or "tool_use_id" in record)

    def read(self, value: Any) -> Message:
        part = self.read_block(value)
        if part.flaw and part.flaw.code != UNRECOGNISED:
            part.flaw = None
        if part.kind not in Kind.CALLS + Kind.RESULTS:
            part.kind = Kind.ASIDE
        return Message(Role.TOOL if part.kind is Kind.RESULT else Role.ASSISTANT, value, [part])

    def attachment(self, block: Fields) -> Attachment | None:
        return None

    def write(self, message: Message) -> Any:
        return next(iter(message.blocks()), None)
