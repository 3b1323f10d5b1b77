"""Everything that the page knows about a run, as JSON data."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from gitstate import encoding
from gitstate._util.shell import quote_posix, quote_powershell
from gitstate.core import events
from gitstate.core.checkpoint import describe
from gitstate.core.effects import Effect
from gitstate.core.graphs import place_of
from gitstate.core.handle import Handle
from gitstate.core.location import backend_of
from gitstate.core.parts import FILES, MEMORY
from gitstate.encoding.deserializing import parse, reporting_damage
from gitstate.history.effects import EffectsByStep
from gitstate.history.queries import AgentQueries, handle_of
from gitstate.history.shallow_diff import are_equal
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView, Repository
from gitstate.transcripts import Finding
from gitstate.viewer.conversations import Conversations, Tracked
from gitstate.viewer.edits import Comparer
from gitstate.viewer.faults import Findings, check_versions
from gitstate.viewer.files import FileCards
from gitstate.viewer.patches import state_patch
from gitstate.viewer.threads import ThreadReader
from gitstate.viewer.values import from_stored

Progress = Callable[[str], None]
_Read = tuple[dict[str, encoding.LazyValue], list[Tracked]]
# A session file's snapshot keeps these in its `meta` for itself. They tell a reader nothing.
_SNAPSHOT_KEYS = {"bytes", "sha256", "mode", "text"}


def read_run(agent: AgentQueries, check_every_step: bool, progress: Progress) -> dict[str, Any]:
    handle = handle_of(agent)
    steps, head, conversations = handle.read(partial(_read_steps, progress))
    parents = {step["parent"] for step in steps}
    tips = {
        step["conversation"] for at, step in enumerate(steps) if at not in parents or at == head
    }
    verdicts = check_versions(conversations, tips - {None}, check_every_step, progress)
    return {
        "agent": agent.name,
        # The page may be opened on another system than the one that built it.
        "commands": {
            shell: {
                "store": quote(_store_argument(handle.location.address)),
                "agent": quote(agent.name),
            }
            for shell, quote in (("posix", quote_posix), ("windows", quote_powershell))
        },
        "head": head,
        "steps": steps,
        "restores": _restores(handle),
        "records": [record.shown for record in conversations.records],
        **_versions(conversations, verdicts),
    }


def _store_argument(address: str) -> str:
    """A page is shared, so it doesn't name the user's home folder. `Store` expands the `~`."""
    home, store = os.path.expanduser("~"), Path(address)
    return Path("~", store.relative_to(home)).as_posix() if store.is_relative_to(home) else address


def _read_steps(
    progress: Progress, repository: Repository, view: ReadView
) -> tuple[list[Any], int, Conversations]:
    commits = sorted(view.commits().values(), key=lambda commit: (commit.number, commit.time))
    indexes = {commit.id: index for index, commit in enumerate(commits)}
    comparer, thread = Comparer(), ThreadReader(view, indexes)
    conversations = Conversations(comparer)
    bases = [thread.base(commit) for commit in commits]
    uses_left = Counter(bases)
    states: dict[bytes | None, _Read] = {None: ({}, [])}
    steps, effects = [], EffectsByStep(repository)
    for index, (commit, base) in enumerate(zip(commits, bases, strict=True)):
        progress(f"checkpoint {index + 1:,} of {len(commits):,}")
        (old, before), known = states[base], len(conversations.records)
        with reporting_damage():
            new = thread.state(commit)
            patch = state_patch(comparer, old, new)
            is_same = bool(old) and are_equal(old[MEMORY], new[MEMORY])
            lists = before if is_same else conversations.add(new[MEMORY], before)
            usage = thread.usage(commit, (each.value for each in conversations.records[known:]))
            step = _step_fields(commit, usage) | thread.fields(commit, new[MEMORY])
        step["parent"] = indexes[commit.parent] if commit.parent else None
        step["conversation"] = lists[0].version if lists else None
        if base != commit.parent:
            step["base"] = indexes[base] if base else None
        if lists[1:]:
            step["others"] = [tracked.version for tracked in lists[1:]]
        if called := effects.at(view, commit):
            step["effects"] = list(map(_effect_fields, called))
        steps.append(step | {"patch": patch})
        uses_left[base] -= 1
        if not uses_left[base]:
            del states[base]
        if uses_left[commit.id]:
            states[commit.id] = new, lists
    cards = FileCards()
    for commit, step in zip(commits[::-1], steps[::-1], strict=True):
        if FILES in commit.sizes:
            progress(f"the files of checkpoint @{commit.number}")
            step["files"] = cards.of_step(view, commit)
    assert view.main
    return steps, indexes[view.main], conversations


def _step_fields(commit: Commit, usage: Mapping[str, float]) -> dict[str, Any]:
    checkpoint = describe(commit)
    meta, stored = checkpoint.meta, parse(commit.meta) if commit.meta else None
    if hidden := _unshown_keys(commit, meta):
        meta = {key: value for key, value in meta.items() if key not in hidden}
        stored = parse(encoding.dumps(meta, root="meta"))
    return {
        "number": checkpoint.number,
        "name": checkpoint.step,
        "commit": checkpoint.commit[:10],
        "time": round(checkpoint.time.timestamp() * 1000, 3),
        "size": checkpoint.size,
        "meta": from_stored(stored) if stored else None,
        "measures": list(_measures({**usage, **meta}, "")),
    }


def _unshown_keys(commit: Commit, meta: Mapping[Any, Any]) -> set[Any]:
    """Those that gitstate keeps in `meta` for itself, and those that are shown as stops."""
    keys = {key for key in meta if str(key).startswith("gitstate.")}
    keys |= {key for key in ("error", "waiting") if isinstance(meta.get(key), str)}
    keys |= {"langgraph"} if place_of(commit) else set()
    return keys | _SNAPSHOT_KEYS if meta.keys() >= _SNAPSHOT_KEYS else keys


def _effect_fields(effect: Effect) -> dict[str, Any]:
    return {
        "key": effect.key,
        "status": effect.status,
        "time": round(effect.time.timestamp() * 1000, 3),
        "result": from_stored(parse(encoding.dumps(effect.result, root="result"))),
    }


def _measures(meta: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, float]]:
    """The numbers in a checkpoint's `meta`, for plotting."""
    for key, value in meta.items():
        if isinstance(value, Mapping):
            yield from _measures(value, f"{prefix}{key}.")
        elif hasattr(value, "__float__") and not isinstance(value, bool):
            try:
                number = float(value)
            except (OverflowError, ValueError, TypeError):
                continue
            if math.isfinite(number):
                yield f"{prefix}{key}", number


def _restores(handle: Handle) -> list[dict[str, Any]]:
    restores: list[dict[str, Any]] = []
    for event in events.read(backend_of(handle.location).events):
        if event.agent == handle.name and event.kind == "delete":
            restores.clear()  # They belonged to an earlier agent with this name.
        elif event.agent == handle.name and event.kind == "restore":
            time, left = event.time.timestamp() * 1000, event.details.get("left")
            restores.append({"time": time, "from": left, "to": event.checkpoint})
    return restores


def _versions(conversations: Conversations, verdicts: Mapping[int, Findings]) -> dict[str, Any]:
    """Most steps have the findings of the one before, so each finding and list is given once."""
    findings: dict[Finding, int] = {}
    reports: dict[tuple[int, ...], int] = {}
    versions = []
    for number, version in enumerate(conversations.versions):
        report = None
        if number in verdicts:
            ids = tuple(findings.setdefault(found, len(findings)) for found in verdicts[number])
            report = reports.setdefault(ids, len(reports))
        edits = {"base": version.base, "splices": version.splices, "report": report}
        versions.append({**edits, "path": version.path, "lines": version.form == "lines"})
    return {"versions": versions, "reports": list(reports), "findings": list(map(_shown, findings))}


def _shown(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "severity": "warning" if finding.code == "unrecognised" else finding.severity,
        "message": finding.message,
        "at": finding.index if finding.line is None else max(finding.line - 1, 0),
        "ids": finding.ids,
    }
