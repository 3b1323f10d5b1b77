// The selection in the page's address, for links and for the browser's Back.

// Browsers refuse to change the address as fast as a held key repeats.
const PAUSE_MILLISECONDS = 200;

/** A page in a notebook's frame has none, and must leave the notebook's history alone. */
export const hasAddress = location.protocol !== "about:";

export function addressOf(run, { step, tab, from, list }) {
  const fields = { step: run.ref(step), tab, from: from && run.ref(from), list };
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
}

/** The selection that the address asks for, with a notice if a step of it is not in the run. */
export function readAddress(run, tabs) {
  const asked = new URLSearchParams(location.hash.slice(1));
  const [step, from] = ["step", "from"].map((name) => run.find(asked.get(name) ?? ""));
  const notices = [
    asked.get("step") && !step && `${noSuchStep(asked.get("step"))} This is HEAD instead.`,
    asked.get("from") && !from && `${noSuchStep(asked.get("from"))} Nothing is compared.`,
  ];
  return {
    step: step ?? run.head,
    from,
    tab: tabs.includes(asked.get("tab")) ? asked.get("tab") : tabs[0],
    list: asked.get("list"),
    notice: notices.filter(Boolean).join(" "),
  };
}

export const noSuchStep = (ref) =>
  `This page has no step @${ref.replace(/^@/, "")}: it was pruned, or is newer than the page.`;

/** Each address is an entry in the history, but those of one gesture, such as a drag, share one. */
export function createHistory() {
  let [lastGesture, waiting, timer] = [];
  const settle = () => {
    if (waiting) history.replaceState(null, "", waiting);
    waiting = undefined;
  };
  addEventListener("hashchange", () => {
    [lastGesture, waiting] = [];
  });
  return (address, gesture) => {
    if (!hasAddress) return;
    clearTimeout(timer);
    if (gesture && gesture === lastGesture) {
      waiting = address;
      timer = setTimeout(settle, PAUSE_MILLISECONDS);
    } else {
      settle();
      history.pushState(null, "", address);
    }
    lastGesture = gesture;
  };
}
