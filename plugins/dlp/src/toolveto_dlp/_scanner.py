"""Finding the hits in many texts at once."""

import functools
import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence

from toolveto import PluginError
from toolveto_dlp._candidates import candidates_for
from toolveto_dlp._detectors import Detector, Finder, encodings, value_finder
from toolveto_dlp._encodings import DECODERS, is_inside_binary
from toolveto_dlp._findings import STAND_IN, Hit, Span, has_stand_in
from toolveto_dlp._json_text import part_starts
from toolveto_dlp._known import Index
from toolveto_dlp._names import Cell, levels, snake_case
from toolveto_dlp._secrets import looks_random

# No pattern matches across a NUL, and a block may end at the line break.
SEPARATOR = "\0\n"
_LONGEST_NAME = 100
_LONGEST_STAND_IN = 120
_LAST_RANK = 1 << 20
#: What is still encoded after this many layers is a hit, since it may hold one.
_MAX_LAYERS = 8
# A format's prefix with only x after it, as manuals write a token.
_SAMPLE = re.compile(r"[\w.-]{0,16}?[xX]{4}[xX_.-]{8,}+")
# These patterns mark a text that must be parsed as JSON. The first two find a telling key.
_JSON_KEY = r"""(?i:%s)(?:\\*"\s*:|[\]' =:>|+-]*[^\s\x00]{0,3}\\)"""
_JSON_NAME = r'"(?i:name|key)"\s*:\s*"[^"\x00]*(?i:%s)"'
# A string may hold CSV text, with a telling name in its first line.
_JSON_CSV = r'(?i:%s) *[,;][^"\x00\n]*\\'
# A header or a key with levels may name cells. The second pattern finds a name that may have cells.
_JSON_HEADER = r"""(?:"columns|"loc)\\*"\s*:\s*\[|"\([^"\x00]*'[,)]"""
_JSON_CELLS = r"""(?i:%s)(?:'[^"]*)?"\s*(?::\s*\{|[,\]}])"""
_JSON_SECRET = r'"kind"\s*:\s*"Secret'
# An escape may hide a hit. A tab or a break does so only beside a sign or before `value:`.
_JSON_ESCAPE = r"\\[ubf/]|\\t *[=:,]|[=:,>] *\\+t|\\[nt] *value: "


class Scanner:
    """One rule's detectors, compiled to scan many texts at once."""

    def __init__(
        self,
        detectors: Sequence[Detector],
        finders: Sequence[Finder],
        exact: Sequence[str],
        allow: Collection[str],
        known: Index | None = None,
    ) -> None:
        #: The values from env files, which grow in number while the scanner is in use.
        self._known = known
        self._finders = [*finders, *map(value_finder, exact)]
        self._quoting = [value for value in exact if '"' in value]
        self._allow = frozenset(allow)
        self._keyed = [(re.compile(rf"(?:{d.key})\Z"), d) for d in detectors if d.key]
        entries = [(d, pattern) for d in (*detectors, *encodings()) for pattern in d.patterns]
        self._owners = [detector for detector, _ in entries]
        keys = [form % d.key for _, d in self._keyed for form in (_JSON_KEY, _JSON_NAME, _JSON_CSV)]
        keys += [_JSON_HEADER] if keys else []
        self._candidates = candidates_for((*(p for _, p in entries), *keys, _JSON_ESCAPE))
        #: Numbers below this are not scanned, since they have too few digits to be a hit.
        self.smallest_number = 0 if exact else 10**8 if known is None else 10**7
        #: Whether a number can be a hit without a telling key.
        self.reads_numbers = bool(self._finders) or any(d.name == "credit_card" for d in detectors)
        self.finds_private_keys = any(detector.name == "private_key" for detector in detectors)
        self.told_by = functools.lru_cache(maxsize=4096)(self._told_by)

    def rules_out(self, text: str) -> bool:
        """Whether the text surely has no hit, as plain text or as JSON."""
        return not self._finders and self._candidates.rules_out(text) and not self._knows(text)

    def suspects(self, text: str) -> Iterator[Span]:
        """The stretches outside which the text has no hit, as plain text or as JSON."""
        is_all_suspect = self._finders or self._knows(text)
        for start, end in [(0, len(text))] if is_all_suspect else self._candidates.suspects(text):
            # The lines of a private key are no candidates. They may follow as strings of their own.
            if text.find("PRIVATE KEY", start, end) >= 0:
                yield start, len(text)
                return
            yield start, end

    def may_name_cells(self, text: str) -> bool:
        """Whether a JSON text has a telling name above an object, or as a string in a list."""
        patterns = tuple(_JSON_CELLS % detector.key for _, detector in self._keyed)
        return bool(patterns) and not candidates_for((*patterns, _JSON_SECRET)).rules_out(text)

    def applies_to(self, cell: Cell) -> bool:
        """Whether a cell's name counts. In what may be settings, a secret must look random."""
        detector = cell.is_doubtful and self.told_by(cell.name)
        return not detector or detector.name != "secret" or looks_random(str(cell.value))

    def breaks_json(self, text: str) -> bool:
        """Whether the text holds an exact value that takes in JSON's own quotes."""
        return any(value in text and '\\"' not in value for value in self._quoting)

    def scan(self, texts: Sequence[str], *, layer: int = 0) -> dict[str, list[Hit]]:
        """The hits of each text that has any, in order and not overlapping."""
        found = self._hits(texts, layer) if texts else {}
        return {texts[at]: hits for at, hits in found.items() if hits}

    def scan_one(self, text: str) -> list[Hit]:
        """The hits of one text. Unlike `scan`, this does not hash the text."""
        return self._hits((text,), 0).get(0, [])

    def under_key(self, key: str, text: str, hits: Sequence[Hit]) -> Sequence[Hit]:
        """A text's hits, with any that it has for being the value of this key."""
        key = next(filter(self.told_by, levels(key)), key) if key[-1:] == ")" else key
        detector = self.told_by(key)
        span = detector and detector.key_check and detector.key_check(snake_case(key), text)
        if not detector or not span:
            return hits
        return self._settle(text, [*hits, (span[0], _LAST_RANK, span[1], detector.name)])

    def _hits(self, texts: Sequence[str], layer: int) -> dict[int, list[Hit]]:
        found: dict[int, list[Hit]] = {}
        runs: list[tuple[int, int, int, str]] = []
        for rank, detector, matches in self._matches(texts):
            if detector.group == "encodings":
                decoder = DECODERS[detector.name]
                runs += ((at, s, e, decoder(texts[at][s:e])) for at, s, e in matches)
            else:
                for at, start, end in matches:
                    found.setdefault(at, []).append((start, rank, end, detector.name))
        for rank, (label, find, most) in enumerate(self._finders, len(self._owners)):
            if most and (size := sum(map(len, texts))) > most:
                raise PluginError(
                    f"{size:,} characters are over the {most:,} in which the detector {label!r} "
                    "can look. Ask for less at a time"
                )
            for at, text in enumerate(texts):
                for start, end in find(text):
                    if start < end:
                        found.setdefault(at, []).append((start, rank, end, label))
        if self._known:
            starts: list[int] = []
            for start, end in self._known.find_distinctive(SEPARATOR.join(texts)):
                starts = starts or part_starts(texts, len(SEPARATOR))
                at = bisect_right(starts, start) - 1
                hit = start - starts[at], _LAST_RANK + 1, end - starts[at], "env_file"
                found.setdefault(at, []).append(hit)
        labels = self._labels({run[3] for run in runs}, layer + 1) if runs else {}
        for at, start, end, decoded in runs:
            if decoded in labels:
                found.setdefault(at, []).append((start, _LAST_RANK, end, labels[decoded]))
        return {at: self._settle(texts[at], hits) for at, hits in found.items()}

    def _knows(self, text: str) -> bool:
        return any(self._known.find_distinctive(text)) if self._known else False

    def _labels(self, decoded: set[str], layer: int) -> dict[str, str]:
        """Each decoded text that has a hit, with the label of its first."""
        if layer > _MAX_LAYERS:
            return dict.fromkeys(decoded, "encoded")
        return {text: hits[0][3] for text, hits in self.scan(list(decoded), layer=layer).items()}

    def _told_by(self, key: str) -> Detector | None:
        """The detector for which this key says what its value is, if there is one."""
        names = [snake_case(name[-_LONGEST_NAME:]) for name in levels(key)]
        return next((d for name in names for ending, d in self._keyed if ending.search(name)), None)

    def _matches(
        self, texts: Sequence[str]
    ) -> Iterator[tuple[int, Detector, Iterator[tuple[int, int, int]]]]:
        starts: list[int] = []
        for rank, spans in self._candidates.matches(SEPARATOR.join(texts), len(self._owners)):
            starts = starts or part_starts(texts, len(SEPARATOR))
            yield rank, self._owners[rank], _confirm(self._owners[rank], spans, texts, starts)

    def _settle(self, text: str, hits: list[Hit]) -> list[Hit]:
        if self._allow:
            hits = [hit for hit in hits if text[hit[0] : hit[2]] not in self._allow]
        if len(hits) > 1:
            hits = _merge(hits)
        return _outside_stand_ins(text, hits) if "[" in text else hits


def _confirm(
    detector: Detector, spans: list[Span], texts: Sequence[str], starts: list[int]
) -> Iterator[tuple[int, int, int]]:
    """Each match that the detector's check confirms, with the position of its text."""
    check, reached = detector.check, 0
    for start, end in spans:
        if end <= reached:
            continue
        owner = bisect_right(starts, start) - 1
        text, base = texts[owner], starts[owner]
        start, end = start - base, end - base
        if text.startswith(("\\n", "\\r", "\\t"), start):
            start += 2
        if text[start - 1] in "+/" and is_inside_binary(text, start, end):
            continue
        if not check and _SAMPLE.fullmatch(text, start, end):
            continue
        for first, last in check(text, start, end) if check else ((start, end),):
            reached = base + last
            if first < last:
                yield owner, first, last


def _merge(hits: list[Hit]) -> list[Hit]:
    hits.sort()
    merged = hits[:1]
    for hit in hits:
        start, rank, end, label = merged[-1]
        if hit[0] >= end:
            merged.append(hit)
        elif hit[2] > end:
            merged[-1] = start, rank, hit[2], label
    return merged


def _outside_stand_ins(text: str, hits: list[Hit]) -> list[Hit]:
    kept: list[Hit] = []
    for start, rank, end, label in hits:
        left, right = max(0, start - _LONGEST_STAND_IN), end + _LONGEST_STAND_IN
        if has_stand_in(text[left:right]):
            for stand_in in STAND_IN.finditer(text, left, right):
                if start < min(stand_in.start(), end):
                    kept.append((start, rank, min(stand_in.start(), end), label))
                start = max(start, stand_in.end())
        if start < end:
            kept.append((start, rank, end, label))
    return kept
