"""Hooks around a save: a store's callables, and the executables in its `hooks` folder."""

import json
import logging
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from gitstate.core import events
from gitstate.core.checkpoint import Checkpoint, State, state_fields
from gitstate.errors import InvalidInputError, SaveRefusedError

FOLDER = "hooks"

INSIDE_A_HOOK = "GITSTATE_HOOK"
_TIMEOUT_SECONDS = {"pre-save": 20, "post-save": 600}
_IGNORED_ENDINGS = ("~", ".sample", ".bak", ".swp")
_MAX_OUTPUT_BYTES = 2000
# With a longer variable, the system starts no program.
_MAX_VARIABLE_BYTES = 32_000 if os.name == "nt" else 131_000

_logger = logging.getLogger("gitstate")


@dataclass(frozen=True)
class Save:
    """The save that a hook is called for."""

    agent: str
    checkpoint: Checkpoint
    """For a pre-save hook, the checkpoint as it will be."""
    load: Callable[[], State] = field(repr=False, compare=False)
    """Reads the state, which costs as much as any load."""


Hook = Callable[[Save], object]


def as_hooks(given: Hook | Iterable[Hook] | None) -> tuple[Hook, ...]:
    hooks = tuple(given) if isinstance(given, Iterable) else () if given is None else (given,)
    if not all(map(callable, hooks)):
        raise InvalidInputError(f"A hook is a function that takes a Save, not {given!r}.")
    return hooks


def executables(store: str) -> list[str]:
    """The hook programs to run. A store without any costs one system call."""
    folder = os.path.join(store, FOLDER)
    if (
        not os.access(folder, os.R_OK | os.X_OK)
        or not os.path.isdir(folder)
        or INSIDE_A_HOOK in os.environ
    ):
        return []
    return [
        path
        for name in sorted(os.listdir(folder))
        if _stage(name) in _TIMEOUT_SECONDS and not name.endswith(_IGNORED_ENDINGS)
        if _may_run(path := os.path.join(folder, name))
    ]


def before(store: Path, callables: Sequence[Hook], programs: Sequence[str], save: Save) -> None:
    """Runs the pre-save hooks. One refuses by raising, returning False or exiting non-zero."""

    def refusal(hook: str, reason: str) -> SaveRefusedError:
        return SaveRefusedError(
            f"The pre-save hook {hook} refused step {save.checkpoint.step!r} of {save.agent!r}, "
            f"so nothing was saved: {reason}"
        )

    for hook in callables:
        try:
            is_refused = _call(hook, save) is False
        except Exception as error:
            raise refusal(_name(hook), str(error) or type(error).__name__) from error
        if is_refused:
            raise refusal(_name(hook), "it returned False.")
    if programs := [path for path in programs if _stage(path) == "pre-save"]:
        import tempfile

        with tempfile.TemporaryDirectory(prefix="gitstate-") as folder:
            state = Path(folder, "state.json")
            state.write_text(json.dumps(state_fields(save.load())), encoding="ascii")
            for path in programs:
                if reason := _run(path, store, save, {"GITSTATE_STATE": str(state)}):
                    raise refusal(path, reason)


def after(
    store: Path,
    log: events.EventLog,
    callables: Sequence[Hook],
    programs: Sequence[str],
    save: Save,
) -> None:
    """Runs the post-save hooks. The save has succeeded, so a failure is only recorded."""
    failures = []
    for hook in callables:
        try:
            _call(hook, save)
        except Exception as error:
            failures.append((_name(hook), f"{type(error).__name__}: {error}"))
    for path in programs:
        if _stage(path) == "post-save" and (reason := _run(path, store, save, {})):
            failures.append((path, reason))
    for name, reason in failures:
        cause = f"the post-save hook {name} failed: {reason}"
        _logger.warning("%r was saved, but %s", save.agent, cause)
        events.record(log, "hook-failed", save.agent, cause, save.checkpoint.number)


def _call(hook: Hook, save: Save) -> object:
    """Refuses an async hook: it would never be awaited, and so would allow every save."""
    result = hook(save)
    if isinstance(result, Coroutine):
        result.close()
        raise InvalidInputError("it is async, and a hook is never awaited. Use a plain function.")
    return result


def _stage(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def _name(hook: Hook) -> str:
    return getattr(hook, "__qualname__", None) or repr(hook)


def _run(path: str, store: Path, save: Save, more: Mapping[str, str]) -> str | None:
    """Why the program failed, if it did."""
    import subprocess
    import tempfile

    variables = {
        INSIDE_A_HOOK: _stage(path),  # So that a hook that saves does not start itself again.
        "GITSTATE_DIR": str(store),
        "GITSTATE_NUMBER": str(save.checkpoint.number),
        "GITSTATE_SIZE": str(save.checkpoint.size),
    }
    seconds = _TIMEOUT_SECONDS[_stage(path)]
    # A file, not a pipe: a hook may leave work running in the background.
    with tempfile.TemporaryFile() as output, ExitStack() as stack:
        try:
            for key, name in (
                ("GITSTATE_AGENT", save.agent),
                ("GITSTATE_STEP", save.checkpoint.step),
            ):
                variables[key], variables[f"{key}_FILE"] = _for_environment(name), ""
                if variables[key] != name:
                    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="gitstate-"))
                    Path(folder, "name").write_bytes(name.encode(errors="surrogatepass"))
                    variables[f"{key}_FILE"] = os.path.join(folder, "name")
            status = subprocess.run(
                [path],
                env={**os.environ, **variables, **more},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=seconds,
            ).returncode
        except subprocess.TimeoutExpired:
            return f"it did not finish in {seconds} s."
        except OSError as error:
            return f"it could not be started ({error.strerror})."
        output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
        said = output.read().decode(errors="replace").strip()
    return (said or f"it exited with status {status}.") if status else None


def _for_environment(text: str) -> str:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        text = text.encode("ascii", "backslashreplace").decode()
    text = text.replace("\0", "\\0")
    return text if len(os.fsencode(text)) <= _MAX_VARIABLE_BYTES else text[:1000] + "..."


def _may_run(path: str) -> bool:
    status = os.lstat(path)
    return _is_trusted(path, status.st_uid, status.st_ino, status.st_ctime_ns)


@lru_cache(maxsize=256)
def _is_trusted(path: str, owner: int, *version: int) -> bool:
    if not os.access(path, os.X_OK):
        reason = "it is not executable (chmod +x)"
    elif hasattr(os, "geteuid") and owner not in (0, os.geteuid()):
        reason = "it belongs to another user"
    elif _came_with_a_clone(path):
        reason = "git tracks it, so it may have come with a clone (git rm --cached)"
    else:
        return True
    _logger.warning("The hook %s is not run: %s.", path, reason)
    return False


def _came_with_a_clone(path: str) -> bool:
    """Whether git tracks the hook. A cloned project could otherwise get its own code run."""
    import subprocess

    real = Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    project = next((folder for folder in real.parents if (folder / ".git").exists()), None)
    if project is None:
        return False
    # The project's own settings could otherwise name a program for git to run.
    command = ["git", "-c", "core.fsmonitor=", "ls-files", "--"]
    command.append(f":(literal,icase){real.relative_to(project).as_posix()}")
    environment = {name: value for name, value in os.environ.items() if name[:4] != "GIT_"}
    try:
        listed = subprocess.run(command, cwd=project, env=environment, capture_output=True)
    except OSError:
        return True
    return bool(listed.returncode or listed.stdout)
