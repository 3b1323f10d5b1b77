"""The interface of a format. The defaults describe a plain list of messages."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping
from typing import Any, ClassVar

from gitstate.transcripts.formats.vocabulary import COMMON, COMPACTION, Vocabulary
from gitstate.transcripts.model import (
    UNRECOGNISED,
    Attachment,
    Entry,
    Fault,
    Flaw,
    Kind,
    Message,
    Part,
    Replay,
    Role,
)
from gitstate.transcripts.values import (
    Fields,
    Path,
    edited,
    fields,
    items,
    quoted,
    replaced,
    text,
    value_at,
)

OUTCOME_UNKNOWN = (
    "[gitstate] The result of this call was lost: outcome unknown. "
    "It may have run, so check before you repeat it."
)
GAP_NOTE = "[gitstate] Part of the conversation is missing here."
EMPTY_NOTE = "[gitstate] This message had no text."
NO_DETAILS = "[gitstate] The call failed, and gave no details."
UNKNOWN_TOOL = "unknown_tool"

_MAX_NESTING = 6
_LABELS = frozenset(
    ("role", "type", "id", "name", "model", "timestamp", "usage", "cache_control", "status")
) | {"stop_reason", "stop_sequence", "finish_reason"}
_CALL_FIELDS = frozenset(
    (*COMMON.inputs, "call_id", "toolUseId", "caller", "namespace", "toolset_name")
) | {"partialJson", "thoughtSignature"}


class Format(ABC):
    name: ClassVar[str]
    vocabulary = Vocabulary()
    provider = ""  # whose limits hold where no model is known
    content_key = "content"
    nesting: tuple[str, ...] = ("content",)  # the keys under which blocks, or their holders, lie
    is_session_file = False
    message_records: tuple[str, ...] = ()  # in a session file, the types that hold a message
    message_key = "message"  # and where
    header_type = ""  # the type of the record that must open the file
    healed_by_host: tuple[str, ...] = ()  # faults of pairing that the host mends before it sends
    unpaired_words: Container[str] = ()  # its own keys and types about tools that need no pairing

    adjacent = True  # results come directly after their calls
    results_first = True  # and before the other blocks of their message
    groups_results = False  # and all in one message
    answers_at_once = False  # which is complete as soon as it exists
    joins_next_message = False  # a new result goes into the user message that is there
    bare_results = False  # a result is a message by itself
    answers_in_place = False  # a result replaces the block of its call
    merges_turns = False  # neighbouring assistant messages are one turn
    pairs_by_name = False  # ids are optional
    wants_unique_ids = False
    id_pattern = ""  # a regular expression for the call ids that the provider accepts
    name_pattern = ""  # likewise for the names of tools
    sent_to_any_model = False  # with no host between to adapt it
    stores_errors = False  # always, so that a session with none has not been refused
    sends_item_ids = False
    has_reasoning_items = False
    opens_with_user = False
    calls_follow_user = False

    @abstractmethod
    def fits(self, record: Fields) -> bool:
        """Whether the record could belong to this format."""

    @abstractmethod
    def claims(self, record: Fields) -> bool:
        """Whether the record has something that only this format has."""

    @abstractmethod
    def read(self, value: Any) -> Message: ...

    @abstractmethod
    def lost_result(self, call: Part, message: Message) -> Any:
        """A block that says "outcome unknown", or None where the call must go instead."""

    @abstractmethod
    def with_call_id(self, part: Part, id: str) -> Any:
        """The block of a call or result, renamed."""

    def misnames_messages(self, values: Iterable[Any]) -> bool:
        """Whether a session file holds messages, but none in a record that would be replayed."""
        found = False
        for record in map(fields, values if self.is_session_file else ()):
            if "role" in fields(record.get(self.message_key)):
                if record.get("type") in self.message_records:
                    return False
                found = True
        return found

    def is_header(self, record: Fields) -> bool:
        return bool(self.header_type) and record.get("type") == self.header_type

    def accepts_id(self, id: str) -> bool:
        return bool(re.fullmatch(self.id_pattern, id) if self.id_pattern else id)

    def body(self, value: Any) -> Fields:
        """The fields of a message, from inside any wrapper."""
        return fields(value)

    def output_path(self, result: Any) -> Path:
        """Where a result's block has the tool's output."""
        path: Path = ()
        body = fields(result)
        for key in (*self.vocabulary.envelopes, *self.vocabulary.result_keys):
            if inner := fields(body.get(key)):
                path, body = (*path, key), inner
        keys = (*COMMON.outputs, *self.vocabulary.outputs, "result")
        return (*path, next(filter(body.get, keys), keys[0]))

    def name_path(self, call: Any) -> Path:
        """Where a call's block has the tool's name."""
        found = fields(call)
        keys = (*self.vocabulary.call_keys, *self.vocabulary.call_details)
        return next(((key, "name") for key in keys if found.get(key)), ("name",))

    def attachment(self, block: Fields) -> Attachment | None:
        return None

    def attachments(self, holder: Any, path: Path = ()) -> list[tuple[Path, Attachment]]:
        """Those of a message, including the ones inside its results."""
        body, found = holder if type(holder) is dict else fields(holder), []
        for key in self.nesting:
            inner = body.get(key)
            if inner is None or type(inner) is str or len(path) > _MAX_NESTING:
                continue
            if isinstance(inner, dict):
                found += self.attachments(inner, (*path, key))
            for n, block in enumerate(items(inner)):
                if type(block) is dict and "text" in block and len(block) < 3:
                    continue  # The usual case.
                if attached := self.attachment(fields(block)):
                    found.append(((*path, key, n), attached))
                else:
                    found += self.attachments(block, (*path, key, n))
        return found

    def text_block(self, words: str, replacing: Any) -> Any:
        return {"type": "text", "text": words}

    def own_faults(self, replay: Replay) -> Iterable[Fault]:
        """By the rules that only this format's providers have."""
        return ()

    def is_foreign(self, model: str) -> bool:
        """Whether the model is served by a gateway, with milder rules than this format's."""
        return False

    def is_thinking(self, part: Part) -> bool:
        return part.kind in (Kind.SIGNED, Kind.UNSIGNED, Kind.REASONING)

    def drop_thinking(self, replay: Replay, position: int, part: Part) -> None:
        replay.messages[position].drop(part)

    def clear_notice(self, notice: Message) -> None:
        notice.drop()

    def progress_mark(self, result: Part) -> str | None:
        """An unknown field of a result, which may say that more results will follow."""
        return None

    def may_end_on(self, empty_reply: Message) -> bool:
        return False

    def write(self, message: Message) -> Any:
        """A message whose parts were changed, or None where nothing is left of it."""
        blocks = message.blocks()
        return edited(message.value, **{self.content_key: blocks}) if blocks else None

    def result_message(self, block: Any) -> Any:
        return block if self.bare_results else {"role": "user", self.content_key: [block]}

    def user_message(self, note: str) -> Any:
        return {"role": "user", "content": note}

    def replay(self, entries: list[Entry], file_name: str) -> Replay:
        replay = Replay()
        for entry in entries:
            if entry.value is None:
                problem, remedy = "the item is null", "removed it"
                replay.faults.append(Fault("corrupt-line", entry.index, problem, remedy))
                continue
            if not self.can_read(entry.value):
                problem = f"the item is a {type(entry.value).__name__}, not a message"
                replay.faults.append(Fault("corrupt-line", entry.index, problem))
            replay.entries.append(entry)
            replay.messages.append(self.read_at(entry, entry.value))
        return replay

    def can_read(self, value: Any) -> bool:
        return isinstance(value, dict) or bool(fields(value))

    def read_at(self, entry: Entry, value: Any) -> Message:
        message = self.read(value)
        message.entry = entry
        return message

    def commit(self, replay: Replay) -> list[Entry]:
        """The entries with the fixes that were marked on their messages."""
        outcome = self.outcomes(replay.messages)
        entries = [] if replay.opening is None else [Entry(replay.opening, 0)]
        for entry in replay.entries:
            entries += outcome.get(entry, (entry,))
        return entries

    def outcomes(self, messages: list[Message]) -> dict[Entry, list[Entry]]:
        """What replaces each entry that a fix touched."""
        outcome: dict[Entry, list[Entry]] = {}
        nested: dict[Entry, list[Message]] = {}
        for message in messages:
            entry = message.entry
            if message.nested:
                nested.setdefault(entry, []).append(message)
            elif message.changed or message.followers:
                value = self.final(message)
                own = [] if value is None else [entry.holding(self.rewrap(entry.value, value))]
                outcome[entry] = own + [self._entry_of(f, entry) for f in message.followers or ()]
        for entry, group in nested.items():
            if any(message.changed or message.followers for message in group):
                every = (each for first in group for each in (first, *(first.followers or ())))
                values = [value for each in every if (value := self.final(each)) is not None]
                outcome[entry] = [entry.holding(self.renest(entry.value, values))]
        return outcome

    def final(self, message: Message) -> Any:
        if message.dropped:
            return None
        has_new_blocks = message.changed and (message.parts or message.new_results)
        return self.write(message) if has_new_blocks else message.value

    def _entry_of(self, follower: Message, after: Entry) -> Entry:
        if follower.origin:
            return Entry(follower.origin.value, after.index, follower.origin.source)
        return Entry(self.wrap(self.final(follower), after.value), after.index)

    def wrap(self, value: Any, neighbour: Any) -> Any:
        """A new record for a message."""
        return value

    def rewrap(self, record: Any, value: Any) -> Any:
        """The record with its message replaced."""
        if not self.is_session_file:
            return value
        is_same = fields(record).get(self.message_key) is value
        return record if is_same else edited(record, **{self.message_key: value})

    def renest(self, record: Any, values: list[Any]) -> Any:
        """A compaction record with the messages inside it replaced."""
        return record

    def class_of(self, made: Fields) -> str | None:
        """The dataclass to store an edited message or block as, if a dict won't do among them."""
        return None

    def message_in(self, record: Any) -> Any:
        """The message that a record holds, or None for a host's own record."""
        return fields(record).get(self.message_key) if self.is_session_file else record

    def role_and_call_ids(self, record: Any) -> tuple[str, list[str]]:
        """The ids that it calls or answers. Any message with a result has the role `TOOL`."""
        message = self.read(self.message_in(record))
        parts = [part for part in message.parts if part.kind in (Kind.CALL, Kind.RESULT)]
        role = Role.TOOL if any(part.kind is Kind.RESULT for part in parts) else message.role
        return role, [part.id or part.name for part in parts]

    def is_one_response(self, first: Any, second: Any) -> bool:
        """Whether two neighbouring assistant records must be sent together."""
        return self.merges_turns

    def is_compaction(self, record: Fields) -> bool:
        return (record.get("subtype") or record.get("type"), COMPACTION) in self.vocabulary.events

    def content_outside_parts(self, message: Message, body: Fields) -> list[Any] | None:
        """The content to show before the calls. None if each of its blocks is a part already."""
        return None

    def thinking_in(self, block: Fields) -> Fields | None:
        """The object that holds a block's thinking, if the format marks it by a key."""
        return None

    def stop_error(self, body: Fields) -> Any:
        """Why a reply was cut short, if it was."""
        return None

    def is_generated(self, record: Fields) -> bool:
        """Whether the host wrote this message in the user's name."""
        return False

    def session_id_and_cwd(self, records: list[Any]) -> tuple[str | None, str | None]:
        return None, None

    def later_cwd(self, data: bytes) -> str | None:
        """The folder that the session was last moved to, found without parsing the whole file."""
        return None


def attached(
    block: Any, data: Any, label: Path, is_image: bool, prefix: str = "image/"
) -> Attachment:
    """The attachment of a block that has its type at the path `label`."""
    # Some hosts put a reference to a store of their own in place of the data.
    is_inline = isinstance(data, bytes) or (isinstance(data, str) and ":" not in data[:16])
    named = text(value_at(block, label)).removeprefix(prefix)
    return Attachment(
        is_image,
        data if is_inline else None,
        named,
        lambda old, new: replaced(old, label, prefix + new),
    )


def attached_url(block: Any, path: Path, is_image: bool) -> Attachment | None:
    """The same for a block with a URL at the path. Of other files, only a PDF is one."""
    url = text(value_at(block, path))
    found = re.match(r"data:(image/|application/pdf)([^;,]{0,40})(?:;[^;,]{1,40})??;base64,", url)
    if found is None:
        return Attachment(True, None, "", lambda old, _: old) if is_image else None
    data = url[found.end() :]
    return Attachment(
        found[1] == "image/",
        data,
        found[2],
        lambda old, new: replaced(old, path, f"data:image/{new};base64,{data}"),
    )


def unread_field(value: Any, known: Container[str] = ()) -> str | None:
    """For a message or block that looks empty, an unknown field that may hold its text."""
    for key, item in fields(value).items():
        is_filled = item.strip() if isinstance(item, str) else items(item) or fields(item)
        if is_filled and key not in _LABELS and key not in known:
            return str(key)
    return None


def unread(what: str) -> Flaw:
    """Marks a call or a result that the reader can't account for."""
    return Flaw(UNRECOGNISED, f"{what} is in an unknown form")


def tool_part(kind: str, block: Any, id: Any) -> Part:
    """A call or a result, which is understood only if its id is a string."""
    if isinstance(id, str):
        return Part(kind, block, id)
    part = Part(kind, block)
    part.flaw = unread(f"the id of a {kind}")
    return part


def foreign_call(call: Fields, key: str) -> Flaw | None:
    """For a call that lacks its name or its input under `key`, a field that may hold it."""
    lacks = "name" not in call or key not in call
    other = next((k for k in call if k not in _LABELS and k not in _CALL_FIELDS), None)
    return unread(f"a call with {quoted(str(other))}") if lacks and other else None


def call_flaw(call: Any, id: str, key: str, optional: bool = False) -> Flaw | None:
    """The fault of a call that needs a name, and an object under `key`."""
    found = fields(call)
    arguments = found.get(key)
    if not found.get("name"):
        return foreign_call(found, key) or nameless(call, id)
    if isinstance(arguments, (dict, Mapping)) or (optional and arguments is None):
        return None
    if foreign := foreign_call(found, key):
        return foreign
    wrapped = {} if arguments is None else {"malformed_input": arguments}
    problem = f"the input of call {quoted(id or text(found['name']))} is not an object"
    repaired = edited(call, **{key: wrapped})
    return Flaw("malformed-call", problem, "wrapped the input in an object", repaired)


def nameless(call: Any, id: str) -> Flaw:
    problem, remedy = f"call {quoted(id)} names no tool", f"named the tool {UNKNOWN_TOOL!r}"
    return Flaw("malformed-call", problem, remedy, edited(call or {}, name=UNKNOWN_TOOL))


def within(flaw: Flaw | None, block: Any, key: str) -> Flaw | None:
    """The flaw of a value that sits under `key` of its block."""
    if flaw is None or flaw.repaired is None:
        return flaw
    return flaw._replace(repaired=edited(block, **{key: flaw.repaired}))


def empty_error(id: str, repaired: Any) -> Flaw:
    problem = f"the error result for {quoted(id)} is empty"
    return Flaw("empty-content", problem, "gave it a labelled text", repaired)
