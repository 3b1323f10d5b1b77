// Questions about the whole run, answered from the patches. Each yields once for every step, with
// what it found there if anything, so that the caller can keep the page alive.

import { dropped, placed, positionAfter, positionBefore } from "./patches.js";
import { equal, isContainer, keyText, positionOf, stepTo, valueAt } from "./values.js";

const CONTEXT = 60;

/** The steps at which some text entered or left the state, or which it names. */
export function* search(run, text) {
  const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  for (const step of run.steps) {
    const tally = new Tally(pattern, text.length);
    const [before, after] = [run.state(step.parent), run.state(step)];
    step.patch.edits[0][2].slice(0, 2).forEach((patch, at) => {
      tally.patch(before.items[at], after.items[at], patch, [patch.key]);
    });
    const sign = Math.sign(tally.net);
    if (sign) yield { step, op: sign > 0 ? "add" : "remove", ...tally.first.get(sign) };
    else yield step.name.search(pattern) >= 0 ? { step, op: "name" } : undefined;
  }
}

/** Counts the matches that a patch adds, less those that it takes away. */
class Tally {
  net = 0;
  first = new Map();

  constructor(pattern, length) {
    Object.assign(this, { pattern, length });
  }

  patch(old, now, patch, path) {
    if ("value" in patch) {
      this.value(old, path, -1);
      this.value(now, path, 1);
    } else if (patch.text) {
      // A match may begin before the edit or end after it.
      const [before, after] = [old.text ?? old, now.text ?? now];
      const margin = this.length + CONTEXT;
      const start = Math.max(0, patch.text[0][0] - margin);
      const [lastStart, lastLength] = patch.text.at(-1);
      const tail = Math.max(0, before.length - lastStart - lastLength - margin);
      this.text(before.slice(start, before.length - tail), path, -1);
      this.text(after.slice(start, after.length - tail), path, 1);
    } else if (patch.edits) {
      for (const at of dropped(patch.edits)) this.item(old, at, path, -1);
      for (const [at, entry] of placed(patch.edits)) {
        if (entry.from === undefined) this.item(now, at, path, 1);
        else this.patch(old.items[entry.from], now.items[at], entry, [...path, stepTo(now, at)]);
      }
    }
  }

  item(container, at, path, sign) {
    const inner = [...path, stepTo(container, at)];
    if (container.keys) this.text(keyText(container.keys[at]), inner, sign);
    this.value(container.items[at], inner, sign);
  }

  value(value, path, sign) {
    if (isContainer(value)) for (const at of value.items.keys()) this.item(value, at, path, sign);
    else if (value !== undefined) this.text(value?.text ?? String(value), path, sign);
  }

  text(text, path, sign) {
    if (text.search(this.pattern) < 0) return;
    for (const { 0: match, index } of text.matchAll(this.pattern)) {
      this.net += sign;
      if (this.first.has(sign)) continue;
      const end = index + match.length;
      const start = Math.max(0, index - CONTEXT / 2);
      const before = (start ? "…" : "") + text.slice(start, index);
      const after = text.slice(end, end + CONTEXT) + (end + CONTEXT < text.length ? "…" : "");
      this.first.set(sign, { path, excerpt: [before, match, after] });
    }
  }
}

/** Each change to a value along the line of `start`, following list items as they shift. */
export function* history(run, start, startPath) {
  for (const goesBack of [true, false]) {
    let path = startPath;
    let step = goesBack ? start : start.next;
    for (; step && path; step = goesBack ? step.parent : step.next) {
      const [before, after] = [run.state(step.parent), run.state(step)];
      const other = follow(path, before, after, step.patch, goesBack);
      const [oldPath, newPath] = goesBack ? [other, path] : [path, other];
      const [old, now] = [oldPath && valueAt(before, oldPath), newPath && valueAt(after, newPath)];
      const op = old === undefined ? "add" : now === undefined ? "remove" : "change";
      const found = { step, op, path: newPath ?? oldPath, old: brief(old), now: brief(now) };
      yield equal(old, now) ? undefined : found;
      path = other;
    }
  }
}

/** Holding every version of a long list would take memory as steps times state. */
const brief = (value) =>
  value?.items?.length > 20 ? { type: value.type, text: sizeText(value) } : cut(value);
const sizeText = (value) => `${value.items.length} ${value.keys ? "keys" : "items"}`;
const cut = (value) => (value?.length > 2000 ? { text: `${value.length} characters` } : value);

/** The same value's path on the other side of a step; nothing, if a list item is not there. */
function follow(path, before, after, statePatch, goesBack) {
  let [known, other] = goesBack ? [after, before] : [before, after];
  let patch = statePatch;
  const followed = [];
  for (const step of path) {
    const edits = patch?.edits ?? [];
    const here = positionOf(known, step);
    const isIndex = typeof step === "number";
    const move = goesBack ? positionBefore : positionAfter;
    const there = isIndex ? move(edits, step) : positionOf(other, step);
    if (isIndex && there < 0) return undefined;
    followed.push(isIndex ? there : step);
    patch = [...placed(edits)].find(([at]) => at === (goesBack ? here : there))?.[1];
    [known, other] = [known?.items?.[here], other?.items?.[there]];
  }
  return followed;
}
