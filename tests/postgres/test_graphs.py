"""Replicas of a service share a LangGraph thread."""

import signal

import pytest

from tests.support import gitstate

pytest.importorskip("langgraph")

from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph import graphs
from tests.integrations.langgraph.graphs import THREAD

REPLICA = """
from gitstate.integrations.langgraph import GitSaver
from tests.integrations.langgraph.graphs import THREAD, parallel, say
import time
saver = GitSaver(store)

def slow(state):
    while state["log"][-1] == "die" and store.path.parent.name == "one":
        if ["quick"] in [value for *_, value in saver.get_tuple(THREAD).pending_writes]:
            with store.agent("t").side_log("langgraph").locked():
                os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.005)
    return {"log": ["slow"]}

graph = parallel(saver, quick=lambda state: print("quick ran") or {"log": ["quick"]}, slow=slow)
for line in sys.stdin:
    turn = {"log": line.split()} if line.strip() else None
    print(*graph.invoke(turn, THREAD, durability="sync")["log"])
"""


def test_one_replica_finishes_the_step_in_which_the_other_was_killed(
    start, database, tmp_path, monkeypatch
):
    def turn(replica, text, lines):
        print(text, file=replica.stdin, flush=True)
        return [replica.stdout.readline().strip() for _ in range(lines)]

    one, two, done = start(REPLICA, "one"), start(REPLICA, "two"), "quick slow join"
    assert turn(one, "a", 2) == ["quick ran", f"a {done}"]
    assert turn(two, "b", 2) == ["quick ran", f"a {done} b {done}"]
    assert turn(one, "die", 1) == ["quick ran"] and one.wait(120) == -signal.SIGKILL
    assert turn(two, "", 1) == [f"a {done} b {done} die {done}"]

    monkeypatch.setenv("GITSTATE_CACHE", str(tmp_path / "third"))
    found = gitstate("--dir", database, "bisect", "t", "--contains", "die")
    assert "First bad checkpoint: @10 __start__" in found.stdout, found.stdout + found.stderr
    monkeypatch.setenv("GITSTATE_CACHE", str(tmp_path / "fourth"))
    assert gitstate("--dir", database, "view", "t", "-o", tmp_path / "t.html").returncode == 0
    assert (tmp_path / "t.html").stat().st_size and list((tmp_path / "fourth").glob("*/*.git"))


def test_threads_come_over_from_a_real_postgres_saver(postgres, database):
    module = pytest.importorskip("langgraph.checkpoint.postgres")
    from langgraph.types import Command

    with module.PostgresSaver.from_conn_string(postgres.url()) as theirs:
        theirs.setup()
        graphs.nested(theirs).invoke({"log": []}, THREAD)
        ours = GitSaver(database)
        assert ours.import_threads(theirs) == {"t": len(list(theirs.list(THREAD)))}
        assert ours.import_threads(theirs) == {"t": 0}
        states = [
            [s.values for s in graphs.nested(each).get_state_history(THREAD)]
            for each in (ours, theirs)
        ]
        results = [
            graphs.nested(each).invoke(Command(resume="yes"), THREAD) for each in (ours, theirs)
        ]
    assert states[0] == states[1] and results[0] == results[1] and results[0]["log"][-1] == "z"
