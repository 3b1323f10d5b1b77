"""`gitstate import --each`."""

from collections.abc import Sequence
from typing import BinaryIO

from gitstate.cli.options import open_store
from gitstate.cli.output import checkpoint_json, plural, progress, safe, say, say_json


def import_each(
    name: str, source: str | BinaryIO, key: str | None, meta: Sequence[str], as_json: bool
) -> None:
    from gitstate.importing import import_runs

    store = open_store()
    with progress("Importing") as show:
        reports = import_runs(
            store,
            name,
            source,
            key=key,
            meta=meta,
            progress=lambda done, total: show(f"run {done:,} of {total:,}"),
        )
    new = [agent for agent, report in reports.items() if report.added]
    if as_json:
        say_json(
            [
                {
                    "agent": agent,
                    "added": len(report.added),
                    "skipped": report.skipped,
                    "head": checkpoint_json(store.agent(agent).head),
                }
                for agent, report in reports.items()
            ]
        )
    elif new:
        count = plural(sum(len(report.added) for report in reports.values()), "checkpoint")
        span = safe(new[0]) + (f" to {safe(new[-1])}" if len(new) > 1 else "")
        others = len(reports) - len(new)
        before = f" {plural(others, 'other')} had nothing new." if others else ""
        say(f"Imported {count} into {plural(len(new), 'agent')}: {span}.{before}")
    else:
        say(f"Nothing new in {plural(len(reports), 'run')}.")
