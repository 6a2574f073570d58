"""toolveto side by side with its peers. Writes the figures in docs/about/performance.md.

Run with `uv run python benchmarks/compare.py`, on Linux. A wrong verdict stops it.
"""

import argparse
import pickle
import re
import sys
import time
from pathlib import Path

from comparison import (
    agent_calls,
    chart,
    decisions,
    hooks,
    large_sql,
    loading,
    many_rules,
    memory,
    proxy,
    quotas,
    redaction,
    starting,
)
from comparison.contestants import CACHE, ROOT
from comparison.figures import Options

PAGE = ROOT / "docs/about/performance.md"
SECTIONS = {
    "call": agent_calls,
    "decisions": decisions,
    "many-rules": many_rules,
    "dlp": redaction,
    "hook": hooks,
    "starting": starting,
    "mcp": proxy,
    "sql": large_sql,
    "quotas": quotas,
    "loading": loading,
    "memory": memory,
}


def between_markers(page: str, name: str, content: str) -> str:
    start, end = f"<!-- measured: {name} -->", f"<!-- end: {name} -->"
    block = f"{start}\n\n{content}\n\n{end}"
    page, count = re.subn(f"{start}.*?{end}", lambda _: block, page, flags=re.DOTALL)
    if count != 1:
        sys.exit(f"{PAGE} must hold {start} and then {end}, once. Put them back.")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--corpora",
        type=Path,
        metavar="FOLDER",
        help="holds pii_presidio.jsonl and shell_agents.jsonl",
    )
    parser.add_argument("--quick", action="store_true", help="a trial that leaves docs/ alone")
    parser.add_argument(
        "--only", nargs="*", choices=SECTIONS, help="keep the last run's figures for the others"
    )
    args = parser.parse_args()
    if args.corpora and not (args.corpora / "pii_presidio.jsonl").is_file():
        parser.error(f"{args.corpora} has no pii_presidio.jsonl. Name the folder that has it.")
    saved = CACHE / ("quick" if args.quick else "full")
    saved.mkdir(parents=True, exist_ok=True)

    figures = {}
    for name, section in SECTIONS.items():
        file = saved / f"{name}.pickle"
        if args.only is None or name in args.only or not file.exists():
            start = time.perf_counter()
            file.write_bytes(pickle.dumps(section.measure(Options(args.quick, args.corpora))))
            print(f"Measured {name} in {time.perf_counter() - start:.0f} s.", file=sys.stderr)
        figures[name] = pickle.loads(file.read_bytes())

    page = PAGE.read_text("utf-8")
    for name, section in SECTIONS.items():
        page = between_markers(page, name, section.report(figures[name]))
    output = saved / PAGE.name if args.quick else PAGE
    output.write_text(page, "utf-8")
    svg = chart.draw(figures["decisions"], figures["dlp"])
    output.with_suffix(".svg").write_text(svg, "utf-8")
    print(f"Wrote {output} and its chart.", file=sys.stderr)


if __name__ == "__main__":
    main()
