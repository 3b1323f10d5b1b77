"""From a ref, as a user writes it, to a commit."""

import re
from itertools import chain, islice

from gitstate.errors import CheckpointNotFoundError, PrunedError
from gitstate.repo.commit_index import CommitIndex
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.refs import ABANDONED
from gitstate.repo.repository import ReadView, Repository

_NUMBER = re.compile(r"@?([0-9]{1,18})")
_BACK = re.compile(r"HEAD(?:~([0-9]{1,18})|([~^]*))")
_COMMIT = re.compile(r"[0-9a-fA-F]{7,40}")
MAX_STEPS_FOR_HINT = 500


def resolve(repository: Repository, view: ReadView, ref: str | int | None) -> Commit:
    """Tries `ref` as a step name, then as `HEAD~N`, a number or a commit id. None is `HEAD`."""
    head = view.head
    if head is None:
        raise repository.missing()
    if ref is None:
        return head
    if isinstance(ref, int):
        return by_number(repository, view, ref)
    if ref == head.step:
        return head
    index = repository.commit_index(view)
    if commit := newest_with_step(index, view.objects, ref):
        return commit
    if back := _BACK.fullmatch(ref):
        distance = int(back[1]) if back[1] else len(back[2])
        if distance >= len(index):
            raise CheckpointNotFoundError(
                f"{ref} is before the first checkpoint of {repository.name!r}, which is "
                f"HEAD~{len(index) - 1}."
            )
        return view.objects.commit(index.id(len(index) - 1 - distance))
    number = _NUMBER.fullmatch(ref)
    could_be_a_number = number and int(number[1]) <= view.highest
    if not could_be_a_number and (commit := by_commit_id(repository, view, ref)):
        return commit
    if number:
        return by_number(repository, view, int(number[1]))
    raise _unknown_step(repository, view, ref)


def by_number(repository: Repository, view: ReadView, number: int) -> Commit:
    if (head := view.head) and head.number == number:
        return head
    index = repository.commit_index(view)
    if (position := index.position_of_number(number)) is not None:
        return view.objects.commit(index.id(position))
    tip = view.abandoned.get(f"{ABANDONED}{number}")
    likeliest = [view.objects.commit(tip)] if tip else []
    for commit in chain(likeliest, repository.abandoned_commits(view)):
        if commit.number == number:
            return commit
    if 0 < number <= view.highest:
        raise PrunedError(
            f"Checkpoint @{number} of {repository.name!r} was pruned, or is on a line that this "
            "copy never had. `gitstate log --all` lists those that are left."
        )
    raise CheckpointNotFoundError(
        f"Agent {repository.name!r} has no checkpoint @{number}: its numbers run from 1 to "
        f"{view.highest}."
    )


def by_commit_id(repository: Repository, view: ReadView, digits: str) -> Commit | None:
    if not _COMMIT.fullmatch(digits):
        return None
    digits = digits.lower()
    found = repository.commit_index(view).ids_starting(digits)
    if not (found and len(digits) == 40):
        abandoned = repository.abandoned_commits(view)
        found += [commit.id for commit in abandoned if commit.id.hex().startswith(digits)]
    if len(found) > 1:
        raise CheckpointNotFoundError(
            f"{len(found)} commits of {repository.name!r} start with {digits}. Give more of the id."
        )
    return view.objects.commit(found[0]) if found else None


def newest_with_step(index: CommitIndex, objects: ObjectStore, step: str) -> Commit | None:
    candidates = (objects.commit(index.id(position)) for position in index.candidates_for(step))
    return next((commit for commit in candidates if commit.step == step), None)


def _unknown_step(repository: Repository, view: ReadView, step: str) -> CheckpointNotFoundError:
    from difflib import get_close_matches

    abandoned = list(repository.abandoned_commits(view))
    if numbers := [commit.number for commit in abandoned if commit.step == step]:
        return CheckpointNotFoundError(
            f"Step {step!r} of {repository.name!r} is only on an abandoned line. Its number "
            f"reaches it: @{max(numbers)}."
        )
    recent = islice(view.objects.ancestry(view.main), MAX_STEPS_FOR_HINT)
    steps = {commit.step for commit in chain(recent, abandoned) if len(commit.step) < 200}
    close = get_close_matches(step[:200], sorted(steps), n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "`gitstate log` lists its checkpoints."
    if _COMMIT.fullmatch(step):
        hint += " A prune changes commit ids, but not numbers."
    return CheckpointNotFoundError(f"Agent {repository.name!r} has no step {step!r}. {hint}")
