"""What a session's provenance rules remember. None of it can be read back as words."""

import array
import base64
import functools
import hashlib
import itertools
import json
import sys
import zlib
from collections.abc import Iterable

from toolveto import Call, Context, Result, State
from toolveto_provenance._values import Value, is_secret, texts_in

#: Names the stored form. Another form needs another name, and must go on reading this one.
_VERSION = "v1"
_INDEX = f"provenance {_VERSION}"

#: Origins: a value that the user said, a whole message of theirs, and a person's approval.
#: Any other origin is a source's fingerprint.
USER, MESSAGE, APPROVED = "user", "message", "approved"

_DIGESTS_IN_A_NODE = 400
_RESULTS_KEPT = 32
_CHARACTERS_INDEXED = 32_768
_LONGEST_SHOWN = 100
_COUNT = "results"
_SEPARATORS = bytes(c for c in range(128) if not chr(c).isalnum() and chr(c) not in "@.-_+")
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))


class Digests:
    """A set of digests in few entries, since a store's cost is by the entry.

    New ones go into the root. A full node passes them on to sixteen others, by their next digit.
    So a message is one write, and a lookup among a million digests is about four reads.
    """

    def __init__(self, state: State, name: str) -> None:
        self._state = state
        self._name = name

    def __contains__(self, digest: str) -> bool:
        for depth in range(len(digest)):
            held, has_children = self._state.get(f"{self._name} {digest[:depth]}", ("", False))
            if digest in held or not has_children:
                break
        return digest in held

    def add(self, digests: set[str], prefix: str = "") -> None:
        name = f"{self._name} {prefix}"
        held, has_children = self._state.get(name, ("", False))
        old = set(held.split())
        if not (new := digests - old):
            return
        if len(kept := old | new) > _DIGESTS_IN_A_NODE:
            for digit, group in itertools.groupby(sorted(kept), lambda each: each[len(prefix)]):
                self.add(set(group), prefix + digit)
            kept, has_children = set(), True
        self._state.set(name, (" ".join(sorted(kept)), has_children))
        self._state.on_undo(name, lambda node: (" ".join({*node[0].split()} - new), node[1]))


class Memory:
    """One session's trusted values, and an index of its latest results."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        # A policy's rules share the user's words, so that each message is read once.
        heard = Digests(ctx.shared_state(_VERSION), "heard")
        self._sets = {USER: heard, MESSAGE: heard, APPROVED: Digests(ctx.state, APPROVED)}
        self._from_sources = Digests(ctx.state, "trusted")

    def holds(self, origin: str, value: Value) -> bool:
        return self._digest(origin, value) in self._sets.get(origin, self._from_sources)

    def add(self, origin: str, values: Iterable[Value]) -> None:
        if digests := {self._digest(origin, value) for value in values}:
            self._sets.get(origin, self._from_sources).add(digests)

    def fingerprint(self, values: Iterable[Value]) -> str:
        """A digest of some values, by which a later hook can tell them again."""
        return self._digest("list", Value("value", json.dumps(list(values))))

    def index(self, call: Call, result: Result) -> None:
        """Keep checksums of a result's words. They only word an ask, and never decide one."""
        parts, room = [], _CHARACTERS_INDEXED
        for text in texts_in([result.data, result.error and result.error.message]):
            parts.append((text or "")[:room])
            if (room := room - len(parts[-1]) - 1) <= 0:
                break
        data = " ".join(parts).encode(errors="replace")
        stamp = self._digest(call.tool, Value("value", str(zlib.crc32(data))))

        def append(state: State) -> None:
            count, latest = state.get(_COUNT, (0, ""))
            if stamp != latest:  # Each provenance rule comes here with the same result.
                words = base64.b64encode(_checksums(data)).decode()
                entry = {"call": _describe(call, self._ctx), "words": words}
                state.set(f"result {count % _RESULTS_KEPT}", entry, secret=True)
                state.set(_COUNT, (count + 1, stamp))

        # In the call's own transaction, parallel results would make each other start again.
        if data.strip():
            self._ctx.shared.transact(_INDEX, append, session=self._ctx.session)

    def first_seen(self, text: str) -> str | None:
        """The earliest of the indexed calls whose result had every word of a text."""
        packed = _checksums(text.encode(errors="replace"))
        wanted = [packed[at : at + 4] for at in range(0, len(packed), 4)]
        found = (call for call, words in self._results if all(each in words for each in wanted))
        return next(found, None) if wanted else None

    @functools.cached_property
    def _results(self) -> list[tuple[str, bytes]]:
        def read(state: State) -> list[tuple[str, bytes]]:
            count, _ = state.get(_COUNT, (0, ""))
            kept = range(max(0, count - _RESULTS_KEPT), count)
            entries = (state.get(f"result {each % _RESULTS_KEPT}") for each in kept)
            return [(each["call"], base64.b64decode(each["words"])) for each in entries if each]

        return self._ctx.shared.transact(_INDEX, read, session=self._ctx.session)

    def _digest(self, origin: str, value: Value) -> str:
        """The digest which says that a value has this origin."""
        text = f"{_VERSION}\0{origin}\0{value.type}\0{value.text}".encode(errors="surrogatepass")
        return hashlib.blake2b(text, key=self._key, digest_size=12).hexdigest()

    @functools.cached_property
    def _key(self) -> bytes:
        seed = hashlib.sha256(json.dumps(["provenance", self._ctx.session]).encode()).hexdigest()
        return hashlib.sha256(self._ctx.shared.keyed(seed).encode()).digest()


def _checksums(text: bytes) -> bytes:
    spaced = text.replace(b"\\n", b" ").lower().translate(_TO_SPACES) + b" "
    sums = array.array("I", map(zlib.crc32, set(spaced.replace(b". ", b" ").split())))
    if sys.byteorder == "big":
        sums.byteswap()
    return sums.tobytes()


def _describe(call: Call, ctx: Context) -> str:
    """A call as its tool and its first text argument, masked."""
    for name, value in call.args.items():
        if isinstance(value, str) and 0 < len(value) <= 2048 and not is_secret(str(name)):
            return f"{call.tool} of {show(name, value, ctx)}"
    return call.tool


def show(name: str, text: str, ctx: Context) -> str:
    """A value as a message quotes it: masked under its name, clipped, and with no look-alikes."""
    masked = " ".join(map(str, ctx.mask({name: text}).values()))
    clipped = masked[:_LONGEST_SHOWN].replace("`", "'")
    is_latin = any(each.isascii() and each.isalpha() for each in clipped)
    plain = (
        c if c.isprintable() and (c < "\u0180" or not is_latin) else ascii(c)[1:-1] for c in clipped
    )
    return f"`{''.join(plain)}{'…' * (len(masked) > _LONGEST_SHOWN)}`"
