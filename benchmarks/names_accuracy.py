"""How many of the labelled names and addresses their detectors mask, and how fast.

Run with `uv run --extra names python benchmarks/names_accuracy.py FOLDER`, where the folder holds
pii_presidio.jsonl. Exits 1 if a target is missed.
"""

import sys
import time
from pathlib import Path
from typing import Any

from dlp_accuracy import Redactor, load, masked_spans

TARGET_NAMES_MASKED = 0.88
TARGET_STRAY_NAMES = 15


def measure(rows: list[dict[str, Any]], detector: str, label: str) -> tuple[float, int]:
    """The share of a label's spans that is wholly masked, and the hits that touch no span."""
    redact = Redactor(detector)
    redact("Load the model.")
    total = whole = touched = strays = 0
    started = time.process_time()
    for row in rows:
        text, spans = row["text"], row["spans"]
        hits = masked_spans(text, redact(text))
        hidden = {at for start, end in hits for at in range(start, end)}
        for span in (each for each in spans if each["type"] == label):
            letters = {at for at in range(span["start"], span["end"]) if text[at].isalnum()}
            total += 1
            whole += letters <= hidden
            touched += not letters.isdisjoint(hidden)
        strays += sum(not any(a < s["end"] and s["start"] < b for s in spans) for a, b in hits)
    speed = sum(len(row["text"].encode()) for row in rows) / (time.process_time() - started)
    cells = (f"{whole} of {total} ({whole / total:.0%})", touched, strays, f"{speed / 1000:,.1f}")
    print(f"| `{detector}` | {' | '.join(map(str, cells))} |")
    return whole / total, strays


def main() -> int:
    rows = load(Path(sys.argv[1], "pii_presidio.jsonl"))
    print(
        "| detector | wholly masked | at least in part | stray hits | KB/s |\n|---|--:|--:|--:|--:|"
    )
    masked, strays = measure(rows, "person_name", "PERSON")
    measure(rows, "street_address", "STREET_ADDRESS")
    return 0 if masked >= TARGET_NAMES_MASKED and strays <= TARGET_STRAY_NAMES else 1


if __name__ == "__main__":
    sys.exit(main())
