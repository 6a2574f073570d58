// A call's arguments, laid out for reading.

import { linesOf } from "./diff.js";
import { counted, el, spaced } from "./dom.js";
import { editView, endingsOf, patchView } from "./edit.js";
import { languageOf, tokens } from "./highlight.js";

const EDIT = /(^|\.)old(_string|_str|_text|_content|String|Text|)$/;
const PATCH = /^(diff --git |--- |@@ |\*\*\* Begin Patch)/;
const PATH_LIKE = /\S[/\\.:@=]\S/;
const EDGE_SPACES = /(^ +|(?<! ) +$)/;
const PREVIEW_LENGTH = 160;

export function argumentsView(fields) {
  if (!fields.length) return el("p.quiet", "No arguments.");
  const texts = new Map(fields.filter((each) => each.is_text).map((each) => [each.name, each]));
  const edits = new Map();
  for (const [name, field] of texts) {
    const after = EDIT.test(name) && texts.get(name.replace(EDIT, "$1new$2"));
    if (after) edits.set(field, after);
  }
  const inDiffs = new Set(edits.values());
  const views = fields
    .filter((field) => !inDiffs.has(field))
    .map((field) => (edits.has(field) ? pairView(field, edits.get(field)) : fieldView(field)));
  return el("div.arguments", views);
}

/** A line for a list. Nothing can be answered from it, so it may be cut. */
export function preview(fields) {
  const parts = fields.map(({ name, text }) => (fields.length > 1 ? `${name}: ${text}` : text));
  const line = parts.join(", ").replace(/(?:[ \t]|\r?\n)+/g, " ");
  const start = [...line.slice(0, 2 * PREVIEW_LENGTH)].slice(0, PREVIEW_LENGTH).join("");
  return el("span.preview", start, start.length < line.length && "…");
}

function fieldView({ name, text, is_text: isText }) {
  if (!isText) return row(name, el("pre.literal", text));
  if (!text) return row(name, el("span.quiet", "empty text"));
  const lines = linesOf(text);
  const size = lines.length > 1 && counted(lines.length, "line");
  const language = languageOf(name, text);
  if (language) {
    const parts = tokens(text, language).map(
      ([kind, part]) => part && el(`span.${kind}`, withBreaksMarked(part, language)),
    );
    return block(name, { note: [size || language, endingsOf(lines)], body: el("pre.code", parts) });
  }
  if (size && PATCH.test(text)) return block(name, patchView(text));
  if (size) return block(name, { note: [size, endingsOf(lines)], body: el("pre", spaced(text)) });
  return row(name, el(PATH_LIKE.test(text) ? "pre.path" : "pre", spaced(text, EDGE_SPACES)));
}

/** A new line starts a new command, so it must not look like a line that merely wrapped. */
const withBreaksMarked = (code, language) =>
  linesOf(code).map(({ text, ending }) => [
    text,
    // A shell takes the CR as part of the last word.
    ending === "CRLF" && language === "shell" && el("span.ending", ending),
    ending && [el("span.break"), "\n"],
  ]);

const pairView = (before, after) =>
  block(`${before.name} → ${after.name}`, editView(before.text, after.text));

const row = (name, value) => el("div.field", el("span.name", name), value);

function block(name, { note, body }) {
  const notes = el("span", note.filter(Boolean).join(" · "));
  return el("div.block", el("div.caption", el("span.name", name), notes), body);
}
