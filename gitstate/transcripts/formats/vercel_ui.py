"""The Vercel AI SDK's UI messages. One part is both a call and, in its last state, the result."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from gitstate.transcripts.formats import plain
from gitstate.transcripts.formats.base import OUTCOME_UNKNOWN, Format
from gitstate.transcripts.formats.vercel_model import file_in, missing_input
from gitstate.transcripts.model import Attachment, Entry, Flaw, Kind, Message, Part, Replay, Role
from gitstate.transcripts.values import Fields, edited, fields, first_value, items, quoted, text

_ROLES = (Role.USER, Role.ASSISTANT, Role.SYSTEM)
_STEP = "step-start"
_SENT = ("text", "reasoning", "file")
_ANSWERED = ("output-available", "output-error", "output-denied")
_OPEN = ("input-available", "approval-requested", "approval-responded")
_STREAMING = "input-streaming"  # The SDK sends nothing of it.


def _parts(record: Fields) -> Iterator[Fields]:
    return map(fields, items(record.get("parts")))


def _is_tool(part: Fields) -> bool:
    return text(part.get("type")).startswith(("tool-", "dynamic-tool"))


def _is_known(part: Fields, role: str) -> bool:
    kind, state = text(part.get("type")), part.get("state")
    if not _is_tool(part):
        is_text = kind in ("text", "reasoning") and isinstance(part.get("text"), str)
        return is_text or kind.startswith((_STEP, "file", "source-", "data-"))
    if role != Role.ASSISTANT or not text(part.get("toolCallId")):
        return False
    return state in _ANSWERED or (state in (*_OPEN, _STREAMING) and part.get("output") is None)


class VercelUI(Format, plain.Translator):
    name = "vercel-ui"
    content_key = "parts"
    nesting = ("parts",)
    answers_in_place = True

    def fits(self, record: Fields) -> bool:
        role = record.get("role")
        has_parts = role in _ROLES and isinstance(record.get("parts"), list)
        return has_parts and all(_is_known(part, text(role)) for part in _parts(record))

    def claims(self, record: Fields) -> bool:
        if "parts" not in record or record.get("role") not in _ROLES:
            return False
        # Version 4 repeats its text in `content`, and is a plain chat until it calls a tool.
        is_own = "id" in record and "content" not in record
        return any(_is_tool(part) or (is_own and "type" in part) for part in _parts(record))

    def misnames_messages(self, values: Iterable[Any]) -> bool:
        return not all(self.fits(fields(value)) for value in values if value is not None)

    def read(self, value: Any) -> Message:
        found = fields(value)
        role, parts = text(found.get("role")), list(map(_read_part, items(found.get("parts"))))
        _flag_shared_ids(parts)
        # A reply that has not begun is valid, and is not sent.
        is_unbegun = role == Role.ASSISTANT and not parts
        return Message(role, value, [Part(Kind.ASIDE, value)] if is_unbegun else parts)

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = super().replay(entries, file_name)
        # An answer made up for a call that waits for approval would keep the tool from running.
        for part in replay.messages[-1].parts if replay.messages else ():
            part.stays_open |= part.kind is Kind.CALL and "approval" in fields(part.block)
        return replay

    def attachment(self, block: Fields) -> Attachment | None:
        return file_in(block, "url") if block.get("type") == "file" else None

    def lost_result(self, call: Part, message: Message) -> Any:
        approval = fields(fields(call.block).get("approval"))
        if not approval or approval.get("approved"):
            return edited(call.block, state="output-error", errorText=OUTCOME_UNKNOWN)
        # The SDK accepts an error only for a call that was approved.
        denial = {"reason": OUTCOME_UNKNOWN} | approval | {"approved": False}
        return edited(call.block, state="output-denied", approval=denial)

    def with_call_id(self, part: Part, id: str) -> Any:
        return edited(part.block, toolCallId=id)

    def user_message(self, note: str) -> Any:
        return {"role": Role.USER, "parts": [{"type": "text", "text": note}]}

    def translate(self, record: Fields) -> Fields:
        blocks = [block for part in _parts(record) for block in _plain_blocks(part)]
        # The SDK has no fields for time and usage, and its guides put them in `metadata`.
        extra = fields(record.get("metadata"))
        return {"usage": extra.get("totalUsage")} | extra | record | {"content": blocks}


def _read_part(block: Any) -> Part:
    found = fields(block)
    if not _is_tool(found) or found.get("state") == _STREAMING:
        return Part(Kind.CONTENT if found.get("type") in _SENT else Kind.ASIDE, block)
    is_open = found.get("state") in _OPEN and not found.get("providerExecuted")
    part = Part(Kind.CALL if is_open else Kind.CONTENT, block, text(found.get("toolCallId")))
    if "input" not in found and "rawInput" not in found:
        part.flaw = missing_input(part)
    return part


def _flag_shared_ids(parts: list[Part]) -> None:
    """Each step is sent as a turn, in which no two calls may have one id."""
    taken, serial = {part.id for part in parts}, count(1)
    in_step: set[str] = set()
    for part in parts:
        if fields(part.block).get("type") == _STEP:
            in_step.clear()
        elif part.id in in_step:
            new = next(id for n in serial if (id := f"{part.id[:30]}_{n}") not in taken)
            problem = f"two calls in one step share the id {quoted(part.id)}"
            remedy, renamed = f"renamed one to {quoted(new)}", edited(part.block, toolCallId=new)
            part.kind, part.flaw = Kind.CONTENT, Flaw("duplicate-call-id", problem, remedy, renamed)
        elif part.id:
            in_step.add(part.id)


def _plain_blocks(part: Fields) -> Iterator[Any]:
    if not _is_tool(part):
        yield from [] if part.get("type") == _STEP else [part]
        return
    tool = fields(part.get("toolInvocation")) or part  # Version 4 nests it.
    id, state = tool.get("toolCallId"), tool.get("state")
    name = tool.get("toolName") or part["type"].removeprefix("tool-")
    yield plain.call(id, name, first_value(tool, ("input", "rawInput", "args")))
    if state == "output-denied":
        yield plain.result(id, name, fields(tool.get("approval")).get("reason", "Denied"), True)
    elif state in (*_ANSWERED, "result"):
        output = first_value(tool, ("errorText", "output", "result"))
        yield plain.result(id, name, output, state == "output-error")
