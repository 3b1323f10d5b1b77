"""Reading every byte of a repository, and saying what is wrong. Nothing here writes."""

from dataclasses import dataclass, field
from itertools import count

from gitstate.errors import CorruptedStoreError, UnsupportedFormatError
from gitstate.repo import (
    branches,
    commit_index,
    gc_roots,
    journal,
    layout,
    loose,
    packs,
    refs,
)
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.commits import Commit, NotACheckpointError
from gitstate.repo.gitobjects import COMMIT, TREE, tree_rows
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.packs import Pack
from gitstate.repo.pruning import ancestry_in
from gitstate.repo.refs import EFFECTS, MAIN
from gitstate.repo.repository import Repository, highest_of


@dataclass(frozen=True)
class Problem:
    """Something that `verify` found wrong."""

    code: str
    message: str
    checkpoints: tuple[int, ...] = ()
    """The numbers of the checkpoints that it makes unreadable."""


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    commits: dict[bytes, Commit] = field(default_factory=dict)
    """Each readable commit. If its parent is lost, `parent` is the likeliest ancestor left."""
    reparented: set[bytes] = field(default_factory=set)
    valid: set[bytes] = field(default_factory=set)
    """The commits whose state can be read in full."""
    branches: dict[str, bytes] = field(default_factory=dict)
    highest: int = 0
    foreign_main: bytes | None = None
    """Where another program moved `main`, if that is not a checkpoint."""
    bad_files: list[str] = field(default_factory=list)
    bad_packs: list[Pack] = field(default_factory=list)

    def report(self, code: str, message: str, checkpoints: tuple[int, ...] = ()) -> None:
        self.problems.append(Problem(code, message, checkpoints))


def check(repository: Repository) -> Findings:
    """Checks files, history and refs. Pass a repository with empty caches, so that all is read."""
    from gitstate.repo import ledger_recovery

    found = Findings()
    _check_files(repository, found)
    _HistoryWalker(repository, found).walk_branches()
    damaged = [commit.number for id, commit in found.commits.items() if id not in found.valid]
    if damaged:
        message = f"Part of the state of {_format_numbers(damaged)} is missing or damaged."
        found.report("state", message, tuple(sorted(damaged)))
    if ledger_recovery.is_damaged(repository):
        found.report("effects", "Part of the ledger of effects is missing or damaged.")
    _check_refs(repository, found)
    return found


def _is_new_clone(repository: Repository) -> bool:
    return not (repository.disk.exists(journal.FILE) or repository.disk.exists(commit_index.FILE))


def _check_files(repository: Repository, found: Findings) -> None:
    disk, log = repository.disk, repository.refresh()
    head = disk.read("HEAD") or b""
    if head != layout.HEAD and not (_is_new_clone(repository) and head.startswith(b"ref: refs/")):
        found.report("file", "HEAD does not name the branch `main`.")
        found.bad_files.append("HEAD")
    if not layout.config_is_valid(disk):
        found.report("file", "The config file is missing or damaged.")
        found.bad_files.append("config")
    if not disk.is_folder("refs"):  # It may be empty, and some copying tools leave those out.
        found.report("file", "The folder refs is missing, so stock git can't open the repository.")
    if not refs.packed_is_valid(disk):
        found.report("refs", "The packed-refs file is damaged.")
        found.bad_files.append(refs.PACKED)
    if disk.exists(commit_index.FILE) and CommitIndex.load(disk) is None:
        found.report("index", "The index of checkpoints is damaged.")
    if log.is_torn:
        found.report("journal", "The journal is damaged, or ends in a write that was cut short.")
    for stem in sorted(packs.stems(disk, ".pack")):
        pack = Pack(disk, stem)
        if not pack.data_is_valid():
            found.report("pack", f"{pack.data_file} fails its checksum.")
            found.bad_packs.append(pack)
        elif not pack.index_is_valid():
            found.report("pack-index", f"{pack.index_file} is missing or fails its checksum.")

    # A killed writer leaves its last objects half written, and the next one finishes them.
    is_replayed = refs.read(disk, MAIN) == log.refs.get(MAIN) and not _ledger_lags(repository)
    invalid = [id for id in loose.ids(disk) if not loose.read(disk, id)]
    for id in sorted(id for id in invalid if is_replayed or id not in log.objects):
        found.report("object", f"{loose.name(id)} is damaged.")
    if is_replayed:
        absent = [id for id in log.objects if not disk.exists(loose.name(id))]
        if lacking := sum(not repository.objects.find_packed(id) for id in absent):
            found.report("object", f"Stock git lacks {lacking} of the objects in the journal.")


def _ledger_lags(repository: Repository) -> bool:
    """Whether git's ref is one that a writer left, killed before it could move it."""
    log, on_disk = repository.journal, refs.read(repository.disk, EFFECTS)
    tip = log.refs.get(EFFECTS)
    if tip not in log.objects or tip == on_disk:
        return False
    return on_disk is None or _is_a_ledger(repository.objects, on_disk)


def _is_a_ledger(objects: ObjectStore, id: bytes) -> bool:
    from gitstate.repo import ledger

    return ledger.writes_of(objects.find(id)) > 0


def _check_refs(repository: Repository, found: Findings) -> None:
    disk, log, objects = repository.disk, repository.journal, repository.objects
    tags = branches.tags_of(ancestry_in(found.commits, found.branches.get(MAIN)))
    expected = found.branches | tags
    present = refs.read_all(disk)
    if present.get(MAIN) != log.refs.get(MAIN) and present.get(MAIN) in log.former_mains:
        present = {name: id for name, id in (present | log.refs).items() if id is not None}
    if effects := log.refs.get(EFFECTS) or present.get(EFFECTS):
        expected[EFFECTS] = effects
        present |= {EFFECTS: effects} if _ledger_lags(repository) else {}
    if _is_new_clone(repository):  # A remote holds only some tags; the first write adds the rest.
        present = tags | present
    wrong = [
        name
        for name in sorted({*present, *expected} - refs.tag_folders(present))
        if present.get(name) != expected.get(name)
        and (name in expected or branches.is_disposable(objects, name, present[name]))
    ]
    if wrong:
        found.report(
            "refs", f"Stock git's refs are missing or out of place: {_format_names(wrong)}."
        )

    users = {name: {present[name]} for name in present.keys() - expected.keys() - set(wrong)}
    users |= gc_roots.find(disk, objects)
    # Damage on gitstate's own branches has been reported already.
    if broken := [
        name for name, ids in users.items() if not objects.is_complete(ids, found.commits)
    ]:
        what = _format_names(sorted(broken))
        found.report("held", f"Part of what stock git keeps through {what} is missing or damaged.")


def _format_names(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(ascii(name)[1:-1] for name in names[:3]) + more


class _HistoryWalker:
    """Walks each branch back to its root, skipping the commits that can't be read."""

    def __init__(self, repository: Repository, found: Findings) -> None:
        self._repository, self._found = repository, found
        self._index = CommitIndex.load(repository.disk) or CommitIndex()
        self._valid_objects: dict[bytes, bool] = {}
        self._every_commit: list[Commit] | None = None

    @property
    def _objects(self) -> ObjectStore:
        return self._repository.objects

    def walk_branches(self) -> None:
        found = self._found
        try:
            view = self._repository.view()
            tips, found.highest = view.branches, view.highest
            moved = view.main_file if view.main_file != view.main else None
        except (CorruptedStoreError, NotACheckpointError):
            tips, moved = self._guess_tips(), refs.read(self._repository.disk, MAIN)
        if moved and self._objects.find(moved) and not self._read(moved):
            found.foreign_main = moved
        for name, tip in tips.items():
            above = found.highest + 1 if name == MAIN else refs.number_in(name) + 1
            if commit := self._read(tip) or self._skip_lost(tip, above):
                found.branches[name] = commit.id
                self._walk(commit)
        found.highest = max(found.highest, highest_of(list(found.commits.values())))

    def _walk(self, commit: Commit | None) -> None:
        found = self._found
        while commit and commit.id not in found.commits:
            parent = self._read(commit.parent) if commit.parent else None
            if commit.parent and not (parent and parent.number < commit.number):
                parent = self._skip_lost(commit.parent, commit.number)
                commit = commit._replace(parent=parent.id if parent else None)
                found.reparented.add(commit.id)
            found.commits[commit.id] = commit
            if self._tree_is_valid(commit.tree):
                found.valid.add(commit.id)
            commit = parent

    def _read(self, id: bytes) -> Commit | None:
        return self._objects.commit(id) if branches.is_checkpoint(self._objects, id) else None

    def _skip_lost(self, lost: bytes, above: int) -> Commit | None:
        """Reports a lost commit, and returns the newest readable one numbered below `above`."""
        index, numbers = self._index, []
        position = index.count_below(above) - 1
        if position >= 0 and index.id(position) == lost:
            while position >= 0 and not self._read(index.id(position)):
                numbers.append(index.number(position))
                position -= 1
            before = self._read(index.id(position)) if position >= 0 else None
        else:
            earlier = [commit for commit in self._scan() if commit.number < above]
            before = earlier[-1] if earlier else None
            first = before.number + 1 if before else 1
            numbers = list(range(max(first, above - 10_000), above))
        what = _format_numbers(numbers) if numbers else f"a checkpoint ({lost.hex()[:12]})"
        self._found.report("commit", f"The commit of {what} is lost.", tuple(sorted(numbers)))
        return before

    def _guess_tips(self) -> dict[str, bytes]:
        """With no journal and no usable branches, every commit that has no child is a tip."""
        disk, commits = self._repository.disk, self._scan()
        listed = self._objects.ids()
        named = refs.read_all(disk, "refs/heads")
        corrupt = {
            name: id
            for name, id in named.items()
            if refs.is_our_branch(name) and id in listed and not self._objects.find(id)
        }
        has_ledger = not commits and any(_is_a_ledger(self._objects, id) for id in listed)
        if not (commits or corrupt or has_ledger) and any(map(self._objects.find, listed)):
            raise UnsupportedFormatError(
                f"{disk.root} is a git repository, but holds no gitstate checkpoint. "
                "Nothing was changed."
            )
        message = "A branch is lost, or points at something that is no checkpoint."
        self._found.report("refs", message)
        abandoned = {id for name, id in named.items() if name.startswith(refs.ABANDONED)}
        parents = {commit.parent for commit in commits}
        tips = [commit for commit in commits if commit.id not in parents]
        tagged = set(refs.read_all(disk, "refs/tags").values())
        # Only `main` has tags, and its tip always has one.
        likely = [commit for commit in commits if commit.id in tagged]
        likely = likely or [tip for tip in tips if tip.id not in abandoned] or tips
        main = self._read(named.get(MAIN, b"")) or (likely[-1] if likely else None)
        guessed = {MAIN: main.id} if main else {}
        for tip in tips:
            if tip != main:
                guessed[branches.abandoned_name(tip, guessed)] = tip.id
        lost_tips = [name for name, id in corrupt.items() if id not in parents]
        lost = [refs.number_in(name) for name in lost_tips if name != MAIN]
        if MAIN in lost_tips:
            # Only that commit knew its number. Assume the next one that no other commit has.
            taken = {commit.number for commit in commits}.union(lost)
            lost.append(next(n for n in count(main.number + 1 if main else 1) if n not in taken))
        if lost:
            self._found.highest = max(lost)
            message = f"The commit of {_format_numbers(lost)} is lost."
            self._found.report("commit", message, tuple(sorted(lost)))
        return guessed

    def _scan(self) -> list[Commit]:
        """Every readable checkpoint in the repository, oldest first."""
        if self._every_commit is None:
            kinds = ((id, self._objects.find(id)) for id in self._objects.ids())
            commits = [self._read(id) for id, found in kinds if found and found[0] == COMMIT]
            self._every_commit = sorted(filter(None, commits), key=lambda c: (c.number, c.id))
        return self._every_commit

    def _tree_is_valid(self, root: bytes) -> bool:
        """Whether every object below a tree can be read, and is of the right type."""
        valid, stack = self._valid_objects, [(root, True)]
        children: dict[bytes, list[tuple[bytes, bool]]] = {}
        while stack:
            id, is_folder = stack[-1]
            if id in children:
                valid[id] = all(valid[child] for child, _ in children.pop(id))
            elif id not in valid:
                kind, data = self._objects.find(id) or (0, b"")
                if kind == TREE and is_folder:
                    children[id] = [(child, mode == b"40000") for mode, _, child in tree_rows(data)]
                    stack += [child for child in children[id] if child[0] not in valid]
                    continue
                valid[id] = bool(kind) and kind != TREE and not is_folder
            stack.pop()
        return valid[root]


def _format_numbers(numbers: list[int]) -> str:
    """Checkpoint numbers as ranges, such as `@1 to @3, @7`."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    shown = ", ".join(" to ".join(f"@{number}" for number in run) for run in runs[:12])
    return shown + (" and more" if len(runs) > 12 else "")
