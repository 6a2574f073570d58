"""Kind `provenance`: an argument's value must come from the user or from a trusted place."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import attrs

import toolveto
from toolveto import Ask, Call, Context, Deny, Profile, Result, Scope, Selector, ValuePath
from toolveto_provenance._links import links
from toolveto_provenance._memory import APPROVED, MESSAGE, USER, Memory, show
from toolveto_provenance._said import said
from toolveto_provenance._sources import Source
from toolveto_provenance._values import (
    Known,
    Value,
    is_secret,
    read,
    read_link,
    spell_number,
    texts_in,
    words,
)

__all__: list[str] = []

_LONGEST_MESSAGE = 65_536
_LONGEST_BODY = 1_000_000
_MOST_PIECES = 1000
_MOST_NAMED = 5
_AWAKE = "awake"
_AMOUNT_NAME = re.compile("amount|price|total", re.IGNORECASE)


class Piece(NamedTuple):
    """One value in a call."""

    #: The path of its argument.
    name: str
    #: The value, and then any other form in which it may have been given. Empty if unreadable.
    forms: tuple[Value, ...]
    #: The value as it was written or, if it is unreadable, why.
    text: str


@toolveto.kind("provenance", effect="inspect", stage="trust", follows_text=True)
@attrs.frozen
class Provenance:
    """A rule that objects to a value unless the user, the policy or a trusted result gave it.

    Its own state holds whether it is awake, and digests of the values that it has come to trust.
    """

    params: tuple[ValuePath, ...] = ()
    links_in: tuple[ValuePath, ...] = ()
    words_in: tuple[ValuePath, ...] = ()
    known: tuple[str | int, ...] = ()
    trusted: tuple[Source, ...] = ()
    after: tuple[Selector, ...] = ()
    action: Literal["ask", "deny"] = "ask"
    _known: Known = attrs.field(init=False, repr=False)

    adjustable: ClassVar = ("action", "known", "trusted", "after", "words_in", "links_in", "params")
    #: Any result may be where a value was first seen.
    watches: ClassVar = (Selector(),)

    @_known.default
    def _read_known(self) -> Known:
        if not (self.params or self.links_in or self.words_in):
            raise ValueError("judges nothing. Give it params, links_in or words_in.")
        return Known.listed(self.known)

    def __attrs_post_init__(self) -> None:
        for setting in ("params", "links_in", "words_in"):
            paths = getattr(self, setting)
            if joined := next((path for path in paths if "," in path.text), None):
                raise ValueError(f"{joined.text!r} is read as one path. Give several as a list.")
            meanings = dict.fromkeys(each for path in paths for each in path.meanings)
            object.__setattr__(self, setting, tuple(meanings))

    @property
    def must_record(self) -> tuple[Selector, ...]:
        return self.after

    @property
    def companion(self) -> "Waker | None":
        parts = (each.split() for each in self.after)
        calls = tuple(early for early, late in parts if not (late.matcher or late.unless))
        return Waker(Selector(_tools_of(calls)), calls) if calls else None

    @property
    def profile(self) -> Profile:
        arguments = (f"args.{path}" for path in (*self.params, *self.links_in, *self.words_in))
        sources = [("trusted", each.scope, "it vouches for nothing") for each in self.trusted]
        wakers = [("after", _tools_of(self.after), "it never fires")] if self.after else []
        return Profile(
            verdicts=(self.action, "deny"),
            results="keeps",
            reads=(*arguments, "root", "result"),
            memory="session",
            awaits=(*sources, *wakers),
            sources=tuple(
                (f"trusted[{at}]", each.scope, str(each.result_path or ""), each.finds)
                for at, each in enumerate(self.trusted)
            ),
        )

    @toolveto.hookimpl
    def prompt(self, text: str, ctx: Context) -> None:
        memory, message = Memory(ctx), Value("value", text)
        if len(text) <= _LONGEST_MESSAGE and not memory.holds(MESSAGE, message):
            memory.add(MESSAGE, [message])
            memory.add(USER, said(text).union(words(text)))

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Ask | Deny | None:
        if not (strangers := self._strangers(call, ctx)):
            return None
        reason = _explain(strangers, ctx)
        if self.action == "ask":
            # By the time of an approval, other values may have moved up among the first few.
            if strangers[_MOST_NAMED:] and not ctx.state.get(key := self._ask_key(call, ctx)):
                memory = Memory(ctx)
                ctx.remember(key, [memory.fingerprint(p.forms) for p in strangers[:_MOST_NAMED]])
            return Ask(reason)
        return Deny(reason, hint="Ask the user to give the value.")

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> Deny | None:
        if ctx.approved:
            memory, named = Memory(ctx), self._strangers(call, ctx)[:_MOST_NAMED]
            if shown := ctx.state.get(self._ask_key(call, ctx)):
                named = [piece for piece in named if memory.fingerprint(piece.forms) in shown]
            memory.add(APPROVED, (piece.forms[0] for piece in named if piece.forms))
        # Another call may have woken the rule since this one was judged.
        elif self.after and (strangers := self._strangers(call, ctx)):
            return Deny(_explain(strangers, ctx), hint="Make the call again, on its own.")
        return None

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        if not call.session:
            return
        # An error's text can carry just what a result would, and no test of the result reads it.
        wakers = (each.split()[0] if result.error else each for each in self.after)
        wakes = any(each.selects(call, result) or each.stood_for(result) for each in wakers)
        if wakes and not ctx.state.get(_AWAKE):
            ctx.remember(_AWAKE, True)
        memory = Memory(ctx)
        for source in self.trusted:
            memory.add(source.fingerprint, source.values(call, result, bool(self.words_in)))
        memory.index(call, result)

    def _ask_key(self, call: Call, ctx: Context) -> str:
        """Where the values are kept that the first ask about this call named, if it had more."""
        pieces = itertools.islice(self._pieces(call), _MOST_PIECES)
        return f"named v1 {Memory(ctx).fingerprint(form for p in pieces for form in p.forms)}"

    def _strangers(self, call: Call, ctx: Context) -> list[Piece]:
        """The call's pieces that have no trusted origin, each once."""
        if self.after and not ctx.state.get(_AWAKE):
            return []
        pieces = list(itertools.islice(self._pieces(call), _MOST_PIECES + 1))
        if len(pieces) > _MOST_PIECES:
            return [Piece(pieces[-1].name, (), f"the call has over {_MOST_PIECES:,} values")]
        distinct = {piece.forms or piece: piece for piece in pieces}.values()
        unknown = [p for p in distinct if not any(form in self._known for form in p.forms)]
        if not unknown:
            return []
        memory = Memory(ctx)
        origins = (USER, APPROVED, *(each.fingerprint for each in self.trusted))

        def is_trusted(value: Value) -> bool:
            return any(memory.holds(origin, value) for origin in origins)

        return [piece for piece in unknown if not any(map(is_trusted, piece.forms))]

    def _pieces(self, call: Call) -> Iterator[Piece]:
        for path in (*self.params, *self.links_in, *self.words_in):
            if _is_misshapen(path, call):
                yield Piece(path.text, (), "the argument has another shape")
        for path in self.params:
            for item in path.pieces(call.args):
                if item is not None and item != "":
                    yield from _pieces_of(path.text, item, read(item), call)
        for path in (*self.links_in, *self.words_in):
            room = _LONGEST_BODY
            for item in path.pieces(call.args):
                for text in [None] if isinstance(item, toolveto.Opaque) else texts_in(item):
                    if text is None:
                        yield Piece(path.text, (), "it is not text")
                    elif (room := room - len(text)) < 0:
                        yield Piece(path.text, (), f"it is over {_LONGEST_BODY:,} characters")
                    else:
                        yield from self._pieces_within(path, text, call)

    def _pieces_within(self, path: ValuePath, text: str, call: Call) -> Iterator[Piece]:
        # Links count in `words_in` too, or trusted words could be joined to make a stranger's.
        for link in links(text):
            yield from _pieces_of(path.text, link, read_link(link), call)
        if path in self.words_in:
            yield from (Piece(path.text, (word,), word.text) for word in words(text))


@attrs.frozen
class Waker:
    """The companion that wakes a rule as soon as a call in `after` is admitted.

    A host may report the result late, or while another call is already being judged.
    """

    selector: Selector
    calls: tuple[Selector, ...]

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> None:
        # Were this undone with its call, it could undo another call's waking too.
        if any(each.selects(call) for each in self.calls) and not ctx.state.get(_AWAKE):
            ctx.remember(_AWAKE, True)


def _tools_of(selectors: tuple[Selector, ...]) -> Scope:
    return Scope([pattern for each in selectors for pattern in each.scope.patterns])


def _is_misshapen(path: ValuePath, call: Call) -> bool:
    """Whether a path ends early at a text or a list, which the tool may accept all the same."""
    if len(path.steps) == 1 or path.steps[0] == "*" or "**" in path.steps:
        return False
    found: list[Any] = [call.args]
    for step in path.steps:
        inside = [(each, ValuePath(step.replace(".", "\\.")).find(each)) for each in found]
        skipped = (each for each, items in inside if each and not (items or step.isdecimal()))
        if any(isinstance(each, (str, int, float, list, tuple)) for each in skipped):
            return True
        found = [item for _, items in inside for item in items]
    return False


def _pieces_of(name: str, item: Any, values: list[Value], call: Call) -> Iterator[Piece]:
    text = toolveto.as_text(item)
    if text is None or not values:
        why = "it is too long" if text else "it is not text or a number"
        yield Piece(name, (), item.why if isinstance(item, toolveto.Opaque) else why)
    elif is_secret(name):
        yield Piece(name, (Value("value", text),), text)
    elif _AMOUNT_NAME.search(name) and (amount := spell_number(item)):
        yield Piece(name, (Value("number", amount), Value("amount", amount)), text)
    else:
        inside = f"{(call.root or '').rstrip('/')}/"
        for value in values:
            forms = [value, Value("name", value.text)] if value.type == "value" else [value]
            # People name a file from the project's folder, and tools take its whole path.
            if value.type == "path" and call.root and value.text.startswith(inside):
                relative = read(f"./{value.text.removeprefix(inside)}")
                forms += [each for each in relative if not each.text.startswith("~")]
            yield Piece(name, tuple(forms), value.text if value.type == "address" else text)


def _clue(value: Value, ctx: Context) -> str:
    """Enough of a masked address or account for a person to tell whose it is."""
    if value.type == "address":
        return f" (at {show('domain', value.text.partition('@')[2], ctx)})"
    if value.type == "IBAN":
        return f" ({value.text[:2]}, ending in {value.text[-4:]})"
    return ""


def _explain(strangers: list[Piece], ctx: Context) -> str:
    """A sentence for each of the first few pieces: which it is, and where it came from."""
    memory, sentences = Memory(ctx), []
    for name, forms, text in strangers[:_MOST_NAMED]:
        if not forms:
            sentences.append(f"The origin of {name} cannot be checked, because {text}.")
            continue
        shown = "" if is_secret(name) else f" {show(name.rpartition('.')[2], text, ctx)}"
        if shown and text not in shown:
            shown += _clue(forms[0], ctx)
        origin = memory.first_seen(text) or memory.first_seen(forms[0].text)
        whence = f"came from {origin}, and not" if origin else "did not come"
        sentences.append(f"The {forms[0].type}{shown} in {name} {whence} from the user.")
    if more := len(strangers[_MOST_NAMED:]):
        sentences.append(f"There {'is' if more == 1 else 'are'} {more} more like that.")
    return " ".join(sentences)
