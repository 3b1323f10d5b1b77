"""Headless Chromium, and how to read the page as a person would see it."""

import json
import shutil

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)

# `read` gets the view with everything unfolded, and a function that gives an element's text.
_AT_EACH = """async (addresses) => {
  const view = document.getElementById("view");
  const unescape = (code) => String.fromCodePoint(parseInt(code.replace(/[^\\da-f]/g, ""), 16));
  const text = (element) => [...element.childNodes].map((node) =>
    node.classList?.contains("escape") ? unescape(node.textContent) : node.textContent
  ).join("");
  const results = [];
  for (const address of addresses) {
    history.replaceState(null, "", `#${address}`);
    dispatchEvent(new HashChangeEvent("hashchange"));
    const folded = '[aria-expanded="false"], .more, .page:not([hidden])';
    while (view.querySelector(folded)) view.querySelectorAll(folded).forEach((e) => e.click());
    results.push((READ)(view, text));
  }
  return JSON.stringify(results);
}"""


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS.split())


def read_at(page, addresses, read):
    """What the JavaScript function `read` makes of the view at each address."""
    return json.loads(page.evaluate(_AT_EACH.replace("READ", read), list(addresses)))
