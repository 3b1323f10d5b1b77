"""An event changes its session, its user and its app, or none of them."""

import asyncio
import os
import signal
from functools import partial, wraps
from itertools import count

import pytest

pytest.importorskip("google.adk")

from google.adk.errors import StaleSessionError
from google.adk.events import Event

from gitstate import Agent, SaveRefusedError, SideLog, Store
from gitstate.integrations._adk_scopes import Scope
from gitstate.integrations.adk import GitSessionService
from tests.integrations.killing import die, is_killed, start, wait
from tests.support import invoke, needs_signals

pytestmark = needs_signals

WRITES = [(Agent, name) for name in ("save", "append", "update")]
WRITES += [(SideLog, name) for name in ("replace", "clear")]


class Shop:
    """Ann's session `own` writes. Her session `other` and Bob's look on."""

    def __init__(self, store, app="shop"):
        self.service, self.app = GitSessionService(store), app

    def call(self, method, user, id, **options):
        ids = {"app_name": self.app, "user_id": user, "session_id": id}
        return asyncio.run(getattr(self.service, method)(**ids, **options))

    def open(self):
        for user, id in (("ann", "own"), ("ann", "other"), ("bob", "other")):
            self.call("create_session", user, id)
        return self

    def state(self, user, id):
        session = self.call("get_session", user, id)
        return session.state if session else {}

    def append(self, state, session=None):
        session = session or self.call("get_session", "ann", "own")
        asyncio.run(self.service.append_event(session, Event(state=state)))


def everywhere(n):
    return {"n": n, "user:n": n, "app:n": n}


def interrupted(writes, interrupt, action):
    made = count(1)
    for owner, name in WRITES:

        @wraps(original := getattr(owner, name))
        def write(*arguments, original=original, **options):
            result = original(*arguments, **options)
            if next(made) == writes:
                interrupt()
            return result

        setattr(owner, name, write)
    action()


def killed_after(writes, action):
    """Runs the action in a process that dies after that many writes. False if it makes fewer."""
    return is_killed(partial(interrupted, writes, die, action))


@pytest.mark.parametrize("first_reader", range(3))
def test_a_kill_after_any_write_leaves_all_or_nothing(store, first_reader):
    shop, n, kept = Shop(store).open(), 0, []
    shop.append(everywhere(0))
    readers = [("bob", "other", {"app:n"}), ("ann", "other", {"app:n", "user:n"})]
    readers = [*readers, ("ann", "own", {"app:n", "user:n", "n"})] * 2
    for writes in count(1):
        if not killed_after(writes, partial(shop.append, everywhere(writes))):
            break
        # The reader that finds the remains may be killed too.
        killed_after(1, partial(shop.state, *readers[first_reader][:2]))
        kept.append(store.agent("adk/shop/ann/own").get("state.n") == writes)
        n = writes if kept[-1] else n
        for user, id, keys in readers[first_reader:][:3]:
            assert shop.state(user, id) == dict.fromkeys(keys, n)
    assert kept == [False, False, True, True, True, True, True]
    for name in ("adk/shop", "adk/shop/ann"):  # Nothing was applied twice.
        assert len(list(store.agent(name).log())) == 7


def test_a_purge_reaches_the_note_of_a_users_first_write(store, address):
    shop = Shop(store).open()
    assert killed_after(2, partial(shop.append, {"user:pin": "correct-horse"}))
    assert not store.agent("adk/shop/ann").head
    invoke("--dir", address, "purge", "--all", "--yes", input="correct-horse")
    assert shop.state("ann", "other")["user:pin"].startswith("PURGED-")


def test_a_kill_while_a_session_is_created_leaves_all_or_nothing(store):
    shop, seen = Shop(store).open(), []
    for n in range(1, 7):
        create = partial(shop.call, "create_session", "ann", f"new{n}", state=everywhere(n))
        assert killed_after(n, create)
        seen.append((shop.state("ann", "other"), shop.state("ann", f"new{n}")))
    whole = [({"user:n": n, "app:n": n}, everywhere(n)) for n in range(3, 7)]
    assert seen == [({}, {}), ({}, {}), *whole]


@pytest.mark.parametrize("cache", ["own", "shared"])
def test_a_writer_that_freezes_and_loses_its_leases_saves_its_event_once(database, cache):
    shop, frozen = Shop(Store(database, cache="shared")).open(), Shop(Store(database, cache=cache))
    freeze = partial(signal.raise_signal, signal.SIGSTOP)
    for n in range(1, 7):
        write = partial(interrupted, n, freeze, partial(frozen.append, everywhere(n)))
        pid = start(write, is_doomed=True)
        os.waitpid(pid, os.WUNTRACED)
        try:
            shop.append({"app:n": -n}, shop.call("get_session", "ann", "other"))
        finally:
            os.kill(pid, signal.SIGCONT)
        assert not wait(pid)
        # Its third write is the session's, and so decides which of the two events came first.
        assert shop.state("ann", "own") == everywhere(n) | {"app:n": n if n < 3 else -n}
    assert len(list(shop.service.store.agent("adk/shop/ann").log())) == 6


def test_later_changes_neither_split_an_event_nor_are_undone_by_it(store):
    shop = Shop(store).open()
    live = shop.call("get_session", "bob", "other")
    assert killed_after(3, partial(shop.append, everywhere(1) | {"app:m": 1}))
    shop.append({"app:n": 2}, live)
    store.delete("adk/shop/ann/own")
    assert shop.state("ann", "other") == {"user:n": 1, "app:n": 2, "app:m": 1}

    shop.call("create_session", "ann", "own")
    assert killed_after(4, partial(shop.append, everywhere(3)))
    store.agent("adk/shop/ann").restore("HEAD~1")
    store.agent("adk/shop/ann/own").restore("HEAD~1")
    assert shop.state("ann", "own") == {"user:n": 1, "app:n": 3, "app:m": 1}


@pytest.mark.parametrize("refused", ["adk/shop/ann/own", "adk/shop/ann", "adk/shop"])
def test_a_hook_that_refuses_one_checkpoint_neither_splits_the_event_nor_stops_reading(
    store, address, refused
):
    def refuse(save):
        if save.agent == refused:
            raise SaveRefusedError("over budget")

    shop, guarded = Shop(store).open(), Shop(Store(address, pre_save=refuse))
    with pytest.raises(SaveRefusedError):
        guarded.append(everywhere(1))
    expected = {} if refused.endswith("own") else everywhere(1)
    assert guarded.state("ann", "own") == expected
    with pytest.raises(SaveRefusedError):
        guarded.append(everywhere(2))
    assert shop.state("ann", "own") == expected


def test_a_reader_never_has_one_scope_from_before_an_event_and_one_from_after(store, monkeypatch):
    shop, read = Shop(store).open(), Scope.read
    live, pending = shop.call("get_session", "ann", "own"), [everywhere(1)]

    def read_then_write(scope):
        found = read(scope)
        if pending:
            shop.append(pending.pop(), live)
        return found

    monkeypatch.setattr(Scope, "read", read_then_write)
    assert shop.state("ann", "other") == {"user:n": 1, "app:n": 1}


def test_of_racing_processes_only_the_winner_changes_shared_state(store, address):
    def race(who):
        shop, won = Shop(address), 0
        while won < 8:
            session = shop.call("get_session", "ann", "own")
            n = session.state.get("n", 0) + 1
            try:
                shop.append(everywhere(n) | {f"app:{who}-{n}": True}, session)
                won += 1
            except StaleSessionError:
                pass

    shop = Shop(store).open()
    racers = [start(partial(race, who)) for who in "abc"]
    assert list(map(wait, racers)) == [False] * 3
    state = shop.state("ann", "own")
    assert everywhere(24).items() <= state.items() and len(state) == 3 + 24
