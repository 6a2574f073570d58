"""Telling whether a text from a settings file may be repeated in a policy."""

import re

from toolveto import Regex
from toolveto_common.masking import mask_secrets

_NAME = r"(pass|pwd|secret|token|key|auth|credential|cookie|session|signature)"
_VALUE = r"""["']?[^\s"'*]"""
#: Where a credential may stand. A rule is left out on less evidence than a detector needs.
_GIVEN = Regex(
    "|".join(
        [
            rf"""(?i:{_NAME}[\w-]*["']?(=|: ?){_VALUE})""",
            rf"""(?i:\s--?[\w-]*{_NAME}(word|wd|phrase|s)?\s+["']?[^\s"'*-])""",
            rf"(?i:\b(set|add|put|create|login)\s(.*\s)?\S*{_NAME}\S*\s+(\S+\s+)*[^\s*-])",
            rf"(?i:\b(bearer|basic|identified by|password)\s+{_VALUE})",
            r"\b(secrets?|variables?|env|config)[ :](set|add|put|create)\s.*(=|-(b|body|value)\s)",
            r"://[^\s/@]+@",
        ]
    )
)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def has_secret(text: str) -> bool:
    """Whether the `dlp` plugin's detectors find a credential in a text."""
    return bool(mask_secrets(text) != text)


def may_give_secret(command: str) -> bool:
    """Whether a command holds a credential, or a word that stands where one would."""
    is_random = any(re.search(r"\d", word) for word in _LONG_WORD.findall(command))
    return is_random or _GIVEN.search(command) or has_secret(command)
