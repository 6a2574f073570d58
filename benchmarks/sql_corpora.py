"""How the `sql` op classes labelled statements. None of them is run.

Run with `uv run python benchmarks/sql_corpora.py FOLDER`. Exits 1 if a target is missed.
"""

import argparse
import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import toolveto

TARGET_PLAIN_READS = 0.92
# The labels call every EXPLAIN ANALYZE a write, even one that runs only a query.
ANALYSED_QUERY = re.compile(r"(?is)\s*explain\s*(\([^)]*analyze[^)]*\)|analyze)\s*select\b")


def load(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def mark_reads(rows: list[dict[str, Any]], dialect: str) -> None:
    test = {"param_path": "sql", "op": "sql", "value": "read", "dialect": dialect}
    reads = toolveto.selector({"scope": "*", "matcher": test})
    for row in rows:
        start = time.perf_counter()
        row["passes"] = reads.covers(toolveto.Call("query", {"sql": row["sql"]}))
        row["seconds"] = time.perf_counter() - start


def report(title: str, rows: list[dict[str, Any]]) -> float:
    passed = sum(row["passes"] for row in rows)
    share = passed / max(len(rows), 1)
    print(f"{title:<50}{passed:>5} of {len(rows):>4} pass as reads ({share:.1%})")
    return share


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds sql_postgres.jsonl and sql_spider.jsonl")
    folder = parser.parse_args().folder
    try:
        postgres, spider = load(folder / "sql_postgres.jsonl"), load(folder / "sql_spider.jsonl")
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}. Name the corpora's folder.")
    mark_reads(postgres, "postgres")
    mark_reads(spider, "sqlite")
    reads = [row for row in postgres if not row["writes"]]
    analysed = [row for row in postgres if row["writes"] and ANALYSED_QUERY.match(row["sql"])]
    writes = [row for row in postgres if row["writes"] and row not in analysed]

    missed = report("PostgreSQL writes", writes) > 0
    report("PostgreSQL EXPLAIN ANALYZE of a query", analysed)
    plain = [row for row in reads if not row["calls_function"]]
    missed |= report("PostgreSQL reads that call no function", plain) < TARGET_PLAIN_READS
    report("PostgreSQL reads that call a function", [r for r in reads if r["calls_function"]])
    missed |= report("Spider queries", spider) < 1
    median = statistics.median(row["seconds"] for row in postgres + spider)
    print(f"Median time for one text: {median * 1e6:.0f} µs")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
