"""The steps at which a text entered or left a run: its state, a subgraph's, or an error."""

from typing import Literal, NamedTuple

from gitstate.core import graphs
from gitstate.core.graphs import Subgraphs
from gitstate.core.parts import MEMORY, Keys
from gitstate.core.stops import Stop, stops
from gitstate.history.search import Search, SearchText
from gitstate.repo.commits import Commit
from gitstate.repo.objectstore import ObjectStore

Move = Literal["entered", "left"]


class Hit(NamedTuple):
    """Where a text entered a run."""

    commit: Commit
    path: Keys
    """In the checkpoint, or in the subgraph's state as if that were the memory. Empty in a stop."""
    subgraph: tuple[str, ...] = ()
    stop: Stop | None = None


class Tracer:
    """Follows one text through any number of runs. With a path, it looks only there."""

    def __init__(self, text: SearchText, path: Keys = ()) -> None:
        self._text, self._is_narrowed = text, bool(path)
        self._search = Search(text, path)
        self._subgraphs: Subgraphs | None = None

    def move_at(self, source: ObjectStore, commit: Commit, tip: Commit) -> Move | None:
        """What the text did at one step of the line that ends at `tip`."""
        after = self._search.contains(source, commit)
        parent = source.commit(commit.parent) if commit.parent else None
        if after != self._search.contains(source, parent):
            return "entered" if after else "left"
        return None if self._is_narrowed else self.move_outside(source, commit, tip)

    def move_outside(self, source: ObjectStore, commit: Commit, tip: Commit) -> Move | None:
        """The same, for subgraphs, errors and questions alone."""
        place = graphs.place_of(commit)
        if not (place and graphs.is_subgraph_step(commit)):
            return "entered" if self._stop_at(source, commit) else None
        subgraphs = self._subgraphs_in(source)
        states = subgraphs.state(subgraphs.previous(commit)), subgraphs.state(commit)
        before, after = (bool(state and self._search.is_in(source, state)) for state in states)
        if before == after:
            return None
        if before:
            return "left"
        # A text that the graph itself had is only a second copy. Its step may be saved later.
        caller = graphs.checkpoint_named(source, tip, "", place.within)
        return None if self._search.contains(source, caller or commit) else "entered"

    def first_hit(self, source: ObjectStore, tip: Commit) -> Hit | None:
        """Where the text first entered the line that ends at `tip`, though it may have left."""
        for commit in reversed(list(source.ancestry(tip.id))):
            if self._search.contains(source, commit):
                return Hit(commit, self._search.path_in(source, commit))
            if not self._is_narrowed and self.move_outside(source, commit, tip):
                return self._hit_outside(source, commit)
        return None

    def first_outside(
        self, source: ObjectStore, last: Commit, lowest: int, is_in_last: bool
    ) -> Commit | None:
        """A thread's first subgraph's step or stop to have the text, from number `lowest` on.

        If the text came into the state at `last`, only the steps behind that one are asked.
        """
        if is_in_last:
            commits = self._subgraphs_in(source).steps_behind(last)
        else:
            commits = [commit for commit, _ in graphs.thread_commits(source, last)]
        asked = (commit for commit in reversed(commits) if commit.number >= lowest)
        return next((c for c in asked if self.move_outside(source, c, last) == "entered"), None)

    def _hit_outside(self, source: ObjectStore, commit: Commit) -> Hit:
        place, state = graphs.place_of(commit), self._subgraphs_in(source).state(commit)
        path = (MEMORY, *self._search.keys_in(source, state)) if state else ()
        return Hit(commit, path, place.subgraph if place else (), self._stop_at(source, commit))

    def _stop_at(self, source: ObjectStore, commit: Commit) -> Stop | None:
        for stop in stops(source, commit):
            if stop.text and self._text.is_in([stop.text, stop.value]):
                return stop
        return None

    def _subgraphs_in(self, source: ObjectStore) -> Subgraphs:
        if not (self._subgraphs and self._subgraphs.source is source):
            self._subgraphs = Subgraphs(source)
        return self._subgraphs
