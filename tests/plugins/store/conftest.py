import json

import pytest

from support.postgres import postgres  # noqa: F401


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    if request.param == "sqlite":
        return "sqlite:///state.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def write_policy(tmp_path):
    def write(url, *rules, state=None, **top_level):
        path = tmp_path / "policy.json"
        data = {"state": {"url": url, **(state or {})}, "rules": list(rules), **top_level}
        path.write_text(json.dumps(data))
        return path

    return write
