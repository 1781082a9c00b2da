// The page in an operator's words: what happened, and what to do.

// So that no status rests on colour alone.
const SIGNS = { good: "✓", warn: "⚠\uFE0E", bad: "✕", ended: "■", unknown: "?" };

// A source's states, and then the other kinds of event.
export const KINDS = {
  live: { name: "Running", tone: "good" },
  waiting: {
    name: "No picture yet", tone: "bad", what: "No picture since this run began at",
    advice: "If this lasts, check the camera's power, cable and address. It is being tried all the time.",
  },
  down: {
    name: "Down", tone: "bad", what: "No picture since",
    advice: "Check the camera's power, cable and network. It will be picked up as soon as it is back.",
  },
  stalled: {
    name: "Stalled", tone: "bad", what: "No picture since",
    advice: "If this lasts, check the network, or restart the camera.",
  },
  covered: {
    name: "Covered", tone: "warn", what: "Nothing can be seen since",
    advice: "Uncover or clean the lens, or turn on the light. Until then, the answers mean nothing.",
  },
  unusable: {
    name: "Wrong size", tone: "bad", what: "No answer since",
    advice: "The picture no longer holds the region to be watched. Check the camera's resolution.",
  },
  ended: { name: "Ended", tone: "ended", what: "It ended at", advice: "To read it again, restart the run." },
  shifted: { name: "Picture unusual", tone: "warn" },
  clean: { name: "Picture normal", tone: "good" },
  active: { name: "Adapting", tone: "adapted" },
  backed_off: { name: "Not adapting", tone: "" },
  reset: { name: "Started afresh", tone: "" },
};

export const signed = (text, tone) => (SIGNS[tone] ? `${SIGNS[tone]} ${text}` : text);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (number) => number.toLocaleString("en");

export const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;

export function duration(seconds) {
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

export function clockTime(milliseconds) {
  const date = new Date(milliseconds), today = date.toDateString() === new Date().toDateString();
  const day = today ? "" : `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} `;
  return day + date.toLocaleTimeString("en-GB");
}

export function answerInWords(answer, task) {
  if (!answer) return "Not in use for this frame";
  if (!answer.answered) return "No answer";
  if (task === "raw") return answer.outputs.map(({ name, shape }) => `${name}: [${shape.join(", ")}]`).join("\n");
  if (task === "classify") return answer.words;
  if (!answer.found.length) return task === "detect" ? "Nothing found" : "No label applies";
  if (task === "detect") return answer.words;
  return answer.found.map(({ label, confidence }) => `${label} ${percent(confidence)}`).join(", ");
}

export function agreementInWords({ active, agreement, frozen_agreement }) {
  if (agreement === null) return "";
  const without = active && frozen_agreement !== null ? ` Without adapting, about ${percent(frozen_agreement)} would be.` : "";
  return `About ${percent(agreement)} of ${active ? "the adapted" : "the"} answers should be the same as in good conditions.${without}`;
}
