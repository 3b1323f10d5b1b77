"""Stored text is shown whole, in its own direction, and with nothing hidden."""

from tests.viewer.browser import read_at
from tests.viewer.test_conversations import addresses, asks, call, result, said

# Whether the first word of each element stands to the right of its last.
READ_DIRECTIONS = """(view) => [...view.querySelectorAll(".prose, .result pre")].map((element) => {
  const text = [...element.childNodes].find((node) => node.length);
  const left = (at) => {
    const range = new Range();
    range.setStart(text, at);
    range.setEnd(text, at + 1);
    return range.getBoundingClientRect().left;
  };
  return left(0) > left(text.length - 1);
})"""


def test_a_message_keeps_every_character(agent, view):
    text = "  2**3 + 4**5, **bold** and `code`"
    agent.append("turn", {"messages": [said("user", text)]})
    page = view(agent)
    assert page.text_content(".prose") == text and page.text_content(".gist") == text.strip()
    assert page.locator(".prose strong").all_inner_texts() == ["**bold**"]


def test_each_text_runs_in_its_own_direction(agent, view):
    texts = ["שלום API עולם", "مرحبا API بالعالم", "API של החנות לא עובד", "Say שלום to them"]
    messages = [*(said("user", text) for text in texts), asks(call("a", "")), result("a", texts[0])]
    agent.save("turn", {"messages": messages})
    assert read_at(view(agent), ["step=1"], READ_DIRECTIONS) == [[True, True, True, False, True]]


def test_no_change_is_invisible(agent, view):
    ends = {"\u200b": r"\u200b", "\U000e0041": r"\u{e0041}", "\ufeff": r"\ufeff"}
    ends |= {"\n": r"\n", "\xa0": r"\u00a0", " ": r"\u0020"}
    for end in ("", *ends):
        agent.save("edit", {"id": f"acct-1{end}"}, parent=1 if end else None)
    read = '(view) => [...view.querySelectorAll(".escape")].map((e) => e.textContent)'
    page = view(agent)
    assert read_at(page, addresses(agent)[1:], read) == [[shown] for shown in ends.values()]
    page.click("#view .path")
    page.wait_for_selector(".answer")
    assert page.locator(".answer .escape").all_inner_texts() == list(ends.values())


def test_joiners_that_do_visible_work_are_left_alone(agent, view):
    text = "👩\u200d💻 ❤\ufe0f می\u200cروم"
    agent.save("turn", {"messages": [said("user", f"{text} a\u200db")]})
    assert view(agent).text_content(".prose") == rf"{text} a\u200db"
