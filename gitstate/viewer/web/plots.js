// The state's size and each number in `meta`, over the steps.

import { el, fill, svg } from "./dom.js";
import { amount, size } from "./format.js";
import { stepBefore } from "./timeline.js";

const [WIDTH, HEIGHT, HEADROOM] = [1000, 100, 8];
const MOST_MEASURES = 3;
const MOST_DOTS = 40;

export function createPlots(element, run, actions) {
  const everyName = new Set(run.steps.flatMap((step) => [...step.measures.keys()]));
  const names = [...everyName].filter((name) => !isConstant(run, name));
  const stateSize = createPlot(run, actions);
  stateSize.draw("State size", (step) => step.size, size, marks(run));
  const measures = names.slice(0, MOST_MEASURES).map((first) => {
    const plot = createPlot(run, actions);
    const options = names.map((name, at) => el("option", { value: at }, name));
    const onchange = () => draw(names[chooser.value]);
    const chooser = el("select", { "aria-label": "Number to plot", onchange }, options);
    const draw = (name) => {
      const title = names.length > MOST_MEASURES ? chooser : name;
      plot.draw(title, (step) => step.measures.get(name), amount, []);
    };
    chooser.value = names.indexOf(first);
    draw(first);
    return plot;
  });
  const plots = [stateSize, ...measures];
  element.append(...plots.map((plot) => plot.figure));
  return ({ step }) => {
    for (const plot of plots) plot.show(step);
  };
}

function isConstant(run, name) {
  const values = run.steps.flatMap((step) => step.measures.get(name) ?? []);
  return values.length > 1 && values.every((value) => value === values[0]);
}

const xOf = (run, step) => (WIDTH * (step.index + 0.5)) / run.steps.length;

function createPlot(run, actions) {
  const [title, reading, peak] = [el("span.label"), el("span.reading"), el("span.peak")];
  const [cursor, point] = [el("div.cursor"), el("div.point")];
  const chart = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" });
  const area = el("div.chart", chart, cursor, point);
  let [selected, show, drag] = [];

  const stepUnder = (event) => {
    const { left, width } = area.getBoundingClientRect();
    const at = Math.floor(((event.clientX - left) / width) * run.steps.length);
    return run.steps[Math.max(0, Math.min(run.steps.length - 1, at))];
  };
  area.onpointerdown = (event) => {
    area.setPointerCapture(event.pointerId);
    drag = event;
    actions.select({ step: stepUnder(event) }, drag);
  };
  area.onpointermove = (event) =>
    event.buttons ? actions.select({ step: stepUnder(event) }, drag) : show(stepUnder(event), true);
  area.onpointerleave = () => show(selected);

  function draw(name, measure, words, extras) {
    const values = run.steps.map(measure).filter((value) => value !== undefined);
    const most = values.reduce((a, b) => Math.max(a, b));
    const [low, high] = [values.reduce((a, b) => Math.min(a, b), 0), Math.max(most, 0)];
    const y = (value) => HEIGHT - ((value - low) / (high - low || 1)) * (HEIGHT - HEADROOM);
    const place = (step) => `${xOf(run, step).toFixed(2)} ${y(measure(step)).toFixed(1)}`;
    const measured = run.steps.filter((step) => measure(step) !== undefined);
    const live = liveStretches(measured);
    const lines = live.map((steps) => `M${place(steps[0])}L${steps.map(place).join("L")}`);
    const under = live.map((steps, at) => `${lines[at]}V${y(0)}H${xOf(run, steps[0])}Z`).join("");
    const left = measured.filter((step) => !step.isLive);
    const joined = left.map((step) => {
      let earlier = step.parent;
      while (earlier && measure(earlier) === undefined) earlier = earlier.parent;
      return `M${place(earlier ?? step)}L${place(step)}`;
    });
    const isSparse = measured.length < Math.min(MOST_DOTS, run.steps.length);
    const dots = isSparse ? measured.map((step) => `M${place(step)}h0`).join("") : "";
    const paths = { under, abandoned: joined.join(""), line: lines.join(""), dots };
    const drawn = Object.entries(paths).map(([kind, d]) => svg("path", { class: kind, d }));
    fill(chart, extras, drawn);
    fill(title, name);
    fill(peak, `max ${words(most)}`);
    show = (step, isHovered) => {
      const value = measure(step);
      fill(reading, value === undefined ? "–" : words(value), isHovered && ` at @${step.number}`);
      cursor.style.left = point.style.left = `${(100 * xOf(run, step)) / WIDTH}%`;
      point.style.top = `${y(value)}%`;
      point.hidden = value === undefined;
    };
    if (selected) show(selected);
  }

  return {
    figure: el("figure", el("figcaption", title, reading, peak), area),
    draw,
    show(step) {
      selected = step;
      show(step);
    },
  };
}

/** The live line is not drawn across steps that were abandoned. */
function liveStretches(steps) {
  const stretches = [];
  steps.forEach((step, at) => {
    if (step.isLive && steps[at - 1]?.isLive) stretches.at(-1).push(step);
    else if (step.isLive) stretches.push([step]);
  });
  return stretches;
}

/** Bands over the steps whose conversation is broken, and a rule at each restore. */
function marks(run) {
  const width = WIDTH / run.steps.length;
  const band = (step) => `M${step.index * width} 0h${width}v${HEIGHT}h${-width}Z`;
  const rule = (step) => (step ? `M${xOf(run, step)} 0v${HEIGHT}` : "");
  const paths = {
    broken: run.steps.filter((step) => step.errors.length).map(band),
    fault: run.steps.filter((step) => step.breaks && !step.base?.errors.length).map(rule),
    restore: run.restores.map((restore) => rule(stepBefore(run, restore))),
  };
  return Object.entries(paths).map(([kind, d]) => svg("path", { class: kind, d: d.join("") }));
}
