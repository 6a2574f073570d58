"""A sandbox's proxy and forwarded ports, served on the loopback with no sandbox around them."""

import contextlib
import http.client
import json
import socket
from pathlib import Path

import pytest

from support import guard_of, in_threads, rule, watch, where
from support.loopback_site import new_site  # noqa: F401
from toolveto import Allow, Call, Guard, Policy, PolicyFile, PolicyText, Result
from toolveto_approvals.inbox import inbox_of
from toolveto_approvals.requests import Person
from toolveto_common.hook_inbox import HookInbox
from toolveto_common.network_asks import inbox_asker
from toolveto_sandbox import Needs
from toolveto_sandbox._network import network_for, proxy, server
from toolveto_sandbox._network.store import StoreServer

NEEDS = Needs()
ANY_PORT = ["*.example:*", "127.0.0.1:*"]


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """The names that were looked up. Each under .example is the loopback, and no other is found."""
    names = []

    def resolve(host, port, *_, **__):
        if host != "127.0.0.1":
            names.append(host)
            if not host.endswith(".example"):
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port or 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names


@pytest.fixture
def site(new_site):  # noqa: F811
    return new_site()


def sandbox(**keys):
    return {"kind": "sandbox", "id": "net", **keys}


class Inside:
    """A client of the sockets that would listen inside a sandbox."""

    def __init__(self, listeners):
        self.ports = {port: each.getsockname()[1] for port, each in listeners.items()}

    def connection(self, port=0):
        return contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.ports[port], timeout=10)
        )

    def get(self, host, port):
        with self.connection() as connection:
            connection.request("GET", f"http://{host}:{port}/")
            response = connection.getresponse()
            return response.status, response.read().decode()

    def forwarded(self, port):
        with self.connection(port) as connection, contextlib.suppress(ConnectionError):
            connection.request("GET", "/")
            return json.load(connection.getresponse())["port"]

    def raw(self, data):
        with socket.create_connection(("127.0.0.1", self.ports[0]), 10) as client:
            client.sendall(data)
            with client.makefile("rb") as answer:
                return answer.read()


@pytest.fixture
def serve():
    with contextlib.ExitStack() as started:

        def start(guard, needs=NEEDS, environ=None):
            network = network_for(guard, needs, Path.cwd(), "run")
            listeners = {port: socket.create_server(("127.0.0.1", 0)) for port in network.ports}
            inside = Inside(listeners)
            started.enter_context(network.serve(listeners, socket.socket, environ or {}))
            return inside

        yield start


def layered(tmp_path, *texts, trusted=True):
    """A guard with a layer for each text. `trusted` is for the last."""
    files = []
    for number, text in enumerate(texts, 1):
        (path := tmp_path / f"{number}.toml").write_text(text)
        files.append(PolicyFile(path, trusted=trusted or number < len(texts)))
    return Guard(Policy.from_files(files))


def toml(**keys):
    return '[[rules]]\nkind = "sandbox"\n' + "".join(f"{k} = {v!r}\n" for k, v in keys.items())


def decisions(events):
    return [(e.outcome, e.call.args["url"]) for e in events if e.kind == "decision"]


# HTTP


def test_each_request_of_a_kept_connection_goes_where_it_was_judged(serve, new_site):  # noqa: F811
    first, second = new_site().server_port, new_site().server_port
    guard = guard_of(sandbox(network=ANY_PORT, other_hosts="deny"))
    events, inside = watch(guard), serve(guard)
    with inside.connection() as connection:

        def send(url, body=None, **headers):
            connection.request("POST" if body else "GET", url, body, headers)
            return connection.getresponse()

        for _ in range(3):
            seen = json.load(send(f"http://a.example:{first}/p?q=1", "hello", Host="b.test"))
        kept = connection.sock
        assert (seen["path"], seen["body"], seen["port"]) == ("/p?q=1", "hello", first)
        assert seen["headers"]["Host"] == f"a.example:{first}"
        chunks, login = iter([b"x" * 300_000, b"y"]), {"Proxy-Authorization": "Basic eA=="}
        seen = json.load(send(f"http://b.example:{second}", chunks, **login))
        assert (len(seen["body"]), seen["port"], connection.sock) == (300_001, second, kept)
        assert "Proxy-Authorization" not in seen["headers"]
        assert send(f"http://c.test:{first}/").status == 403
    assert [outcome for outcome, _ in decisions(events)] == ["admitted", "admitted", "denied"]


def test_a_tunnel_carries_what_was_sent_before_it_opened(serve, site):
    inside = serve(guard_of(sandbox(network=ANY_PORT)))
    head = f"CONNECT a.example:{site.server_port} HTTP/1.0\r\n\r\n"
    answer = inside.raw(f"{head}GET /early HTTP/1.0\r\n\r\n".encode())
    assert answer.startswith(b"HTTP/1.1 200")
    assert b'"path": "/early"' in answer


def test_a_client_that_expects_100_gets_it(serve, site):
    inside = serve(guard_of(sandbox(network=ANY_PORT)))
    head = f"POST http://a.example:{site.server_port}/ HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
    with socket.create_connection(("127.0.0.1", inside.ports[0]), 10) as client:
        client.sendall(f"{head}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n".encode())
        with client.makefile("rb") as answer:
            assert answer.readline().startswith(b"HTTP/1.1 100")
            client.sendall(b"hi")
            assert b'"body": "hi"' in answer.read()


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01\r\n\r\n", 400),
        (b"GET / HTTP/1.0\r\n\r\n", 400),
        (b"GET ftp://a.example/ HTTP/1.0\r\n\r\n", 400),
        (b"CONNECT a.example:99999 HTTP/1.0\r\n\r\n", 400),
        (b"CONNECT 0x7f.1:443 HTTP/1.0\r\n\r\n", 400),
        (b"CONNECT a%2eexample:443 HTTP/1.0\r\n\r\n", 400),
        (b"GET http://a.example/ HTTP/1.0\r\nX: " + b"x" * 200_000, 431),
    ],
    ids=range(7),
)
def test_a_request_that_cannot_be_read_goes_nowhere(serve, lookups, request_, status):
    inside = serve(guard_of(sandbox(network=[])))
    assert inside.raw(request_).startswith(b"HTTP/1.1 %d" % status)
    assert lookups == []


def test_an_idle_client_is_dropped_and_makes_room_for_the_next(serve, site, monkeypatch):
    monkeypatch.setattr(proxy, "_HEAD_SECONDS", 0.3)
    monkeypatch.setattr(server, "_MOST_CONNECTIONS", 1)
    inside = serve(guard_of(sandbox(network=ANY_PORT)))
    with socket.create_connection(("127.0.0.1", inside.ports[0]), 10) as idle:
        assert inside.get("a.example", site.server_port)[0] == 200
        assert idle.recv(1, socket.MSG_DONTWAIT) == b""


def test_a_host_that_cannot_be_reached_is_a_bad_gateway(serve):
    status, text = serve(guard_of(sandbox(network=["gone.test"]))).get("gone.test", 80)
    assert (status, text) == (
        502,
        "toolveto could not reach gone.test:80: Name or service not known.\n",
    )


def test_the_machines_own_proxy_is_used_once_the_policy_agrees(serve, site, new_site):  # noqa: F811
    address, direct = f"http://kim:p%40ss@127.0.0.1:{site.server_port}", new_site()
    environ = {"HTTPS_PROXY": address, "http_proxy": address, "NO_PROXY": "near.test"}
    guard = guard_of(sandbox(network=["far.test", "near.test", *ANY_PORT], other_hosts="deny"))
    inside = serve(guard, environ=environ)
    assert inside.get("far.test", 80)[0] == 200
    assert b"/in" in inside.raw(b"CONNECT far.test:443 HTTP/1.0\r\n\r\nGET /in HTTP/1.0\r\n\r\n")
    assert inside.get("other.test", 80)[0] == 403
    assert inside.get("near.test", 80)[0] == 502
    assert inside.get("a.example", direct.server_port)[0] == 200
    assert [each["path"] for each in site.seen] == ["http://far.test/", "far.test:443", "/in"]
    assert site.seen[1]["headers"]["Proxy-Authorization"] == "Basic a2ltOnBAc3M="


# Verdicts


def test_a_refusal_names_the_host_and_the_rule_and_looks_nothing_up(serve, lookups):
    guard = guard_of(sandbox(network=[]))
    events, inside = watch(guard), serve(guard)
    for _ in range(3):
        first_line = inside.raw(b"CONNECT data.example:443 HTTP/1.0\r\n\r\n").split(b"\r\n")[0]
    assert b"403 toolveto refused data.example:443" in first_line
    assert b"(rule net)" in first_line
    assert (lookups, decisions(events)) == ([], [("denied", "https://data.example")])


def test_a_name_is_resolved_once_and_its_address_is_judged(serve, site, lookups):
    port = site.server_port
    guard = guard_of(sandbox(network=["a.example:*"]))
    events = watch(guard)
    status, text = serve(guard).get("a.example", port)
    assert (status, "resolves to the private address" in text) == (403, True)
    assert decisions(events)[-1] == ("denied", f"http://127.0.0.1:{port}")
    denial = rule("denylist", where("url", "host", "127.0.0.0/8"), scope="webfetch", id="no-loop")
    assert "no-loop" in serve(guard_of(sandbox(network=ANY_PORT), denial)).get("a.example", port)[1]
    assert site.seen == []
    lookups.clear()
    assert serve(guard_of(sandbox(network=ANY_PORT))).get("a.example", port)[0] == 200
    assert lookups == ["a.example"]


def test_webfetch_rules_hold_only_if_they_name_hosts(serve, site):
    known = where("url", "host", "docs.example")
    guard = guard_of(
        sandbox(network=ANY_PORT),
        rule("denylist", where("url", "host", "paste.example"), scope="webfetch", id="no-paste"),
        rule("ask", where("url", "host", "mail.example"), scope="webfetch", id="mail"),
        rule("denylist", scope="webfetch", unless=known),
        rule("quota", scope="webfetch", max=1),
    )
    inside, network = serve(guard), network_for(guard, NEEDS, Path.cwd(), "run")
    assert [inside.get(f"{n}.example", site.server_port)[0] for n in "abc"] == [200] * 3
    assert "no-paste" in inside.get("paste.example", site.server_port)[1]
    assert "rule mail" in inside.get("mail.example", site.server_port)[1]
    assert [*map(network.enforces, guard.policies[0].rules)] == [True, True, True, False, False]


def test_a_quota_counts_hosts_and_a_flow_rule_closes_an_open_one(serve, site):
    guard = guard_of(
        sandbox(network=ANY_PORT),
        rule("quota", scope="sandbox_connect", max=1),
        rule("flow", scope="sandbox_connect", after={"scope": "read"}, action="deny"),
    )
    inside, port = serve(guard), site.server_port
    assert [inside.get(f"{n}.example", port)[0] for n in "aaba"] == [200, 200, 403, 200]
    guard.finish(guard.admit(Call("read", session="run")), Result("private"))
    assert inside.get("a.example", port)[0] == 403


def test_a_rewritten_host_is_not_reached(serve, site):
    rewrite = rule("rewrite", set={"url": "http://b.example"})
    inside = serve(guard_of(sandbox(network=["b.example", "127.0.0.1:*"]), rewrite))
    assert "rewrote the host" in inside.get("a.example", site.server_port)[1]


def test_every_layer_must_list_a_host(serve, site, tmp_path):
    texts = [
        toml(network=[*hosts, "127.0.0.1:*"])
        for hosts in (["a.example:*", "b.example:*"], ["b.example:*", "c.example:*"])
    ]
    inside = serve(layered(tmp_path, *texts, trusted=False))
    assert [inside.get(f"{n}.example", site.server_port)[0] for n in "abc"] == [403, 200, 403]
    strict = serve(layered(tmp_path, 'default = "deny"', texts[0]))
    assert "1.toml must cover the tool sandbox_connect" in strict.get("a.example", 80)[1]


def test_a_webfetch_rule_that_two_layers_share_holds(serve, site, tmp_path):
    shared = """[[rules]]
id = "no-paste"
kind = "denylist"
scope = "webfetch"
matcher = { param_path = "url", op = "host", value = "paste.example" }
"""
    inside = serve(layered(tmp_path, shared, shared + toml(network=ANY_PORT)))
    assert [inside.get(f"{n}.example", site.server_port)[0] for n in ("a", "paste")] == [200, 403]


def test_a_shadow_rule_only_logs(serve, site):
    guard = guard_of(sandbox(network=[], mode="shadow"))
    events = watch(guard)
    assert serve(guard).get("a.example", site.server_port)[0] == 200
    assert [each.verdict for each in events[0].decision.shadow] == ["deny"]


def test_a_needed_host_yields_only_to_a_rule_that_denies_it(serve, site, tmp_path):
    port = site.server_port
    needs = Needs(hosts=(f"api.example:{port}", f"127.0.0.1:{port}"))
    guard = layered(tmp_path, 'default = "deny"\nfloor = [{ scope = "read" }]', toml(network=[]))
    events, inside = watch(guard), serve(guard, needs)
    assert [inside.get(f"{n}.example", port)[0] for n in ("api", "api", "a")] == [200, 200, 403]
    assert inside.forwarded(port) == port
    assert [event.outcome for event in events] == ["ok", "denied", "ok"]
    denial = rule("denylist", where("url", "host", "api.example"), scope="webfetch", id="not-it")
    inside = serve(guard_of(sandbox(network=[]), denial), needs)
    assert "not-it" in inside.get("api.example", port)[1]


# Asks


@pytest.mark.parametrize("via", [None, "terminal", "inbox"])
def test_connections_share_a_request_and_an_approval_lasts(serve, site, tmp_path, monkeypatch, via):
    monkeypatch.chdir(tmp_path)
    settings = {"approvals": {"via": via}} if via else {}
    with (
        guard_of(sandbox(network=["127.0.0.1:*"]), **settings) as guard,
        contextlib.closing(HookInbox()) as hooks,
    ):
        ledger = (inbox_of(guard) if via == "inbox" else hooks.open()).ledger
        with inbox_asker() as ask:
            events, inside = watch(guard), serve(guard, Needs(ask=ask))
            answers = in_threads(4, lambda _: inside.get("a.example", site.server_port))
            [request] = ledger.pending()
            [(status, text)] = set(answers)
            assert (status, f"toolveto approvals approve {request.id}`" in text) == (403, True)
            ledger.answer(request.id, "approved", Person("kim"))
            assert [inside.get("a.example", site.server_port)[0] for _ in "123"] == [200] * 3
            inside.get("b.example", site.server_port)
            ledger.answer(ledger.pending()[0].id, "rejected", Person("kim"), "Not there.")
            for _ in range(2):
                assert "Not there." in inside.get("b.example", site.server_port)[1]
            outcomes = [outcome for outcome, _ in decisions(events)]
            assert (outcomes, ledger.pending()) == (["paused", "admitted", "paused", "denied"], [])
            inside.get("c.example", site.server_port)
        assert len(ledger.pending()) == (via == "inbox")


def test_a_connection_can_need_a_group_of_the_inbox(serve, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for_ops = {"kind": "ask", "scope": "*", "approvers": ["ops"]}
    with guard_of(sandbox(network=["127.0.0.1:*"]), for_ops, approvals={"via": "inbox"}) as guard:
        ledger, inside = inbox_of(guard).ledger, serve(guard)
        assert inside.get("127.0.0.1", site.server_port)[0] == 403
        ledger.answer(ledger.pending()[0].id, "approved", Person("kim", ("ops",)))
        assert inside.get("127.0.0.1", site.server_port)[0] == 200


def test_an_approver_in_code_is_waited_for_once(serve, site):
    asked = []
    guard = guard_of(
        sandbox(network=["127.0.0.1:*"]), approver=lambda d: asked.append(d) or Allow()
    )
    inside = serve(guard)
    assert in_threads(4, lambda _: inside.get("a.example", site.server_port)[0]) == [200] * 4
    assert len(asked) == 1


# Ports


def test_ports_of_the_machine_are_forwarded(serve, new_site):  # noqa: F811
    plain, listed, denied = (new_site().server_port for _ in range(3))
    guard = guard_of(
        sandbox(network=[f"localhost:{listed}", f"localhost:{denied}"], host_ports=[plain]),
        rule("denylist", where("port", "equals", denied), scope="sandbox_connect"),
    )
    inside = serve(guard)
    assert [*map(inside.forwarded, (plain, listed, denied))] == [plain, listed, None]


def ports_of(guard, needs=NEEDS):
    return network_for(guard, needs, Path.cwd(), "run").ports


def test_layers_only_narrow_the_ports(tmp_path):
    base = toml(network=[], host_ports=[5000, 6000])
    assert ports_of(layered(tmp_path, base, toml(host_ports=[6000, 7000]))) == (6000, 0)
    assert ports_of(layered(tmp_path, base, toml(network=[]))) == (5000, 6000, 0)
    assert ports_of(layered(tmp_path, toml(network=[]), base)) == (0,)


def test_an_edit_that_is_not_trusted_yet_opens_no_port(tmp_path):
    (path := tmp_path / "toolveto.toml").write_text(toml(network=[], host_ports=[5000]))
    policy = Policy.from_file(path, baseline=lambda _: PolicyText(toml(network=[]), path))
    assert ports_of(Guard(policy)) == (0,)
    assert any("new sandbox rule" in phrase for phrase in policy.edit.waiting)


def test_without_network_it_is_shared_or_for_a_bare_sandbox_absent(tmp_path):
    assert network_for(guard_of(sandbox(writable=["out"])), NEEDS, tmp_path, "run") is None
    bare, opening = Needs(is_bare=True), toml(network=["a.example"], host_ports=[5000])
    assert ports_of(guard_of(), bare) == ()
    assert ports_of(layered(tmp_path, "rules = []", opening, trusted=False), bare) == ()
    assert ports_of(layered(tmp_path, "rules = []", opening), bare) == (5000, 0)


# The store


def with_store(url, *rules):
    return Guard.from_dict({"rules": list(rules), "state": {"url": url}}, dry_run=True)


def test_nothing_reaches_the_stores_server(serve, site, new_site):  # noqa: F811
    pytest.importorskip("psycopg")
    port, other = site.server_port, new_site().server_port
    url = f"postgresql://kim@db.example:{port}/state"
    for rules in ([], [sandbox(network=[*ANY_PORT, "localhost:*"], host_ports=[port, other])]):
        inside = serve(with_store(url, *rules))
        for host in ("db.example", "alias.example", "127.0.0.1", "localhost"):
            assert "the policy's store" in inside.get(host, port)[1]
            assert inside.get(host, other)[0] == 200
    assert (inside.forwarded(port), inside.forwarded(other), site.seen) == (None, other, [])


@pytest.mark.parametrize(
    ("url", "hosts", "ports"),
    [
        ("postgresql://kim:a/b@DB.example/state", {"db.example"}, {5432}),
        ("postgresql://a.example:1,[::1]:2/state", {"a.example", "::1"}, {1, 2}),
        (
            "postgresql:///state?host=a.example:1&host=b.example:2",
            {"a.example", "b.example"},
            {1, 2},
        ),
        ("postgresql://a.example/state?hostaddr=10.0.0.1&port=7", {"a.example", "10.0.0.1"}, {7}),
        ("postgresql:///state?host=/run/postgresql", {"localhost"}, {5432}),
    ],
)
def test_every_server_in_a_stores_url_is_found(url, hosts, ports, monkeypatch):
    pytest.importorskip("psycopg")
    for name in ("PGHOST", "PGHOSTADDR", "PGPORT"):
        monkeypatch.delenv(name, raising=False)
    found = StoreServer.of([Policy.from_dict({"rules": [], "state": {"url": url}})])
    assert (found.hosts, found.ports - {5432}) == (hosts, ports - {5432})
    assert ports <= found.ports


def test_a_store_in_a_file_has_no_server():
    assert network_for(with_store("sqlite:///state.db"), NEEDS, Path.cwd(), "run") is None
