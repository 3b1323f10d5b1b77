// Stored values, in the form that values.py describes, and paths into them.

import { oneLine, plural } from "./format.js";

const BARE_KEY = /^[\p{L}_][\p{L}\p{N}_-]*$/u;
const digests = new WeakMap();

export const isContainer = (value) => value?.items !== undefined;

/** Whether two containers can be compared item by item. */
export const areAlike = (a, b) =>
  isContainer(a) && isContainer(b) && a.type === b.type && !a.keys === !b.keys;

/** Equal for two values exactly when they are. */
export function digest(value) {
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (!digests.has(value)) {
    const content = value.items?.map(digest).join() ?? JSON.stringify(value.text);
    digests.set(value, `${JSON.stringify([value.type, value.keys])}(${content})`);
  }
  return digests.get(value);
}

export function equal(a, b) {
  if (a === b) return true;
  if (!a || !b || typeof a !== "object" || typeof b !== "object") return false;
  if (!isContainer(a)) return a.type === b.type && a.text === b.text;
  if (!areAlike(a, b) || a.items.length !== b.items.length) return false;
  return a.items.every((item, at) => equal(item, b.items[at]) && equal(a.keys?.[at], b.keys?.[at]));
}

/** The step of a path that leads to an item: its key, or its index. */
export const stepTo = (container, at) => (container.keys ? container.keys[at] : at);

/** The position of the item that a step names, or -1. */
export function positionOf(container, step) {
  if (!isContainer(container)) return -1;
  if (container.keys) return container.keys.findIndex((key) => equal(key, step));
  return typeof step === "number" && step < container.items.length ? step : -1;
}

export const valueAt = (root, path) =>
  path.reduce((value, step) => value?.items?.[positionOf(value, step)], root);

/** As `gitstate diff` prints it, so it can be pasted into a command. */
export function pathText(path) {
  const spell = (step) =>
    typeof step === "string" && BARE_KEY.test(step)
      ? `.${step}`
      : `[${step.text ?? JSON.stringify(step)}]`;
  return path.map(spell).join("").replace(/^\./, "");
}

export const keyText = (key) => key.text ?? String(key);

export const isBytes = (value) => Boolean(value?.type?.match(/(^| )bytes$/)) && !value.items;

export function scalarText(value) {
  if (value === null || typeof value !== "object") return String(value);
  if (!isBytes(value)) return value.text;
  const hex = (byte) => `\\x${byte.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return value.text.replace(/[^\n -[\]-~]/g, hex);
}

/** A type's name without its module. Those that the text shows have none. */
export const typeName = (value) =>
  value?.type?.replace(/^(int|float)$|[\w<>]+\.(?=[\w<])/g, "") ?? "";

export function preview(value, room = 90) {
  if (typeof value === "string") return `"${oneLine(value, room)}"`;
  if (!isContainer(value)) return oneLine(scalarText(value), room);
  const words = [];
  let left = room;
  for (let at = 0; at < value.items.length && left > 8; at++) {
    const key = value.keys ? `${oneLine(keyText(value.keys[at]), 30)}: ` : "";
    words.push(key + preview(value.items[at], Math.min(left - 4, 48)));
    left -= words.at(-1).length + 2;
  }
  if (words.length < value.items.length) words.push("…");
  return value.keys ? `{${words.join(", ")}}` : `[${words.join(", ")}]`;
}

export function countText(value) {
  const isArray = /(^| )ndarray /.test(value.type);
  return plural(value.items.length, isArray ? "line" : value.keys ? "key" : "item");
}
