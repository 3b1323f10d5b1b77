"""The ready-made hooks, and the command that runs one."""

import os
import sys
from pathlib import Path

CLAUDE_CODE = "claude-code"
MOMENTS = {
    CLAUDE_CODE: CLAUDE_CODE,
    "check-history": "pre-save",
    "size-budget": "pre-save",
    "backup": "post-save",
}

_PACKAGE = Path(__file__).resolve().parents[2]
_RUNNER = ("-m", "gitstate.integrations.hooks")


def script(name: str) -> Path:
    """A wheel has the scripts inside the package, and a checkout has them beside it."""
    folder = _PACKAGE / "_hooks" if (_PACKAGE / "_hooks").is_dir() else _PACKAGE.parent / "hooks"
    return folder / f"{name.replace('-', '_')}.py"


def description(name: str) -> str:
    return script(name).read_text(encoding="utf-8").partition("\n")[0].strip('"')


def command(name: str, *arguments: str, with_exec: bool = False) -> str:
    """For a POSIX shell. It depends neither on PATH nor on the working directory's modules."""
    import shlex

    python = ["exec", sys.executable] if with_exec else [sys.executable]
    words = [*_RUNNER, name, *arguments]
    if _is_installed():
        # -E and -P keep the host's PYTHON* variables and working directory out of the imports.
        return shlex.join([*python, "-EP", *words])
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    path = os.pathsep.join(dict.fromkeys([str(_PACKAGE.parent), *map(os.path.abspath, given)]))
    return f"PYTHONPATH={shlex.quote(path)} {shlex.join([*python, '-P', *words])}"


def runs(name: str, text: str) -> bool:
    """Whether a command or a script is one that `command` went into."""
    return " ".join(("", *_RUNNER, name)) in text


def trouble(text: str) -> str | None:
    """Why an installed command can't run, where that is plain to see."""
    import shlex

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
    import subprocess

    probe = "import gitstate, os, sys; assert os.path.samefile(*gitstate.__path__, sys.argv[1])"
    command = [sys.executable, "-EP", "-c", probe, str(_PACKAGE)]
    return subprocess.run(command, capture_output=True).returncode == 0
