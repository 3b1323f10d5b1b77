// The side panel, which lists the steps that answer a search or tell a value's history.

import { diffValues } from "./diff.js";
import { button, byId, el, fill, focus, paged, stepName, withDifferenceMarked } from "./dom.js";
import { plural } from "./format.js";
import { history, search, valuesAround } from "./questions.js";
import { listLabel } from "./run.js";
import { stopTitle } from "./stops.js";
import { lookAlike } from "./text.js";
import { pathText, preview } from "./values.js";

const WORK_MILLISECONDS = 25;
const PREVIEW_LENGTH = 60;
const SEARCH_WORDS = {
  add: "entered",
  remove: "left",
  name: "name",
  error: "failed",
  waiting: "asked",
  answer: "answered",
};
const HISTORY_WORDS = { add: "added", remove: "removed", change: "changed" };

export function createFinder(element, run, selected, actions) {
  let [asked, opener] = [];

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
    const abandoned = found.filter(({ step }) => !step.isLive).length;
    const count = found.length ? plural(found.length, "step") : "No step in this run";
    fill(status, count, abandoned > 0 && `, ${abandoned.toLocaleString("en")} on abandoned lines`);
    element.append(paged("div.answers", found, (answer) => row(answer, words, describe)));
    element.setAttribute("aria-busy", false);
  }

  function row(answer, words, describe) {
    const { step, op } = answer;
    const choose = () => {
      element.querySelector(".chosen")?.classList.remove("chosen");
      shown.classList.add("chosen");
      actions.select({ step, ...viewOf(answer, selected().tab) });
    };
    const title = el(
      "span.title",
      el("span.number", `@${step.number}`),
      stepName(step.name),
      !step.isLive && el("span.badge", "abandoned"),
      el(`span.op.${op}`, words[op]),
    );
    const shown = button(".answer", choose, title, describe(answer));
    return shown;
  }

  function hide() {
    [asked, opener] = [];
    element.hidden = true;
  }

  function close() {
    focus(opener?.isConnected ? opener : byId("timeline"));
    hide();
  }

  function trace(step, path) {
    opener = document.activeElement;
    const describe = (answer) => transition(...valuesAround(run, answer.step, answer.paths));
    ask("History", pathText(path), history(run, step, path), HISTORY_WORDS, describe);
    focus(element);
  }

  return {
    hide,
    close,
    trace,
    search: (text) => ask("Where it entered or left", text, search(run, text), SEARCH_WORDS, match),
  };
}

/** The view in which an answer can be seen, which is the open one if that will do. */
function viewOf({ step, op, path, message, pattern, stop }, tab) {
  // What was removed is in no other view of the step.
  if (op === "remove" || op === "answer" || (stop && !step.conversation)) {
    return { tab: "changes", from: undefined };
  }
  if (stop) return { tab: "conversation", list: undefined };
  const reveal = { path, message, pattern };
  if (message && (tab !== "state" || !path || message.version.lines)) {
    const list =
      message.version === step.conversation && !step.inside
        ? undefined
        : listLabel(step, message.version);
    return { tab: "conversation", list, reveal };
  }
  return { tab: path && tab === "conversation" ? "state" : tab, reveal };
}

function match({ step, path, message, stop, excerpt }) {
  if (!excerpt) return null;
  const [before, text, after] = excerpt.map((run) => run.replace(/[ \t\r\n]+/g, " "));
  const place = message ? messagePlace(message) : path && pathText(path);
  const where = stop ? stopTitle(stop) : place && listLabel(step, { path: place });
  return [where && el("span.where", where), el("span.excerpt", before, el("mark", text), after)];
}

const messagePlace = ({ version, at }) =>
  version.lines ? `line ${at + 1}` : `${version.path}[${at}]`;

/** The first part of a value that a step changed, before and after. */
function transition(before, after) {
  const changes = diffValues(before, after);
  const [{ op, path, old, now } = { path: [], old: before, now: after }] = changes;
  const areTexts = typeof old === "string" && typeof now === "string";
  const isMarked = areTexts && (old.length + now.length > PREVIEW_LENGTH || lookAlike(old, now));
  const shown = (value, other) =>
    isMarked
      ? withDifferenceMarked(value, other, PREVIEW_LENGTH / 3, PREVIEW_LENGTH)
      : preview(value);
  const others = changes.length > 1 ? `, and ${plural(changes.length - 1, "more change")}` : "";
  return [
    path.length > 0 &&
      el("span.where", `${pathText(path)} ${HISTORY_WORDS[op] ?? "moved"}${others}`),
    el(
      "span.excerpt",
      old !== undefined && el("del", shown(old, now)),
      old !== undefined && now !== undefined && " → ",
      now !== undefined && el("ins", shown(now, old)),
    ),
  ];
}
