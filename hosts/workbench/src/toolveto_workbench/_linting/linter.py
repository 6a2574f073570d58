"""Running every check over the policies in force."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from toolveto import Policy
from toolveto_workbench._linting import mistakes
from toolveto_workbench._linting.findings import Finding
from toolveto_workbench._linting.model import Entry, Layer
from toolveto_workbench._linting.reach import Reach, always_denied, outside_floor, source_denied
from toolveto_workbench._linting.schemas import Tool
from toolveto_workbench._linting.shadowing import shadowed
from toolveto_workbench._linting.text_matches import text_match
from toolveto_workbench._linting.toolbox import Toolbox


def find(policies: Sequence[Policy], tools: Sequence[Tool] | None = None) -> Iterator[Finding]:
    """The findings for a root policy and its forks. They may quote values from the environment."""
    layers = [Layer.of(policy) for policy in policies]
    reaches = [Reach(layer) for layer in layers]
    toolbox = None if tools is None else Toolbox(tools, layers)
    for depth, reach in enumerate(reaches, 1):
        for entry in reach.layer.subjects():
            yield from _check(entry, reaches[:depth])
            if toolbox:
                yield from toolbox.check(entry)
    if toolbox:
        yield from toolbox.ungoverned()


def _check(entry: Entry, reaches: Sequence[Reach]) -> Iterator[Finding]:
    root, own = reaches[0], reaches[-1]
    yield from mistakes.contradictory(entry)
    yield from (entry.finding(*each) for each in entry.profile.findings)
    # A rule in shadow mode is not meant to change a verdict.
    dead = entry.is_enforced and (
        shadowed(entry, own.layer, own.settlers, root.settlers)
        or outside_floor(entry, own, root)
        or always_denied(entry, own)
    )
    if dead:
        yield dead
        return
    if starved := source_denied(entry, reaches):
        yield starved
    yield from mistakes.idle_allowlist(entry, own)
    yield from text_match(entry)
