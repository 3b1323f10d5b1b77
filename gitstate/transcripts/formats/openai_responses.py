"""OpenAI Responses: a list of items, paired on `call_id` with no rule about position."""

from typing import Any

from gitstate.transcripts.formats.base import OUTCOME_UNKNOWN, Format, tool_part
from gitstate.transcripts.formats.openai_chat import ROLES, chat_content, function_flaw
from gitstate.transcripts.formats.vocabulary import Vocabulary
from gitstate.transcripts.model import Entry, Flaw, Kind, Message, Part, Replay, Role
from gitstate.transcripts.values import Fields, edited, fields, items, text

_OUTPUT_OF = {
    "function_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "shell_call": "shell_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "computer_call": "computer_call_output",
    "local_shell_call": "local_shell_call_output",
    "tool_search_call": "tool_search_output",
    "program": "program_output",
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


class _HostedWords:
    """The provider keeps adding tools that it runs itself, and names them all alike."""

    def __contains__(self, word: object) -> bool:
        return word == "call_id" or text(word).endswith(("_call", "_output"))


class OpenAIResponses(Format):
    name = "openai-responses"
    vocabulary = Vocabulary(
        call_types=("_call",),
        result_types=("_call_output",),
        inputs=("action", "operation", "code"),
        outputs=("tools",),
        media=("input_image", "input_audio", "input_file"),
    )
    unpaired_words = _HostedWords()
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
        result = {"type": _OUTPUT_OF[kind], "call_id": call.id}
        match kind:
            case "function_call" | "custom_tool_call":
                return result | {"output": OUTCOME_UNKNOWN}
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


def _call_id_key(item: Fields) -> str:
    is_legacy = item.get("type") == "local_shell_call_output" and "call_id" not in item
    return "id" if is_legacy else "call_id"
