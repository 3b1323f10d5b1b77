"""What a stored error says: whether it blames the history, for what, and where."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby

from gitstate.transcripts.model import Fault, Message, Replay, Role, Stage

OVERFLOW, SIZE, IMAGE, PDF = "overflow", "size", "image", "pdf"
THINKING, ENCRYPTED, SERVER_ID, NAME, PREVIOUS_ID = "thinking", "encrypted", "server", "name", "id"
ABOUT_THINKING = (THINKING, ENCRYPTED)
_LACKS_THINKING = "lacks thinking"  # which dropping more of it can't mend

# For each topic its wordings, and the faults that would explain it. The first that matches counts.
_TOPICS = {
    PREVIOUS_ID: (r"previous_message_id", ("synthetic-tail",)),
    SERVER_ID: (r"srvtoolu_\[|server_tool_use\.(id|name)", ("foreign-server-call",)),
    NAME: (
        r"tool_?use\.name|(function|input\[\d+\])\.name\W.{0,40}(pattern|too long)",
        ("invalid-tool-name", "malformed-call"),
    ),
    PDF: (
        r"\bpdf\b.{0,60}(too (large|many)|pages|password|not valid|invalid)"
        r"|(invalid|process|corrupt\w*) pdf|\.(pdf|document)\.source|document has no pages",
        ("invalid-document", "too-many-attachments"),
    ),
    IMAGE: (
        r"\bimages?\b.{0,80}(too large|exceed|not match|invalid|not valid|not represent)"
        r"|(process|invalid|unsupported|valid|many)[ _]images?\b|\.image\.source|too much media",
        ("invalid-image", "too-many-attachments"),
    ),
    OVERFLOW: (
        r"(prompt|input|conversation) (is )?too long|maximum (context|prompt) length"
        r"|context[ _](length|window|limit|size).{0,20}(exceed|reached)"
        r"|(exceed|greater than|out of room in).{0,40}context[ _](length|window|limit|size)"
        r"|input token count.{0,40}exceeds|prompt token count.{0,40}exceeds|context overflow"
        r"|reduce the length of the messages|exceeded model token limit",
        ("context-overflow",),
    ),
    SIZE: (
        r"(request|payload|entity)[ _]too[ _]large|request exceeds the maximum|^\D{0,40}\b413\b",
        ("too-many-attachments", "invalid-image", "invalid-document", "context-overflow"),
    ),
    ENCRYPTED: (r"encrypted[ _]content", ("stale-thinking",)),
    _LACKS_THINKING: (
        r"missing.{0,10}thought.?signature|(reasoning|thinking).{0,80}must be passed"
        r"|reasoning_content.{0,20}is missing|missing.{0,10}reasoning_content",
        ("unsigned-call", "missing-reasoning"),
    ),
    THINKING: (
        r"thinking.{0,40}(block|signature)|signature.{0,30}thinking|thought.?signature|\.thinking\b"
        r"|reasoning.{0,80}(required following|is missing)|required .reasoning. item"
        r"|content.{0,60}maximum length 0\b|item with id .rs_",
        ("stale-thinking", "unsigned-thinking", "orphan-reasoning", "foreign-reasoning"),
    ),
}
_STATUS = r"^\D{0,40}(?<![.\[\w])([45]\d\d)\b"
_REJECTED = r"\b400\b|invalid[ _]?(request|argument)|validationexception|bad[ _]request"
_IN_HISTORY = (
    r"(messages|input|contents)[.\[]\d|tool[_ ](use|result|call|output)|surrogate|content blocks"
    r"|function[ _](call|response)"
)
# The account, the network, or a setting of the request.
_NOT_HISTORY = (
    r"rate.?limit|overload|quota|credit|billing|balance|subscription|(usage|plan|spend) limit"
    r"|extra usage|log ?in|api.?key|auth|credential|token (has )?expired|permission|organi[sz]ation"
    r"|account|region|location|terms|time.?out|timed out|network|connection|abort|try again later"
    r"|\bmodel\b|max_(\w+_)?tokens|budget_tokens|thinking\.\w|temperature|top_[pk]|effort|beta"
    r"|schema|\bsystem[.:]|parameter|output blocked|version|update|cache_control|thinking.? to be"
)
_TOOL_DEFINITION = r"(?<![.\w])tools[.\[]\d"
_ABOUT_PAIRS = r"unexpected .?tool_use_id|ids were found without|no tool (output|call) found"
_MAX_LENGTH = 2000


def _search(pattern: str, error: str) -> re.Match[str] | None:
    return re.search(pattern, error[:_MAX_LENGTH], re.IGNORECASE | re.DOTALL)


@lru_cache(64)
def topic_of(error: str) -> str:
    """Empty for an error with no wording that is known."""
    return next((name for name, (words, _) in _TOPICS.items() if _search(words, error)), "")


def refuses_history(error: str, is_invalid: bool = False) -> bool:
    """Whether an error blames the history. With `is_invalid`, the host called the request so."""
    status = _search(_STATUS, error)
    if (status and status[1] in ("401", "402", "403", "429")) or _search("rate.?limit|TPM", error):
        return False
    if _search(_TOOL_DEFINITION, error):
        return False
    if topic_of(error):
        return True
    is_rejected = status[1] in ("400", "422") if status else _search(_REJECTED, error)
    if _search(_IN_HISTORY, error):
        return bool(is_rejected or is_invalid or not (status or _search(_NOT_HISTORY, error)))
    return bool(is_rejected or is_invalid) and not _search(_NOT_HISTORY, error)


def is_anthropics(error: str) -> bool:
    """Whether a refusal is in Anthropic's own terms, and not those of any gateway."""
    is_own_topic = topic_of(error) in (THINKING, SERVER_ID, NAME, PREVIOUS_ID)
    return is_own_topic or bool(_search(r"\bmessages\.\d", error))


def about(replay: Replay, *topics: str) -> str:
    """The last of the refusals that end the session on one of these topics, or an empty text."""
    return next((error for _, error in reversed(replay.refusals) if topic_of(error) in topics), "")


def number_in(error: str, pattern: str) -> int:
    """The number at the `#` of the pattern, or 0."""
    found = _search(pattern.replace("#", r"(?<![\d.])(\d[\d,]{0,11})"), error)
    return int(next(filter(None, found.groups())).replace(",", "")) if found else 0


def unexplained(replay: Replay, faults: Iterable[Fault]) -> dict[str, str]:
    """By topic, the refusals for which neither these faults nor mended ones could be the reason."""
    if not replay.refusals:
        return {}
    codes = {fault.code for fault in (*faults, *replay.mended) if could_be_refused(fault)}
    errors = {topic_of(error): error for _, error in reversed(replay.refusals)}
    return {
        topic: error
        for topic, error in errors.items()
        if not (codes.intersection(_TOPICS[topic][1]) if topic else codes)
    }


def could_be_refused(fault: Fault) -> bool:
    """Whether the fault is one that the provider would see."""
    return fault.severity == "error" and (fault.stage > Stage.RECORDS or fault.loses_record)


def named_turn(replay: Replay, error: str) -> list[Message]:
    """The messages that an error names by position. Neighbours of one role were sent as one."""
    if _search(_ABOUT_PAIRS, error):
        return []  # The check would have found it there, so the host numbered them differently.
    if found := _search(r"\binput\[(\d{1,9})\]", error):
        return replay.messages[int(found[1]) :][:1]
    found = _search(r"\bmessages\.(\d{1,9})\b", error)
    turns = groupby(replay.messages, lambda message: message.role == Role.ASSISTANT)
    return next((list(t) for n, (_, t) in enumerate(turns) if found and n == int(found[1])), [])
