// A source's past: confidence above, health in lanes below, and a gap through both for each outage.

import { duration, percent } from "./page.words.js";

const LANES = { shifted: "Unusual", active: "Adapting", differing: "Differ", covered: "Covered" };
const LANE_STEP = 17;
const NARROWEST = 5; // pixels; a minute is a hundredth of one in a month

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

const label = (text, x, y, anchor = "end") => shape("text", { x, y, "text-anchor": anchor }, text);

export function drawChart(svg, { history, outages }, { span, ahead, task }, endName) {
  const curves = task !== "raw";
  const left = 58, right = svg.clientWidth - 2, top = 10, bottom = curves ? 134 : 0;
  const floor = bottom + 6 + LANE_STEP * Object.keys(LANES).length;
  const step = (right - left) / history.length;
  const x = (index) => left + step * index;
  const y = (share) => bottom - share * (bottom - top);
  const shapes = [];

  function spell({ ago, seconds }) {
    const at = (ago) => Math.max(right - (right - left) * (ago + ahead) / span, left);
    const width = Math.max(at(ago - seconds) - at(ago), NARROWEST);
    return { x: Math.min(at(ago), right - width), width };
  }

  for (const share of curves ? [0, 0.5, 1] : []) {
    shapes.push(shape("line", { class: "grid", x1: left, x2: right, y1: y(share), y2: y(share) }));
    shapes.push(label(percent(share), left - 8, y(share) + 4));
  }
  for (const model of curves ? ["frozen", "adapted"] : []) {
    const inUse = (index) => model === "frozen" || history[index]?.active;
    const found = (index) => inUse(index) && history[index]?.[`${model}_found`];
    // "h0" makes a lone point show.
    const moves = history.map((sums, index) => !found(index) ? "" :
      `${found(index - 1) ? "L" : "M"}${x(index + 0.5)},${y(sums[model] / found(index))}h0`);
    shapes.push(shape("path", { class: `curve ${model}`, d: moves.join("") }));
  }
  Object.entries(LANES).forEach(([key, name], row) => {
    const lane = { y: bottom + 12 + LANE_STEP * row, height: 11 }, cell = { ...lane, class: `cell ${key}` };
    shapes.push(label(name, left - 8, lane.y + 10));
    shapes.push(shape("rect", { ...lane, class: "lane", x: left, width: right - left }));
    history.forEach((sums, index) => {
      if (!sums?.[key]) return;
      shapes.push(shape("rect", { ...cell, x: x(index), width: step, opacity: 0.15 + 0.85 * sums[key] / sums.frames }));
    });
    for (const outage of outages) if (outage.state === key) shapes.push(shape("rect", { ...cell, ...spell(outage) }));
  });
  // Opaque, since one that is shorter than a bucket would leave the curves whole.
  for (const outage of outages.filter(({ state }) => state !== "covered")) {
    shapes.push(shape("rect", { ...spell(outage), class: "outage", y: top - 3, height: floor - top + 3 }));
  }
  history.forEach((sums, index) => {
    const at = x(index + 0.5);
    if (sums?.resets) shapes.push(shape("line", { class: "reset", x1: at, x2: at, y1: top, y2: floor }));
  });
  const ago = (seconds) => `${seconds < 3600 ? `${seconds / 60} min` : seconds <= 86400 ? `${seconds / 3600} h` : duration(seconds)} ago`;
  shapes.push(label(ago(span), left, floor + 17, "start"), label(ago(span / 2), (left + right) / 2, floor + 17, "middle"));
  shapes.push(label(endName, right, floor + 17));
  svg.setAttribute("height", floor + 24);
  svg.replaceChildren(...shapes);
}
