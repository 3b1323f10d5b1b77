"""Where a text first entered a run. Threads are in tests/integrations/langgraph/test_reading.py."""

from gitstate.agent import handle_of
from gitstate.history.search import SearchText
from gitstate.history.tracing import Tracer


def first_hit(agent, text):
    tracer = Tracer(SearchText(text))
    hit = handle_of(agent).read(lambda _, view: tracer.first_hit(view.objects, view.head))
    return hit and (hit.commit.step, hit.path, hit.subgraph, hit.stop and hit.stop.text)


def test_the_first_hit_has_its_step_and_its_path(store, tmp_path):
    (work := tmp_path / "work").mkdir()
    agent = store.agent("coder", workdir=work)
    agent.save("ask", {"messages": ["hi", {"content": "pad " * 9000 + "window"}], "by-day": {}})
    (work / "a.py").write_text("rate = 20")
    agent.save("edit", {"messages": [], "by-day": {"monday": 1}}, ["retry"])
    agent.save("fail", meta={"error": "no route"})
    assert first_hit(agent, "window") == ("ask", ("memory", "messages", 1, "content"), (), None)
    assert first_hit(agent, "monday") == ("edit", ("memory", "by-day", "monday"), (), None)
    assert first_hit(agent, "retry") == ("edit", ("decisions", 0), (), None)
    assert first_hit(agent, "rate") == ("edit", ("files", "a.py"), (), None)
    assert first_hit(agent, "route") == ("fail", (), (), "no route")
    assert first_hit(agent, "aisle") is None
