// The facts of the run and of the selected step, and what can be done from it.

import { addressOf, hasAddress } from "./address.js";
import { button, byId, el, fill, paged, stepName } from "./dom.js";
import { duration, growth, moment, oneLine, plural, size } from "./format.js";
import { stopTone, stopWord } from "./stops.js";
import { keyText, preview } from "./values.js";

export function showOverview(element, run, actions) {
  const abandoned = run.steps.filter((step) => !step.isLive).length;
  const broken = run.steps.find((step) => step.breaks);
  const facts = [
    plural(run.steps.length, "checkpoint"),
    abandoned && `${abandoned.toLocaleString("en")} abandoned`,
    run.head.time - run.steps[0].time >= 1000 && duration(run.head.time - run.steps[0].time),
  ];
  const goToFault = () => actions.select({ step: broken, list: undefined, tab: "conversation" });
  const [stop] = run.head.open;
  const goToStop = () =>
    actions.select({
      step: run.head,
      from: undefined,
      list: undefined,
      tab: run.head.conversation ? "conversation" : "changes",
    });
  fill(
    element,
    el("span", facts.filter(Boolean).join(" · ")),
    stop && button(`.badge.${stopTone(stop)}`, goToStop, stopWord(stop)),
    broken && button(".badge.error", goToFault, `first fault at @${broken.number}`),
  );
}

export function showStep(element, run, selection, actions) {
  const { step, from } = selection;
  const grown = growth(step.size - (step.parent?.size ?? 0));
  const meta = (step.meta?.keys ?? []).map((key, at) => {
    const value = step.meta.items[at];
    const text = (most) => (typeof value === "string" ? oneLine : preview)(value, most);
    return el("span", { title: text(2000) }, el("span.label", keyText(key)), text(48));
  });
  const { store, agent } = run.commands[navigator.platform.startsWith("Win") ? "windows" : "posix"];
  const gitstate = `gitstate --dir ${store}`;
  // Unlike a number, the commit's id finds nothing in another agent of the same name.
  const target = `${run.agent.startsWith("-") ? "-- " : ""}${agent} ${step.commit}`;
  const folder = "files" in step ? "--workdir DIR " : "";
  const focused = [...element.querySelectorAll("button")].indexOf(document.activeElement);
  fill(
    element,
    el(
      "div.line",
      el("h2", el("span.number", `@${step.number}`), stepName(step.name)),
      step === run.head && el("span.badge.head", "HEAD"),
      !step.isLive && el("span.badge", "abandoned"),
      step.subgraph && el("span.badge", "subgraph"),
      el(
        "div.actions",
        from
          ? button(".action.on", () => actions.compare(), `Comparing from @${from.number} ×`)
          : button(".action", () => actions.compare(step), "Compare"),
        hasAddress && copier("Link", () => location.href.split("#")[0] + addressOf(run, selection)),
        copier("Restore", () => `${gitstate} restore ${folder}${target}`),
        copier("Fork", () => `${gitstate} fork ${target} NEW_AGENT`),
      ),
    ),
    el(
      "p.facts",
      el("span", moment(step.time)),
      el("span", size(step.size), grown && ` (${grown})`),
      el("code", step.commit.slice(0, 7)),
      meta,
    ),
    step.effects && paged("div.effects", step.effects, effectLine, 20),
  );
  element.querySelectorAll("button")[focused]?.focus();
}

function effectLine({ key, status, time, result }) {
  return el(
    "p.facts",
    el("span", { title: oneLine(key, 2000) }, el("span.label", "effect"), oneLine(key, 120)),
    el(status === "unknown" ? "span.badge.error" : "span.badge", status),
    el("span", moment(time)),
    result !== null && el("code", { title: preview(result, 2000) }, preview(result, 80)),
  );
}

function copier(label, text) {
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text());
      fill(element, label === "Link" ? "Link copied" : "Command copied");
      setTimeout(() => fill(element, label), 1500);
    } catch {
      byId("copy").showPopover();
      byId("copy").control.value = text();
      byId("copy").control.select();
    }
  };
  const element = button(".action", copy, label);
  element.title = label === "Link" ? "Copy a link to this step" : `Copy: ${text()}`;
  return element;
}
