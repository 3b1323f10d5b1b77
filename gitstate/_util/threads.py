"""Running blocking calls in other threads."""

import functools
import inspect
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from gitstate.errors import InvalidInputError

P = ParamSpec("P")
T = TypeVar("T")


def require_blocking(function: object, caller: str) -> None:
    """Refuses an async function too: calling one does none of its work."""
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise InvalidInputError(
            f"{caller} takes a plain function, not {function!r}. Pass one that is not async, "
            "without calling it."
        )


def for_each(function: Callable[[T], None], items: list[T], threads: int) -> None:
    """Shares the calls between this thread and more, if they can be had."""

    def work() -> None:
        for item in shared:
            function(item)

    shared, started = iter(items), []
    with suppress(RuntimeError):
        for _ in range(threads - 1):
            (thread := threading.Thread(target=work)).start()
            started.append(thread)
    try:
        work()
    finally:
        items.clear()  # After an interrupt, the others stop too.
        for thread in started:
            thread.join()


def in_thread(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Wraps a blocking function as an async one that runs it in a thread.

    A cancelled call waits for the thread: otherwise the caller could change its state while the
    thread was still saving it.
    """
    require_blocking(function, "in_thread")

    @functools.wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        import asyncio
        import contextvars

        work = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
        future = asyncio.get_running_loop().run_in_executor(None, work)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            while not future.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([future])
            if not future.cancelled():
                future.exception()  # Retrieved, so that asyncio does not log it.
            raise

    return call
