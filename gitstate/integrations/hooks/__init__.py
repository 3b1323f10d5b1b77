"""Finds the ready-made hooks' scripts. Every run of a hook loads this, so it imports little."""

from pathlib import Path

CLAUDE_CODE = "claude-code"

TRIGGERS = {
    CLAUDE_CODE: CLAUDE_CODE,
    "check-history": "pre-save",
    "size-budget": "pre-save",
    "backup": "post-save",
}
"""Each hook's name, and what runs it."""

PACKAGE = Path(__file__).resolve().parents[2]


def script(name: str) -> Path:
    """A wheel has the scripts inside the package, and a checkout has them beside it."""
    folder = PACKAGE / "_hooks" if (PACKAGE / "_hooks").is_dir() else PACKAGE.parent / "hooks"
    return folder / f"{name.replace('-', '_')}.py"
