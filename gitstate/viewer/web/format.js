// Numbers, sizes and times in words.

import { startOf } from "./text.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });

export const plural = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const amount = (number) => (Math.abs(number) < 1e6 ? precise : compact).format(number);

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  const power = Math.min(3, Math.floor(Math.log10(bytes + 50) / 3));
  return `${(bytes / 1000 ** power).toFixed(1)} ${["KB", "MB", "GB"][power - 1]}`;
}

export const growth = (bytes) => (bytes ? `${bytes > 0 ? "+" : "−"}${size(Math.abs(bytes))}` : "");

export const moment = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function duration(milliseconds) {
  const seconds = milliseconds / 1000;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} d`;
}

export function oneLine(text, most = 120) {
  const line = text.slice(0, most * 4).replace(/[ \t\r\n]+/g, " ");
  return startOf(line.replace(/^ | $/g, ""), most);
}

/** The calls in some messages, or else their last words. A tool in `title` is not named again. */
export function lastSaid(records, title = "") {
  const parts = records.flatMap((record) => record.parts ?? []);
  const said = parts.findLast((part) => part.kind === "text" && part.text.trim());
  const calls = parts.slice(parts.indexOf(said) + 1).filter((part) => part.kind === "call");
  if (!calls.length) return oneLine((said ?? parts.at(-1))?.text ?? "");
  const argument = ([name, value]) => (name && `${name}=`) + oneLine(value, 60);
  const written = ({ name, input }) => {
    const given = input.map(argument).join(", ");
    return calls.length === 1 && title.includes(name) ? given : `${name}(${given})`;
  };
  return oneLine(calls.map(written).join(", "));
}
