"""Where agent programs keep their sessions, and how each is resumed."""

import hashlib
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from gitstate._util import shell
from gitstate.errors import InvalidInputError
from gitstate.sessions import packed

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# A thread that was reverted goes on in a new file, which has a second id.
_ROLLOUT = re.compile(
    rf"rollout-(?P<time>[\dT-]{{19}})-(?P<thread>{_UUID.pattern})(_{_UUID.pattern})?\.jsonl(\.zst)?"
)
_ARCHIVE = "archived_sessions"
_MIN_PREFIX_LENGTH = 8


class Host(NamedTuple):
    name: str
    title: str
    variable: str
    default_home: str
    patterns: tuple[str, ...]
    resume: tuple[str, ...]
    resumes_in_project: bool = False
    sessions_variable: str = ""
    """It names one more folder of sessions."""

    @property
    def home(self) -> Path:
        return Path(os.path.expanduser(os.environ.get(self.variable) or self.default_home))

    @property
    def folders(self) -> dict[Path, tuple[str, ...]]:
        """Each folder that may hold its sessions, with their patterns."""
        other = os.path.expanduser(os.environ.get(self.sessions_variable, ""))
        return {self.home: self.patterns} | ({Path(other): ("**/*.jsonl",)} if other else {})


HOSTS = (
    Host(
        "claude-code",
        "Claude Code",
        "CLAUDE_CONFIG_DIR",
        "~/.claude",
        ("projects/*/*.jsonl",),
        ("claude", "--resume", "{id}"),
        resumes_in_project=True,
    ),
    Host(
        "codex",
        "Codex",
        "CODEX_HOME",
        "~/.codex",
        tuple(
            f"{folder}/**/rollout-*.jsonl{end}"
            for folder in ("sessions", _ARCHIVE)
            for end in ("", ".zst")
        ),
        ("codex", "resume", "{id}"),
    ),
    Host(
        "pi",
        "pi",
        "PI_CODING_AGENT_DIR",
        "~/.pi/agent",
        ("sessions/**/*.jsonl",),
        ("pi", "--session", "{path}"),
        sessions_variable="PI_CODING_AGENT_SESSION_DIR",
    ),
    Host(
        "openclaw",
        "OpenClaw",
        "OPENCLAW_STATE_DIR",
        "~/.openclaw",
        ("agents/*/sessions/*.jsonl", f"agents/*/agent/{packed.DATABASE}"),
        ("openclaw", "gateway", "restart"),
    ),
)


CODEX = next(host for host in HOSTS if host.name == "codex")


class Session(NamedTuple):
    host: Host
    path: Path
    modified: datetime
    size: int


def sessions(on_skip: Callable[[str], object] = str) -> list[Session]:
    """Every host's sessions, newest first. `on_skip` is told why a database was left out."""
    found = {}
    for host in HOSTS:
        for path in _paths(host):
            try:
                for place, time, size in _sessions_at(path.absolute()):
                    found[place] = Session(host, place, datetime.fromtimestamp(time, UTC), size)
            except InvalidInputError as error:
                on_skip(str(error))
            except (OSError, ValueError, OverflowError):
                continue  # Hosts delete old sessions at any time.
    return sorted(found.values(), key=lambda each: (each.modified, each.path), reverse=True)


def id_of(path: Path) -> str:
    """The id that resumes the session, which every host puts in the file's name."""
    if rollout := _ROLLOUT.fullmatch(path.name):
        return rollout["thread"]
    name = path.name if path.parent.name == packed.DATABASE else path.stem
    ids: list[str] = _UUID.findall(name)
    return ids[-1] if ids else name


def is_rollout(path: Path) -> bool:
    return bool(_ROLLOUT.fullmatch(path.name))


def new_rollouts(path: Path, seed: bytes) -> Iterator[Path]:
    """Names beside `path`, as Codex would give them. The same seed gives the same ids."""
    import uuid

    named = _ROLLOUT.fullmatch(path.name)
    time = (
        named["time"]
        if named
        else f"{datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%dT%H-%M-%S}"
    )
    while True:
        seed = hashlib.sha256(seed).digest()
        yield path.with_name(f"rollout-{time}-{uuid.UUID(bytes=seed[:16], version=4)}.jsonl")


def short_ids(paths: Iterable[Path]) -> dict[Path, str]:
    """Each session's id, cut to a short prefix if that is unique."""
    ids = {path: id_of(path) for path in paths}
    ids |= {path: _UUID.findall(path.name)[-1] for path in _superseded(ids)}
    starts = Counter(id[:_MIN_PREFIX_LENGTH] for id in set(ids.values()))
    return {
        path: id[:_MIN_PREFIX_LENGTH]
        if _UUID.fullmatch(id) and starts[id[:_MIN_PREFIX_LENGTH]] == 1
        else id
        for path, id in ids.items()
    }


def with_id(wanted: str, paths: Iterable[Path]) -> Path | None:
    """The one path whose session id is, or starts with, `wanted`."""
    threads = {path: id_of(path) for path in paths}
    superseded = _superseded(threads)
    ids = [(path, id) for path, id in threads.items() if path not in superseded]
    ids += [
        (path, id) for path in threads if is_rollout(path) for id in _UUID.findall(path.name)[1:]
    ]
    matches = {path for path, id in ids if id == wanted}
    if not matches and len(wanted) >= _MIN_PREFIX_LENGTH:
        matches = {path for path, id in ids if id.startswith(wanted.lower())}
    if len(matches) > 1:
        listed = "".join(f"\n  {path}" for path in sorted(matches)[:10])
        raise InvalidInputError(f"{wanted!r} fits several sessions. Give one's path:{listed}")
    return next(iter(matches), None)


def host_of(path: Path, format: str | None) -> Host | None:
    """The host whose folder holds the file, or else the one that writes its format."""
    by_folder = (
        host
        for host in HOSTS
        if any(path.is_relative_to(os.path.realpath(folder)) for folder in host.folders)
    )
    return next(by_folder, None) or next((host for host in HOSTS if host.name == format), None)


def resume_command(host: Host, path: Path, project: str | None = None) -> str:
    """The shell command that resumes the session, in the `project` folder if one is given."""
    resume = shell.join(*(word.format(id=id_of(path), path=path) for word in host.resume))
    if is_rollout(path) and path.parent.name == _ARCHIVE:
        first = shell.join("codex", "unarchive", id_of(path))
    elif project:
        first = f"cd {'-LiteralPath ' * shell.IS_WINDOWS}{shell.quote(project)}"
    else:
        return resume
    # Windows PowerShell has no &&.
    return f"{first}; if ($?) {{ {resume} }}" if shell.IS_WINDOWS else f"{first} && {resume}"


def other_places(rollout: Path) -> list[Path]:
    """Where Codex keeps the same rollout when it is archived or not, and compressed or not."""
    name = rollout.name.removesuffix(".zst")
    day = Path("sessions", *name.removeprefix("rollout-")[:10].split("-"))
    for place in (Path(_ARCHIVE), day):
        if rollout.parent.parts[-len(place.parts) :] == place.parts:
            home = rollout.parents[len(place.parts)]
            return [home / to / (name + end) for to in (_ARCHIVE, day) for end in ("", ".zst")]
    return []


def _paths(host: Host) -> Iterator[Path]:
    for folder, patterns in host.folders.items():
        for pattern in patterns if os.path.isdir(folder) else ():
            yield from folder.glob(pattern)


def _sessions_at(path: Path) -> list[tuple[Path, float, int]]:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or _is_auxiliary(path):
        return []
    if path.name == packed.DATABASE:
        return packed.sessions_in(path)
    return [(path, status.st_mtime, status.st_size)]


def _superseded(ids: dict[Path, str]) -> set[Path]:
    """The rollouts of threads that go on in a later one."""
    rollouts = sorted(filter(is_rollout, ids), key=lambda path: path.name.removesuffix(".zst"))
    latest = {ids[path]: path.name.removesuffix(".zst") for path in rollouts}
    return {path for path in rollouts if not path.name.startswith(latest[ids[path]])}


def _is_auxiliary(path: Path) -> bool:
    """Whether it is a subagent's transcript or a trace, which can't be resumed."""
    return path.name.startswith("agent-") or path.name.endswith(".trajectory.jsonl")
