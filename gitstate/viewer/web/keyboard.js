// The shortcuts that page.html lists.

import { byId } from "./dom.js";

export function listenForKeys(run, selected, actions) {
  const go = (step) => step && actions.select({ step }, "keys");
  const stepBy = (count) => () =>
    go(run.steps[Math.max(0, Math.min(run.steps.length - 1, selected().step.index + count))]);
  const faults = run.steps.filter(
    (step) => step.breaks || step.stops.some(({ kind }) => kind === "error"),
  );
  const anywhere = {
    j: stepBy(1),
    k: stepBy(-1),
    ArrowRight: stepBy(1),
    ArrowLeft: stepBy(-1),
    g: () => go(run.steps[0]),
    G: () => go(run.head),
    f: () => go(faults.find((step) => step.index > selected().step.index) ?? faults[0]),
    c: () => actions.compare(selected().from ? undefined : selected().step),
    1: () => actions.select({ tab: "conversation" }),
    2: () => actions.select({ tab: "changes" }),
    3: () => actions.select({ tab: "state" }),
    "/": () => byId("search").select(),
    "?": () => byId("keys").togglePopover(),
  };
  // Elsewhere these keys scroll.
  const inTimeline = {
    ArrowDown: stepBy(1),
    ArrowUp: stepBy(-1),
    PageDown: stepBy(10),
    PageUp: stepBy(-10),
    Home: anywhere.g,
    End: stepBy(run.steps.length),
  };
  document.addEventListener("keydown", (event) => {
    // The browser closes a popover itself.
    if (event.key === "Escape") return document.querySelector(":popover-open") || actions.dismiss();
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) {
      return;
    }
    const act = anywhere[event.key] ?? (event.target === byId("timeline") && inTimeline[event.key]);
    if (!act) return;
    event.preventDefault();
    act();
  });
}
