"""Where agent programs keep their sessions, and how each is resumed."""

import hashlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from gitstate._util import shell
from gitstate.errors import InvalidInputError

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# A thread that was reverted goes on in a new file, which has a second id.
_ROLLOUT = re.compile(
    rf"rollout-(?P<time>[\dT-]{{19}})-(?P<thread>{_UUID.pattern})(_{_UUID.pattern})?\.jsonl(\.zst)?"
)
_MIN_PREFIX_LENGTH = 8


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
                if stat.S_ISREG(status.st_mode) and not _is_auxiliary(path):
                    modified = datetime.fromtimestamp(status.st_mtime, UTC)
                    found.append(Session(host, path.absolute(), modified, status.st_size))
    return sorted(found, key=lambda session: (session.modified, session.path), reverse=True)


def id_of(path: Path) -> str:
    """The id that resumes the session, which every host puts in the file's name."""
    if rollout := _ROLLOUT.fullmatch(path.name):
        return rollout["thread"]
    ids: list[str] = _UUID.findall(path.stem)
    return ids[-1] if ids else path.stem


def is_rollout(path: Path) -> bool:
    return bool(_ROLLOUT.fullmatch(path.name))


def new_rollout(path: Path, data: bytes) -> Path:
    """An unused name beside `path`, as Codex would give it. A dry run foretells the real one."""
    import uuid

    named = _ROLLOUT.fullmatch(path.name)
    time = named["time"] if named else f"{datetime.now():%Y-%m-%dT%H-%M-%S}"
    while True:
        data = hashlib.sha256(data).digest()
        other = path.with_name(f"rollout-{time}-{uuid.UUID(bytes=data[:16], version=4)}.jsonl")
        if not os.path.lexists(other):
            return other


def short_ids(paths: Iterable[Path]) -> dict[Path, str]:
    """Each session's id, cut to a short prefix if that is unique."""
    ids = {path: id_of(path) for path in paths}
    starts = Counter(id[:_MIN_PREFIX_LENGTH] for id in ids.values())
    return {
        path: id[:_MIN_PREFIX_LENGTH]
        if _UUID.fullmatch(id) and starts[id[:_MIN_PREFIX_LENGTH]] == 1
        else id
        for path, id in ids.items()
    }


def with_id(wanted: str, paths: Iterable[Path]) -> Path | None:
    """The one path whose session id is, or starts with, `wanted`."""
    ids = {path: id_of(path) for path in paths}
    matches = [path for path, id in ids.items() if id == wanted]
    if not matches and len(wanted) >= _MIN_PREFIX_LENGTH:
        matches = [path for path, id in ids.items() if id.startswith(wanted.lower())]
    if len(matches) > 1:
        listed = "".join(f"\n  {path}" for path in matches[:10])
        raise InvalidInputError(f"{wanted!r} fits several sessions. Give one's path:{listed}")
    return matches[0] if matches else None


def host_of(path: Path, format: str | None) -> Host | None:
    """The host whose folder holds the file, or else the one that writes its format."""
    by_folder = (host for host in HOSTS if path.is_relative_to(os.path.realpath(host.home)))
    return next(by_folder, None) or next((host for host in HOSTS if host.name == format), None)


def resume_command(host: Host, path: Path, project: str | None) -> str:
    """The shell command that resumes the session, in the `project` folder if one is given."""
    resume = shell.join(*(word.format(id=id_of(path), path=path) for word in host.resume))
    if project and shell.IS_WINDOWS:  # Windows PowerShell has no &&.
        return f"cd -LiteralPath {shell.quote(project)}; if ($?) {{ {resume} }}"
    return f"cd {shell.quote(project)} && {resume}" if project else resume


def _is_auxiliary(path: Path) -> bool:
    """Whether it is a subagent's transcript or a trace, which can't be resumed."""
    return path.name.startswith("agent-") or path.name.endswith(".trajectory.jsonl")
