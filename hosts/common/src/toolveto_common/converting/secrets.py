"""Telling whether a text from a settings file may be repeated in a policy."""

import functools
import re

from toolveto import Guard, Regex

_NAME = r"(pass|pwd|secret|token|key|auth|credential|cookie|session|signature)"
_VALUE = r"""["']?[^\s"'*]"""
#: How commands are given credentials that have no format of their own for a detector to know.
_GIVEN = Regex(
    "|".join(
        [
            rf"""(?i:{_NAME}[\w-]*["']?(=|: ?){_VALUE})""",
            rf"""(?i:\s--?[\w-]*{_NAME}(word|wd|phrase|s)?\s+["']?[^\s"'*-])""",
            rf"(?i:\b(set|add|put|create|login)\s(.*\s)?\S*{_NAME}\S*\s+(\S+\s+)*[^\s*-])",
            rf"(?i:\b(bearer|basic|identified by|password)\s+{_VALUE})",
            rf"\b(mysql|maria|mongo|sshpass|redis|sqlcmd|login|zip|7z|ldap).*\s-[pPaw]\s*{_VALUE}",
            r"""\s(-[a-z]*u|--(proxy-)?user)[ =]?["']?[^\s:]+:[^\s*]""",
            r"\b(secrets?|variables?|env|config)[ :](set|add|put|create)\s.*(=|-(b|body|value)\s)",
            r"://[^\s/@]+@",
        ]
    )
)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@functools.cache
def _detectors() -> Guard:
    return Guard.from_dict({"rules": [{"kind": "dlp", "scope": "*"}]}, dry_run=True)


def has_secret(text: str) -> bool:
    """Whether the `dlp` plugin's detectors find a credential in a text."""
    return bool(_detectors().mask(text) != text)


def may_give_secret(command: str) -> bool:
    """Whether a command holds a credential, or a word that stands where one would."""
    is_random = any(re.search(r"\d", word) for word in _LONG_WORD.findall(command))
    return is_random or _GIVEN.search(command) or has_secret(command)
