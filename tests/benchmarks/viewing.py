"""The size of the page, the time to build it, and how quickly it answers in a long run."""

import statistics
import tempfile
import time
from pathlib import Path

from gitstate import Store
from gitstate.cli.collector import collector_paused
from gitstate.importing import import_run
from gitstate.viewer import build_page
from tests.benchmarks.measuring import faster, megabytes, relative, row
from tests.support import DATA
from tests.viewer.browser import CHROMIUM, launch

LOAD_SAMPLE = 40

# Milliseconds from an action until the page is laid out again.
MEASURE = """async (count) => {
  const timed = (act) => {
    const start = performance.now();
    act();
    document.body.offsetHeight;
    return performance.now() - start;
  };
  const press = (key) =>
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
  const go = (address) => {
    history.replaceState(null, "", `#${address}`);
    dispatchEvent(new HashChangeEvent("hashchange"));
  };
  const times = (act) => Array.from({length: 20}, (_, n) => timed(() => act(n)));
  const answered = async (act) => {
    const finder = document.getElementById("finder");
    const start = performance.now();
    finder.setAttribute("aria-busy", true);
    act();
    while (finder.ariaBusy === "true") await new Promise((resume) => setTimeout(resume, 5));
    return [performance.now() - start];
  };
  const results = {};
  for (const tab of ["conversation", "changes", "state"]) {
    go(`step=${count}&tab=${tab}`);
    results[`step back, ${tab}`] = times(() => press("k"));
    results[`jump, ${tab}`] = times((n) => go(`step=${1 + (n * 7919) % count}&tab=${tab}`));
  }
  results["compare first and last"] = times(() => go(`step=${count}&from=1&tab=changes`));
  go(`step=${count}&tab=state`);
  const budget = document.querySelector('[title="History of memory.budget"]');
  results["history of a value"] = await answered(() => budget.click());
  const search = document.getElementById("search");
  search.value = "row 77 ";
  results["search, with its typing delay"] = await answered(() => search.oninput());
  return results;
}"""


def record_run(agent, count):
    """A tool call and its result at each step, and one result that is lost on the way."""
    for number in range(1, count + 1):
        use = {"type": "tool_use", "id": f"c{number}", "name": "read", "input": {"row": number}}
        content = f"row {number} holds " + "some words " * 20
        outcome = {"type": "tool_result", "tool_use_id": use["id"], "content": content}
        reply = "Go on." if number == count * 2 // 3 else [outcome]
        messages = [{"role": "assistant", "content": [use]}, {"role": "user", "content": reply}]
        meta = {"tokens": 500 + number * 37 % 400}
        agent.append("read", {"messages": messages}, set={"budget": count - number}, meta=meta)


def cpu_seconds(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def report_size(store):
    source = DATA / "transcripts" / "pi-v1-long.jsonl"
    if source.exists():
        import_run(store.agent("pi"), source)
        size = len(build_page(store.agent("pi")).encode())
        relative(f"`view` of {source.name}", size, source.stat().st_size, "the file", megabytes)


def report_build(agent, count):
    with collector_paused():  # As the command runs.
        seconds, page = cpu_seconds(lambda: build_page(agent).encode())
    sample = range(1, count + 1, max(1, count // LOAD_SAMPLE))
    loading = sum(cpu_seconds(lambda n=n: agent.load(n))[0] for n in sample) * count / len(sample)
    what = f"`view` of {count:,} checkpoints, a page of {megabytes(len(page))}"
    faster(what, seconds, loading, f"loading each (scaled from {len(sample)})")
    return page


def report_browser(file, count):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = launch(playwright).new_page()
        page.goto(file.as_uri())
        page.wait_for_selector("#step h2", timeout=300_000)
        results = {"open": [page.evaluate("performance.now()")]} | page.evaluate(MEASURE, count)
    for name, times in results.items():
        row(f"That page: {name}", f"{statistics.median(times):.0f} ms")


def main(count=10_000):
    with tempfile.TemporaryDirectory() as folder, Store(folder, durable=False) as store:
        report_size(store)
        record_run(store.agent("long"), count)
        store.close()
        file = Path(folder, "run.html")
        file.write_bytes(report_build(store.agent("long"), count))
        if CHROMIUM:
            report_browser(file, count)
