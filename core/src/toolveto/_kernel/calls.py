"""What goes into a tool and what comes out of it."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, cast

import attrs

from toolveto._kernel.errors import describe
from toolveto._kernel.frozen import EMPTY, MIB, SCALARS, FrozenDict, TooBig, freeze, require_within

MAX_ARGS_BYTES = 16 * MIB
MAX_RESULT_BYTES = 256 * MIB

#: The key in a result's metadata for what else the model reads. It is redacted and truncated.
ENVELOPE = "envelope"
#: The key in an envelope for the text that a tool gave beside its structured data.
PROSE = "prose"
#: The key in a result's metadata for what only the program gets. It is redacted, but not cut.
ARTIFACT = "artifact"
#: The key under which a `post_tool` hook gives observers a Counter of what it replaced.
REDACTIONS = "toolveto.redactions"

# UTF-8 takes at most four bytes a character, so less text than this needs no measuring.
_SHORT = MAX_ARGS_BYTES // 8


def _snapshot(table: Mapping[str, Any]) -> FrozenDict:
    if type(table) is not dict and not isinstance(table, Mapping):
        raise TypeError(f"args and context must be mappings, not {type(table).__name__}")
    flat, size = FrozenDict(table), 0
    for key in flat:  # Most calls have a few scalars, which need no measuring or deep copy.
        if type(key) is not str:
            break
        if type(value := flat[key]) is str:
            size += len(key) + len(value)
        elif type(value) in SCALARS:
            size += len(key)
        else:
            break
    else:
        if size < _SHORT:
            return flat
    require_within(flat, MAX_ARGS_BYTES)
    return cast(FrozenDict, freeze(flat))


@attrs.frozen(slots=False, init=False)
class Call:
    """One request to run a tool. `args` and `context` are read-only copies of what was given."""

    tool: str
    args: Mapping[str, Any] = attrs.field(hash=False)
    session: str | None
    user: str | None
    agent: str | None
    id: str | None
    cwd: str | None
    #: The project's folder; `cwd` unless given.
    root: str | None
    context: Mapping[str, Any] = attrs.field(hash=False)
    #: A host's own names for the tool. A scope matches these too.
    aliases: tuple[str, ...]
    #: Names the limit that the call is past, if any. Such a call keeps no data and is denied.
    excess: str | None = attrs.field(repr=False)

    # attrs' own initialiser, with converters, would add a ninth to the cost of an allowed call.
    def __init__(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        session: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        id: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        root: str | os.PathLike[str] | None = None,
        context: Mapping[str, Any] | None = None,
        aliases: Iterable[str] = (),
        excess: str | None = None,
    ) -> None:
        if not isinstance(tool, str):
            raise TypeError(f"a tool's name must be text, not {type(tool).__name__}")
        try:
            args = EMPTY if args is None else _snapshot(args)
            context = EMPTY if context is None else _snapshot(context)
        except TooBig as error:
            args = context = EMPTY
            excess = f"The call's arguments are {error}."
        if cwd is not None:
            cwd = os.fspath(cwd)
        if type(aliases) is not tuple:
            aliases = (aliases,) if isinstance(aliases, str) else tuple(aliases)
        root = cwd if root is None else os.fspath(root)
        fields = {
            "tool": tool, "args": args, "session": session, "user": user, "agent": agent, "id": id,
            "cwd": cwd, "root": root, "context": context, "aliases": aliases, "excess": excess,
        }  # fmt: skip
        _set_fields(self, fields)


_set_fields = vars(Call)["__dict__"].__set__


@attrs.frozen
class Run:
    """An agent's run, which a person speaks to, or which wants to stop."""

    session: str | None = None
    user: str | None = None
    agent: str | None = None
    cwd: str | None = None
    root: str | None = None
    context: Mapping[str, Any] = attrs.field(default=EMPTY, hash=False)
    #: How many times in a row it has been sent back to work.
    vetoes: int = 0


@attrs.frozen
class ToolError:
    """Why a call gave no data, in a form that a model can act on."""

    code: str = "tool_error"
    message: str = ""
    retryable: bool = False
    suggestion: str | None = None
    details: Mapping[str, Any] = attrs.field(factory=dict, hash=False)


def _to_error(
    error: ToolError | BaseException | Mapping[str, Any] | str | None,
) -> ToolError | None:
    if error is None or isinstance(error, ToolError):
        return error
    if isinstance(error, Mapping):
        return ToolError(**error)
    if isinstance(error, str):
        return ToolError(message=error)
    # A traceback shows these too, so `post_tool` must see them.
    causes = [describe(cause) for cause in related_exceptions(error)[1:]]
    return ToolError(message=describe(error), details={"causes": causes} if causes else {})


def related_exceptions(error: BaseException) -> list[BaseException]:
    """An exception, then its causes and the members of its group, as a traceback shows them."""
    found = [error]
    for each in found:
        cause = each.__cause__ if each.__suppress_context__ else each.__context__
        for other in (cause, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())):
            if other is not None and all(other is not seen for seen in found):
                found.append(other)
    return found


@attrs.frozen
class Result:
    """What a tool gave: its structured value if it has one, otherwise its text, or an error."""

    data: Any = None
    error: ToolError | None = attrs.field(default=None, converter=_to_error)
    metadata: Mapping[str, Any] = attrs.field(factory=dict)
    #: The data stands for text, as MCP's structured content does. Each string in it is a piece.
    shown_as_text: bool = attrs.field(default=False, kw_only=True, eq=False, repr=False)
    #: The host cannot tell whether the tool succeeded, so a missing `error` proves nothing.
    unconfirmed: bool = attrs.field(default=False, kw_only=True, eq=False, repr=False)
    #: The tools whose earlier results this one may repeat, as a saved memory does. "*" is any tool.
    #: After a name, " unlike " may list the fingerprints of selectors that did not select the call.
    stands_for: tuple[str, ...] = attrs.field(default=(), kw_only=True, eq=False, repr=False)
