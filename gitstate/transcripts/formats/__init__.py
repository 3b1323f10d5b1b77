"""The formats, and how one is recognised from content."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gitstate.errors import InvalidInputError
from gitstate.transcripts.formats.adk import ADK
from gitstate.transcripts.formats.anthropic import Anthropic, AnthropicBlocks
from gitstate.transcripts.formats.atif import ATIF
from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.formats.bedrock import Bedrock
from gitstate.transcripts.formats.claude_code import ClaudeCode
from gitstate.transcripts.formats.codex import Codex
from gitstate.transcripts.formats.copilot_cli import CopilotCLI
from gitstate.transcripts.formats.gemini import Gemini
from gitstate.transcripts.formats.gemini_cli import GeminiCLI
from gitstate.transcripts.formats.langchain import LangChain, is_shorthand
from gitstate.transcripts.formats.openai_chat import OpenAIChat
from gitstate.transcripts.formats.openai_responses import OpenAIResponses
from gitstate.transcripts.formats.opencode import Opencode
from gitstate.transcripts.formats.pi import Pi
from gitstate.transcripts.formats.plain import Translator
from gitstate.transcripts.formats.pydantic_ai import PydanticAI
from gitstate.transcripts.formats.qwen_code import QwenCode
from gitstate.transcripts.formats.vercel_model import VercelModel
from gitstate.transcripts.formats.vercel_ui import VercelUI
from gitstate.transcripts.formats.vocabulary import merge
from gitstate.transcripts.values import Fields, fields, items

ALL = (
    OpenAIChat(),
    Anthropic(),
    OpenAIResponses(),
    Gemini(),
    Bedrock(),
    LangChain(),
    ClaudeCode(),
    Pi(),
    Codex(),
    AnthropicBlocks(),
    CopilotCLI(),
    VercelUI(),
    VercelModel(),
    PydanticAI(),
    ADK(),
)
_READ_ONLY = (GeminiCLI(), QwenCode(), Opencode(), ATIF())
_TRANSLATORS = (*(format for format in ALL if isinstance(format, Translator)), *_READ_ONLY)
_BY_NAME: dict[str, Format] = {format.name: format for format in ALL}
FORMATS: tuple[str, ...] = tuple(_BY_NAME)
VOCABULARY = merge(format.vocabulary for format in ALL)

_ENOUGH_VOTES = 50
_LOOSE_PARTS = ("function_response", "functionResponse")  # Gemini's SDK groups them into turns


def named(name: str) -> Format:
    if name not in _BY_NAME:
        raise InvalidInputError(f"There is no format {name!r}. Choose from: {', '.join(FORMATS)}.")
    return _BY_NAME[name]


def translator_of(record: Fields) -> Translator | None:
    return next((each for each in _TRANSLATORS if each.claims(record)), None)


def translated(record: Fields) -> Fields | None:
    """The record in the common vocabulary, if its format needs that to be read."""
    translator = translator_of(record)
    return translator.translate(record) if translator else None


def is_conversation(values: Sequence[Any]) -> bool:
    """Whether the records can be shown as one, even if they can't be checked."""
    return bool(recognise(values) or why_unchecked(values))


def why_unchecked(values: Sequence[Any]) -> str | None:
    """For records that were not recognised, though they can be read."""
    found = (translator_of(fields(value)) for value in values[:_ENOUGH_VOTES])
    if (own := next(filter(None, found), None)) is None:
        return None
    what = f"this looks like {own.name}, but some of its records are not understood"
    what = what if isinstance(own, Format) else f"there are no rules for {own.name} sessions"
    return f"not recognised for checking: {what}. It can still be imported and viewed"


def recognise(values: Sequence[Any], wanted: str | None = None, likely: str = "") -> Format | None:
    """The format of the records. `likely` decides where the content fits several."""
    votes: Counter[Format] = Counter()
    seen: list[Fields] = []
    cast = 0
    for value in values:
        record = {"type": "human", "content": ""} if is_shorthand(value) else fields(value)
        seen.append(record)
        is_plain = len(record) == 2 and isinstance(record.get("content"), str)
        if is_plain and record.get("role") in ("user", "assistant"):
            continue
        if own := translator_of(record):  # One record is proof, and others would misread it.
            is_checked = isinstance(own, Format) and not own.misnames_messages(values)
            return named(own.name) if is_checked and wanted in (None, own.name) else None
        if wanted is None and _is_unsupported(record):
            return None
        for format in ALL:
            if format.claims(record):
                votes[format] += 1
                cast += 1
        if cast >= _ENOUGH_VOTES:
            break
    if wanted:
        chosen = named(wanted)
        # Read by the wrong rules, a valid history would look broken and be "repaired".
        if votes and not votes[chosen] and not any(isinstance(chosen, type(f)) for f in votes):
            return None
    elif votes[_BY_NAME["langchain"]] and not any(f.is_session_file for f in votes):
        chosen = _BY_NAME["langchain"]  # its lists may hold Chat messages too
    else:
        chosen = max(ALL, key=votes.__getitem__) if votes else named(likely or "openai-chat")
    if chosen.misnames_messages(values):
        return None
    fitting = sum(map(chosen.fits, seen))
    # Hosts keep adding kinds of record, so a smaller share of theirs must be known.
    return chosen if fitting * (10 if chosen.is_session_file else 2) >= len(seen) else None


def _is_unsupported(record: Fields) -> bool:
    """Whether it has tool calls of a dialect that would only be misread here."""
    if "role" not in record:
        return any(record.get(key) for key in _LOOSE_PARTS) and "content" not in record
    if any("type" in fields(part) for part in items(record.get("parts"))):
        return "content" not in record
    if any(fields(b).get("type") == "toolCall" for b in items(record.get("content"))):
        return True
    return any(
        "id" not in call and isinstance(fields(call.get("function")).get("arguments"), dict)
        for call in map(fields, items(record.get("tool_calls")))
    )
