// An edit or a patch, laid out for reading. Only what did not change is ever folded.

import { diffLines, linesOf, markWords } from "./diff.js";
import { button, counted, el, spaced, speltOut } from "./dom.js";

const CONTEXT_LINES = 3;
const FEWEST_FOLDED_LINES = 4;
// Unchanged text that is longer than this would push the change off the screen.
const LONGEST_CONTEXT = 400;
const CONTEXT_WORDS = 20;
const IGNORABLE = /\p{Default_Ignorable_Code_Point}/gu;

/** The `note` for an edit's caption, and its `body`. */
export function editView(before, after) {
  const lines = markWords(diffLines(before, after));
  const count = (kind) => lines.filter((line) => line.kind === kind).length;
  const endings = endingsOf(lines);
  const view = (line) => lineView(line, endings === MIXED);
  const parts = sections(lines).map(({ isFar, lines: some }) =>
    isFar && (some.length >= FEWEST_FOLDED_LINES || some.some(isLong))
      ? fold(counted(some.length, "unchanged line"), () => some.map(view))
      : some.map(view),
  );
  return {
    note: [`−${count("removed")} +${count("added")}`, endings],
    body: el("pre.diff.signed", parts),
  };
}

/** As `editView`. A patch is never folded, since its other lines say which files it touches. */
export function patchView(patch) {
  const lines = linesOf(patch).map(({ text, ending }) => {
    const kind = { "+": "added", "-": "removed" }[text[0]];
    return kind ? { kind, sign: text[0], text: text.slice(1), ending } : { kind: "same", text, ending };
  });
  const endings = endingsOf(lines);
  const views = markWords(lines).map((line) => {
    const view = lineView(line, endings === MIXED);
    if (line.kind === "same" && /^\S/.test(line.text)) view.classList.add("change");
    return view;
  });
  return { note: [counted(lines.length, "line"), endings], body: el("pre.diff", views) };
}

const MIXED = "CRLF and LF";

/** What a caption says about line endings. LF alone needs no word. */
export function endingsOf(lines) {
  const has = (ending) => lines.some((line) => line.ending === ending);
  return has("CRLF") && (has("LF") ? MIXED : "CRLF");
}

const isLong = (line) => line.text.length > LONGEST_CONTEXT;

/** The lines in groups, by whether they are far from every change. */
function sections(lines) {
  const found = [];
  lines.forEach((line, index) => {
    const reach = isLong(line) ? 0 : CONTEXT_LINES;
    const around = lines.slice(Math.max(index - reach, 0), index + reach + 1);
    const isFar = around.every(({ kind }) => kind === "same");
    if (found.at(-1)?.isFar !== isFar) found.push({ isFar, lines: [] });
    found.at(-1).lines.push(line);
  });
  return found;
}

function fold(label, content) {
  const control = button(".fold", `Show ${label}`, () => {
    const unfolded = el("span", content());
    control.replaceWith(unfolded);
    // The focus would otherwise go back to the top of the page.
    Object.assign(unfolded, { tabIndex: -1 }).focus({ preventScroll: true });
  });
  return control;
}

/** The class "change" goes on the marked words, or on a changed line that has none. */
function lineView(line, namesEndings) {
  if (line.kind === "same") return el("div.same", spaced(line.text));
  const ending = namesEndings && line.ending && el("span.ending.change", line.ending);
  const words = line.runs?.map((run) => runView(run, line)) ?? spaced(line.text);
  const isMarked = line.runs?.some((run) => run.changed);
  return el(`div.${line.kind}${isMarked ? "" : ".change"}`, line.sign, words, ending);
}

function runView(run, line) {
  const { words } = run;
  const show = run === line.runs.at(-1) ? spaced : (text) => text;
  const text = words.join("");
  if (run.changed) {
    // Even an emoji's own selector is spelt out, if nothing else tells the two lines apart.
    const looksAlike = line.text.replace(IGNORABLE, "") === line.other.text.replace(IGNORABLE, "");
    return el("mark.change", looksAlike ? speltOut(text) : show(text));
  }
  const middle = words.slice(CONTEXT_WORDS, -CONTEXT_WORDS).join("");
  if (middle.length <= LONGEST_CONTEXT) return show(text);
  return [
    words.slice(0, CONTEXT_WORDS).join(""),
    fold(counted([...middle].length, "unchanged character"), () => middle),
    show(words.slice(-CONTEXT_WORDS).join("")),
  ];
}
