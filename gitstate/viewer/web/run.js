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
    (step) => step.base,
    (state, step) => apply(state, step.patch),
  );
  #conversations = new Chain(
    [],
    (version) => version.base,
    (ids, version) => spliced(ids, version.splices, (added) => added),
  );

  constructor({ agent, commands, head, steps, restores, records, versions, reports, findings }) {
    Object.assign(this, { agent, commands, steps, restores, records, head: steps[head] });
    const lists = reports.map((ids) => ids.map((id) => findings[id]));
    for (const version of versions) linkVersion(version, versions, lists);
    steps.forEach((step, index) => {
      step.index = index;
      linkStep(step, steps, versions);
    });
    for (let step = this.head; step; step = step.parent) step.isLive = true;
  }

  /** A dict of `memory`, `decisions` and any `extra`; an empty one before the first step. */
  state(step) {
    return this.#states.at(step);
  }

  /** The records of one version of a list of messages. */
  messages(version) {
    return this.#conversations.at(version).map((id) => this.records[id]);
  }

  /** The lists of messages to choose from at a step, by label, the likeliest first. */
  lists(step) {
    const inside = (step.inside ?? []).map((index) => this.steps[index]).reverse();
    const lists = new Map();
    for (const owner of new Set([...inside, step, step.outer].filter(Boolean))) {
      for (const version of owner.versions) {
        const label = listLabel(owner, version);
        lists.set(lists.has(label) ? `${label} at @${owner.number}` : label, version);
      }
    }
    return lists;
  }

  /** The step that `12`, `@12` or a commit id means. Where two share a number, the live one. */
  find(ref) {
    const bare = ref.replace(/^@/, "");
    const named = this.steps.filter((step) => String(step.number) === bare);
    const byCommit = () =>
      bare.length < 7
        ? undefined
        : this.steps.find((step) => step.commit.startsWith(bare.slice(0, 10)));
    return named.find((step) => step.isLive) ?? named[0] ?? byCommit();
  }

  ref(step) {
    return this.find(String(step.number)) === step ? String(step.number) : step.commit;
  }
}

export const listLabel = ({ subgraph }, { path }) => (subgraph ? `${subgraph}: ${path}` : path);

/** A step's `base` is the last one in the same graph: its parent, unless there are subgraphs. */
function linkStep(step, steps, versions) {
  step.base = steps["base" in step ? step.base : step.parent];
  step.parent = steps[step.parent];
  step.outer = step.subgraph ? step.parent?.outer : step;
  step.depth = step.base ? step.base.depth + 1 : 0;
  step.successors = [];
  step.base?.successors.push(step);
  step.versions = [step.conversation, ...(step.others ?? [])].flatMap((at) => versions[at] ?? []);
  [step.conversation] = step.versions;
  for (const version of step.versions) version.step ??= step;
  step.measures = new Map(step.measures);
  step.stops ??= [];
  step.open ??= step.stops;
  step.errors = errorsOf(step.conversation);
  const isSame = step.conversation?.findings === step.base?.conversation?.findings;
  step.newErrors = isSame ? [] : errorsSince(step.errors, step.base?.errors ?? []);
  step.breaks = step.newErrors.length > 0;
}

const errorsOf = (version) => version?.findings.filter((f) => f.severity === "error") ?? [];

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

/** Positions shift, so a fault is known by what it says. Of two alike, one that stayed put is old. */
function errorsSince(errors, before) {
  let [fresh, left] = [errors, before];
  for (const identity of [(finding) => finding, (finding) => finding.message]) {
    const known = Map.groupBy(left, identity);
    fresh = fresh.filter((finding) => !known.get(identity(finding))?.pop());
    left = [...known.values()].flat();
  }
  return fresh;
}
