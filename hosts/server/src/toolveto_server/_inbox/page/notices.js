// Messages that float over the page, so that showing one moves nothing.

import { byId, fill } from "./dom.js";

const TOAST_MS = 4000;
const READING_MS_PER_LETTER = 50;
let hiding;

export function toast(message) {
  fill(byId("toast"), message).hidden = false;
  clearTimeout(hiding);
  const stay = TOAST_MS + READING_MS_PER_LETTER * message.length;
  hiding = setTimeout(() => (byId("toast").hidden = true), stay);
}

/** Stays until it is called with no message. */
export function trouble(message = "") {
  const notice = byId("trouble");
  if (notice.textContent !== message) fill(notice, message).hidden = !message;
}
