// The tab that shows the whole state, with what the step changed marked.

import { el, markMatch, scrollTo } from "./dom.js";
import { tree } from "./tree.js";
import { pathText } from "./values.js";

const MOST_OPENED = 5;
const folds = new Map();

export function stateView(element, run, { step, reveal }, changes, actions) {
  const marks = new Map();
  const opened = new Set();
  const lead = (path, opens) => {
    for (let length = 1; length < path.length; length++) {
      const id = pathText(path.slice(0, length));
      if (!marks.has(id)) marks.set(id, "within");
      if (opens) opened.add(id);
      if (path === reveal?.path) folds.delete(id);
    }
  };
  for (const [at, { op, path }] of changes.entries()) {
    lead(path, at < MOST_OPENED && path.length > 2 && op === "change");
    if (op !== "remove") marks.set(pathText(path), op === "add" ? "added" : "changed");
  }
  if (reveal?.path) {
    lead(reveal.path, true);
    marks.set(pathText(reveal.path), "revealed");
  }
  const isOpen = (value, path) =>
    path.length === 1 ||
    opened.has(pathText(path)) ||
    (path.length === 2 && path[0] !== "extra" && value.items.length <= 12);
  const notes = [
    step.subgraph && `The memory is that of the subgraph ${step.subgraph}.`,
    step.guessed && `Guessed from the stored updates: ${step.guessed.join(", ")}.`,
    "Click a key to see every step that changed its value.",
  ];
  const { scrollTop } = element;
  element.replaceChildren(
    el("p.hint", notes.filter(Boolean).join(" ")),
    tree(run.state(step), [], { folds, marks, isOpen, onKey: (path) => actions.trace(step, path) }),
  );
  element.scrollTop = scrollTop;
  const revealed = element.querySelector(".revealed");
  const mark = revealed?.matches(".leaf") && reveal.pattern && markMatch(revealed, reveal.pattern);
  if (revealed) scrollTo(element, mark || revealed);
}
