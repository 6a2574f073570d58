"""The detector `street_address`: the usual ways to write one, in languages with Latin letters."""

from toolveto import Regex


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# With all of Unicode's letters, the pattern would be too large for RE2's fast matcher.
_CAPITAL = r"[A-Z\x{c0}-\x{de}\x{100}-\x{17e}]"
_LETTER = r"[A-Za-z\x{c0}-\x{21b}'\x{2019}-]"
_NAME = rf"{_CAPITAL}{_LETTER}*\.?"
_HOUSE = r"\d{1,6}(?:[-/]\d{1,4})?[A-Za-z]?\b"
_COMPASS = r"(?:[NS][EW]?|[EW]|North|South|East|West)\b\.?"
_PARTICLE = _any_of("de du des la le les d' l' del della dei di da do dos das los las van der am")

# As in "221B Baker Street".
_ENGLISH_KIND = _any_of(
    "Street Avenue Road Boulevard Lane Drive Court Place Terrace Square Way Close Crescent Circle "
    "Parkway Highway Trail Alley Gardens Grove Mews Parade Plaza Row Walk Quay Loop Pike"
)
_SHORT_KIND = _any_of("St Ave Av Rd Blvd Ln Dr Ct Pl Ter Sq Cres Cir Pkwy Hwy")
# Shipping labels are in capitals. So is SQL, which has words such as ROW, LOOP and CLOSE.
_KIND_IN_CAPITALS = _any_of(
    "STREET AVENUE ROAD BOULEVARD LANE DRIVE COURT TERRACE PARKWAY HIGHWAY "
    "ST AVE RD BLVD LN DR CT PL PKWY HWY"
)
_ENGLISH = (
    rf"\b{_HOUSE},? (?:(?:{_NAME}|\d{{1,3}}(?i:st|nd|rd|th)) ){{1,4}}"
    rf"(?:{_ENGLISH_KIND}\b|{_SHORT_KIND}\b\.?|{_KIND_IN_CAPITALS}\b)(?: {_COMPASS})?"
)

# As in "12 rue de la Paix" and "Via Roma 12".
_FRENCH_KIND = _any_of("rue avenue boulevard place chemin impasse allée quai cours route")
_LEADING_KIND = _any_of(
    r"Rue Avenue Boulevard Via Viale Vicolo Piazza Corso Strada Calle Carrer Avenida Avda\. Paseo "
    r"Plaza Camino Rua Travessa Praça Alameda [Uu]l\. Ulica Aleja Bulevardul Jalan"
)
_AFTER_ITS_KIND = rf"(?: (?:{_PARTICLE} ?){{0,2}}{_NAME}){{1,4}}"
_KIND_FIRST = (
    rf"\b{_HOUSE},? (?i:{_FRENCH_KIND}){_AFTER_ITS_KIND}"
    rf"|\b{_LEADING_KIND}{_AFTER_ITS_KIND},? {_HOUSE}"
)

# As in "Hauptstraße 5" and "Váci utca 10".
_ENDING = _any_of(
    r"straße strasse str\. weg gasse platz allee damm ufer straat laan gracht plein kade vej gade "
    "stræde gatan vägen gränd veien vegen gata gaten katu ntie stræti braut"
)
_TRAILING_KIND = _any_of(r"Straße Strasse Str\. Weg Allee Platz Gasse utca u\. út tér krt\. Sokak")
_KIND_LAST = rf"(?:{_CAPITAL}{_LETTER}+{_ENDING}|(?:{_NAME} ){{1,2}}{_TRAILING_KIND}) {_HOUSE}"

_BOX = r"\b(?:P\.? ?O\.? (?:Box|BOX)|Postfach|Postbus|(?:PSC|Unit) \d+,? Box) \d+"

_BREAK = r"(?:,? |,?\r?\n *)"
_UNIT_KIND = _any_of("Apt Apartment Suite Ste Unit Flat Floor APT SUITE STE UNIT")
_UNIT = rf"{_BREAK}(?:{_UNIT_KIND}\.? |#)\d+[A-Za-z]?\b"
_TOWN = rf"{_NAME}(?: {_NAME}){{0,2}}"
#: A town counts only beside a postal code: American, Canadian, British or continental.
_POSTAL = (
    rf"{_BREAK}(?:{_TOWN},? (?:[A-Z]{{2}},? )?"
    r"(?:\d{5}(?:-\d{4})?|[A-Z]\d[A-Z] ?\d[A-Z]\d|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2})\b"
    rf"|\d{{4,5}}(?: ?[A-Z]{{2}})? {_CAPITAL}{_LETTER}+)"
)

STREET_ADDRESS = Regex(
    rf"(?:{_ENGLISH}|{_KIND_FIRST}|{_KIND_LAST}|{_BOX})(?:{_UNIT}){{0,2}}(?:{_POSTAL})?"
)
