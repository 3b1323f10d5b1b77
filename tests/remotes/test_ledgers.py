"""The ledger of effects in pushes, pulls, purges and deletions, on both kinds of remote."""

import random

import pytest

from gitstate import ConflictError, OutcomeUnknownError, RemoteError, SecretsFoundError, Store
from gitstate.repo.refs import EFFECTS
from tests.remotes.support import assert_sound, every_byte, fake_key, save
from tests.support import fsck, git, needs_git

pytestmark = needs_git

ADDRESS = "ada@example.com"


def known(agent):
    return {effect.key: effect.result or effect.status for effect in agent.effects()}


def fail(agent, key):
    pytest.raises(ZeroDivisionError, agent.once, key, lambda: 1 / 0)


def hand_over(source, target):
    source.push()
    return target.pull()


@pytest.fixture
def shared(here, there, remote):
    """Both copies have the checkpoint, and neither has a ledger."""
    save(here, "plan")
    here.push(remote)
    there.pull(remote)


@pytest.mark.parametrize("whole_store", [False, True])
def test_the_ledger_travels_and_is_deleted_everywhere(here, there, remote, whole_store):
    save(here, "plan")
    here.once("paid", lambda: "ch_1")
    (here.store if whole_store else here).push(remote)
    there.once("mine", lambda: "made before the first pull")
    assert there.pull(remote).effects == 1
    assert here.once("live", lambda: (hand_over(here, there), known(there))[1])["live"] == "unknown"
    pytest.raises(OutcomeUnknownError, there.once, "live", pytest.fail)
    pushed = here.push()
    assert (pushed.changed, pushed.sent, pushed.effects) == (True, 0, 1)
    assert there.pull().changed
    hand_over(there, here)
    assert here.effects() == there.effects()
    assert here.once("mine", pytest.fail) == "made before the first pull"
    assert [here.push().changed, there.pull().changed, there.push().changed] == [False] * 3
    assert_sound(here, there)
    fsck(remote)
    here.store.delete(here.name, everywhere=True)
    here.store.push(remote) if whole_store else here.push(remote)
    assert "effects" not in git(remote, "for-each-ref")


@pytest.mark.parametrize("gc", [False, True])
def test_a_push_never_overwrites_what_it_lacks(here, there, shared, gc):
    here.once("a", lambda: 1)
    there.once("b", lambda: 2)
    here.push()
    with pytest.raises(ConflictError, match="effects that this copy lacks"):
        there.push()
    there.pull()
    gc and there.gc()
    hand_over(there, here)
    assert known(here) == known(there) == {"a": 1, "b": 2}


def test_a_copy_without_a_ledger_does_not_push_it_away(here, there, shared, remote):
    here.once("a", lambda: 1)
    here.push()
    save(there, "next")
    pytest.raises(ConflictError, there.push)
    there.pull()
    hand_over(there, here)
    assert (known(there), here.head.step) == ({"a": 1}, "next")
    assert "Format: 2" in git(remote, "log", "-1", "main")


@pytest.mark.parametrize("one_salt", [False, True])
def test_done_wins_unless_that_very_entry_was_forgotten(here, there, shared, one_salt):
    if one_salt:
        here.once("salt", lambda: 1)
        hand_over(here, there)
    fail(here, "both")
    there.once("both", lambda: "done there")
    here.once("forgotten", lambda: "first")
    here.once("redone", lambda: "first")
    fail(here, "disputed")
    hand_over(here, there)
    there.forget_effect("forgotten")
    there.forget_effect("redone")
    there.once("redone", lambda: "second")
    there.forget_effect("disputed")
    here.resolve_effect("disputed", "it did happen")
    hand_over(here, there)
    hand_over(there, here)
    expected = {"both": "done there", "redone": "second", "disputed": "it did happen"}
    assert known(here) == known(there) == expected | ({"salt": 1} if one_salt else {})
    assert here.once("both", pytest.fail) == "done there"
    here.forget_effect("both")
    assert here.once("both", lambda: "anew") == known(here)["both"] == "anew"


@pytest.mark.parametrize("one_salt", [False, True])
def test_a_pull_says_when_both_copies_ran_it(here, there, shared, caplog, one_salt):
    if one_salt:
        here.once("salt", lambda: 1)
        hand_over(here, there)
    here.once("k", lambda: "earlier")
    there.once("k", lambda: "later")
    hand_over(here, there)
    assert "'k' of 'researcher' ran both here and in another copy" in caplog.text
    assert known(there)["k"] == there.once("k", pytest.fail) == "earlier"


def test_a_call_that_was_forgotten_elsewhere_while_it_ran_is_done(here, there, shared):
    def slow():
        hand_over(here, there)
        there.forget_effect("k")
        hand_over(there, here)
        return "ch_1"

    here.once("k", slow)
    hand_over(here, there)
    assert known(there) == {"k": "ch_1"}


def test_a_drop_by_age_takes_only_what_that_copy_had(here, there, shared):
    here.once("old", lambda: 1)
    hand_over(here, there)
    there.once("never seen here", lambda: 2)
    there.push()
    assert here.forget_effects(older_than="0s") == 1
    here.pull()
    hand_over(here, there)
    assert known(here) == known(there) == {"never seen here": 2}


@pytest.mark.parametrize("is_pushed_first", [False, True])
def test_a_purge_reaches_every_copy_and_sends_nothing_again(here, there, shared, is_pushed_first):
    here.once(f"mail:{ADDRESS}", lambda to: {"to": to}, ADDRESS)
    fail(here, f"call:{ADDRESS}")
    hand_over(here, there)
    there.once("unseen", lambda: ADDRESS.encode() + b"\xff")
    is_pushed_first and there.push()
    assert here.purge(ADDRESS, dry_run=True).effects == 2
    replacement = here.purge(ADDRESS).replacement
    here.pull()
    hand_over(here, there)
    hand_over(there, here)
    for copy in (here, there):
        assert ADDRESS.encode() not in every_byte(copy.store.path)
        assert copy.once(f"mail:{ADDRESS}", pytest.fail, ADDRESS) == {"to": replacement}
        assert known(copy)["unseen"] == replacement.encode() + b"\xff"
    here.resolve_effect(f"call:{replacement}", "by the key that is listed")
    assert here.once(f"call:{ADDRESS}", pytest.fail) == "by the key that is listed"
    assert_sound(here, there)


def test_a_purge_needs_no_checkpoint_and_changes_no_digest(here):
    here.once("k", lambda: "started and changed")
    for text in ("started", "changed"):  # The ledger's own words.
        here.purge(text)
    assert here.once("k", pytest.fail).startswith("PURGED-")


def test_the_gate_reads_keys_and_results_once(here, shared, remote):
    here.once(f"login:{fake_key(1)}", lambda password: None, fake_key(2))
    here.once("token", lambda: {"token": fake_key(3)})
    refused = pytest.raises(SecretsFoundError, here.push).value
    assert sorted(secret.path[1] == "token" for secret in refused.secrets) == [False, True]
    assert fake_key(1) not in str(refused)
    assert "effects" not in git(remote, "for-each-ref")
    here.push(allow_secrets=True)
    here.once("next", int)
    here.gc()
    assert here.push().effects == 1


@pytest.mark.folder
def test_a_pull_brings_back_what_damage_took(here, shared):
    here.once("pushed", lambda: 1)
    here.push()
    here.once("not pushed", lambda: 2)
    here.gc()
    tree = git(here.path, "rev-parse", EFFECTS + "^{tree}")
    (pack,) = here.path.glob("objects/pack/*.pack")
    rows = [row.split() for row in git(here.path, "verify-pack", "-v", pack).splitlines()]
    content = bytearray(pack.read_bytes())
    content[next(int(row[4]) for row in rows if row[0] == tree) + 9] ^= 1
    pack.write_bytes(content)
    assert here.verify(fix=True).ok
    here.pull()
    assert here.once("pushed", pytest.fail) == 1
    pytest.raises(OutcomeUnknownError, here.once, "not pushed", pytest.fail)


@pytest.mark.parametrize("kind", ["a checkpoint", "a stray file"])
def test_a_strangers_ledger_is_checked(here, there, shared, remote, kind):
    here.once("k", int)
    here.push()
    tip = git(remote, "rev-parse", "main")
    if kind == "a stray file":
        message = git(remote, "log", "-1", "--format=%B", EFFECTS) + "\n"
        tip = git(remote, "commit-tree", "main^{tree}", input=message)
    git(remote, "update-ref", EFFECTS, tip)
    pytest.raises(RemoteError, there.pull)
    assert there.effects() == []


@pytest.mark.slow
def test_three_copies_agree_and_lose_no_result(tmp_path, remote):
    generator = random.Random(1)
    copies = [Store(tmp_path / name, durable=False).agent("researcher") for name in "abc"]
    save(copies[0], "plan")
    copies[0].push(remote)
    unforgotten = {}

    def sync(copy):
        copy.pull(remote)
        copy.push()

    for serial in range(1, 40):
        copy, key = generator.choice(copies), generator.choice("vwxyz")
        if serial % 5 == 0:
            sync(copy)
        elif key not in known(copy):
            unforgotten[copy.once(key, lambda serial=serial: serial)] = key
        elif generator.random() < 0.4:
            unforgotten = {n: other for n, other in unforgotten.items() if other != key}
            copy.forget_effect(key)
    for copy in copies * 2:
        sync(copy)
    assert copies[0].effects() == copies[1].effects() == copies[2].effects()
    assert set(unforgotten.values()) <= known(copies[0]).keys() != set()
