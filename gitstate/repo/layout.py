"""The folders of a store and of a repository: making, recognising and deleting them."""

import errno
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from gitstate.errors import UnsupportedFormatError
from gitstate.repo import journal, loose, names
from gitstate.repo.disk import DAMAGED, Disk
from gitstate.repo.lock import locked

LOCK = "gitstate/lock"
RESTORE_NOTES = "gitstate/restoring-"
STAT_CACHE = "gitstate/stat-cache"
SPARES = "gitstate/spares"
"""Where the first release kept old files, to write into again. They may hold removed data."""
SUFFIX = ".git"

HEAD = b"ref: refs/heads/main\n"
FOLDERS = ("objects/pack", "refs/heads", "refs/tags", "gitstate")

_NAME = "gitstate/name"
_IGNORE_EVERYTHING = b"*\n"
_WORK = ".work"
_STORE_LOCK = _WORK + "/lock"
_STAGING = _WORK + "/repository"
_IN_A_NEW_STORE = {_WORK, ".gitignore", "events.jsonl", "hooks"}


def config(shared: bool) -> bytes:
    # Stock git's automatic gc does not know our lock, so it must not start by itself.
    return (
        b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n"
        + (b"\tsharedrepository = group\n" if shared else b"")
        + b"[gc]\n\tauto = 0\n"
    )


def folder_of(store: str, name: str) -> str:
    """The agent's folder in the store, whether it exists or not."""
    escaped = names.escape(name) + SUFFIX
    # A clone made by hand has the name that its user typed.
    verbatim = name + SUFFIX
    if escaped != verbatim and _is_verbatim(name) and not os.path.lexists(f"{store}/{escaped}"):
        is_folder = os.path.isdir(os.path.join(store, verbatim))
        return verbatim if is_folder and verbatim in os.listdir(store) else escaped
    return escaped


def agent_names(store: str, prefix: str = "") -> list[str]:
    folders = agent_folders(Disk(store))
    found = ((name_at(store, folder), os.path.join(store, folder)) for folder in folders)
    wanted = [(name, path) for name, path in found if name and name.startswith(prefix)]
    return sorted({name for name, path in wanted if is_repository(Disk(path))})


def agent_folders(store: Disk) -> list[str]:
    """Those that are named like a repository. It opens none."""
    return [name for name in store.names("") if name.endswith(SUFFIX) and name != SUFFIX]


def is_repository(disk: Disk) -> bool:
    return disk.exists("objects") or disk.exists(journal.FILE)


def require_supported(disk: Disk) -> None:
    """Refuses shallow, borrowing, partial, SHA-256 and reftable repositories."""
    if disk.exists("shallow") or disk.exists("objects/info/alternates"):
        raise UnsupportedFormatError(
            f"{disk.root} is a shallow or borrowing clone, so part of its history is elsewhere. "
            "Make a whole one with a plain `git clone --bare`."
        )
    settings = (disk.read("config") or b"").lower()
    for unsupported in (b"objectformat = sha256", b"refstorage = reftable", b"promisor = true"):
        if unsupported in settings:
            raise UnsupportedFormatError(
                f"{disk.root} has `{unsupported.decode()}` in its config. gitstate needs a whole "
                "SHA-1 repository with plain ref files (`git clone --bare --ref-format=files`)."
            )


def require_no_links(disk: Disk) -> None:
    """Refuses linked folders, through which a stranger's repository could redirect our writes."""
    fixed = ("objects", "objects/info", "refs", "refs/heads/abandoned", "refs/heads/moved", "info")
    trees = [f"worktrees/{tree}" for tree in disk.names("worktrees")]
    held = [tree + part for tree in trees for part in ("", "/logs", "/refs")]
    stock = ("logs", "worktrees", *held)
    effects = ("refs/heads/gitstate", "gitstate/callers")
    for name in (
        *fixed,
        *stock,
        *effects,
        *FOLDERS,
        DAMAGED,
        "refs/gitstate",
        *loose.folders(disk),
    ):
        if os.path.islink(disk.path(name)):
            raise UnsupportedFormatError(
                f"{disk.path(name)} is a link, and gitstate writes through none. Replace it with "
                "a real folder, or make a fresh copy with `git clone --bare`."
            )


def config_is_valid(disk: Disk) -> bool:
    from dulwich.config import ConfigFile

    content = disk.read("config") or b""
    try:
        parsed = ConfigFile.from_file(io.BytesIO(content), include_depth=0, max_include_depth=0)
        version = parsed.get(b"core", b"repositoryformatversion")
        shared = dict(parsed.items(b"core")).get(b"sharedrepository", b"group")
        automatic = dict(parsed.items(b"gc")).get(b"auto", b"0")
        return (
            version in (b"0", b"1")
            and parsed.get_boolean(b"core", b"bare") is True
            and (shared in (b"group", b"all", b"umask", b"true", b"false") or shared.isdigit())
            and automatic[:1].isdigit()
        )
    except (ValueError, KeyError, IndexError):
        return False


def make_store(path: str) -> Disk:
    """Makes the store's folder if it is missing. One with the user's own files is left alone."""
    shared = os.environ.get("GITSTATE_SHARED") == "group"
    parent, name = os.path.split(path)
    above, store = Disk(parent, shared=shared), Disk(path, shared=True if shared else None)
    if not os.path.isdir(path):
        _make_ancestors(parent)
        above.make_folder(name)
        if not os.path.isdir(path):  # Windows would report only an invalid name.
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
    if not store.size(".gitignore") and set(store.names("")) <= _IN_A_NEW_STORE:
        with suppress(PermissionError):  # We may enter the folder above, yet not read it.
            above.sync_folder()
        with suppress(FileExistsError):
            os.close(store.open_new(".gitignore"))
        store.overwrite(".gitignore", 0, _IGNORE_EVERYTHING, sync=True)
    return store


def create(
    store: Disk, name: str, timeout: float, fill: Callable[[Disk], None] | None = None
) -> bool:
    """Builds a repository in a staging folder and renames it into place. False if it exists."""
    with _store_locked(store, timeout):
        folder = folder_of(store.root, name)
        if is_repository(Disk(store.path(folder))):
            return False
        if store.names(folder):
            raise UnsupportedFormatError(
                f"{store.path(folder)} holds files but is no git repository. Move it away, or "
                "give the agent another name."
            )
        store.remove_tree(_STAGING)
        store.make_folder(_STAGING)
        disk = Disk(store.path(_STAGING), shared=store.shared)
        for needed in ("objects", "objects/pack", "refs", "gitstate"):
            disk.make_folder(needed)
        disk.create("HEAD", [HEAD])
        disk.create("config", [config(disk.shared)])
        if not _is_ignored(store):
            disk.create(".gitignore", [_IGNORE_EVERYTHING])
        disk.create(LOCK, [])
        if names.unescape(folder.removesuffix(SUFFIX)) is None:
            disk.create(_NAME, [json.dumps(list(name)).encode()], sync=True)
        journal.start(disk, {}, 0, version=1)
        if fill:
            fill(disk)
        for file in ("HEAD", "config"):  # Last, when one sync may already have covered them.
            disk.sync_file(file)
        for made in ("objects", ""):
            disk.sync_folder(made)
        store.remove_folder_if_empty(folder)
        store.move(_STAGING, folder)
        store.sync_folder()
        return True


def delete(
    store: Disk, name: str, timeout: float, before: Callable[[], None] | None = None
) -> None:
    """Renames the repository away first, so that a crash leaves it intact or gone.

    `before` runs while no one can write to the agent, and may refuse by raising.
    """
    with _store_locked(store, timeout):
        folder = folder_of(store.root, name)
        store.remove_tree(_STAGING)
        disk = Disk(store.path(folder))
        is_link = os.path.islink(disk.path("gitstate"))
        with nullcontext() if is_link else locked(disk, LOCK, timeout):
            if before:
                before()
            if os.name != "nt":
                store.move(folder, _STAGING)
        if os.name == "nt":  # Windows can't rename a folder with an open file in it.
            store.move(folder, _STAGING)
        store.sync_folder()
        store.remove_tree(_STAGING)


def sweep(store: Disk, timeout: float) -> None:
    """Removes the repository that a killed fork or delete left in the staging folder."""
    if store.exists(_STAGING) and not os.path.islink(store.path(_WORK)):
        with _store_locked(store, timeout):
            store.remove_tree(_STAGING)
            store.sync_folder(_WORK)


@contextmanager
def _store_locked(store: Disk, timeout: float) -> Iterator[None]:
    """Holds the store's lock. Its folder has its own .gitignore, since the store may have none."""
    with locked(store, _STORE_LOCK, timeout):
        if not store.size(_WORK + "/.gitignore"):
            store.create(_WORK + "/.gitignore", [_IGNORE_EVERYTHING])
        yield


def _is_ignored(store: Disk) -> bool:
    """Whether it has our .gitignore. A user's own may be a link, or closed to us."""
    with suppress(OSError):
        return store.read(".gitignore") == _IGNORE_EVERYTHING
    return False


def _make_ancestors(path: str) -> None:
    if not os.path.lexists(path):
        parent = os.path.dirname(path)
        _make_ancestors(parent)
        os.makedirs(path, exist_ok=True)
        Disk(parent).sync_folder()


def _is_verbatim(name: str) -> bool:
    """Whether the name could be a folder's name without escaping."""
    return name.isprintable() and len(name) < 200 and not set(name) & set("/\\%+:")


def name_at(store: str, folder: str) -> str | None:
    """The name of the agent that a folder of the store is for."""
    stem = folder.removesuffix(SUFFIX)
    if name := names.unescape(stem):
        return name
    try:
        name = "".join(json.loads(Disk(store).read(f"{folder}/{_NAME}") or b""))
    except (ValueError, TypeError, OSError, RecursionError):
        name = ""
    if name and names.escape(name) == stem:
        return name
    return stem if _is_verbatim(stem) else None
