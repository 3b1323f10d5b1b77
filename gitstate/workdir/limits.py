"""How large a file and a working folder may be."""

import os
from typing import NamedTuple

from gitstate.errors import InvalidInputError

LARGEST_FILE = 1_000_000_000
"""No setting goes past this, since a file is read whole."""


class Limits(NamedTuple):
    """Each is set by the variable `GITSTATE_MAX_` and its name in capitals."""

    file_bytes: int = 50_000_000
    workdir_bytes: int = 2_000_000_000
    workdir_files: int = 100_000

    @classmethod
    def from_environment(cls) -> "Limits":
        chosen = cls(*(_setting(name, default) for name, default in cls()._asdict().items()))
        return chosen._replace(file_bytes=min(chosen.file_bytes, LARGEST_FILE))

    def excess(self, entries: int, size: int) -> str | None:
        """What is too much about a tree with this many files and folders, of this many bytes."""
        if entries > self.workdir_files:
            return f"more than {self.workdir_files:,} files (GITSTATE_MAX_WORKDIR_FILES)"
        if size > self.workdir_bytes:
            return f"more than {self.workdir_bytes:,} bytes (GITSTATE_MAX_WORKDIR_BYTES)"
        return None


def _setting(name: str, default: int) -> int:
    variable = f"GITSTATE_MAX_{name.upper()}"
    text = os.environ.get(variable) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InvalidInputError(f"{variable} is {text!r}. Set it to a whole number, or unset it.")
    return int(text)
