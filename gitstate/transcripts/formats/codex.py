"""Codex rollouts: a linear log whose `response_item` records hold Responses items."""

from typing import Any

from gitstate.transcripts.formats import hosts
from gitstate.transcripts.formats.base import OUTCOME_UNKNOWN
from gitstate.transcripts.formats.openai_responses import OpenAIResponses
from gitstate.transcripts.formats.vocabulary import COMPACTION, Vocabulary
from gitstate.transcripts.model import Entry, Fault, Message, Part, Replay, Role
from gitstate.transcripts.values import Fields, edited, fields, items, quoted

_RECORDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")


class Codex(OpenAIResponses):
    name = "codex"
    vocabulary = Vocabulary(
        events=(("compacted", COMPACTION),), usage_holders=("info",), usage=("last_token_usage",)
    )
    is_session_file = True
    message_records = _RECORDS
    message_key = "payload"
    header_type = "session_meta"

    def fits(self, record: Fields) -> bool:
        return record.get("type") in _RECORDS and "payload" in record

    def claims(self, record: Fields) -> bool:
        return self.fits(record)

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = Replay(entries)
        prompts: list[Message] = []  # from before a compaction that keeps them
        messages: list[Message] = []
        for entry in entries:
            record = fields(entry.value)
            kind, payload = record.get("type"), fields(record.get("payload"))
            if kind == "response_item":
                messages.append(self.read_at(entry, record.get("payload")))
            elif kind == "event_msg":
                if payload.get("type") == "thread_rolled_back":
                    _roll_back(prompts, _roll_back(messages, payload.get("num_turns")))
            elif kind == "compacted" and payload.get("replacement_history") is None:
                prompts += [m for m in messages if m.role == Role.USER and not m.fixed]
                messages = [hosts.host_turn(entry)]
            elif kind == "compacted":
                prompts = []
                messages = [self.read_at(entry, v) for v in items(payload["replacement_history"])]
                for message in messages:
                    message.nested = True
            elif not self.can_read(entry.value):
                replay.faults.append(Fault("corrupt-line", entry.index, "the item is not a record"))
        replay.messages = prompts + messages
        if entries and not any(self.is_header(fields(entry.value)) for entry in entries):
            self._add_header(replay, file_name)
        return replay

    def _add_header(self, replay: Replay, file_name: str) -> None:
        entries = replay.entries
        id, time = hosts.session_id(file_name, entries), hosts.first_time(entries)
        cwd = hosts.first_field((fields(e.value).get("payload") for e in entries), "cwd") or ""
        payload = {"id": id, "timestamp": time, "cwd": cwd}
        payload |= {"originator": "gitstate", "cli_version": "0.0.0", "source": "cli"}
        remedy = f"wrote a header with the id {quoted(id)}"
        replay.faults.append(hosts.missing_header(self.header_type, entries[0], remedy))
        entries.insert(0, Entry({"timestamp": time, "type": "session_meta", "payload": payload}, 0))

    def lost_result(self, call: Part, message: Message) -> Any:
        if fields(call.block)["type"] == "local_shell_call":
            return {"type": "function_call_output", "call_id": call.id, "output": OUTCOME_UNKNOWN}
        return super().lost_result(call, message)

    def wrap(self, value: Any, neighbour: Any) -> Any:
        time = fields(neighbour).get("timestamp")
        return {"timestamp": time, "type": "response_item", "payload": value}

    def renest(self, record: Any, values: list[Any]) -> Any:
        payload = edited(fields(record)["payload"], replacement_history=values)
        return edited(record, payload=payload)

    def message_in(self, record: Any) -> Any:
        is_item = fields(record).get("type") == "response_item"
        return super().message_in(record) if is_item else None

    def session_id_and_cwd(self, records: list[Any]) -> tuple[str | None, str | None]:
        headers = [record.get("payload") for record in records if self.is_header(record)]
        return hosts.first_field(headers, "id"), hosts.first_field(headers, "cwd")


def _roll_back(messages: list[Message], turns: Any) -> int:
    """Drops the last user turns, and returns how many more are left to drop."""
    left = turns if isinstance(turns, int) else 0
    while left > 0 and messages:
        left -= messages.pop().role == Role.USER
    return left
