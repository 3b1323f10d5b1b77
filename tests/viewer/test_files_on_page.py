"""The Changes tab shows what a step did to the working folder."""

import json

import pytest

from gitstate.viewer import files
from gitstate.viewer.run import read_run
from tests.viewer.test_page import HOSTILE
from tests.workdir.support import write


@pytest.fixture
def agent(store):
    return store.agent("coder", workdir="work")


def test_files_have_line_diffs_and_stay_text(agent, view):
    write("work", {"a.html": b"same\nold\n", "img": b"\0", "moved": b"m"})
    agent.save("one", {"n": 1})
    write("work", {"a.html": b"same\n" + HOSTILE.replace("\n", " ").encode() + b"\n"})
    write("work", {"img": b"\0\0", "moved": None, "src/moved": b"m"})
    agent.save("two", {"n": 2})
    agent.save("three")
    page = view(agent, "step=2&tab=changes")
    assert page.inner_text("#view > .hint") == "From @1 to @2: 4 changes."
    assert page.inner_text("#step-1 .gist").startswith("3 files, ")
    paths = page.locator("#view .files header code").all_inner_texts()
    assert paths == ["files:a.html", "files:img", "files:src/moved"]
    assert page.locator("#view .files .line.old").all_inner_texts() == ["old"]
    assert "</script><script>" in page.inner_text("#view .files .line.new")
    shown = page.inner_text("#view .files")
    assert "binary" in shown and "renamed from files:moved" in shown
    page = view(agent, "step=3&from=1&tab=changes")
    assert page.locator("#view .files .hint").all_inner_texts() == ["@2 two changed 3 files."]


def test_the_page_is_bounded_and_keeps_the_newest_lines(agent, monkeypatch):
    monkeypatch.setattr(files, "MAX_PAGE_BYTES", 20_000)
    for number in range(8):
        write("work", {f"f{n}": b"line of %d\n" % number * 400 for n in range(60)})
        agent.save("edit")
    steps = [step["files"] for step in read_run(agent, False, lambda detail: None)["steps"]]
    assert len(json.dumps(steps)) < 30_000
    assert [step["count"] for step in steps] == [60] * 8
    assert steps[-1]["cards"][0]["rows"][0] == ("old", "line of 6")
    assert steps[0]["cards"] == []
