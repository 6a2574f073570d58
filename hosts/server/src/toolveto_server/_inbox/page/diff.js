// A diff that keeps all of both sides: by lines, and by words within a line that changed.

const MOST_EDITS = 1500;
// A word, a run of spaces or one character, with whatever joins it into one emoji.
const WORD =
  /(?:[\p{L}\p{N}_]+| +|\p{RI}{2}|[^])(?:[\p{M}\p{EMod}\u{e0020}-\u{e007f}]|\u200d\p{ExtPict})*/gu;

/** A text's lines, each with its `text` and its `ending`: "LF", "CRLF" or, for the last, "". */
export function linesOf(text) {
  const parts = text ? text.split(/(\r?\n)/) : [];
  const ending = (index) => ({ "\n": "LF", "\r\n": "CRLF" })[parts[index + 1]] ?? "";
  return parts.flatMap((part, index) => (index % 2 ? [] : { text: part, ending: ending(index) }));
}

/** The lines of both texts, each with a `kind`: "same", "removed" or "added". */
export function diffLines(before, after) {
  const [old, fresh] = [before, after].map(linesOf);
  // A last line has not changed just because another now follows it.
  const usual = old[0]?.ending || fresh[0]?.ending;
  const keys = (lines) => lines.map(({ text, ending }) => `${text}\n${ending || usual}`);
  let [i, j] = [0, 0];
  return edits(keys(old), keys(fresh)).map((kind) => {
    const line = kind === "added" ? fresh[j] : old[i];
    if (kind !== "added") i++;
    if (kind !== "removed") j++;
    return { ...line, kind };
  });
}

/** Gives `runs` to each removed line and to the added one that is plainly a new form of it. */
export function markWords(lines) {
  for (let at = 0; at < lines.length; ) {
    const take = (kind) => {
      const start = at;
      while (lines[at]?.kind === kind) at++;
      return lines.slice(start, at);
    };
    const [removed, added] = [take("removed"), take("added")];
    take("same");
    removed.slice(0, added.length).forEach((line, index) => compareWords(line, added[index]));
  }
  return lines;
}

function compareWords(old, fresh) {
  const words = [old, fresh].map(({ text }) => text.match(WORD) ?? []);
  const kinds = edits(...words);
  const [oldRuns, freshRuns] = ["added", "removed"].map((absent, side) =>
    runsOf(words[side], kinds.filter((kind) => kind !== absent)),
  );
  const kept = oldRuns.filter((run) => !run.changed).flatMap((run) => run.words).join("");
  const shortest = Math.min(old.text.trim().length, fresh.text.trim().length);
  if (3 * kept.trim().length < shortest) return; // Marks all over two unrelated lines are noise.
  Object.assign(old, { runs: oldRuns, other: fresh });
  Object.assign(fresh, { runs: freshRuns, other: old });
}

/** Neighbouring words that all changed, or all stayed. */
function runsOf(words, kinds) {
  const runs = [];
  words.forEach((word, index) => {
    const changed = kinds[index] !== "same";
    if (runs.at(-1)?.changed !== changed) runs.push({ changed, words: [] });
    runs.at(-1).words.push(word);
  });
  return runs;
}

/** The steps from one list of strings to another, each "same", "removed" or "added". */
function edits(old, fresh) {
  const most = Math.min(old.length, fresh.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === fresh[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === fresh.at(-1 - tail)) tail++;
  const [a, b] = [old, fresh].map((items) => items.slice(head, items.length - tail));
  const middle = fewestEdits(a, b) ?? times(a.length, "removed").concat(times(b.length, "added"));
  return times(head, "same").concat(middle, times(tail, "same"));
}

const times = (count, kind) => Array(count).fill(kind);

/** Myers's algorithm. Null if the lists differ too much for it to be quick. */
function fewestEdits(a, b) {
  // rounds[d][n] is how far into `a` one gets with d edits, of which n are removals.
  const rounds = [];
  const adds = (d, n) => n === 0 || (n < d && rounds[d - 1][n - 1] < rounds[d - 1][n]);
  const start = (d, n) => d && (adds(d, n) ? rounds[d - 1][n] : rounds[d - 1][n - 1] + 1);
  for (let d = 0; d <= MOST_EDITS; d++) {
    rounds.push(new Int32Array(d + 1));
    for (let n = 0; n <= d; n++) {
      let i = start(d, n);
      let j = i + d - 2 * n;
      while (i < a.length && j < b.length && a[i] === b[j]) [i, j] = [i + 1, j + 1];
      rounds[d][n] = i;
      if (i === a.length && j === b.length) return pathTo(d, n);
    }
  }
  return null;

  function pathTo(d, n) {
    const steps = [];
    for (; d >= 0; d--) {
      steps.push(times(rounds[d][n] - start(d, n), "same"));
      if (d > 0) steps.push(adds(d, n) ? "added" : (n--, "removed"));
    }
    return steps.reverse().flat();
  }
}
