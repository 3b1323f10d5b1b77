// What changed between any two states.

import { areAlike, digest, equal, isContainer, stepTo } from "./values.js";

const LOOK_AHEAD = 8;

/** Changes as `{ op, path, old, now, from }`. `extra` is a framework's own, and is left out. */
export function diffStates(before, after) {
  const changes = [];
  after.keys.slice(0, 2).forEach((part, at) => {
    const now = after.items[at];
    const nothing = isContainer(now) ? { ...now, keys: now.keys && [], items: [] } : undefined;
    compare(at < before.items.length ? before.items[at] : nothing, now, [part], changes);
  });
  return changes;
}

/** The changes inside one value, with paths that start from it. */
export function diffValues(old, now) {
  const changes = [];
  compare(old, now, [], changes);
  return changes;
}

/**
 * Matches the equal items of two arrays. Gives the stretches between those that kept their order,
 * as arrays of old and new positions, and the old position of each that moved.
 */
export function align(olds, news, token, same = Object.is) {
  let [start, oldEnd, newEnd] = [0, olds.length, news.length];
  while (start < oldEnd && start < newEnd && same(olds[start], news[start])) start++;
  while (start < oldEnd && start < newEnd && same(olds[oldEnd - 1], news[newEnd - 1])) {
    oldEnd--;
    newEnd--;
  }
  const matches = [];
  if (start < oldEnd && start < newEnd) {
    const waiting = new Map();
    for (let at = oldEnd - 1; at >= start; at--) {
      const key = token(olds[at]);
      if (!waiting.get(key)?.push(at)) waiting.set(key, [at]);
    }
    for (let at = start; at < newEnd; at++) {
      const old = waiting.get(token(news[at]))?.pop();
      if (old !== undefined) matches.push([old, at]);
    }
  }
  const moved = new Map(matches.map(([old, at]) => [at, old]));
  const stretches = [];
  let [oldStart, newStart] = [start, start];
  for (const [old, at] of [...longestRising(matches), [oldEnd, newEnd]]) {
    moved.delete(at);
    if (old > oldStart || at > newStart)
      stretches.push([range(oldStart, old), range(newStart, at)]);
    [oldStart, newStart] = [old + 1, at + 1];
  }
  return { stretches, moved };
}

function compare(old, now, path, changes) {
  if (old === undefined) changes.push({ op: "add", path, now });
  else if (now === undefined) changes.push({ op: "remove", path, old });
  else if (equal(old, now)) return;
  else if (!areAlike(old, now)) changes.push({ op: "change", path, old, now });
  else (now.keys ? compareDicts : compareLists)(old, now, path, changes);
}

function compareDicts(old, now, path, changes) {
  const positions = new Map(old.keys.map((key, at) => [digest(key), at]));
  const { moved } = align(old.keys, now.keys, digest, equal);
  now.keys.forEach((key, at) => {
    const was = positions.get(digest(key));
    positions.delete(digest(key));
    if (moved.has(at)) changes.push({ op: "move", path: [...path, key], from: was, to: at });
    compare(old.items[was], now.items[at], [...path, key], changes);
  });
  for (const at of positions.values()) {
    compare(old.items[at], undefined, [...path, stepTo(old, at)], changes);
  }
}

function compareLists(old, now, path, changes) {
  const { stretches, moved } = align(old.items, now.items, digest, equal);
  const origins = new Set(moved.values());
  for (const [oldPlaces, newPlaces] of stretches) {
    const gone = oldPlaces.filter((at) => !origins.has(at));
    const come = newPlaces.filter((at) => !moved.has(at));
    const partners = /set$/.test(now.type) ? new Map() : pairUp(old, gone, now, come);
    const edited = new Set(partners.values());
    for (const at of gone) {
      if (!edited.has(at)) compare(old.items[at], undefined, [...path, at], changes);
    }
    for (const at of newPlaces) {
      if (moved.has(at))
        changes.push({ op: "move", path: [...path, at], from: moved.get(at), to: at });
      else compare(old.items[partners.get(at)], now.items[at], [...path, at], changes);
    }
  }
}

/** Which old item each new one is an edit of. As many in the place of others have replaced them. */
function pairUp(old, gone, now, come) {
  if (gone.length === come.length) return new Map(come.map((at, n) => [at, gone[n]]));
  const partners = new Map();
  let next = 0;
  for (const at of come) {
    const near = gone.slice(next, next + LOOK_AHEAD);
    const found = near.findIndex((was) => areSimilar(old.items[was], now.items[at]));
    if (found < 0) continue;
    partners.set(at, near[found]);
    next += found + 1;
  }
  return partners;
}

function areSimilar(a, b) {
  if (!areAlike(a, b)) return false;
  const shared = a.items.filter((item, at) => equal(item, b.items[at])).length;
  return 2 * shared > Math.max(a.items.length, b.items.length);
}

function longestRising(matches) {
  const ends = [];
  for (const match of matches) {
    let [low, high] = [0, ends.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (ends[middle].match[0] < match[0]) low = middle + 1;
      else high = middle;
    }
    ends[low] = { match, before: ends[low - 1] };
  }
  const kept = [];
  for (let link = ends.at(-1); link; link = link.before) kept.push(link.match);
  return kept.reverse();
}

const range = (start, end) => Array.from({ length: end - start }, (_, offset) => start + offset);
