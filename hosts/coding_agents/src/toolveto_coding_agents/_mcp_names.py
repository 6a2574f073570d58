"""The names under which rules may know an MCP tool, when an agent respells or hides part of one."""

import re
from collections.abc import Callable, Iterable, Iterator

from toolveto import Call, Guard, Scope
from toolveto_coding_agents._events import UNKNOWN_SERVER
from toolveto_common.profiles import selectors_in_settings


class McpNames:
    """The tool names in one guard's rules, as one agent would spell them."""

    def __init__(self, guard: Guard, spell: Callable[[str], str]) -> None:
        rules = [rule for policy in guard.policies for rule in policy.rules]
        selectors = [(r, s) for r in rules for s in (r.selector, *selectors_in_settings(r))]
        self._spell = spell
        self._restricted = sorted(
            {p for r, s in selectors for p in s.scope.patterns if r.traits.effect != "permit"}
        )
        patterns = sorted({pattern for _, each in selectors for pattern in each.scope.patterns})
        self._respelt: dict[str, list[str]] = {}
        self._wildcards: dict[str, re.Pattern[str]] = {}
        for pattern in (each for each in patterns if self._spelt(each) != each):
            if "*" in pattern:
                parts = self._spelt(pattern).split("*")
                self._wildcards[pattern] = re.compile("(.*?)".join(map(re.escape, parts)))
            else:
                self._respelt.setdefault(self._spelt(pattern), []).append(pattern)

    def as_written(self, names: Iterable[str]) -> Iterator[str]:
        """The names as rules write them: `my-srv:run` for a `my_srv:run` that Codex sent."""
        for name in names:
            yield from self._respelt.get(name, ())
            for pattern, spelt in self._wildcards.items():
                if found := spelt.fullmatch(name):
                    pieces = zip(pattern.split("*"), (*found.groups(), ""), strict=True)
                    yield "".join(map("".join, pieces))

    def on_any_server(self, name: str) -> list[str]:
        """The names that a tool of an unknown server has on each server that rules restrict."""
        server, _, tool = name.partition(":")
        if server != UNKNOWN_SERVER:
            return []
        names = {p: f"{p.partition(':')[0]}:{tool}" for p in self._restricted if ":" in p}
        return sorted({n for pattern, n in names.items() if Scope(pattern).includes(Call(n))})

    def starting_with(self, names: Iterable[str]) -> list[str]:
        """The restricted names that may have been cut short to one of these."""
        starts = tuple(names)
        return [each for each in self._restricted if self._spelt(each).startswith(starts)]

    def _spelt(self, pattern: str) -> str:
        return re.sub(r"[^:*]+", lambda part: self._spell(part[0]), pattern)
