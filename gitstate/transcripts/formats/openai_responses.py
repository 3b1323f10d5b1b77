"""OpenAI Responses: a list of items, paired on `call_id` with no rule about position."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import orjson

from gitstate.transcripts import refusals
from gitstate.transcripts.formats.base import OUTCOME_UNKNOWN, Format, attached_url, tool_part
from gitstate.transcripts.formats.hosts import derived_uuid
from gitstate.transcripts.formats.notes import calls_among_words
from gitstate.transcripts.formats.openai_chat import ROLES, chat_content, function_flaw
from gitstate.transcripts.formats.vocabulary import Vocabulary
from gitstate.transcripts.model import (
    Attachment,
    Entry,
    Fault,
    Flaw,
    Kind,
    Message,
    Part,
    Replay,
    Role,
    Stage,
)
from gitstate.transcripts.providers import is_a
from gitstate.transcripts.values import (
    REMOVED,
    Fields,
    edited,
    fields,
    items,
    quoted,
    scrubbed,
    text,
)

_OUTPUT_OF = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "local_shell_call": "local_shell_call_output",
    "tool_search_call": "tool_search_output",
    "program": "program_output",
    "clock_call": "clock_call_output",
    "video_read_call": "video_read_call_output",
    "video_metadata_call": "video_metadata_call_output",
}
_OUTPUTS = frozenset(_OUTPUT_OF.values())
_OWN_BLOCKS = ("input_text", "output_text", "input_image", "input_file")
_OWN_ITEMS = (
    "reasoning",
    "additional_tools",
    "item_reference",
    "mcp_list_tools",
    "mcp_approval_request",
)
# The Agents SDK gives this id to every item that came from a Chat Completions model.
_SHARED_ID = "__fake_id__"
_NOT_APPROVED = "[gitstate] No answer to this request was stored, so it was not approved."
_MAX_ARGUMENTS, _MAX_KEY, _MAX_ID = 1 << 20, 256, 64


class _HostedWords:
    """The provider keeps adding tools that it runs itself, and names them all alike."""

    def __contains__(self, word: object) -> bool:
        return word == "call_id" or text(word).endswith(("_call", "_output"))


class OpenAIResponses(Format):
    name = "openai-responses"
    vocabulary = Vocabulary(
        call_types=("_call",),
        result_types=("_call_output",),
        inputs=("action", "operation", "code", "queries", "revised_prompt"),
        outputs=("tools",),
        hosted_outputs=("results", "outputs", "error"),
        media=("input_image", "input_audio", "input_file"),
    )
    unpaired_words = _HostedWords()
    nesting = ("content", "output")
    adjacent = False
    bare_results = True
    merges_turns = True
    sends_item_ids = True
    has_reasoning_items = True

    def fits(self, record: Fields) -> bool:
        return (record.get("role") in ROLES and "content" in record) or self.claims(record)

    def claims(self, record: Fields) -> bool:
        kind = text(record.get("type"))
        if "role" in record and kind != "additional_tools":
            return any(fields(b).get("type") in _OWN_BLOCKS for b in items(record.get("content")))
        if kind in _OUTPUT_OF or kind in _OUTPUTS or kind.endswith("_call"):
            return "call_id" in record or "status" in record or "output" in record
        return kind in _OWN_ITEMS

    def read(self, value: Any) -> Message:
        found = fields(value)
        kind, role = text(found.get("type")), text(found.get("role"))
        hosted = found.get("execution") == "server"
        if role:
            part = Part(Kind.CONTENT, value)
        elif kind in _OUTPUT_OF and not hosted:
            role, part = Role.ASSISTANT, tool_part(Kind.CALL, value, found.get("call_id"))
            part.stays_open = bool(found.get("async") or found.get("async_"))
            if kind == "function_call" and not part.flaw:
                part.flaw = function_flaw(value, part.id)
        elif kind in _OUTPUTS and not hosted:
            call_id = found.get(_call_id_key(found))
            role, part = Role.TOOL, tool_part(Kind.RESULT, value, call_id)
            if call_id is None:
                part = Part(Kind.ASIDE, value)
            if call_id is None and kind == "function_call_output":
                part.flaw = Flaw("orphan-result", "an output has no call_id, which some refuse")
        elif kind == "mcp_approval_request":
            role, part = Role.ASSISTANT, tool_part(Kind.CALL, value, found.get("id"))
        elif kind == "mcp_approval_response":
            role, part = Role.TOOL, tool_part(Kind.RESULT, value, found.get("approval_request_id"))
        else:
            role = Role.TOOL if kind.endswith("_response") else Role.ASSISTANT
            part = Part(Kind.REASONING if kind == "reasoning" else Kind.ASIDE, value)
        message = Message(role, value, [part])
        id = text(found.get("id"))
        if id and id != _SHARED_ID and kind != "local_shell_call_output":
            message.id = id
        return message

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = super().replay(entries, file_name)
        # A reference may stand for a call that only the provider can see.
        replay.continued = any(fields(e.value).get("type") == "item_reference" for e in entries)
        return replay

    def attachment(self, block: Fields) -> Attachment | None:
        if block.get("type") == "input_image":
            return attached_url(block, ("image_url",), True)
        return attached_url(block, ("file_data",), False) if "file_data" in block else None

    def text_block(self, words: str, replacing: Any) -> Any:
        return {"type": "input_text", "text": words}

    def own_faults(self, replay: Replay) -> Iterator[Fault]:
        yield from calls_among_words(self, replay, _OUTPUT_OF)
        yield from self._over_limits(replay)

    def _over_limits(self, replay: Replay) -> Iterator[Fault]:
        """OpenAI's limits on items. Other providers of this format have none of them."""
        is_blamed = any(refusals.topic_of(e) in ("", refusals.THINKING) for _, e in replay.refusals)
        if replay.model and not is_a(replay.model, "openai") and not is_blamed:
            return
        # Some gateways issue long ids and plain reasoning, and take them back.
        accepted = 0 if is_blamed else replay.count_accepted()
        is_openai = is_blamed or bool(replay.model)
        error = " ".join(error for _, error in replay.refusals[-1:])
        limit = refusals.number_in(error, r"arguments.{0,80}maximum length #") or _MAX_ARGUMENTS
        for position, message in enumerate(replay.messages):
            kind = message.parts[0].kind
            if kind is not Kind.CALL and kind is not Kind.REASONING and len(message.id) <= _MAX_ID:
                continue
            item = fields(message.value)
            has_long_id = len(message.id) > _MAX_ID and item.get("type") != "item_reference"
            if kind is Kind.REASONING:
                is_judged = is_openai and position >= accepted
                if is_judged and (has_long_id or any(map(fields, items(item.get("content"))))):
                    yield self._foreign_reasoning(replay, position)
            elif has_long_id:
                yield _long_id(message, is_certain=is_openai or self.is_session_file)
            elif kind is Kind.CALL and len(text(item.get("arguments"))) > min(_MAX_KEY, limit):
                yield from _long_arguments(message, item["arguments"], limit)

    def _foreign_reasoning(self, replay: Replay, position: int) -> Fault:
        message = replay.messages[position]
        problem = "a reasoning item is in another provider's form, which OpenAI refuses"
        fix = partial(self.drop_thinking, replay, position, message.parts[0])
        remedy, removes = "removed the reasoning item", message.value
        return Fault(
            "foreign-reasoning", message.index, problem, remedy, Stage.NOTES, fix, removes=removes
        )

    def drop_thinking(self, replay: Replay, position: int, part: Part) -> None:
        messages = replay.messages
        messages[position].drop()
        # By its id the provider would look for the reasoning that came with an item.
        for at in range(position + 1, len(messages)):
            item = fields(messages[at].value)
            if messages[at].role != Role.ASSISTANT or item.get("type") == "reasoning":
                break
            if item.get("id") and item.get("type") in (
                "message",
                "function_call",
                "custom_tool_call",
            ):
                messages[at].set(("id",), REMOVED)

    def role_and_call_ids(self, record: Any) -> tuple[str, list[str]]:
        # Unlike `read`, this also links hosted calls, approvals and kinds that are newer than us.
        item = fields(self.message_in(record))
        id = text(item.get("call_id") or item.get("approval_request_id") or item.get("id"))
        if text(item.get("type")).endswith(("_output", "_response")):
            return Role.TOOL, [id]
        return text(item.get("role")) or Role.ASSISTANT, [id]

    def is_one_response(self, first: Any, second: Any) -> bool:
        return not all(fields(self.message_in(each)).get("role") for each in (first, second))

    def content_outside_parts(self, message: Message, body: Fields) -> list[Any] | None:
        return chat_content(body)

    def write(self, message: Message) -> Any:
        return next(iter(message.blocks()), None)

    def lost_result(self, call: Part, message: Message) -> Any:
        kind = fields(call.block)["type"]
        if kind == "mcp_approval_request":
            answer = {"approval_request_id": call.id, "approve": False, "reason": _NOT_APPROVED}
            return {"type": "mcp_approval_response", **answer}
        result = {"type": _OUTPUT_OF[kind], "call_id": call.id}
        match kind:
            case "function_call" | "custom_tool_call":
                return result | {"output": OUTCOME_UNKNOWN}
            case "clock_call":
                return result | {"id": f"clko_{derived_uuid(call.id)}", "output": OUTCOME_UNKNOWN}
            case "local_shell_call":
                return result | {"id": call.id, "output": OUTCOME_UNKNOWN}
            case "apply_patch_call":
                return result | {"status": "failed", "output": OUTCOME_UNKNOWN}
            case "shell_call":
                chunk = {"stdout": "", "stderr": OUTCOME_UNKNOWN, "outcome": {"type": "timeout"}}
                return result | {"output": [chunk]}
        return None

    def with_call_id(self, part: Part, id: str) -> Any:
        return edited(part.block, **{_call_id_key(fields(part.block)): id})


def _long_id(message: Message, is_certain: bool) -> Fault:
    problem = f"the id of item {quoted(message.id)} is over OpenAI's {_MAX_ID} characters"
    if not is_certain:
        return Fault.warning("invalid-item-id", message.index, problem)
    prefix = message.id.partition("_")[0][:8]
    new = f"{prefix}_{derived_uuid(message.id).replace('-', '')}"
    remedy, fix = f"renamed it to {quoted(new)}", partial(message.set, ("id",), new)
    return Fault("invalid-item-id", message.index, problem, remedy, Stage.PROVIDER, fix)


def _long_arguments(message: Message, arguments: str, limit: int) -> Iterator[Fault]:
    name, kept = quoted(message.parts[0].id), arguments
    if len(arguments) > limit:
        problem = f"the arguments of call {name} are over the limit of {limit:,} characters"
    elif _has_long_key(arguments):
        problem = f"a key in the arguments of call {name} is over {_MAX_KEY} characters"
    else:
        return
    remedy = "wrapped them as malformed_input"
    if len(orjson.dumps(scrubbed(arguments))) + 30 > limit:
        end = min(2000, limit // 20)
        note = f"\n[gitstate] {len(arguments) - 2 * end:,} characters were cut here.\n"
        kept, remedy = arguments[:end] + note + arguments[-end:], "kept their head and tail"
    new = orjson.dumps({"malformed_input": scrubbed(kept)}).decode()
    fix, ids = partial(message.set, ("arguments",), new), (message.parts[0].id,)
    fault = Fault("malformed-call", message.index, problem, remedy, Stage.PROVIDER, fix, ids)
    fault.removes = len(arguments) - len(kept)
    yield fault


def _has_long_key(arguments: str) -> bool:
    try:
        pending = [orjson.loads(arguments)]
    except orjson.JSONDecodeError:
        return False
    while pending:
        value = pending.pop()
        if isinstance(value, dict) and max(map(len, value), default=0) > _MAX_KEY:
            return True
        pending += value.values() if isinstance(value, dict) else items(value)
    return False


def _call_id_key(item: Fields) -> str:
    if text(item.get("type")).startswith("mcp_approval_"):
        return "approval_request_id" if "approval_request_id" in item else "id"
    is_legacy = item.get("type") == "local_shell_call_output" and "call_id" not in item
    return "id" if is_legacy else "call_id"
