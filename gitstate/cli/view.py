"""`gitstate view`."""

import os
import tempfile
from pathlib import Path

import click

from gitstate.cli import output
from gitstate.cli.collector import collector_paused
from gitstate.cli.options import agent_argument, check_page_file, command, json_option, page_option
from gitstate.cli.output import note, safe, say, say_json
from gitstate.cli.targets import open_run
from gitstate.viewer import build_page


@command("view")
@agent_argument
@page_option("Write the page here, and open nothing. - is standard output.")
@click.option(
    "--check-every-step",
    is_flag=True,
    help="Check the conversation at every step, however long the run.",
)
@json_option
def view_command(name: str, file: str | None, check_every_step: bool, as_json: bool) -> None:
    """Write the whole run as one HTML page, and open it in the browser.

    The page needs no server and no network. It holds every checkpoint's state, abandoned lines
    too, so share it as you would the agent itself.

    \b
    Example:
      gitstate view researcher
      gitstate view researcher -o run.html
    """
    agent = open_run(name)
    check_page_file(file, as_json, agent.name)
    with output.progress("Building the page:") as report, collector_paused():
        html = build_page(agent, check_every_step=check_every_step, progress=report).encode()
    if file == "-":
        output.say_bytes(html)
        return
    path = Path(file or Path(tempfile.mkdtemp(prefix="gitstate-view-"), "run.html"))
    output.write_file(str(path), html)
    if as_json:
        say_json({"file": os.path.abspath(path), "size": len(html)})
    else:
        say(f"Wrote {safe(str(path))} ({output.human_size(len(html))})")
    if file is None and not _open_in_browser(path):
        note("No browser could be opened. Open that file in one, or choose its place with -o.")


def _open_in_browser(path: Path) -> bool:
    import webbrowser

    try:
        return webbrowser.open(path.as_uri())
    except webbrowser.Error:
        return False
