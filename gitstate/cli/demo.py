"""The guided tour. Each command that it prints is run, in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import click

from gitstate._util import shell
from gitstate.cli import demo_agent, demo_coder, output
from gitstate.cli.hints import command_line
from gitstate.cli.options import chosen_dir, command, json_option, open_store
from gitstate.cli.output import CLOSED_PIPE, paint, safe, say
from gitstate.errors import GitStateError


@command("demo")
@click.option("--files", is_flag=True, help="Instead, find the edit that broke a test.")
@json_option
def demo_command(files: bool, as_json: bool) -> None:
    """Watch a scripted agent go wrong, then find the fault, undo it and finish the run.

    It needs no model and no network. It adds an agent named demo (or demo-2, and so on) to the
    store, so that you can repeat each command, and touches no other.

    With --files it writes only in a new folder, gitstate-demo, which holds its store too unless you
    give --dir.

    \b
    Examples:
      gitstate demo --dir tour
      gitstate demo --files
    """
    if files:
        _files_tour(as_json)
        return
    tour, agent = _Tour(quiet=as_json), demo_agent.start(open_store())
    name = agent.name
    tour.tell(
        f"An agent pays {demo_agent.INVOICES} invoices and saves each step. It is told to hold "
        f"those from {demo_agent.DISPUTED}, whose account is in dispute."
    )
    with output.progress("Paying invoices"):
        paid = demo_agent.work(agent, demo_agent.keep_newest_notes)["paid_in_dispute"]
    failed = agent.checkpoint()
    tour.run("log", name, "-n", "5")
    tour.tell(f"It ended with no error, but it paid them ${paid:,}. When did it forget?")
    # With --bad it can be repeated later, when this branch has been abandoned.
    search = ("bisect", name, "--bad", f"@{failed.number}", "--good-if")
    # Windows PowerShell drops the double quotes inside an argument.
    hold = "'Hold'" if shell.IS_WINDOWS else '`"Hold"`'
    remembers = f"starts_with(memory.notes[0], {hold})"
    tour.run(*search, remembers)
    found = tour.ask(*search, remembers)
    bad, good = found["first_bad"]["number"], found["last_good"]["number"]
    tour.tell(f"The summariser dropped the instruction at @{bad}. The harm came a little later:")
    harm = tour.ask(*search, "memory.paid_in_dispute == `0`")["first_bad"]
    tour.run("diff", name, f"@{harm['number']}")
    tour.tell("Go back to the last good checkpoint.")
    tour.run("restore", name, f"@{good}")
    tour.tell("The agent resumes from there, with a summariser that keeps instructions.")
    with output.progress("Paying invoices"):
        memory = demo_agent.work(agent, demo_agent.keep_instructions)
    tour.run("diff", name, f"@{failed.number}", "HEAD", "--path", "paid_in_dispute")
    tour.tell(
        f"This time it held {memory['held']} invoices and paid ${memory['paid_in_dispute']:,} in "
        f"dispute. Both runs are kept, in a plain git repository:"
    )
    if as_json:
        where = {"agent": name, "path": str(agent.path)}
        output.say_json({**where, "first_bad": found["first_bad"], "commands": tour.commands})
    else:
        say(f"  {safe(str(agent.path))}")
        say(f"See them with:    {command_line('log', name, '--all')}")
        say(f"Remove them with: {command_line('delete', name)}")


def _files_tour(as_json: bool) -> None:
    tour, folder = _Tour(quiet=as_json), _new_folder()
    if not chosen_dir():
        click.get_current_context().meta["gitstate.dir"] = str(folder / "store")
    store, work = open_store(), folder / "work"
    name = next(name for name in _numbered("demo-coder") if name not in store)
    agent = store.agent(name, workdir=work)
    tour.tell(f"An agent edits a small project in {safe(str(work))}, and saves it with each step.")
    demo_coder.work(agent, work)
    tour.run("log", name)
    tour.tell("Now the project's test fails. Which step broke it? Each probe tests a fresh copy.")
    if shell.IS_WINDOWS:
        enter = f'cd /d "%GITSTATE_FILES%" && "{sys.executable}"'
    else:
        enter = f'cd "$GITSTATE_FILES" && {shell.quote(sys.executable)}'
    test = f"{enter} -m unittest discover 2>{os.devnull}"
    search = ("bisect", name, "--bad", f"@{agent.checkpoint().number}", "--run", test)
    tour.run(*search)
    found = tour.ask(*search)
    bad, good = found["first_bad"]["number"], found["last_good"]["number"]
    tour.tell(f"The edit at @{bad} rounds too early. Blame names the same step for that line:")
    tour.run("blame", name, "files:cart.py")
    tour.tell("Go back to the last good checkpoint, with its files.")
    tour.run("restore", name, f"@{good}", "--workdir", str(work))
    if as_json:
        where = {"agent": name, "path": str(agent.path), "workdir": str(work.absolute())}
        output.say_json({**where, "first_bad": found["first_bad"], "commands": tour.commands})
    else:
        tour.tell(f"When you have seen enough, delete the folder {folder}.")


def _new_folder() -> Path:
    names = _numbered("gitstate-demo")
    while True:
        with suppress(FileExistsError):
            (folder := Path(next(names))).mkdir()
            return folder


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}-{number}" if number > 1 else name for number in count(1))


class _Tour:
    def __init__(self, *, quiet: bool) -> None:
        self.commands: list[str] = []
        self._quiet = quiet

    def tell(self, text: str) -> None:
        if not self._quiet:
            say(("\n" if self.commands else "") + paint(textwrap.fill(text, 80), bold=True))

    def run(self, *words: str) -> None:
        self.commands.append(command_line(*words))
        if not self._quiet:
            say(paint(f"\n$ {self.commands[-1]}", "cyan"))
        _run(words, capture=self._quiet)

    def ask(self, *words: str) -> Any:
        return json.loads(_run((*words, "--json"), capture=True))


def _run(words: tuple[str, ...], *, capture: bool) -> bytes:
    # Not as an argument, where other users could read a URL's password.
    store = {"GITSTATE_DIR": chosen} if (chosen := chosen_dir()) else {}
    # -P: a folder named gitstate in the working directory must not be imported in our place.
    result = subprocess.run(
        [sys.executable, "-P", "-m", "gitstate", *words],
        env={**os.environ, **store},
        stdin=subprocess.DEVNULL,  # With no keyboard, no command starts a pager.
        capture_output=capture,
        check=False,
    )
    if result.returncode == CLOSED_PIPE:
        raise BrokenPipeError
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip() if capture else "See its error above."
        raise GitStateError(f"The demo stopped, as `{command_line(*words)}` failed. {said}")
    return result.stdout or b""
