// Makes elements. Stored text reaches the page only through here, and only as text nodes.

import {
  aroundDifference,
  endOf,
  escapeOf,
  hasRightToLeft,
  isMistakenForLeftToRight,
  lookAlike,
  splitAtInvisible,
  startOf,
} from "./text.js";

const NAME_END = 13;

export const byId = (id) => document.getElementById(id);

/** `el("li.row.new", { title, onclick }, ...children)`; the properties may be left out. */
export function el(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) assign(element, children.shift());
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (typeof child === "string") appendText(element, child);
    else if (child) element.append(child);
  }
  return element;
}

export function button(classes, onclick, ...children) {
  return el(`button${classes}`, { type: "button", onclick }, children);
}

export function svg(name, attributes, ...children) {
  const element = document.createElementNS(byId("mark").namespaceURI, name);
  assign(element, attributes);
  return fill(element, children);
}

/** Long text is cut, with a button for the rest. */
export function clamped(selector, text, mostLines = 12, render = (shown) => shown) {
  const start = text
    .slice(0, mostLines * 110)
    .split("\n", mostLines)
    .join("\n")
    .replace(/[\ud800-\udbff]$/, "");
  if (text.length - start.length < 40) return el(selector, render(text));
  const rest = `Show all ${text.length.toLocaleString("en")} characters`;
  const showAll = () => replaceFocus(more, () => fill(element, render(text)));
  const more = button(".more", showAll, rest);
  const isMidLine = text[start.length] !== "\n";
  const element = el(selector, render(start.trimEnd()), isMidLine && "…", more);
  return element;
}

/** A list that is drawn a page at a time. */
export function paged(selector, items, render, size = 100) {
  const element = el(selector);
  const extend = (start) => {
    const drawn = items.slice(start, start + size).map(render);
    element.append(...drawn);
    const left = items.length - start - size;
    if (left <= 0) return drawn[0];
    const showMore = () => {
      replaceFocus(more, () => extend(start + size));
      more.remove();
    };
    const more = button(".page", showMore, `Show more (${left.toLocaleString("en")} left)`);
    element.append(more);
    return drawn[0];
  };
  extend(0);
  return element;
}

/** Draws what a button stood for, and gives the result the button's focus. */
export function replaceFocus(control, draw) {
  const hadFocus = document.activeElement === control;
  const drawn = draw();
  if (hadFocus) focus(drawn);
}

export function focus(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** Unlike `scrollIntoView`, it leaves a notebook around the page where it is. */
export function scrollTo(scroller, target) {
  const offset = target.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
  scroller.scrollTop += offset - scroller.clientHeight / 3;
}

/** Marks the first match of a pattern, showing all of a text if need be. Returns the mark. */
export function markMatch(element, pattern) {
  const nodes = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (nodes.nextNode()) {
    const [found] = nodes.currentNode.data.matchAll(pattern);
    if (!found || nodes.currentNode.parentElement.matches(".more")) continue;
    const [range, mark] = [new Range(), el("mark")];
    range.setStart(nodes.currentNode, found.index);
    range.setEnd(nodes.currentNode, found.index + found[0].length);
    range.surroundContents(mark);
    return mark;
  }
  const buttons = element.querySelectorAll(".more");
  for (const more of buttons) more.click();
  return buttons.length ? markMatch(element, pattern) : undefined;
}

/** A text with the part marked in which it differs from another, and some context. */
export function withDifferenceMarked(text, other, context, most = Infinity) {
  const [before, own, after] = aroundDifference(text, other);
  const spelt = (run, at) => (at % 2 ? escaped(run) : run);
  const isUnseen = lookAlike(own, aroundDifference(other, text)[1]);
  const render = (shown) => (isUnseen ? shown.split(/([^!-~])/u).map(spelt) : shown);
  const mark = own && clamped("mark", startOf(own, most), 12, render);
  return [endOf(before, context), mark, startOf(after, context)];
}

/** A step's name. Where there is no room it loses its middle, since names differ at both ends. */
export function stepName(name) {
  const end = [...name.slice(-2 * NAME_END)].slice(-NAME_END).join("");
  if (name.length < 1.5 * end.length) return el("span.name", name);
  const start = startOf(name.slice(0, -end.length), 300);
  return el(
    "span.name.long",
    { dir: "auto", title: start + end },
    el("span", start),
    el("span", end),
  );
}

function assign(element, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
}

function appendText(element, text) {
  const isBidirectional = hasRightToLeft(text);
  if (isBidirectional) element.classList.add("bidi");
  for (const line of isBidirectional ? text.split(/(?<=\n)/) : [text]) {
    if (isBidirectional && isMistakenForLeftToRight(line)) element.append(el("span.rtl"));
    for (const [at, run] of splitAtInvisible(line).entries()) {
      element.append(at % 2 ? escaped(run) : run);
    }
  }
}

const escaped = (character) =>
  el(character === "\r" ? "span.escape.return" : "span.escape", escapeOf(character));
