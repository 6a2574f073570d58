// A search's counts, and its calls over time as stacked bars.
// The labels are HTML, so they keep their size on a phone.

import { link, number, searchWith } from "./audit_search.js";
import { el } from "./dom.js";
import { go } from "./route.js";
import { moment } from "./time.js";

/** How a call ends, by the class that colours it. Every call is in exactly one. */
const ENDINGS = { allow: "allowed", deny: "denied", ask: "waiting" };
const FEWEST_BARS = 24;
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

export function chart(counts, series) {
  const total = (selector, name, words, verdict) =>
    link(`.total${selector}`, [el("strong", number(counts[name])), " ", words], { verdict });
  const caption = el(
    "figcaption",
    total(".allow", "allowed", "Allowed", "allow"),
    total(".deny", "denied", "Denied", "deny"),
    total(".ask", "waiting", "Waiting", "waiting"),
    total(".overlay", "asked", "of these were asked", "ask"),
    series && el("span.quiet", `Each bar is ${lengthOf(series.step)}`),
  );
  return el("figure.card.chart", caption, series && plot(series));
}

function lengthOf(step) {
  const [unit, size] = UNITS.find(([, seconds]) => step % seconds === 0);
  return `${step / size} ${unit}${step > size ? "s" : ""}`;
}

function plot({ start, step, bars }) {
  const slots = Math.max(bars.length, FEWEST_BARS);
  const padding = slots - bars.length;
  const top = roundUp(Math.max(1, ...bars.map((bar) => bar.calls)));
  const timeAt = (part) => moment(start + (part * slots - padding) * step, step < 60);
  const area = svg("svg", {
    viewBox: `0 0 ${slots} ${top}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Calls over time, from ${moment(start)} to ${timeAt(1)}`,
  });
  for (const y of [0, top / 2, top]) area.append(svg("line", { x1: 0, x2: slots, y1: y, y2: y }));
  bars.forEach((bar, index) => {
    if (bar.calls) area.append(stack(bar, padding + index, top, start + index * step, step));
  });
  return [
    el("div.y", [top, top / 2, 0].map((value) => el("span", number(value)))),
    area,
    el("div.x", [0, 0.5, 1].map((part) => el("span", timeAt(part)))),
  ];
}

/** One bar. A click on it narrows the search to its time. */
function stack(bar, slot, top, time, step) {
  const group = svg("g");
  const counts = Object.values(ENDINGS).map((name) => `${number(bar[name])} ${name}`);
  group.appendChild(svg("title")).textContent = `${moment(time)}: ${counts.join(", ")}`;
  group.append(svg("path", { d: `M${slot} 0h1v${top}h-1z` }));
  let y = top;
  for (const [tone, name] of Object.entries(ENDINGS).filter(([, name]) => bar[name])) {
    const height = bar[name];
    y -= height;
    group.append(svg("rect", { class: tone, x: slot + 0.14, width: 0.72, y, height }));
  }
  const [since, until] = [time, time + step].map((seconds) => new Date(seconds * 1000));
  group.onclick = () => go("audit", searchWith({ since: since.toJSON(), until: until.toJSON() }));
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
