// Errors that a step raised, and questions that it waits on.

import { clamped, el } from "./dom.js";

const KINDS = {
  error: { word: "failed", title: "Failed", tone: "error" },
  waiting: { word: "waiting", title: "Waiting", tone: "warning" },
};

export const stopWord = ({ kind }) => KINDS[kind].word;
export const stopTone = ({ kind }) => KINDS[kind].tone;
export const stopTitle = ({ kind, where }) => KINDS[kind].title + (where && ` in ${where}`);

export const stopCard = (stop) =>
  el(`div.stop.fault.${stopTone(stop)}`, el("strong", stopTitle(stop)), clamped("pre", stop.text));
