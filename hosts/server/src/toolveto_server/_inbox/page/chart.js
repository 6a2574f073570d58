// Verdicts over time, as stacked bars. The labels are HTML, so they keep their size on a phone.

import { el } from "./dom.js";
import { moment } from "./time.js";

const NAMES = { allow: "Allowed", ask: "Asked", deny: "Denied" };
const VERDICTS = Object.keys(NAMES);
const FEWEST_BARS = 24;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

export function chart({ start, step, bars }) {
  const slots = Math.max(bars.length, FEWEST_BARS);
  const padding = slots - bars.length;
  const top = roundUp(Math.max(...bars.map((bar) => bar.allow + bar.ask + bar.deny)));
  const plot = svg("svg", {
    viewBox: `0 0 ${slots} ${top}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Verdicts over time",
  });
  for (const y of [0, top / 2, top]) plot.append(svg("line", { x1: 0, x2: slots, y1: y, y2: y }));
  bars.forEach((bar, index) => plot.append(stack(bar, padding + index, top, start + index * step)));

  const total = (verdict) => bars.reduce((sum, bar) => sum + bar[verdict], 0).toLocaleString("en");
  const timeAt = (part) => moment(start + (part * slots - padding) * step, step < 60);
  const [unit, size] = UNITS.find(([, seconds]) => step >= seconds);
  return el(
    "figure.card.chart",
    el(
      "figcaption",
      VERDICTS.map((each) => el(`span.total.${each}`, el("strong", total(each)), NAMES[each])),
      el("span.quiet", `Each bar is ${step / size} ${unit}${step > size ? "s" : ""}`),
    ),
    el("div.y", [top, top / 2, 0].map((value) => el("span", value))),
    plot,
    el("div.x", [0, 0.5, 1].map((part) => el("span", timeAt(part)))),
  );
}

function stack(bar, slot, top, time) {
  const group = svg("g");
  const counts = VERDICTS.map((each) => `${bar[each]} ${NAMES[each].toLowerCase()}`);
  group.appendChild(svg("title")).textContent = `${moment(time)}: ${counts.join(", ")}`;
  let y = top;
  for (const verdict of VERDICTS.filter((each) => bar[each])) {
    const height = bar[verdict];
    y -= height;
    group.append(svg("rect", { class: verdict, x: slot + 0.14, width: 0.72, y, height }));
  }
  return group;
}

/** To a number whose half is whole too. */
function roundUp(count) {
  const step = 2 * 10 ** Math.max(Math.floor(Math.log10(count / 2)), 0);
  return Math.ceil(count / step) * step;
}

function svg(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
