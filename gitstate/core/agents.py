"""A store's agents as a whole: listing, deleting and packing them."""

import logging
from collections.abc import Callable
from functools import partial

from gitstate._util.files import explaining_failures
from gitstate.core import events
from gitstate.core.backend import UnreachableError
from gitstate.core.handle import Handle
from gitstate.core.location import Location, backend_of, cache_of
from gitstate.errors import GitStateError, InvalidInputError

_logger = logging.getLogger("gitstate")


def names(location: Location, prefix: str = "") -> list[str]:
    """The agents that have a checkpoint, sorted. Only those with the prefix are opened."""
    with explaining_failures(f"list the agents in {location.address}"):
        return backend_of(location).names(
            prefix, lambda name: exists(partial(Handle, location, name))
        )


def exists(open: Callable[[], Handle]) -> bool:
    """Whether the agent that `open` gives has a checkpoint. An invalid name has none."""
    try:
        return open().head() is not None
    except InvalidInputError:
        return False
    except UnreachableError:
        raise
    except GitStateError:
        return True  # It is there, and using it will say what is wrong.


def handles(location: Location) -> list[Handle]:
    """One for each repository, without opening any. Some may have no checkpoint."""
    return [Handle(location, name) for name in backend_of(location).names()]


def delete(handle: Handle, everywhere: Callable[[], None] | None = None) -> None:
    """`everywhere` runs first, under the write lock. The store then keeps no trace of the name."""
    location, backend = handle.location, backend_of(handle.location)

    def erase() -> None:
        handle.guard()
        if everywhere:
            everywhere()
            events.erase(backend.events, handle.name)

    with handle.explaining("delete"):
        backend.sweep(location.lock_timeout)
        if not backend.delete(handle.repository, location.lock_timeout, erase):
            raise handle.missing()
    cache_of(location).remove(handle.name)
    if everywhere:
        events.record(backend.events, "delete", None, "an agent was deleted everywhere")
    else:
        handle.record("delete", "the agent was deleted")
