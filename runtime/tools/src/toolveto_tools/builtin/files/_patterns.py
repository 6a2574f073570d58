"""Finding the lines that a regex matches, in linear time."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import re2
import stringzilla  # type: ignore[import-not-found]

from toolveto_tools import Failure

_TOKEN = re.compile(
    r"\[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]|\(\?:|\(\?|\{\d+,?\d*\}|\\.|.", re.DOTALL
)
_SHORTEST_CLUE = 3
_MOST_ALTERNATIVES = 16
_LOWER_CASE = bytes(range(256)).lower()
#: The only other letters that match ASCII ones when case is ignored.
_LONG_S_KELVIN = ("\u017f".encode(), "\u212a".encode())

Span = tuple[int, int]


class Pattern:
    """A regex, and text that each of its matches must hold, which is quicker to look for."""

    def __init__(self, pattern: str, *, literal: bool, ignore_case: bool) -> None:
        try:
            source = re2.escape(pattern) if literal else pattern
            if source.startswith("(?i)"):
                source, ignore_case = source[4:], True
            options = _options(ignore_case)
            re2.compile(source, options)  # An error here quotes only what was given.
            self._regex = re2.compile(f"(?m){source}".encode(), options)
        except (re2.error, UnicodeError) as error:
            cause = error.args[0]
            cause = cause.decode(errors="replace") if isinstance(cause, bytes) else error
            suggestion = (
                "Use RE2 syntax, which has no lookaround or backreferences, or set literal."
            )
            raise Failure("invalid_pattern", f"Bad pattern: {cause}.", suggestion) from None
        self._ignore_case = ignore_case
        self._clues = _clues(source, ignore_case)
        self._has_odd_forms = ignore_case and any(letter in source for letter in "sSkK")
        self._longest = [clues[0] for clues in self._clues]

    def may_match(self, data: bytes) -> bool:
        """Whether a line of this UTF-8 text might match, which is quick to rule out."""
        if not self._longest or (self._has_odd_forms and _folds_to_ascii(data)):
            return True
        folded = stringzilla.translate(data, _LOWER_CASE) if self._ignore_case else data
        for clue in self._longest:  # noqa: SIM110 (a generator would cost more than the test)
            if stringzilla.find(folded, clue) >= 0:
                return True
        return False

    def possible_in(self, text: bytes) -> set[int]:
        """The alternatives, by number, whose plain text is all on one line. No regex is run."""
        return {number for number, lines in enumerate(self._suspects(text)) if lines}

    def lines(self, text: bytes) -> Iterable[tuple[int, int]]:
        """For each line that matches, where it starts and where its first match does."""
        return self._search(text, sorted({line for each in self._suspects(text) for line in each}))

    def _suspects(self, text: bytes) -> list[list[Span]]:
        """For each alternative, the parts of the text that it might match."""
        if not self._clues:
            return [[(0, len(text))]]
        if self._ignore_case:
            if self._has_odd_forms and _folds_to_ascii(text):
                return [[(0, len(text))] for _ in self._clues]
            text = stringzilla.translate(text, _LOWER_CASE)
        return [_lines_with(clues, text) for clues in self._clues]

    def _search(self, text: bytes, spans: list[Span]) -> Iterator[tuple[int, int]]:
        for at, stop in spans:
            while at < stop and (match := self._regex.search(text, at, stop)):
                start = text.rfind(b"\n", 0, match.start()) + 1
                if start == stop:  # An empty match after the last line.
                    break
                yield start, match.start()
                at = text.find(b"\n", match.start()) + 1 or stop


def _lines_with(clues: list[bytes], text: bytes) -> list[Span]:
    lines, end = [], 0
    while (at := stringzilla.find(text, clues[0], end)) >= 0:
        start, end = text.rfind(b"\n", 0, at) + 1, text.find(b"\n", at) + 1 or len(text)
        for clue in clues:
            if text.find(clue, start, end) < 0:
                break
        else:
            lines.append((start, end))
    return lines


def _folds_to_ascii(text: bytes) -> bool:
    return not text.isascii() and any(stringzilla.find(text, each) >= 0 for each in _LONG_S_KELVIN)


def _clues(pattern: str, ignore_case: bool) -> list[list[bytes]]:
    """For each alternative, its plain text outside groups, longest first. Empty when in doubt."""
    branches, depth = [[""]], 0
    for token in _TOKEN.findall(pattern):
        runs, is_escape = branches[-1], token[0] == "\\"
        if token == "(?" or (is_escape and token[1].isalnum() and token[1] not in "bBdDsSwW"):
            return []
        depth += (token[0] == "(") - (token == ")")
        is_plain = not token[1].isalnum() if is_escape else token[0] not in "()[{.^$*+?"
        if token == "|" and not depth:
            branches.append([""])
        elif is_plain and not depth and (token.isascii() or not ignore_case):
            runs[-1] += token[-1].lower() if ignore_case else token[-1]
        else:
            if token[0] in "*?{":
                runs[-1] = runs[-1][:-1]
            runs.append("")
    encoded = ([run.encode() for run in runs if len(run) >= _SHORTEST_CLUE] for runs in branches)
    clues = [sorted(runs, key=len, reverse=True) for runs in encoded]
    return clues if all(clues) and len(clues) <= _MOST_ALTERNATIVES else []


def _options(ignore_case: bool) -> Any:
    options = re2.Options()
    options.case_sensitive = not ignore_case
    options.never_nl = options.never_capture = True
    options.log_errors = False
    return options
