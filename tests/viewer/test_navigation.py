"""The address, the keyboard, the side panel, a phone and a notebook."""

import html
import json

import pytest

from gitstate import SessionManager
from tests.viewer.test_conversations import asks, call, result, said
from tests.viewer.test_page import answers, selected

IS_IN_SIGHT = """(element) => {
  const { left, top, height } = element.getClientRects()[0];
  return element.contains(document.elementFromPoint(left + 4, top + Math.min(height / 2, 8)));
}"""


def is_in_sight(page, selector):
    return page.locator(selector).evaluate(IS_IN_SIGHT)


def has_focus(page, selector):
    return page.evaluate("(selector) => document.activeElement.matches(selector)", selector)


@pytest.fixture
def run(agent):
    for number in range(1, 13):
        agent.append("turn", {"messages": [said("user", f"Turn {number}\n" + "line\n" * 40)]})
    return agent


def test_back_returns_to_a_linked_comparison_and_a_run_of_keys_is_one_entry(run, view):
    page = view(run, "step=3&tab=changes&from=1")
    page.click("#step-4")
    for key in "jjj":
        page.keyboard.press(key)
    for to in (5, 3):
        page.go_back()
        page.wait_for_selector(f"#view .hint:has-text('From @1 to @{to}:')")
    page.go_forward()
    page.wait_for_selector("#view .hint:has-text('From @1 to @5:')")


def test_link_copies_the_step_at_once_even_without_a_clipboard(run, view):
    page = view(run, "step=3")
    link = page.evaluate("""async () => {
      Object.defineProperty(navigator, "clipboard", { value: undefined });
      for (const key of "jj") document.body.dispatchEvent(
        new KeyboardEvent("keydown", { key, bubbles: true }));
      document.querySelector('[title^="Copy a link"]').click();
      return document.activeElement.value;
    }""")
    assert link.endswith(".html#step=5&tab=conversation")


def test_a_link_to_a_step_that_is_gone_says_so(run, view):
    run.prune(keep_last=3)
    page = view(run, "step=2&from=1")
    notice = page.inner_text("#notice")
    assert "no step @2" in notice and "no step @1" in notice and selected(page) == "@12"
    page.keyboard.press("k")
    assert page.inner_text("#notice") == ""


def test_a_number_typed_slowly_is_reached_and_a_miss_goes_nowhere(run, view):
    page = view(run, "step=5")
    page.keyboard.press("/")
    for key, number in [("@", 5), ("1", 1), ("2", 12), ("9", 5)]:
        page.keyboard.type(key)
        page.wait_for_selector(f"#step h2 .number:text-is('@{number}')")
    assert "no step @129" in page.inner_text("#notice") and has_focus(page, "#search")


def test_escape_closes_one_thing_and_the_focus_follows(run, view):
    page = view(run, "step=2&tab=changes&from=1")
    page.press("#view .more", "Enter")
    assert has_focus(page, "#view .value")
    page.press("#view .path", "Enter")
    assert has_focus(page, "#finder")
    page.keyboard.press("?")
    page.keyboard.press("Escape")
    assert page.is_hidden("#keys") and page.is_visible("#finder")
    page.keyboard.press("Escape")
    assert page.is_hidden("#finder") and has_focus(page, "#view .path")
    assert page.inner_text("#view .hint").startswith("From @1 to @2")


@pytest.mark.parametrize("tab_name", ["conversation", "state"])
@pytest.mark.folder
def test_a_hit_in_a_session_file_leads_to_its_words(store, view, tmp_path, tab_name):
    texts = [f"Turn {number}" for number in range(120)]
    texts[50] = "filler\n" * 200 + 'She said "café" twice'
    rows = [{"uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None} for n in range(120)]
    for row, text in zip(rows, texts, strict=True):
        row |= {"sessionId": "s", "type": "user", "message": said("user", text)}
    session = SessionManager(tmp_path / "session.jsonl", store)
    session.path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    session.snapshot()
    page = view(session.agent, f"tab={tab_name}")
    page.fill("#search", 'said "café"')
    assert answers(page) == [("@1", "entered")] and page.inner_text(".where") == "line 51"
    page.click(".answer")
    assert page.inner_text(".message mark") == 'said "café"' and is_in_sight(page, ".message mark")


def test_a_hit_outside_the_messages_opens_the_state(run, view):
    run.append("note", set={"note": "a needle"})
    page = view(run)
    page.fill("#search", "needle")
    page.click(".answer")
    assert page.inner_text(".revealed mark") == "needle"


def test_a_second_fault_is_the_one_shown_and_marked(agent, view):
    turns = [said(role, f"Turn {n}") for n in range(30) for role in ("user", "assistant")]
    late = [asks(call("old", "Oslo")), said("user", "Well?")]
    agent.save("one", {"messages": [*turns, *late]})
    agent.save("two", {"messages": [turns[0], result("new", "stray"), *turns[1:], *late]})
    page = view(agent)
    assert page.locator(".finding .badge + code").all_inner_texts() == ["orphan-result"]
    assert page.locator(".finding").count() == 2 and is_in_sight(page, ".new-fault")


def test_a_history_has_abandoned_lines_and_shows_the_part_that_changed(agent, view):
    def save(rule, limit):
        prompt = "Be kind. " * 400 + rule + " Be brief." * 400
        agent.save("edit", {"config": dict.fromkeys("abcdefghij", 0) | {"p": prompt, "n": limit}})

    save("Never call.", 1)
    save("Never call.", 2)
    agent.restore(1)
    save("Do call.", 1)
    page = view(agent, "tab=state")
    page.get_by_title("History of memory.config", exact=True).click()
    assert answers(page) == [("@1", "added"), ("@2", "changed"), ("@3", "changed")]
    assert page.inner_text("#finder .hint") == "3 steps, 1 on abandoned lines"
    assert page.locator(".answer .where").all_inner_texts() == ["n changed", "p changed"]
    assert page.locator(".answer mark").all_inner_texts() == ["Never", "Do"]


@pytest.mark.parametrize(("width", "height"), [(320, 568), (568, 320), (844, 390)])
def test_a_phone_gives_most_of_its_height_to_the_messages(run, view, width, height):
    meta = {f"measure_{n}": n for n in range(9)}
    run.append("SummarizationMiddleware.before_model", {"messages": [result("x", "")]}, meta=meta)
    page = view(run)
    page.set_viewport_size({"width": width, "height": height})
    assert page.locator("#view").bounding_box()["height"] > height / 2
    assert page.evaluate("document.documentElement.scrollWidth") == width
    for name in ("#step h2 .name", '.row[aria-selected="true"] .name'):
        assert page.inner_text(f"{name} > :last-child") == ".before_model"
    assert is_in_sight(page, "#step h2 .name > :last-child")
    page.click("#details")
    assert page.is_visible("#plots") and page.is_visible("#step .facts")


def test_a_notebook_shows_the_page_in_a_frame_that_cannot_reach_it(run, view, tmp_path):
    formatters = pytest.importorskip("IPython.core.formatters")
    page, shown = view(run), formatters.DisplayFormatter().format(run.view())[0]
    assert len(shown["text/plain"]) < 80 and run.view().isascii()
    assert html.escape(run.view()) in shown["text/html"]
    page.goto("about:blank")
    page.set_content(f"<input autofocus>{shown['text/html']}")
    entries, frame = page.evaluate("history.length"), page.frame_locator("iframe")
    frame.locator("#step h2").wait_for()
    assert has_focus(page, "input")
    frame.locator("#step-9").click()
    frame.locator("#theme").click()
    assert frame.locator("#step h2 .number").inner_text() == "@10"
    assert page.evaluate("history.length") == entries
    reach = "() => { try { return parent.document.title } catch (error) { return error.name } }"
    assert page.frames[1].evaluate(reach) == "SecurityError"
