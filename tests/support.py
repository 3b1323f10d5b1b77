"""What many tests share: the public data, and stock git as the oracle."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data folder is absent")

# Only Windows may lack git. Elsewhere that is a failure, so that no check is dropped unnoticed.
HAS_GIT = sys.platform != "win32" or shutil.which("git") is not None
HAS_MODES = os.name == "posix"

needs_git = pytest.mark.skipif(not HAS_GIT, reason="needs git")
needs_modes = pytest.mark.skipif(not HAS_MODES, reason="needs file modes")
needs_shell = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
needs_signals = pytest.mark.skipif(os.name != "posix", reason="needs signals or fork")


def import_or_skip(name):
    """Wine can't load the compiled part of pydantic, on which the frameworks rest."""
    if sys.platform == "win32":
        return pytest.importorskip(name, exc_type=ImportError)
    return importlib.import_module(name)


def link_or_skip(link, target):
    """Windows lets only some users make a symbolic link, and Wine only pretends to."""
    try:
        link.symlink_to(target)
    except OSError:
        if sys.platform != "win32":
            raise
    if not link.is_symlink():
        pytest.skip("needs symbolic links")


def run_git(repository, *arguments, input=None):
    if not HAS_GIT:
        pytest.skip("needs git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(
        ["git", *identity, "--git-dir", str(repository), *map(str, arguments)],
        input=input,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


def git(repository, *arguments, input=None):
    result = run_git(repository, *arguments, input=input)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def fsck(repository):
    """Judges the output too: git exits 0 on some debris. Does nothing without git."""
    if not HAS_GIT:
        return
    result = run_git(repository, "fsck", "--strict", "--no-dangling")
    output = (result.stdout + result.stderr).splitlines()
    complaints = [line for line in output if not line.startswith("notice:")]
    assert (result.returncode, complaints) == (0, [])


def gitstate(*arguments, input=None, **options):
    """Runs the command in a real process."""
    command = [sys.executable, "-m", "gitstate", *map(str, arguments)]
    return subprocess.run(command, input=input or "", capture_output=True, text=True, **options)


def invoke(*arguments, input=None):
    """Runs the command in this process, which is much quicker. Has .exit_code .stdout .stderr."""
    from gitstate.cli import cli

    return CliRunner().invoke(cli, [*map(str, arguments)], input=input, catch_exceptions=False)
