import math

import pytest

from gitstate import SKIP, BisectError, InvalidInputError, NotFoundError
from gitstate.history.predicates import (
    bad_if_contains,
    bad_if_corrupt,
    bad_if_larger,
    bad_if_lost,
    good_if,
)
from tests.support import invoke


def run(agent, memories):
    agent.store.durable = False
    for number, memory in enumerate(memories, 1):
        agent.save(f"step-{number}", memory)
    return agent


@pytest.fixture
def counting(agent):
    return run(agent, ({"n": n} for n in range(1, 34)))


def numbers(found):
    return tuple(side and side.number for side in (found.last_good, found.first_bad))


def test_finds_every_turn_in_few_probes_and_moves_nothing(counting):
    head = counting.head
    for bad in range(2, 34):
        found = counting.bisect(lambda state, bad=bad: state.memory["n"] < bad)
        assert (found.outcome, numbers(found)) == ("found", (bad - 1, bad))
        assert found.probes <= 2 + math.ceil(math.log2(32))
        assert [(c.path, c.old, c.new) for c in found.diff] == [(("memory", "n"), bad - 1, bad)]
    assert counting.head == head


def test_each_end_is_an_answer_of_its_own(counting):
    never, always = counting.bisect(lambda state: True), counting.bisect(lambda state: False)
    assert (never.outcome, numbers(never), never.probes) == ("never-bad", (33, None), 2)
    assert (always.outcome, numbers(always), always.diff) == ("bad-from-start", (None, 1), None)


def test_good_and_bad_bound_what_is_probed(counting):
    seen = []
    found = counting.bisect(
        lambda state: state.memory["n"] < 15,
        good="step-10",
        bad=20,
        on_probe=lambda checkpoint, verdict: seen.append((checkpoint.number, verdict)),
    )
    assert numbers(found) == (14, 15)
    assert seen[:2] == [(10, "good"), (20, "bad")]
    assert len(seen) == found.probes and all(10 <= number <= 20 for number, _ in seen)
    with pytest.raises(InvalidInputError, match="does not come before"):
        counting.bisect(bool, good=20, bad=10)


@pytest.mark.parametrize(
    ("skipped", "outcome", "ends", "reported"),
    [
        (range(10, 22), "found", (24, 25), []),
        (range(22, 27), "inconclusive", (21, 27), list(range(22, 27))),
        ({1, 2, 33}, "found", (24, 25), []),
        (range(34), "inconclusive", (None, None), list(range(1, 34))),
    ],
)
def test_skips(counting, skipped, outcome, ends, reported):
    found = counting.bisect(lambda s: SKIP if s.memory["n"] in skipped else s.memory["n"] < 25)
    assert (found.outcome, numbers(found)) == (outcome, ends)
    assert [checkpoint.number for checkpoint in found.skipped] == reported


def test_scan_finds_the_turns_that_halving_cannot(counting):
    def is_good(state):
        return state.memory["n"] not in (5, 6, 20)

    assert counting.bisect(is_good).outcome == "never-bad"
    found = counting.bisect(is_good, scan=True)
    turns = [(turn.after.number, turn.to) for turn in found.turns]
    assert turns == [(5, "bad"), (7, "good"), (20, "bad"), (21, "good")]
    assert (numbers(found), found.probes) == ((4, 5), 33)


def test_a_majority_outvotes_a_judge_that_is_wrong_at_first(counting):
    asked = set()

    def flaky(state):
        is_first = state.memory["n"] not in asked
        asked.add(state.memory["n"])
        return (state.memory.pop("n") < 9) != is_first

    assert numbers(counting.bisect(flaky, repeat=3)) == (8, 9)
    with pytest.raises(InvalidInputError, match="odd"):
        counting.bisect(flaky, repeat=2)


def test_a_failing_predicate_names_its_checkpoint(counting):
    async def asynchronous(state):
        return True

    with pytest.raises(BisectError, match=r"@33 'step-33'.*ZeroDivisionError") as caught:
        counting.bisect(lambda state: 1 / (state.memory["n"] - 33))
    assert caught.value.checkpoint.number == 33
    with pytest.raises(BisectError, match="async"):
        counting.bisect(asynchronous)
    with pytest.raises(InvalidInputError, match="good_if"):
        counting.bisect("memory.n")


def test_the_agent_may_save_and_prune_meanwhile(counting):
    def judge(state):
        counting.save("later", {"n": 0})
        if state.checkpoint.number == 33:
            counting.prune(drop=2)
        return state.memory["n"] < 25

    assert numbers(counting.bisect(judge)) == (24, 25)


def test_searches_an_abandoned_line(counting):
    counting.restore(5)
    counting.save("again", {"n": 0})
    assert numbers(counting.bisect(lambda state: state.memory["n"] < 25, bad=33)) == (24, 25)


def test_good_if_follows_jmespath(agent):
    run(agent, [{}, {"n": 1, "plan": [1]}, {"n": 0, "plan": [1]}, {"n": -1, "plan": []}, {"n": -2}])
    assert numbers(agent.bisect(good_if("memory.n >= `0`"))) == (3, 4)
    assert numbers(agent.bisect(good_if("length(memory.plan) > `0`"))) == (3, 4)
    assert numbers(agent.bisect(good_if("memory.plan"), good=2)) == (3, 4)
    assert numbers(agent.bisect(good_if("step != 'step-5' && number"))) == (4, 5)
    assert agent.bisect(good_if("memory.n"), good=2, scan=True).outcome == "never-bad"
    with pytest.raises(InvalidInputError, match="backticks"):
        good_if("memory.n >= 0")


def test_text_and_size(agent):
    run(agent, [{}, {}, {"a": ["a window seat"]}, {"b": b"window seat"}, {"c": "x" * 500}])
    assert numbers(agent.bisect(bad_if_contains("window seat"), bad=4)) == (2, 3)
    assert numbers(agent.bisect(bad_if_lost("window seat"))) == (4, 5)
    assert numbers(agent.bisect(bad_if_larger(agent.head.size - 1))) == (4, 5)
    assert agent.bisect(bad_if_larger(agent.head.size)).outcome == "never-bad"
    with pytest.raises(NotFoundError, match="never lost"):
        agent.bisect(bad_if_lost("aisle"))


def test_corrupt_passes_a_pending_call_and_finds_the_trim(agent):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "done"},
        {"role": "assistant", "content": "ok"},
    ]
    histories = [[], messages[:1], messages[:2], messages[:3], messages[2:3], messages[2:]]
    run(agent, [{}, *({"messages": found, "chat": {"log": found}} for found in histories)])
    assert numbers(agent.bisect(bad_if_corrupt(), scan=True)) == (5, 6)
    assert numbers(agent.bisect(bad_if_corrupt("chat.log"))) == (5, 6)


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("n == `0`", "put memory. before it"),
        ("length(plan[?done]) > `0` || memory.n", "no 'plan'"),
        ("memory.seat == window", "single quotes"),
        ("memory.done == true", "no 'true'"),
        ('step != "book"', "single quotes: 'book'"),
        ('memory.messages[?role == "tool"]', "single quotes: 'tool'"),
        ('memory.notes[?contains(@, "hold on")]', "single quotes: 'hold on'"),
    ],
)
def test_a_slip_that_jmespath_reads_as_null_is_refused(expression, advice):
    with pytest.raises(InvalidInputError, match=advice):
        good_if(expression)


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("memory.absent >= `0` && memory.n", SKIP),
        ("!(memory.absent < `0`)", SKIP),
        ("memory.absent >= `0` || memory.n > `5`", SKIP),
        ("memory.absent >= `0` && memory.n > `5`", False),
        ("length(memory.absent) > `0` || memory.n", True),
        ("!memory.absent", True),
        ("!memory.n", False),
        ("!!memory.n", True),
        ("!decisions[0].x && !memory.absent[].x && !memory.absent[?x]", True),
        ('memory."a b"[?!z.w]', True),
        ('memory."a b"[?x == y && x == @."y"] | [0:1] | [0].x == `1`', True),
        ('max_by(memory."a b", &x).y == memory.n && {k: size}.k > `0`', True),
        ("decisions || meta || !commit || !time", False),
    ],
)
def test_only_an_answer_that_hangs_on_a_missing_value_is_skipped(agent, expression, answer):
    agent.save("step", {"n": 1, "a b": [{"x": 1, "y": 1}]})
    assert good_if(expression)(agent.load()) is answer


@pytest.mark.parametrize("judge", [bad_if_contains("x9"), bad_if_lost("x3"), bad_if_larger(60)])
def test_a_scan_for_text_or_size_loads_no_state(agent, judge, monkeypatch):
    run(agent, ([f"x{k}" for k in range(n // 2, n)] for n in range(4, 24)))
    by_loading = agent.bisect(lambda state: judge(state), scan=True)
    monkeypatch.delattr("gitstate.history.bisect.read_state")
    assert by_loading.turns and agent.bisect(judge, scan=True) == by_loading


def test_corrupt_checks_a_conversation_that_is_kept_in_the_decisions(agent):
    asked, orphan = {"role": "user", "content": "go"}, {"role": "tool", "tool_call_id": "c1"}
    for decisions in ([asked], [asked, orphan]):
        agent.save("step", {"messages": [asked]}, decisions=decisions)
    assert numbers(agent.bisect(bad_if_corrupt("decisions"))) == (1, 2)


def test_a_format_that_is_not_recognised_is_not_blamed(agent):
    line = '{"role": "user", "content": "Hello"}\n'
    for content in (line, line * 2, '{"event": "tool"}\n', '{"event": "done"}\n'):
        agent.save("turn", {"content": content})
    found = agent.bisect(bad_if_corrupt())
    assert (found.first_bad, [each.number for each in found.skipped]) == (None, [3, 4])
    said = invoke("--dir", agent.store.address, "bisect", agent.name, "--corrupt")
    assert "@3 turn holds no conversation in a recognised format" in said.stderr
    agent.save("emptied", {"content": ""})
    assert agent.bisect(bad_if_corrupt()).first_bad.step == "emptied"
