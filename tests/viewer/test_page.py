"""Finding one's way through a run, and what stored text must never do."""

import json
import subprocess

import pytest

from gitstate import Store
from gitstate.viewer import build_page
from gitstate.viewer.run import read_run
from tests.support import invoke
from tests.viewer.browser import read_at

HOSTILE = (
    "</script><script>alert(1)</script><!-- script --><img src=http://127.0.0.1:9/a "
    "onerror=alert(2)></style><a href='javascript:alert(3)'>[link](http://127.0.0.1:9/b)</a>"
    "`<b>` ${alert(4)} \\1 \u202e"
)


@pytest.fixture
def run(agent):
    """@4 and @5 are abandoned. The task "dig" is first at index 1, and shifts to 0."""
    tasks = [{"name": name, "owner": "me", "done": False} for name in ("plan", "dig", "sow")]
    memory = {"tasks": tasks, "notes": ["Mind the Frost."], "log": "x" * 300 + " fro"}
    agent.save("start", memory, meta={"tokens": 10, "usage": {"cost": 0.5}, "model": "m"})
    del tasks[0]
    agent.save("shift", memory, meta={"tokens": 30})
    tasks[0]["done"] = True
    agent.save("dig", memory, meta={"tokens": 20})
    agent.save("forget", memory | {"notes": []})
    agent.save("idle")
    agent.restore(3)
    memory["log"] += "st again"
    tasks.insert(0, tasks.pop())
    agent.save("stream", memory)
    del tasks[1]
    agent.save("finish", memory)
    return agent


def selected(page):
    return page.inner_text("#step h2 .number")


def answers(page):
    page.wait_for_selector('#finder[aria-busy="false"]')
    numbers, words = (page.locator(f".answer {part}") for part in (".number", ".op"))
    return list(zip(numbers.all_inner_texts(), words.all_inner_texts(), strict=True))


def test_the_timeline_has_restores_and_abandoned_lines(run, view):
    page = view(run)
    assert page.locator(".row.abandoned .number").all_inner_texts() == ["@4", "@5"]
    assert page.locator(".row").nth(5).inner_text() == "↩ Restored @3, leaving @5"
    assert page.locator(".row .gist").all_inner_texts()[1:5] == [
        *("tasks −1", "tasks", "notes −1", "no change")  # noqa: RUF001
    ]
    page.click(".row.restore")
    assert selected(page) == "@3"


def test_the_restores_of_a_deleted_namesake_are_left_out(run, view):
    run.store.delete(run.name)
    for _ in range(6):
        run.save("anew", {})
    assert view(run).locator(".row.restore").count() == 0


def test_plots_read_out_the_step_and_select_one(run, view):
    page = view(run, "step=2")
    assert page.locator("#plots .label").all_inner_texts() == ["State size", "tokens", "usage.cost"]
    readings = page.locator("#plots .reading").all_inner_texts()
    assert readings[:2] == [f"{run.checkpoint(2).size} B", "30"]
    page.locator(".chart").first.click(position={"x": 2, "y": 10})
    assert selected(page) == "@1"


def test_keys_step_and_compare_and_the_address_follows(run, view):
    page = view(run)
    for key, number in [("g", 1), ("k", 1), ("j", 2), ("ArrowDown", 3), ("G", 7), ("ArrowLeft", 6)]:
        page.keyboard.press(key)
        assert selected(page) == f"@{number}"
    for key in "cgj":
        page.keyboard.press(key)
    page.wait_for_url("**#step=2&tab=changes&from=6")
    page.reload()
    assert page.inner_text("#view .hint").startswith("From @6 to @2")
    page.keyboard.press("Escape")
    assert page.inner_text("#view .hint") == "From @1 to @2: 1 change."


def copied(page, action):
    return page.get_by_role("button", name=action).get_attribute("title").removeprefix("Copy: ")


def test_the_commands_to_copy_act_on_that_store_whatever_the_names(view, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "someone"))
    monkeypatch.setenv("GITSTATE_DIR", str(tmp_path / "other"))
    agent, namesake = (Store(at).agent("-it's $(mine)") for at in (home / "my $(x) 's", None))
    for each in (agent, namesake):
        each.save("count", 1, meta={"store": str(each.store.path.name)})
        each.save("@1", 2)
    page = view(agent, "step=1")
    assert "someone" not in json.dumps(read_run(agent, False, lambda detail: None))
    for action in ("Restore", "Fork"):
        command = copied(page, action).replace("gitstate", 'printf "%s\\n"', 1)
        words = subprocess.check_output(["sh", "-c", command], text=True).splitlines()
        assert invoke(*words).exit_code == 0
        assert invoke(*words[2:]).exit_code == 3  # As where that path holds another store.
    assert agent.load().memory == agent.store.agent("NEW_AGENT").load().memory == 1
    assert namesake.load().memory == 2


def test_the_commands_to_copy_are_quoted_for_powershell_on_windows(store, view):
    agent = store.agent("it's $mine")
    agent.save("one", 1)
    agent.save("two", 2)
    page = view(agent, "step=2")
    page.evaluate("Object.defineProperty(navigator, 'platform', {value: 'Win32'})")
    page.evaluate("location.hash = 'step=1'")
    page.wait_for_selector("#step h2:has-text('one')")
    commit = agent.checkpoint(1).commit[:10]
    assert copied(page, "Restore").endswith(f" restore 'it''s $mine' {commit}")


def test_search_finds_where_text_entered_and_left(run, view):
    page = view(run, "tab=state")
    page.keyboard.press("/")
    page.keyboard.insert_text("frost")
    assert answers(page) == [("@1", "entered"), ("@4", "left"), ("@6", "entered")]
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert selected(page) == "@1"
    assert "Mind the Frost." in page.inner_text(".revealed")


def test_a_click_gives_the_history_of_an_item_as_it_shifts(run, view):
    page = view(run, "step=2&tab=state")
    page.get_by_label("Fold memory.tasks[0]").click()
    page.get_by_title("History of memory.tasks[0].done").click()
    assert answers(page) == [("@1", "added"), ("@3", "changed"), ("@7", "removed")]
    assert page.locator(".answer .excerpt").all_inner_texts() == ["false", "false → true", "true"]


def test_hostile_text_stays_text(store, view):
    agent = store.agent(HOSTILE)
    use = {"type": "tool_use", "id": "a", "name": HOSTILE, "input": {HOSTILE: HOSTILE}}
    image = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1:9/c"}}
    outcome = {"type": "tool_result", "tool_use_id": "a", "content": [HOSTILE, image]}
    messages = [{"role": "assistant", "content": [{"type": "text", "text": HOSTILE}, use]}]
    messages += [{"role": "user", "content": [outcome]}, {"role": HOSTILE, "content": HOSTILE}]
    agent.save(HOSTILE, {"messages": messages, HOSTILE: HOSTILE}, meta={HOSTILE: 1, "m": HOSTILE})
    assert "alert" not in build_page(agent)
    page = view(agent)
    page.fill("#search", "<img")
    assert answers(page) == [("@1", "entered")]
    read = """(view) => [view.innerText.includes("<img src="), view.innerText.includes("\u202e"),
      document.querySelectorAll("a, b, img, iframe").length, document.scripts.length]"""
    tabs = [f"tab={name}" for name in ("conversation", "changes", "state")]
    assert read_at(page, tabs, read) == [[True, False, 0, 2]] * 3


def test_the_policy_refuses_markup_and_requests_even_from_a_script(run, view):
    page = view(run)
    refused = page.evaluate("""() => new Promise((resolve) => {
      const seen = new Set();
      addEventListener("securitypolicyviolation", ({ effectiveDirective }) => {
        if (seen.add(effectiveDirective).size === 2) resolve([...seen].sort());
      });
      try { document.body.innerHTML = "<p>"; } catch {}
      fetch("data:,").catch(() => {});
    })""")
    assert refused == ["connect-src", "require-trusted-types-for"]
    view.problems.clear()


def test_a_narrow_window_needs_no_sideways_scrolling(agent, view):
    word = "w" * 400
    agent.save(word, {"messages": [{"role": "user", "content": word}], word: word}, meta={word: 1})
    page = view(agent)
    page.set_viewport_size({"width": 360, "height": 640})
    read = "(view) => [document.documentElement, view].map((e) => e.scrollWidth - e.clientWidth)"
    tabs = [f"tab={name}" for name in ("conversation", "changes", "state")]
    assert read_at(page, tabs, read) == [[0, 0]] * 3


def test_the_theme_follows_the_system_and_can_be_switched(run, view):
    page = view(run)
    background = "getComputedStyle(document.documentElement).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light
    page.reload()
    assert page.evaluate(background) == light
    page.evaluate("localStorage.clear()")
    page.emulate_media(color_scheme="light")
