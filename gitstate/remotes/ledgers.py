"""The ledger of effects in a push or a pull: what each side lacks of the other's."""

import logging
from collections.abc import Collection

from gitstate.core.effects import key_of
from gitstate.errors import CorruptedStoreError
from gitstate.redaction import purging, scanning
from gitstate.remotes.copies import Fetched, Local
from gitstate.repo.gitobjects import Batch
from gitstate.repo.ledger import DONE, Entry, Ledger, unreplaced
from gitstate.repo.ledger_union import Union, unite

_logger = logging.getLogger("gitstate")


def unsent(local: Local) -> list[Entry] | None:
    """The entries that the remote lacked when last seen. None if a prune took what tells."""
    sent = Ledger(local.ledger.find, None)
    sent.tree = local.last_seen.effects_tree
    try:
        return [entry for _, entry in local.ledger.entries(unless=sent)]
    except CorruptedStoreError:
        return None


def united(fetched: Fetched, purges: Collection[str], batch: Batch, ours: Ledger) -> Union:
    """Both ledgers as one. The texts of `purges`, which the remote has not heard of, stay out."""
    theirs, objects = fetched.ledger(), fetched.objects
    try:
        if purges:
            new = [entry for _, entry in theirs.entries(unless=ours)]
            for text in scanning.find_purged(purges, objects, (), effects=new).values():
                theirs = purging.redacted_ledger(objects, theirs, text)
        return unite(batch, ours, theirs)
    except CorruptedStoreError:
        list(ours.entries())  # Raises if the fault is this copy's.
        with fetched.reading():
            raise


def repeated(ours: Ledger, union: Union) -> list[str]:
    """The keys of the effects that each copy ran without knowing of the other."""

    def ran_twice(theirs: Entry) -> bool:
        versions = unreplaced([theirs, *ours.lookup(key_of(theirs)).values()])
        return len({version.id for version in versions if version.status == DONE}) > 1

    return [key_of(entry) for entry in union.theirs if ours.tip and ran_twice(entry)]


def warn_of_repeats(name: str, keys: list[str]) -> None:
    if keys:
        _logger.warning(
            "The effect %r of %r ran both here and in another copy%s. The earlier result is kept.",
            keys[0],
            name,
            f", and so did {len(keys) - 1:,} more" if keys[1:] else "",
        )
