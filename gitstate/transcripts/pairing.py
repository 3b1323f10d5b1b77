"""Pairs tool calls with their results, in order of occurrence because ids may repeat."""

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

from gitstate.transcripts.formats.base import Format
from gitstate.transcripts.formats.hosts import derived_uuid
from gitstate.transcripts.model import (
    UNRECOGNISED,
    Fault,
    Fix,
    Kind,
    Message,
    Part,
    Replay,
    Role,
    Stage,
)
from gitstate.transcripts.providers import is_a
from gitstate.transcripts.values import as_text, quoted, value_at

_PartInMessage = tuple[Message, Part]
_Key = str | tuple[str, str]

_STUB = re.compile(
    r"cancel|abort|interrupt|outcome unknown|no (result|output)|missing tool result", re.IGNORECASE
)
_MAX_STUB_LENGTH = 400
_SHORT_ID = "[a-zA-Z0-9]{9}"  # Mistral takes no other
_EARLY_STAGES = {
    "duplicate-call-id": Stage.IDS,
    "invalid-call-id": Stage.IDS,
    "duplicate-result": Stage.REPEATS,
}


class _Turn:
    """A run of assistant messages, and the slot after it where results belong."""

    next_message: Message | None = None
    slot: Message | None = None  # the last message that holds a result in the right position
    closed = False
    end: float = math.inf

    def __init__(self, first: Message, after: int) -> None:
        self.first = self.last = first
        self.after = after  # the index of the message before it

    def follows(self, earlier: "_Turn | None") -> bool:
        return earlier is None or earlier.end == self.first.index


@dataclass(slots=True, eq=False)
class _Call:
    message: Message
    part: Part
    turn: _Turn
    position: int
    answer: _PartInMessage | None = None
    progress: list[_PartInMessage] | None = None  # results that are not its last
    duplicate_of: "_Call | None" = None  # an earlier call of its turn with the same id

    @property
    def label(self) -> str:
        return self.part.id or self.part.name

    @property
    def is_async(self) -> bool:
        return self.part.stays_open or bool(self.progress)


class Pairing:
    """Finds the `faults` of pairing, and the calls that are still `pending`."""

    def __init__(self, format: Format, replay: Replay, ready: bool) -> None:
        self.format = format
        self.replay = replay
        self.faults: list[Fault] = []
        self.pending: list[str] = []
        self.calls: list[_Call] = []
        self.users_calls: list[_PartInMessage] = []
        is_mistral = format.sent_to_any_model and is_a(replay.model, "mistral")
        self.wants_short_ids = is_mistral or any("length of 9" in e for _, e in replay.refusals)
        self.latest: dict[_Key, _Call] = {}
        self.waiting: dict[_Key, list[deque[_Call]]] = {}  # a queue for each turn, newest last
        self.unmatched: dict[_Key, list[tuple[Message, Part, _Turn | None]]] = {}
        self.turn: _Turn | None = None
        self.last_prompt = -1
        self.last_reply: _Turn | None = None
        self.new_ids: set[str] = set()
        self.serial = count(1)
        self._walk()
        self._settle(ready)

    def placed_calls(self) -> Iterator[_PartInMessage]:
        return ((call.message, call.part) for call in self.calls if call.part.kind is Kind.CALL)

    def _walk(self) -> None:
        format = self.format
        speaking = False
        messages = self.replay.messages
        for position, message in enumerate(messages):
            turn = self.turn
            from_model = message.role == Role.ASSISTANT
            has_content = False
            started = False
            for part in message.parts:
                kind = part.kind
                if kind is Kind.BLANK or kind is Kind.ASIDE:
                    continue
                if not started:
                    started = True
                    if from_model:
                        if turn is None or not (speaking and format.merges_turns):
                            if turn:
                                turn.end = message.index
                            after = messages[position - 1].index if position else -1
                            turn = self.turn = _Turn(message, after)
                        turn.last = message
                    elif turn and speaking:
                        turn.next_message = message
                    speaking = from_model
                if kind in Kind.RESULTS:
                    self._answer(message, part)
                elif from_model and turn:
                    if kind in Kind.CALLS:
                        self._open(_Call(message, part, turn, position))
                    elif kind is Kind.CONTENT:
                        self.last_reply = turn
                else:
                    has_content = True
                    if kind in Kind.CALLS:
                        self.users_calls.append((message, part))
                    if turn and format.results_first:
                        turn.closed = True
            if has_content:
                if turn:
                    turn.closed = True
                if message.role == Role.USER:
                    self.last_prompt = position

    def _open(self, call: _Call) -> None:
        self.calls.append(call)
        part = call.part
        earlier = self.latest.get(part.id) if part.id else None
        if earlier and earlier.turn is call.turn:
            call.duplicate_of = earlier.duplicate_of or earlier
        elif earlier and self.format.wants_unique_ids:
            problem = f"call id {quoted(part.id)} was used in an earlier turn, and may be refused"
            index = call.message.index
            self.faults.append(Fault.warning("duplicate-call-id", index, problem, part.id))
        for key in self._call_keys(part):
            self.latest[key] = call
            queues = self.waiting.setdefault(key, [])
            if queues and queues[-1] and queues[-1][-1].turn is call.turn:
                queues[-1].append(call)
            else:
                queues.append(deque((call,)))

    def _call_keys(self, call: Part) -> tuple[_Key, ...]:
        if not self.format.pairs_by_name:
            return (call.id,)
        return (call.id or ("no id", call.name), ("any", call.name))

    def _result_key(self, result: Part) -> _Key:
        if not self.format.pairs_by_name or (result.id and result.id in self.latest):
            return result.id
        if not result.id:
            return ("any", result.name)
        return ("no id", result.name) if ("no id", result.name) in self.latest else result.id

    def _first_waiting(self, key: _Key) -> _Call | None:
        queues = self.waiting.get(key)
        while queues:
            queue = queues[-1]
            while queue and queue[0].answer:
                queue.popleft()
            if queue:
                return queue[0]
            queues.pop()
        self.waiting.pop(key, None)
        return None

    def _in_slot(self, call: _Call, message: Message) -> bool:
        turn = call.turn
        if turn is not self.turn or turn.closed or message.role == Role.ASSISTANT:
            return False
        return not self.format.groups_results or turn.slot in (None, message)

    def _answer(self, message: Message, part: Part) -> None:
        key = self._result_key(part)
        call, latest = self._first_waiting(key), self.latest.get(key)
        if latest and latest.answer and (call is None or call.turn is not latest.turn):
            # A repeat within a turn must not be handed to an older call with the same id.
            is_repeat = latest.turn is self.turn or (call is None and part.id)
            if is_repeat:
                self._repeated(latest, message, part)
                return
        if call is None:
            self.unmatched.setdefault(key, []).append((message, part, self.turn))
            return
        if call.part.kind is Kind.SERVER_CALL:
            # Gateways answer with a plain result on the model's side, and accept it back.
            if (
                part.kind is Kind.RESULT
                and message.role == Role.USER
                and not self.replay.foreign_model
            ):
                self._orphan(message, part, self.turn, "is for a tool that the provider runs")
                return
        elif part.kind is Kind.RESULT:
            if self._in_slot(call, message):
                call.turn.slot = message
            elif self.format.adjacent and not call.is_async:
                self._misplaced(call, message, part)
        if part.stays_open:
            call.progress = call.progress or []
            call.progress.append((message, part))
        else:
            call.answer = (message, part)
            self._first_waiting(key)  # Frees its queue, which the garbage collector would scan.

    def _settle(self, ready: bool) -> None:
        format = self.format
        checks_ids = not self.replay.foreign_model and not format.pairs_by_name
        for call in self.calls:
            part = call.part
            if call.duplicate_of:
                self._duplicate(call, call.duplicate_of)
                continue
            is_long = self.wants_short_ids and not re.fullmatch(_SHORT_ID, part.id)
            if is_long or (checks_ids and not format.accepts_id(part.id)):
                problem = f"call id {quoted(part.id)} is not one that the provider accepts"
                self._rename(call, "invalid-call-id", problem)
            if call.answer or self._claim_early_result(call):
                continue
            if call.is_async or not self._moved_on(call):
                self.pending.append(call.label)
                if ready and not call.is_async and part.kind is Kind.CALL:
                    self._missing(call, "has no result yet")
            else:
                self._missing(call, "has no result, and the conversation has moved on")
        if not self.replay.continued:
            for unmatched in self.unmatched.values():
                for message, part, turn in unmatched:
                    self._orphan(message, part, turn, "has no call before it")

    def _moved_on(self, call: _Call) -> bool:
        if call.part.kind is Kind.SERVER_CALL:
            return self.last_prompt > call.position
        if self.format.answers_at_once and call.turn.slot:
            return True
        if self.format.adjacent:
            return call.turn.closed or call.turn is not self.turn
        reply = self.last_reply
        replied = reply is not None and reply.first.index >= call.turn.end
        return replied or self.last_prompt > call.position

    def _claim_early_result(self, call: _Call) -> bool:
        """Finds a result that was stored before its call."""
        if call.part.kind is Kind.CALL and self.unmatched:
            for key in self._call_keys(call.part):
                unmatched = self.unmatched.get(key)
                # Names repeat, so a match by name counts only when it is just before the call.
                if unmatched and (isinstance(key, str) or call.turn.follows(unmatched[-1][2])):
                    message, part, _ = unmatched.pop()
                    call.answer = (message, part)
                    self._misplaced(call, message, part)
                    return True
        return False

    def _orphan(self, message: Message, part: Part, turn: _Turn | None, problem: str) -> None:
        label = part.id or part.name
        if not label and self.calls:
            self.faults.append(Fault(UNRECOGNISED, message.index, "a result names no call"))
            return
        if not part.id and any(not call.label for call in self.calls):
            self.faults.append(Fault(UNRECOGNISED, message.index, "a result's call has no name"))
            return
        if not label:
            # Home-made agents log a tool's output like this, and never send it as a result.
            problem = "a tool's output names no call"
            self.faults.append(Fault.warning("orphan-result", message.index, problem))
            return
        result, fix = f"the result for {quoted(label)}", partial(message.drop, part)
        problem, remedy = f"{result} {problem}", f"removed {result}"
        fault = self._report("orphan-result", message, label, problem, remedy, fix)
        fault.removes = self._output(part)
        fault.loss_range = (min(turn.after, turn.first.index) if turn else -1, message.index)

    def _missing(self, call: _Call, problem: str) -> None:
        name, message = f"call {quoted(call.label)}", call.message
        block = self.format.lost_result(call.part, message) if call.part.kind is Kind.CALL else None
        if block is None:
            remedy = f"removed {name}, for which no result can be made up"
            fix = partial(message.drop, call.part)
        else:
            remedy = f'answered {name} with "outcome unknown"'
            fix = partial(self._put, call.turn, block)
            if self.format.answers_in_place:
                fix = partial(message.replace, call.part, block)
        problem = f"{name} {problem}"
        fault = self._report("missing-result", message, call.label, problem, remedy, fix)
        fault.loss_range = (message.index, call.turn.end)

    def _misplaced(self, call: _Call, message: Message, part: Part) -> None:
        def move() -> None:
            message.drop(part)
            self._put(call.turn, part.block, message if len(message.parts) == 1 else None)

        problem = f"the result for {quoted(call.label)} does not come directly after its call"
        remedy = f"moved the result for {quoted(call.label)} to just after its call"
        self._report("misplaced-result", message, call.label, problem, remedy, move)

    def _put(self, turn: _Turn, block: object, whole: Message | None = None) -> None:
        format, holder = self.format, turn.slot
        if holder is None and format.joins_next_message:
            holder = turn.next_message
        if format.joins_next_message or format.groups_results:
            if holder is None or holder.role != Role.USER:
                holder = turn.slot = Message(Role.USER, format.result_message(block), [])
                turn.last.followers = [holder]
            holder.add_result(Part(Kind.RESULT, block))
            return
        after = holder if holder and holder.parts[-1].kind is Kind.RESULT else turn.last
        if whole and not whole.nested:
            after.follow_with(whole.value, whole.entry)
        else:
            after.follow_with(format.result_message(block))

    def _repeated(self, call: _Call, message: Message, part: Part) -> None:
        assert call.answer
        first_message, first = call.answer
        if call.turn is not self.turn and (key := self.format.progress_mark(first)):
            problem = f"a result has {quoted(key)}, and may not be its call's last"
            self.faults.append(Fault(UNRECOGNISED, first_message.index, problem))
        is_better = _is_stub(self._output(first)) and not _is_stub(self._output(part))
        holder, worse = (first_message, first) if is_better else (message, part)
        name = quoted(call.label)
        problem, remedy = f"call {name} has a second result", f"kept one result for {name}"
        fix = partial(holder.drop, worse)
        fault = self._report("duplicate-result", message, call.label, problem, remedy, fix)
        fault.removes = self._output(worse)

    def _output(self, result: Part) -> str:
        return as_text(value_at(result.block, self.format.output_path(result.block)) or "")

    def _duplicate(self, call: _Call, first: _Call) -> None:
        name = quoted(call.label)
        problem = f"two calls in one turn share the id {name}"
        if call.part.block != first.part.block:
            self._rename(call, "duplicate-call-id", problem)
            return
        # A result that the copy had is then a repeat, and the better of the two is kept.
        remedy, fix = f"removed the copy of call {name}", partial(call.message.drop, call.part)
        self._report("duplicate-call-id", call.message, call.label, problem, remedy, fix)

    def _rename(self, call: _Call, code: str, problem: str) -> None:
        old = call.part.id
        if not old and not call.answer and self.unmatched:
            self.faults.append(Fault(UNRECOGNISED, call.message.index, "a call has no id"))
        stem = new = re.sub(r"[^a-zA-Z0-9_-]", "_", old)[:30] or "call"
        new = _short_id(old) if self.wants_short_ids else new
        while new in self.latest or new in self.unmatched or new in self.new_ids:
            new = f"{stem}_{next(self.serial)}"
            new = _short_id(new) if self.wants_short_ids else new
        self.new_ids.add(new)

        def rename() -> None:
            answer = [call.answer] if call.answer else []
            for message, part in ((call.message, call.part), *(call.progress or ()), *answer):
                message.replace(part, self.format.with_call_id(part, new))

        remedy = f"renamed call {quoted(old)} and its result to {quoted(new)}"
        self._report(code, call.message, old, problem, remedy, rename)

    def _report(
        self, code: str, at: Message, id: str, problem: str, remedy: str, fix: Fix
    ) -> Fault:
        # An older version of the host did not, if the provider has refused this very call.
        if code in self.format.healed_by_host and all(id not in e for _, e in self.replay.refusals):
            self.faults.append(Fault.warning(code, at.index, f"{problem}; the host mends this", id))
        else:
            stage = _EARLY_STAGES.get(code, Stage.PAIRING)
            self.faults.append(Fault(code, at.index, problem, remedy, stage, fix, (id,)))
        return self.faults[-1]


def _short_id(seed: str) -> str:
    return derived_uuid(seed)[-9:]


def _is_stub(output: str) -> bool:
    """Whether a result only says that the call was cut short."""
    return not output or (len(output) < _MAX_STUB_LENGTH and _STUB.search(output) is not None)
