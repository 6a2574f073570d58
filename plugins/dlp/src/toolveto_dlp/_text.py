"""Redacting one text. JSON is edited in place, so that it keeps its validity and its layout."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from toolveto_dlp._escapes import ANY_ESCAPE, JSON_ESCAPE, Unescaped
from toolveto_dlp._findings import Replace
from toolveto_dlp._names import Numbering
from toolveto_dlp._scanner import Hit, Scanner

_MAX_PASSES = 8

_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?=["\[{])')
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
_JSON_TOKEN = re.compile(
    rb'"(?P<string>[^"\\]*(?:\\.[^"\\]*)*)"(?P<colon>\s*:)?|(?P<number>-?\d[\d.eE+-]*)|[{}]'
)
# Only validity matters, so nothing is built that could be large or refused.
_JSON = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len, strict=False)


class Edit(NamedTuple):
    start: int
    end: int
    text: str
    #: None for an edit that only keeps two keys apart.
    detector: str | None


class _Key(NamedTuple):
    start: int
    end: int
    edits: list[Edit]


def redact_text(scanner: Scanner, text: bytes, replace: Replace) -> tuple[bytes, list[str]]:
    """The text without its hits, and the detector of each."""
    found: list[str] = []
    # A placeholder ends a word, so it can uncover a hit that was joined to the one it replaced.
    for _ in range(_MAX_PASSES):
        edits = _edits(scanner, text, replace)
        if not edits:
            return text, found
        found += (edit.detector for edit in edits if edit.detector)
        text = _apply(edits, text)
    raise ValueError("a text still has hits after repeated redaction. Separate its values.")


def _edits(scanner: Scanner, text: bytes, replace: Replace) -> list[Edit]:
    if scanner.is_clean(text):
        return []
    if _is_json(text):
        return _json_edits(scanner, text, replace)
    return [
        Edit(s, e, replace(name, text[s:e].decode("utf-8", "replace")), name)
        for s, e, name in _merge(_hits(scanner, text))
    ]


def _apply(edits: Iterable[Edit], text: bytes) -> bytes:
    parts = []
    at = 0
    for edit in edits:
        parts += [text[at : edit.start], edit.text.encode()]
        at = edit.end
    return b"".join([*parts, text[at:]])


def _hits(scanner: Scanner, text: bytes) -> Iterable[Hit]:
    """Plain text may quote JSON or code, so its escapes are read too."""
    has_escapes = b"\\" in text
    # With no quotes about, DOMAIN\tom may mean just what it says.
    if not has_escapes or (b'"' not in text and b"'" not in text):
        yield from scanner.scan(text)
    if has_escapes:
        view = Unescaped(text, ANY_ESCAPE)
        for start, end, detector in scanner.scan(view.text):
            yield Hit(view.written_offset(start), view.written_offset(end), detector)


def _merge(hits: Iterable[Hit]) -> list[Hit]:
    merged: list[Hit] = []
    for hit in sorted(hits, key=lambda hit: hit.start):
        if merged and hit.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(hit.end, merged[-1].end))
        else:
            merged.append(hit)
    return merged


def _is_json(text: bytes) -> bool:
    """Whether the text is an object, an array or a string, or several, as in JSON Lines."""
    start = _JSON_START.match(text)
    if not start:
        return False
    source, at = text.decode("latin-1"), start.end()
    try:
        while at < len(source):
            if source[at] not in '"[{':
                return False
            _, at = _JSON.raw_decode(source, at)
            at = space.end() if (space := _JSON_SPACE.match(source, at)) else at
    except (ValueError, RecursionError):
        return False
    return True


def _json_edits(scanner: Scanner, text: bytes, replace: Replace) -> list[Edit]:
    edits: list[Edit] = []
    open_objects: list[list[_Key]] = []
    for token in _JSON_TOKEN.finditer(text):
        string, colon, number = token.groups()
        if string is not None:
            inside = _string_edits(scanner, string, replace)
            start, end = token.span("string")
            if inside:
                edits += (Edit(start + s, start + e, new, name) for s, e, new, name in inside)
            if colon:
                open_objects[-1].append(_Key(start, end, inside))
        elif number:
            if hit := next(scanner.scan(number), None):
                edits.append(
                    Edit(
                        *token.span(),
                        f'"{replace(hit.detector, json.loads(number))}"',
                        hit.detector,
                    )
                )
        elif token[0] == b"{":
            open_objects.append([])
        else:
            edits += _keep_keys_apart(open_objects.pop(), text)
    return sorted(edits, key=lambda edit: edit.start)


def _string_edits(scanner: Scanner, written: bytes, replace: Replace) -> list[Edit]:
    """The inside of a JSON string is a text of its own, and may be JSON again."""
    if scanner.is_clean(written):
        return []
    view = Unescaped(written, JSON_ESCAPE)
    edits, offset = _edits(scanner, view.text, replace), view.written_offset
    return [Edit(offset(s), offset(e), json.dumps(new)[1:-1], name) for s, e, new, name in edits]


def _keep_keys_apart(keys: list[_Key], text: bytes) -> list[Edit]:
    if not any(key.edits for key in keys):
        return []

    def name(key: _Key) -> str:
        written = _apply(key.edits, text[key.start : key.end])
        return Unescaped(written, JSON_ESCAPE).text.decode("latin-1")

    numbering = Numbering(name(key) for key in keys if not key.edits)
    suffixes = ((key.end, numbering.suffix(name(key))) for key in keys if key.edits)
    return [Edit(end, end, suffix, None) for end, suffix in suffixes if suffix]
