// Labels and names are users' text: they go into textContent or an attribute, never into markup.
"use strict";

const REFRESH_MS = 400;
const PATIENCE_MS = 10000;
const LANES = { shifted: "Shifted", active: "Adapting", differing: "Differ" };
const LINKS = { live: ["Running", "good"], connecting: ["No signal, reconnecting", "bad"], ended: ["Ended"] };

let span = "minutes";

const percent = (share) => `${Math.round(100 * share)}%`;
const count = (number) => number.toLocaleString("en");

function duration(seconds) {
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// Only on a change, so that text can be selected and copied.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function setChip(chip, text, tone = "") {
  setText(chip, text);
  chip.dataset.tone = tone;
}

function drawChart(svg, history, seconds) {
  const left = 58, right = svg.clientWidth - 2, top = 10, bottom = 144;
  const step = (right - left) / history.length;
  const x = (index) => left + step * index;
  const y = (share) => bottom - share * (bottom - top);
  const label = (text, x, y, anchor = "end") => shape("text", { x, y, "text-anchor": anchor }, text);
  const shapes = [];

  for (const share of [0, 0.5, 1]) {
    shapes.push(shape("line", { class: "grid", x1: left, x2: right, y1: y(share), y2: y(share) }));
    shapes.push(label(percent(share), left - 8, y(share) + 4));
  }
  for (const model of ["frozen", "adapted"]) {
    // A gap in the frames is a gap in the curve; "h0" makes a lone point show.
    const moves = history.map((tally, index) => !tally ? "" :
      `${history[index - 1] ? "L" : "M"}${x(index + 0.5)},${y(tally[model] / tally.frames)}h0`);
    shapes.push(shape("path", { class: `curve ${model}`, d: moves.join("") }));
  }
  Object.entries(LANES).forEach(([key, name], row) => {
    const lane = { y: bottom + 12 + 17 * row, height: 11 };
    shapes.push(label(name, left - 8, lane.y + 10));
    shapes.push(shape("rect", { ...lane, class: "lane", x: left, width: right - left }));
    history.forEach((tally, index) => {
      if (!tally?.[key]) return;
      const opacity = 0.15 + 0.85 * tally[key] / tally.frames;
      shapes.push(shape("rect", { ...lane, class: `cell ${key}`, x: x(index), width: step, opacity }));
    });
  });
  history.forEach((tally, index) => {
    const at = x(index + 0.5);
    if (tally?.resets) shapes.push(shape("line", { class: "reset", x1: at, x2: at, y1: top, y2: bottom }));
  });
  const ago = (seconds) => `${seconds < 3600 ? `${seconds / 60} min` : duration(seconds)} ago`;
  shapes.push(label(ago(seconds), left, 219, "start"), label(ago(seconds / 2), (left + right) / 2, 219, "middle"));
  shapes.push(label("now", right, 219));
  svg.replaceChildren(...shapes);
}

function showLatest(card, latest, serving) {
  const picture = card.querySelector("img");
  if (picture.src !== latest.picture) picture.src = latest.picture;
  picture.hidden = false;
  const age = latest.age === null ? null : `answered ${Math.round(1000 * latest.age)} ms after it arrived`;
  const caption = [`Frame ${count(latest.frame)}`, latest.file, age].filter(Boolean);
  setText(card.querySelector("figcaption"), caption.join(" · "));
  for (const model of ["frozen", "adapted"]) {
    const box = card.querySelector(`.answer.${model}`), answer = latest[model];
    setText(box.querySelector(".label"), answer.index < 0 ? "No answer" : answer.label);
    box.querySelector(".label").title = answer.label;
    box.querySelector(".bar").style.width = percent(answer.confidence);
    box.querySelector(".served").hidden = model !== serving;
    setText(box.querySelector(".confidence"), percent(answer.confidence));
  }
}

function showCounts(list, source) {
  const { counts, saved_ago } = source;
  const saved = !source.keeps_state ? "not kept" : saved_ago === null ? "not yet" : `${duration(saved_ago)} ago`;
  const rows = {
    "Frames in all": count(counts.frames),
    "Learned from": count(counts.learned_frames),
    "Updates": count(counts.updates),
    "Resets": count(counts.resets),
    "State saved": saved,
    "Frames this run": count(counts.answered),
    "Answers differ": percent(counts.differing / Math.max(counts.answered, 1)),
    "Dropped": count(counts.dropped),
    "Reconnections": count(counts.reconnects),
    "Skipped": count(counts.skipped_frames + counts.unreadable),
  };
  list.replaceChildren(...Object.entries(rows).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value))));
}

function showSource(card, source, status) {
  const part = (name) => card.querySelector(`.${name}`);
  setText(part("name"), source.name);
  setChip(part("link"), ...LINKS[source.link]);
  const drift = source.drift === null ? "" : `, drift ${source.drift.toFixed(1)}`;
  if (source.shifted === null) setChip(part("input"), "Shift unknown");
  else if (source.shifted) setChip(part("input"), `Input shifted${drift}`, "warn");
  else setChip(part("input"), `Input clean${drift}`, "good");
  setChip(part("adaptation"), ...(source.active ? ["Adapting", "adapted"] : ["Not adapting"]));
  const agreement = source.agreement === null ? "" :
    ` An estimated ${Math.round(100 * source.agreement)}% of answers are as in good conditions,` +
    ` against ${Math.round(100 * source.frozen_agreement)}% for the frozen model.`;
  setText(part("reason"),
    `${source.active ? "Adapting" : "Not adapting"}: ${source.reason}.${agreement}`);
  if (source.latest) showLatest(card, source.latest, status.serving);
  drawChart(part("chart"), source.history, status.span);
  showCounts(part("counts"), source);
  part("events").replaceChildren(...source.events.map((event) => element("li", event.kind,
    element("span", "when", `${duration(event.ago)} ago`),
    element("span", "kind", event.kind.replace("_", " ")),
    element("span", "", `Frame ${count(event.frame)}: ${event.reason}`))));
}

function showProblems(problems) {
  const banner = document.getElementById("problems");
  setText(banner, problems.join("\n"));
  banner.hidden = !problems.length;
}

function show(status) {
  const main = document.querySelector("main"), template = document.getElementById("source");
  if (main.children.length !== status.sources.length) {
    main.replaceChildren(...status.sources.map(() => template.content.cloneNode(true)));
  }
  const mode = status.serving === "frozen" ? "shadow mode" : null;
  const facts = [status.model, `${status.method} on ${status.device}`, mode, `up ${duration(status.uptime)}`];
  setText(document.getElementById("facts"), facts.filter(Boolean).join(" · "));
  showProblems(status.problems);
  status.sources.forEach((source, index) => showSource(main.children[index], source, status));
}

async function refresh() {
  setTimeout(refresh, REFRESH_MS);
  if (document.hidden || refresh.waiting) return;
  refresh.waiting = true;
  const status = await fetch(`status/${span}`, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => response.json())
    .catch(() => null);
  refresh.waiting = false;
  document.body.classList.toggle("stale", !status?.sources);
  if (status?.sources) show(status);
  else showProblems(["The run does not answer. This is the last that was seen of it."]);
}

const buttons = document.querySelectorAll("nav button");
for (const button of buttons) {
  button.addEventListener("click", () => {
    span = button.dataset.span;
    for (const other of buttons) other.setAttribute("aria-pressed", other === button);
  });
}
refresh();
