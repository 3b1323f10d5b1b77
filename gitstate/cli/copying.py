"""`gitstate copy`."""

import sys
from dataclasses import asdict

import click

from gitstate import Store
from gitstate.cli import output
from gitstate.cli.options import json_option
from gitstate.cli.output import note, plural, safe, say, say_json


@click.command("copy")
@click.argument("source")
@click.argument("dest")
@json_option
def copy_command(source: str, dest: str, as_json: bool) -> None:
    """Copy every agent from SOURCE to DEST. Each is a folder or a postgresql:// URL.

    Numbers, branches, effects, side logs and events go too. Run it again to copy what has changed.
    An agent that was written to in DEST is left as it is, and the exit status is then 1.

    \b
    Example:
      gitstate copy .gitstate postgresql://localhost/shop
    """
    from gitstate.core.copying import copy_store

    with Store(source) as ours, Store(dest) as theirs, output.progress("Copying") as progress:
        report = copy_store(ours, theirs, progress)
    if as_json:
        say_json(asdict(report))
    else:
        same = f" {len(report.unchanged):,} had not changed." if report.unchanged else ""
        say(f"Copied {plural(len(report.copied), 'agent')} to {safe(theirs.address)}.{same}")
        for name, reason in report.skipped.items():
            note(f"Skipped {safe(name)}: {safe(reason)}")
    if report.skipped:
        sys.exit(output.ANSWER_IS_NO)
