"""What becomes of a rule's placeholders and tokens when the model sends them back.

These are the rule's companions: they look at calls to other tools than those in its scope.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

import toolveto
from toolveto import Call, Context, Deny, Result, Scope, Selector, State, ValuePath
from toolveto_dlp._data import redact
from toolveto_dlp._escapes import spellings
from toolveto_dlp._findings import LABEL, placeholder
from toolveto_dlp._tokens import DISTINCTIVE, TOKEN, Location, Vault, map_text, scanner_of

#: The set of the placeholders' labels that a session has been shown.
_GIVEN = "given"

_PLACEHOLDER = re.compile(rf"\[REDACTED:({LABEL.pattern})\]")
# Cut short, without its brackets or percent-encoded, a token cannot be restored but is not data.
_ANY_TOKEN = re.compile(
    r"(?:\[|%5B)TOKEN(?::|%3A)[\w.-]{1,80}(?::|%3A)[0-9a-f]+\]?|\bTOKEN:[\w.-]{1,80}:[0-9a-f]{16}\b",
    re.IGNORECASE,
)
_RESTORED = "restored"


@attrs.frozen
class Places:
    """Where tokens are restored: tools, each with the paths of its arguments, or all of them."""

    by_tool: tuple[tuple[Scope, tuple[ValuePath, ...]], ...]

    @staticmethod
    def listed(restore_to: Scope | Mapping[str, tuple[ValuePath, ...]]) -> "Places":
        if isinstance(restore_to, Scope):
            return Places(((restore_to, (ValuePath("**"),)),) if restore_to else ())
        if not all(restore_to.values()):
            raise ValueError("restore_to lists a tool with no arguments. Name them, or remove it.")
        return Places(tuple((Scope(tool), paths) for tool, paths in restore_to.items()))

    def paths(self, call: Call) -> list[ValuePath]:
        return [path for scope, paths in self.by_tool if scope.includes(call) for path in paths]

    def __str__(self) -> str:
        return ", ".join(
            str(scope) if paths[0].text == "**" else f"{' or '.join(map(str, paths))} of {scope}"
            for scope, paths in self.by_tool
        )


def is_under(location: Location, paths: list[ValuePath]) -> bool:
    return any(_starts_with(location, path.steps) for path in paths)


def _starts_with(location: Location, steps: tuple[str, ...]) -> bool:
    if not steps:
        return True
    if steps[0] == "**":
        return any(_starts_with(location[n:], steps[1:]) for n in range(len(location) + 1))
    fits = bool(location) and steps[0] in ("*", location[0])
    return fits and _starts_with(location[1:], steps[1:])


def note_given(state: State, labels: Iterable[str]) -> None:
    for label in labels:
        # Most were given before, and a read is cheaper than a write.
        if not state.contains(_GIVEN, label):
            state.add(_GIVEN, label)


@attrs.frozen
class PlaceholderGuard:
    """Keeps a placeholder that the session was shown from being written over the real value."""

    selector: Selector

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Deny | None:
        for label in _PLACEHOLDER.findall(_as_one_text(call.args)):
            if not call.session or ctx.state.contains(_GIVEN, label):
                return Deny(
                    f"[REDACTED:{label}] is a placeholder for a hidden value, and writing it would "
                    "destroy the real one. Change only the other lines, or ask the user to."
                )
        return None


@attrs.frozen
class Restorer:
    """Gives real values to the places that may have them, and refuses a token anywhere else."""

    places: Places

    selector = Selector()

    @property
    def idle_hooks(self) -> tuple[str, ...]:
        return () if self.places.by_tool else ("rewrite", "claim", "post_tool", "mask")

    @toolveto.hookimpl
    def rewrite(self, call: Call, ctx: Context) -> Any:
        paths = self.places.paths(call)
        if not paths or not call.session:
            return None
        vault = Vault(ctx.state)

        def restore(text: str, location: Location) -> Any:
            return vault.restore(text) if TOKEN.search(text) and is_under(location, paths) else text

        return map_text(call.args, restore)

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Deny | None:
        """Every rewrite has run, so a token that is still here is in the wrong place."""
        found = _ANY_TOKEN.search(_as_one_text(call.args))
        if found is None:
            return None
        reason = "A token stands for a hidden value, and this one would reach the tool as it is."
        if not self.places.by_tool:
            return Deny(f"{reason} Leave it out, or ask the user to do this step.")
        reason += f" A token works only whole, and in: {self.places}."
        if TOKEN.fullmatch(found[0]) and not (call.session and Vault(ctx.state).knows(found[0])):
            reason += " This one was not issued for those in this session; look the value up again."
        return Deny(reason)

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> None:
        """Note the values that are going out, since any later result may bring them back."""
        if call.session and self.places.paths(call):
            known = ctx.state.get(_RESTORED, [])
            if new := _values_in(call.args, Vault(ctx.state).texts()).difference(known):
                ctx.state.set(_RESTORED, [*known, *sorted(new)], secret=True)

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> Result | None:
        restored = ctx.state.get(_RESTORED, []) if call.session else []
        if not restored:
            return None
        # A short value is hidden only as an echo. Elsewhere it is more likely some other word.
        echoes = _values_in(call.args, restored) if self.places.paths(call) else set()
        texts = echoes.union(text for text in restored if len(text) >= DISTINCTIVE)
        concealed, found = redact(scanner_of(texts), result, Vault(ctx.state).token_for)
        return concealed if found else None

    @toolveto.hookimpl
    def mask(self, value: Any, ctx: Context) -> Any:
        texts = Vault(ctx.state).texts() if ctx.session else None
        return redact(scanner_of(texts), value, placeholder)[0] if texts else None


def _values_in(args: Mapping[str, Any], texts: Iterable[str]) -> set[str]:
    """Each layer of quoting adds backslashes, so the comparison leaves them out."""
    sent = _as_one_text(args).replace("\\", "")
    return {
        text
        for text in texts
        if any(each.replace("\\", "") in sent for each in (*spellings(text), repr(text)[1:-1]))
    }


def _as_one_text(args: Mapping[str, Any]) -> str:
    """Brackets, letters and digits survive repr, and it sees into any object that shows itself."""
    return " ".join([each if type(each) is str else repr(each) for each in (*args, *args.values())])
