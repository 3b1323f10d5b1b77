"""Copilot CLI's `events.jsonl`: a linear log, in which each event names the one before it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from gitstate.transcripts import refusals
from gitstate.transcripts.formats import hosts, plain
from gitstate.transcripts.formats.base import OUTCOME_UNKNOWN, Format
from gitstate.transcripts.model import Entry, Kind, Message, Part, Replay, Role
from gitstate.transcripts.values import Fields, Path, edited, fields, items, text, value_at

_REPLY, _RESULT = "assistant.message", "tool.execution_complete"
_PROMPTS = ("user.message", "system.notification")
_TOPICS = ("session.", "user.", "assistant.", "tool.", "hook.", "system.", "subagent.")
_WHILE_TOOLS_RUN = ("tool.", "hook.", "permission.")
_ROLES = {"user.message": Role.USER, "system.message": Role.SYSTEM}


def _data(event: Any) -> Fields:
    return fields(fields(event).get("data"))


def _is_sent(event: Fields) -> bool:
    """Sub-agents and the user's own shell commands write to the same log."""
    data = _data(event)
    aside = data.get("parentToolCallId") or data.get("isUserRequested")
    return not (aside or event.get("agentId") or event.get("ephemeral"))


def _requests(data: Fields) -> Iterator[Fields]:
    return map(fields, items(data.get("toolRequests")))


def _is_known(event: Fields) -> bool:
    kind, data = text(event["type"]), _data(event)
    if kind == _RESULT:
        return bool(text(data.get("toolCallId"))) and isinstance(data.get("success"), bool)
    if kind != _REPLY:
        return kind != "session.import_legacy"  # which holds messages of another format
    others = (item for key, item in data.items() if key != "toolRequests")
    return (
        isinstance(data.get("toolRequests", []), list)
        and all(text(call.get("toolCallId")) and text(call.get("name")) for call in _requests(data))
        and not any("toolCallId" in fields(each) for item in others for each in items(item))
    )


class CopilotCLI(Format, plain.Translator):
    name = "copilot-cli"
    is_session_file = True
    header_type = "session.start"
    wants_unique_ids = True
    stores_errors = True

    def fits(self, record: Fields) -> bool:
        is_named = text(record.get("type")) and text(record.get("id"))
        return bool(is_named) and isinstance(record.get("data"), dict)

    def claims(self, record: Fields) -> bool:
        is_chained = "parentId" in record or self.is_header(record)
        return is_chained and text(record.get("type")).startswith(_TOPICS) and self.fits(record)

    def misnames_messages(self, values: Iterable[Any]) -> bool:
        events: dict[str, Fields] = {}
        called: set[str] = set()
        answered: set[str] = set()
        for event in map(fields, values):
            if not self.fits(event) or not _is_known(event):
                return True
            first = events.setdefault(event["id"], event)
            if first is not event and first != event:
                return True
            if event["type"] == _REPLY and _is_sent(event):
                called.update(call["toolCallId"] for call in _requests(_data(event)))
            elif event["type"] == _RESULT and _is_sent(event):
                answered.add(_data(event)["toolCallId"])
        # Where no event was lost, a result without a call shows that the call was not understood.
        parents = {text(event.get("parentId")) for event in events.values()}
        return not answered <= called and parents <= {"", *events}

    def read(self, value: Any) -> Message:
        kind, data = fields(value).get("type"), _data(value)
        if kind == _RESULT:
            part = Part(Kind.RESULT, value, text(data.get("toolCallId")))
            return Message(Role.TOOL, value, [part])
        if kind == _REPLY:
            calls = (Part(Kind.CALL, c, text(c.get("toolCallId"))) for c in _requests(data))
            return Message(Role.ASSISTANT, value, [Part(Kind.CONTENT, data.get("content")), *calls])
        if kind in _PROMPTS:
            return Message(Role.USER, value, [Part(Kind.CONTENT, data.get("content"))])
        return Message("", value, [Part(Kind.ASIDE, value)])

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = Replay(entries)
        messages = replay.messages
        owed: dict[str, int] = {}  # for each id, how many results are still to come
        summarised = None
        for entry in entries:
            event = fields(entry.value)
            kind, data = event.get("type"), _data(event)
            if not _is_sent(event):
                continue
            if kind in _PROMPTS or kind == _REPLY:
                messages.append(self.read_at(entry, event))
                messages[-1].id = event["id"]
                owed.update(Counter(part.id for part in messages[-1].parts[1:]))
                if kind == _REPLY:
                    replay.refusals.clear()
            elif kind == _RESULT:
                id = data["toolCallId"]
                if owed.get(id, 1):  # Of several results, the host keeps the first.
                    messages.append(self.read_at(entry, event))
                    owed[id] = owed.get(id, 1) - 1
            elif kind in ("abort", "session.resume"):
                _answer_last_calls(messages, owed)
            elif kind == "session.compaction_start":
                summarised = len(messages)
            elif kind == "session.compaction_complete":
                if data.get("success") and data.get("summaryContent"):
                    messages[: _first_kept(messages, summarised)] = [hosts.host_turn(entry)]
                    replay.refusals.clear()
                summarised = None
            elif kind == "session.error":
                error = f"{data.get('statusCode', '')} {text(data.get('message'))}".strip()
                if refusals.refuses_history(error):
                    replay.refusals.append((self.read_at(entry, event), error))
        if entries and not self.is_header(fields(entries[0].value)):
            # None is made up: the session's id is its folder's name, and a wrong one loses it.
            replay.faults.append(hosts.missing_header(self.header_type, entries[0], ""))
        return replay

    def output_path(self, result: Any) -> Path:
        has_failed = fields(_data(result).get("error")).get("message")
        return ("data", "error", "message") if has_failed else ("data", "result", "content")

    def write(self, message: Message) -> Any:
        if message.role != Role.ASSISTANT:
            return next(iter(message.blocks()), None)
        calls = [part.block for part in message.parts[1:] if not part.dropped]
        return edited(message.value, data=edited(_data(message.value), toolRequests=calls))

    def lost_result(self, call: Part, message: Message) -> Any:
        event = fields(message.value)
        return {
            "type": _RESULT,
            "data": {
                "toolCallId": call.id,
                "success": False,
                "error": {"message": OUTCOME_UNKNOWN},
            },
            "id": hosts.derived_uuid((event["id"], call.id)),
            "timestamp": event.get("timestamp"),
            "parentId": None,
        }

    def result_message(self, block: Any) -> Any:
        return block

    def with_call_id(self, part: Part, id: str) -> Any:
        if part.kind is Kind.CALL:
            return edited(part.block, toolCallId=id)
        return edited(part.block, data=edited(_data(part.block), toolCallId=id))

    def commit(self, replay: Replay) -> list[Entry]:
        """Also keeps the chain whole, and puts a new result after the start of its tool."""
        ids = [fields(entry.value)["id"] for entry in replay.entries]
        previous = dict(zip(ids[::-1], [*ids[-2::-1], None], strict=False))
        entries: list[Entry] = []
        new: list[Entry] = []
        for entry in super().commit(replay):
            event = fields(entry.value)
            if event["id"] not in previous:
                new.append(entry)
                continue
            if not event["type"].startswith(_WHILE_TOOLS_RUN):
                entries += new
                new.clear()
            entries.append(entry)
        entries += new
        for n, entry in enumerate(entries[1:], 1):
            event, before = fields(entry.value), fields(entries[n - 1].value)["id"]
            old = previous.get(event["id"])
            if old != before != event["id"] and event.get("parentId") == old:
                entries[n] = entry.holding(edited(event, parentId=before))
        return entries

    def rewrap(self, record: Any, value: Any) -> Any:
        return value

    def message_in(self, record: Any) -> Any:
        return record

    def session_id_and_cwd(self, records: list[Any]) -> tuple[str | None, str | None]:
        headers = [_data(record) for record in records if self.is_header(record)]
        contexts = (header.get("context") for header in headers)
        return hosts.first_field(headers, "sessionId"), hosts.first_field(contexts, "cwd")

    def translate(self, record: Fields) -> Fields:
        kind, data, time = record["type"], record["data"], record.get("timestamp")
        if kind == _REPLY:
            blocks = [plain.thought(data.get("reasoningText")), data.get("content")]
            for call in _requests(data):
                id, name = call.get("toolCallId"), call.get("name")
                blocks.append(plain.call(id, name, call.get("arguments")))
            return plain.message(
                Role.ASSISTANT, blocks, time, output_tokens=data.get("outputTokens")
            )
        if kind == _RESULT:
            output = value_at(record, self.output_path(record))
            result = plain.result(
                data.get("toolCallId"), None, output, data.get("success") is False
            )
            return plain.message(Role.TOOL, [result], time)
        said = {
            **dict.fromkeys((*_ROLES, *_PROMPTS), data.get("content")),
            "session.error": data.get("message"),
            "session.compaction_complete": data.get("summaryContent"),
            "hook.start": fields(data.get("input")).get("prompt"),
        }.get(kind)
        return (
            plain.message(_ROLES.get(kind, kind), [said], time) if said else plain.event(kind, time)
        )


def _answer_last_calls(messages: list[Message], owed: dict[str, int]) -> None:
    """The host answers open calls by itself, but only those that nothing else has followed."""
    last = next((m for m in reversed(messages) if m.role != Role.TOOL), None)
    for call in last.parts[1:] if last else ():
        if owed[call.id]:
            call.kind = Kind.ASIDE
            owed[call.id] -= 1


def _first_kept(messages: list[Message], summarised: int | None) -> int:
    """What was said while the summary was being written is kept, with the calls that it answers."""
    at = len(messages) if summarised is None else summarised
    while 0 < at < len(messages) and messages[at].role == Role.TOOL:
        at -= 1
    return at
