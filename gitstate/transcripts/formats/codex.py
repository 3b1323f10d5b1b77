"""Codex rollouts: a linear log whose `response_item` records hold Responses items."""

from collections.abc import Iterable, Iterator
from typing import Any

from gitstate.transcripts import refusals
from gitstate.transcripts.formats import hosts
from gitstate.transcripts.formats.openai_responses import OpenAIResponses
from gitstate.transcripts.formats.vocabulary import COMPACTION, Vocabulary
from gitstate.transcripts.model import UNRECOGNISED, Entry, Fault, Message, Replay, Role
from gitstate.transcripts.values import (
    REMOVED,
    Fields,
    edited,
    fields,
    items,
    quoted,
    text,
)

_RECORDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
# Events that Codex writes afresh in every turn, so that one with a repeated ordinal can go.
_RESTATED = ("token_count", "thread_settings_applied")


class Codex(OpenAIResponses):
    name = "codex"
    vocabulary = Vocabulary(
        events=(("compacted", COMPACTION),), usage_holders=("info",), usage=("last_token_usage",)
    )
    is_session_file = True
    message_records = _RECORDS
    message_key = "payload"
    header_type = "session_meta"
    healed_by_host = ("missing-result", "orphan-result")

    def fits(self, record: Fields) -> bool:
        return record.get("type") in _RECORDS and "payload" in record

    def claims(self, record: Fields) -> bool:
        return self.fits(record)

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = Replay(entries)
        if is_paginated(fields(entry.value) for entry in entries):
            entries = replay.entries = list(_in_order(entries, replay.faults))
        prompts: list[Message] = []  # from before a compaction that keeps them
        messages: list[Message] = []
        for entry in entries:
            record = fields(entry.value)
            kind, payload = record.get("type"), fields(record.get("payload"))
            if kind == "response_item":
                messages.append(self.read_at(entry, record.get("payload")))
                if messages[-1].role == Role.ASSISTANT:
                    replay.refusals, replay.has_new_model = [], False
            elif kind == "turn_context":
                replay.switch_to(text(payload.get("model")) or replay.model)
            elif kind == "event_msg":
                if error := _refusal_in(payload):
                    replay.refusals.append((self.read_at(entry, payload), error))
                elif payload.get("type") == "thread_rolled_back":
                    replay.refusals = []
                    _roll_back(prompts, _roll_back(messages, payload.get("num_turns")))
            elif kind == "compacted" and payload.get("replacement_history") is None:
                prompts += [m for m in messages if m.role == Role.USER and not m.fixed]
                messages, replay.refusals = [hosts.host_turn(entry)], []
            elif kind == "compacted":
                prompts, replay.refusals = [], []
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
        if not self.fits(fields(entries[0].value)):
            replay.faults.append(hosts.foreign_header(entries[0]))
        id, time = hosts.session_id(file_name, entries), hosts.first_time(entries)
        cwd = hosts.first_field((fields(e.value).get("payload") for e in entries), "cwd") or ""
        payload = {"id": id, "timestamp": time, "cwd": cwd}
        payload |= {"originator": "gitstate", "cli_version": "0.0.0", "source": "cli"}
        remedy = f"wrote a header with the id {quoted(id)}"
        replay.faults.append(hosts.missing_header(self.header_type, entries[0], remedy))
        header: dict[str, Any] = {"timestamp": time, "type": "session_meta", "payload": payload}
        if is_paginated(fields(entry.value) for entry in entries):
            header["ordinal"], payload["history_mode"] = 0, "paginated"
        entries.insert(0, Entry(header, 0))

    def clear_notice(self, notice: Message) -> None:
        if fields(notice.value).get("type") == "error":
            notice.drop()
        else:  # It also ends the turn.
            notice.set(("error",), REMOVED)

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


def is_paginated(records: Iterable[Fields]) -> bool:
    """The header says so. Where that is lost, the first record's ordinal does."""
    first = next((record for record in records if "payload" in record), {})
    if first.get("type") == "session_meta":
        return fields(first["payload"]).get("history_mode") == "paginated"
    return first.get("type") in _RECORDS and _ordinal(first) is not None


def filler(previous: Fields, following: Fields, is_last: bool) -> Fields | None:
    """A record that the model never sees, for an ordinal that lies unused between these two.

    With `is_last`, `following` is itself being removed, and Codex may have counted it.
    """
    before, after = _ordinal(previous), _ordinal(following)
    if before is None or after is None or before + 1 >= after + is_last:
        return None
    note = {"type": "warning", "message": "[gitstate] removed"}
    time = previous.get("timestamp")
    return {"timestamp": time, "ordinal": before + 1, "type": "event_msg", "payload": note}


def as_thread(records: Iterable[Fields], id: str) -> Iterator[Fields]:
    """The records, renumbered, under a header that names another thread."""
    rest = list(records)
    header = rest.pop(next((n for n, r in enumerate(rest) if r.get("type") == "session_meta"), 0))
    about = fields(header.get("payload"))
    keys = [key for key in ("id", "session_id") if about.get(key, 0) == about.get("id")]
    header = edited(header, payload=edited(about, **dict.fromkeys(keys, id)))
    # A fork counts on from its parent.
    first = fields(about.get("history_base")).get("end_ordinal_exclusive")
    for ordinal, record in enumerate([header, *rest], first if type(first) is int else 0):
        yield edited(record, ordinal=ordinal)


def _refusal_in(event: Fields) -> str:
    if event.get("type") not in ("error", "task_complete", "turn_complete"):
        return ""
    error = event if event["type"] == "error" else event.get("error")
    words, kind = (
        text(error) or text(fields(error).get("message")),
        fields(error).get("codex_error_info"),
    )
    if kind == "context_window_exceeded":
        return words if refusals.topic_of(words) else f"{kind}: {words}"
    return words if refusals.refuses_history(words, is_invalid=kind == "bad_request") else ""


def _ordinal(record: Fields) -> int | None:
    ordinal = record.get("ordinal")
    return ordinal if type(ordinal) is int else None


def _in_order(entries: list[Entry], faults: list[Fault]) -> Iterator[Entry]:
    """The entries with rising ordinals. At any other, Codex stops showing and forking a thread."""
    seen: dict[int, Fields] = {}
    highest = last = -1  # as stored, and as renumbered
    highest_at = 0
    for entry in entries:
        record = fields(entry.value)
        ordinal, remedy = _ordinal(record), "renumbered the records from there on"
        if ordinal is None:
            if "payload" not in record:
                yield entry
                continue
            if record.get("ordinal") is not None:
                faults.append(Fault(UNRECOGNISED, entry.index, "an ordinal is not a number"))
            problem = "a record of a paginated rollout has no ordinal"
            faults.append(Fault("missing-ordinal", entry.index, problem, remedy))
        elif ordinal <= highest:
            problem = f"ordinal {ordinal} comes after {highest}, where Codex stops reading"
            faults.append(Fault("repeated-ordinal", entry.index, problem, remedy))
            if seen.get(ordinal) == record:
                faults[-1].remedy = "removed the copy of the record"
                continue
            if (event := fields(record.get("payload")).get("type")) in _RESTATED:
                faults[-1].remedy = f"removed the {event} event that repeats it"
                continue
        else:
            # A line that can't be read may stand for one ordinal.
            if seen and ordinal - highest > entry.index - highest_at:
                problem = f"ordinal {ordinal} follows {highest}, where an older Codex stops"
                faults.append(Fault.warning("skipped-ordinal", entry.index, problem))
            seen[ordinal], highest, highest_at = record, ordinal, entry.index
        last = max(last + 1, ordinal or 0)
        yield entry if ordinal == last else entry.holding(edited(record, ordinal=last))


def _roll_back(messages: list[Message], turns: Any) -> int:
    """Drops the last user turns, and returns how many more are left to drop."""
    left = turns if isinstance(turns, int) else 0
    while left > 0 and messages:
        left -= messages.pop().role == Role.USER
    return left
