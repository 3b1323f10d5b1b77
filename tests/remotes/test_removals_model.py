"""Three stores and real git against a model: what is removed stays removed, and nothing else goes.

Each checkpoint has a step name of its own, and carries forward every secret that it was given.
"""

import random
import shutil
from contextlib import suppress
from unittest import mock

import pytest

from gitstate import AgentNotFoundError, ConflictError, Store
from gitstate.remotes import pushing
from gitstate.remotes.transport import Remote
from gitstate.repo import remote_state, rewriting, writer
from tests.remotes.support import assert_same, every_byte
from tests.support import fsck, git

NAME = "customer@example.com"


class Killed(BaseException):
    pass


class World:
    def __init__(self, folder, remote, seed, whole_store):
        self.chance, self.remote, self.whole_store = random.Random(seed), remote, whole_store
        self.paths = [folder / name for name in "abc"]
        self.stores = [Store(path, durable=False) for path in self.paths]
        self.saved, self.pruned, self.purged = set(), set(), set()
        # What each copy has removed itself, or has seen go. None of it may ever be there again.
        self.lost = [set() for _ in self.stores]
        self.agent(0).save("s0", {"secrets": []})
        self.saved.add("s0")
        for index in range(3):
            self.sync(index)

    def agent(self, index):
        return self.stores[index].agent(NAME)

    def target(self, index):
        return self.stores[index] if self.whole_store else self.agent(index)

    def content(self, index):
        """The steps and the secrets that a copy holds."""
        agent = self.agent(index)
        every = list(agent.log(all=True)) if agent.head else []
        secrets = {text for c in every for text in agent.load(c.commit).memory["secrets"]}
        return {c.step for c in every} | {text for text in secrets if text.startswith("secret")}

    def save(self, index):
        step = f"s{len(self.saved)}"
        added = [f"secret-{step}-text"] * (self.chance.random() < 0.4)
        self.agent(index).append(step, {"secrets": added})
        self.saved.add(step)

    def restore(self, index):
        agent = self.agent(index)
        agent.restore(self.chance.choice(list(agent.log(all=True))).commit)

    def prune(self, index):
        before = self.content(index)
        self.agent(index).prune(self.chance.randint(1, 4), abandoned=self.chance.random() < 0.4)
        gone = (before - self.content(index)) & self.saved
        self.pruned |= gone
        self.lost[index] |= gone

    def purge(self, index):
        if secrets := sorted(self.content(index) - self.saved):
            self.agent(index).purge(text := self.chance.choice(secrets))
            self.purged.add(text)
            self.lost[index].add(text)

    def pull(self, index):
        before = self.content(index)
        self.target(index).pull(self.remote, missing_ok=True)
        self.lost[index] |= (before - self.content(index)) & self.saved

    def push(self, index):
        with suppress(ConflictError):
            self.target(index).push(self.remote)

    def sync(self, index):
        self.pull(index)
        self.push(index)

    def killed_push(self, index):
        with suppress(Killed), mock.patch.object(pushing, "_record", side_effect=Killed):
            self.push(index)

    def killed_pull(self, index):
        points = [(writer, "commit"), (rewriting, "drop_unreachable"), (remote_state, "write")]
        with suppress(Killed), mock.patch.object(*self.chance.choice(points), side_effect=Killed):
            self.pull(index)
        self.stores[index] = Store(self.paths[index], durable=False)

    def overlapping_push(self, index):
        """Another push, from this copy or another, starts later and lands first."""
        real = Remote.push

        def overtaken(*arguments):
            patch.stop()
            self.save(other := self.chance.randrange(3))
            self.push(other)
            return real(*arguments)

        self.save(index)
        (patch := mock.patch.object(Remote, "push", overtaken)).start()
        self.push(index)
        patch.stop()

    def lose_the_record(self, index):
        for file in self.agent(index).path.glob("gitstate/seen-*"):
            file.unlink()

    def run(self, turns):
        weights = {self.save: 8, self.restore: 2, self.prune: 3, self.purge: 3, self.sync: 4}
        weights |= {self.pull: 2, self.push: 2, self.killed_push: 3, self.killed_pull: 2}
        weights |= {self.overlapping_push: 1, self.lose_the_record: 2}
        for action in self.chance.choices([*weights], [*weights.values()], k=turns):
            action(self.chance.randrange(3))
            for index in range(3):
                assert self.content(index) & self.lost[index] == set(), action.__name__

    def settle(self):
        for index in [0, 1, 2] * 3:
            if self.agent(index).head and len(self.saved - self.pruned) == 0:
                self.save(index)  # The copies have pruned each other's every checkpoint.
            self.sync(index)


def seeds(config):
    return range(60 if config.getoption("--all-faults") else 4)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", seeds(metafunc.config))


@pytest.mark.slow
def test_prunes_and_purges_hold_in_any_order(tmp_path, remote, seed):
    world = World(tmp_path, remote, seed, whole_store=seed % 2)
    world.run(40)
    world.settle()
    fresh = Store(tmp_path / "fresh").agent(NAME)
    fresh.pull(remote)
    for index in range(3):
        assert_same(world.agent(index), fresh)
    assert sorted(c.step for c in fresh.log(all=True)) == sorted(world.saved - world.pruned)
    git(remote, "gc", "--quiet", "--prune=now")
    fsck(remote)
    for folder in (*world.paths, fresh.store.path, remote.parent):
        found = every_byte(folder)
        assert [text for text in world.purged if text.encode() in found] == []


@pytest.mark.slow
def test_a_deletion_holds_in_any_order(tmp_path, remote, seed):
    world = World(tmp_path, remote, seed, whole_store=seed % 2)
    world.run(12)
    world.settle()
    world.stores[0].delete(NAME, everywhere=True)
    if has_newer_saves := seed % 4 < 2:
        world.save(1)
        kept = world.content(1)

    def attempt(action, index):
        with suppress(AgentNotFoundError):
            action(index)

    actions = [world.pull, world.push, world.killed_push, world.killed_pull, world.lose_the_record]
    for action in world.chance.choices(actions, k=8):
        attempt(action, world.chance.randrange(3))
        assert NAME not in world.stores[0]
    for index in (0, 1, 2, 1, 0):
        attempt(world.push, index)
        attempt(world.pull, index)

    gone = [0] if NAME in world.stores[2] else [0, 2]
    if has_newer_saves:
        assert world.content(1) == kept
        assert NAME not in world.stores[2] or world.content(2) == kept  # It pulled them in time.
    else:
        assert gone == [0, 2] and NAME not in world.stores[1]
    git(remote, "gc", "--quiet", "--prune=now")
    for folder in (remote.parent, *(world.paths[index] for index in gone)):
        found = every_byte(folder)
        assert b"customer" not in found and b"secrets" not in found
    shutil.rmtree(world.paths[2])
    attempt(world.pull, 2)
    assert NAME not in world.stores[2]
