"""Any sequence of operations matches a simple model, and stock git agrees after each."""

import copy
import random
from dataclasses import dataclass, field

import pytest

from gitstate import CheckpointNotFoundError, PrunedError, Store
from gitstate.repo import compaction
from gitstate.repo.names import escape
from tests.support import HAS_GIT, fsck, git, run_git

STEPS = ["plan", "Plan", "tool:search", "a/b", "a", "main", "x" * 300, "шаг\n2"]


@dataclass
class Model:
    saves: dict = field(default_factory=dict)
    parents: dict = field(default_factory=dict)
    head: int = 0
    highest: int = 0

    def line(self, number=None):
        number, found = number or self.head, []
        while number:
            found.append(number)
            number = self.parents[number]
        return found

    def state(self, number):
        return copy.deepcopy(self.saves[number][1:]) if number else ({"messages": []}, [])

    def add(self, step, memory, decisions, parent):
        self.highest += 1
        self.saves[self.highest] = (step, copy.deepcopy(memory), copy.deepcopy(decisions))
        self.parents[self.highest], self.head = parent, self.highest

    def keep_only(self, kept):
        self.parents = {n: next((a for a in self.line(n)[1:] if a in kept), 0) for n in kept}
        self.saves = {number: self.saves[number] for number in kept}


class Run:
    def __init__(self, folder, seed):
        self.random, self.folder = random.Random(seed), folder
        self.agent, self.model = Store(folder).agent("Agent 0"), Model()
        self.copies = 0

    def messages(self):
        sizes = self.random.choices([10, 2000, 20_000], k=self.random.randint(1, 3))
        return [{"text": self.random.randbytes(size).hex()} for size in sizes]

    def any_number(self):
        return self.random.choice(sorted(self.model.saves))

    def save(self, parent=None):
        step, base = self.random.choice(STEPS), parent or self.model.head
        memory, decisions = self.model.state(base)
        memory["messages"] = memory["messages"][self.random.randint(0, 2) :] + self.messages()
        self.agent.save(step, memory, parent=parent)
        self.model.add(step, memory, decisions, base)

    def save_on_parent(self):
        self.save(self.any_number())

    def append(self):
        step, new = self.random.choice(STEPS), self.messages()
        memory, decisions = self.model.state(self.model.head)
        self.agent.append(step, {"messages": new}, [step], set={"count": len(decisions)})
        memory.update(messages=memory["messages"] + new, count=len(decisions))
        self.model.add(step, memory, [*decisions, step], self.model.head)

    def restore(self):
        self.model.head = self.any_number()
        assert self.agent.restore(self.model.head).memory == self.model.state(self.model.head)[0]

    def prune(self):
        last, named, abandoned = self.random.randint(1, 8), self.any_number(), self.random.random()
        live = self.model.line()
        kept = {*live[:last], named, *(self.model.saves.keys() - live if abandoned < 0.6 else ())}
        report = self.agent.prune(last, keep=named, abandoned=abandoned >= 0.6)
        assert set(report.dropped) == self.model.saves.keys() - kept
        self.model.keep_only(kept)

    def new_name(self):
        self.copies += 1
        return f"copy-{self.copies}"

    def fork(self):
        number = self.any_number()
        self.agent = self.agent.fork(number, self.new_name())
        self.model.head = number
        self.model.keep_only(set(self.model.line()))
        # A fork may carry on from a number that a prune noted on its tip.
        self.model.highest = self.agent.save("forked").number - 1
        assert self.model.highest >= number
        self.model.add("forked", *self.model.state(number), number)

    def clone(self):
        name = self.new_name()
        git(".", "clone", "--quiet", "--bare", self.agent.path, self.folder / f"{name}.git")
        self.agent = self.agent.store.agent(name)

    def reopen(self):
        if self.random.random() < 0.5:
            self.agent.store.close()
        self.agent = Store(self.folder).agent(self.agent.name)

    def gc(self):
        self.agent.gc()

    def git_gc(self):
        git(self.agent.path, "gc", "--quiet", "--prune=now")

    def git_pack_refs(self):
        git(self.agent.path, "pack-refs", "--all")

    def check(self):
        agent, model = self.agent, self.model
        assert [checkpoint.number for checkpoint in agent.log()] == model.line()
        assert {checkpoint.number for checkpoint in agent.log(all=True)} == model.saves.keys()
        for number in range(1, model.highest + 1):
            if number in model.saves:
                state = agent.load(number)
                assert (state.checkpoint.step, state.memory, state.decisions) == model.saves[number]
            else:
                pytest.raises(PrunedError, agent.load, number)
        newest = {model.saves[number][0]: number for number in reversed(model.line())}
        for step in STEPS:
            assert agent.has(step) == (step in newest)
            if step not in newest:
                pytest.raises(CheckpointNotFoundError, agent.load, step)
        if not HAS_GIT:
            return
        listed = git(agent.path, "for-each-ref", "--format=%(refname) %(objectname)", "refs/tags")
        assert dict(line.split() for line in listed.splitlines()) == {
            f"refs/tags/{escape(step)}": agent.checkpoint(number).commit
            for step, number in newest.items()
        }
        assert int(run_git(agent.path, "rev-list", "--all", "--count").stdout) == len(model.saves)
        fsck(agent.path)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_operations_match_the_model(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(compaction, "MAX_JOURNAL_RECORDS", 2 if seed % 2 else 128)
    run = Run(tmp_path, seed)
    weights = {
        run.save: 6,
        run.append: 6,
        run.save_on_parent: 2,
        run.restore: 3,
        run.prune: 2,
        run.reopen: 2,
        run.fork: 0.7,
        run.clone: 0.7 * HAS_GIT,
        run.gc: 0.7,
        run.git_gc: 0.7 * HAS_GIT,
        run.git_pack_refs: 0.7 * HAS_GIT,
    }
    run.save()
    for operation in run.random.choices(list(weights), list(weights.values()), k=45):
        operation()
        run.check()
    assert run.agent.verify().problems == ()
