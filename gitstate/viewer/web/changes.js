// The tab that shows what a step changed, or what differs between two.

import { align } from "./diff.js";
import { button, clamped, el, fill, paged, withDifferenceMarked } from "./dom.js";
import { filesView } from "./files.js";
import { lastSaid, plural } from "./format.js";
import { stopCard } from "./stops.js";
import { lookAlike } from "./text.js";
import { tree } from "./tree.js";
import { pathText } from "./values.js";

const WORDS = { add: "added", remove: "removed", change: "changed", move: "moved" };
const GUESS = "The thread stores only this channel's updates. They are merged here by key.";
const FEW = 3;
const SHORT_TEXT = 100;
const CONTEXT_LINES = 2;
const CONTEXT_CHARACTERS = 120;

export function changesView(element, run, { step, from }, changes, actions) {
  const base = from ?? step.base;
  const groups = grouped(changes);
  const depth = groups.length > 12 ? 0 : 4;
  const card = (group) => {
    const onKey = (path) => actions.trace(group[0].op === "remove" ? base : step, path);
    if (group.length > 1) return stretchCard(group, onKey);
    const said = [base, step].map((side) => lineReader(run, side, group[0].path));
    const isGuess = [base, step].some((side) => side?.guessed?.includes(group[0].path[1]));
    return changeCard({ ...group[0], isGuess }, depth, onKey, said);
  };
  const span = base ? `From @${base.number} to @${step.number}` : "The first checkpoint";
  const graph = step.subgraph ? `, in the subgraph ${step.subgraph}` : "";
  const files = filesView(step, from);
  const count = changeCount(changes, step, from);
  const scope = from && files ? " besides files" : "";
  fill(
    element,
    el("p.hint", `${span}${graph}: ${count ? plural(count, "change") : "no changes"}${scope}.`),
    !from && step.answer && el("p.hint", "Resumed with ", clamped("code", step.answer)),
    (step.stops.length ? step.stops : step.open).map(stopCard),
    paged("div.changes", groups, card, 50),
    files,
  );
  element.scrollTop = 0;
}

export function changeCount(changes, step, from) {
  return changes.length + (from ? 0 : (step.files?.count ?? 0));
}

/** What each line says, if a session file is at this path. Its lines begin with ids and times. */
function lineReader(run, step, path) {
  if (!step?.conversation?.lines || step.conversation.path !== pathText(path)) return () => "";
  const records = run.messages(step.conversation);
  return (line) => {
    const { role, label } = records[line];
    return [role ?? label, lastSaid([records[line]])].filter(Boolean).join(": ");
  };
}

/** Many neighbours in a list that came or went together are one group, so as to bury nothing. */
function grouped(changes) {
  const groups = [];
  let next;
  for (const change of changes) {
    const { op, path } = change;
    const isItem = (op === "add" || op === "remove") && typeof path.at(-1) === "number";
    const list = isItem && `${op} ${pathText(path.slice(0, -1))}`;
    if (list && next === `${list} ${path.at(-1)}`) groups.at(-1).push(change);
    else groups.push([change]);
    next = list && `${list} ${path.at(-1) + 1}`;
  }
  return groups.flatMap((group) => (group.length > FEW ? [group] : group.map((one) => [one])));
}

function stretchCard(group, onKey) {
  const { op, path } = group[0];
  const stretch = `${pathText(path.slice(0, -1))}[${path.at(-1)} … ${group.at(-1).path.at(-1)}]`;
  const item = (change) =>
    tree(op === "add" ? change.now : change.old, change.path, { isOpen: () => false, onKey });
  return el(
    "article.change",
    el(
      "header",
      el(`span.op.${op}`, WORDS[op]),
      el("code", stretch),
      el("span.count", plural(group.length, "item")),
    ),
    paged(op === "add" ? "div.side.new" : "div.side.old", group, item, 15),
  );
}

function changeCard({ op, path, old, now, from, to, isGuess }, depth, onKey, said) {
  const isOpen = (value, inner) => inner.length < path.length + depth && value.items.length <= 20;
  const side = (kind, value) =>
    value !== undefined && el(`div.side.${kind}`, tree(value, path, { isOpen, onKey }));
  const areTexts = typeof old === "string" && typeof now === "string";
  const isByLine =
    areTexts && (old.length + now.length > 2 * SHORT_TEXT || (old && now && lookAlike(old, now)));
  const link = button(".path", () => onKey(path), pathText(path));
  link.title = "History of this value";
  return el(
    "article.change",
    { "data-op": op },
    el(
      "header",
      el(`span.op.${op}`, WORDS[op]),
      link,
      isGuess && el("span.badge.warning", { title: GUESS }, "guessed"),
      op === "move" && el("span.count", `from position ${from} to ${to}`),
    ),
    isByLine ? textChange(old, now, said) : el("div.sides", side("old", old), side("new", now)),
  );
}

function textChange(old, now, [oldSaid, newSaid]) {
  const [olds, news] = [old, now].map((text) => text.match(/[^\n]*\n|[^\n]+/g) ?? []);
  const { stretches } = align(olds, news, (line) => line);
  const rows = [];
  let [oldDone, newDone] = [0, 0];
  const unchanged = (end, isFirst, isLast) => {
    const keptAbove = Math.min(end, newDone + (isFirst ? 0 : CONTEXT_LINES));
    const keptBelow = Math.max(keptAbove, end - (isLast ? 0 : CONTEXT_LINES));
    const same = (at) => rows.push(["same", newSaid(at) || news[at]]);
    for (let at = newDone; at < keptAbove; at++) same(at);
    if (keptBelow > keptAbove) rows.push(["skip", plural(keptBelow - keptAbove, "unchanged line")]);
    for (let at = keptBelow; at < end; at++) same(at);
  };
  stretches.forEach(([gone, come], at) => {
    const skipped = come.length ? come[0] - newDone : gone[0] - oldDone;
    unchanged(newDone + skipped, at === 0, false);
    if (gone.length === 1 && come.length === 1) {
      rows.push(["old", olds[gone[0]], news[come[0]]], ["new", news[come[0]], olds[gone[0]]]);
    } else {
      for (const line of gone) rows.push(["old", olds[line], undefined, oldSaid(line)]);
      for (const line of come) rows.push(["new", news[line], undefined, newSaid(line)]);
    }
    [oldDone, newDone] = [oldDone + skipped + gone.length, newDone + skipped + come.length];
  });
  unchanged(news.length, false, true);
  if (old && now && old.endsWith("\n") !== now.endsWith("\n")) {
    rows.push(["skip", `The ${old.endsWith("\n") ? "new" : "old"} text has no final newline`]);
  }
  return paged("div.lines", rows, ([kind, line, other, said]) => {
    const [selector, bare] = [`div.line.${kind}`, (text) => text.replace(/\n$/, "")];
    if (kind === "same") return el(selector, bare(line).slice(0, 4 * CONTEXT_CHARACTERS));
    if (said) return el(selector, el("span.said", said), clamped("div.raw", bare(line), 1));
    if (other === undefined) return clamped(selector, bare(line), 3);
    const sides =
      line.endsWith("\n") && other.endsWith("\n") ? [line, other].map(bare) : [line, other];
    return el(selector, withDifferenceMarked(...sides, CONTEXT_CHARACTERS));
  });
}
