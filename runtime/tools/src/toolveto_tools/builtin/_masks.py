"""Masks for tools that cut or change text before it is redacted.

Redaction would not recognise half a secret, so text is cut only where no masked value is split.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator

from toolveto_tools import Invocation

Mask = Callable[[str], str]

#: What toolveto's own masks put in place of a value.
PLACEHOLDER = re.compile(r"\[(?:REDACTED|TOKEN):[^\]\n]*\]|\[env\]")

#: How much text to keep beyond a cut, in order to see what the cut would split.
MARGIN = 64 * 1024

_REACH = 2048  # how far to look for a boundary
_RETREATS = (0, *(MARGIN >> halvings for halvings in range(9, -1, -1)))
# The best first: the end of a line, of a word, of a field, and then anywhere.
_BOUNDARIES = tuple(re.compile(each) for each in (r"\n", r"\s", r"[,;\"'<>]", r"."))
_JSON_START = re.compile(r"[\s\ufeff]*(?=[\[{])")
# An error this near the end of a text may be only a word or an escape cut in two.
_LONGEST_WORD = 16
_decode_at = json.JSONDecoder(strict=False).raw_decode


def masks_fields(invocation: Invocation) -> bool:
    """Whether a rule hides values by their place in JSON, which takes JSON that is whole."""
    policies = invocation.guard.policies
    return any(rule.table.get("fields") for policy in policies for rule in policy.rules)


def mask_of(invocation: Invocation) -> Mask:
    """The guard's masks, in the call's session."""
    return lambda text: str(invocation.guard.mask(text, session=invocation.call.session))


def as_whole_json(start: str) -> str | None:
    """The start of some JSON or JSON Lines, with what is open closed. None if it is other text."""
    whole = 0
    while opening := _JSON_START.match(start, whole):
        try:
            _, whole = _decode_at(start, opening.end())
        except json.JSONDecodeError as error:
            if error.pos < len(start) - _LONGEST_WORD and "Unterminated" not in error.msg:
                return None
            return start[: opening.end()] + _closed(start[opening.end() :])
        except (RecursionError, ValueError):
            return start[:whole]
    return start if whole and not start[whole:].strip() else None


def _closed(start: str) -> str:
    from pydantic_core import from_json

    with contextlib.suppress(ValueError):
        value = from_json(start, allow_partial="trailing-strings")
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return ""


def start_of(text: str, end: int, mask: Mask) -> str:
    """As much of `text[:end]` as splits nothing that `mask` would hide."""
    cuts = _cuts(text, end, -1)
    return next((text[:cut] for cut in cuts if _is_clean(text, cut, mask)), "")


def end_of(text: str, start: int, mask: Mask) -> str:
    """As much of `text[start:]` as splits nothing that `mask` would hide."""
    cuts = _cuts(text, start, 1)
    return next((text[cut:] for cut in cuts if _is_clean(text, cut, mask)), "")


def _cuts(text: str, origin: int, direction: int) -> Iterator[int]:
    """Places to try, further and further from `origin`."""
    for retreat in _RETREATS:
        at = max(origin + direction * retreat, 0)
        low, high = sorted((at, max(at + direction * _REACH, 0)))
        for boundary in _BOUNDARIES:
            if ends := [found.end() for found in boundary.finditer(text, low, high)]:
                yield ends[0] if direction > 0 else ends[-1]


def _is_clean(text: str, cut: int, mask: Mask) -> bool:
    """Whether the two sides are masked apart just as they are together."""
    before, after = text[max(cut - MARGIN, 0) : cut], text[cut : cut + MARGIN]
    return mask(before) + mask(after) == mask(before + after)
