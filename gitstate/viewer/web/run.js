// The run: its steps, and the state, conversation and faults at each.

import { apply, spliced } from "./patches.js";

const SNAPSHOT_EVERY = 64;
const NO_STATE = { keys: [], items: [] };

export async function openRun(base64) {
  const packed = atob(base64);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < packed.length; at++) bytes[at] = packed.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Run(await new Response(stream).json());
}

/** Values that each follow from an earlier one. Keeps some, so that any is a few steps away. */
class Chain {
  #snapshots = new Map();
  #recent = new Map();

  constructor(first, earlier, next) {
    Object.assign(this, { first, earlier, next });
  }

  at(link) {
    const missing = [];
    let from = link;
    for (; from && !this.#known(from); from = this.earlier(from)) missing.push(from);
    let value = from ? this.#known(from) : this.first;
    for (const later of missing.reverse()) {
      value = this.next(value, later);
      (later.depth % SNAPSHOT_EVERY ? this.#recent : this.#snapshots).set(later, value);
      if (this.#recent.size > SNAPSHOT_EVERY) this.#recent.delete(this.#recent.keys().next().value);
    }
    return value;
  }

  #known(link) {
    return this.#snapshots.get(link) ?? this.#recent.get(link);
  }
}

class Run {
  #states = new Chain(
    NO_STATE,
    (step) => step.parent,
    (state, step) => apply(state, step.patch),
  );
  #conversations = new Chain(
    [],
    (version) => version.base,
    (ids, version) => spliced(ids, version.splices, (added) => added),
  );

  constructor({ agent, argument, head, steps, restores, records, versions, reports, findings }) {
    Object.assign(this, { agent, argument, steps, restores, records, head: steps[head] });
    const lists = reports.map((ids) => ids.map((id) => findings[id]));
    for (const version of versions) linkVersion(version, versions, lists);
    steps.forEach((step, index) => {
      step.index = index;
      step.parent = steps[step.parent];
      step.depth = step.parent ? step.parent.depth + 1 : 0;
      step.conversation = versions[step.conversation];
      step.measures = new Map(step.measures);
      if (step.parent) step.parent.next = step;
      if (step.conversation) step.conversation.step ??= step;
      step.errors = step.conversation?.findings.filter((f) => f.severity === "error") ?? [];
      step.breaks = hasNewError(step.errors, step.parent?.errors ?? []);
    });
    for (let step = this.head; step; step = step.parent) {
      step.isLive = true;
      if (step.parent) step.parent.next = step;
    }
    this.head.next = undefined;
  }

  /** A dict of `memory`, `decisions` and any `extra`; an empty one before the first step. */
  state(step) {
    return this.#states.at(step);
  }

  messages(step) {
    return this.#conversations.at(step.conversation).map((id) => this.records[id]);
  }

  /** The step that `12`, `@12` or a commit id means. Where two share a number, the live one. */
  find(ref) {
    const named = this.steps.filter((step) => String(step.number) === ref.replace(/^@/, ""));
    const byCommit = () => this.steps.find((step) => step.commit === ref.slice(0, 10));
    return named.find((step) => step.isLive) ?? named[0] ?? byCommit();
  }

  ref(step) {
    return this.find(String(step.number)) === step ? String(step.number) : step.commit;
  }
}

/** A version that was not checked keeps the findings of the one that it only added to. */
function linkVersion(version, versions, lists) {
  const base = versions[version.base];
  const removed = version.splices.reduce((sum, [, count]) => sum + count, 0);
  const added = version.splices.reduce((sum, [, , ids]) => sum + ids.length, 0);
  version.base = base;
  version.depth = base ? base.depth + 1 : 0;
  version.length = (base?.length ?? 0) + added - removed;
  const isAppend = base && version.splices.every(([start]) => start >= base.length - 1);
  if (version.report !== null) version.checked = version;
  else if (isAppend) version.checked = base.checked;
  version.findings = lists[version.checked?.report] ?? [];
}

/** Positions shift, so a fault is known by what it says. */
function hasNewError(errors, before) {
  if (errors.length !== before.length) return errors.length > before.length;
  const known = new Set(before.map((finding) => finding.message));
  return errors.some((finding) => !known.has(finding.message));
}
