from real_agents import DRIVERS, outcomes
from real_agents.scenarios import SCENARIOS


def test_the_docs_show_the_outcomes_that_the_agents_are_held_to():
    assert outcomes.PAGE.read_text() == outcomes.page_with_tables(), outcomes.__doc__


def test_every_exception_names_a_scenario_and_an_agent():
    cells = {(name, driver.agent) for name in SCENARIOS for driver in DRIVERS.values()}
    assert set(outcomes.LIMITS) <= cells
