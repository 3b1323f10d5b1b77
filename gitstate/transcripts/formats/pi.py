"""Sessions of pi and OpenClaw: a header, and then a tree (a plain sequence in version 1)."""

from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Any

from gitstate.transcripts import refusals
from gitstate.transcripts.formats import hosts
from gitstate.transcripts.formats.base import (
    OUTCOME_UNKNOWN,
    attached,
    call_flaw,
    tool_part,
    unread,
)
from gitstate.transcripts.formats.openai_chat import chat_content
from gitstate.transcripts.formats.tree import TreeFormat
from gitstate.transcripts.formats.vocabulary import COMPACTION, Vocabulary
from gitstate.transcripts.model import (
    UNRECOGNISED,
    Attachment,
    Entry,
    Fault,
    Kind,
    Message,
    Part,
    Replay,
    Role,
)
from gitstate.transcripts.values import REMOVED, Fields, edited, fields, items, quoted, text

_SETTINGS = ("model_change", "thinking_level_change")
_ENTRIES: tuple[str, ...] = (
    *_SETTINGS,
    "message",
    "compaction",
    "branch_summary",
    "custom",
    "custom_message",
)
_ENTRIES += ("label", "session_info")
_FAILED = ("error", "aborted")


class Pi(TreeFormat):
    name = "pi"
    vocabulary = Vocabulary(
        roles=(("toolresult", Role.TOOL),),
        call_types=("toolCall",),
        call_ids=("toolCallId",),
        tool_names=("toolName",),
        error_flags=("isError",),
        events=(
            ("compaction", COMPACTION),
            ("branch_summary", COMPACTION),
            ("custom_message", "custom"),
        ),
        input_tokens=("input",),
        cached_tokens=("cacheRead", "cacheWrite"),
        output_tokens=("output",),
    )
    message_records = ("message",)
    header_type = "session"
    id_key = "id"
    parent_key = "parentId"
    id_length = 8
    bare_results = True
    stores_errors = True

    def fits(self, record: Fields) -> bool:
        return self.claims(record) or record.keys() >= {"type", "id", "parentId", "timestamp"}

    def claims(self, record: Fields) -> bool:
        kind = record.get("type")
        if self.is_header(record):
            return "id" in record and ("cwd" in record or "version" in record)
        return kind in _SETTINGS or (kind == "message" and "role" in fields(record.get("message")))

    def could_be_leaf(self, record: Any) -> bool:
        return not self.is_header(record)

    def attachment(self, block: Fields) -> Attachment | None:
        is_image = block.get("type") == "image"
        return attached(block, block.get("data"), ("mimeType",), True) if is_image else None

    def is_thinking(self, part: Part) -> bool:
        return fields(part.block).get("type") == "thinking"

    def drop_thinking(self, replay: Replay, position: int, part: Part) -> None:
        reply = replay.messages[position]
        reply.drop(part)
        if "responses" not in text(fields(reply.value).get("api")):
            return
        # By the ids of the items that came with it, OpenAI would look for the reasoning.
        later = (replay.messages[at] for at in range(position + 1, len(replay.messages)))
        for message in (reply, *takewhile(lambda each: each.role != Role.ASSISTANT, later)):
            for each in message.parts:
                if "|" in each.id:
                    message.replace(each, self.with_call_id(each, each.id.partition("|")[0]))
                elif "textSignature" in fields(each.block):
                    message.replace(each, edited(each.block, textSignature=REMOVED))

    def read(self, value: Any) -> Message:
        found = fields(value)
        role = found.get("role")
        if role == "toolResult":
            part = tool_part(Kind.RESULT, value, found.get("toolCallId"))
            return Message(Role.TOOL, value, [part])
        if role != Role.ASSISTANT:
            is_sent = role in (Role.USER, "bashExecution", "custom")
            kind = Kind.CONTENT if is_sent and not found.get("excludeFromContext") else Kind.ASIDE
            return Message(Role.USER, value, [Part(kind, value)])
        parts = []
        for block in items(found.get("content")):
            body = fields(block)
            if body.get("type") == "toolCall":
                part = tool_part(Kind.CALL, block, body.get("id"))
                part.flaw = part.flaw or call_flaw(block, part.id, "arguments")
            elif body.get("thinkingSignature") and "claude" in text(found.get("model")):
                part = Part(Kind.SIGNED, block)
            else:
                part = Part(Kind.CONTENT, block)
            parts.append(part)
        # The host leaves out an empty turn by itself.
        message = Message(Role.ASSISTANT, value, parts or [Part(Kind.ASIDE, value)])
        if "errorMessage" in found and not text(found.get("stopReason")):
            message.flaw = unread("the stopReason of a failed turn")
        return message

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = self.records(entries)
        if not replay.entries:
            return replay
        self._ensure_header(replay, file_name)
        rows = self._rows(replay)
        if any("parentId" in entry.value for entry in replay.entries):
            self.account_for_rows(replay)
        elif replay.entries[0].value.get("version") not in (None, 1):
            unlinked = (entry for entry in replay.entries[1:] if "id" in entry.value)
            replay.faults += [Fault(UNRECOGNISED, e.index, "parentId is missing") for e in unlinked]
        if not rows:
            self._read_path(replay, _compacted(replay, replay.entries))
            return replay
        replay.path, guesses = self.walk(rows, _leaf(replay, rows), {}, lambda _: True)
        live = _compacted(replay, replay.path)
        # A broken link from the oldest kept entry, or above it, loses nothing that is replayed.
        has_summary = bool(live) and live[0].value.get("type") == "compaction"
        needed = {live[0], *live[2:]} if has_summary else set(live)
        self.relink(
            replay,
            {e: g for e, g in guesses.items() if e in needed or g[0].code == "parent-cycle"},
        )
        self._read_path(replay, live)
        return replay

    def _ensure_header(self, replay: Replay, file_name: str) -> None:
        entries = replay.entries
        header = next((entry for entry in entries if self.is_header(entry.value)), None)
        if header is entries[0]:
            return
        if header is None and entries[0].value.get("type") not in _ENTRIES:
            replay.faults.append(hosts.foreign_header(entries[0]))
        if header:
            entries.remove(header)
            remedy = "moved the header to the top"
        else:
            version = {"version": 3} if any("parentId" in e.value for e in entries) else {}
            id, time = hosts.session_id(file_name, entries), hosts.first_time(entries)
            record = {"type": self.header_type, **version, "id": id, "timestamp": time, "cwd": ""}
            header = Entry(record, 0)
            remedy = f"wrote a header with the id {quoted(id)}"
        replay.faults.append(hosts.missing_header(self.header_type, entries[0], remedy))
        entries.insert(0, Entry(header.value, 0, header.source))

    def _rows(self, replay: Replay) -> dict[str, Entry]:
        """The tree's entries by id, after repairing those that share one."""
        rows: dict[str, Entry] = {}
        stored: dict[str, Any] = {}
        renamed: dict[str, str] = {}
        taken: set[str] = set()
        kept, copies = [], []
        for entry in replay.entries:
            record, id = entry.value, self.id_of(entry)
            if not id or self.is_header(record) or "parentId" not in record:
                kept.append(entry)
                continue
            if stored.get(id) == record:
                copies.append(entry)
                continue
            if renamed and (parent := renamed.get(text(record["parentId"]))):
                entry = entry.holding(edited(record, parentId=parent))
            if id in stored:
                taken = taken or set(map(self.id_of, replay.entries))
                renamed[id] = new = self.fresh_id(f"{id}:{entry.index}", taken)
                problem = f"entry {quoted(id)} is stored twice"
                remedy = f"renamed the later entry {quoted(id)} to {quoted(new)}"
                fault = Fault("duplicate-entry", entry.index, problem, remedy, ids=(id,))
                replay.faults.append(fault)
                entry, id = entry.holding(edited(entry.value, id=new)), new
            stored[id], rows[id] = record, entry
            kept.append(entry)
        if copies:
            self._report_copies(replay, set(copies))
        replay.entries = kept
        return rows

    def _report_copies(self, replay: Replay, copies: set[Entry]) -> None:
        """Reports each run of duplicated entries as one fault."""
        for is_copy, stretch in groupby(replay.entries, copies.__contains__):
            if is_copy:
                run = list(stretch)
                ids = tuple(map(self.id_of, run))
                more = f" and the {len(ids) - 1} after it" if ids[1:] else ""
                what = f"entry {quoted(ids[0])}{more}"
                problem, remedy = f"this is a copy of {what}", f"removed the copy of {what}"
                fault = Fault("duplicate-entry", run[0].index, problem, remedy, ids=ids)
                replay.faults.append(fault)

    def _read_path(self, replay: Replay, live: Sequence[Entry]) -> None:
        compacted = live[0].index if live and live[0].value.get("type") == "compaction" else -1
        for entry in live:
            kind = entry.value.get("type")
            if kind == "message":
                body = fields(entry.value.get("message"))
                if body.get("stopReason") not in _FAILED:
                    replay.messages.append(self.read_at(entry, entry.value.get("message")))
                    if body.get("role") == Role.ASSISTANT:
                        replay.refusals.clear()
                        replay.model, replay.has_new_model = text(body.get("model")), False
                    continue
                replay.switch_to(text(body.get("model")) or replay.model)
                error = text(body.get("errorMessage"))
                if entry.index > compacted and refusals.refuses_history(error):
                    replay.refusals.append((self.read_at(entry, body), error))
            elif kind == "model_change":
                replay.switch_to(text(entry.value.get("modelId")))
            elif kind in ("custom_message", "branch_summary"):
                replay.messages.append(hosts.host_turn(entry))
            elif kind == "compaction" and entry is live[0]:
                replay.messages.append(hosts.host_turn(entry))
                for value in items(entry.value.get("retainedTail")):
                    message = self.read_at(entry, value)
                    if fields(value).get("stopReason") in _FAILED:
                        message.parts = [Part(Kind.ASIDE, value)]
                    message.nested = True
                    replay.messages.append(message)

    def commit(self, replay: Replay) -> list[Entry]:
        entries = super().commit(replay)
        if replay.path:
            return entries
        # Version 1 names the first kept entry by its position, which edits shift.
        position = {entry.index: n for n, entry in reversed(list(enumerate(entries)))}
        for n, entry in enumerate(entries):
            old = entry.value.get("firstKeptEntryIndex")
            if isinstance(old, int) and 0 < old < len(replay.entries):
                later = (replay.entries[k].index for k in range(old, len(replay.entries)))
                new = next((position[index] for index in later if index in position), n)
                if new != old:
                    entries[n] = entry.holding(edited(entry.value, firstKeptEntryIndex=new))
        return entries

    def write(self, message: Message) -> Any:
        if message.role == Role.ASSISTANT:
            return super().write(message)
        return next(iter(message.blocks()), None)

    def lost_result(self, call: Part, message: Message) -> Any:
        return {
            "role": "toolResult",
            "toolCallId": call.id,
            "toolName": fields(call.block).get("name"),
            "content": [{"type": "text", "text": OUTCOME_UNKNOWN}],
            "isError": True,
            "timestamp": fields(message.value).get("timestamp", 0),
        }

    def with_call_id(self, part: Part, id: str) -> Any:
        return edited(part.block, **{"id" if part.kind is Kind.CALL else "toolCallId": id})

    def wrap(self, value: Any, neighbour: Any) -> Any:
        links = {"id": "", "parentId": None} if "parentId" in neighbour else {}
        time = neighbour.get("timestamp")
        return {"type": "message", **links, "timestamp": time, "message": value}

    def renest(self, record: Any, values: list[Any]) -> Any:
        return edited(record, retainedTail=values)

    def pinned(self, replay: Replay) -> set[str]:
        return {text(entry.value.get("firstKeptEntryId")) for entry in replay.path}

    def tombstone(self, record: Any) -> Any:
        links = {key: record.get(key) for key in ("id", "parentId", "timestamp")}
        return {"type": "custom", "customType": "gitstate-removed", **links}

    def content_outside_parts(self, message: Message, body: Fields) -> list[Any] | None:
        return None if message.role == Role.ASSISTANT else chat_content(body)

    def stop_error(self, body: Fields) -> Any:
        reason = body.get("stopReason")
        return text(body.get("errorMessage")) or reason if reason in _FAILED else None

    def session_id_and_cwd(self, records: list[Any]) -> tuple[str | None, str | None]:
        headers = list(filter(self.is_header, records))
        return hosts.first_field(headers, "id"), hosts.first_field(headers, "cwd")


def _leaf(replay: Replay, rows: dict[str, Entry]) -> Entry:
    """The last entry, after moving behind it any descendants, which the host would leave out."""
    last = leaf = next(reversed(rows.values()))
    if not any(row.value["parentId"] == last.value["id"] for row in rows.values()):
        return last
    children = {text(row.value["parentId"]): row for row in rows.values()}
    moved: dict[Entry, None] = {}
    while child := children.get(leaf.value["id"]):
        if child is last or child in moved:
            return last  # A loop, which the walk reports.
        moved[child], leaf = None, child
    replay.entries = [entry for entry in replay.entries if entry not in moved] + list(moved)
    first = next(iter(moved))
    problem = "the entry is stored before its parent, the last entry, so it is not replayed"
    remedy, ids = "moved it after its parent", (first.value["id"],)
    replay.faults.append(Fault("misplaced-entry", first.index, problem, remedy, ids=ids))
    return leaf


def _compacted(replay: Replay, path: Sequence[Entry]) -> Sequence[Entry]:
    """The latest compaction, the entries that it kept, and those after it."""
    at = max((n for n, e in enumerate(path) if e.value.get("type") == "compaction"), default=None)
    if at is None:
        return path
    record, start = path[at].value, at
    if isinstance(record.get("firstKeptEntryIndex"), int) and not replay.path:
        start = record["firstKeptEntryIndex"]
    elif "retainedTail" not in record and (first := text(record.get("firstKeptEntryId"))):
        found = next((n for n in range(at + 1) if path[n].value.get("id") == first), None)
        start = _find_kept(replay, path, at, first) if found is None else found
    return [path[at], *path[start:at], *path[at + 1 :]]


def _find_kept(replay: Replay, path: Sequence[Entry], at: int, first: str) -> int:
    """Where the kept range starts when its first entry is gone. The host would drop all of it."""
    compaction = path[at]
    problem = f"the compaction keeps entries from {quoted(first)}, which is not before it"
    child = next((n for n in range(at) if path[n].value.get("parentId") == first), None)
    if child is None or "id" not in path[child].value:
        replay.faults.append(Fault.warning("broken-parent", compaction.index, problem, first))
        return at
    problem, remedy = f"{problem}, so all of them are lost", "made it keep those that remain"
    fault = Fault("broken-parent", compaction.index, problem, remedy, ids=(first,))
    fault.loses_record = True
    fault.loss_range = (path[child - 1].index if child else -1, path[child].index)
    replay.faults.append(fault)
    compaction.value = edited(compaction.value, firstKeptEntryId=path[child].value["id"])
    compaction.source = None
    return child
