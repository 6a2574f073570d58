import importlib.util
import os

import pytest

if importlib.util.find_spec("toolveto_agent") is None and os.environ.get("CI") != "true":

    class Skipped(pytest.Module):
        def collect(self):
            pytest.skip("toolveto_agent is not installed. Run `uv sync --all-groups`.")

    def pytest_pycollect_makemodule(module_path, parent):
        return Skipped.from_parent(parent, path=module_path)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def lab():
    from support.agent_lab import Lab
    from support.scripted_openai import ScriptedOpenAI

    with ScriptedOpenAI() as server:
        yield Lab(server)
