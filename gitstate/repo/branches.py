"""Which branches and tags a history should have. Nothing here writes."""

from collections.abc import Iterable, Mapping
from itertools import takewhile

from gitstate.errors import CorruptedStoreError
from gitstate.repo import refs
from gitstate.repo.commits import Commit, NotACheckpointError
from gitstate.repo.disk import Disk
from gitstate.repo.lookup import newest_with_step
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.refs import ABANDONED, MAIN
from gitstate.repo.repository import ReadView, Repository

MOVED = "refs/heads/moved/"


def checkout(repository: Repository, view: ReadView, target: Commit) -> dict[str, bytes | None]:
    """The ref changes that move `main` to `target`, and keep the old tip on a branch."""
    objects = view.objects
    old = repository.commit_index(view)
    new = old.leading_to(target.id, objects)
    left = takewhile(lambda commit: new.position_of(commit) is None, objects.ancestry(view.main))
    joined = takewhile(lambda commit: old.position_of(commit) is None, objects.ancestry(target.id))
    changes: dict[str, bytes | None] = {}
    for step in {commit.step for commit in (*left, *joined)}:
        newest = newest_with_step(new, objects, step)
        changes[refs.tag(step)] = newest.id if newest else None

    abandoned, head = {**view.abandoned}, view.head
    is_tip = target.id in abandoned.values()
    resumed = [name for name, tip in abandoned.items() if tip == target.id] if is_tip else []
    for name in resumed:
        del abandoned[name]
        changes[name] = None
    if head and new.position_of(head) is None:
        # To prove that no branch contains `head` is to read them all, unless it was a tip.
        was_tip = repository.resumed_tip == (head.id, view.abandoned)
        if was_tip or not contains(objects, _tips_that_may_hold(head, view, abandoned), head):
            name = abandoned_name(head, abandoned)
            abandoned[name] = changes[name] = head.id
    repository.resumed_tip = (target.id, abandoned) if resumed else None
    return changes | {MAIN: target.id}


def _tips_that_may_hold(head: Commit, view: ReadView, tips: Mapping[str, bytes]) -> list[bytes]:
    """The nearest first. Numbers rise along a branch, and its name has its tip's number."""
    if head.number >= view.highest:
        return [head.id] if head.id in tips.values() else []
    numbered = sorted([(refs.number_in(name) or view.highest, tip) for name, tip in tips.items()])
    return [tip for number, tip in numbered if number >= head.number]


def contains(objects: ObjectStore, tips: Iterable[bytes], wanted: Commit) -> bool:
    """Whether `wanted` is one of these tips, or an ancestor of one."""
    passed = set()
    for tip in tips:
        for commit in objects.ancestry(tip):
            if commit.id == wanted.id:
                return True
            if commit.number <= wanted.number or commit.id in passed:
                break
            passed.add(commit.id)
    return False


def name_branches(
    commits: Mapping[bytes, Commit], main: bytes | None, tips: Iterable[bytes]
) -> dict[str, bytes]:
    """`main`, and an abandoned branch for each tip that no other branch contains."""
    candidates = set(tips)
    passed = {main}
    for tip in (main, *candidates):
        parent = commits[tip].parent if tip else None
        while parent and (parent == main or parent not in passed):
            passed.add(parent)
            parent = None if parent == main else commits[parent].parent
    named = {MAIN: main} if main else {}
    for tip in sorted(candidates - passed):
        named[abandoned_name(commits[tip], named)] = tip
    return named


def abandoned_name(tip: Commit, taken: Mapping[str, bytes]) -> str:
    name = f"{ABANDONED}{tip.number}"
    # After a pull, two branches can end on the same number.
    return name if taken.get(name, tip.id) == tip.id else f"{name}-{tip.id.hex()[:12]}"


def tags_of(history: Iterable[Commit]) -> dict[str, bytes]:
    """Each step's tag, on its newest commit. `history` is newest first."""
    newest: dict[str, bytes] = {}
    for commit in history:
        newest.setdefault(commit.step, commit.id)
    return {refs.tag(step): id for step, id in newest.items()}


def differences(old: Mapping[str, bytes], new: Mapping[str, bytes]) -> dict[str, bytes | None]:
    return {name: new.get(name) for name in (*old, *new) if old.get(name) != new.get(name)}


def is_checkpoint(objects: ObjectStore, id: bytes) -> bool:
    try:
        objects.commit(id)
    except (CorruptedStoreError, NotACheckpointError):
        return False
    return True


def is_step_tag(objects: ObjectStore, name: str, id: bytes) -> bool:
    """Whether gitstate made this ref as a step's tag, as opposed to a user with stock git."""
    return is_checkpoint(objects, id) and refs.tag(objects.commit(id).step) == name


def is_disposable(objects: ObjectStore, name: str, id: bytes) -> bool:
    """Whether an unexpected ref may be removed: it dangles, or is a stale step tag."""
    return not objects.find(id) or is_step_tag(objects, name, id)


def partition_refs(
    disk: Disk, view: ReadView, expected: Mapping[str, bytes]
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """The refs on disk: gitstate's, then those that a user added with git (work trees too)."""
    found = refs.read_all(disk)
    for name in ("BISECT_HEAD", *(f"worktrees/{tree}/HEAD" for tree in disk.names("worktrees"))):
        if id := refs.read_file(disk, name):
            found[name] = id
    ours: dict[str, bytes] = {}
    users: dict[str, bytes] = {}
    for name, id in found.items():
        (ours if name in expected or is_step_tag(view.objects, name, id) else users)[name] = id
    return ours, users
