"""How figures are written."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Options(NamedTuple):
    quick: bool
    corpora: Path | None


def number(value: float) -> str:
    """Two significant digits, or three from 100."""
    rounded = float(f"{value:.3g}" if value >= 100 else f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def median(values: Sequence[float]) -> str:
    return number(statistics.median(values))


def with_range(values: Sequence[float], unit: str = "") -> str:
    return f"{median(values)}{unit} ({number(min(values))} to {number(max(values))})"


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine cancels out."""
    return [a / b for a, b in zip(above, below, strict=True)]


def size_name(size: float) -> str:
    return f"{size / 1e6:g} MB" if size >= 1e6 else f"{size / 1e3:g} KB"


def table(head: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """A Markdown table whose columns, after the first `labels`, hold figures."""
    rule = "|" + "---|" * labels + "--:|" * (len(head) - labels)
    first, *rest = (f"| {' | '.join(row)} |" for row in (head, *rows))
    return "\n".join([first, rule, *rest])
