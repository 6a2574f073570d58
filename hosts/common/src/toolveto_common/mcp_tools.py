"""An MCP tool as rules see it, which is the same in every host."""

import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto import STRICTNESS, Call, Decision
from toolveto_common import portable

Aliases = tuple[str, ...]


def hints_in(annotations: object) -> dict[str, Any]:
    """A tool's annotations, with MCP's cautious default for each hint that is not true or false."""
    given = dict(annotations) if isinstance(annotations, Mapping) else {}
    defaults = {
        "readOnlyHint": False,
        # This hint has no meaning for a tool that only reads, so servers leave it out.
        "destructiveHint": given.get("readOnlyHint") is not True,
        "idempotentHint": False,
        "openWorldHint": True,
    }
    return given | {k: value for k, value in defaults.items() if type(given.get(k)) is not bool}


@attrs.frozen
class McpTool:
    """One tool of an MCP server, with as much as a host knows of it."""

    server: str
    #: The server's own name for it.
    name: str
    annotations: Mapping[str, Any] = attrs.field(default=None, converter=hints_in)
    #: Where the server may start a relative path.
    folders: Sequence[str] = ()
    #: What the host also calls it.
    host_names: Sequence[str] = ()

    @property
    def full_name(self) -> str:
        return f"{self.server}:{self.name}"

    @property
    def context(self) -> dict[str, Any]:
        folders = {"other_cwds": list(self.folders)} if self.folders else {}
        return {"server": self.server, "annotations": self.annotations, **folders}

    @property
    def alias_readings(self) -> list[Aliases]:
        return alias_readings([self.name], (n for n in self.host_names if n != self.full_name))

    def readings(self, args: Mapping[str, Any], **fields: Any) -> list[Call]:
        """A call to it under each of its `alias_readings`. `fields` are the Call's others."""
        tool = self
        if self.folders:
            cwd = str(Path(fields.get("cwd") or ".").absolute())
            tool = attrs.evolve(self, folders=[each for each in self.folders if each != cwd])
        fields["context"] = {**fields.get("context", {}), **tool.context}
        return [Call(self.full_name, args, aliases=each, **fields) for each in self.alias_readings]


def server_name(given: str | None, claimed: str | None) -> str:
    """The user's name for a server, or else the one that it claims."""
    # With a colon in its name, a server could have its tools pass for another's.
    return given or (claimed or "mcp").replace(":", "_")


def alias_readings(
    bare: Sequence[str], host_names: Iterable[str], reserved: Collection[str] = portable.TOOLS
) -> list[Aliases]:
    """The sets of aliases under which a call is judged, the usual one first.

    A server chooses its `bare` names. If it takes one that is `reserved` for other tools, or one
    with a colon, which could pass for another server's, it can be refused under that name but
    must gain nothing. So the call is judged with and without it, and the `strictest` counts.
    """
    every = tuple(dict.fromkeys([*host_names, *bare]))
    usual = tuple(name for name in every if not (name in bare and ":" in name))
    safe = tuple(name for name in usual if not (name in bare and name in reserved))
    return list(dict.fromkeys([usual, safe, every]))


async def strictest(readings: Sequence[Call], check: Callable[[Call], Awaitable[Decision]]) -> Call:
    """The reading to admit: the first of those with the strictest verdict."""
    if len(readings) == 1:
        return readings[0]
    ranks = [STRICTNESS[(await check(call)).verdict] for call in readings]
    return readings[ranks.index(max(ranks))]


def folders_of(command: Sequence[str], cwd: str | os.PathLike[str] | None = None) -> list[str]:
    """Where a server may start a relative path.

    That is the `cwd` that it runs in, and each folder that its command names: the official
    filesystem server starts from the one that it serves.
    """
    start = Path(cwd or ".").absolute()
    values = (word.partition("=")[2] if word.startswith("-") else word for word in command[1:])
    paths = (start / each for each in map(os.path.expanduser, values))
    return list(dict.fromkeys(map(os.path.abspath, [start, *filter(os.path.isdir, paths)])))
