"""The remotes that an agent and a store remember."""

import os
from contextlib import suppress

from gitstate.core.handle import Handle
from gitstate.core.location import Location, backend_of
from gitstate.errors import InvalidInputError
from gitstate.remotes import address
from gitstate.repo import remote_state
from gitstate.repo.disk import Disk
from gitstate.repo.lock import locked
from gitstate.repo.remote_state import RemoteState

Url = str | os.PathLike[str]


def default(store: Location, name: str | None) -> str | None:
    """The last remote that the agent used, else the store's."""
    url = None
    if name is not None:
        disk = Handle(store, name).repository.disk
        url = remote_state.last_url(disk)
        if url is None or _is_origin(disk, url):
            url = remote_state.origin_url(disk)  # With any password that git keeps there.
    return url or of_store(store)


def no_remote(name: str | None) -> InvalidInputError:
    whose = "This store" if name is None else f"Agent {name!r}"
    return InvalidInputError(f"{whose} has no remote yet. Give its URL, which is then remembered.")


def of_agent(handle: Handle) -> list[str]:
    """Every remote that is known to have the agent, without passwords."""
    disk, urls = handle.repository.disk, []
    for url in (
        remote_state.last_url(disk),
        remote_state.origin_url(disk),
        of_store(handle.location),
    ):
        with suppress(InvalidInputError):
            urls.append(address.parse(url or "").url)
    return list(dict.fromkeys(urls))


def of_store(store: Location) -> str | None:
    return remote_state.last_url(backend_of(store).records(remote_state.STORE_RECORDS))


def remember_for_store(store: Location, url: str) -> None:
    if of_store(store) != url:
        disk = backend_of(store).records(remote_state.STORE_RECORDS)
        backend_of(store).make_folder().make_folder(remote_state.STORE_RECORDS)
        with locked(disk, "lock", store.lock_timeout):
            remote_state.remember_url(disk, url)


def recorded(disk: Disk, url: str) -> RemoteState | None:
    """What the remote held when this agent last saw it."""
    if found := remote_state.read(disk, url):
        return found
    return remote_state.read(disk, remote_state.ORIGIN) if _is_origin(disk, url) else None


def _is_origin(disk: Disk, url: str) -> bool:
    with suppress(InvalidInputError):
        return address.parse(remote_state.origin_url(disk) or "").url == url
    return False
