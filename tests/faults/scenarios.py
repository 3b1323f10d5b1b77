"""What is done while a fault strikes, and what must hold afterwards."""

import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gitstate import ANY, Store
from gitstate.agent import handle_of
from gitstate.core import packer
from tests.support import fsck, git

SETTINGS = {"lock_timeout": 5}


def memory(number, size=9000):
    messages = [{"text": random.Random(n).randbytes(size).hex()} for n in range(number)]
    return {"messages": messages, "number": number}


def saving(*numbers, size=9000):
    def save(number):
        return lambda agent: agent.save(f"step-{number % 6}", memory(number, size), [number])

    return [save(number) for number in numbers]


def restoring(ref):
    return [lambda agent: agent.restore(ref)]


def catch_up(agent):
    """What the background does when `git_delay` is over."""
    packer.catch_up(handle_of(agent).repository)


def pack(agent):
    """What the background does to an idle agent."""
    packer.pack(handle_of(agent).repository)


def cut_short(agent):
    """What a crash leaves: a torn record, empty loose objects, and `main` behind."""
    before = agent.checkpoint("HEAD~1").commit
    (agent.path / "refs/heads/main").write_text(before + "\n")
    for path in sorted(agent.path.glob("objects/??/*"))[::2]:
        path.write_bytes(b"")
    with open(agent.path / "gitstate/journal", "ab") as journal:
        journal.write(b"half a record")


def spoil_files(agent):
    (agent.path / "HEAD").write_bytes(b"")
    (agent.path / "gitstate/journal").write_bytes(b"")
    next(agent.path.glob("objects/pack/*.idx")).write_bytes(b"")


def become_a_clone(agent):
    git(".", "clone", "--quiet", "--bare", agent.path, "clone.git")
    shutil.rmtree(agent.path)
    shutil.move("clone.git", agent.path)


@dataclass
class Scenario:
    setup: list[Callable]
    steps: list[Callable]
    meddle: Callable | None = None
    """Changes the files behind gitstate's back, between the two."""
    needs_fix: bool = False


BRANCHED = [*saving(1, 2, 3, 4, 5), *restoring(3), *saving(6, 7)]
SCENARIOS = {
    "create": Scenario([], saving(1, 2)),
    "save": Scenario(saving(1), saving(2, 3)),
    "save-large": Scenario(saving(1), saving(2, size=400_000)),
    "save-on-parent": Scenario(saving(1, 2, 3, 4), [lambda a: a.save("new", [1], parent=2)]),
    "append": Scenario(
        saving(1, 2), [lambda a: a.append("more", {"messages": [1]}, [2], expect=ANY)] * 2
    ),
    "restore": Scenario(saving(*range(1, 8)), [*restoring(1), *restoring(7), *restoring(5)]),
    "fork": Scenario(saving(1, 2, 3), [lambda agent: agent.fork(2, "forked")]),
    "delete": Scenario(saving(1, 2), [lambda agent: agent.store.delete(agent.name)]),
    "prune": Scenario(BRANCHED, [lambda a: a.prune(2), lambda a: a.prune(abandoned=True)]),
    "prune-often": Scenario(saving(1), [*saving(2), lambda a: a.prune(1)] * 2),
    "pack": Scenario(saving(*range(1, 12), size=9), [*saving(12, 13), lambda a: a.store.close()]),
    "idle": Scenario([*saving(1, 2), pack], [*saving(3, 4), pack, *saving(5), catch_up, pack]),
    "saves-between": Scenario(
        saving(1),
        [
            *(*saving(2), lambda agent: agent.fork(1, "forked")),
            *(*saving(3), *restoring(2)),
            *(*saving(4), lambda agent: agent.prune(1)),
        ],
    ),
    "gc": Scenario(BRANCHED, [lambda agent: agent.gc()]),
    "recovery": Scenario(saving(1, 2, 3), saving(4), cut_short),
    "first-write-to-a-clone": Scenario(BRANCHED, saving(8), become_a_clone),
    "fix": Scenario(
        [*BRANCHED, lambda a: a.gc()], [lambda a: a.verify(fix=True)], spoil_files, needs_fix=True
    ),
}


def open_agent(folder, **settings):
    return Store(Path(folder, "store"), **SETTINGS | settings).agent("agent")


def contents(folder):
    """All that a newly opened store holds."""
    store, found = open_agent(folder).store, {}
    for name in store.agents():
        agent = store.agent(name)
        states = {checkpoint.number: agent.load(checkpoint) for checkpoint in agent.log(all=True)}
        found[name] = (
            [checkpoint.number for checkpoint in agent.log()],
            {n: (s.checkpoint.step, s.memory, s.decisions) for n, s in states.items()},
            {
                checkpoint.step: agent.checkpoint(checkpoint.step).number
                for checkpoint in agent.log()
            },
        )
    return found


class Trial:
    """A scenario's starting point, and what the store holds after each of its steps."""

    def __init__(self, name, folder):
        self.scenario, self.folder = SCENARIOS[name], folder
        self._start = folder / "start"
        self._start.mkdir()
        agent = open_agent(self._start)
        for step in self.scenario.setup:
            step(agent)
        catch_up(agent)
        self.stages = [contents(self._start)]
        if self.scenario.meddle:
            self.scenario.meddle(agent)
        agent = open_agent(place := self.fresh_copy())
        for step in self.scenario.steps:
            step(agent)
            self.stages.append(contents(place))

    def fresh_copy(self):
        shutil.rmtree(self.folder / "trial", ignore_errors=True)
        return shutil.copytree(self._start, self.folder / "trial")

    def check(self, place, acknowledged, agent=None):
        """The acknowledged steps are there, and the one in flight is complete or absent."""
        agent = agent or open_agent(place)
        if self.scenario.needs_fix:
            assert agent.verify(fix=True).problems == ()
        assert contents(place) in self.stages[acknowledged : acknowledged + 2]
        check_it_goes_on(place, agent)


def check_it_goes_on(place, agent):
    before = contents(place)
    for number in (2, 3):  # States that the scenarios save too, so their objects may be half there.
        saved = agent.save("again", memory(number), [number])
        assert open_agent(place).load(saved).memory == memory(number)
    after = contents(place)
    catch_up(agent)
    for name, (_, states, _) in before.items():
        assert states.items() <= after[name][1].items()
    for name in after:
        fsck(agent.store.agent(name).path)
        assert agent.store.agent(name).verify().problems == ()
    assert git(agent.path, "rev-parse", "main", "again").split() == [saved.commit] * 2
