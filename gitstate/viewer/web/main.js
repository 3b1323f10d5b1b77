// Holds the selection, keeps it in the address, and has each part of the page show it.

import { changeCount, changesView } from "./changes.js";
import { conversationView } from "./conversation.js";
import { diffStates } from "./diff.js";
import { byId, el, fill } from "./dom.js";
import { createFinder } from "./finder.js";
import { showOverview, showStep } from "./heading.js";
import { listenForKeys } from "./keyboard.js";
import { createPlots } from "./plots.js";
import { openRun } from "./run.js";
import { stateView } from "./state.js";
import { createTimeline } from "./timeline.js";

const VIEWS = new Map([
  ["conversation", conversationView],
  ["changes", changesView],
  ["state", stateView],
]);
const TYPING_MILLISECONDS = 150;
// Browsers refuse to change the address as fast as a held key repeats.
const ADDRESS_MILLISECONDS = 200;

function start(run) {
  const hasConversation = run.steps.some((step) => step.conversation);
  const names = [...VIEWS.keys()].slice(hasConversation ? 0 : 1);
  let selection = {};
  const actions = {
    select(change) {
      if (change.tab && !names.includes(change.tab)) return;
      selection = { ...selection, reveal: undefined, ...change };
      show();
    },
    compare: (from) => actions.select(from ? { from, tab: "changes" } : { from }),
    trace: (step, path) => finder.trace(step, path),
    dismiss() {
      if (byId("finder").hidden && selection.from) actions.compare();
      finder.close();
      byId("timeline").focus();
    },
  };
  const finder = createFinder(byId("finder"), run, actions);
  const showTimeline = createTimeline(byId("timeline"), run, actions);
  const showPlots = createPlots(byId("plots"), run, actions);
  const tabs = names.map((tab) => {
    const properties = { type: "button", role: "tab", onclick: () => actions.select({ tab }) };
    return el("button", properties, tab[0].toUpperCase() + tab.slice(1), el("span.tally"));
  });

  const writeAddress = debounced(ADDRESS_MILLISECONDS, () => {
    const { step, tab, from } = selection;
    const base = from ? `&from=${run.ref(from)}` : "";
    history.replaceState(null, "", `#step=${run.ref(step)}&tab=${tab}${base}`);
  });

  function show() {
    const { step, from, tab } = selection;
    const changes = diffStates(run.state(from ?? step.parent), run.state(step));
    const tallies = { conversation: step.errors.length, changes: changeCount(changes, step, from) };
    tabs.forEach((element, at) => {
      element.setAttribute("aria-selected", names[at] === tab);
      element.lastChild.classList.toggle("error", names[at] === "conversation");
      fill(element.lastChild, String(tallies[names[at]] || ""));
    });
    showTimeline(selection);
    showPlots(selection);
    showStep(byId("step"), run, selection, actions);
    byId("view").className = tab;
    VIEWS.get(tab)(byId("view"), run, selection, changes, actions);
    writeAddress();
  }

  function readAddress() {
    const asked = new URLSearchParams(location.hash.slice(1));
    const [step, from] = ["step", "from"].map((name) => run.find(asked.get(name) ?? ""));
    const tab = names.includes(asked.get("tab")) ? asked.get("tab") : names[0];
    actions.select({ step: step ?? run.head, from, tab });
  }

  byId("search").oninput = debounced(TYPING_MILLISECONDS, () => {
    const text = byId("search").value;
    const step = text.startsWith("@") && run.find(text);
    if (step) actions.select({ step });
    if (text && !step) finder.search(text);
    else finder.close();
  });
  byId("search").onkeydown = ({ key }) => {
    if (key !== "Enter" && key !== "ArrowDown") return;
    const isOpen = !byId("finder").hidden;
    ((isOpen && byId("finder").querySelector(".answer")) || byId("timeline")).focus();
  };

  document.title = `${run.agent} · gitstate`;
  fill(byId("agent"), run.agent);
  fill(byId("tabs"), tabs);
  showOverview(byId("overview"), run, actions);
  listenForKeys(run, () => selection, actions);
  addEventListener("hashchange", readAddress);
  readAddress();
  byId("timeline").focus({ focusVisible: false });
}

function debounced(milliseconds, act) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, milliseconds);
  };
}

byId("theme").onclick = () => {
  const { style } = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : prefersDark;
  style.colorScheme = isDark ? "light" : "dark";
};

openRun(byId("run").textContent).then(start, (error) => {
  const advice = "The file may be cut short, or the browser too old. Run `gitstate view` again.";
  fill(byId("overview"), "");
  fill(byId("view"), el("p.fault.error", `This run can't be opened (${error.message}). ${advice}`));
});
