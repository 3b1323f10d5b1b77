"""Ready-made predicates for `bisect`. Like any other, each is true for a good state."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from gitstate.core.checkpoint import State, describe, state_fields
from gitstate.core.parts import MEMORY, STATE_PARTS, StatePath, full_path
from gitstate.errors import BisectError, InvalidInputError, NotFoundError
from gitstate.history.bisect import SKIP, Judge, Predicate, Shortcut
from gitstate.history.search import Search, SearchText
from gitstate.history.tracing import Tracer
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore


def good_if(expression: str) -> Predicate:
    """Good where a JMESPath expression is true of what `gitstate show --json` prints.

    A state is skipped where the expression has no answer: a comparison such as `<`, or a
    function, meets a value that is missing or of the wrong type.
    """
    # Imported here, since jmespath takes long to load.
    from jmespath.exceptions import JMESPathError

    from gitstate.history.expressions import Expression

    compiled = Expression(expression)

    def judge(state: State) -> object:
        try:
            answer = compiled.is_true_of(state_fields(state))
        except JMESPathError as error:
            message = f"The expression {expression!r} can't be worked out. {error}. Correct it."
            raise BisectError(message, state.checkpoint) from None
        return SKIP if answer is None else answer

    return Judge(judge, plain=True)


def bad_if_contains(text: str) -> Predicate:
    """Bad where the text is in the state, as `log(grep=text)` finds it there."""
    wanted = SearchText(text)
    return replace(_text_judge(wanted, is_good=False), trace=Tracer(wanted).first_outside)


def bad_if_lost(text: str) -> Predicate:
    """Bad where the text is not in the state. A search begins where it first appears."""
    wanted = SearchText(text)

    def start(source: ObjectStore, branch: Iterable[Commit]) -> int:
        search = Search(wanted)
        for position, commit in enumerate(branch):
            if search.contains(source, commit):
                return position
        raise NotFoundError(
            f"No checkpoint on this line holds {text!r}, so it was never lost. Check the spelling "
            "and the case. `gitstate log --grep` looks in subgraphs and errors too."
        )

    return replace(_text_judge(wanted, is_good=True), start=start)


def bad_if_corrupt(path: StatePath | None = None) -> Predicate:
    """Bad where the conversation fails the history check.

    It is at `path`; by default in `memory.messages`, a session file's content, or the memory. A
    state is skipped if it has none, or one in a format that is not recognised.
    """
    from gitstate.core import conversation  # Loads every format, which is slow.

    part, *keys = full_path(path) or (MEMORY,)
    inside = (MEMORY, *keys) if path else None

    def judge(state: State) -> object:
        try:
            value = conversation.value_in(getattr(state, part), inside)
        except NotFoundError:
            return SKIP
        report = conversation.check_value(value)
        # A file that was emptied has lost its conversation. Anything else may be a sound one.
        is_emptied = isinstance(value, str) and not value.strip("\0 \t\r\n")
        return report.ok if report.recognised or is_emptied else SKIP

    def start(source: ObjectStore, branch: Iterable[Commit]) -> int:
        # A session file begins empty, or with lines that show no format.
        for position, commit in enumerate(branch):
            with suppress(NotFoundError):
                if conversation.check_stored(source, commit, path, search=False).recognised:
                    return position
        raise NotFoundError(
            "No checkpoint on this line holds a conversation in a recognised format, so none can "
            "be judged. If its messages are elsewhere, give their path (--path)."
        )

    return Judge(judge, plain=True, unknown=conversation.as_message, start=start)


def bad_if_larger(size: int) -> Predicate:
    """Bad where the state takes more than `size` bytes, as `Checkpoint.size` counts them."""
    if type(size) is not int or size < 0:
        raise InvalidInputError(f"A size is a number of bytes, not {size!r}.")
    return Judge(
        lambda state: not state.checkpoint or state.checkpoint.size <= size,
        shortcut=lambda: lambda source, commit: describe(commit).size <= size,
    )


def _text_judge(wanted: SearchText, *, is_good: bool) -> Judge:
    """Answers `is_good` for a state that contains the text."""

    def shortcut() -> Shortcut:
        search = Search(wanted)
        return lambda source, commit: search.contains(source, commit) == is_good

    def judge(state: State) -> bool:
        found = wanted.is_in([getattr(state, part) for part in STATE_PARTS])
        return (found or any(map(wanted.is_in_bytes, state.files.values()))) == is_good

    return Judge(judge, shortcut=shortcut)
