"""`gitstate effects`, and how other commands show an effect."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from gitstate.agent import handle_of
from gitstate.cli import output
from gitstate.cli.hints import agent_command
from gitstate.cli.options import agent_argument, command, json_option, yes_option
from gitstate.cli.output import note, paint, plural, safe, say, say_json, shorten
from gitstate.cli.targets import open_agent
from gitstate.encoding import to_json
from gitstate.errors import CorruptedStoreError

if TYPE_CHECKING:
    from gitstate import Agent, Checkpoint, Effect

_COLOURS = {"running": "cyan", "done": "green", "unknown": "red"}
_MAX_NAMED, _MAX_KEY_LENGTH, _MAX_RESULT_LENGTH = 10, 200, 60


@command("effects")
@agent_argument
@click.option("--resolve", metavar="KEY", help="It did happen: record --result for it.")
@click.option("--result", metavar="JSON", help="What later calls with that key return.")
@click.option("--forget", metavar="KEY", help="Let it run again.")
@click.option(
    "--forget-older-than",
    "age",
    metavar="AGE",
    help="Drop the finished ones older than this (90d, or a date). They may run again.",
)
@click.option("--forget-lost", is_flag=True, help="After damage: let every unlisted key run.")
@yes_option
@json_option
def effects_command(
    name: str,
    resolve: str | None,
    result: str | None,
    forget: str | None,
    age: str | None,
    forget_lost: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """List the calls that an agent made with `once`, oldest first, or settle one.

    An effect is running, done or unknown. An unknown one raised, or its process died: check
    whether it happened, and then resolve it or forget it.

    \b
    Examples:
      gitstate effects shop
      gitstate effects shop --resolve charge:order-7 --result '{"id": "ch_1"}'
      gitstate effects shop --forget charge:order-7
    """
    from gitstate.core.effects import require_agent

    if (resolve is None) != (result is None):
        raise click.UsageError("--resolve KEY and --result JSON go together. For none, give null.")
    if sum([resolve is not None, forget is not None, age is not None or forget_lost]) > 1:
        raise click.UsageError("Give one of --resolve, --forget and --forget-older-than.")
    agent = open_agent(name)
    require_agent(handle_of(agent))  # A mistyped name is an error, not an empty list.
    done: dict[str, Any]
    if resolve is not None and result is not None:
        from gitstate.importing.files import JsonText

        agent.resolve_effect(resolve, JsonText(result, "--result").value())
        done, message = {"resolved": resolve}, f"Resolved {safe(resolve)}: it will not run again."
    elif forget is not None:
        agent.forget_effect(forget)
        done, message = {"forgot": forget}, f"Forgot {safe(forget)}: it may run again."
    elif age is not None or forget_lost:
        output.confirm("Effects that are forgotten may run again. Go ahead?", yes=yes)
        with output.progress("Forgetting"):
            count = agent.forget_effects(older_than=age, lost=forget_lost)
        said = [f"Forgot {plural(count, 'effect')}."] if age is not None else []
        said += ["Every key that is not listed may run."] if forget_lost else []
        done, message = {"dropped": count}, " ".join(said)
    else:
        _list(agent, name, as_json)
        return
    if as_json:
        say_json(done)
    else:
        say(message)


def effect_json(effect: "Effect") -> dict[str, Any]:
    return vars(effect) | {"result": to_json(effect.result), "time": effect.time.isoformat()}


def _named(effect: "Effect") -> str:
    """Its key, and its status unless that is `done`."""
    status = paint(f" ({effect.status})", _COLOURS[effect.status])
    return safe(shorten(effect.key, _MAX_KEY_LENGTH)) + ("" if effect.status == "done" else status)


def in_log(effects: "Sequence[Effect]") -> Iterator[str]:
    """The lines between two checkpoints, newest first."""
    for effect in effects[::-1][:_MAX_NAMED]:
        yield f"{paint('effect', 'cyan')} {_named(effect)}"
    if len(effects) > _MAX_NAMED:
        yield paint(f"and {plural(len(effects) - _MAX_NAMED, 'more effect')}", dim=True)


def passed_by(agent: "Agent", target: "Checkpoint") -> "list[Effect]":
    """The effects that a restore would go back past. Damage to them does not stop it."""
    try:
        return agent.effects(after=target) if handle_of(agent).repository.may_have_effects() else []
    except CorruptedStoreError as error:
        output.warn(f"The effects since then can't be named. {error}")
        return []


def not_undone(name: str, effects: "Sequence[Effect]") -> Iterator[str]:
    """The lines in which `restore` names the effects that it goes back past."""
    if effects:
        verb = "is" if len(effects) == 1 else "are"
        yield f"{plural(len(effects), 'effect')} since then {verb} not undone:"
    for effect in effects[:_MAX_NAMED]:
        yield f"  {_named(effect)}"
    if len(effects) > _MAX_NAMED:
        yield f"  and {len(effects) - _MAX_NAMED:,} more: {agent_command('effects', name)}"


def _list(agent: "Agent", name: str, as_json: bool) -> None:
    from gitstate.core.effects import has_losses

    with output.progress("Reading the effects"):
        effects = agent.effects()
    if as_json:
        say_json(list(map(effect_json, effects)))
    elif effects:
        width = len(f"@{max(effect.number or 0 for effect in effects)}")
        output.page(_row(effect, width) for effect in effects)
    else:
        note(f"{safe(name)} has no effects.")
    if has_losses(handle_of(agent)):
        accept = agent_command("effects", name, flags=["--forget-lost"])
        output.warn(
            "Damage took effects from this list, so no key that it lacks will run. A pull brings "
            f"back those that were pushed. To let the rest run again: {accept}"
        )


def _row(effect: "Effect", width: int) -> str:
    cells = [
        paint(output.human_time(effect.time), dim=True),
        paint((f"@{effect.number}" if effect.number else "-").ljust(width), "yellow"),
        paint(effect.status.ljust(7), _COLOURS[effect.status]),
        safe(effect.key),
    ]
    if effect.result is not None:
        text = output.json_text(to_json(effect.result), indent=None)
        cells.append(paint(shorten(text, _MAX_RESULT_LENGTH), dim=True))
    return "  ".join(cells)
