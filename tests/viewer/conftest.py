import os

import pytest

from gitstate.viewer import build_page
from tests.viewer.browser import CHROMIUM, launch


# Not for the session: Playwright keeps an event loop running, which other tests would trip over.
@pytest.fixture(scope="package")
def browser():
    if CHROMIUM is None:
        if os.environ.get("CI"):
            pytest.fail("CI must have Chromium on PATH")
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = launch(playwright)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def tab(browser):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    return page


@pytest.fixture
def view(tab, tmp_path):
    """Opens an agent's page. Any error, refusal by the policy or request fails the test."""
    problems, opened = [], []
    listeners = {
        "pageerror": lambda error: problems.append(error.stack),
        "console": lambda message: problems.append(message.text),
        "dialog": lambda dialog: (problems.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.url in opened or problems.append(request.url),
    }

    def open_page(agent, address="", **options):
        file = tmp_path / f"run-{len(opened)}.html"
        file.write_text(build_page(agent, **options), encoding="utf-8")
        opened.append(file.as_uri())
        tab.set_viewport_size({"width": 1280, "height": 800})
        tab.goto(f"{file.as_uri()}#{address}")
        tab.wait_for_selector("#step h2")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    open_page.problems = problems
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


@pytest.fixture
def store(store):
    store.durable = False
    return store
