"""Reading a checkpoint's state, or one value of it."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from gitstate._util.paths import format_path, is_file_path
from gitstate.core.checkpoint import Ref, State, find, read_state
from gitstate.core.files import Files
from gitstate.core.handle import Handle
from gitstate.core.parts import FILES, MEMORY, Keys, StatePath, full_path, may_name_file, value_at
from gitstate.encoding.deserializing import Unknown
from gitstate.errors import CorruptedStoreError, InvalidInputError, NotFoundError, PrunedError
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository
from gitstate.workdir import trees


def load(
    handle: Handle,
    ref: Ref | None,
    plain: bool = False,
    unknown: Unknown | None = None,
    validate: bool | StatePath = False,
) -> State:
    def read(repository: Repository, view: ReadView) -> State:
        commit = find(repository, view, ref)
        if validate:
            from gitstate.core.conversation import require_healthy

            advice = "Mend it with agent.repair({}), or go back with agent.recover()."
            other = "Load it without validation, or give the messages' path."
            require_healthy(view.objects, commit, validate, advice, other)
        state = read_state(view.objects, commit, plain=plain, unknown=unknown)
        if commit.id == view.main or handle.has_seen(commit) is None:
            handle.note_head(view.head)
        return state

    return watched(handle, handle.read(read))


def watched(handle: Handle, state: State) -> State:
    """A state's files are read later. If they are gone by then, that need not be damage."""
    loaded = state.checkpoint

    def require_current() -> None:
        if loaded and handle.checkpoint(loaded).commit != loaded.commit:
            raise PrunedError(
                f"Checkpoint @{loaded.number} of {handle.name!r} was rewritten after it was "
                "loaded. Load it again."
            )

    if state.files.tree:
        state.files.require_current = require_current
        state.files.source = _Reread(handle, state.files.source)
    return state


class _Reread:
    """Reads again from the agent what its source has lost, as a cache that was dropped has."""

    def __init__(self, handle: Handle, source: Any) -> None:
        self._handle, self._source = handle, source
        self.read_file = partial(self._read, "read_file")
        self.read_folder = partial(self._read, "read_folder")
        self.read_rows = partial(self._read, "read_rows")

    def _read(self, method: str, id: bytes) -> Any:
        with suppress(CorruptedStoreError):
            return getattr(self._source, method)(id)
        return self._handle.read(lambda repository, view: getattr(view.objects, method)(id))


def names_files(paths: Iterable[object], *handles: Handle | None) -> bool:
    """Whether `files:` means the folder here. For agents without files it starts a memory key."""

    def has_files(repository: Repository, view: ReadView) -> bool:
        # Files are carried forward, so a branch that ever had them has them at its tip.
        return any(FILES in view.objects.commit(tip).sizes for tip in view.branches.values())

    return any(map(may_name_file, paths)) and any(h and h.read(has_files) for h in handles)


def keys_of(path: StatePath | None, *handles: Handle | None) -> Keys:
    """`full_path`, for a question that these agents' files can answer too."""
    return full_path(path, files=names_files([path], *handles))


def get(
    handle: Handle,
    path: StatePath,
    ref: Ref | None,
    plain: bool = False,
    unknown: Unknown | None = None,
    last: int | None = None,
) -> Any:
    keys = keys_of(path, handle) or (MEMORY,)
    if last is not None and not (type(last) is int and last >= 0):
        raise InvalidInputError(f"last is {last!r}. Give how many items to read, as in 20.")

    def read(repository: Repository, view: ReadView) -> Any:
        commit = find(repository, view, ref)
        if is_file_path(keys):
            if last is not None:
                raise InvalidInputError(f"{format_path(keys)} is not a list. Leave out `last`.")
            return file_at(handle.name, view, commit, keys)
        value = value_at(view.objects, commit, keys)
        if value is None:
            raise NotFoundError(
                f"Checkpoint @{commit.number} of {handle.name!r} has nothing at "
                f"{format_path(keys)}. `gitstate show` prints what it holds."
            )
        if last is None:
            return value.value(plain=plain, unknown=unknown)
        if value.shape != "list" or value.tags:
            raise InvalidInputError(f"{format_path(keys)} is not a list. Leave out `last`.")
        return [item.value(plain=plain, unknown=unknown) for item in value.last_items(last)]

    return handle.read(read)


def file_at(agent: str, view: ReadView, commit: Commit, keys: Keys) -> bytes | list[str]:
    """A file's bytes, or the names of all the files in a folder."""
    files, name = Files(view.objects, commit), keys[1]
    if file := files.find(name):
        return files.read(file)
    folder = trees.find(view.objects, files.tree, name) if name else None
    if tree := (folder and folder.id) if name else files.tree:
        start = f"{name}/" if name else ""
        return [start + change.path for change in trees.changes(view.objects, None, tree)]
    advice = "`gitstate show AGENT --path files:` lists its files."
    if why := files.why_skipped(name) or files.why_skipped(f"{name}/"):
        advice = f"It was skipped ({why}). Choose what is taken in .gitstateignore."
    elif files.tree is None:
        advice = "It was saved without a workdir."
    raise NotFoundError(
        f"Checkpoint @{commit.number} of {agent!r} has nothing at {format_path(keys)}. {advice}"
    )
