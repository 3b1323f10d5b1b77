// The list of steps, with restores and abandoned lines. Only the rows in sight exist.

import { el, fill, stepName, svg } from "./dom.js";
import { growth, lastSaid, oneLine, plural } from "./format.js";
import { summary } from "./patches.js";
import { stopTone, stopWord } from "./stops.js";

const ROW = 44;
const LANE = 13;
const MOST_LANES = 5;

export function createTimeline(element, run, actions) {
  const rows = rowsOf(run);
  const rowOf = new Map(rows.map((row, at) => [row.step, at]));
  const { lanes, strands } = layOut(run, rowOf);
  const width = LANE * strands.reduce((most, strand) => Math.max(most, strand.lane), 0) + 28;
  const sheet = el("div.sheet");
  sheet.style.height = `${rows.length * ROW}px`;
  element.append(sheet);
  let selection = {};

  function draw() {
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - 4);
    const last = Math.min(rows.length, first + Math.ceil(element.clientHeight / ROW) + 9);
    const paths = strands.filter((strand) => strand.top < last && strand.bottom >= first);
    const graph = svg("svg", { class: "graph", width, height: (last - first) * ROW });
    graph.style.top = `${first * ROW}px`;
    graph.append(...paths.map((strand) => strandPath(strand, first, last)));
    const shown = rows.slice(first, last).map(({ step, restore }, offset) => {
      const row = step ? stepRow(run, step, selection, actions) : restoreRow(run, restore, actions);
      row.style.top = `${(first + offset) * ROW}px`;
      row.style.paddingLeft = `${width}px`;
      if (step) graph.append(dot(step, lanes.get(step), offset, step === selection.step));
      return row;
    });
    fill(sheet, shown, graph);
  }

  function bringIntoSight(step) {
    const top = rowOf.get(step) * ROW;
    const { scrollTop, clientHeight } = element;
    const margin = clientHeight < 3 * ROW ? 0 : ROW;
    const nearest = Math.min(top - margin, Math.max(scrollTop, top + ROW + margin - clientHeight));
    const isFar = Math.abs(nearest - scrollTop) > 2 * ROW;
    element.scrollTop = isFar ? top - (clientHeight - ROW) / 2 : nearest;
  }

  element.addEventListener("scroll", draw, { passive: true });
  new ResizeObserver(() => {
    bringIntoSight(selection.step);
    draw();
  }).observe(element);
  return (chosen) => {
    if (chosen.step !== selection.step) bringIntoSight(chosen.step);
    selection = chosen;
    element.setAttribute("aria-activedescendant", `step-${chosen.step.index}`);
    draw();
  };
}

/** The last step that was saved before a restore. */
export function stepBefore(run, restore) {
  return run.steps.findLast((step) => step.time <= restore.time || step.number <= restore.from);
}

function rowsOf(run) {
  const rows = run.steps.map((step) => [{ step }]);
  for (const restore of run.restores) rows[stepBefore(run, restore)?.index]?.push({ restore });
  return rows.flat();
}

/** The live line has the first lane, and each abandoned one the first that is free. */
function layOut(run, rowOf) {
  const lanes = new Map();
  const strands = [];
  const freeAbove = [];
  for (const tip of [run.head, ...run.steps.toReversed()]) {
    if (lanes.has(tip)) continue;
    const line = [];
    for (let step = tip; step && !lanes.has(step); step = step.parent) line.push(step);
    const fork = line.at(-1).parent;
    const [top, bottom] = [rowOf.get(fork ?? line.at(-1)), rowOf.get(tip)];
    let lane = tip.isLive ? 0 : 1;
    while (lane && lane < MOST_LANES - 1 && freeAbove[lane] <= bottom) lane++;
    freeAbove[lane] = Math.min(top, freeAbove[lane] ?? top);
    for (const step of line) lanes.set(step, lane);
    strands.push({ lane, top, bottom, from: lanes.get(fork) ?? lane });
  }
  return { lanes, strands };
}

const laneX = (lane) => 16 + lane * LANE;

function strandPath({ lane, from, top, bottom }, first, last) {
  const y = (row) => (Math.max(first - 2, Math.min(row, last)) - first + 0.5) * ROW;
  const [x, start] = [laneX(lane), y(top)];
  const bend = `C${laneX(from)} ${start + 20} ${x} ${start + 10} ${x} ${start + 30}`;
  const d = `M${laneX(from)} ${start}${from === lane ? "" : bend}V${y(bottom)}`;
  return svg("path", { d, class: lane ? "abandoned" : "live" });
}

function dot(step, lane, offset, isSelected) {
  const isBroken = step.errors.length || step.stops.some(({ kind }) => kind === "error");
  const kind = isBroken ? "broken" : step.isLive ? "live" : "abandoned";
  const [cx, cy] = [laneX(lane), (offset + 0.5) * ROW];
  const r = isSelected || step.breaks ? 5 : 3.5;
  return svg("circle", { cx, cy, r, class: isSelected ? `${kind} selected` : kind });
}

function stepRow(run, step, selection, actions) {
  const [stop] = step.stops;
  const resumed = step.answer && `resumed with ${oneLine(step.answer, 60)}`;
  const what = [resumed, stop && stopGist(step, stop), gist(run, step) || changed(step)];
  const properties = {
    id: `step-${step.index}`,
    role: "option",
    "aria-selected": step === selection.step,
    "aria-posinset": step.index + 1,
    "aria-setsize": run.steps.length,
    onclick: (event) => (event.shiftKey ? actions.compare(step) : actions.select({ step })),
  };
  return el(
    `div.row${step.isLive ? "" : ".abandoned"}${step.subgraph ? ".inner" : ""}`,
    properties,
    el(
      "div.title",
      el("span.number", `@${step.number}`),
      stepName(step.name),
      step === run.head && el("span.badge.head", "HEAD"),
      step === selection.from && el("span.badge", "from"),
      step.breaks && el("span.badge.error", "fault"),
      stop && el(`span.badge.${stopTone(stop)}`, stopWord(stop)),
      step.effects && effectsBadge(step.effects),
      el("span.growth", growth(step.size - (step.parent?.size ?? 0))),
    ),
    el("div.gist", what.filter(Boolean).join("; ") || "no change"),
  );
}

const stopGist = ({ name }, { where, text }) =>
  oneLine(name.startsWith(where) ? text : `${where}: ${text}`);

function changed({ patch, files }) {
  const only = files?.count === 1 && files.cards[0]?.path;
  return [files && (only || plural(files.count, "file")), summary(patch)]
    .filter(Boolean)
    .join(", ");
}

function effectsBadge(effects) {
  const isInDoubt = effects.some(({ status }) => status === "unknown");
  return el(isInDoubt ? "span.badge.error" : "span.badge", plural(effects.length, "effect"));
}

function restoreRow(run, restore, actions) {
  const step = run.find(String(restore.to));
  return el(
    "div.row.restore",
    { onclick: () => step && actions.select({ step }) },
    el("span", `↩ Restored @${restore.to}, leaving @${restore.from}`),
  );
}

/** What was last said, in a step that only added to the conversation. */
function gist(run, step) {
  const { conversation } = step;
  if (conversation?.step !== step || conversation.splices.some(([, count]) => count)) return "";
  const added = conversation.splices.flatMap(([, , ids]) => ids.slice(-20));
  return lastSaid(
    added.map((id) => run.records[id]),
    step.name,
  );
}
