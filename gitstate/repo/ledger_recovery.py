"""Which commit is the ledger, when the journal and git's files disagree or either is damaged.

An older ledger would let a function run again. So where entries may be gone, the ledger says so,
and from then on a key that it lacks has an unknown outcome.
"""

import logging
import re
from datetime import UTC, datetime

from gitstate.errors import CorruptedStoreError
from gitstate.repo import journal, ledger, packing, refs
from gitstate.repo.gitobjects import Batch
from gitstate.repo.ledger import LOST, STARTED, Entry, Find, Ledger
from gitstate.repo.ledger_union import unite
from gitstate.repo.refs import EFFECTS
from gitstate.repo.repository import Repository

_logger = logging.getLogger("gitstate")

_MOVE = re.compile(rb'"%s":\[[^,]{4,42},"([0-9a-f]{40})"\]' % EFFECTS.encode())


def current(repository: Repository) -> Ledger:
    """The ledger as a reader sees it. Take a view first."""
    if repository.is_cache:  # Its journal may have gone since. A view then fails, as it should.
        view = repository.view()
        return Ledger(view.objects.find, view.effects)
    tip = _ahead_of_journal(repository)
    return Ledger(
        repository.objects.find, repository.journal.refs.get(EFFECTS) if tip is None else tip
    )


def is_in_doubt(repository: Repository) -> bool:
    """Whether the journal may lack some of the ledger."""
    return _ahead_of_journal(repository) is not None or _last_unreadable(repository) is not None


def to_copy(repository: Repository) -> bytes | None:
    """The tip to give a fork or a remote, which would never learn of a doubt."""
    if repository.is_cache:
        return current(repository).tip
    batch = Batch()
    tip = _settled(repository, batch, thorough=False)[0]
    if batch.objects:
        raise CorruptedStoreError(
            f"The ledger of effects in {repository.disk.root} may be incomplete, so it was not "
            "copied. Run `gitstate verify --fix` first."
        )
    return tip


def settle(repository: Repository, *, thorough: bool = False) -> bytes | None:
    """The ledger's tip for a new journal, durably stored. `thorough` also takes out damage."""
    batch = Batch()
    tip, has_losses = _settled(repository, batch, thorough)
    if batch.objects:
        packing.write_pack(repository.disk, batch.objects.keys(), batch.objects.__getitem__)
        repository.objects.packs(rescan=True)
    if has_losses:
        _logger.warning("%s: damage took effects from the ledger", repository.disk.root)
    return tip


def is_damaged(repository: Repository) -> bool:
    """Reads the whole ledger."""
    return _settled(repository, Batch(), thorough=True)[1]


def _settled(repository: Repository, batch: Batch, thorough: bool) -> tuple[bytes | None, bool]:
    find, log = repository.objects.find, repository.journal
    known, ahead = log.refs.get(EFFECTS), _ahead_of_journal(repository)
    tips = [tip for tip in (known, ahead) if tip is not None]
    is_lost = _last_unreadable(repository) not in (None, ahead)
    if not tips and not log.generation and (thorough or _has_odd_refs(repository)):
        is_lost = is_lost or _newest_stored(repository) is not None
    is_a_clone = ahead and not (log.generation or log.is_torn) and ledger.writes_of(find(ahead))
    if (ahead is None or is_a_clone) and not (is_lost or thorough):
        return known or ahead, False

    whole = [tip for tip in tips if ledger.writes_of(find(tip))]
    if is_lost := is_lost or whole != tips:
        whole += filter(None, [_newest_stored(repository)])
    settled, has_losses = Ledger(find, None), is_lost
    for tip in reversed(whole):
        readable, lacks_keys = _readable(batch, find, tip)
        is_lost, has_losses = is_lost or lacks_keys, has_losses or readable.tip != tip
        settled = unite(batch, settled, readable).ledger if settled.tip else readable
    if is_lost:
        settled = settled.changed(batch, {LOST + ledger.new_id(): b""})
    return settled.tip, has_losses


def _readable(batch: Batch, find: Find, tip: bytes) -> tuple[Ledger, bool]:
    """The ledger without what can't be read, and whether that hides which keys it had."""
    stored, now = Ledger(find, tip), datetime.now(UTC)
    gone: list[str] = []
    files: dict[str, bytes | None] = {}
    for path, id in stored.files(on_damage=gone.append):
        slot = ledger.slot_of(path)
        try:
            (stored.entry if slot else stored.read_file)(id)
        except CorruptedStoreError:
            if slot:  # The file's name still tells which key it was.
                key, number = b'"(lost %s)"' % slot[-8:].encode(), ledger.number_of(path)
                unknown = Entry(ledger.new_id(), (), STARTED, now, now, number, key=key)
                files[path] = unknown.serialize()
            else:
                files[path] = None if path.startswith(ledger.DROPPED) else b""
    if "" in gone:
        return Ledger(find, None).changed(batch, {}, stored.writes), True
    files |= dict.fromkeys(gone)
    return (stored.changed(batch, files) if files else stored), bool(gone)


def _ahead_of_journal(repository: Repository) -> bytes | None:
    """Git's ref, if it has writes that the journal lacks. It is written after the journal."""
    log, on_disk = repository.journal, refs.read(repository.disk, EFFECTS)
    known = log.refs.get(EFFECTS)
    if on_disk is None or not log.generation:
        return on_disk
    if on_disk == known:
        return None
    find = repository.objects.find
    is_ahead = ledger.writes_of(find(on_disk)) > (ledger.writes_of(find(known)) if known else 0)
    return on_disk if is_ahead else None


def _last_unreadable(repository: Repository) -> bytes | None:
    """The last tip that the journal's unreadable end names, if a finished write is in there.

    Each of the ledger's records is synced before any other is begun. So one that another record
    follows was not cut short by a crash: it was damaged afterwards.
    """
    log = repository.journal
    if not log.is_torn:
        return None
    rest = (repository.disk.read(journal.FILE) or b"")[log.end :]
    moves = list(_MOVE.finditer(rest))
    if moves and b'{"refs":{' in rest[moves[0].end() :]:
        return bytes.fromhex(moves[-1][1].decode())
    return None


def _has_odd_refs(repository: Repository) -> bool:
    """Whether damage may have changed the name of the ledger's ref, or made it unreadable."""
    disk, find = repository.disk, repository.objects.find
    others = [id for name, id in refs.read_all(disk).items() if not name.startswith(refs.TAGS)]
    return not refs.packed_is_valid(disk) or any(ledger.writes_of(find(id)) for id in others)


def _newest_stored(repository: Repository) -> bytes | None:
    objects = repository.objects
    found = ((ledger.writes_of(objects.find(id)), id) for id in objects.ids())
    writes, id = max(found, default=(0, b""))
    return id if writes else None
