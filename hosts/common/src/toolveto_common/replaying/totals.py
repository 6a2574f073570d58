"""Counting a replay's outcomes."""

from __future__ import annotations

from collections import Counter
from typing import TextIO

from toolveto_common import output
from toolveto_common.replaying.rows import Row
from toolveto_common.text import counted

__all__ = ["Totals"]


class Totals:
    """Counts by verdict and by rule. It grows with the policy, not with the trace."""

    def __init__(self) -> None:
        self._verdicts: Counter[str] = Counter()
        self._rules: Counter[tuple[str | None, str]] = Counter()
        self._changed = 0
        self._withheld = 0

    @property
    def calls(self) -> int:
        return self._verdicts.total()

    def add(self, row: Row) -> None:
        self._verdicts[row.verdict] += 1
        self._rules[row.decision.rule, row.verdict] += 1
        self._changed += row.changed
        for opinion in row.decision.shadow:
            self._rules[opinion.rule, f"would {opinion.verdict}"] += 1
        if row.withheld:
            self._withheld += 1
            self._rules[row.withheld.details["rule"], "withhold"] += 1

    def write(self, stream: TextIO) -> None:
        colours = output.VERDICT_COLOURS
        verdicts = ", ".join(
            output.paint(f"{self._verdicts[verdict]:,} {verdict}", stream, fg=colour)
            for verdict, colour in colours.items()
        )
        results = "".join(
            f"; {counted(count, 'result')} {fate}"
            for count, fate in [(self._changed, "changed"), (self._withheld, "withheld")]
            if count
        )
        output.write(f"\n{counted(self.calls, 'call')}: {verdicts}{results}\n", stream)
        if not self._rules:
            return
        width = max(len("calls"), len(f"{self.calls:,}"))
        table: list[list[output.Cell]] = [
            [(title, "dim") for title in ("calls".rjust(width), "verdict", "rule")]
        ]
        for (rule, verdict), count in self._rules.most_common():
            table.append(
                [f"{count:{width},}", (verdict, colours.get(verdict, "")), rule or "(default)"]
            )
        output.write("\n", stream)
        output.write_table(table, stream)
