// Applies and reads the patches that patches.py writes. Values are never changed, only shared.

import { keyText } from "./values.js";

export function apply(old, patch) {
  if ("value" in patch) return patch.value;
  if (patch.text) {
    const text = spliced(old.text ?? old, patch.text, (added) => added);
    return typeof old === "string" ? text : { type: old.type, text };
  }
  if (!patch.edits) return old;
  const items = (entries) => entries.map((entry) => apply(old.items[entry.from], entry));
  const keys = (entries) => entries.map((entry) => entry.key);
  return {
    type: old.type,
    keys: old.keys && spliced(old.keys, patch.edits, keys),
    items: spliced(old.items, patch.edits, items),
  };
}

/** An array or a string with each `[start, count, added]` applied. */
export function spliced(old, edits, make) {
  const isAppend = edits.length === 1 && edits[0][0] === old.length;
  if (isAppend) return old.concat(make(edits[0][2]));
  let runs = [];
  let done = 0;
  for (const [start, count, added] of edits) {
    runs.push(old.slice(done, start), make(added));
    done = start + count;
    // A call takes only so many arguments.
    if (runs.length > 1000) runs = [old.slice(0, 0).concat(...runs)];
  }
  return old.slice(0, 0).concat(...runs, old.slice(done));
}

/** Each entry of some edits, with its position in the new version. */
export function* placed(edits) {
  let shift = 0;
  for (const [start, count, entries] of edits) {
    for (const [offset, entry] of entries.entries()) yield [start + shift + offset, entry];
    shift += entries.length - count;
  }
}

/** The old positions of the items that nothing carries on. */
export function* dropped(edits) {
  const carried = new Set(edits.flatMap(([, , entries]) => entries.map((entry) => entry.from)));
  for (const [start, count] of edits) {
    for (let at = start; at < start + count; at++) if (!carried.has(at)) yield at;
  }
}

/** Where an item is after the edits, or -1. */
export function positionAfter(edits, position) {
  for (const [at, entry] of placed(edits)) if (entry.from === position) return at;
  let shift = 0;
  for (const [start, count, entries] of edits) {
    if (position < start) break;
    if (position < start + count) return -1;
    shift += entries.length - count;
  }
  return position + shift;
}

/** Where an item was before the edits, or -1. */
export function positionBefore(edits, position) {
  let old = position;
  for (const [start, count, entries] of edits) {
    if (old < start) break;
    if (old < start + entries.length) return entries[old - start].from ?? -1;
    old -= entries.length - count;
  }
  return old;
}

/** A step's change in a few words, such as "messages +2, budget". */
export function summary(statePatch) {
  const describe = (name, patch, isPart) => {
    const isFirst = isPart && patch.from === undefined;
    if (isFirst && patch.value?.keys) return patch.value.keys.slice(0, 8).map(keyText);
    if (isFirst && patch.value?.items?.length === 0) return [];
    if (!patch.edits) return "value" in patch || patch.text ? [name] : [];
    const entries = patch.edits.flatMap(([, , added]) => added);
    const gone = [...dropped(patch.edits)].length;
    if (isPart && entries.some((entry) => "key" in entry)) {
      const inside = entries.slice(0, 8).flatMap((entry) => describe(keyText(entry.key), entry));
      return gone ? [...inside, `${name} −${gone}`] : inside;
    }
    const come = entries.filter((entry) => entry.from === undefined).length;
    return [`${name}${come ? ` +${come}` : ""}${gone ? ` −${gone}` : ""}`];
  };
  const parts = statePatch.edits[0][2].filter((part) => part.key !== "extra");
  return parts.flatMap((part) => describe(part.key, part, true)).join(", ");
}
