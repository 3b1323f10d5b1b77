"""Rewriting a text out of the keys and results in the ledger of effects."""

from gitstate.core.effects import key_of
from gitstate.core.parts import Keys
from gitstate.redaction.scrubbing import Scrubber
from gitstate.repo.gitobjects import Batch
from gitstate.repo.ledger import Ledger


def scrubbed_ledger(
    scrubber: Scrubber, old: Ledger, batch: Batch
) -> tuple[Ledger, int, list[Keys]]:
    """The ledger without the text, how many entries held it, and the paths where it had to stay.

    No digest changes. Otherwise purging an address would send its mail again.
    """
    files, left = {}, list[Keys]()
    for path, entry in old.entries():
        result, fragile = scrubber.json(entry.result)
        new = entry._replace(key=scrubber.json(entry.key)[0], result=result)
        left += [("effects", key_of(new), *inside) for inside in fragile]
        if new != entry:
            files[path] = new.serialize()
    return old.changed(batch, files) if files else old, len(files), left
