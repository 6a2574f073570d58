"""How much a `dlp` rule finds in labelled texts, and how much it changes in ordinary ones.

Run with `uv run python benchmarks/dlp_accuracy.py FOLDER`. Exits 1 if a target is missed.
"""

import argparse
import json
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import toolveto

TYPES = ("CREDIT_CARD", "PHONE_NUMBER", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS")
TARGET_MASKED = 0.9
TARGET_STRAY_HITS = 2
TARGET_FILES_CHANGED = 1 / 200
PLACEHOLDER = re.compile(r"\[REDACTED:\w+\]")


def load(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


class Redactor:
    def __init__(self, *detect: str) -> None:
        rule = {"kind": "dlp", "scope": "*", "detect": list(detect)}
        self._guard = toolveto.Guard.from_dict({"rules": [rule]})

    def __call__(self, data: Any) -> Any:
        decision = self._guard.admit(toolveto.Call("read", session="accuracy"))
        return self._guard.finish(decision, toolveto.Result(data)).data


def masked_spans(text: str, redacted: str) -> list[tuple[int, int]]:
    kept = PLACEHOLDER.split(redacted)
    aligned = re.fullmatch("(.+?)".join(map(re.escape, kept)), text, re.DOTALL)
    if aligned is None:
        raise ValueError(f"more than the hits changed in {text!r}")
    return [aligned.span(number) for number in range(1, len(kept))]


def personal_data(rows: list[dict[str, Any]], verbose: bool) -> bool:
    redact = Redactor("secrets", "pii")
    total, masked, strays = Counter[str](), Counter[str](), 0
    for row in rows:
        text = row["text"]
        hits = masked_spans(text, redact(text))
        labelled = [(span["type"], span["start"], span["end"]) for span in row["spans"]]
        for kind, start, end in labelled:
            if kind in TYPES:
                is_masked = any(first <= start and end <= last for first, last in hits)
                total[kind] += 1
                masked[kind] += is_masked
                if verbose and not is_masked:
                    print(f"  missed {text[start:end]!r} in {text!r}")
        for first, last in hits:
            if not any(first < end and start < last for _, start, end in labelled):
                strays += 1
                if verbose:
                    print(f"  stray {text[first:last]!r} in {text!r}")
    for kind in TYPES:
        print(f"{kind:<16}{masked[kind]:>4} of {total[kind]:>4} fully masked")
    share = masked.total() / total.total()
    print(f"{'all':<16}{masked.total():>4} of {total.total():>4} fully masked ({share:.1%})")
    print(f"hits outside any labelled span: {strays}")
    return share >= TARGET_MASKED and strays <= TARGET_STRAY_HITS


def count_changed(title: str, texts: dict[str, Any], verbose: bool) -> int:
    redact = Redactor("secrets")
    changed = {name: new for name, text in texts.items() if (new := redact(text)) != text}
    print(f"{title}: secrets changes {len(changed)} of {len(texts)}")
    for name, new in changed.items() if verbose else ():
        for line in filter(PLACEHOLDER.search, str(new).splitlines()):
            print(f"  {name}: {line.strip()[:160]}")
    return len(changed)


def standard_library() -> Iterator[Path]:
    root = Path(sysconfig.get_path("stdlib"))
    left_out = {"test", "tests", "idle_test", "site-packages"}
    return (p for p in sorted(root.rglob("*.py")) if left_out.isdisjoint(p.relative_to(root).parts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds pii_presidio.jsonl and traces_*.jsonl")
    parser.add_argument("--verbose", action="store_true", help="show each mistake")
    options = parser.parse_args()
    is_met = personal_data(load(options.folder / "pii_presidio.jsonl"), options.verbose)
    for name in ("traces_taubench.jsonl", "traces_sweagent.jsonl"):
        results = {str(n): row["result"] for n, row in enumerate(load(options.folder / name), 1)}
        is_met &= count_changed(name, results, options.verbose) == 0
    files = {str(path): path.read_text("utf-8", "replace") for path in standard_library()}
    title = f"standard library of Python {sys.version.split()[0]}"
    is_met &= count_changed(title, files, options.verbose) < TARGET_FILES_CHANGED * len(files)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
