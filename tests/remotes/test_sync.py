"""Two machines and a remote in a folder: no one's work is lost, and nothing pruned comes back."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from gitstate import AgentNotFoundError, ConflictError, InvalidInputError, Store
from gitstate.remotes import pushing
from gitstate.remotes.transport import Remote
from tests.remotes.servers import bare
from tests.remotes.support import assert_same, assert_sound, live, refs_of, save, steps
from tests.support import fsck, git


@pytest.fixture
def shared(here, there, remote):
    save(here, "a", "b", "c")
    here.push(remote)
    there.pull(remote)


def clone(remote, agent):
    git(".", "clone", "--quiet", "--bare", remote, agent.store.path / "researcher.git")


@pytest.mark.parametrize("by_clone", [False, pytest.param(True, marks=pytest.mark.folder)])
def test_a_copy_has_the_same_checkpoints_steps_and_lines(here, there, remote, by_clone):
    save(here, "plan", "tool:search", "main", "dead end")
    here.restore(2)
    here.save("large", {"text": "line\n" * 50_000}, meta={"tokens": 3}, extra=b"\0\xff")
    assert here.push(remote).sent == 5
    clone(remote, there) if by_clone else there.pull(remote)
    assert_same(here, there)
    assert refs_of(there.path) == refs_of(here.path) == refs_of(remote)
    assert there.load() == here.load()

    there.save("next")
    assert there.push().sent == here.pull().received == 1
    assert_same(here, there)
    assert not here.pull().changed and not here.push().changed
    fsck(remote)


@pytest.mark.folder
def test_a_missing_agent_is_an_error_unless_allowed(there, remote):
    with pytest.raises(AgentNotFoundError, match="--missing-ok"):
        there.pull(remote)
    report = there.pull(remote, missing_ok=True)
    assert (report.missing, report.head) == (True, None)
    assert there.store.pull(remote, missing_ok=True) == []
    assert not there.store.path.exists()
    with pytest.raises(InvalidInputError, match="no remote yet"):
        there.pull()


def test_when_both_saved_the_push_is_refused_and_the_pull_keeps_both(here, there, remote, shared):
    save(here, "ours")
    save(there, "theirs", "more")
    there.push()
    before = refs_of(remote)
    with pytest.raises(ConflictError, match=r"2 checkpoints that this copy lacks.*gitstate pull"):
        here.push()
    assert refs_of(remote) == before

    report = here.pull()
    assert (report.head.step, report.theirs.step) == ("ours", "more")
    assert here.load(4).checkpoint.step == "ours"
    assert here.load(there.checkpoint(4).commit).memory == there.load(4).memory
    assert here.save("after").number == 6
    here.push()
    there.pull()
    assert_same(here, there)
    assert live(there) == ["a", "b", "c", "ours", "after"]


def test_saves_that_differ_only_in_state_are_both_kept(here, there, remote):
    for agent, value in ((here, 1), (there, 2)):
        agent.save("import", value, time=datetime(2026, 1, 1, tzinfo=UTC))
        agent.save("same", 0, time=datetime(2026, 1, 2, tzinfo=UTC))
    here.push(remote)
    there.pull(remote)
    assert sorted(there.load(found.commit).memory for found in there.log(all=True)) == [0, 1, 2]


def test_a_restore_travels_but_not_over_a_new_save(here, there, shared):
    here.restore("a")
    here.push()
    assert there.pull().head.step == "a"
    there.restore(3)
    save(here, "d")
    here.push()
    with pytest.raises(ConflictError):
        there.push()
    assert there.pull().theirs.step == "d"
    assert steps(there) == ["a", "b", "c", "d"]


def test_a_save_does_not_silently_undo_the_other_sides_restore(here, there, shared):
    here.restore("a")
    here.push()
    save(there, "d")
    with pytest.raises(ConflictError, match="restored"):
        there.push()


@pytest.mark.parametrize("pruner_pushes_first", [True, False])
def test_one_side_prunes_while_the_other_saves(here, there, remote, shared, pruner_pushes_first):
    here.prune(1)
    save(there, "d")
    first, second = (here, there) if pruner_pushes_first else (there, here)
    first.push()
    with pytest.raises(ConflictError):
        second.push()
    assert second.pull().theirs is None
    second.push()
    first.pull()
    assert_same(here, there)
    assert live(here) == steps(here) == ["c", "d"]
    for repository in (here.path, there.path):
        assert git(repository, "fsck", "--unreachable") == ""
    assert refs_of(remote) == refs_of(here.path)


def test_their_line_stays_pruned_though_ours_has_its_numbers(here, there, shared):
    save(here, "ours")
    save(there, "theirs")
    there.push()
    here.pull()
    here.prune(abandoned=True)
    save(there, "more")
    there.push()
    assert here.pull().received == 1
    assert steps(here) == ["a", "b", "c", "more", "ours"]


def test_a_prune_past_all_that_the_other_side_has_is_followed(here, there, shared):
    save(here, "d", "e")
    here.prune(1)
    assert here.push().dropped == 3
    report = there.pull()
    assert (report.received, report.dropped, report.theirs) == (1, 3, None)
    assert_same(here, there)


def test_a_pruned_highest_number_is_not_given_out_again(here, there, shared):
    here.restore("a")
    here.prune(abandoned=True)
    here.push()
    there.pull()
    assert (steps(there), there.save("next").number) == (["a"], 4)


def test_a_pull_keeps_what_a_new_save_needs(here, there, shared):
    here.prune(1)
    here.push()
    there.save("d", meta={"gitstate.needs": [1]})
    there.pull()
    assert live(there) == ["a", "c", "d"]


@pytest.mark.folder
def test_a_clone_follows_a_prune_past_all_that_it_has(here, there, remote):
    save(here, "a", "b")
    here.push(remote)
    clone(remote, there)
    save(here, "c", "d")
    here.prune(1)
    here.push()
    there.pull()
    assert_same(here, there)


def test_a_remote_that_was_never_seen_is_not_pruned_by_a_push(here, remote, shared):
    fork = here.fork(None, "fork")
    fork.prune(1)
    with pytest.raises(ConflictError, match="never saw"):
        fork.push(remote)
    assert fork.pull(remote).received == 0
    assert fork.push().dropped == 2


@pytest.mark.parametrize("saved_since", [(), ("x", "y", "z")])
def test_a_remote_put_back_from_a_backup_takes_nothing_away(
    here, there, remote, shared, saved_since
):
    shutil.copytree(remote, remote.with_name("backup"))
    save(here, "d", "e")
    here.push()
    shutil.rmtree(remote)
    remote.with_name("backup").rename(remote)
    save(there, *saved_since)
    there.push()
    assert here.pull().dropped == 0
    assert steps(here) == ["a", "b", "c", "d", "e", *saved_since]


def test_an_emptied_remote_is_filled_again(here, remote, shared):
    shutil.rmtree(remote)
    bare(remote)
    assert here.push().sent == 3
    assert refs_of(remote) == refs_of(here.path)


@pytest.mark.parametrize("then_purges", [False, True])
@pytest.mark.folder
def test_checkpoints_lost_to_damage_come_back_and_are_not_dropped_from_the_remote(
    here, remote, then_purges
):
    save(here, "a", "b")
    here.gc()
    here.save("c", {"only": "here"})
    here.push(remote)
    blob = git(here.path, "rev-parse", "main:memory.json")
    (here.path / "objects" / blob[:2] / blob[2:]).write_bytes(b"rot")
    journal = here.path / "gitstate" / "journal"
    journal.write_bytes(journal.read_bytes().replace(b'"only"', b'"rot!"'))
    here = Store(here.store.address).agent(here.name)
    here.verify(fix=True)
    assert live(here) == ["a", "b"]
    if then_purges:
        here.save("d")
        assert here.purge("some-secret").damaged_files
    with pytest.raises(ConflictError):
        here.push()
    here.pull()
    (lost,) = [found for found in here.log(all=True) if found.step == "c"]
    assert here.load(lost.commit).memory == {"only": "here"}
    assert here.head.step == ("d" if then_purges else "c")
    assert_sound(here)


@pytest.mark.folder
def test_a_lost_record_of_the_remote_costs_nothing(here, there, shared):
    for agent in (here, there):
        (record,) = agent.path.glob("gitstate/seen-*")
        record.write_bytes(record.read_bytes()[:-1])
    save(here, "d")
    assert here.push().sent == there.pull().received == 1
    assert_same(here, there)


def test_tags_are_bounded_and_a_users_refs_are_left_alone(here, there, remote, monkeypatch):
    monkeypatch.setattr(pushing, "_MAX_TAGS", 3)
    save(here, "s1", "s2")
    here.push(remote)
    git(remote, "tag", "release", "main")
    git(remote, "branch", "notes", "main")
    save(here, "s1", "s3", "s4", "s5")
    here.push()
    assert git(remote, "tag").split() == ["release", "s1", "s2", "s5"]
    assert git(remote, "rev-parse", "s1") == here.checkpoint("s1").commit
    here.prune(2)
    here.push()
    assert git(remote, "tag").split() == ["release", "s4", "s5"]
    assert git(remote, "branch", "--format=%(refname:short)").split() == ["main", "notes"]
    there.pull(remote)
    assert refs_of(there.path) == refs_of(here.path)


def test_of_two_racing_pushers_exactly_one_wins(here, there, remote, shared):
    def push(agent):
        try:
            return agent.push()
        except ConflictError:
            return None

    save(here, "ours")
    save(there, "theirs")
    with ThreadPoolExecutor() as pool:
        (winner,) = filter(None, pool.map(push, (here, there)))
    assert git(remote, "rev-parse", "main") == winner.head.commit
    assert git(remote, "tag").split() == ["a", "b", "c", winner.head.step]


@pytest.mark.parametrize(
    "change", [lambda a: a.prune(1), lambda a: a.restore(1), lambda a: a.save("x")]
)
def test_a_push_that_lands_between_the_look_and_the_write_wins(
    here, there, remote, shared, monkeypatch, change
):
    def overtaken(*arguments):
        monkeypatch.undo()
        there.push()
        return Remote.push(*arguments)

    change(here)
    save(there, "first")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Remote, "push", overtaken)
        with pytest.raises(ConflictError):
            here.push()
    assert refs_of(remote) == refs_of(there.path)


def test_a_whole_store_travels_in_one_repository(here, there, remote):
    names = ["researcher", "Researcher", "a/b", "a", "main", "/home/me/" + "deep/" * 30 + "s.jsonl"]
    for name in names:
        save(here.store.agent(name), "one", name)
    here.restore("one")
    assert [report.sent for report in here.store.push(remote)] == [2] * 6
    assert [report.agent for report in there.store.pull(remote)] == sorted(names)
    for name in names:
        assert_same(here.store.agent(name), there.store.agent(name))
    fsck(remote)

    save(there, "alone")
    save(there.store.agent("new"), "first")
    there.push()
    there.store.agent("new").push()
    save(here, "rival")
    save(here.store.agent("a"), "held back")
    before = refs_of(remote)
    with pytest.raises(ConflictError, match="'researcher'"):
        here.store.push()
    assert refs_of(remote) == before
    assert [r.agent for r in here.store.pull() if r.changed] == ["new", "researcher"]
    assert [r.agent for r in here.store.push() if r.changed] == ["a", "researcher"]


def test_an_agent_in_a_store_may_be_pulled_from_but_not_pushed_to(here, there):
    save(here, "a")
    there.pull(here.path)
    assert_same(here, there)
    with pytest.raises(InvalidInputError, match="Pull from that side"):
        there.push()


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_work_on_three_machines_converges_on_what_no_one_pruned(tmp_path, remote, seed):
    chance, saved, pruned = random.Random(seed), set(), set()
    agents = [Store(tmp_path / str(place), durable=False).agent("agent") for place in range(3)]

    def sync(agent):
        agent.pull(remote, missing_ok=True)
        agent.push(remote)

    for turn in range(30):
        agent, action = chance.choice(agents), chance.random()
        if action < 0.45 or not agent.head:
            saved.add(agent.save(f"s{turn}", {"step": f"s{turn}"}).step)
        elif action < 0.55:
            agent.restore(chance.choice(list(agent.log(all=True))).commit)
        elif action < 0.67:
            before = set(steps(agent))
            agent.prune(chance.randint(1, 4), abandoned=chance.random() < 0.3)
            pruned |= before - set(steps(agent))
        elif action < 0.75:
            agent.pull(remote, missing_ok=True)
        else:
            sync(agent)
    for agent in agents * 3:
        sync(agent)
    for agent in agents[1:]:
        assert_same(agents[0], agent)
    assert saved - pruned <= set(steps(agents[0]))
    assert len(steps(agents[0])) == len(set(steps(agents[0])))
    for checkpoint in agents[0].log(all=True):
        assert agents[0].load(checkpoint.commit).memory == {"step": checkpoint.step}


@pytest.mark.parametrize("whole_store", [False, True])
@pytest.mark.parametrize("pushes_between", [False, True])
def test_a_pruned_rival_line_does_not_come_back(here, there, remote, whole_store, pushes_between):
    save(here, "a")
    (here.store if whole_store else here).push(remote)
    there.pull(remote)
    save(here, "ours", "more")
    save(there, "theirs")
    there.push()
    here.pull()
    if pushes_between:
        here.push()
    here.prune(abandoned=True)
    here.push()
    here.prune(2)
    here.push()
    assert there.pull().dropped == 2
    assert not there.push().changed
    assert steps(there) == ["more", "ours"]
    fsck(remote)


@pytest.mark.folder
def test_a_clone_that_saves_and_prunes_before_its_first_transfer_can_push(here, there, remote):
    save(here, "a", "b")
    here.push(remote)
    clone(remote, there)
    save(there, "c")
    there.prune(1)
    assert there.push().dropped == here.pull().dropped == 2
    assert steps(here) == ["c"]


def test_a_store_is_not_pushed_beside_one_agent_but_may_be_beside_a_readme(here, remote, shared):
    before = refs_of(remote)
    with pytest.raises(InvalidInputError, match="holds one agent"):
        here.store.push(remote)
    assert refs_of(remote) == before
    author = ("-c", "user.name=host", "-c", "user.email=host@localhost")
    readme = git(remote, *author, "commit-tree", "-m", "README", "main^{tree}")
    git(remote, "update-ref", "refs/heads/main", readme)
    assert [report.sent for report in here.store.push(remote)] == [3]


def test_an_empty_remote_that_was_pulled_as_a_store_is_pushed_to_as_one(here, there, remote):
    here.store.path.mkdir(0o700, parents=True)
    assert here.store.pull(remote, missing_ok=True) == []
    for agent in (here, here.store.agent("second")):
        save(agent, "a")
        agent.push()
    assert [report.agent for report in there.store.pull(remote)] == ["researcher", "second"]


def test_a_pull_of_a_prune_spares_what_a_work_tree_holds(here, there, shared):
    git(there.path, "worktree", "add", "--detach", "tree", "a")
    git(there.path / "worktrees/tree", "--work-tree", "tree", "checkout", "--detach", "c")
    here.prune(keep_last=1)
    here.push()
    there.pull()
    assert steps(there) == ["c"]
    fsck(there.path)
