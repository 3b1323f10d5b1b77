"""A message in the common vocabulary, for formats whose records can't be read key by key."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from gitstate.transcripts.values import Fields


class Translator(ABC):
    """Enough of a format for `import`, `log` and the viewer. It takes a `Format` to check one."""

    name: ClassVar[str]

    @abstractmethod
    def claims(self, record: Fields) -> bool:
        """Whether the record has something that only this format has."""

    @abstractmethod
    def translate(self, record: Fields) -> Fields:
        """A claimed record as a `message` or an `event`. Any value in it may have any type."""


def message(role: Any, blocks: Iterable[Any], time: Any = None, **usage: Any) -> Fields:
    """`usage` is `input_tokens` (cached ones too), `output_tokens` and `cost`."""
    content = [block for block in blocks if block not in (None, "")]
    content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in content]
    return {"role": role, "content": content, "timestamp": time, "usage": usage}


def event(label: Any, time: Any = None) -> Fields:
    """A host's own record, which says nothing."""
    return {"type": label, "timestamp": time}


def thought(words: Any) -> Fields | None:
    return {"type": "thinking", "thinking": words} if words else None


def call(id: Any, name: Any, input: Any) -> Fields:
    return {"type": "tool-call", "call_id": id, "name": name, "input": input}


def result(id: Any, name: Any, output: Any, failed: bool = False) -> Fields:
    return {
        "type": "tool-result",
        "call_id": id,
        "name": name,
        "output": output,
        "is_error": failed,
    }
