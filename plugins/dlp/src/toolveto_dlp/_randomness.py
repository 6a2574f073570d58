"""Telling a value that a machine drew at random from words, names and versions."""

from toolveto_dlp._lazy import lazy_pattern

#: The letters that often follow each letter in English and in code: under half of all pairs.
_FOLLOWERS = (
    "a:bcdfgiklmnprstuvwxyz b:aceijlorsuy c:acehiklorstuy d:abdefgilorsuy e:abcdefgiklmnpqrstvwxy "
    "f:aefilorstuy g:aeghilnorsu h:aeiortu i:abcdefglmnoprstvxz j:aeosu k:aeilsu l:adeilopstuy "
    "m:abeilmopsuy n:acdefgiklnopstuvy o:abcdfgijklmnoprstuvwx p:adehiloprstuy q:lu "
    "r:abcdefgiklmnoprstuvy s:acehiklmopqstuwy t:acehilmoprstuwy u:abcdefgilmnoprst v:aeio "
    "w:aehinors x:ceipt y:eimnpst z:aeo"
)
_USUAL_PAIRS = frozenset(entry[0] + each for entry in _FOLLOWERS.split() for each in entry[2:])
_RUN = lazy_pattern(r"[A-Za-z0-9]+")
_HEX = lazy_pattern(r"(?i)(?<![a-z\d])(?:[\da-f]{16,}|[\da-f]{8}(?:-[\da-f]{4}){4})")
_JUDGED = 200
_SHORTEST_RUN = 8
#: Random letters score about 0.55, and names in camel case seldom above 0.2.
_LEAST_ODDNESS = 0.3


def is_generated(value: str) -> bool:
    """Whether a value has a long stretch of hex, or pairs of characters that words seldom have."""
    value = value[:_JUDGED]
    if (digits := _HEX.search(value)) and len(set(digits[0])) > 4:
        return True
    runs = _RUN.findall(value)
    if max(map(len, runs), default=0) < _SHORTEST_RUN or len(set(value)) < 6:
        return False
    scores = [_oddness(run[at], run[at + 1]) for run in runs for at in range(len(run) - 1)]
    return sum(scores) >= _LEAST_ODDNESS * len(scores)


def _oddness(first: str, second: str) -> float:
    if first.isdigit() or second.isdigit():
        return first.isdigit() != second.isdigit()
    if first.islower() and second.isupper():
        return 0.7
    return (first + second).lower() not in _USUAL_PAIRS
