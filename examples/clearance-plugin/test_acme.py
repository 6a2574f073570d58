import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import pytest

from toolveto import Call, Guard
from toolveto.testing import Clock, MockTool, check_kind
from toolveto_dlp.testing import check_detector

KIM, SAM = Call("hr:salaries", user="kim"), Call("hr:salaries", user="sam")


class Service(HTTPServer):
    """A clearance service on this machine, in which kim has level 3."""

    lookups = 0
    is_down = False

    def rule(self) -> dict[str, Any]:
        url = f"http://127.0.0.1:{self.server_port}/"
        return {"kind": "clearance", "scope": "hr:*", "url": url, "level": 3}


class Lookup(BaseHTTPRequestHandler):
    server: Service

    def do_GET(self) -> None:
        self.server.lookups += 1
        self.send_response(503 if self.server.is_down else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"level": 3 if self.path == "/?user=kim" else 0}).encode())


@pytest.fixture
def service(monkeypatch: pytest.MonkeyPatch) -> Iterator[Service]:
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Service(("127.0.0.1", 0), Lookup) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_tool_runs_only_with_enough_clearance(service: Service) -> None:
    guard, tool = Guard.from_dict({"rules": [service.rule()]}), MockTool("salaries")
    assert guard.run(SAM, tool).error
    assert tool.calls == []
    assert guard.run(KIM, tool).data == "salaries"


def test_an_answer_is_cached_and_an_outage_denies(service: Service) -> None:
    clock = Clock()
    guard = Guard.from_dict({"rules": [service.rule()]}, clock=clock)
    assert [guard.check(KIM).verdict, guard.check(KIM).verdict] == ["allow", "allow"]
    assert service.lookups == 1

    service.is_down = True
    clock.advance(60)
    assert guard.check(KIM).verdict == "deny"
    assert "the clearance service is down" in guard.check(KIM).reason

    service.is_down = False
    assert guard.check(KIM).verdict == "allow"


def test_the_plugins_keep_their_contracts(service: Service) -> None:
    check_kind({"kind": "signed-in"}, [KIM, Call("hr:salaries")])
    check_kind(service.rule(), [KIM, SAM])
    check_detector("badge", hits={"Badge ACME-123455.": ["ACME-123455"]}, misses=["ACME-123456"])
