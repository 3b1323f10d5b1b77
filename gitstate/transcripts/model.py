"""What a check reads from every format, and where it marks its fixes.

It holds only what the rules need. `messages.MessageInfo` reads the rest on demand.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from gitstate.transcripts.values import Path, replaced

Severity = Literal["error", "warning"]
Fix = Callable[[], object]

UNRECOGNISED = "unrecognised"
"""The code of a fault or flaw that stops the whole history from being judged."""


# Neither is an `Enum`, whose members are slow to look up in the loops over every block.
class Role:
    USER, ASSISTANT, TOOL, SYSTEM = "user", "assistant", "tool", "system"


class Kind:
    """What a part is to the rules."""

    CONTENT = "content"
    ASIDE = "aside"  # kept, but with no bearing on pairing
    BLANK = "blank"
    CALL, RESULT = "call", "result"
    SERVER_CALL, SERVER_RESULT = "server call", "server result"
    SIGNED, UNSIGNED = "signed thinking", "unsigned thinking"
    REASONING = "reasoning"

    CALLS = (CALL, SERVER_CALL)
    RESULTS = (RESULT, SERVER_RESULT)


class Entry:
    """One stored record: a line of a file or an item of a list."""

    # Not a dataclass, which takes `gitstate log` a millisecond to define.
    __slots__ = ("index", "source", "valid_unicode", "value")

    def __init__(
        self, value: Any, index: int, source: bytes | None = None, valid_unicode: bool = False
    ) -> None:
        self.value = value
        self.index = index  # in a file of lines, the line number
        self.source = source  # how it was written; None once it is edited
        self.valid_unicode = valid_unicode  # the parser has already checked it

    def holding(self, value: Any) -> "Entry":
        """The entry at the same index with this value."""
        return self if value is self.value else Entry(value, self.index)


class Flaw(NamedTuple):
    """A fault within one block or message, and the repaired value."""

    code: str
    problem: str
    remedy: str = ""
    repaired: Any = None  # None makes it a warning


class Attachment(NamedTuple):
    """An image or a PDF."""

    is_image: bool
    data: str | bytes | None  # base64 or bytes; None if the block only refers to it
    type: str | None  # as labelled, such as `png`; None where the label is not sent
    relabel: Callable[[Any, str], Any]  # gives the block with another type


class Part:
    """A block of a message, or the whole of one that has no blocks."""

    # Defaults live on the class, since a large file makes millions of these.
    name = ""
    flaw: Flaw | None = None
    stays_open = False  # an async call, or a result that is not its call's last
    dropped = False

    def __init__(self, kind: str, block: Any, id: str = "") -> None:
        self.kind = kind
        self.block = block
        self.id = id


class Message:
    """A message that would be replayed."""

    entry: Entry
    id = ""  # set where the format requires unique ids
    flaw: Flaw | None = None
    nested = False  # one of a list inside its entry
    fixed = False  # made up by the host on replay, so it can't be edited
    changed = False
    dropped = False
    new_results: list[Part] | None = None
    followers: list["Message"] | None = None
    origin: Entry | None = None  # where a moved message came from

    def __init__(self, role: str, value: Any, parts: list[Part]) -> None:
        self.role = role
        self.value = value
        self.parts = parts

    @property
    def index(self) -> int:
        return self.entry.index

    def drop(self, part: Part | None = None) -> None:
        self.changed = True
        if part is None:
            self.dropped = True
        else:
            part.dropped = True

    def replace(self, part: Part, block: Any) -> None:
        self.changed = True
        part.block = block

    def rewrite(self, value: Any) -> None:
        self.changed = True
        self.value, self.parts = value, []

    def set(self, path: Path, new: Any) -> None:
        self.rewrite(replaced(self.value, path, new))

    def add_result(self, part: Part) -> None:
        self.changed = True
        self.new_results = self.new_results or []
        self.new_results.append(part)

    def follow_with(self, value: Any, origin: Entry | None = None) -> None:
        follower = Message("", value, [])
        follower.origin = origin
        self.followers = self.followers or []
        self.followers.append(follower)

    def blocks(self) -> list[Any]:
        """The blocks after the fixes, with new results after any that open the message."""
        kept = [part for part in self.parts if not part.dropped]
        at = next((n for n, part in enumerate(kept) if part.kind != Kind.RESULT), len(kept))
        return [part.block for part in (*kept[:at], *(self.new_results or ()), *kept[at:])]


class Stage(IntEnum):
    """A repair applies one stage's fixes and reads again, so that fixes never collide."""

    RECORDS = 0  # fixed while reading, so that later stages see past the damage
    ENTRIES = 1
    UNICODE = 2
    ATTACHMENTS = 3
    MESSAGES = 4
    NOTES = 5
    CONTENT = 6
    NAMES = 7
    IDS = 8
    REPEATS = 9
    PAIRING = 10
    ORDER = 11
    PROVIDER = 12


@dataclass(slots=True, eq=False, repr=False)
class Fault:
    code: str
    index: int | None
    problem: str
    remedy: str = ""  # empty where nothing can be done
    stage: Stage = Stage.RECORDS
    fix: Fix | None = None
    ids: tuple[str, ...] = ()
    severity: Severity = "error"
    loses_record: bool = False
    loss_range: tuple[float, float] | None = None  # a record lost in this range explains it
    removes: Any = None  # the output or the bytes that the fix takes away, or how many

    @classmethod
    def warning(cls, code: str, index: int | None, problem: str, *ids: str) -> "Fault":
        return cls(code, index, problem, ids=ids, severity="warning")


class Replay:
    """What a host would send, given these records."""

    path: Sequence[Entry] = ()  # in a tree, the live entries from the root down
    opening: Any = None  # a message that a fix puts before all others
    continued: bool = False  # the provider holds the earlier messages
    foreign_model: bool = False  # not served by the provider whose format this is
    model: str = ""  # the one that the next request goes to, if that is known
    has_new_model: bool = False  # another one wrote the last answer
    request: Mapping[str, Any] = MappingProxyType({})  # the body around the messages
    mended: Sequence[Fault] = ()  # by the repair so far, which may have dealt with the refusals

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self.messages: list[Message] = []
        self.faults: list[Fault] = []
        self.refusals: list[tuple[Message, str]] = []  # those that end the session, with their text
        self.notices: list[Message] = []  # what the host wrote as the model since its last answer

    def switch_to(self, model: str) -> None:
        old = self.model
        self.has_new_model |= bool(old) and not (model.startswith(old) or old.startswith(model))
        self.model = model

    def count_accepted(self) -> int:
        """How many of the messages were in a request that this model answered."""
        has_answer = False
        for position in range(0 if self.has_new_model else len(self.messages), 0, -1):
            is_reply = self.messages[position - 1].role == Role.ASSISTANT
            if has_answer and not is_reply:
                return position
            has_answer = is_reply
        return 0
