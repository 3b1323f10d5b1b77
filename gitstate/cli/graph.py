"""The lanes that `log --all` draws beside its rows. The first is the current branch."""

from gitstate import LogEntry


class Graph:
    def __init__(self) -> None:
        # The commit that each lane leads down to.
        self._lanes: list[str | None] = [None]

    def rows(self, entry: LogEntry) -> list[str]:
        """The lanes to print before the entry, after a row of joins if branches meet here."""
        lanes, commit = self._lanes, entry.checkpoint.commit
        meeting = [lane for lane, awaited in enumerate(lanes) if awaited == commit]
        own = 0 if not entry.abandoned else meeting[0] if meeting else self._free_lane()
        joining = [lane for lane in meeting if lane != own]
        rows = [self._join(own, joining)] if joining else []
        for lane in joining:
            lanes[lane] = None
        while len(lanes) > own + 1 and lanes[-1] is None:
            lanes.pop()
        marks = ["│ " if awaited else "  " for awaited in lanes]
        marks[own] = "○ " if entry.abandoned else "● "
        lanes[own] = entry.parent.commit if entry.parent else None
        return [*rows, "".join(marks)]

    def _free_lane(self) -> int:
        if None not in self._lanes[1:]:
            self._lanes.append(None)
        return self._lanes.index(None, 1)

    def _join(self, own: int, joining: list[int]) -> str:
        row = ""
        for lane, awaited in enumerate(self._lanes):
            if lane == own:
                row += "├─" if awaited else "╭─"
            elif lane in joining:
                row += "╯ " if lane == joining[-1] else "┴─"
            elif own < lane < joining[-1]:
                row += "│─" if awaited else "──"
            else:
                row += "│ " if awaited else "  "
        return row.rstrip()
