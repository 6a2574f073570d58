"""What a server tells of its own faults."""

from starlette.routing import Route
from starlette.testclient import TestClient

from toolveto import ToolvetoError
from toolveto_common.serving.app import behind_token, create_app


def test_only_a_caller_with_a_token_is_told_the_cause(capsys):
    def fail(*_):
        raise ToolvetoError("/srv/shop/state.key is empty.")

    def identify(token):
        return "kim" if token == "known" else fail()

    routes = [behind_token("/api", [Route("/me", fail)], identify)]
    client = TestClient(create_app(routes, frozenset({"testserver"})))
    replies = [
        client.get("/api/me", headers={"Authorization": f"Bearer {token}"})
        for token in ("known", "other")
    ]
    assert [(each.status_code, "state.key" in each.text) for each in replies] == [
        (503, True),
        (503, False),
    ]
    assert "state.key" in capsys.readouterr().err
