"""The shell command that an installed hook runs."""

import os
import shlex
import subprocess
import sys

from gitstate.integrations.hooks import PACKAGE, script

_RUNNER = ("-m", "gitstate.integrations.hooks")


def description(name: str) -> str:
    """The first line of the script's docstring."""
    return script(name).read_text(encoding="utf-8").partition("\n")[0].strip('"')


def build(name: str, *arguments: str, with_exec: bool = False) -> str:
    """The command, for a POSIX shell. It works whatever the PATH and the working directory."""
    python = ["exec", sys.executable] if with_exec else [sys.executable]
    words = [*_RUNNER, name, *arguments]
    if _is_installed():
        # -E and -P keep the host's PYTHON* variables and working directory out of the imports.
        return shlex.join([*python, "-EP", *words])
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(dict.fromkeys([str(PACKAGE.parent), *map(os.path.abspath, given)]))
    return f"PYTHONPATH={shlex.quote(path)} {shlex.join([*python, '-P', *words])}"


def is_in(name: str, text: str) -> bool:
    """Whether a command or a script runs the named hook."""
    return " ".join(("", *_RUNNER, name)) in text


def problem(text: str) -> str | None:
    """Why an installed command can't run, if that can be told without running it."""
    try:
        words = shlex.split(text, comments=True)
        python = words[words.index(_RUNNER[0]) - 2]
    except (ValueError, IndexError):
        return None  # The user has edited it.
    if os.path.isabs(python) and not os.path.exists(python):
        return f"its Python, {python}, is gone. Install the hook again."
    return None


def _is_installed() -> bool:
    """Whether Python finds this very gitstate with no help from its environment."""
    probe = "import gitstate, os, sys; assert os.path.samefile(*gitstate.__path__, sys.argv[1])"
    command = [sys.executable, "-EP", "-c", probe, str(PACKAGE)]
    return subprocess.run(command, capture_output=True).returncode == 0
