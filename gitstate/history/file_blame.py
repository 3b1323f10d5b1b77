"""Which checkpoint last wrote each line of a file."""

from io import BytesIO

from gitstate.core.parts import Keys
from gitstate.history.align import align
from gitstate.history.files import Side, diff_files
from gitstate.history.steps import parent_of
from gitstate.repo.commits import Commit
from gitstate.repo.repository import ReadView


def line_writers(view: ReadView, tip: Commit, path: Keys, lines: list[bytes]) -> list[Commit]:
    """`lines` are the file's at `tip`. It is followed through renames."""
    writers: dict[int, Commit] = {}
    # The position in the newest version of each line that is still to be explained.
    positions = {at: at for at in range(len(lines))}
    name, new = path[1], Side.of(view.objects, tip)
    file = new.files.find(name)
    for commit in view.objects.ancestry(tip.id):
        if not (positions and file):
            break
        old = Side.of(view.objects, parent_of(view, commit))
        before = old.files.find(name)
        if before is None and old.files.tree:
            for change in diff_files(old, new):
                if change.from_path and change.path[1] == name:
                    name, before = change.from_path[1], change.before
                    break
        if before is None or before.id != file.id:
            older = lines_of(old.files.read(before)) if before else []
            kept = {i: positions.pop(j) for i, j in align(older, lines) if j in positions}
            writers.update(dict.fromkeys(positions.values(), commit))
            positions, lines = kept, older
        new, file = old, before
    return [writers[at] for at in range(len(writers))]


def lines_of(content: bytes) -> list[bytes]:
    """Only a line feed ends a line, as in git."""
    return BytesIO(content).readlines()
