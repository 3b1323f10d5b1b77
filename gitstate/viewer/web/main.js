// Holds the selection, keeps it in the address, and has each part of the page show it.

import { addressOf, createHistory, noSuchStep, readAddress } from "./address.js";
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
import { switchThemeWith } from "./theme.js";
import { createTimeline } from "./timeline.js";

const VIEWS = new Map([
  ["conversation", conversationView],
  ["changes", changesView],
  ["state", stateView],
]);
const TYPING_MILLISECONDS = 150;

function start(run) {
  const hasConversation = run.steps.some((step) => step.conversation);
  const names = [...VIEWS.keys()].slice(hasConversation ? 0 : 1);
  const remember = createHistory();
  let selection = {};
  const actions = {
    /** The changes of one `gesture` are one step for the browser's Back. */
    select(change, gesture) {
      if (change.tab && !names.includes(change.tab)) return;
      const before = addressOf(run, selection);
      show({ ...selection, reveal: undefined, notice: undefined, ...change });
      if (addressOf(run, selection) !== before) remember(addressOf(run, selection), gesture);
    },
    compare: (from) => actions.select(from ? { from, tab: "changes" } : { from }),
    trace: (step, path) => finder.trace(step, path),
    dismiss() {
      if (byId("finder").hidden && selection.from) actions.compare();
      finder.close();
    },
  };
  const finder = createFinder(byId("finder"), run, () => selection, actions);
  const showTimeline = createTimeline(byId("timeline"), run, actions);
  const showPlots = createPlots(byId("plots"), run, actions);
  const tabs = names.map((tab) => {
    const properties = { type: "button", role: "tab", onclick: () => actions.select({ tab }) };
    return el("button", properties, tab[0].toUpperCase() + tab.slice(1), el("span.tally"));
  });

  function show(chosen) {
    selection = chosen;
    const { step, from, tab, notice } = selection;
    const changes = diffStates(run.state(from ?? step.base), run.state(step));
    const tallies = { conversation: step.errors.length, changes: changeCount(changes, step, from) };
    fill(byId("notice"), notice);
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
  }

  // On the way to "@120" come "@1" and "@12", so a miss goes back to where the typing began.
  let beforeTyping;
  byId("search").oninput = debounced(TYPING_MILLISECONDS, () => {
    const text = byId("search").value;
    const step = text.startsWith("@") && run.find(text.trim());
    if (text && !step && !/^@\d*\s*$/.test(text)) return finder.search(text);
    finder.hide();
    const notice = !step && text.length > 1 ? noSuchStep(text.trim()) : undefined;
    const target = step || (notice ? beforeTyping : undefined);
    if (target || notice || selection.notice)
      actions.select({ step: target ?? selection.step, notice }, "typing");
  });
  byId("search").onfocus = () => {
    beforeTyping = selection.step;
  };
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
  addEventListener("hashchange", () => show(readAddress(run, names)));
  show(readAddress(run, names));
  // In a frame, that would take the keyboard from the notebook.
  if (window === window.top) byId("timeline").focus({ focusVisible: false });
}

function debounced(milliseconds, act) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, milliseconds);
  };
}

switchThemeWith(byId("theme"));
byId("details").onclick = () => {
  byId("details").ariaPressed = document.body.classList.toggle("detailed");
};

openRun(byId("run").textContent).then(start, (error) => {
  const advice = "The file may be cut short, or the browser too old. Run `gitstate view` again.";
  fill(byId("overview"), "");
  fill(byId("view"), el("p.fault.error", `This run can't be opened (${error.message}). ${advice}`));
});
