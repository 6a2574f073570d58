// The notice, beside a request's buttons, that part of what they would answer is off the screen.

import { button, fill } from "./dom.js";

// Rounding keeps an element that is wholly on screen from always reaching 1.
const WHOLE = 0.99;

/** A button that shows while a part of `view` is out of sight, and scrolls to that part. */
export function outOfSightNotice(view) {
  const changes = [...view.querySelectorAll(".change")];
  const parts = [...view.querySelectorAll(".change, .field, .block:not(:has(.diff))")];
  const unseen = new Set(parts);
  const notice = button(".out-of-sight", "", () =>
    parts.find((part) => unseen.has(part))?.scrollIntoView({ block: "start" }),
  );

  function update() {
    const isChange = changes.some((change) => unseen.has(change));
    fill(notice, isChange ? "Some changes are out of sight" : "Part of this call is out of sight");
    notice.hidden = unseen.size === 0;
  }

  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target, intersectionRatio } of entries) {
        unseen[intersectionRatio >= WHOLE ? "delete" : "add"](target);
      }
      update();
    },
    { threshold: WHOLE },
  );
  for (const part of parts) observer.observe(part);
  update();
  return notice;
}
