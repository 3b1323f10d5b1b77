"""The parts of the public API that exist for integrations. Side logs have their own file."""

import pytest

from gitstate import ConflictError, InvalidInputError, PrunedError, Store, in_thread


@pytest.mark.parametrize("length", [0, 3, 3000])
@pytest.mark.parametrize("last", [0, 2, 700, 10**30])
def test_the_end_of_a_list(agent, length, last):
    items = [{"n": n, "text": "x" * 100} for n in range(length)]
    agent.save("step", {"items": items})
    assert agent.get("items", last=last) == items[max(0, length - last) :]


def test_the_end_of_anything_else_is_refused(agent):
    agent.save("step", {"text": "abc", "items": [1]})
    with pytest.raises(InvalidInputError, match="memory.text is not a list"):
        agent.get("text", last=1)
    with pytest.raises(InvalidInputError, match="last is -1"):
        agent.get("items", last=-1)


def test_agents_by_prefix(store):
    for name in ("chat/b", "chat/a", "chatter", "other/chat/c"):
        store.agent(name).save("step")
    assert store.agents("chat/") == ["chat/a", "chat/b"]


def test_a_forced_prune_takes_what_others_need(agent):
    agent.save("base", 1)
    agent.save("other", 2)
    agent.save("delta", 3, meta={"gitstate.needs": [1]})
    assert agent.prune(drop=[1, 2]).dropped == (2,)
    with pytest.raises(PrunedError):
        agent.prune(drop=[1, 2])
    assert agent.prune(drop=[1, 2, 3], keep=1, force=True).dropped == ()
    assert agent.prune(drop=[1, 2, 3], force=True).dropped == (1,)
    assert agent.load().memory == 3


def test_retry_repeats_an_attempt_that_lost_a_race(agent):
    agent.save("start", 0)
    rival, seen = agent.store.agent(agent.name), []

    def increment():
        state = agent.load()
        seen.append(state.memory)
        if len(seen) == 1:
            rival.save("rival", 10)
        return agent.save("increment", state.memory + 1, expect=state.checkpoint)

    assert agent.retry(increment).number == 3
    assert (seen, agent.load().memory) == ([0, 10], 11)


def test_retry_gives_up_at_the_lock_timeout(agent):
    agent.save("start", 0)
    agent.store.lock_timeout = 0.01
    with pytest.raises(ConflictError):
        agent.retry(lambda: agent.save("late", 1, expect=0))


def test_an_event_can_be_the_first_thing_in_a_store(tmp_path):
    store = Store(tmp_path / "new")
    store.record_event("timeout", "the tool took too long", "chat", 3, tool="search")
    [event] = store.events()
    assert (event.kind, event.cause) == ("timeout", "the tool took too long")
    assert (event.agent, event.checkpoint, event.details) == ("chat", 3, {"tool": "search"})


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.store.agents(None), "prefix is None"),
        (lambda agent: agent.get("items", last=True), "last is True"),
        (lambda agent: agent.prune(1, force=True), "only to `drop`"),
        (lambda agent: agent.retry(None), "retry takes a plain function"),
        (lambda agent: agent.retry(coroutine), "retry takes a plain function"),
        (lambda agent: in_thread(coroutine), "in_thread takes a plain function"),
        (lambda agent: agent.side_log("tasks").replace({"a": 1}), "list of records, not dict"),
        (lambda agent: agent.store.record_event(None, "why"), "kind must be some text"),
        (lambda agent: agent.store.record_event("x", "why", agent), "agent is a name"),
        (lambda agent: agent.store.record_event("x", "why", "a", agent.head), "Give its number"),
        (lambda agent: agent.store.record_event("x", "why", pairs={(1, 2): 3}), "as JSON data"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(agent, call, message):
    agent.save("first", {"items": [1]})
    agent.save("second")
    with pytest.raises(InvalidInputError, match=message):
        call(agent)
    assert (len(list(agent.log())), list(agent.store.events())) == (2, [])


def test_an_events_detail_may_be_called_store(store):
    store.record_event("moved", "the disk was full", store="elsewhere")
    assert [event.details for event in store.events()] == [{"store": "elsewhere"}]
