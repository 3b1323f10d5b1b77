// What steps did to the working folder. The lines come ready to show.

import { el, paged } from "./dom.js";
import { plural } from "./format.js";

/** The page has no whole files, so a comparison shows each step between its two ends. */
export function filesView(step, from) {
  const steps = (from ? between(from, step) : [step]).filter((one) => one.files);
  if (!steps.length) return null;
  const section = (one) => {
    const { count, cards } = one.files;
    const rest = count - cards.length;
    return el(
      "section",
      from && el("p.hint", `@${one.number} ${one.name} changed ${plural(count, "file")}.`),
      paged("div.changes", cards, fileCard, 50),
      rest > 0 && el("p.hint", `${plural(rest, "more file")}, which \`gitstate diff\` lists.`),
    );
  };
  return paged("div.files", steps, section, 10);
}

/** The steps that only one of the two has behind it, oldest first. */
function between(first, second) {
  const steps = [];
  for (let [a, b] = [first, second]; a !== b; a = a.parent) {
    if ((a?.index ?? -1) < (b?.index ?? -1)) [a, b] = [b, a];
    steps.push(a);
  }
  return steps.sort((a, b) => a.index - b.index);
}

function fileCard({ op, verb, path, notes, rows }) {
  return el(
    "article.change",
    { "data-op": op },
    el("header", el(`span.op.${op}`, verb), el("code", path), notes && el("span.count", notes)),
    rows.length > 0 && paged("div.lines", rows, ([kind, text]) => el(`div.line.${kind}`, text)),
  );
}
