"""`events`."""

import os

import click

from gitstate import Event
from gitstate.cli.options import command, json_option, open_store
from gitstate.cli.output import human_time, note, page, paint, safe, say_json
from gitstate.cli.targets import chosen_name, last_option, open_agent, open_session_store

_COLOURS = {"finding": "red", "failure": "red", "repair": "green", "restart": "cyan"}


@command("events")
@click.argument("name", metavar="[AGENT]", required=False)
@last_option
@click.option("--kind", "kinds", metavar="KIND", multiple=True, help="Only these, such as repair.")
@click.option("--limit", "-n", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@json_option
def events_command(
    name: str | None, last: bool, kinds: tuple[str, ...], limit: int | None, as_json: bool
) -> None:
    """List findings, repairs, rollbacks, resets, restarts, restores and prunes, oldest first.

    AGENT may be a session's file or id. Without it, the events of the project's store and of
    session files are listed together.

    \b
    Example:
      gitstate events chat.jsonl --kind restart
    """
    agent = open_agent(chosen_name(name, last)) if last or name is not None else None
    stores = [agent.store if agent else open_store()]
    if not agent and os.access(open_session_store().path, os.X_OK):
        stores.append(open_session_store())
    events = [
        event
        for store in {store.path: store for store in stores}.values()
        for event in store.events()
        if agent is None or event.agent == agent.name
    ]
    if agent and not events:
        agent.checkpoint()  # A mistyped name is an error, not an empty list.
    events = sorted((e for e in events if not kinds or e.kind in kinds), key=lambda e: e.time)
    events = events[-limit:] if limit else events
    if as_json:
        say_json([vars(event) | {"time": event.time.isoformat()} for event in events])
    elif events:
        page(_line(event, with_agent=agent is None) for event in events)
    else:
        note("There are no events.")


def _line(event: Event, *, with_agent: bool) -> str:
    checkpoint = "" if event.checkpoint is None else f"@{event.checkpoint}"
    agent = f"{event.agent}: " if with_agent and event.agent else ""
    columns = (
        paint(human_time(event.time), dim=True),
        paint(safe(event.kind).ljust(8), _COLOURS.get(event.kind)),
        paint(safe(checkpoint).ljust(4), "yellow"),
        safe(agent + event.cause),
    )
    return "  ".join(columns)
