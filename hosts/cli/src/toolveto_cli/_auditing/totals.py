"""A log's totals, laid out for a person."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from toolveto_common import output
from toolveto_common.text import clip, counted
from toolveto_common.verdicts import VERDICTS

__all__ = ["write_totals"]

_MOST_ROWS = 20


def write_totals(totals: Mapping[str, Any]) -> None:
    span = f", {totals['first']} to {totals['last']}" if totals["first"] else ""
    output.write_table(
        [
            ("records", f"{totals['records']:,} in {counted(totals['sessions'], 'session')}{span}"),
            ("decisions", _listed(totals["verdicts"])),
            ("outcomes", _listed(totals["outcomes"])),
            ("asked", f"{totals['asked']:,}"),
            ("failed", f"{totals['failed']:,}"),
        ]
    )
    _write_groups("tool", totals["tools"], VERDICTS)
    _write_groups("rule", totals["rules"], VERDICTS)
    _write_groups("shadow rule", totals["shadow"], (*VERDICTS, "change"))


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def _write_groups(
    title: str, groups: Mapping[str, Mapping[str, int]], columns: Sequence[str]
) -> None:
    if not groups:
        return
    header = [*(f"{name:>7}" for name in columns), title]
    rows: list[Sequence[output.Cell]] = [[(name, "dim") for name in header]]
    for name, counts in list(groups.items())[:_MOST_ROWS]:
        rows.append([*(f"{counts.get(column, 0):7,}" for column in columns), clip(name, 80)])
    output.write("\n")
    output.write_table(rows)
    if len(groups) > _MOST_ROWS:
        output.write(f"and {len(groups) - _MOST_ROWS:,} more, which --format json lists\n")
