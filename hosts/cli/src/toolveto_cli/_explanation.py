"""`check --explain`: the pieces of a call, and each rule's part in the verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from toolveto import Explanation
from toolveto_common import output
from toolveto_common.text import clip

__all__ = ["records", "write"]

_LONGEST_TEST = 70
_ACTS = {
    "rewrite": "rewrites the call",
    "claim": "is spent when the call runs",
    "post_tool": "sees the result",
    "observe": "records the call",
    "stop": "is asked at a stop",
}


def write(parts: Sequence[Explanation]) -> None:
    if not parts:
        output.write("\nNo rule or floor has this tool in its scope.\n")
        return
    if pieces := dict.fromkeys(each.piece for part in parts for each in part.findings):
        output.write("\nPieces\n")
        output.write_table(["", piece] for piece in pieces)
    output.write("\nRules in scope\n")
    output.write_table(row for part in parts for row in _rows(part))


def records(parts: Sequence[Explanation]) -> list[dict[str, Any]]:
    return [
        {
            "rule": part.rule,
            "kind": part.kind,
            "source": part.source,
            "shadow": part.shadow,
            "applies": part.applies,
            "verdict": part.opinion and part.opinion.verdict,
            "reason": part.opinion and part.opinion.reason,
            "findings": [each._asdict() for each in part.findings],
        }
        for part in parts
    ]


def _rows(part: Explanation) -> Iterator[list[output.Cell]]:
    yield ["", part.rule, *_role(part)]
    for each in part.findings:
        # A miss matters to a rule that permits, and to an excuse that was needed.
        if each.answer != "no" or (part.applies and (part.permits or each.is_unless)):
            test = f"{'unless ' if each.is_unless else ''}{clip(each.test, _LONGEST_TEST)}"
            yield ["", "", (f"  {each.answer}", "dim"), (f"{each.piece}  ({test})", "dim")]


def _role(part: Explanation) -> tuple[output.Cell, output.Cell]:
    is_partial = part.permits and any(f.answer != "yes" for f in part.findings if not f.is_unless)
    extent = " in part" if is_partial else ""
    if opinion := part.opinion:
        verdict = f"{'would ' if part.shadow else ''}{opinion.verdict}{extent}"
        return (verdict, output.VERDICT_COLOURS.get(opinion.verdict, "")), opinion.reason
    if not part.applies:
        return ("no match", "dim"), ""
    if part.kind == "floor":
        return f"covers{extent}", part.source or ""
    acts = [act for hook, act in _ACTS.items() if hook in part.hooks]
    return "no objection", f"It {' and '.join(acts)}." if acts else ""
