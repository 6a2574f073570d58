"""Each fuzz target on its seeds and on every past finding. This needs no atheris."""

import importlib
from pathlib import Path

import pytest

TARGETS = {
    path.stem: importlib.import_module(f"fuzz.targets.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("targets/*.py"))
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_on_its_seeds(name):
    target = TARGETS[name]
    for data in [b"", *target.SEEDS]:
        target.check(data)


@pytest.mark.parametrize(
    ("name", "finding"), [(name, each) for name in TARGETS for each in TARGETS[name].FINDINGS]
)
def test_a_finding_stays_fixed(name, finding):
    TARGETS[name].check(TARGETS[name].FINDINGS[finding])
