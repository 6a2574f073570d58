// Building elements. Every string becomes text, with its invisible characters spelt out.

const INVISIBLE = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])/u;
// These hold invisible characters that hide nothing: a CRLF, and an emoji that Unicode lists.
const ORDINARY =
  /(\r\n|(?=\p{Emoji})(?:\p{RGI_Emoji}|\p{ExtPict})(?:(?<!\ufe0f)[\ufe0e\ufe0f])?)/v;
const END_SPACES = /((?<! ) +$)/m;

export const byId = (id) => document.getElementById(id);

/** `el("p.quiet", "text", child)`. Lists are flattened, and null, false and "" are dropped. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) appendText(element, String(child));
  }
  return element;
}

export const set = Object.assign;

export function button(selector, label, onclick) {
  return set(el(`button${selector}`, label), { type: "button", onclick });
}

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Marks the spaces that have nothing beside them to show that they are there. */
export const spaced = (text, spaces = END_SPACES) =>
  text.split(spaces).map((part, index) => (index % 2 ? el("span.spaces", part) : part));

/** Nodes for a text, with every invisible character marked, even those of an emoji. */
export const speltOut = (text) =>
  text.split(INVISIBLE).map((part, index) => (index % 2 ? mark(part) : new Text(part)));

function appendText(element, text) {
  if (!INVISIBLE.test(text)) return element.append(text);
  text.split(ORDINARY).forEach((part, index) => {
    for (const node of index % 2 ? [part] : speltOut(part)) element.append(node);
  });
}

function mark(character) {
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  const look =
    character === "\t"
      ? { className: "tab", textContent: "\t" }
      : { className: "invisible", textContent: `U+${code}`, title: "An invisible character" };
  return set(document.createElement("span"), look);
}
