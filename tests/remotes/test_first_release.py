"""Stores and remotes that the first release wrote, and copies that still run it."""

import pytest

from gitstate import Store
from tests.remotes.support import assert_same, every_byte, live, save, steps

pytestmark = pytest.mark.folder

SECRET = 'correct "horse" battery'


@pytest.fixture
def old(first_release, here, remote):
    """Runs code on `here`, as `agent`, in the first release. Gives the agent in this one."""

    def run(code):
        start = (
            f"import gitstate; agent = gitstate.Store({here.store.address!r}).agent('researcher')"
        )
        first_release(f"{start}\nremote, secret = {str(remote)!r}, {SECRET!r}\n{code}")
        return Store(here.store.address).agent(here.name)

    run(
        "import json; agent.save('a', {'log': f'{json.dumps(secret)} and more', 'steps': []})\n"
        "agent.save('dead end'); agent.restore('a'); agent.save('b'); agent.save('c')\n"
        "agent.push(remote)"
    )
    return run


@pytest.mark.parametrize("pushes_first", ["old", "new", "the other copy"])
def test_its_prune_and_purge_spread_before_and_after_an_upgrade(old, there, remote, pushes_first):
    there.pull(remote)
    save(there, "theirs")
    here = old("agent.prune(2, abandoned=True); agent.purge(secret)")
    if pushes_first == "old":
        old("agent.push()")
    elif pushes_first == "new":
        here.push()
    else:
        there.push()
    for agent in (there, here, there, here):
        agent.pull()
        agent.push()
    assert_same(here, there)
    assert live(here) == steps(here) == ["b", "c", "theirs"]
    assert there.load().memory["log"].startswith('"PURGED-')
    assert b"horse" not in every_byte(here.store.path) + every_byte(there.store.path)


def test_it_follows_this_releases_prune_and_purge_and_works_on_its_store(old, there, remote):
    there.pull(remote)
    there.prune(2, abandoned=True)
    save(there, "d", "e")
    there.purge(SECRET)
    there.push()
    # Its prune rewrites the commits without their uids.
    here = old("agent.pull(); agent.save('f'); agent.prune(3); agent.push(); assert agent.verify()")
    there.pull()
    assert steps(there) == steps(here) == ["d", "e", "f"]
    assert b"horse" not in every_byte(here.store.path)

    path = str(there.store.path)
    old(f"a = gitstate.Store({path!r}).agent('researcher'); a.save('g'); a.gc(); assert a.verify()")
    there.push()
    here.pull()
    assert_same(here, there)


def test_it_refuses_a_remote_whose_agent_was_deleted(old, there, remote):
    there.pull(remote)
    there.store.delete(there.name, everywhere=True)
    there.push()
    old("import pytest; pytest.raises(gitstate.RemoteError, agent.push)")
