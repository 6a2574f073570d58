import os

import pytest

from real_agents.project import why_unavailable


@pytest.fixture(autouse=True, scope="session")
def real_agents():
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
