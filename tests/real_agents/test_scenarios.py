import functools

import pytest

from real_agents import DRIVERS, outcomes
from real_agents.scenarios import SCENARIOS, Stage

pytestmark = pytest.mark.slow

_CELLS = [
    (driver, name) for driver in DRIVERS for name in SCENARIOS if outcomes.expected(name, driver)
]


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    return functools.cache(lambda driver: Stage(driver, tmp_path_factory.mktemp(driver)))


@pytest.mark.parametrize(("driver", "name"), _CELLS)
def test_scenario(stage, driver, name):
    assert stage(driver).outcome(name) == outcomes.expected(name, driver)


@pytest.mark.parametrize("driver", DRIVERS)
def test_with_no_hook_the_agent_enforces_nothing(driver, tmp_path):
    """Otherwise a scenario could pass through a safeguard of the agent's own."""
    bare = Stage(driver, tmp_path, install=None)
    shared = [name for name, scenario in SCENARIOS.items() if scenario.session == "shared"]
    assert [name for name in shared if bare.outcome(name) == SCENARIOS[name].wanted] == ["allowed"]
