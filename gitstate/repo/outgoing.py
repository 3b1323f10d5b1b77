"""What a write adds to a repository, found as `git push` finds it: by walking from the new tips.

What the folder had before is no guide: a killed writer or stock git may have put it there.
"""

from collections.abc import Container, Iterator

from gitstate.repo import refs
from gitstate.repo.gitobjects import BLOB, COMMIT, TREE, tree_rows
from gitstate.repo.objectstore import ObjectStore, links


def added(
    objects: ObjectStore, old: refs.Changes, changes: refs.Changes, new: Container[bytes]
) -> dict[bytes, int]:
    """The type of each object that the moved branches reach and the old ones may not, newest first.

    A commit in `new` is taken to be new without a search.
    """
    found: dict[bytes, int] = {}
    seen: set[bytes] = set()
    older = _commits(objects, old, seen)

    def is_old(id: bytes) -> bool:
        # The last test walks on from where the one before it stopped.
        return id not in new and (id in seen or id in old.values() or id in older)

    for name, tip in changes.items():
        if name.startswith(refs.TAGS):
            continue
        chain = []
        while tip and tip not in found and tip != old.get(name) and not is_old(tip):
            tree, *parents = links(objects.read(tip, COMMIT)[1])
            chain.append((tip, tree))
            tip = parents[0] if parents else None
        base = tip or old.get(name)
        before = links(objects.read(base, COMMIT)[1])[0] if base and chain else None
        # Oldest first, so that all of `before` is known to be had.
        for commit, tree in reversed(chain):
            _add_tree(objects, tree, before, found)
            found[commit], before = COMMIT, tree
    return dict(reversed(found.items()))


def _add_tree(objects: ObjectStore, id: bytes, base: bytes | None, found: dict[bytes, int]) -> None:
    waiting = [(id, base)]
    while waiting:
        id, base = waiting.pop()
        if id == base or id in found:
            continue
        found[id] = TREE
        before = tree_rows(objects.read(base, TREE)[1]) if base else []
        had = {child for _, _, child in before}
        folders = {name: child for mode, name, child in before if mode == b"40000"}
        for mode, name, child in tree_rows(objects.read(id, TREE)[1]):
            if child in had or mode == b"160000":
                continue
            if mode == b"40000":
                waiting.append((child, folders.get(name)))
            else:
                found[child] = BLOB


def _commits(objects: ObjectStore, tips: refs.Changes, seen: set[bytes]) -> Iterator[bytes]:
    """Each checkpoint once, starting with those on `main`. It adds them to `seen`."""
    for name in sorted(filter(refs.is_our_branch, tips), key=lambda name: name != refs.MAIN):
        for commit in objects.ancestry(tips[name]):
            if commit.id in seen:
                break
            seen.add(commit.id)
            yield commit.id
