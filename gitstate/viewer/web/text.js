// Stored text as a reader needs it: nothing hidden, and each line in its own direction.

// Control characters, lone surrogates, line separators, and all that Unicode says not to draw.
const INVISIBLE = /(?![\n\t])[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{DI}\ufff9-\ufffb]/u;
// Some of those do visible work: inside an emoji, and between the letters of Persian or Hindi.
const AT_WORK = /\p{RGI_Emoji}|(?<=[\u0600-\u0dff])[\u200c\u200d](?=[\u0600-\u0dff])/v;
const EITHER = new RegExp(`${AT_WORK.source}|(${INVISIBLE.source})`, "gv");
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;
const CODE = /[=({["]/;

export const hasRightToLeft = (text) => RIGHT_TO_LEFT.test(text);

/** Runs of text, with each invisible character alone at an odd position. */
export function splitAtInvisible(text) {
  if (!INVISIBLE.test(text)) return [text];
  const runs = [];
  let done = 0;
  for (const { 1: hidden, index } of text.matchAll(EITHER)) {
    if (!hidden) continue;
    runs.push(text.slice(done, index), hidden);
    done = index + hidden.length;
  }
  return [...runs, text.slice(done)];
}

export function escapeOf(character) {
  const code = character.codePointAt(0).toString(16).padStart(4, "0");
  return { "\n": "\\n", "\t": "\\t" }[character] ?? (code[4] ? `\\u{${code}}` : `\\u${code}`);
}

/** Whether a line is Hebrew or Arabic prose, though a browser would go by its first, Latin, word. */
export function isMistakenForLeftToRight(line) {
  const words = line.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  const isMost = 2 * words.filter(hasRightToLeft).length > words.length;
  const start = line.slice(0, line.search(RIGHT_TO_LEFT));
  return isMost && !hasRightToLeft(words[0]) && !CODE.test(start);
}

/** Whether two texts differ at most in spacing, or in how their letters are encoded. */
export function lookAlike(a, b) {
  const look = (text) => text.normalize("NFKC").replace(/\s/g, "");
  return look(a) === look(b);
}

/** `text` as what it shares with `other` at the start, what is its own, and the shared end. */
export function aroundDifference(text, other) {
  const limit = Math.min(text.length, other.length);
  let [head, tail] = [0, 0];
  while (head < limit && text[head] === other[head]) head++;
  while (head + tail < limit && text.at(-1 - tail) === other.at(-1 - tail)) tail++;
  if (head && /[\ud800-\udbff]/.test(text[head - 1])) head--;
  if (tail && /[\udc00-\udfff]/.test(text.at(-tail))) tail--;
  const end = text.length - tail;
  return [text.slice(0, head), text.slice(head, end), text.slice(end)];
}

/** The start or the end of a text, in whole characters, with "…" for the rest. */
export const startOf = (text, most) =>
  text.length > most ? `${text.slice(0, most).replace(/[\ud800-\udbff]$/, "")}…` : text;
export const endOf = (text, most) =>
  text.length > most ? `…${text.slice(-most).replace(/^[\udc00-\udfff]/, "")}` : text;
