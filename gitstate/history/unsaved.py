"""How a working folder differs from a checkpoint. It writes nothing."""

import logging
from collections.abc import Sequence

from gitstate._util.paths import is_file_path
from gitstate.core import restore_notes
from gitstate.core.checkpoint import Ref, find
from gitstate.core.handle import Handle
from gitstate.core.parts import StatePath, full_path
from gitstate.core.snapshots import Preview, root_of
from gitstate.errors import InvalidInputError
from gitstate.history.changes import Diff
from gitstate.history.files import Side, diff_files, require_either
from gitstate.history.steps import ignored_paths
from gitstate.repo.repository import ReadView, Repository


def diff(
    handle: Handle, ref: Ref, path: StatePath | None, ignore: Sequence[StatePath]
) -> tuple[Diff, dict[str, str]]:
    """The folder's changes, and why a save would skip each path that `ref` did not."""
    keys, ignored = full_path(path, files=True), ignored_paths(ignore, files=True)
    if keys and not is_file_path(keys):
        raise InvalidInputError("A folder has no memory. Give a path such as files:src/a.py.")

    def read(repository: Repository, view: ReadView) -> tuple[Diff, dict[str, str]]:
        root, old = root_of(handle), Side.of(view.objects, find(repository, view, ref))
        if restore_notes.exists(repository.disk, root):
            logging.getLogger("gitstate").warning(
                "A restore of %s was cut short. The next save or restore finishes it.", root.path
            )
        now = Preview(repository, root, view.head)
        new = Side(now, now.files)
        if keys:
            require_either(old, new, keys)
        skipped = {at: why for at, why in now.scan.skipped.items() if at not in old.files.skipped}
        return Diff(diff_files(old, new, keys, ignored)), skipped

    return handle.read(read)
