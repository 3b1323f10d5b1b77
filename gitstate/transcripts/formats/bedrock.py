"""Bedrock Converse, whose blocks are objects with a single key."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from gitstate.transcripts.formats.anthropic import warn_of_blanks_between_signed
from gitstate.transcripts.formats.base import (
    NO_DETAILS,
    OUTCOME_UNKNOWN,
    Format,
    attached,
    call_flaw,
    empty_error,
    tool_part,
    within,
)
from gitstate.transcripts.formats.vocabulary import Vocabulary
from gitstate.transcripts.model import Attachment, Fault, Kind, Message, Part, Replay, Role, Stage
from gitstate.transcripts.values import (
    Fields,
    Path,
    edited,
    fields,
    items,
    quoted,
    text,
    value_at,
)

_OWN_KEYS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document"}
BEDROCK_NAMES = r"[a-zA-Z0-9_-]{1,64}"


class Bedrock(Format):
    name = "bedrock"
    vocabulary = Vocabulary(
        call_keys=("toolUse",),
        result_keys=("toolResult",),
        call_ids=("toolUseId",),
        input_tokens=("inputTokens",),
        cached_tokens=("cacheReadInputTokens", "cacheWriteInputTokens"),
        output_tokens=("outputTokens",),
    )
    provider = "bedrock"
    nesting = ("content", "toolResult")
    name_pattern = BEDROCK_NAMES
    results_first = False
    groups_results = True
    joins_next_message = True
    merges_turns = True
    opens_with_user = True
    id_pattern = r"[a-zA-Z0-9_.:-]{1,64}"

    def fits(self, record: Fields) -> bool:
        return record.get("role") in (Role.USER, Role.ASSISTANT) and isinstance(
            record.get("content"), list
        )

    def claims(self, record: Fields) -> bool:
        blocks = map(fields, record["content"]) if self.fits(record) else ()
        return any("type" not in block and not _OWN_KEYS.isdisjoint(block) for block in blocks)

    def read(self, value: Any) -> Message:
        found = fields(value)
        role, content = text(found.get("role")), found.get("content")
        if role not in (Role.USER, Role.ASSISTANT):
            return Message(role, value, [Part(Kind.ASIDE, value)])
        blocks = [{"text": content}] if isinstance(content, str) else items(content)
        parts = [self._read_block(block, role) for block in blocks]
        warn_of_blanks_between_signed(parts)
        return Message(role, value, parts)

    def _read_block(self, block: Any, role: str) -> Part:
        found = fields(block)
        if call := fields(found.get("toolUse")):
            kind = Kind.SERVER_CALL if call.get("type") == "server_tool_use" else Kind.CALL
            part = tool_part(kind, block, call.get("toolUseId"))
            part.flaw = part.flaw or within(call_flaw(call, part.id, "input"), block, "toolUse")
            return part
        if result := fields(found.get("toolResult")):
            kind = Kind.SERVER_RESULT if role == Role.ASSISTANT else Kind.RESULT
            part = tool_part(kind, block, result.get("toolUseId"))
            if not part.flaw and result.get("status") == "error" and not result.get("content"):
                flaw = empty_error(part.id, edited(result, content=[{"text": NO_DETAILS}]))
                part.flaw = within(flaw, block, "toolResult")
            return part
        # Models other than Claude give no signature, so its absence proves nothing.
        reasoning = fields(found.get("reasoningContent"))
        signature = fields(reasoning.get("reasoningText")).get("signature")
        if signature or "redactedContent" in reasoning:
            return Part(Kind.SIGNED, block)
        is_blank = "text" in found and not text(found["text"]).strip()
        return Part(Kind.BLANK if is_blank or not block else Kind.CONTENT, block)

    def attachment(self, block: Fields) -> Attachment | None:
        key = "image" if "image" in block else "document"
        found = fields(block.get(key))
        if not found or (key == "document" and found.get("format") != "pdf"):
            return None
        data = fields(found.get("source")).get("bytes")
        data = fields(data).get("data", data)  # Strands wraps the base64 in its snapshots.
        return attached(block, data, (key, "format"), key == "image", prefix="")

    def text_block(self, words: str, replacing: Any) -> Any:
        return {"text": words}

    def own_faults(self, replay: Replay) -> Iterator[Fault]:
        """The names of documents are unique in a request."""
        names = [(m, path, name) for m in replay.messages for path, name in _names(m.value)]
        taken, seen = {name for *_, name in names}, set()
        serials: dict[str, Iterator[int]] = {}
        for message, path, name in names:
            if name in seen:
                serial = serials.setdefault(name, count(2))
                new = next(each for n in serial if (each := f"{name[:190]}-{n}") not in taken)
                taken.add(new)
                problem = f"an earlier document is also named {quoted(name)}"
                remedy, fix = f"renamed it to {quoted(new)}", partial(message.set, path, new)
                code = "duplicate-document"
                yield Fault(code, message.index, problem, remedy, Stage.PROVIDER, fix)
            seen.add(name)

    def thinking_in(self, block: Fields) -> Fields | None:
        if "reasoningContent" not in block:
            return None
        return fields(fields(block["reasoningContent"]).get("reasoningText")) or block

    def lost_result(self, call: Part, message: Message) -> Any:
        content = [{"text": OUTCOME_UNKNOWN}]
        # No `status`, which only Nova and Claude take.
        return {"toolResult": {"toolUseId": call.id, "content": content}}

    def with_call_id(self, part: Part, id: str) -> Any:
        key = "toolUse" if part.kind in Kind.CALLS else "toolResult"
        return edited(part.block, **{key: edited(fields(part.block)[key], toolUseId=id)})

    def user_message(self, note: str) -> Any:
        return {"role": Role.USER, "content": [{"text": note}]}


def _names(holder: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """The names of the documents in a message and in its results."""
    for n, block in enumerate(items(fields(holder).get("content"))):
        if name := text(value_at(block, ("document", "name"))):
            yield (*path, "content", n, "document", "name"), name
        elif not path:
            yield from _names(fields(block).get("toolResult"), ("content", n, "toolResult"))
