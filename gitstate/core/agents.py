"""A store's agents as a whole: listing, deleting and packing them."""

import logging
from collections.abc import Callable
from functools import partial

from gitstate._util.files import explaining_failures
from gitstate.core import catalog, events
from gitstate.core.handle import Handle
from gitstate.core.location import Location, cache_of
from gitstate.errors import GitStateError, InvalidInputError
from gitstate.repo import layout, quarantine
from gitstate.repo.disk import Disk

_logger = logging.getLogger("gitstate")


def names(location: Location, prefix: str = "") -> list[str]:
    """The agents that have a checkpoint, sorted. Only those with the prefix are opened."""
    with explaining_failures(f"list the agents in {location.path}"):
        found = layout.agent_names(str(location.path))
        chosen = [name for name in found if name.startswith(prefix)]
        return [name for name in chosen if exists(partial(Handle, location, name))]


def exists(open: Callable[[], Handle]) -> bool:
    """Whether the agent that `open` gives has a checkpoint. An invalid name has none."""
    try:
        return open().head() is not None
    except InvalidInputError:
        return False
    except GitStateError:
        return True  # It is there, and using it will say what is wrong.


def handles(location: Location) -> list[Handle]:
    """One for each repository, without opening any. Some may have no checkpoint."""
    return [Handle(location, name) for name in layout.agent_names(str(location.path))]


def delete(handle: Handle, everywhere: Callable[[], None] | None = None) -> None:
    """`everywhere` runs first, under the write lock. The store then keeps no trace of the name."""
    location, store = handle.location, Disk(str(handle.location.path))

    def erase() -> None:
        handle.guard()
        if everywhere:
            everywhere()
            events.erase(location.path, handle.name)

    with handle.explaining("delete"):
        layout.sweep(store, location.lock_timeout)  # What a killed delete left.
        quarantine.sweep(store.root)
        if not handle.repository.exists():
            raise handle.missing()
        folder = layout.folder_of(store.root, handle.name)
        layout.delete(store, handle.name, location.lock_timeout, erase)
        catalog.forget(store, folder)
    cache_of(location).remove(handle.name)
    if everywhere:
        events.record(location.path, "delete", None, "an agent was deleted everywhere")
    else:
        handle.record("delete", "the agent was deleted")
