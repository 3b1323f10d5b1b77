// The tab that shows messages, each call beside its result and each fault where it is.

import { button, clamped, el, fill, paged } from "./dom.js";
import { oneLine, plural } from "./format.js";
import { placed } from "./patches.js";

const PAGE = 20;
const KNOWN_ROLES = ["user", "assistant", "compaction", "unreadable"];

export function conversationView(element, run, { step }) {
  const version = step.conversation;
  if (!version) return fill(element, el("p.hint", "This checkpoint holds no conversation."));
  const isOwn = version.step === step && version.base;
  const fresh = new Set(isOwn ? [...placed(version.splices)].map(([at]) => at) : []);
  const blocks = blocksOf(run.messages(step));
  const blockAt = placeFaults(blocks, version.findings);
  const context = { fresh, place: (at) => (version.lines ? `line ${at + 1}` : `[${at}]`) };
  const thread = el("div.thread");

  function showAround(focus) {
    let [start, end] = [Math.max(0, focus - PAGE), Math.min(blocks.length, focus + PAGE)];
    const draw = (from, to) =>
      blocks.slice(from, to).map((block, n) => drawBlock(block, blocks[from + n - 1], context));
    const showEarlier = () => {
      const [height, stop] = [element.scrollHeight - element.scrollTop, start];
      start = Math.max(0, start - 2 * PAGE);
      earlier.after(...draw(start, stop));
      earlier.hidden = start === 0;
      element.scrollTop = element.scrollHeight - height;
    };
    const showLater = () => {
      later.before(...draw(end, end + 2 * PAGE));
      end += 2 * PAGE;
      later.hidden = end >= blocks.length;
    };
    const earlier = button(".page", showEarlier, "Show earlier messages");
    const later = button(".page", showLater, "Show later messages");
    [earlier.hidden, later.hidden] = [start === 0, end === blocks.length];
    const drawn = draw(start, end);
    fill(thread, earlier, drawn, later);
    const target = drawn[focus - start];
    if (target) element.scrollTop = target.offsetTop - element.clientHeight / 3;
  }

  const last = blocks.length - 1;
  const jump = (finding) => showAround(blockAt(finding) ?? last);
  fill(element, verdict(version, context, jump), thread);
  const [firstFresh] = fresh;
  return jump(step.breaks ? step.errors.at(-1) : { at: firstFresh, ids: [] });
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

function verdict(version, { place }, jump) {
  const { findings, checked } = version;
  const errors = findings.filter((finding) => finding.severity === "error").length;
  const counts = [
    errors && plural(errors, "fault"),
    findings.length > errors && plural(findings.length - errors, "warning"),
  ];
  const words = counts.filter(Boolean).join(", ") || "No faults";
  const unchecked = checked ? `${words} at @${checked.step.number}; not` : "Not";
  const status = checked === version ? words : `${unchecked} checked at this step`;
  const tone = errors ? "error" : findings.length || checked !== version ? "warning" : "sound";
  const row = (finding) =>
    button(
      `.finding.${finding.severity}`,
      () => jump(finding),
      el("code", finding.code),
      el("span.message", finding.message),
      finding.at !== null && el("span.place", place(finding.at)),
    );
  const worstFirst = findings.toSorted((a, b) => a.severity.localeCompare(b.severity));
  const count = plural(version.length, version.lines ? "line" : "item");
  return el(
    `div.verdict.${tone}`,
    el("p", el("strong", status), el("span", `${version.path} · ${count}`)),
    findings.length > 0 && paged("div.findings", worstFirst, row, 20),
  );
}

function drawBlock(block, previous, context) {
  const { fresh, place } = context;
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
  if (part.kind === "text") return clamped("div.prose", part.text.trim(), 14, withCode);
  if (part.kind === "data") return clamped("pre.data", part.text);
  if (part.kind === "thought") {
    return clamped("div.thought", part.text.trim() || "Reasoning, not readable", 3, withCode);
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
    result?.text ? clamped("pre", result.text.trimEnd(), 7) : el("p.absent", absence),
  );
  return el(isFaulty ? "div.exchange.faulty" : "div.exchange", call, outcome);
}

const faultNote = (finding) =>
  el(`p.fault.${finding.severity}`, el("code", finding.code), finding.message);

/** Code and bold text stand out. Nothing else of Markdown is read, so links stay text. */
function withCode(text) {
  return text.split(/(```[\s\S]*?```|`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((run, at) => {
    if (at % 2 === 0) return run;
    if (run.startsWith("```")) return el("code.block", run);
    return run[0] === "`" ? el("code", run.slice(1, -1)) : el("strong", run.slice(2, -2));
  });
}
