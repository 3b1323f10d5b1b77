// Numbers, sizes and times in words.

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
  const line = text
    .slice(0, most * 4)
    .replace(/\s+/g, " ")
    .trim();
  return line.length > most ? `${line.slice(0, most).replace(/[\ud800-\udbff]$/, "")}…` : line;
}

/** The last words or call in some messages. A tool that `title` names is not named again. */
export function lastSaid(records, title = "") {
  const parts = records.flatMap((record) => record.parts ?? []);
  const said = parts.findLast((part) => part.kind === "text" && part.text.trim());
  const part = said ?? parts.findLast((found) => found.kind === "call") ?? parts.at(-1);
  if (part?.kind !== "call") return oneLine(part?.text ?? "").replace(/`|\*\*/g, "");
  const tool = title.includes(part.name) ? "" : part.name;
  return oneLine(`${tool} ${part.input.map(([, value]) => oneLine(value)).join(" ")}`);
}
