"""A change to one file, which can be shown before it is made."""

import difflib
import os
from dataclasses import dataclass
from pathlib import Path

from gitstate.errors import ConflictError, StorageError
from gitstate.sessions import files
from gitstate.sessions.files import Content


@dataclass(frozen=True)
class Edit:
    """A file's content before and after. None means that there is no file."""

    path: Path
    old: Content | None
    new: Content | None

    @property
    def is_needed(self) -> bool:
        return self.old != self.new

    def diff(self) -> list[str]:
        """A unified diff with no context lines, since those may hold the user's keys."""
        old, new = (
            [line.decode(errors="replace") for line in content.data.splitlines()] if content else []
            for content in (self.old, self.new)
        )
        return list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]

    def apply(self) -> None:
        """Makes the change atomically, unless the file has changed since it was read."""
        path = Path(os.path.realpath(self.path))  # A link into a dotfiles folder stays a link.

        def put_back(late: Content) -> None:
            files.replace(path, files.read(path), late, put_back)
            raise ConflictError(f"{path} changed just now, so it was left as it is. Try again.")

        if not self.is_needed:
            return
        if self.old and not os.access(path, os.W_OK):
            raise StorageError(f"{path} is read-only. Make it writable, and try again.")
        if self.new:
            files.replace(path, self.old, self.new, put_back)
            if self.old and self.old.mode != self.new.mode:
                path.chmod(self.new.mode)
        elif self.old:
            files.remove(self.path, self.old, put_back)
