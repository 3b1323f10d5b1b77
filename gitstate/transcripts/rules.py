"""Every rule about replayed messages other than pairing, and the order in which all apply."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count

from gitstate.transcripts import refusals
from gitstate.transcripts.attachments import attachment_faults
from gitstate.transcripts.formats.anthropic import CLAUDE_NAMES
from gitstate.transcripts.formats.base import (
    EMPTY_NOTE,
    GAP_NOTE,
    UNKNOWN_TOOL,
    Format,
    unread_field,
)
from gitstate.transcripts.formats.bedrock import BEDROCK_NAMES
from gitstate.transcripts.formats.notes import IN_USER_MESSAGE, as_notes
from gitstate.transcripts.model import Fault, Flaw, Kind, Message, Part, Replay, Role, Stage
from gitstate.transcripts.pairing import Pairing
from gitstate.transcripts.providers import is_a
from gitstate.transcripts.values import (
    REMOVED,
    edited,
    fields,
    quoted,
    replaced,
    scrubbed,
    text,
    value_at,
)


def find_faults(format: Format, replay: Replay, ready: bool) -> tuple[list[Fault], list[str]]:
    """All faults of a replay, and its pending calls."""
    everything = replay.messages
    faults = list(replay.faults)
    replay.messages = _without_copies(format, everything, faults)
    faults += _content(format, replay)
    faults += attachment_faults(format, replay)
    faults += format.own_faults(replay)
    pairing = Pairing(format, replay, ready)
    faults += _tool_names(format, replay, pairing.placed_calls())
    faults += as_notes(format, replay, pairing.users_calls, "misplaced-call", IN_USER_MESSAGE)
    noted = {id for fault in faults if fault.stage is Stage.NOTES for id in fault.ids}
    faults += [f for f in pairing.faults if not noted or noted.isdisjoint(f.ids)]
    if format.has_reasoning_items:
        faults += _reasoning(replay.messages, ready)
    if format.opens_with_user or format.calls_follow_user:
        faults += _turn_order(format, replay)
    if ready:
        faults += _ending(replay.messages, pairing.pending)
    replay.messages = everything
    return faults, pairing.pending


def _without_copies(format: Format, messages: list[Message], faults: list[Fault]) -> list[Message]:
    taken = {message.id for message in messages}
    if taken <= {""}:
        return messages
    first: dict[str, Message] = {}
    serial = count(2)
    kept = []
    for message in messages:
        earlier = first.setdefault(message.id, message) if message.id else message
        is_copy = earlier is not message and earlier.value == message.value
        if not is_copy:
            kept.append(message)
        if not is_copy and (earlier is message or not format.sends_item_ids):
            continue
        name = quoted(message.id)
        fault = Fault("duplicate-entry", message.index, f"item {name} is stored twice")
        fault.stage, fault.ids = Stage.ENTRIES, (message.id,)
        if is_copy:
            fault.remedy, fault.fix = f"removed the copy of item {name}", message.drop
        else:
            new = next(id for n in serial if (id := f"{message.id[:54]}_{n}") not in taken)
            fault.remedy = f"renamed the later item {name} to {quoted(new)}"
            fault.fix = partial(message.rewrite, edited(message.value, id=new))
        faults.append(fault)
    return kept


def _content(format: Format, replay: Replay) -> Iterator[Fault]:
    for message in replay.messages:
        if message.fixed:
            continue
        index = message.index
        if not message.entry.valid_unicode and scrubbed(message.value) is not message.value:
            problem = "a string holds half of a surrogate pair, or bytes that are not UTF-8"
            remedy = "replaced it with U+FFFD, or removed the signed block that held it"
            fix = partial(_scrub, format, message)
            yield Fault("invalid-unicode", index, problem, remedy, Stage.UNICODE, fix)
        if message.flaw:
            yield _flaw(message, None, message.flaw)
        is_last_reply = message is replay.messages[-1] and message.role == Role.ASSISTANT
        may_be_empty = is_last_reply and len(message.parts) < 2 and format.may_end_on(message)
        if not message.parts and not may_be_empty:
            yield _empty(format, message)
        for part in message.parts:
            if part.flaw:
                yield _flaw(message, part, part.flaw)
            elif part.kind is Kind.BLANK and not may_be_empty:
                yield _blank(message, part)
            elif part.kind is Kind.UNSIGNED and not replay.foreign_model:
                problem, remedy = "a thinking block has no signature", "removed the thinking block"
                fault = Fault("unsigned-thinking", index, problem, remedy, Stage.CONTENT)
                fault.fix, fault.removes = partial(message.drop, part), part.block
                yield fault


def _tool_names(
    format: Format, replay: Replay, calls: Iterable[tuple[Message, Part]]
) -> Iterator[Fault]:
    error, pattern = refusals.about(replay, refusals.NAME), format.name_pattern
    if error:
        longest = refusals.number_in(error, r"(?:at most|length|less than or equal to) #")
        letter = "[a-zA-Z0-9_-]" if "pattern" in error else "(?s:.)"
        pattern = f"{letter}{{1,{min(longest, 1000) or 64}}}"
    elif replay.foreign_model:
        return
    elif not pattern and is_a(replay.model, "claude"):
        pattern = BEDROCK_NAMES if is_a(replay.model, "bedrock") else CLAUDE_NAMES
    accepts = re.compile(pattern).fullmatch
    # A host may adapt a name as it sends it, and then the provider goes on answering.
    is_adapted = not format.name_pattern and not error and pattern
    accepted = set(replay.messages[: replay.count_accepted()] if is_adapted else ())
    for message, call in calls if pattern else ():
        path = format.name_path(call.block)
        name = text(value_at(call.block, path))
        if name and not accepts(name) and message not in accepted:
            new = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
            new = new if accepts(new) else UNKNOWN_TOOL
            problem = f"the provider does not accept {quoted(name)} as the name of a tool"
            remedy = f"renamed the tool {quoted(name)} to {quoted(new)}"
            fix = partial(message.replace, call, replaced(call.block, path, new))
            code, ids = "invalid-tool-name", (call.id,)
            yield Fault(code, message.index, problem, remedy, Stage.NAMES, fix, ids)


def _scrub(format: Format, message: Message) -> None:
    for part in message.parts:
        if part.kind is Kind.SIGNED and scrubbed(part.block) is not part.block:
            message.drop(part)
    value = format.write(message) if message.changed else message.value
    if value is None:
        message.drop()
    else:
        message.rewrite(scrubbed(value))


def _flaw(message: Message, part: Part | None, flaw: Flaw) -> Fault:
    ids = (part.id,) if part and part.id else ()
    if flaw.repaired is None:
        return Fault.warning(flaw.code, message.index, flaw.problem, *ids)
    if part:
        stage, fix = Stage.CONTENT, partial(message.replace, part, flaw.repaired)
    else:
        stage, fix = Stage.MESSAGES, partial(message.rewrite, flaw.repaired)
    return Fault(flaw.code, message.index, flaw.problem, flaw.remedy, stage, fix, ids)


def _empty(format: Format, message: Message) -> Fault:
    index, content = message.index, fields(message.value).get(format.content_key, REMOVED)
    key = unread_field(message.value)
    if key is None:
        problem, remedy = "the message is empty", "removed the empty message"
        return Fault("empty-content", index, problem, remedy, Stage.CONTENT, message.drop)
    if content is REMOVED or key == format.content_key:
        return Fault.warning(
            "empty-content", index, f"the message has {quoted(key)} in an unknown form"
        )
    note = format.user_message(EMPTY_NOTE)[format.content_key]
    fix = partial(message.rewrite, edited(message.value, **{format.content_key: note}))
    remedy = f"gave it a labelled text, to keep its {quoted(key)}"
    return Fault("empty-content", index, "the message is empty", remedy, Stage.CONTENT, fix)


def _blank(message: Message, part: Part) -> Fault:
    found = fields(part.block)
    words = found.get("text")
    if not isinstance(words, str) and (key := unread_field(found) if words is None else "text"):
        problem = f"a text block has {quoted(key)} in an unknown form"
        return Fault.warning("empty-content", message.index, problem)
    problem, remedy = "a block of the message is empty", "removed the empty block"
    fix = partial(message.drop, part)
    return Fault("empty-content", message.index, problem, remedy, Stage.CONTENT, fix)


def _reasoning(messages: list[Message], ready: bool) -> Iterator[Fault]:
    followed = not ready  # in a stored history, the model may still be writing
    next_index = math.inf
    for message in reversed(messages):
        if not message.parts or message.parts[0].kind is not Kind.REASONING:
            followed, next_index = message.role == Role.ASSISTANT, message.index
        elif not followed:
            index = message.index
            problem = "a reasoning item lacks the model item that came with it"
            if fields(message.value).get("id"):
                remedy = "removed the reasoning item"
                fault = Fault("orphan-reasoning", index, problem, remedy, Stage.ORDER, message.drop)
                fault.ids, fault.loss_range = (message.id,), (index, next_index)
                yield fault
            else:
                # The provider finds the missing item by the reasoning's id.
                yield Fault.warning("orphan-reasoning", index, problem)


def _turn_order(format: Format, replay: Replay) -> Iterator[Fault]:
    def open_with_user_turn() -> None:
        replay.opening = format.user_message(GAP_NOTE)

    previous = ""
    has_opened = False
    for message in replay.messages:
        kinds = {part.kind for part in message.parts}
        if kinds <= {Kind.BLANK, Kind.ASIDE} or message.role not in (Role.USER, Role.ASSISTANT):
            continue
        index = message.index
        if message.role == Role.USER:
            has_opened = True
        elif not has_opened and (format.opens_with_user or Kind.CALL in kinds):
            has_opened = True
            problem, remedy = "no user turn comes before this one", "put a labelled user turn first"
            fault = Fault("bad-turn-order", index, problem, remedy, Stage.ORDER)
            fault.fix, fault.loss_range = open_with_user_turn, (-1, index)
            yield fault
        if format.opens_with_user and message.role == previous and Kind.RESULT not in kinds:
            yield Fault.warning(
                "bad-turn-order", index, "roles don't alternate, as some models require"
            )
        previous = message.role


def _ending(messages: list[Message], pending: list[str]) -> Iterator[Fault]:
    if not messages:
        yield Fault("empty-content", None, "there is no message to send", stage=Stage.ORDER)
    elif messages[-1].role == Role.ASSISTANT and not pending:
        problem = "the history ends on an assistant turn, which models without prefill refuse"
        yield Fault.warning("bad-turn-order", messages[-1].index, problem)
