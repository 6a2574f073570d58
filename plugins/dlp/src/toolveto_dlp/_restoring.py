"""A rule's companions, which judge the placeholders and tokens that the model sends back.

They look at calls to any tool, also outside the rule's scope.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs

import toolveto
from toolveto import Call, Context, Deny, Result, Scope, Selector, State, ValuePath
from toolveto_dlp._data import redact, replace_hits, texts_in
from toolveto_dlp._detection import scrub_result
from toolveto_dlp._findings import LABEL, Span, obstacle_in, placeholder
from toolveto_dlp._known import DISTINCTIVE, Index
from toolveto_dlp._objects.graph import Graph
from toolveto_dlp._tokens import TOKEN, Location, Vault, map_with_paths, scanner_of

#: The set of the placeholders' labels that a session has been shown.
_GIVEN = "given"

_PLACEHOLDER = re.compile(rf"\[REDACTED:({LABEL.pattern})\]")
_WORD_END = re.compile(r"[.,;:!?]?(?:\s|\Z)")
# Cut short, without its brackets or percent-encoded, a token cannot be restored but is not data.
_ANY_TOKEN = re.compile(
    r"(?:\[|%5B)TOKEN(?::|%3A)[\w.-]{1,80}(?::|%3A)[0-9a-f]+\]?|\bTOKEN:[\w.-]{1,80}:[0-9a-f]{16}\b",
    re.IGNORECASE,
)


@attrs.frozen
class Places:
    """The tools in which tokens are restored, each with the paths of the arguments."""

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


def note_given(ctx: Context, labels: Iterable[str]) -> None:
    """Record that the session was shown placeholders with these labels."""

    def note(state: State) -> None:
        for label in labels:
            # Most labels were given before, and a read is cheaper than a write.
            if not state.contains(_GIVEN, label):
                state.add(_GIVEN, label)

    if ctx.session:
        note(ctx.state)
    else:
        ctx.shared.transact(_without_session(ctx), note)


def _may_have_seen(ctx: Context, label: str) -> bool:
    """Whether the session may have been shown a label. A call with no session may be in any."""
    if not ctx.session or ctx.state.contains(_GIVEN, label):
        return True
    return ctx.shared.transact(_without_session(ctx), lambda state: state.contains(_GIVEN, label))


def _without_session(ctx: Context) -> str:
    """The name of the shared state for calls with no session. It survives a fork."""
    return f"dlp {ctx.rule_id}"


@attrs.frozen
class PlaceholderGuard:
    """The companion that keeps a placeholder from being written over the real value."""

    selector: Selector

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Deny | None:
        for label in _PLACEHOLDER.findall(_as_one_text(call.args)):
            if _may_have_seen(ctx, label):
                return Deny(
                    f"[REDACTED:{label}] is a placeholder for a hidden value, and writing it would "
                    "destroy the real one. Change only the other lines, or ask the user to."
                )
        return None


@attrs.frozen
class Restorer:
    """The companion that restores tokens where a rule allows it, and refuses them elsewhere."""

    places: Places

    selector = Selector()

    @property
    def idle_hooks(self) -> tuple[str, ...]:
        return () if self.places.by_tool else ("unmask", "rewrite", "claim", "post_tool", "mask")

    @toolveto.hookimpl
    def unmask(self, text: str, ctx: Context) -> str:
        """Let rules hear the values that `protect` hid, since a call is judged by those."""
        # A value that touches other text is repeated on its own line, to show where it ends.
        joined = (m[0] for m in TOKEN.finditer(text) if not _stands_apart(m))
        return Vault(ctx.state).spell_out("\n".join([text, *dict.fromkeys(joined)]))

    @toolveto.hookimpl
    def rewrite(self, call: Call, ctx: Context) -> Any:
        paths = self.places.paths(call)
        if not paths or not call.session:
            return None
        vault = Vault(ctx.state)

        def restore(text: str, location: Location) -> Any:
            return vault.restore(text) if TOKEN.search(text) and is_under(location, paths) else text

        return map_with_paths(call.args, restore)

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Deny | None:
        """Deny a call that still holds a token after every rewrite has run."""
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
        if call.session:
            vault = Vault(ctx.state)
            vault.hidden.extend(())
            vault.note_restored(t for t in self._sent(call, vault) if len(t) >= DISTINCTIVE)

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> Result | Deny | None:
        if not call.session:
            return None
        vault = Vault(ctx.state)
        # A short value is hidden only as an echo. Elsewhere it is more likely some other word.
        echoes, restored = Index(self._sent(call, vault)), vault.restored.index()
        if not (echoes or restored):
            return None
        scanner = scanner_of(echoes.find, restored.find_distinctive)
        with vault.issuing() as token_for:
            concealed, found = scrub_result(
                result, lambda part, path, **how: redact(scanner, part, token_for, **how)
            )
        if obstacle := obstacle_in(found):
            return Deny(f"It holds {obstacle}")
        return concealed if found else None

    @toolveto.hookimpl
    def mask(self, value: Any, ctx: Context) -> Any:
        hidden = Vault(ctx.state).hidden.index() if ctx.session else None
        return redact(scanner_of(hidden.find), value, placeholder)[0] if hidden else None

    def _sent(self, call: Call, vault: Vault) -> set[str]:
        """The hidden values in a call to a tool that may have them."""
        hidden = vault.hidden.index() if self.places.paths(call) else None
        sent: set[str] = set()
        if hidden:

            def note(text: str) -> Iterator[Span]:
                for start, end in hidden.find(text):
                    sent.add(text[start:end])
                    yield start, end

            # Redaction finds values inside quoting and encodings. Only what `note` saw is kept.
            replace_hits(scanner_of(note), call.args, Graph(spares_streams=True), placeholder)
        return sent


def _stands_apart(token: re.Match[str]) -> bool:
    before = token.string[token.start() - 1 : token.start()]
    return not before.strip() and bool(_WORD_END.match(token.string, token.end()))


def _as_one_text(args: Mapping[str, Any]) -> str:
    values = list(args.values())
    is_flat = all(type(each) is str for each in values)
    return " ".join([*map(str, args), *values] if is_flat else sorted(texts_in(args)))
