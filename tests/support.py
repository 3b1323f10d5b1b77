"""What many tests share: the public data, and stock git as the oracle."""

import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data folder is absent")


def run_git(repository, *arguments, input=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(
        ["git", *identity, "--git-dir", str(repository), *map(str, arguments)],
        input=input,
        capture_output=True,
        text=True,
        errors="replace",
    )


def git(repository, *arguments, input=None):
    result = run_git(repository, *arguments, input=input)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def fsck(repository):
    """Judges the output too: git exits 0 on some debris."""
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
