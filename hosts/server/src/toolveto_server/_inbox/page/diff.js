// A diff by lines that keeps every line of both sides.

const MOST_COMPARISONS = 4_000_000;

/** A list of [kind, line], where the kind is "same", "removed" or "added". */
export function diff(before, after) {
  const [old, fresh] = [before, after].map((text) => (text ? text.split("\n") : []));
  const common = commonLengths(old, fresh);
  const lines = [];
  let [i, j] = [0, 0];
  while (i < old.length || j < fresh.length) {
    if (old[i] === fresh[j]) {
      lines.push(["same", old[i++]]);
      j++;
    } else if (j === fresh.length || (i < old.length && common(i + 1, j) >= common(i, j + 1))) {
      lines.push(["removed", old[i++]]);
    } else {
      lines.push(["added", fresh[j++]]);
    }
  }
  return lines;
}

/** How many lines the two share, from given places on. Huge inputs get a longer diff instead. */
function commonLengths(old, fresh) {
  if (old.length * fresh.length > MOST_COMPARISONS) return () => 0;
  const width = fresh.length + 1;
  const table = new Uint16Array((old.length + 1) * width);
  const at = (i, j) => table[i * width + j];
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      table[i * width + j] =
        old[i] === fresh[j] ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
    }
  }
  return at;
}
