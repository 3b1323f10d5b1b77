// The tab that shows messages, each call beside its result and each fault where it is.

import { button, clamped, el, fill, markMatch, paged, replaceFocus, scrollTo } from "./dom.js";
import { oneLine, plural } from "./format.js";
import { placed } from "./patches.js";
import { stopCard, stopTitle, stopTone } from "./stops.js";

const PAGE = 20;
const STYLED = /(```[\s\S]*?```|`[^`\n]+`|(?<![\w)])\*\*[^\s*][^*\n]*\*\*(?!\w))/;
const KNOWN_ROLES = ["user", "assistant", "compaction", "unreadable"];

export function conversationView(element, run, { step, list, reveal }, _changes, actions) {
  const lists = run.lists(step);
  const label = lists.has(list) ? list : [...lists.keys()][0];
  const version = lists.get(label);
  const stops = step.open.map(stopCard);
  if (!version) return fill(element, el("p.hint", "This checkpoint holds no conversation."), stops);
  const isOwn = version.step === step && version.base;
  const fresh = new Set(isOwn ? [...placed(version.splices)].map(([at]) => at) : []);
  const blocks = blocksOf(run.messages(version));
  const blockAt = placeFaults(blocks, version.findings);
  const newErrors = new Set(version === step.conversation ? step.newErrors : []);
  const place = (at) => (version.lines ? `line ${at + 1}` : `[${at}]`);
  const context = { fresh, newErrors, place };
  const thread = el("div.thread");

  /** Draws the blocks around one, and returns that one's element. */
  function showAround(middle) {
    let [start, end] = [Math.max(0, middle - PAGE), Math.min(blocks.length, middle + PAGE)];
    const draw = (from, to) =>
      blocks.slice(from, to).map((block, n) => drawBlock(block, blocks[from + n - 1], context));
    const showEarlier = () => {
      const [height, stop] = [element.scrollHeight - element.scrollTop, start];
      start = Math.max(0, start - 2 * PAGE);
      const added = draw(start, stop);
      earlier.after(...added);
      earlier.hidden = start === 0;
      element.scrollTop = element.scrollHeight - height;
      return added.at(-1);
    };
    const showLater = () => {
      const added = draw(end, end + 2 * PAGE);
      later.before(...added);
      end += 2 * PAGE;
      later.hidden = end >= blocks.length;
      return added[0];
    };
    const earlier = button(
      ".page",
      () => replaceFocus(earlier, showEarlier),
      "Show earlier messages",
    );
    const later = button(".page", () => replaceFocus(later, showLater), "Show later messages");
    [earlier.hidden, later.hidden] = [start === 0, end === blocks.length];
    const drawn = draw(start, end);
    fill(thread, earlier, drawn, later, stops);
    return drawn[middle - start] ?? thread;
  }

  const showPlace = (finding) => showAround(blockAt(finding) ?? blocks.length - 1);
  const jump = (finding) => scrollTo(element, showPlace(finding));
  const source = lists.size > 1 ? chooser(element, lists, label, actions) : label;
  fill(element, verdict(version, step.open, source, context, jump), thread);
  if (reveal?.message) {
    const block = showPlace(reveal.message);
    block.classList.add("revealed");
    return scrollTo(element, markMatch(block, reveal.pattern) ?? block);
  }
  const [[firstFresh], [newError]] = [fresh, newErrors];
  const block = showPlace(newError ?? { at: stops.length ? undefined : firstFresh, ids: [] });
  return scrollTo(
    element,
    (newError ? block.querySelector(".fault.new-fault") : stops[0]) ?? block,
  );
}

function chooser(view, lists, chosen, actions) {
  const labels = [...lists.keys()];
  const onchange = () => {
    actions.select({ list: labels[element.selectedIndex] });
    view.querySelector("select").focus({ preventScroll: true });
  };
  const options = labels.map((label) => el("option", label));
  const element = el("select", { "aria-label": "List of messages", onchange }, options);
  element.selectedIndex = labels.indexOf(chosen);
  return element;
}

/** Gives each block its findings. Returns the function that finds a finding's block. */
function placeFaults(blocks, findings) {
  // One record shows in several blocks when it holds results.
  const holders = [];
  blocks.forEach((block, n) => {
    for (const at of block.places) holders[at] = [...(holders[at] ?? []), n];
  });
  const blockAt = ({ at, ids }) => {
    const hasId = (n) => blocks[n].parts?.some(({ id }) => ids.includes(id));
    return holders[at]?.find(hasId) ?? holders[at]?.at(-1);
  };
  for (const finding of findings) blocks[blockAt(finding)]?.findings.push(finding);
  return blockAt;
}

/**
 * A block is a message, or a stretch of a host's own records. A result joins the block of its call,
 * and `places` are the positions of all the records that a block shows.
 */
function blocksOf(records) {
  const blocks = [];
  const waiting = new Map();
  const wait = (key, call) => {
    // Ids repeat in some runs. Then a result belongs to the latest turn, and in it to the first call.
    const queue = waiting.get(key);
    if (queue?.[0]?.block === call.block) queue.push(call);
    else waiting.set(key, [call]);
  };
  const claim = (key) => waiting.get(key)?.find((call) => !call.result);
  records.forEach((record, at) => {
    if (!record.parts) {
      if (!blocks.at(-1)?.labels) blocks.push({ at, places: [], findings: [], labels: [] });
      blocks.at(-1).places.push(at);
      blocks.at(-1).labels.push(record.label);
      return;
    }
    const block = { at, places: [at], findings: [], record, parts: [] };
    for (const part of record.parts) {
      const call =
        part.kind === "result" && ((part.id && claim(`#${part.id}`)) || claim(` ${part.name}`));
      if (call) {
        Object.assign(call, { result: part, resultAt: at });
        call.block.places.push(at);
        continue;
      }
      const shown = part.kind === "call" ? { ...part, block } : part;
      if (part.kind === "call") wait(part.id ? `#${part.id}` : ` ${part.name}`, shown);
      block.parts.push(shown);
    }
    if (block.parts.length || !record.parts.length) blocks.push(block);
  });
  return blocks;
}

function verdict(version, [stop], source, { newErrors, place }, jump) {
  const { findings, checked } = version;
  const errors = findings.filter((finding) => finding.severity === "error").length;
  const counts = [
    errors && plural(errors, "fault"),
    findings.length > errors && plural(findings.length - errors, "warning"),
  ];
  const words = counts.filter(Boolean).join(", ") || "No faults";
  const unchecked = checked ? `${words} at @${checked.step.number}; not` : "Not";
  const status = checked === version ? words : `${unchecked} checked at this step`;
  const isSound = !findings.length && checked === version;
  const tone = errors ? "error" : stop ? stopTone(stop) : isSound ? "sound" : "warning";
  const headline = [stop && stopTitle(stop), !(stop && isSound) && status].filter(Boolean);
  const row = (finding) =>
    button(
      `.finding.${finding.severity}`,
      () => jump(finding),
      newErrors.has(finding) && el("span.badge.error", "new"),
      el("code", finding.code),
      el("span.message", finding.message),
      finding.at !== null && el("span.place", place(finding.at)),
    );
  const worstFirst = findings.toSorted(
    (a, b) => newErrors.has(b) - newErrors.has(a) || a.severity.localeCompare(b.severity),
  );
  const count = plural(version.length, version.lines ? "line" : "item");
  return el(
    `div.verdict.${tone}`,
    el("p", el("strong", headline.join(" · ")), el("span", source, ` · ${count}`)),
    findings.length > 0 && paged("div.findings", worstFirst, row, 20),
  );
}

function drawBlock(block, previous, context) {
  const { fresh, newErrors, place } = context;
  const faultNote = (finding) =>
    el(
      `p.fault.${finding.severity}${newErrors.has(finding) ? ".new-fault" : ""}`,
      newErrors.has(finding) && el("span.badge.error", "new"),
      el("code", finding.code),
      finding.message,
    );
  const unplaced = new Set(block.findings);
  const isFresh = block.places.some((at) => fresh.has(at)) ? ".fresh" : "";
  if (block.labels) {
    const labels = oneLine([...new Set(block.labels)].join(" · "));
    return el(`div.records${isFresh}`, el("p", labels), [...unplaced].map(faultNote));
  }
  const { role, stopped } = block.record;
  const parts = block.parts.map((part) => {
    const own = [...unplaced].filter((finding) => part.id && finding.ids.includes(part.id));
    for (const finding of own) unplaced.delete(finding);
    return [drawPart(part, own.length > 0, context), own.map(faultNote)];
  });
  const kind = KNOWN_ROLES.includes(role) ? role : "other";
  const continues =
    previous?.at === block.at - 1 && previous.record?.role === role ? ".continues" : "";
  return el(
    `article.message.${kind}${isFresh}${continues}`,
    el("header", el("span.role", oneLine(role, 12) || "item"), el("span.place", place(block.at))),
    el(
      "div.parts",
      parts,
      stopped && el("p.stopped", `Stopped: ${stopped}`),
      !parts.length && !stopped && el("p.absent", "Empty"),
      [...unplaced].map(faultNote),
    ),
  );
}

function drawPart(part, isFaulty, context) {
  if (part.kind === "text") return clamped("div.prose", part.text, 14, withCode);
  if (part.kind === "data") return clamped("pre.data", part.text);
  if (part.kind === "thought") {
    return clamped("div.thought", part.text || "Reasoning, not readable", 3, withCode);
  }
  const isCall = part.kind === "call";
  const result = isCall ? part.result : part;
  const argument = ([name, value]) =>
    el(
      value.includes("\n") ? "div.argument.tall" : "div.argument",
      name && el("span.label", name),
      clamped("pre", value, 5),
    );
  const call = el(
    "div.call",
    el("header", el("strong", part.name || "tool"), el("span.id", part.id)),
    isCall ? part.input.map(argument) : el("p.absent", "No call"),
  );
  const absence = result ? "Empty" : isFaulty ? "Never answered" : "None at this step";
  const outcome = el(
    result?.failed ? "div.result.failed" : "div.result",
    el(
      "header",
      el("span", result?.failed ? "Failed" : "Result"),
      part.result && el("span.id", context.place(part.resultAt)),
    ),
    result?.text ? clamped("pre", result.text, 7) : el("p.absent", absence),
  );
  return el(isFaulty ? "div.exchange.faulty" : "div.exchange", call, outcome);
}

/** Code and bold text stand out, with their marks. Nothing else of Markdown is read. */
function withCode(text) {
  return text.split(STYLED).map((run, at) => {
    if (at % 2 === 0) return run;
    if (run.startsWith("```")) return el("code.block", run);
    return el(run[0] === "`" ? "code" : "strong", run);
  });
}
