"""Choosing among a store's agents, by name, label, status and age."""

import logging
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fnmatch import translate
from itertools import islice
from typing import Any

from gitstate._util.files import explaining_failures
from gitstate._util.progress import Progress
from gitstate._util.times import parse_time
from gitstate.core import catalog, labels, summaries
from gitstate.core.backend import UnreachableError
from gitstate.core.handle import Handle
from gitstate.core.location import Location, backend_of
from gitstate.core.summaries import AgentInfo, Reading, Summary
from gitstate.core.terms import (
    EPOCH,
    HAD_LABEL,
    HAD_STATUS,
    HAS_KEY,
    HAS_LABEL,
    IS_ENCRYPTED,
    MICROSECOND,
    STATUSES,
    Query,
    Term,
)
from gitstate.errors import GitStateError, InvalidInputError, NotFoundError, UnsupportedFormatError
from gitstate.repo import layout, signs
from gitstate.repo.disk import Disk
from gitstate.repo.repository import Repository

OnError = Callable[[str, GitStateError], object]
"""Is given the name of each agent that can't be judged, and why."""

_MAX_READ_FOR_A_HINT = 1000

_logger = logging.getLogger("gitstate")


@dataclass(frozen=True)
class Selector:
    """An agent is chosen if all of these hold. Its times are fixed when it is made."""

    match: re.Pattern[str] | None = None
    where: Mapping[str, Collection[str] | None] = field(default_factory=dict)
    """The values that each label may have, as text. None is any."""
    status: str | None = None
    since: int | None = None
    idle: int | None = None
    ever: bool = False
    by_checkpoint_id: bool = False
    """Whether to choose only LangGraph's threads, in LangGraph's order."""
    prefix: str = field(default="", compare=False)
    """What every name that it allows starts with."""

    @classmethod
    def of(
        cls,
        match: str | re.Pattern[str] | None = None,
        where: Mapping[str, Any] | None = None,
        status: str | None = None,
        since: timedelta | datetime | str | None = None,
        idle: timedelta | datetime | str | None = None,
        ever: bool = False,
        order: str = "written",
    ) -> "Selector":
        """From the arguments of `Store.find`."""
        pattern = re.compile(translate(match)) if isinstance(match, str) else match
        if pattern is not None and not isinstance(getattr(pattern, "pattern", None), str):
            raise InvalidInputError(f"match is {match!r}. Give a pattern such as 'support/*'.")
        if status is not None and status not in STATUSES:
            raise InvalidInputError(f"status is {status!r}. Give 'ok', 'error' or 'waiting'.")
        if order not in ("written", "checkpoint_id"):
            raise InvalidInputError(f"order is {order!r}. Give 'written' or 'checkpoint_id'.")
        prefix = re.split(r"[*?[]", match)[0] if isinstance(match, str) else ""
        times = _cutoff(since), _cutoff(idle)
        return cls(pattern, _wanted(where), status, *times, bool(ever), order != "written", prefix)

    @property
    def is_by_name(self) -> bool:
        """Whether no agent need be read to judge it."""
        return self == Selector(self.match, ever=self.ever)

    @property
    def needs_history(self) -> bool:
        return bool(self.where or (self.ever and self.status) or self.by_checkpoint_id)

    @property
    def query(self) -> Query:
        """What an index can check. Every agent that `judge` does not refuse passes it."""
        kind, needs = HAD_LABEL if self.ever else HAS_LABEL, list[list[Term]]()
        for key, values in self.where.items():
            given = [(HAS_KEY, key)] if values is None else [(kind, key, v) for v in values]
            needs.append([*given, (IS_ENCRYPTED,)])
        if self.status and self.ever:
            needs.append([(HAD_STATUS, self.status)])
        status = None if self.ever else self.status
        return Query(self.prefix, needs, status, self.since, self.idle, self.by_checkpoint_id)

    def allows(self, name: str) -> bool:
        return self.match is None or self.match.fullmatch(name) is not None

    def judge(self, summary: Summary) -> bool | None:
        """None if that depends on a label which can't be read."""
        if self.by_checkpoint_id and not summary.checkpoint_id:
            return False
        if self.since is not None and summary.written < self.since:
            return False
        if self.idle is not None and summary.written >= self.idle:
            return False
        is_other = self.status and self.status != summary.status
        if is_other and not (self.ever and summary.has(HAD_STATUS, str(self.status))):
            return False
        verdict: bool | None = True
        kind = HAD_LABEL if self.ever else HAS_LABEL
        for key, values in self.where.items():
            if summary.has(HAS_KEY, key):
                if values is not None and not any(summary.has(kind, key, v) for v in values):
                    return False
            elif key != labels.RUN_ID and summary.has(IS_ENCRYPTED):
                verdict = None
            else:
                return False
        return verdict

    def read(self, location: Location, name: str, folder: str | None = None) -> Reading | None:
        """It leaves the cache of open agents to those that are being written."""
        if folder:
            repository = Repository(os.path.join(location.path, folder), name)
        else:
            repository = backend_of(location).open(name)
        past, history = self.status if self.ever else None, self.needs_history
        return summaries.read(Handle(location, name), repository, history=history, past=past)

    def chooses(self, location: Location, name: str) -> bool:
        """By what the repository holds now."""
        reading = self.read(location, name)
        if (verdict := self.judge(reading.summary) if reading else False) is None:
            raise _encrypted()
        return verdict


def find(
    location: Location,
    selector: Selector,
    on_error: OnError,
    progress: Progress | None = None,
) -> Iterator[AgentInfo]:
    """Chooses now, and reads each agent that was chosen when it is asked for."""
    with explaining_failures(f"list the agents in {location.address}"):
        if (names := backend_of(location).candidates(selector.query)) is not None:
            return _confirmed(location, selector, filter(selector.allows, names), on_error)
        search = _Search(location, selector, on_error)
        chosen = search.choose(progress or (lambda _: None))
    return filter(None, map(search.confirm, chosen))


def named(location: Location, selector: Selector) -> list[str]:
    """The names that it allows, sorted. No agent is opened, so some may have no checkpoint."""
    with explaining_failures(f"list the agents in {location.address}"):
        return list(filter(selector.allows, backend_of(location).names(selector.prefix)))


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and not (type(limit) is int and limit >= 0):
        raise InvalidInputError(f"limit is {limit!r}. Give how many agents to find, as in 20.")
    return limit and min(limit, sys.maxsize)


def checked_handler(on_error: OnError | None) -> OnError:
    """By default it warns once: a store of encrypted threads would otherwise warn of each."""
    if on_error is not None and not callable(on_error):
        raise InvalidInputError(
            f"on_error is {on_error!r}. Give a function of a name and an error."
        )
    levels = iter([logging.WARNING])

    def warn(name: str, error: GitStateError) -> None:
        level = next(levels, logging.INFO)
        _logger.log(level, "%r was left out, and others may be: %s", name, error)

    return on_error or warn


def require_known_keys(location: Location, selector: Selector) -> None:
    """Raises if no agent in the store has one of the labels that it asks about."""
    for key in selector.where:
        if not next(find(location, Selector(where={key: None}), lambda *_: None), None):
            raise NotFoundError(f"No agent has the label {key!r}. {_hint(location, key)}")


def _confirmed(
    location: Location, selector: Selector, names: Iterator[str], on_error: OnError
) -> Iterator[AgentInfo]:
    """What is shown comes from the repository, where it may have changed since the choice."""
    for name in names:
        try:
            reading = selector.read(location, name)
        except UnreachableError:
            raise
        except GitStateError as error:
            on_error(name, error)
            continue
        if reading and (verdict := selector.judge(reading.summary)):
            yield reading.info
        elif reading and verdict is None:
            on_error(name, _encrypted())


def _hint(location: Location, key: str) -> str:
    from difflib import get_close_matches

    known: dict[str, str] = {}
    # The catalog has only digests, so the keys come from the agents that were written last.
    for info in islice(find(location, Selector(), lambda *_: None), _MAX_READ_FOR_A_HINT):
        with suppress(GitStateError):
            known |= {each.lower(): each for each in info.labels}
        if get_close_matches(key.lower(), known, n=1, cutoff=0.8):
            break
    if close := get_close_matches(key.lower(), known, n=1, cutoff=0.5):
        return f"Did you mean {known[close[0]]!r}?"
    if known:
        return f"Some that they have: {', '.join(map(repr, sorted(known.values())[:8]))}."
    return "A label is a key of a checkpoint's meta, or of a LangGraph config's metadata."


class _Search:
    def __init__(self, location: Location, selector: Selector, on_error: OnError) -> None:
        self._location, self._selector, self._on_error = location, selector, on_error
        self._store = Disk(str(location.path))
        self._fresh: dict[str, Reading] = {}
        """By folder, the agents of which the catalog had no current row."""

    def choose(self, progress: Progress) -> list[str]:
        """The folders of the agents, most recently written first."""
        selector, store, needs_history = self._selector, self._store, self._selector.needs_history
        rows, folders = catalog.read(store), layout.agent_folders(store)
        chosen, outdated = [], list[bytes]()
        for count, folder in enumerate(folders):
            row = rows.pop(key := catalog.key_of(folder), None)
            if selector.match and not selector.allows(self._name(folder) or ""):
                continue
            summary = summaries.unpacked(row, store.path(folder)) if row else None
            if summary is None or (needs_history and not summary.terms):
                progress(f"{count:,}/{len(folders):,}")
                outdated += [key] if row else []
                if not (reading := self._read(folder)):
                    continue
                self._fresh[folder], summary = reading, reading.summary
            if verdict := selector.judge(summary):
                chosen.append((summary, folder))
            elif verdict is None and (name := self._name(folder)):
                self._on_error(name, _encrypted())
        if outdated or rows or any(reading.sign for reading in self._fresh.values()):
            gone: catalog.Changes = dict.fromkeys([*outdated, *rows])
            catalog.update(store, lambda: gone | self._current_rows())
        chosen.sort(key=lambda pair: (-pair[0].written, pair[1]))
        if selector.by_checkpoint_id:
            chosen.sort(key=lambda pair: pair[0].checkpoint_id, reverse=True)
        return [folder for _, folder in chosen]

    def confirm(self, folder: str) -> AgentInfo | None:
        """What is shown comes from the repository, where it may have changed since the choice."""
        reading = self._fresh.pop(folder, None)
        if not (reading and self._is_current(folder, reading)):
            reading = self._read(folder)
        return reading.info if reading and self._selector.judge(reading.summary) else None

    def _current_rows(self) -> catalog.Changes:
        """Runs under the catalog's lock, so that no row outlives a concurrent delete or purge."""
        return {
            catalog.key_of(folder): reading.packed()
            for folder, reading in self._fresh.items()
            if self._is_current(folder, reading)
        }

    def _is_current(self, folder: str, reading: Reading) -> bool:
        sign = reading.sign
        return bool(sign and signs.read(self._store.path(folder), *sign[:-1]) == sign.value)

    def _name(self, folder: str) -> str | None:
        return layout.name_at(self._store.root, folder)

    def _read(self, folder: str) -> Reading | None:
        disk = Disk(self._store.path(folder))
        name = self._name(folder)
        if name is None or layout.folder_of(self._store.root, name) != folder:
            return None
        try:
            with explaining_failures(f"read {name!r}"):
                if layout.is_repository(disk):
                    return self._selector.read(self._location, name, folder)
        except GitStateError as error:
            if os.path.lexists(disk.root):  # Or it was deleted as it was read.
                self._on_error(name, error)
        return None


def _wanted(where: Mapping[str, Any] | None) -> dict[str, set[str]]:
    if where is not None and not isinstance(where, Mapping):
        raise InvalidInputError(f"where is {where!r}. Give a dict such as {{'customer_id': 7}}.")
    wanted = {}
    for key, given in (where or {}).items():
        several = given if isinstance(given, list | tuple | set | frozenset) else [given]
        values = [label for value in several if (label := labels.as_label(value)) is not None]
        if not isinstance(key, str) or len(values) < len(several):
            raise InvalidInputError(
                f"where has {key!r}: {given!r}. A label's key is text, and its value is text, a "
                "number or a boolean. Give one of those, or a list of them."
            )
        wanted[key] = set(map(labels.as_text, values))
    return wanted


def _cutoff(age: timedelta | datetime | str | None) -> int | None:
    return None if age is None else (parse_time(age) - EPOCH) // MICROSECOND


def _encrypted() -> GitStateError:
    return UnsupportedFormatError(
        "Its labels are encrypted, so it may or may not match. Choose it by its name, or filter "
        "with the saver's `list`, which has the key."
    )
