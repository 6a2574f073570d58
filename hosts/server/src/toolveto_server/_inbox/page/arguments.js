// A call's arguments, laid out for reading.

import { diff } from "./diff.js";
import { el } from "./dom.js";
import { languageOf, tokens } from "./highlight.js";

const EDIT = /(^|\.)old(_string|_str|_text|_content|String|Text|)$/;
const PATCH = /^(diff --git |--- |@@ |\*\*\* Begin Patch)/;
const PATH_LIKE = /\S[/\\.:@=]\S/;
const END_SPACES = /((?<! ) +$)/m;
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
    .map((field) => (edits.has(field) ? editView(field, edits.get(field)) : fieldView(field)));
  return el("div.arguments", views);
}

/** A line for a list. Nothing can be answered from it, so it may be cut. */
export function preview(fields) {
  const parts = fields.map(({ name, text }) => (fields.length > 1 ? `${name}: ${text}` : text));
  const line = parts.join(", ").replace(/[ \t\n]+/g, " ");
  const start = [...line.slice(0, 2 * PREVIEW_LENGTH)].slice(0, PREVIEW_LENGTH).join("");
  return el("span.preview", start, start.length < line.length && "…");
}

function fieldView({ name, text, is_text: isText }) {
  if (!isText) return row(name, el("pre.literal", text));
  if (!text) return row(name, el("span.quiet", "empty text"));
  const lines = text.split("\n");
  const size = lines.length > 1 ? `${lines.length} lines` : "";
  const language = languageOf(name, text);
  if (language) {
    const parts = tokens(text, language).map(
      ([kind, part]) => part && el(`span.${kind}`, withBreaksMarked(part)),
    );
    return block(name, size || language, el("pre.code", parts));
  }
  if (size && PATCH.test(text)) {
    const kinds = { "+": "added", "-": "removed" };
    const marked = lines.map((line) => el(`div.${kinds[line[0]] ?? "same"}`, spaced(line)));
    return block(name, size, el("pre.diff", marked));
  }
  if (size) return block(name, size, el("pre", spaced(text)));
  return row(name, el(PATH_LIKE.test(text) ? "pre.path" : "pre", spaced(text, EDGE_SPACES)));
}

/** Marks the spaces that have nothing beside them to show that they are there. */
const spaced = (text, spaces = END_SPACES) =>
  text.split(spaces).map((part, index) => (index % 2 ? el("span.spaces", part) : part));

/** A new line starts a new command, so it must not look like a line that merely wrapped. */
const withBreaksMarked = (text) =>
  text.split("\n").map((line, index) => [index > 0 && [el("span.break"), "\n"], line]);

function editView(before, after) {
  const lines = diff(before.text, after.text);
  const count = (wanted) => lines.filter(([kind]) => kind === wanted).length;
  return block(
    `${before.name} → ${after.name}`,
    `−${count("removed")} +${count("added")}`,
    el("pre.diff.signed", lines.map(([kind, line]) => el(`div.${kind}`, spaced(line)))),
  );
}

const row = (name, value) => el("div.field", el("span.name", name), value);

const block = (name, note, body) =>
  el("div.block", el("div.caption", el("span.name", name), el("span", note)), body);
