"""`check_detector` passes a sound detector, and names what is wrong with any other."""

import re

import pytest

from toolveto import Regex
from toolveto.testing import ContractError
from toolveto_dlp.testing import check_detector

BADGE = re.compile(r"B\d{3}")
HITS = {"see B123": ["B123"]}


def sound(text):
    return [match.span() for match in BADGE.finditer(text)]


def counts_bytes(text):
    data = text.encode("utf-8", "replace")
    return [(m.start(), min(m.end(), len(text))) for m in re.finditer(rb"B\d{3}", data)]


@pytest.mark.parametrize("detector", [sound, Regex(BADGE.pattern)])
def test_a_sound_detector_passes(detector):
    check_detector(detector, hits=HITS, misses=["B12"])


@pytest.mark.parametrize(
    ("detector", "check"),
    [
        ("no-such-detector", "loads"),
        (lambda text, more: [], "loads"),
        (Regex("B*"), "loads"),
        (lambda text: [], "fits_the_examples"),
        (Regex(r"B\d+"), "fits_the_examples"),
        (lambda text: sound(text.partition("\n")[0]), "finds_every_hit"),
        (lambda text: sound(text)[:1], "finds_every_hit"),
        (counts_bytes, "finds_every_hit"),
        (lambda text: sound(text.encode().decode()), "takes_odd_texts"),
        (lambda text: sound(text) if text[0] else [], "takes_odd_texts"),
    ],
)
def test_each_fault_fails_its_check(detector, check):
    with pytest.raises(ContractError) as caught:
        check_detector(detector, hits=HITS, misses=["B12"])
    assert check in caught.value.failures


def test_a_detector_that_remembers_is_not_repeatable():
    seen = set()

    def once(text):
        return [] if text in seen else seen.add(text) or sound(text)

    with pytest.raises(ContractError) as caught:
        check_detector(once, hits=HITS)
    assert "is_repeatable" in caught.value.failures


def test_examples_must_be_given_as_lists():
    with pytest.raises(ContractError, match="hits is empty"):
        check_detector(sound, hits={})
    with pytest.raises(TypeError, match="list of texts"):
        check_detector(sound, hits=HITS, misses="B12")
