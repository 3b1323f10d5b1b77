// The tab that shows what a step changed, or what differs between two.

import { align } from "./diff.js";
import { button, clamped, el, fill, paged } from "./dom.js";
import { plural } from "./format.js";
import { tree } from "./tree.js";
import { pathText } from "./values.js";

const WORDS = { add: "added", remove: "removed", change: "changed", move: "moved" };
const SHORT_TEXT = 100;
const CONTEXT_LINES = 2;
const CONTEXT_CHARACTERS = 120;

export function changesView(element, _run, { step, from }, changes, actions) {
  const base = from ?? step.parent;
  const depth = changes.length > 12 ? 0 : 4;
  const card = (change) => changeCard(change, change.op === "remove" ? base : step, depth, actions);
  const span = base ? `From @${base.number} to @${step.number}` : "The first checkpoint";
  fill(
    element,
    el("p.hint", `${span}: ${changes.length ? plural(changes.length, "change") : "no changes"}.`),
    paged("div.changes", changes, card, 50),
  );
  element.scrollTop = 0;
}

function changeCard({ op, path, old, now, from, to }, step, depth, actions) {
  const onKey = (inner) => actions.trace(step, inner);
  const isOpen = (value, inner) => inner.length < path.length + depth && value.items.length <= 20;
  const side = (kind, value) =>
    value !== undefined && el(`div.side.${kind}`, tree(value, path, { isOpen, onKey }));
  const isLongText =
    typeof old === "string" && typeof now === "string" && old.length + now.length > 2 * SHORT_TEXT;
  const link = button(".path", () => onKey(path), pathText(path));
  link.title = "History of this value";
  return el(
    "article.change",
    { "data-op": op },
    el(
      "header",
      el(`span.op.${op}`, WORDS[op]),
      link,
      op === "move" && el("span.count", `from position ${from} to ${to}`),
    ),
    isLongText ? textChange(old, now) : el("div.sides", side("old", old), side("new", now)),
  );
}

function textChange(old, now) {
  const [olds, news] = [old.split("\n"), now.split("\n")];
  const { stretches } = align(olds, news, (line) => line);
  const rows = [];
  let [oldDone, newDone] = [0, 0];
  const unchanged = (end, isFirst, isLast) => {
    const keptAbove = Math.min(end, newDone + (isFirst ? 0 : CONTEXT_LINES));
    const keptBelow = Math.max(keptAbove, end - (isLast ? 0 : CONTEXT_LINES));
    for (const line of news.slice(newDone, keptAbove)) rows.push(["same", line]);
    if (keptBelow > keptAbove) rows.push(["skip", plural(keptBelow - keptAbove, "unchanged line")]);
    for (const line of news.slice(keptBelow, end)) rows.push(["same", line]);
  };
  stretches.forEach(([gone, come], at) => {
    const skipped = come.length ? come[0] - newDone : gone[0] - oldDone;
    unchanged(newDone + skipped, at === 0, false);
    if (gone.length === 1 && come.length === 1) {
      rows.push(["old", olds[gone[0]], news[come[0]]], ["new", news[come[0]], olds[gone[0]]]);
    } else {
      for (const line of gone) rows.push(["old", olds[line]]);
      for (const line of come) rows.push(["new", news[line]]);
    }
    [oldDone, newDone] = [oldDone + skipped + gone.length, newDone + skipped + come.length];
  });
  unchanged(news.length, false, true);
  return paged("div.lines", rows, ([kind, line, other]) =>
    other === undefined
      ? clamped(`div.line.${kind}`, line, kind === "same" ? 1 : 5)
      : el(`div.line.${kind}`, withDifferenceMarked(line, other)),
  );
}

function withDifferenceMarked(text, otherText) {
  const [line, other] = [[...text], [...otherText]];
  const limit = Math.min(line.length, other.length);
  let [head, tail] = [0, 0];
  while (head < limit && line[head] === other[head]) head++;
  while (head + tail < limit && line.at(-1 - tail) === other.at(-1 - tail)) tail++;
  const end = line.length - tail;
  return [
    head > CONTEXT_CHARACTERS && "…",
    line.slice(Math.max(0, head - CONTEXT_CHARACTERS), head).join(""),
    clamped("mark", line.slice(head, end).join("")),
    line.slice(end, end + CONTEXT_CHARACTERS).join(""),
    tail > CONTEXT_CHARACTERS && "…",
  ];
}
