"""A history's entries, whether they came from a list or a file."""

from collections.abc import Iterable, Mapping
from typing import Any

from gitstate.transcripts import formats
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.model import Entry, Fault, Replay
from gitstate.transcripts.values import fields, items, text

LIST_KEYS = ("messages", "input", "contents", "history")


class Document:
    has_lines = False
    mark = b""
    wide_encoding = ""

    def __init__(self, unreadable: str = "") -> None:
        self.entries: list[Entry] = []
        self.faults: list[Fault] = []
        self.body: Mapping[str, Any] = {}  # the request around the list
        self.unreadable = unreadable  # why it is not a conversation, if parsing showed that

    @property
    def continued(self) -> bool:
        return bool(self.body.get("previous_response_id") or self.body.get("conversation"))

    def recognise(self, wanted: str | None = None) -> Format | None:
        if self.unreadable:
            return None
        likely = ""
        if "input" in self.body and "messages" not in self.body:
            likely = "openai-responses"
        elif "anthropic_version" in self.body or self.body.keys() >= {"system", "max_tokens"}:
            likely = "anthropic"
        return formats.recognise([entry.value for entry in self.entries], wanted, likely)

    def replay(
        self, format: Format, entries: list[Entry], model: str | None, file_name: str = ""
    ) -> Replay:
        replay = format.replay(entries, file_name)
        replay.continued |= self.continued
        replay.request = self.body
        replay.model = text(self.body.get("model") or self.body.get("modelId")) or replay.model
        if model:
            replay.switch_to(model)
            replay.foreign_model = format.is_foreign(model)
        return replay

    def with_values(self, values: Iterable[Any]) -> "Document":
        """The same request around another list."""
        other = from_value(list(values))
        other.body, other.unreadable = self.body, self.unreadable
        return other

    def write(self, entries: list[Entry]) -> bytes:
        data = self.render(entries)
        if self.wide_encoding:
            data = data.decode("utf-8", "surrogatepass").encode(self.wide_encoding, "surrogatepass")
        return self.mark + data

    def render(self, entries: list[Entry]) -> bytes:
        raise TypeError("only a file that was opened with exact=True can be written")


def list_key(body: Mapping[str, Any]) -> str | None:
    if "role" in body:
        return None
    keys = (k for k, v in body.items() if k in LIST_KEYS and isinstance(v, list))
    # Too many other things have `steps` for the name alone to count.
    is_trajectory = any(formats.translator_of(fields(s)) for s in items(body.get("steps"))[:1])
    return next(keys, "steps" if is_trajectory else None)


def from_value(value: Any, valid_unicode: bool = False) -> Document:
    document = Document()
    if isinstance(value, Mapping) and (key := list_key(value)):
        document.body, value = value, value[key]
    if not isinstance(value, list):
        return Document(f"it is a {type(value).__name__} that holds no list of messages")
    document.entries = [Entry(item, n, None, valid_unicode) for n, item in enumerate(value)]
    return document
