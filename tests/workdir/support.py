"""Making folders from dicts, and reading them back."""

import os
import stat
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import link_or_skip

needs_any_name = pytest.mark.skipif(sys.platform != "linux", reason="needs any bytes as a name")


class Link(NamedTuple):
    target: str


class Program(NamedTuple):
    content: bytes
    is_program: bool = True


def write(folder, files):
    """None removes a file."""
    for name, content in files.items():
        path = Path(folder, name)
        if os.path.lexists(path):
            path.unlink()
        if content is None:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            link_or_skip(path, content.target)
        elif isinstance(content, Program):
            path.write_bytes(content.content)
            path.chmod(0o755)
        else:
            path.write_bytes(content)


def read(folder):
    found = {}
    for above, folders, files in os.walk(folder):
        for path in (Path(above, name) for name in (*folders, *files)):
            name, mode = path.relative_to(folder).as_posix(), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[name] = Link(os.readlink(path))
            elif stat.S_ISREG(mode):
                is_program = os.name == "posix" and mode & stat.S_IXUSR
                found[name] = Program(path.read_bytes()) if is_program else path.read_bytes()
    return found


def stats(folder):
    """Enough to tell that nothing was written, renamed or touched."""
    found = {path: path.lstat() for path in [folder, *folder.rglob("*")]}
    return {path: (s.st_ino, s.st_mode, s.st_mtime_ns, s.st_ctime_ns) for path, s in found.items()}


def become(folder, files):
    """Makes the folder hold just these files."""
    write(folder, dict.fromkeys(read(folder)))
    for above, _, _ in list(os.walk(folder, topdown=False))[:-1]:
        os.rmdir(above)
    write(folder, files)
