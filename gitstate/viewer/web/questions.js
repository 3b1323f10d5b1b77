// Questions about the whole run, answered from the patches. Each yields once for every step, with
// what it found there if anything, so that the caller can keep the page alive.

import { dropped, placed, positionAfter, positionBefore } from "./patches.js";
import { endOf, startOf } from "./text.js";
import { equal, isContainer, keyText, positionOf, stepTo, valueAt } from "./values.js";

const CONTEXT = 60;

/** The steps at which some text entered or left the state, or whose stop or name has it. */
export function* search(run, text) {
  const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  for (const step of run.steps) {
    const [stored, said, stopped] = [0, 1, 2].map(() => new Tally(pattern, text.length));
    const [before, after] = [run.state(step.base), run.state(step)];
    step.patch.edits[0][2].slice(0, 2).forEach((patch, at) => {
      stored.patch(before.items[at], after.items[at], patch, [patch.key]);
    });
    // A session file, or a call's arguments, holds what a reader sees with escapes.
    for (const version of step.versions) if (version.step === step) said.messages(run, version);
    for (const stop of step.stops) stopped.text(stop.text, { stop }, 1);
    stopped.text(step.answer ?? "", {}, 1);
    const sign = Math.sign(stored.net || said.net);
    const found = { step, pattern, op: sign > 0 ? "add" : "remove" };
    if (stopped.net)
      yield { ...found, op: stopped.first.get(1).stop?.kind ?? "answer", ...stopped.first.get(1) };
    else if (sign) yield { ...found, ...stored.first.get(sign), ...said.first.get(sign) };
    else yield step.name.search(pattern) >= 0 ? { step, op: "name" } : undefined;
  }
}

const textsOf = ({ text, name, input = [] }) => [text, name, ...input.flat()].filter(Boolean);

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
      this.text(before.slice(start, before.length - tail), { path }, -1);
      this.text(after.slice(start, after.length - tail), { path }, 1);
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
    if (container.keys) this.text(keyText(container.keys[at]), { path: inner }, sign);
    this.value(container.items[at], inner, sign);
  }

  value(value, path, sign) {
    if (isContainer(value)) for (const at of value.items.keys()) this.item(value, at, path, sign);
    else if (value !== undefined) this.text(value?.text ?? String(value), { path }, sign);
  }

  messages(run, version) {
    const count = (record, at, sign) => {
      for (const part of record.parts ?? []) {
        const message = { version, at, ids: part.id ? [part.id] : [] };
        for (const text of textsOf(part)) this.text(text, { message }, sign);
      }
    };
    const old = version.splices.some(([, gone]) => gone) ? run.messages(version.base) : [];
    for (const [start, gone] of version.splices) {
      for (let at = start; at < start + gone; at++) count(old[at], at, -1);
    }
    for (const [at, id] of placed(version.splices)) count(run.records[id], at, 1);
  }

  text(text, place, sign) {
    if (text.search(this.pattern) < 0) return;
    for (const { 0: match, index } of text.matchAll(this.pattern)) {
      this.net += sign;
      if (this.first.has(sign)) continue;
      const before = endOf(text.slice(0, index), CONTEXT / 2);
      const after = startOf(text.slice(index + match.length), CONTEXT);
      this.first.set(sign, { ...place, excerpt: [before, match, after] });
    }
  }
}

/** Each change to a value, on every line of the run, following list items as they shift. */
export function* history(run, start, startPath) {
  // A walk of the tree of steps. Crossing a step goes from its state to its base's, or the reverse.
  const crossings = [];
  const leave = (step, path, cameFrom) => {
    if (!step || !path) return;
    if (step !== cameFrom) crossings.push([step, path, true]);
    for (const next of step.successors) if (next !== cameFrom) crossings.push([next, path, false]);
  };
  leave(start, startPath);
  while (crossings.length) {
    const [step, path, goesBack] = crossings.pop();
    const [before, after] = [run.state(step.base), run.state(step)];
    const other = follow(path, before, after, step.patch, goesBack);
    const paths = goesBack ? [other, path] : [path, other];
    const [old, now] = valuesAround(run, step, paths);
    const op = old === undefined ? "add" : now === undefined ? "remove" : "change";
    yield equal(old, now) ? undefined : { step, op, path: paths[1] ?? paths[0], paths };
    leave(goesBack ? step.base : step, other, step);
  }
}

/** A value before and after a step. Answers hold only paths, or they would keep every version. */
export const valuesAround = (run, step, paths) =>
  [step.base, step].map((side, at) => paths[at] && valueAt(run.state(side), paths[at]));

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
