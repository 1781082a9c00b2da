// Asks the run for its status, and shows it. Whatever is not known to be so now must look old.

import { drawChart } from "./page.chart.js";
import { element, setList, setText } from "./page.dom.js";
import { drawPicture } from "./page.picture.js";
import {
  KINDS, agreementInWords, answerInWords, clockTime, count, duration, percent, sentence, signed,
} from "./page.words.js";

const REFRESH_MS = 400;
const HIDDEN_REFRESH_MS = 3000; // for the tab's title
const LATE_MS = 3000;
const PATIENCE_MS = 10000;
const STUCK_SECONDS = 10;
const AGED_SECONDS = 3; // a picture's caption gives its age from then on
const TONES = ["bad", "warn", "ended"]; // the worst first
const CHART_TITLES = { detect: "Confidence of the best box", multilabel: "Confidence of the best label", raw: "History" };

const buttons = [...document.querySelectorAll("nav button")];
let span;
let status = null; // the last that came
let heardAt = 0, askedAt = 0, waiting = false;
let runBegan = 0; // by this browser's clock, since a device's is often wrong

const clock = (ago) => clockTime(runBegan + 1000 * (status.uptime - ago));

function setChip(chip, { name, tone = "unknown" }) {
  setText(chip, signed(name, tone));
  chip.dataset.tone = tone;
}

function stateInWords({ state, ago }) {
  const { name } = KINDS[state];
  if (state === "live") return name;
  return state === "ended" ? `${name} ${duration(ago)} ago` : `${name} ${state === "waiting" ? "after" : "for"} ${duration(ago)}`;
}

function showHealth(part, source, lost) {
  const { state, ago, reason } = source.status, { tone, what, advice } = KINDS[state];
  const known = state === "live" && !lost;
  if (lost) setChip(part("state"), { name: "State unknown" });
  else setChip(part("state"), { name: stateInWords(source.status), tone });

  part("notice").hidden = lost || !what;
  part("notice").dataset.tone = tone;
  setText(part("what"), what ? `${what} ${clock(ago)}.` : "");
  setText(part("advice"), advice ?? "");
  setText(part("cause"), sentence(reason));

  if (!known) setChip(part("input"), { name: "Health unknown" });
  else if (source.shifted === null) setChip(part("input"), { name: "Picture not judged" });
  else setChip(part("input"), KINDS[source.shifted ? "shifted" : "clean"]);
  setChip(part("adaptation"), KINDS[source.active ? "active" : "backed_off"]);
  part("adaptation").hidden = !known;
  setText(part("reason"), known ? sentence(source.reason) : "");
  setText(part("agreement"), known ? agreementInWords(source) : "");
}

function showLatest(card, part, { latest, status: { state, ago } }, lost) {
  // A source that is back still has the answer from before its outage, until it gives another.
  const old = Boolean(lost) || !["live", "covered"].includes(state) || !latest || latest.ago > ago;
  card.classList.toggle("old", old);
  card.classList.toggle("meaningless", state === "covered");
  part("frame").hidden = part("answers").hidden = !latest;
  if (!latest) return setText(part("stamp"), "No picture in this run");

  const age = `${duration(latest.ago + (lost?.unheard ?? 0))} ago`;
  setText(part("stamp"), old ? `Old picture, from ${age}` : "");
  drawPicture(part("frame"), latest);
  const delay = latest.age !== null && `answered in ${Math.round(1000 * latest.age)} ms`;
  const caption = [clock(latest.ago), `Frame ${count(latest.frame)}`, latest.file, old || latest.ago > AGED_SECONDS ? age : delay];
  setText(card.querySelector("figcaption"), caption.filter(Boolean).join(" · "));
  for (const model of ["frozen", "adapted"]) {
    const box = part(`answer.${model}`), answer = latest[model];
    box.classList.toggle("unused", !answer);
    setText(box.querySelector(".label"), answerInWords(answer, status.task));
    setText(box.querySelector(".served"), model !== latest.served ? "" : old ? "last served" : "served");
    box.querySelector(".meter").hidden = status.task !== "classify";
    box.querySelector(".bar").style.width = percent(answer?.confidence ?? 0);
    setText(box.querySelector(".confidence"), answer?.answered ? percent(answer.confidence ?? 0) : "");
  }
}

function showCounts(list, source, lost) {
  const { counts, saved_ago, drift } = source;
  const saved = saved_ago === null ? "not yet" : `${duration(saved_ago + (lost?.unheard ?? 0))} ago`;
  const rows = Object.entries({
    "Frames in all": count(counts.frames),
    "Learned from": count(counts.learned_frames),
    "Updates": count(counts.updates),
    "Fresh starts": count(counts.resets),
    "State saved": source.keeps_state ? saved : "not kept",
    "Frames this run": count(counts.answered),
    "Answers differ": counts.answered ? percent(counts.differing / counts.answered) : "–",
    "Dropped": count(counts.dropped),
    "Reconnections": count(counts.reconnects),
    "Skipped": count(counts.skipped_frames + counts.unreadable),
    "Drift (limit 1)": drift === null || lost || source.status.state !== "live" ? "–" : drift.toFixed(1),
  });
  setList(list, rows, ([name]) => name,
    ([name]) => element("div", "", element("dt", "", name), element("dd", "")),
    (row, [, value]) => setText(row.lastChild, value));
}

function eventRow({ kind, frame, reason }) {
  const { name, tone } = KINDS[kind];
  const row = element("li", "", element("span", "when"), element("span", "kind", name), element("span", "why", sentence(reason)));
  row.dataset.tone = tone;
  row.title = `Frame ${count(frame)}`;
  return row;
}

function showSource(card, source, lost) {
  const part = (name) => card.querySelector(`.${name}`);
  setText(part("name"), source.name);
  showHealth(part, source, lost);
  showLatest(card, part, source, lost);
  setText(part("legend h3"), CHART_TITLES[status.task] ?? "Mean confidence");
  part("key.frozen").hidden = part("key.adapted").hidden = status.task === "raw";
  drawChart(part("chart"), source, status, lost ? "last seen" : "now");
  showCounts(part("counts"), source, lost);
  setList(part("events"), source.events, ({ id }) => id, eventRow,
    (row, { ago }) => setText(row.firstChild, clock(ago)));
}

// What is wrong with a source, in brief and in full, or null.
function troubleOf({ status: now, latest, shifted, active }) {
  if (now.state !== "live") return { ...KINDS[now.state], words: stateInWords(now) };
  if (latest && !latest[latest.served].answered) {
    return { name: "No answer", tone: "bad", words: "The model gives no valid answer; see the log" };
  }
  const corrected = active && status.serving !== "frozen";
  return shifted ? { ...KINDS.shifted, words: `Picture unusual, and ${corrected ? "being" : "not"} corrected` } : null;
}

function summarise() {
  const total = status.sources.length;
  const troubled = status.sources
    .map((source, index) => ({ source: source.name, href: `#source-${index}`, ...troubleOf(source) }))
    .filter(({ tone }) => tone)
    .sort((one, other) => TONES.indexOf(one.tone) - TONES.indexOf(other.tone));
  const lines = [
    ...troubled.map(({ source, words, tone, href }) => ({ text: signed(`${source}: ${words}`, tone), href })),
    ...status.problems.map((text) => ({ text: signed(text, "bad") })),
  ];
  const ended = troubled.filter(({ tone }) => tone === "ended").length, needy = troubled.length - ended;
  if (needy) {
    const [{ source, name, tone }] = troubled, more = needy > 1 ? ` +${needy - 1}` : "";
    const headline = total === 1 ? "The source needs attention" : `${needy} of ${total} sources need${needy > 1 ? "" : "s"} attention`;
    return { tone: status.problems.length ? "bad" : tone, headline, title: `${name}: ${source}${more}`, lines };
  }
  if (status.problems.length) return { tone: "bad", headline: "Results are not being saved or sent", lines };
  if (ended) return { tone: "ended", headline: `${total - ended} running, ${ended} ended`, lines };
  const all = total === 2 ? "Both" : `All ${total}`;
  return { tone: "good", headline: total === 1 ? "Running" : `${all} sources are running`, lines };
}

function showSummary({ tone, headline, title = headline, lines }) {
  document.title = `${signed(title, tone)} · edge-tta`;
  document.getElementById("summary").dataset.tone = tone;
  setText(document.getElementById("headline"), signed(headline, tone));
  setList(document.getElementById("troubles"), [...lines.entries()], ([index, { href }]) => `${index} ${href}`,
    ([, { href }]) => element("li", "", href ? Object.assign(element("a", ""), { href }) : element("span", "")),
    (row, [, { text }]) => setText(row.firstChild, text));
}

// Why nothing on the page can be trusted, or null.
function lossOfRun(heard) {
  const unheard = (Date.now() - heardAt) / 1000;
  if (!heard) {
    const since = status ? `Last heard at ${clock(0)}, ${duration(unheard)} ago. Everything below is old. ` : "";
    const text = `${since}Check that the device is on and can be reached, and that edge-tta is running on it.`;
    return { tone: "bad", headline: "The run does not answer", lines: [{ text }], unheard };
  }
  if (status.stuck_for < STUCK_SECONDS) return null;
  const text = `It has looked at no source since ${clock(status.stuck_for)}, ${duration(status.stuck_for)} ago. ` +
    "Everything below is old. Check whatever reads its output, or restart it.";
  return { tone: "bad", headline: "The run is stuck", lines: [{ text }], unheard };
}

function show(heard) {
  const lost = lossOfRun(heard), main = document.querySelector("main");
  showSummary(lost ?? summarise());
  if (!status) return;
  main.classList.toggle("lost", Boolean(lost));
  const mode = status.serving === "frozen" && "shadow mode: the original model is served";
  const facts = [status.model, `${status.method} on ${status.device}`, mode, heard && `up ${duration(status.uptime)}`];
  setText(document.getElementById("facts"), facts.filter(Boolean).join(" · "));
  // Another run gets new cards, since its sources may be others.
  const newCard = () => document.getElementById("source").content.firstElementChild.cloneNode(true);
  setList(main, [...status.sources.entries()], ([index]) => `${status.run} ${index}`,
    ([index]) => Object.assign(newCard(), { id: `source-${index}` }),
    (card, [, source]) => showSource(card, source, lost));
}

async function refresh() {
  const sinceAsked = performance.now() - askedAt;
  if (waiting) return sinceAsked > LATE_MS && show(false);
  if (document.hidden && askedAt && sinceAsked < HIDDEN_REFRESH_MS) return;
  askedAt = performance.now();
  waiting = true;
  const reply = await fetch(`status/${span}`, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => response.json())
    .catch(() => null);
  waiting = false;
  if (reply?.sources) {
    heardAt = Date.now();
    // Kept while it is near enough, or each clock time would flicker between two seconds.
    const began = heardAt - 1000 * reply.uptime;
    if (reply.run !== status?.run || Math.abs(began - runBegan) > LATE_MS) runBegan = began;
    status = reply;
  }
  show(Boolean(reply?.sources));
}

function chooseSpan(name) {
  const chosen = buttons.find((button) => button.dataset.span === name) ?? buttons[0];
  for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
  span = chosen.dataset.span;
  refresh();
}

for (const button of buttons) {
  button.addEventListener("click", () => {
    history.replaceState(null, "", `?span=${button.dataset.span}`);
    chooseSpan(button.dataset.span);
  });
}
chooseSpan(new URLSearchParams(location.search).get("span"));
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, REFRESH_MS);
