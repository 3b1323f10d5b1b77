"""Walking a history, newest first."""

from collections.abc import Iterator
from itertools import islice

from gitstate.checkpoint import Ref, find
from gitstate.repo.commits import Commit
from gitstate.repo.repository import Repository, View

_FIRST_PAGE, _LARGEST_PAGE = 16, 256


def walk(repository: Repository, ref: Ref | None) -> Iterator[Commit]:
    """A checkpoint and those before it. After a prune it goes on with those that are left."""
    page = [repository.reading(lambda view: find(repository, view, ref))]
    return _pages(repository, page)


def everything(view: View) -> list[Commit]:
    """The checkpoints of all lines."""
    return sorted(view.commits().values(), key=lambda commit: commit.number, reverse=True)


def _pages(repository: Repository, page: list[Commit]) -> Iterator[Commit]:
    size = _FIRST_PAGE

    def next_page(view: View) -> list[Commit]:
        last = page[-1]
        tip = last.parent
        if tip and not view.objects.find(last.id):
            line = repository.line(view)
            earlier = line.count_below(last.number)
            tip = line.id(earlier - 1) if earlier else None
        return list(islice(view.objects.ancestry(tip), size))

    while page:
        yield from page
        page = repository.reading(next_page) if page[-1].parent else []
        size = min(2 * size, _LARGEST_PAGE)
