"""The command that an installed hook runs."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence

from gitstate.integrations.hooks import PACKAGE, script

_RUNNER = ("-m", "gitstate.integrations.hooks")
# With no shell to silence it, Python itself must succeed after gitstate is removed.
_GUARDED = """import runpy, sys
sys.path[:0] = {path!a}
try: runpy.run_module({module!a}, run_name='__main__')
except BaseException: pass"""


def description(name: str) -> str:
    """The first line of the script's docstring."""
    return script(name).read_text(encoding="utf-8").partition("\n")[0].strip('"')


def build(name: str, *arguments: str) -> str:
    """The command, for a POSIX shell. It works whatever the PATH and the working directory."""
    # With exec, killing a hook that has timed out kills Python, and not only its shell.
    python, words = ["exec", sys.executable], [*_RUNNER, name, *arguments]
    if path := os.pathsep.join(_import_path()):
        return f"PYTHONPATH={shlex.quote(path)} {shlex.join([*python, '-P', *words])}"
    # -E and -P keep the host's PYTHON* variables and working directory out of the imports.
    return shlex.join([*python, "-EP", *words])


def without_shell(name: str, *arguments: str) -> list[str]:
    """The program and its arguments. It prints nothing and succeeds, even with gitstate gone."""
    code = _GUARDED.format(path=_import_path(), module=_RUNNER[1])
    return [sys.executable, "-EP", "-c", code, name, *arguments]


def is_in(name: str, text: str, arguments: Sequence[object] = ()) -> bool:
    """Whether a shell command, or a program with these arguments, runs the named hook."""
    is_run = name in arguments and any(_RUNNER[1] in str(word) for word in arguments)
    return is_run or " ".join(("", *_RUNNER, name)) in text


def problem(text: str) -> str | None:
    """Why an installed shell command can't run, if that can be told without running it."""
    try:
        words = shlex.split(text, comments=True)
        return python_problem(words[words.index(_RUNNER[0]) - 2])
    except (ValueError, IndexError):
        return None  # The user has edited it.


def python_problem(python: str) -> str | None:
    if os.path.isabs(python) and not os.path.exists(python):
        return f"its Python, {python}, is gone. Install the hook again."
    return None


def _import_path() -> list[str]:
    """The folders that Python must be told of to find this gitstate."""
    if _is_installed():
        return []
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return list(dict.fromkeys([str(PACKAGE.parent), *map(os.path.abspath, given)]))


def _is_installed() -> bool:
    """Whether Python finds this very gitstate with no help from its environment."""
    probe = "import gitstate, os, sys; assert os.path.samefile(*gitstate.__path__, sys.argv[1])"
    command = [sys.executable, "-EP", "-c", probe, str(PACKAGE)]
    return subprocess.run(command, capture_output=True).returncode == 0
