"""What a framework means to do next from a checkpoint, which its messages don't show.

A checkpoint declares it in `meta`. One that has `extra` and declares nothing is known by its step.
"""

from collections.abc import Iterator

from gitstate.core.checkpoint import describe
from gitstate.core.parts import EXTRA, MEMORY, parts_of, value_at
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore
from gitstate.repo.repository import ReadView

WAITING = "waiting"
"""What the run waits for, as text. Empty text says that an earlier wait is over."""
INPUT = "gitstate.input"
"""True where the checkpoint holds input that the next step adds to the memory."""

_WAITING_STEP, _INPUT_STEP = "__interrupt__", "__input__"
_REPAIR_STEPS = ("repair", "__repair__", "edit", "__edit__")


def waits_for(view: ReadView, commit: Commit) -> str:
    """What the run is paused for, or empty text."""
    found = declaring_wait(view.objects, commit)
    declared = describe(found).meta.get(WAITING) if found else ""
    return declared if isinstance(declared, str) else "an answer"


def declaring_wait(source: ObjectStore, commit: Commit) -> Commit | None:
    """The checkpoint that last said whether the run waits, if that still holds at this one."""
    for each in _since_memory_changed(source, commit):
        is_interrupt = EXTRA in each.sizes and each.step.endswith(_WAITING_STEP)
        if is_interrupt or isinstance(describe(each).meta.get(WAITING), str):
            return each
    return None


def is_scheduled(view: ReadView, commit: Commit) -> bool:
    """Whether a LangGraph thread has a next step that has not failed.

    That is all that `interrupt_before` leaves. A cancelled run leaves the same, so it is no proof.
    """
    last = next((c for c in view.objects.ancestry(commit.id) if c.step not in _REPAIR_STEPS), None)
    # A failure is a commit of its own, which has no channels.
    channels = value_at(view.objects, last, (EXTRA, "channels"))
    return any(
        str(name).startswith("branch:to:") or (name == "__pregel_tasks" and value.children())
        for name, value in (channels.children() if channels else ())
    )


def holds_input(view: ReadView, commit: Commit) -> bool:
    """Whether going on from it would first apply input that is not in its memory yet."""
    return any(
        describe(each).meta.get(INPUT, EXTRA in each.sizes and each.step == _INPUT_STEP)
        for each in _since_memory_changed(view.objects, commit)
    )


def _since_memory_changed(source: ObjectStore, commit: Commit) -> Iterator[Commit]:
    """It and those before it, back to the run's last change of the memory. A repair is none."""
    memory = None
    for each in source.ancestry(commit.id):
        if memory not in (None, found := parts_of(source, each)[MEMORY]):
            return
        yield each
        memory = None if each.step in _REPAIR_STEPS else found
