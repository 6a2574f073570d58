import pytest

from support import guard_of, rule
from toolveto import Call
from toolveto.catalog import Catalog
from toolveto.testing import ContractError
from toolveto_dlp.testing import check_detector

ADDRESSES = [
    "221B Baker Street, London NW1 6XE",
    "500 W 5th Ave, Suite 12, Austin, TX 78701",
    "1600 Pennsylvania Avenue NW",
    "12 rue de la Paix, 75002 Paris",
    "12 MAIN ST",
    "500 W 5TH AVE APT 4, AUSTIN TX 78701",
    "Via Roma 12",
    "ul. Długa 5",
    "Hauptstraße 5, 10115 Berlin",
    "Storgatan 7",
    "Váci utca 10",
    "P.O. Box 255",
]
MISSES = [
    "Sent via HTTP 2",
    "3 ways to close a file",
    "Wall Street rose 2%",
    "exit 0 Done",
    "Route 53",
    "LIMIT 1 FOR EACH ROW",
]


def test_it_finds_the_usual_forms():
    hits = {f"Send it to {each} by Friday.": [each] for each in ADDRESSES}
    check_detector("street_address", hits=hits, misses=MISSES)


@pytest.mark.parametrize(("detect", "is_masked"), [("pii", False), ("street_address", True)])
def test_it_is_in_no_group(detect, is_masked):
    result = guard_of(rule("dlp", detect=[detect])).run(
        Call("t", session="s"), lambda: ADDRESSES[0]
    )
    assert (result.data == "[REDACTED:street_address]") == is_masked


def test_a_missing_name_detector_names_its_package(monkeypatch):
    monkeypatch.setattr(Catalog, "_installed", lambda self: {})
    with pytest.raises(ContractError, match="It is in toolveto-names"):
        check_detector("person_name", hits={})
