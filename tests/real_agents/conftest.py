import functools
import os

import pytest

from real_agents.project import why_unavailable

pytest.register_assert_rewrite("real_agents.scenarios")

_why_unavailable = functools.cache(why_unavailable)


def pytest_runtest_setup(item):
    runs_agents = item.get_closest_marker("slow") and item.config.getoption("--slow")
    if runs_agents and (reason := _why_unavailable()):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
