// Messages that float over the page, so that showing one moves nothing.

import { byId, fill } from "./dom.js";

const TOAST_MS = 4000;
let hiding;

export function toast(message) {
  fill(byId("toast"), message).hidden = false;
  clearTimeout(hiding);
  hiding = setTimeout(() => (byId("toast").hidden = true), TOAST_MS);
}

/** Stays until it is called with no message. */
export function trouble(message = "") {
  const notice = byId("trouble");
  if (notice.textContent !== message) fill(notice, message).hidden = !message;
}
