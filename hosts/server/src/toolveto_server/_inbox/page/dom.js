// Building elements. Every string becomes text, with its invisible characters spelt out.

const INVISIBLE = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])/u;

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

function appendText(element, text) {
  text.split(INVISIBLE).forEach((part, index) => {
    if (index % 2) element.append(mark(part));
    else if (part) element.append(part);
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
