// Makes elements. Stored text reaches the page only through here, and only as text nodes.

// Control characters, lone surrogates, line separators, and marks that reorder what is shown.
const INVISIBLE = /((?![\n\t])[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069])/u;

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
  const more = button(".more", () => fill(element, render(text)), rest);
  const isMidLine = text[start.length] !== "\n";
  const element = el(selector, render(start.trimEnd()), isMidLine && "…", more);
  return element;
}

/** A list that is drawn a page at a time. */
export function paged(selector, items, render, size = 100) {
  const element = el(selector);
  const extend = (start) => {
    element.append(...items.slice(start, start + size).map(render));
    const left = items.length - start - size;
    if (left <= 0) return;
    const showMore = () => {
      more.remove();
      extend(start + size);
    };
    const more = button(".page", showMore, `Show more (${left.toLocaleString("en")} left)`);
    element.append(more);
  };
  extend(0);
  return element;
}

function assign(element, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
}

function appendText(element, text) {
  for (const [at, run] of text.split(INVISIBLE).entries()) {
    element.append(at % 2 ? escaped(run) : run);
  }
}

function escaped(character) {
  const code = character.charCodeAt(0).toString(16).padStart(4, "0");
  return el(character === "\r" ? "span.escape.return" : "span.escape", `\\u${code}`);
}
