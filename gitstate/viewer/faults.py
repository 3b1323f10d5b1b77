"""The history check, run on the versions of a conversation.

A check reads a whole conversation, so checking every step of a run is quadratic. The work has a
budget, which goes first to finding the steps at which the verdict changes. The page says which
steps were left unchecked.
"""

import heapq
import math
from collections.abc import Callable
from itertools import pairwise

from gitstate.transcripts import Finding, check_bytes
from gitstate.transcripts.checking import check
from gitstate.transcripts.display import NOT_JSON
from gitstate.transcripts.documents import open_history
from gitstate.viewer.conversations import Conversations, StoredMessage

Findings = tuple[Finding, ...]

RECORDS_TO_CHECK = 1_000_000
_BYTES_PER_RECORD = 1000


def check_versions(
    conversations: Conversations, tips: set[int], every: bool, progress: Callable[[str], None]
) -> dict[int, Findings]:
    """The findings of each version that was checked. The `tips` are always checked."""
    verdicts: dict[int, Findings] = {}
    left = math.inf if every else RECORDS_TO_CHECK
    spans: list[tuple[bool, int, int, int, int]] = []

    def judge(version: int) -> None:
        nonlocal left
        progress(f"checking messages, {len(verdicts):,} of {len(conversations.versions):,}")
        records = [conversations.records[n] for n in conversations.record_ids(version)]
        if conversations.versions[version].form == "lines":
            text = b"".join(record.value for record in records)
            verdicts[version] = check_bytes(text).findings if text else ()
            left -= len(text) // _BYTES_PER_RECORD
        else:
            verdicts[version] = _check_list(records)
        left -= len(records)

    def queue_span(lineage: int, first: int, last: int) -> None:
        if last - first > 1:
            is_level = verdicts[lineages[lineage][first]] == verdicts[lineages[lineage][last]]
            heapq.heappush(spans, (is_level, first - last, lineage, first, last))

    lineages = conversations.lineages()
    for lineage, versions in enumerate(lineages):
        ends = sorted({0, len(versions) - 1, *(at for at, v in enumerate(versions) if v in tips)})
        for at in ends:
            judge(versions[at])
        for first, last in pairwise(ends):
            queue_span(lineage, first, last)
    while spans and left > 0:
        *_, lineage, first, last = heapq.heappop(spans)
        middle = (first + last) // 2
        judge(lineages[lineage][middle])
        queue_span(lineage, first, middle)
        queue_span(lineage, middle, last)
    return verdicts


def _check_list(records: list[StoredMessage]) -> Findings:
    """`check_history`, without searching every string for broken Unicode at every step."""
    document = open_history([record.value for record in records])
    for entry, record in zip(document.entries, records, strict=True):
        entry.valid_unicode = record.is_unicode
    try:
        return check(document, None, False).findings if records else ()
    except NOT_JSON as error:
        return (Finding("unrecognised", "error", f"the messages can't be checked: {error}"),)
