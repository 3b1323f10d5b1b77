"""Calling a function at most once for a key: record the start, call it, record the result."""

import hashlib
import inspect
import logging
import reprlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import orjson

from gitstate import encoding
from gitstate._util import shell
from gitstate._util.threads import in_thread
from gitstate.core import effects
from gitstate.core.backend import again_if_stale
from gitstate.core.handle import Handle
from gitstate.errors import (
    ConflictError,
    GitStateError,
    InvalidInputError,
    LockTimeoutError,
    OutcomeUnknownError,
    UnstorableValueError,
)
from gitstate.repo import ledger, ledger_recovery
from gitstate.repo.ledger import DONE, FORGOTTEN, STARTED, Entry
from gitstate.repo.repository import ReadView, Repository

_logger = logging.getLogger("gitstate")

_MAX_PAUSE_SECONDS = 0.05
_enclosing: ContextVar[tuple[str, ...]] = ContextVar("gitstate.once", default=())
"""The ids of the calls whose function this code is running in."""


def once(
    handle: Handle, key: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if _is_async(fn):
        raise InvalidInputError(f"{fn!r} is async, so nothing was run. Use `await agent.aonce`.")
    with ExitStack() as held:
        call = _Call(handle, key, fn, args, kwargs, held)
        while pause := call.begin():
            time.sleep(pause)
        if not call.is_ours:
            return call.stored_result()
        with call.running():
            result = fn(*args, **kwargs)
        return call.finish(result)


async def aonce(
    handle: Handle, key: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    import asyncio

    def run_blocking() -> Any:
        # In one thread call, so that a cancelled task still records the result.
        result = fn(*args, **kwargs)
        return result if inspect.isawaitable(result) else call.finish(result)

    with ExitStack() as held:
        call = _Call(handle, key, fn, args, kwargs, held)
        try:
            # It waits here, not in a thread: waiters could take every thread that the caller needs.
            while pause := await in_thread(call.begin)():
                await asyncio.sleep(pause)
        except asyncio.CancelledError:
            await in_thread(call.withdraw)()
            raise
        if not call.is_ours:
            return call.stored_result()
        with call.running():
            result = fn(*args, **kwargs) if _is_async(fn) else await in_thread(run_blocking)()
            if not inspect.isawaitable(result):
                return result
            result = await result
        return await in_thread(call.finish)(result)


class _Call:
    """One use of `once`. While the function is its to run, `held` has the caller's lock."""

    def __init__(
        self,
        handle: Handle,
        key: str,
        fn: object,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        held: ExitStack,
    ) -> None:
        self._handle, self._key, self._held = handle, effects.checked_key(key), held
        if not callable(fn) or inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise InvalidInputError(
                f"once takes a function that returns a result, not {reprlib.repr(fn)}. Pass the "
                "function and then its arguments, without calling it."
            )
        parts = (encoding.dumps(list(args), root="args"), encoding.dumps(kwargs, root="kwargs"))
        # Equal dicts are the same argument in any order.
        self._arguments = b"".join(
            orjson.dumps(orjson.loads(part), option=orjson.OPT_SORT_KEYS) for part in parts
        )
        self._name = f"The effect {self._key!r} of {handle.name!r}"
        self._since = time.monotonic()
        self._entry: Entry
        self.is_ours = False

    @again_if_stale
    def begin(self) -> float:
        """Finds the stored result or records the start, and gives 0; or the seconds to wait."""

        def look(repository: Repository, view: ReadView) -> float | None:
            found = ledger_recovery.current(repository).lookup(self._key)
            return self._follow(repository, ledger.winner(found.values()))

        handle = self._handle
        if (pause := handle.read(look, may_be_missing=True)) is not None:
            return pause
        with handle.explaining("record an effect of"):
            if not handle.repository.seems_to_exist():
                handle.create()
        # No caller can start or finish while this lock is held, so what is seen here is certain.
        with effects.transaction(handle, "record an effect of") as writing:
            found = writing.ledger.lookup(self._key)
            entry = ledger.winner(found.values())
            if (pause := self._follow(writing.repository, entry)) is not None:
                return pause
            is_started = entry is not None and entry.status == STARTED
            if not is_started and writing.ledger.losses <= set(entry.past if entry else ()):
                new = effects.new_entry(self._key, STARTED, writing.head)
                caller = self._held.enter_context(writing.repository.calling(new.id))
                new = new._replace(caller=caller, arguments=self._digest(ledger.new_id()))
                self._entry, self.is_ours = writing.put(self._key, found, new), True
                return 0
        raise self._unknown(entry) if entry and is_started else self._lost()

    def stored_result(self) -> Any:
        result = encoding.loads(self._entry.result)
        if self._entry.unstorable:
            raise UnstorableValueError(
                f"{self._name} is done, and was not run again, but its result was not stored. "
                f"{result} Give one that can be, with agent.resolve_effect(key, result).",
                ["result"],
            )
        return result

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _enclosing.set((*_enclosing.get(), self._entry.id))
        try:
            yield
        finally:
            with suppress(ValueError):  # A coroutine that is collected ends in another context.
                _enclosing.reset(token)

    def finish(self, result: Any) -> Any:
        if _is_pending(result):  # Recording it would say that its work was done.
            if inspect.iscoroutine(result):
                result.close()
            raise InvalidInputError(
                f"{self._name} returned {reprlib.repr(result)} without waiting for it, so its "
                "outcome is unknown. Return the finished result: for async work, await it in a "
                f"function that you give to `await agent.aonce`. {self._advice()}"
            )
        try:
            done = effects.next_version(self._entry, DONE, effects.encode_result(result))
        except UnstorableValueError as error:
            _logger.warning("%s is done, but a repeat can't have its result. %s", self._name, error)
            reason = encoding.dumps(str(error), root="result")
            done = effects.next_version(self._entry, DONE, reason, unstorable=True)
        try:
            self._end(done)
        except GitStateError as error:
            raise OutcomeUnknownError(
                f"{self._name} ran and returned {reprlib.repr(result)}, but that could not be "
                f"recorded. {error}\nThen record it with agent.resolve_effect(key, result).",
                self._key,
            ) from error
        return result

    def withdraw(self) -> None:
        """Takes back a start whose function was never called."""
        if self.is_ours:
            with suppress(GitStateError):
                self._end(effects.next_version(self._entry, FORGOTTEN, b"null"))

    @again_if_stale
    def _end(self, new: Entry) -> None:
        if not self._handle.repository.exists():
            raise ConflictError(
                "The agent was deleted meanwhile. Save a checkpoint to make it anew."
            )
        with effects.transaction(self._handle, "record an effect of") as writing:
            found = writing.ledger.lookup(self._key)
            entry = ledger.winner(found.values()) or self._entry
            # Meanwhile a pull may have brought another copy's version, or a purge changed the key.
            if entry.id == self._entry.id or (new.status == DONE and entry.status != DONE):
                writing.put(self._key, found, new._replace(key=entry.key))

    def _follow(self, repository: Repository, entry: Entry | None) -> float | None:
        """What `begin` gives if another call has finished or is live. Otherwise None."""
        if entry is None or entry.status == FORGOTTEN:
            return None
        if entry.arguments and entry.arguments != self._digest(entry.arguments[:16]):
            raise ConflictError(
                f"{self._name} was first called with other arguments, so nothing was run. Give "
                "another effect a key of its own, or pass the same arguments in the same way."
            )
        if entry.status == DONE:
            self._entry = entry
            return 0
        if not effects.is_live(repository, entry):
            return None
        if entry.id in _enclosing.get():
            raise InvalidInputError(
                f"{self._name} was called from inside itself, and would wait for ever. Give the "
                "inner call a key of its own."
            )
        waited, timeout = time.monotonic() - self._since, self._handle.location.lock_timeout
        if waited >= timeout:
            raise LockTimeoutError(
                f"{self._name} is running in another call, and still was after {timeout:g} s. It "
                "was not run again. Try later, or wait longer with Store(lock_timeout=...)."
            )
        return min(0.001 + waited / 4, _MAX_PAUSE_SECONDS)

    def _digest(self, salt: str) -> str:
        return (
            salt + hashlib.sha256(salt.encode(errors="replace") + self._arguments).hexdigest()[:32]
        )

    def _unknown(self, entry: Entry) -> OutcomeUnknownError:
        after = f", after @{entry.number}," if entry.number else ""
        cause = (
            f"was started at {entry.time:%Y-%m-%d %H:%M:%S} UTC{after} and has no result: it "
            "raised, its process died, or it ran in another copy"
            if entry.arguments
            else "was started, and damage to the store took its result"
        )
        return OutcomeUnknownError(f"{self._name} {cause}. {self._advice()}", self._key)

    def _lost(self) -> OutcomeUnknownError:
        return OutcomeUnknownError(
            f"{self._name} may have run: damage to the store took effects from the ledger, and "
            f"which ones is not known. {self._advice()}\n"
            f"To let every key that is not listed run: {self._command('--forget-lost')}",
            self._key,
        )

    def _advice(self) -> str:
        resolve = self._command("--resolve", self._key, "--result", "JSON")
        return (
            "It was not run again. Check with the service that it calls whether it happened.\n"
            f"If it did, agent.resolve_effect(key, result), or: {resolve}\n"
            f"If not, agent.forget_effect(key), or: {self._command('--forget', self._key)}"
        )

    def _command(self, *flags: str) -> str:
        name, store = self._handle.name, ("--dir", self._handle.location.address)
        words = (*store, *flags, "--", name) if name.startswith("-") else (name, *flags, *store)
        return shell.join("gitstate", "effects", *words)


def _is_async(fn: object) -> bool:
    call = type(fn).__call__ if callable(fn) else None
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(call)


def _is_pending(result: object) -> bool:
    """Whether it is a coroutine or a future, of asyncio or of a pool, in place of a result."""
    return inspect.isawaitable(result) or hasattr(type(result), "add_done_callback")
