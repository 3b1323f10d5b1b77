"""The events of a Google ADK session, each around one of Gemini's turns, in either spelling."""

from collections.abc import Iterable, Iterator
from typing import Any

from gitstate.transcripts.formats import plain
from gitstate.transcripts.formats.gemini import Gemini
from gitstate.transcripts.formats.gemini_cli import gemini_blocks
from gitstate.transcripts.formats.vocabulary import COMPACTION, Vocabulary
from gitstate.transcripts.model import Entry, Fault, Kind, Message, Part, Replay, Role
from gitstate.transcripts.values import Fields, as_text, edited, fields, items, text


def _field(holder: Any, *path: str) -> Any:
    for name in path:
        first, *others = name.split("_")
        found = fields(holder)
        holder = found.get(name, found.get(first + "".join(map(str.title, others))))
    return holder


def _readable(block: Any) -> Any:
    """With a tool's output as text, for `log` to quote. ADK puts a plain one under `result`."""
    output = fields(block).get("output")
    if not isinstance(output, dict):
        return block
    output = output["result"] if output.keys() == {"result"} else output
    return block | {"output": as_text(output)}


def _not_rewound(entries: list[Entry]) -> list[Entry]:
    """A rewind takes back everything from the start of the invocation that it names."""
    starts: dict[str, int] = {}
    for position, entry in enumerate(entries):
        starts.setdefault(text(_field(entry.value, "invocation_id")), position)
    kept, end = [], len(entries)
    for position in reversed(range(end)):
        if position < end:
            entry = entries[position]
            if undone := text(_field(entry.value, "actions", "rewind_before_invocation_id")):
                end = starts.get(undone, position)
            else:
                kept.append(entry)
    return kept[::-1]


class ADK(Gemini, plain.Translator):
    name = "adk"
    vocabulary = Vocabulary()
    # As it builds a request, ADK moves results to their calls and leaves out unpaired ones.
    healed_by_host = ("missing-result", "orphan-result", "duplicate-result")
    adjacent = False
    groups_results = False
    answers_at_once = False
    calls_follow_user = False

    def claims(self, record: Fields) -> bool:
        return "author" in record and ("invocation_id" in record or "invocationId" in record)

    def fits(self, record: Fields) -> bool:
        return self.claims(record)

    def misnames_messages(self, values: Iterable[Any]) -> bool:
        return not all(self.fits(fields(value)) for value in values)

    def message_in(self, record: Any) -> Any:
        return fields(record).get("content")

    def rewrap(self, record: Any, value: Any) -> Any:
        return edited(record, content=value)

    def write(self, message: Message) -> Any:
        """An event that has lost all its parts stays, for the sake of its actions."""
        return super().write(message) or edited(message.value, parts=[])

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay, slow = Replay(entries), set[str]()
        for entry in _not_rewound(entries):
            ids = _field(entry.value, "long_running_tool_ids")
            slow.update(map(text, ids if isinstance(ids, set) else items(ids)))
            replay.messages.append(self._read_event(entry, slow))
            replay.model = text(_field(entry.value, "model_version")) or replay.model
        return replay

    def _read_event(self, entry: Entry, slow: set[str]) -> Message:
        event, content = entry.value, self.message_in(entry.value)
        message = self.read_at(entry, content)
        # A tool that takes long, or needs a person, gives a first answer and later its result.
        keys = ("requested_tool_confirmations", "requested_auth_configs")
        asking = {id for key in keys for id in fields(_field(event, "actions", key))}
        is_from_client = _field(event, "author") == Role.USER
        for part in message.parts:
            part.stays_open = part.id in asking or (part.id in slow and not is_from_client)
            if part.kind is Kind.BLANK:
                part.kind = Kind.ASIDE
            elif part.kind is Kind.CALL:  # ADK's own requests to the client may have any role.
                message.role, message.flaw = Role.ASSISTANT, None
        message.parts = message.parts or [Part(Kind.ASIDE, content)]
        return message

    def own_faults(self, replay: Replay) -> Iterator[Fault]:
        """Which calls a model is sent, and so which need a signature, depends on the agent."""
        return iter(())

    def translate(self, record: Fields) -> Fields:
        time, usage = record.get("timestamp"), _field(record, "usage_metadata")
        summary = _field(record, "actions", "compaction", "compacted_content")
        content = fields(summary or record.get("content"))
        said = (_field(record, "error_code"), _field(record, "error_message"))
        error = ": ".join(filter(None, map(text, said)))
        if not (content.get("parts") or error):
            undone = text(_field(record, "actions", "rewind_before_invocation_id"))
            label = "state" if _field(record, "actions", "state_delta") else "event"
            return plain.event(f"rewind to before {undone}" if undone else label, time)
        outputs = (_field(usage, "candidates_token_count"), _field(usage, "thoughts_token_count"))
        message = plain.message(
            COMPACTION if summary else content.get("role") or Role.ASSISTANT,
            map(_readable, gemini_blocks(list(items(content.get("parts"))))),
            time,
            input_tokens=_field(usage, "prompt_token_count"),
            output_tokens=sum(count for count in outputs if type(count) is int),
        )
        return message | {"stopped": error}
