"""What a catalog knows of an agent: its status, and a term for each thing that is true of it."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from gitstate.core import graphs, labels, stops
from gitstate.core.labels import Labels
from gitstate.repo import journal
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

Status = Literal["ok", "error", "waiting"]
STATUSES: tuple[Status, ...] = ("ok", "error", "waiting")

Term = tuple[str, ...]
"""Its kind. A label's is followed by the key, and by the value as text."""
HAS_KEY, HAS_LABEL, HAD_LABEL, HAD_STATUS, IS_ENCRYPTED, IS_READ = "KLHSER"

EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_LATEST = (datetime.max.replace(tzinfo=UTC) - EPOCH) // MICROSECOND


class Query(NamedTuple):
    """What a selector asks of an index. Times are in microseconds since 1970."""

    prefix: str
    needs: Sequence[Sequence[Term]]
    """The agent must have one term of each."""
    status: str | None
    since: int | None
    idle: int | None
    by_checkpoint_id: bool


def of(found: Labels, statuses: Iterable[str]) -> set[Term]:
    terms: set[Term] = {(IS_READ,), *((HAD_LABEL, *pair) for pair in found.ever)}
    terms |= {(HAD_STATUS, status) for status in statuses}
    for key, value in found.values.items():
        terms |= {(HAS_KEY, key), (HAS_LABEL, key, labels.as_text(value))}
    return terms | {(IS_ENCRYPTED,)} if found.is_encrypted else terms


def status_at(source: ObjectStore, head: Commit) -> tuple[Status, str]:
    """The status, and its reason."""
    declared = () if graphs.place_of(head) else stops.stops(source, head)
    current = declared or stops.open_stops(source, head)
    return current[0].kind if current else "ok", _reason(current)


def last_stops(source: ObjectStore, commits: Iterable[Commit]) -> dict[str, tuple[str, int]]:
    """For each status that a checkpoint has had, the newest reason and its number."""
    last: dict[str, tuple[str, int]] = {}
    for commit in sorted(commits, key=lambda commit: commit.number):
        found = stops.stops(source, commit)
        last |= {stop.kind: (_reason((stop,)), commit.number) for stop in found}
        if not found:
            last["ok"] = "", commit.number
    return last


def greatest_id(commits: Iterable[Commit]) -> bytes:
    """Of the ids that LangGraph has given. Empty for other agents."""
    places = filter(None, map(graphs.place_of, commits))
    return max((str(place.id) for place in places), default="").encode(errors="surrogatepass")


def last_write(recorded: int, head: Commit) -> int:
    """An archive or a power cut can set an mtime back. A caller may date a checkpoint ahead."""
    dated = (head.time - EPOCH) // MICROSECOND
    return min(max(recorded, dated if dated <= journal.now() else 0), _LATEST)


def _reason(found: tuple[stops.Stop, ...]) -> str:
    texts = [stop.text or "(encrypted)" for stop in found if stop.kind == found[0].kind]
    return "; ".join(dict.fromkeys(texts))
