"""The detector `badge`: badge numbers, whose last digit is a checksum."""

import re
from collections.abc import Iterator

_BADGE = re.compile(r"\bACME-([0-9]{5})([0-9])\b")


def find_badges(text: str) -> Iterator[tuple[int, int]]:
    for match in _BADGE.finditer(text):
        if sum(map(int, match[1])) % 10 == int(match[2]):
            yield match.span()
