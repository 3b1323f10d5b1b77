// A value as a folding tree. What is folded is not drawn.

import { button, clamped, el, fill } from "./dom.js";
import {
  countText,
  isBytes,
  isContainer,
  keyText,
  pathText,
  preview,
  scalarText,
  stepTo,
  typeName,
} from "./values.js";

const GROUP = 100;

/**
 * `folds` maps a path's text to whether it is open, and is kept up to date. Without a word there,
 * `isOpen(value, path)` decides. `marks` gives some paths a class, and `onKey(path)` takes clicks.
 */
export function tree(value, path, { folds = new Map(), marks = new Map(), isOpen, onKey }) {
  function node(item, itemPath, label) {
    const id = pathText(itemPath);
    const mark = marks.has(id) ? `.${marks.get(id)}` : "";
    const type = typeName(item) && el("span.type", { title: item.type }, typeName(item));
    if (!isContainer(item)) return el(`div.node.leaf${mark}`, label, type, scalar(item));
    const count = el("span.count", countText(item));
    if (!item.items.length) {
      return el(`div.node.leaf${mark}`, label, type, el("span.empty", preview(item)));
    }
    const head = [label, type, count, el("span.preview", preview(item))];
    const children = () => stretch(item, itemPath, 0, item.items.length);
    return fold(`div.node${mark}`, id, isOpen(item, itemPath), head, children);
  }

  function stretch(container, parentPath, start, end) {
    let span = 1;
    while (end - start > span * GROUP) span *= GROUP;
    const nodes = [];
    let hasMarked = false;
    for (let at = start; at < end; at += span) {
      const step = stepTo(container, at);
      const [stop, inner] = [Math.min(at + span, end), [...parentPath, step]];
      if (span === 1) {
        nodes.push(node(container.items[at], inner, key(step, inner)));
        continue;
      }
      const holdsMark = () =>
        container.items
          .slice(at, stop)
          .some((_, n) => marks.has(pathText([...parentPath, stepTo(container, at + n)])));
      const id = `${pathText(parentPath)} ${at}+${span}`;
      const head = el("span.count", `${at} … ${stop - 1}`);
      const children = () => stretch(container, parentPath, at, stop);
      const isMarked = marks.has(pathText(parentPath)) && holdsMark();
      const isFirstMarked = isMarked && !hasMarked;
      hasMarked ||= isMarked;
      nodes.push(fold(`div.group${isMarked ? ".within" : ""}`, id, isFirstMarked, head, children));
    }
    return nodes;
  }

  function key(step, keyPath) {
    const kind = typeof step === "string" ? "" : typeof step === "number" ? ".index" : ".literal";
    const element = button(`.key${kind}`, () => onKey(keyPath), keyText(step));
    element.title = `History of ${pathText(keyPath)}`;
    return element;
  }

  function fold(selector, id, byDefault, head, children) {
    const body = el("div.children");
    const set = (open) => {
      toggle.setAttribute("aria-expanded", open);
      fill(body, open && children());
    };
    const toggle = el("button.toggle", { type: "button", "aria-label": `Fold ${id}` });
    const onclick = (event) => {
      if (event.target.closest(".key")) return;
      folds.set(id, toggle.getAttribute("aria-expanded") !== "true");
      set(folds.get(id));
    };
    set(folds.get(id) ?? byDefault);
    return el(selector, el("div.head", { onclick }, toggle, head), body);
  }

  if (path.length) return el("div.tree", node(value, path, null));
  return el("div.tree", stretch(value, path, 0, value.items.length));
}

function scalar(value) {
  if (typeof value === "string") return clamped("span.value.string", value, 6);
  const isNumber = typeof value === "number" || /^(int|float|Decimal)$/.test(value?.type);
  const kind = isBytes(value) ? "string" : isNumber ? "numeral" : "constant";
  return clamped(`span.value.${kind}`, scalarText(value), 6);
}
