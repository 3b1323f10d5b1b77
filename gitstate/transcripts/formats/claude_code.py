"""Claude Code sessions: a tree of rows, with one block of an Anthropic message in each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import orjson

from gitstate.transcripts import refusals
from gitstate.transcripts.formats.anthropic import Anthropic
from gitstate.transcripts.formats.hosts import first_field
from gitstate.transcripts.formats.tree import TreeFormat
from gitstate.transcripts.formats.vocabulary import COMPACTION, Vocabulary
from gitstate.transcripts.model import Entry, Fault, Kind, Message, Replay, Role, Stage
from gitstate.transcripts.values import Fields, edited, fields, items, quoted, text

_MESSAGE_TYPES = (Role.USER, Role.ASSISTANT)
_METADATA = {
    "summary": "leafUuid",
    "file-history-snapshot": "snapshot",
    **dict.fromkeys(
        ("queue-operation", "custom-title", "last-prompt", "permission-mode", "pr-link"),
        "sessionId",
    ),
}
_INHERITED = ("isSidechain", "userType", "cwd", "sessionId", "version", "gitBranch", "agentId")


class ClaudeCode(TreeFormat, Anthropic):
    name = "claude-code"
    vocabulary = Vocabulary(events=(("compact_boundary", COMPACTION),), record_costs=("costUSD",))
    message_records = _MESSAGE_TYPES
    id_key = "uuid"
    parent_key = "parentUuid"
    joins_next_message = False
    stores_errors = True

    def fits(self, record: Fields) -> bool:
        if "uuid" in record and "parentUuid" in record:
            return "type" in record
        return _METADATA.get(text(record.get("type"))) in record

    def claims(self, record: Fields) -> bool:
        return self.fits(record)

    def is_blank(self, words: str) -> bool:
        # Models do write a row of two newlines, and such sessions go on.
        return not words

    def could_be_leaf(self, record: Any) -> bool:
        return record.get("type") in _MESSAGE_TYPES and not _is_sidechain(record)

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = self.records(entries)
        self.account_for_rows(replay)
        rows: dict[str, Entry] = {}
        boundary = None
        for entry in replay.entries:
            id = entry.value.get("uuid")
            if id and isinstance(id, str):
                if id in rows:
                    problem = f"row {quoted(id)} is stored again; the last copy counts"
                    replay.faults.append(Fault.warning("duplicate-entry", entry.index, problem, id))
                rows[id] = entry
                if "compactMetadata" in entry.value and not _is_sidechain(entry.value):
                    boundary = entry
        leaf = _leaf(rows)
        if leaf is None:
            return replay
        spliced: dict[str, str] = {}
        if boundary and boundary.index < leaf.index:
            anchor, kept = _preserved(boundary.value, rows)
            if kept:
                children = (id for id, row in rows.items() if row.value.get("parentUuid") == anchor)
                spliced = dict.fromkeys(children, kept[-1])
                spliced.update(zip(kept, [anchor, *kept], strict=False))
                leaf = rows[kept[-1]] if leaf is rows[anchor] else leaf
        aside = _is_sidechain(leaf.value)
        replay.path, guesses = self.walk(
            rows, leaf, spliced, lambda row: _is_sidechain(row.value) == aside
        )
        self.relink(replay, guesses)
        self._read_path(
            replay, _parallel_rows(replay.path, rows), boundary.index if boundary else -1
        )
        return replay

    def _read_path(
        self, replay: Replay, beside: Mapping[Entry, list[Entry]], compacted: int
    ) -> None:
        """Reads the rows in the order sent: the whole of a response, and then its results."""
        messages = replay.messages
        held: list[Message] = []
        response = model = None
        for step in replay.path:
            for entry in (step, *beside[step]) if step in beside else (step,):
                row = entry.value
                body = row.get("message")
                if row.get("type") not in _MESSAGE_TYPES or not isinstance(body, dict):
                    continue
                message = self.read_at(entry, body)
                if message.role != Role.ASSISTANT:
                    if row.get("isMeta"):
                        _set_aside(message)
                    elif message.parts and message.parts[0].kind is Kind.RESULT:
                        _set_aside_typing(held, message)
                    if any(part.kind is Kind.CONTENT for part in message.parts):
                        response = None
                    held.append(message)
                elif row.get("isApiErrorMessage") or body.get("model") == "<synthetic>":
                    error = " ".join(text(fields(p.block).get("text")) for p in message.parts)
                    is_invalid = row.get("error") == "invalid_request"
                    is_current = row.get("isApiErrorMessage") and entry.index > compacted
                    if is_current and refusals.refuses_history(error, is_invalid):
                        replay.refusals.append((message, error))
                    replay.notices.append(message)
                else:
                    if response is None or body.get("id") != response:
                        messages += held
                        held.clear()
                    messages.append(message)
                    response, model = body.get("id"), body.get("model")
                    if replay.notices:
                        replay.refusals, replay.notices = [], []
        messages += held
        replay.model = text(model)
        replay.foreign_model = bool(model) and self.is_foreign(replay.model)
        # Rows don't record a change of model. A refusal in Anthropic's terms shows one.
        if any(refusals.is_anthropics(error) for _, error in replay.refusals):
            replay.foreign_model = False

    def own_faults(self, replay: Replay) -> Iterator[Fault]:
        yield from super().own_faults(replay)
        if refusals.PREVIOUS_ID in refusals.unexplained(replay, ()):
            # The host sends the last assistant row's id, and a row of its own has no valid one.
            problem = "the last assistant rows are the host's own, whose ids the provider refuses"
            remedy, index = (
                "removed the host's notices since the last answer",
                replay.notices[0].index,
            )

            def fix() -> None:
                # The refusals stay until every fault is mended, and then go too.
                refused = {message for message, _ in replay.refusals}
                for notice in set(replay.notices) - refused:
                    notice.drop()
                    replay.messages.append(notice)

            yield Fault("synthetic-tail", index, problem, remedy, Stage.PROVIDER, fix)

    def wrap(self, value: Any, neighbour: Any) -> Any:
        inherited = {key: neighbour[key] for key in (*_INHERITED, "timestamp") if key in neighbour}
        return {"parentUuid": None, **inherited, "type": Role.USER, "message": value, "uuid": ""}

    def pinned(self, replay: Replay) -> set[str]:
        ids: set[str] = set()
        for entry in replay.path:
            metadata = fields(entry.value.get("compactMetadata"))
            for key in ("preservedSegment", "preservedMessages"):
                for value in fields(metadata.get(key)).values():
                    ids.update(map(text, items(value) or [value]))
        return ids

    def tombstone(self, record: Any) -> Any:
        kept = (*_INHERITED, "timestamp", "parentUuid", "uuid")
        note = {"type": "system", "subtype": "informational", "content": "Removed by gitstate"}
        return {key: record[key] for key in kept if key in record} | note

    def adopt(self, record: Any, inserted: Mapping[str, list[str]]) -> Any:
        metadata = before = fields(record.get("compactMetadata"))
        listed = fields(metadata.get("preservedMessages"))
        ids = [text(id) for id in items(listed.get("uuids"))]
        if any(id in inserted for id in ids):
            ids = [each for id in ids for each in (id, *inserted.get(id, ()))]
            metadata = edited(metadata, preservedMessages=edited(listed, uuids=ids))
        segment = fields(metadata.get("preservedSegment"))
        if after_tail := inserted.get(text(segment.get("tailUuid"))):
            metadata = edited(metadata, preservedSegment=edited(segment, tailUuid=after_tail[-1]))
        return record if metadata is before else edited(record, compactMetadata=metadata)

    def is_generated(self, record: Fields) -> bool:
        return bool(record.get("isMeta") or record.get("isCompactSummary"))

    def session_id_and_cwd(self, records: list[Any]) -> tuple[str | None, str | None]:
        return first_field(records, "sessionId"), first_field(records, "cwd")

    def later_cwd(self, data: bytes) -> str | None:
        end = len(data)
        while (at := data.rfind(b'"relocatedCwd"', 0, end)) > 0:
            end = data.rfind(b"\n", 0, at) + 1
            line = data[end : data.find(b"\n", at) + 1 or None]
            with suppress(orjson.JSONDecodeError):  # A tool's input may have the same key.
                if (record := fields(orjson.loads(line))).get("type") == "relocated":
                    return first_field([record], "relocatedCwd")
        return None


def _is_sidechain(row: Fields) -> bool:
    return bool(row.get("isSidechain") or row.get("teamName"))


def _set_aside(message: Message) -> None:
    """The host writes its own notes among results, and sends them after those."""
    for part in message.parts:
        if part.kind is not Kind.RESULT:
            part.kind = Kind.ASIDE


def _set_aside_typing(held: list[Message], result: Message) -> None:
    """What the user types during parallel calls is stored among the results, and sent after all."""
    if len(result.parts) > 1:
        _set_aside(result)
    for at in range(len(held) - 1, -1, -1):
        if any(part.kind is Kind.RESULT for part in held[at].parts):
            for message in held[at + 1 :]:
                _set_aside(message)
            return


def _leaf(rows: Mapping[str, Entry]) -> Entry | None:
    parents = {text(row.value.get("parentUuid")) for row in rows.values()}
    seen: set[Entry] = set()
    leaves: list[Entry] = []
    for id in rows.keys() - parents:
        leaves += islice(filter(_is_spoken, _lineage(rows[id], rows, seen)), 1)
    # A loop has no childless row, and the rows before it would pass for the whole session.
    newest_first = list(rows.values())[::-1]
    newest = next(
        (row for row in newest_first if _is_spoken(row) and not _is_sidechain(row.value)), None
    )
    if newest and newest not in leaves and newest in _lineage(_parent(newest, rows), rows, set()):
        leaves.append(newest)
    leaves = leaves or [row for row in rows.values() if row.value.get("type") in _MESSAGE_TYPES]
    main = [row for row in leaves if not _is_sidechain(row.value)] or leaves
    # Inserted and salvaged rows share an index with their neighbour, and then the last one wins.
    return max(filter(set(main).__contains__, newest_first), key=lambda r: r.index, default=None)


def _is_spoken(row: Entry) -> bool:
    return row.value.get("type") in _MESSAGE_TYPES and not row.value.get("isMeta")


def _parent(row: Entry, rows: Mapping[str, Entry]) -> Entry | None:
    return rows.get(text(row.value.get("parentUuid")))


def _lineage(row: Entry | None, rows: Mapping[str, Entry], seen: set[Entry]) -> Iterator[Entry]:
    """The row and its ancestors, as far as one that has been seen."""
    while row is not None and row not in seen:
        seen.add(row)
        yield row
        row = _parent(row, rows)


def _preserved(boundary: Fields, rows: Mapping[str, Entry]) -> tuple[str, list[str]]:
    """The row after which a compaction splices earlier rows back in, and those rows."""
    metadata = fields(boundary.get("compactMetadata"))
    if named := fields(metadata.get("preservedMessages")):
        kept = [text(id) for id in items(named.get("uuids"))]
    else:
        named = fields(metadata.get("preservedSegment"))
        trail: dict[str, None] = {}
        id, head = text(named.get("tailUuid")), text(named.get("headUuid"))
        while id in rows and id not in trail and head not in trail:
            trail[id] = None
            id = text(rows[id].value.get("parentUuid"))
        kept = list(reversed(trail)) if head in trail else []
    anchor = text(named.get("anchorUuid"))
    is_usable = anchor in rows and anchor not in kept and len(set(kept) & rows.keys()) == len(kept)
    return anchor, kept if is_usable else []


def _response_id(row: Fields) -> str:
    if row.get("type") != Role.ASSISTANT:
        return ""
    return text(fields(row.get("message")).get("id")) or text(row.get("uuid"))


def _block_ids(row: Fields, kind: str, key: str) -> list[str]:
    blocks = map(fields, items(fields(row.get("message")).get("content")))
    return [text(block.get(key)) for block in blocks if block.get("type") == kind]


def _parallel_rows(path: Sequence[Entry], rows: Mapping[str, Entry]) -> dict[Entry, list[Entry]]:
    """Parallel calls fork the tree. Returns the rows off the path, by the row that they follow."""
    on_path = set(path)
    others = [
        r for r in rows.values() if r not in on_path and r.value.get("type") in _MESSAGE_TYPES
    ]
    if not others:
        return {}
    responses = {row: _response_id(row.value) for row in (*path, *others)}
    anchors = {id: entry for entry in path if (id := responses[entry])}
    beside: dict[Entry, list[Entry]] = {}
    siblings = [row for row in others if responses[row] in anchors]
    for row in siblings:
        beside.setdefault(anchors[responses[row]], []).append(row)
    unanswered: dict[str, Entry] = {}
    for row in (*siblings, *path):
        if response := responses[row]:
            for id in _block_ids(row.value, "tool_use", "id"):
                unanswered[id] = anchors[response]
        else:
            for id in _block_ids(row.value, "tool_result", "tool_use_id"):
                unanswered.pop(id, None)
    for row in others:
        ids = _block_ids(row.value, "tool_result", "tool_use_id")
        parent = _parent(row, rows)
        anchor = next((unanswered[id] for id in ids if id in unanswered), None)
        if anchor is None and ids and parent and parent not in on_path:
            # Where ids are reused, only the parent tells which call this answers.
            anchor = anchors.get(_response_id(parent.value))
        if anchor and _is_sidechain(row.value) == _is_sidechain(anchor.value):
            beside.setdefault(anchor, []).append(row)
            for id in ids:
                unanswered.pop(id, None)
    return beside
