// The side panel, which lists the steps that answer a search or tell a value's history.

import { button, el, fill, paged } from "./dom.js";
import { oneLine, plural } from "./format.js";
import { history, search } from "./questions.js";
import { pathText, preview } from "./values.js";

const WORK_MILLISECONDS = 25;
const SEARCH_WORDS = { add: "entered", remove: "left", name: "name" };
const HISTORY_WORDS = { add: "added", remove: "removed", change: "changed" };

export function createFinder(element, run, actions) {
  let asked;

  async function ask(title, subject, answers, words, describe) {
    asked = answers;
    const status = el("p.hint", { role: "status" }, "Looking…");
    const closer = el(
      "button.icon",
      { type: "button", "aria-label": "Close", onclick: close },
      "×",
    );
    fill(element, el("header", el("h2", title), closer), el("code.subject", subject), status);
    element.hidden = false;
    element.setAttribute("aria-busy", true);
    const found = [];
    let pause = performance.now() + WORK_MILLISECONDS;
    for (const answer of answers) {
      if (answer) found.push(answer);
      if (performance.now() < pause) continue;
      await new Promise((resume) => setTimeout(resume));
      if (asked !== answers) return;
      pause = performance.now() + WORK_MILLISECONDS;
    }
    found.sort((a, b) => a.step.index - b.step.index);
    fill(status, found.length ? plural(found.length, "step") : "No step in this run");
    element.append(paged("div.answers", found, (answer) => row(answer, words, describe)));
    element.setAttribute("aria-busy", false);
  }

  function row(answer, words, describe) {
    const { step, op, path } = answer;
    const choose = () => {
      element.querySelector(".chosen")?.classList.remove("chosen");
      shown.classList.add("chosen");
      // What was removed is in no other view of the step.
      const where = op === "remove" ? { tab: "changes", from: undefined } : { reveal: path };
      actions.select({ step, ...where });
    };
    const title = el(
      "span.title",
      el("span.number", `@${step.number}`),
      el("span.name", oneLine(step.name)),
      !step.isLive && el("span.badge", "abandoned"),
      el(`span.op.${op}`, words[op]),
    );
    const shown = button(".answer", choose, title, describe(answer));
    return shown;
  }

  function close() {
    asked = undefined;
    element.hidden = true;
  }

  return {
    close,
    search: (text) => ask("Where it entered or left", text, search(run, text), SEARCH_WORDS, match),
    trace: (step, path) =>
      ask("History", pathText(path), history(run, step, path), HISTORY_WORDS, transition),
  };
}

function match({ path, excerpt }) {
  if (!path) return null;
  const [before, text, after] = excerpt.map((run) => run.replace(/\s+/g, " "));
  return [el("span.where", pathText(path)), el("span.excerpt", before, el("mark", text), after)];
}

function transition({ old, now }) {
  return el(
    "span.excerpt",
    old !== undefined && el("del", preview(old)),
    old !== undefined && now !== undefined && " → ",
    now !== undefined && el("ins", preview(now)),
  );
}
