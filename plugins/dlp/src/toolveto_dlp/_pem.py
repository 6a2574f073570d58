"""The checks for private keys in PEM format, which say where a key ends."""

from collections.abc import Iterator, Sequence

from toolveto_dlp._findings import Span
from toolveto_dlp._lazy import lazy_pattern

_HEADER = lazy_pattern(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----\s*\Z")
_FOOTER = lazy_pattern(r"-{5,6}END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----")
_FIELD = lazy_pattern(
    r"Proc-Type: 4,ENCRYPTED|DEK-Info: [\w-]{1,32},[0-9A-Fa-f]+|Version: [\w.]{1,16}(?: v[\d.]+)?"
)
_BREAK = lazy_pattern(r"(?<!\\)\\++[nrt]")
_SLASH = lazy_pattern(r"(?<!\\)\\++/")
_BODY = lazy_pattern(
    r"\s*+(?:[A-Za-z0-9+/=]{16,}+\s++)*+(?:[A-Za-z0-9+/=]{2,}+\s*+)?(?:=\S{4}\s*)?"
)
_LINES = lazy_pattern(r"[A-Za-z0-9+/=]{40,}(?:\s+[A-Za-z0-9+/=]{16,})*(?:\s+[A-Za-z0-9+/=]+\Z)?")
_WORD = lazy_pattern(r"[A-Za-z0-9+/=]{4,}")
_WHOLE_LINE = lazy_pattern(r"\s*([A-Za-z0-9+/=]{2,})\s*")
_SHORTEST_FULL_LINE = 16
_LINE_BREAK = lazy_pattern(r"[\r\n]\s*")
_SHORT_GAP = 200
# A log may have a line's own break, written as an escape, and then that of its record.
_BREAKS_IN_A_LINE = 2


def private_key(text: str, start: int, end: int) -> list[Span]:
    """The span of a whole block if it holds only a key, and otherwise those of the key's lines.

    Masks decide what an approver sees, so a pair of markers must not hide a command.
    """
    # The body stops at the next marker, so no stretch of text is read twice.
    marker = text.find("-----", end)
    footer = _FOOTER.match(text, marker) if marker >= 0 else None
    written = text[end : marker if marker >= 0 else len(text)]
    body = _BREAK.sub(lambda escape: "\n" * len(escape[0]), written)
    body = _SLASH.sub(lambda escape: "/" * len(escape[0]), body)
    if footer and body.strip() and _BODY.fullmatch(_FIELD.sub("", body)):
        return [(start, footer.end())]
    spans: list[Span] = []
    at = 0
    for lines in _LINES.finditer(body):
        if not _is_near(body[at : lines.start()], lines=1):
            break
        spans.append(lines.span())
        at = lines.end()
    if spans and footer and _is_near(body[at:], lines=2):
        # The last line is short. It ends the line above the footer, after any prefix.
        line_end = body.rfind("\n", at)
        words = _WORD.finditer(body, at, len(body) if line_end < 0 else line_end)
        spans += [word.span() for word in words][-1:]
    return [(end + first, end + last) for first, last in spans]


def _is_near(gap: str, lines: int) -> bool:
    """Whether a gap is short, or is only what a log or a listing puts around a key's lines."""
    if len(gap) <= lines * _SHORT_GAP or gap.isspace():
        return True
    fields = len(_FIELD.findall(gap))
    # A blank line follows the fields.
    lines += fields + bool(fields)
    return 0 < len(_LINE_BREAK.findall(gap)) <= lines * _BREAKS_IN_A_LINE


def opens_key(text: str) -> bool:
    """Whether the text ends with the first line of a key, so that others may hold the rest."""
    return text.rstrip().endswith("-----") and bool(_HEADER.search(text))


def key_lines(lines: Sequence[object]) -> Iterator[tuple[int, Span]]:
    """For a key given as a list of lines, the position of each line of its body, and its span."""
    is_inside = has_body = False
    for position, line in enumerate(lines):
        data = _WHOLE_LINE.fullmatch(line) if is_inside and isinstance(line, str) else None
        if data and (has_body or len(data[1]) >= _SHORTEST_FULL_LINE):
            # A short line is the last.
            is_inside = has_body = len(data[1]) >= _SHORTEST_FULL_LINE
            yield position, data.span(1)
        elif not isinstance(line, str):
            is_inside = False
        elif not is_inside or (line.strip() and not _FIELD.match(line)):
            has_body = False
            is_inside = opens_key(line)
