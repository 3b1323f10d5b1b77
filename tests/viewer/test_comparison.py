from tests.history.test_compare import A, save, turn
from tests.support import invoke

MARKUP = "</p><script>alert(1)</script><img src=x>&amp; 2**3"


def test_runs_side_by_side(store, tab, view, tmp_path):
    name, file = "<b>" + "long" * 30, tmp_path / "runs.html"
    save(store, "good", turn(A, result=MARKUP), turn(("pay", {"to": "acct-1", "sum": 5})))
    other = turn(("pay", {"to": "acct\u200b-1", "sum": 5}))
    save(store, name, turn(A, result="x" * 5000), other, turn((MARKUP, "\ud800")))
    assert invoke("--dir", store.address, "compare", "good", name, "-o", file).exit_code == 0

    tab.set_viewport_size({"width": 320, "height": 600})
    tab.goto("about:blank")  # The page before may have left its policy.
    tab.set_content(file.read_text("ascii"))
    assert MARKUP in tab.locator(".line:visible").first.inner_text()
    assert tab.locator(".changed").all_inner_texts() == ['to "acct-1"', 'to "acct\\u200b-1"']
    good, bad = (call.bounding_box() for call in tab.locator(".first").all())
    assert good["x"] + good["width"] < bad["x"]
    assert tab.locator(".shared .call:visible").count() == 0
    tab.get_by_text("1 call agrees").click()
    assert tab.locator(".shared .call:visible").count() == 2
    assert tab.evaluate("document.documentElement.scrollWidth") <= 320

    background = "getComputedStyle(document.documentElement).backgroundColor"
    tab.emulate_media(color_scheme="dark")
    dark = tab.evaluate(background)
    tab.emulate_media(color_scheme="light")
    assert dark != tab.evaluate(background)
