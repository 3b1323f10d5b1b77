"""Where agent programs keep their sessions, and how each is resumed."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from gitstate.errors import InvalidInputError

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SHORTEST_PREFIX = 8


class Host(NamedTuple):
    name: str
    title: str
    variable: str
    default_home: str
    pattern: str
    resume: tuple[str, ...]
    resumes_in_project: bool = False

    @property
    def home(self) -> Path:
        return Path(os.path.expanduser(os.environ.get(self.variable) or self.default_home))


HOSTS = (
    Host(
        "claude-code",
        "Claude Code",
        "CLAUDE_CONFIG_DIR",
        "~/.claude",
        "projects/*/*.jsonl",
        ("claude", "--resume", "{id}"),
        resumes_in_project=True,
    ),
    Host(
        "codex",
        "Codex",
        "CODEX_HOME",
        "~/.codex",
        "sessions/**/rollout-*.jsonl",
        ("codex", "resume", "{id}"),
    ),
    Host(
        "pi",
        "pi",
        "PI_CODING_AGENT_DIR",
        "~/.pi/agent",
        "sessions/**/*.jsonl",
        ("pi", "--session", "{path}"),
    ),
    Host(
        "openclaw",
        "OpenClaw",
        "OPENCLAW_STATE_DIR",
        "~/.openclaw",
        "agents/*/sessions/*.jsonl",
        ("openclaw", "gateway", "restart"),
    ),
)


class Session(NamedTuple):
    host: Host
    path: Path
    modified: datetime
    size: int


def sessions() -> list[Session]:
    """Every host's sessions, newest first."""
    found = []
    for host in HOSTS:
        for path in host.home.glob(host.pattern) if os.path.isdir(host.home) else ():
            with suppress(OSError):  # Hosts delete old sessions at any time.
                status = path.stat()
                if stat.S_ISREG(status.st_mode) and not _is_side_file(path):
                    modified = datetime.fromtimestamp(status.st_mtime, UTC)
                    found.append(Session(host, path.absolute(), modified, status.st_size))
    return sorted(found, key=lambda session: (session.modified, session.path), reverse=True)


def id_of(path: Path) -> str:
    """Every host names a session's file after its id."""
    ids: list[str] = _UUID.findall(path.stem)
    return ids[-1] if ids else path.stem


def short_ids(paths: Iterable[Path]) -> dict[Path, str]:
    """The start of each id where that tells it from the others, and otherwise all of it."""
    ids = {path: id_of(path) for path in paths}
    starts = Counter(id[:_SHORTEST_PREFIX] for id in ids.values())
    return {
        path: id[:_SHORTEST_PREFIX]
        if _UUID.fullmatch(id) and starts[id[:_SHORTEST_PREFIX]] == 1
        else id
        for path, id in ids.items()
    }


def with_id(wanted: str, paths: Iterable[Path]) -> Path | None:
    """The one path whose session id is, or starts with, `wanted`."""
    ids = {path: id_of(path) for path in paths}
    matches = [path for path, id in ids.items() if id == wanted]
    if not matches and len(wanted) >= _SHORTEST_PREFIX:
        matches = [path for path, id in ids.items() if id.startswith(wanted.lower())]
    if len(matches) > 1:
        listed = "".join(f"\n  {path}" for path in matches[:10])
        raise InvalidInputError(f"{wanted!r} fits several sessions. Give one's path:{listed}")
    return matches[0] if matches else None


def host_of(path: Path, format: str | None) -> Host | None:
    """By where the file is, else by its format."""
    by_place = (host for host in HOSTS if path.is_relative_to(os.path.realpath(host.home)))
    return next(by_place, None) or next((host for host in HOSTS if host.name == format), None)


def _is_side_file(path: Path) -> bool:
    """A subagent's transcript or a trace, which can't be resumed."""
    return path.name.startswith("agent-") or path.name.endswith(".trajectory.jsonl")
