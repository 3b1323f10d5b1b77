"""The selectors that stand in for AGENT, and running a command on each agent that they choose."""

import sys
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from gitstate import Agent
from gitstate._util.times import parse_time
from gitstate.agent import handle_of
from gitstate.cli import output
from gitstate.cli.options import complete_agent, open_store
from gitstate.cli.output import COULD_NOT, note, paint, safe, say_json
from gitstate.core.backend import UnreachableError
from gitstate.errors import AgentNotFoundError, GitStateError, InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from gitstate.core.selecting import Selector

T = TypeVar("T")

_MAX_NAMES_SHOWN = 3

optional_agent = click.argument(
    "name", metavar="[AGENT]", required=False, shell_complete=complete_agent
)


def read_age(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> datetime | None:
    try:
        return None if text is None else parse_time(text)
    except InvalidInputError as error:
        raise click.BadParameter(str(error)) from None


def _read_labels(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str] | None:
    wanted: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE. Give such as customer_id=7.")
        if not value:  # As from a shell variable that was never set.
            raise click.BadParameter(f"{pair!r} has no value. Give such as {key}=7.")
        if wanted.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} has two values. Run the command once for each.")
    return wanted or None


def _filter_option(
    flag: str, read: Callable[..., object] | None = None, **settings: Any
) -> Callable[[Any], Any]:
    """Click would keep only the last of two values, and so choose more agents than were meant."""

    def only(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> object:
        if len(given) > 1:
            raise click.BadParameter("it was given twice. Give it once.")
        if "" in given:
            raise click.BadParameter("it is empty. Give it a value.")
        value = given[0] if given else None
        return read(context, parameter, value) if read else value

    return click.option(flag, multiple=True, callback=only, **settings)


_OPTIONS = [
    click.option("--all", "everything", is_flag=True, help="Every agent in the store."),
    _filter_option("--match", metavar="GLOB", help="Those with such a name, as in 'support/*'."),
    click.option(
        "--where",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_read_labels,
        help="Those with this label. May be repeated.",
    ),
    _filter_option(
        "--status", type=click.Choice(["ok", "error", "waiting"]), help="Those with this status."
    ),
    click.option("--ever", is_flag=True, help="Let --where and --status match the past too."),
    _filter_option("--since", read_age, metavar="AGE", help="Those written since then."),
    _filter_option("--idle", read_age, metavar="AGE", help="Those not written since then."),
]


def selector_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and passes them as `selector`, which is None if there were none."""

    @wraps(function)
    def with_selector(everything: bool, ever: bool, **given: Any) -> None:
        filters = {key: given.pop(key) for key in ("match", "where", "status", "since", "idle")}
        if ever and not (filters["where"] or filters["status"]):
            raise click.UsageError("--ever goes with --status or --where.")
        selector = None
        if everything or any(value is not None for value in filters.values()):
            from gitstate.core.selecting import Selector

            selector = Selector.of(**filters, ever=ever)
        function(selector=selector, **given)

    for option in reversed(_OPTIONS):
        option(with_selector)
    return with_selector


def one_agent(name: str | None) -> str:
    """The AGENT argument, where there is no selector."""
    if name is None:
        raise click.UsageError("Missing argument 'AGENT'. Give it, or a selector such as --all.")
    return name


def require_yes(yes: bool) -> None:
    if not (yes or output.has_keyboard()):
        raise click.UsageError(
            "There is no terminal on which to ask, so nothing was changed. See what would go with "
            "--dry-run, and then pass --yes."
        )


def counted(names: list[str]) -> str:
    """Such as `12 agents (a, b, c and 9 more)`."""
    shown = ", ".join(safe(output.shorten(name, 40)) for name in names[:_MAX_NAMES_SHOWN])
    more = f" and {len(names) - _MAX_NAMES_SHOWN:,} more" if names[_MAX_NAMES_SHOWN:] else ""
    return output.plural(len(names), "agent") + (f" ({shown}{more})" if names else "")


class Selection:
    """The agents that a selector chose, and those that a command had to pass over."""

    def __init__(self, selector: "Selector", name: object = None) -> None:
        if name is not None:
            raise click.UsageError("Give either a name or selectors such as --all, not both.")
        self.store, self.selector = open_store(), selector
        self.names: list[str] = []
        self.skipped: dict[str, str] = {}
        self.failed: dict[str, str] = {}
        self._is_guarded = False
        self._outage: UnreachableError | None = None

    def choose(self, *, unsaved: bool = False) -> "Selection":
        """`unsaved` takes in an agent that has made an effect, and has no checkpoint yet."""
        from gitstate.core import selecting

        with output.progress("Choosing") as progress:
            if self.selector.is_by_name:  # A damaged one too: the command says what is wrong.
                names = selecting.named(self.store, self.selector)
                self.names = [name for name in names if unsaved or name in self.store]
            else:
                found = selecting.find(self.store, self.selector, self.fail, progress)
                self.names = sorted(info.name for info in found)
        if not self.names:
            self.require_known_keys()
        return self

    def require_known_keys(self) -> None:
        """A mistyped key matches nothing, which would pass for an erasure that is complete."""
        from gitstate.core import selecting

        try:
            with output.progress("Looking for labels"):
                selecting.require_known_keys(self.store, self.selector)
        except NotFoundError:
            self._note_passed_over()
            raise

    def spare(self) -> "Selection":
        """For a command that destroys. Each agent is judged now, and again under its lock."""
        from gitstate.core import sparing

        reasons = self.each("Checking", lambda each: sparing.reason(handle_of(each), self.selector))
        self.skipped |= {name: reason for name, reason in reasons.items() if reason}
        self._is_guarded = True
        return self

    @property
    def remaining(self) -> list[str]:
        return [n for n in self.names if n not in self.skipped and n not in self.failed]

    def each(self, title: str, action: Callable[[Agent], T]) -> dict[str, T]:
        """Each agent's result, by name. One that fails holds up no other."""
        from gitstate.core import sparing

        results = {}
        for name in self.counting(title):
            agent = self.store.agent(name)
            if self._is_guarded:
                sparing.guard(handle_of(agent), self.selector)
            try:
                with suppress(AgentNotFoundError):  # It was deleted since it was chosen.
                    results[name] = action(agent)
            except sparing.SparedError as reason:
                self.skipped[name] = str(reason)
            except GitStateError as error:
                self.fail(name, error)
        return results

    def counting(self, title: str) -> Generator[str, None, None]:
        """The names, with a status line. In an outage the rest fail at once, not each in turn."""
        names = self.remaining
        with output.progress(title) as progress:
            for count, name in enumerate(names):
                progress(f"{count:,}/{len(names):,}")
                if self._outage:
                    self.fail(name, self._outage)
                else:
                    yield name

    def fail(self, name: str, error: GitStateError) -> None:
        self.failed[name] = str(error)
        if isinstance(error, UnreachableError):
            self._outage = error

    def say_json(self, results: Mapping[str, Mapping[str, Any]], **more: Any) -> None:
        say_json(
            {
                "agents": [{"name": name, **fields} for name, fields in results.items()],
                "skipped": [{"name": name, "reason": why} for name, why in self.skipped.items()],
                "failed": [{"name": name, "error": why} for name, why in self.failed.items()],
                **more,
            }
        )

    def finish(self, status: int = 0) -> NoReturn:
        """Names those that were passed over, and exits."""
        self._note_passed_over()
        sys.exit(COULD_NOT if self.failed else status)

    def _note_passed_over(self) -> None:
        note_by_reason(paint("Skipped", "yellow"), self.skipped)
        note_by_reason(paint("Left out", "red"), self.failed)


def note_by_reason(verb: str, reasons: Mapping[str, str]) -> None:
    names: dict[str, list[str]] = {}
    for name, reason in sorted(reasons.items()):
        names.setdefault(reason, []).append(safe(name))
    for reason, group in names.items():
        note(f"{verb} {', '.join(group)}: {safe(reason, multiline=True)}")
