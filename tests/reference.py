"""Writes docs/commands.md from the commands' own help: `python -m tests.reference`."""

import re

import click

from gitstate.cli import COMMANDS, cli
from tests.support import ROOT

PAGE = ROOT / "docs/commands.md"

SHARED_OPTIONS = re.compile(r"\n  (?:--dir FOLDER|(?:-h, )?--help) .*(?:\n {8,}.*)*")

INTRODUCTION = """\
# Commands

This page is made from the commands' `--help` by `python -m tests.reference`.

Every command takes `--dir FOLDER`, before or after its name, to choose the store. AGENT is an
agent's name or a [session file](sessions.md), and REF is any [ref](guide.md#name-a-checkpoint).
Results go to standard output, and everything else to standard error. What destroys data asks first
on a terminal. [Selectors](reference/selectors.md) such as `--all` stand in for AGENT.

| Exit status | Meaning |
|---|---|
| 0 | Success |
| 1 | The answer is no: a broken history, a failed `verify` |
| 2 | Wrong usage |
| 3 | It could not be done |
"""


def _help(command, name, parent):
    context = click.Context(command, parent, name, terminal_width=96, max_content_width=96)
    yield context.command_path, command.get_help(context)
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from _help(subcommand, child, context)


def help_texts(names=None):
    root = click.Context(cli, info_name="gitstate", **cli.context_settings)
    for name in names or cli.list_commands(root):
        yield from _help(cli.get_command(root, name), name, root)


def render():
    parts = [INTRODUCTION]
    for title, names in COMMANDS.items():
        parts.append(f"## {title}\n")
        for path, text in help_texts(names):
            body = SHARED_OPTIONS.sub("", text).removesuffix("\nOptions:").rstrip()
            parts.append(f"### {path}\n\n```text\n{body}\n```\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
