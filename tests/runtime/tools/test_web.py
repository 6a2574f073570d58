"""Every connection here goes to a server that the test started on loopback."""

import asyncio
import datetime
import gzip
import json
import os
import socket
import ssl
import threading
import tracemalloc
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from toolveto import Allow, Deny, Guard
from toolveto_tools import Executor, Request, Toolbox
from toolveto_tools.builtin.web import Exa, search_provider_from_env, webfetch_tool, websearch_tool

PUBLIC = "93.184.216.34"  # Only ever a label: `Tethered` connects to the test's server instead.
LIMIT = 512 * 1024
TOKEN = "ghp" + "_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hL3nR6"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        status, headers, body = self.server.pages[self.path]
        if status is None:
            self.rfile.read(1)  # Until the client hangs up.
            return
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.requests, self.dialled, self.lookups = {}, [], [], []
        self.addresses, self.unreachable, self.tls = (
            {},
            set(),
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )
        self.serve("/", "hello")

    def handle_error(self, *_):
        pass  # Clients hang up on purpose.

    def serve(self, path, body, status=200, content_type="text/plain", **headers):
        body = body.encode() if isinstance(body, str) else body
        self.pages[path] = status, {"Content-Type": content_type, **headers}, body

    def redirect(self, path, target):
        self.serve(path, "", 302, location=target)

    async def resolve(self, host):
        self.lookups.append(host)
        return self.addresses.get(host, [PUBLIC])

    def fetcher(self, *rules, approver=None, **options):
        tool = webfetch_tool(resolver=self.resolve, transport=lambda: Tethered(self), **options)
        call = caller(tool, rules, approver)
        return lambda url="http://a.example/": call(url=url)


class Tethered(httpx2.AsyncHTTPTransport):
    """Notes the address that it was given, and connects to the test's server whatever that was."""

    def __init__(self, site):
        super().__init__(verify=site.tls)
        self.site = site

    async def handle_async_request(self, request):
        self.site.dialled.append(request.url.host)
        if request.url.host in self.site.unreachable:
            raise httpx2.ConnectError("no route")
        request.url = request.url.copy_with(host="127.0.0.1", port=self.site.server_port)
        return await super().handle_async_request(request)


def caller(tool, rules=(), approver=None):
    toolbox = Toolbox(Guard.from_dict({"rules": list(rules)}, approver=approver))
    toolbox.register(tool)
    executor = Executor(toolbox, inline_chars=None)
    return lambda **args: asyncio.run(executor.execute(Request(tool.name, args, session="s")))


def rule(kind, host=None, **settings):
    matcher = {"matcher": {"param_path": "url", "op": "host", "value": host}} if host else {}
    return {"kind": kind, "scope": "webfetch", **matcher, **settings}


@pytest.fixture
def site(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


# Addresses


@pytest.mark.parametrize(
    "address",
    """0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.2 169.254.1.1 172.16.0.1 192.0.0.200 192.168.0.1
    198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1
    64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2002:a00:1:: fc00::1 fe80::1 fec0::1 ff0e::1""".split(),  # noqa: SIM905
)
def test_a_special_address_is_refused_however_it_is_reached(site, address):
    site.addresses["inner.example"] = [address]
    site.redirect("/", "http://inner.example/")
    fetch = site.fetcher()
    literal = f"[{address}]" if ":" in address else address
    for url in (f"http://{literal}/", "http://inner.example/", "http://a.example/"):
        assert fetch(url).error.code == "private_address"
    assert site.dialled == [PUBLIC]


@pytest.mark.parametrize("address", [PUBLIC, "2606:2800:220:1::1", "64:ff9b::5db8:d822"])
def test_it_connects_to_the_address_that_it_checked(site, address):
    site.addresses["xn--bcher-kva.example"] = ["10.0.0.1", address]
    assert site.fetcher()("http://Bücher.example:8080/").data == "hello"
    assert (site.lookups, site.dialled) == (["xn--bcher-kva.example"], [address])
    assert site.requests[0].headers["Host"] == "xn--bcher-kva.example:8080"


def test_the_next_address_is_tried(site):
    site.addresses["a.example"] = ["2606:2800:220:1::1", PUBLIC]
    site.unreachable = {"2606:2800:220:1::1"}
    assert site.fetcher()().data == "hello"
    site.unreachable.add(PUBLIC)
    assert site.fetcher()().error.code == "connection_failed"
    site.addresses["a.example"] = []
    assert site.fetcher()().error.code == "unknown_host"


@pytest.mark.parametrize("entry", ["Wiki.example", "10.1.0.0/16", "10.1.2.3"])
def test_what_is_allowed_opens_nothing_else(site, entry):
    site.addresses = {"wiki.example": ["10.1.2.3"], "a.example": ["10.2.0.1"]}
    fetch = site.fetcher(allow_private=[entry])
    assert fetch("http://wiki.example/").data == "hello"
    assert fetch().error.code == "private_address"


@pytest.mark.parametrize("entry", ["localhost:80", "10.0.0.1/8", "*", "10.0.0.256", ""])
def test_a_bad_allowance_is_refused(entry):
    with pytest.raises(ValueError, match="allow_private"):
        webfetch_tool(allow_private=[entry])


@pytest.mark.parametrize(
    "url",
    ["", "a.example", "file:///x", "http://", "http://u:p@a.example/", "http://a.example:0/"],
)
def test_only_plain_web_urls_are_fetched(site, url):
    assert site.fetcher()(url).error.code == "invalid_url"
    assert not site.dialled


def test_the_real_transport_ignores_a_proxy(site, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{site.server_port}")
    site.addresses["a.example"] = ["127.0.0.1"]
    call = caller(webfetch_tool(resolver=site.resolve, allow_private=["127.0.0.1"]))
    assert call(url=f"http://a.example:{site.server_port}/").data == "hello"
    assert site.requests[0].path == "/"  # A proxy would be sent the whole URL.


def test_the_certificate_must_be_for_the_name(site, tmp_path):
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=test")
    validity = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *validity)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("a.example")]), critical=False)
        .sign(key, None)
        .public_bytes(forms.Encoding.PEM)
    )
    secret = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    (tmp_path / "pem").write_bytes(certificate + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    site.socket = context.wrap_socket(site.socket, server_side=True)
    site.tls.load_verify_locations(cadata=certificate.decode())
    assert site.fetcher()("https://a.example/").data == "hello"
    assert "CERTIFICATE_VERIFY_FAILED" in site.fetcher()("https://b.example/").error.message


# Redirects


@pytest.fixture
def moved(site):
    site.redirect("/old", "/away")
    site.redirect("/away", "http://b.example/")
    return "http://a.example/old"


def test_a_page_says_where_it_came_from(site, moved):
    site.serve("/", "<p>hi", content_type="text/html")
    assert site.fetcher()(moved).data == "[redirected to http://b.example/]\n\nhi"


def test_a_denied_redirect_is_not_even_looked_up(site, moved):
    error = site.fetcher(rule("denylist", "b.example"))(moved).error
    assert error.code == "permission_denied"
    assert error.message.count("redirects to") == 1
    assert "http://b.example/" in error.message
    assert "b.example" not in site.lookups


@pytest.mark.parametrize(("answer", "data"), [(Allow(), "hello"), (Deny("no"), None)])
def test_a_person_is_asked_about_the_new_url(site, moved, answer, data):
    asked = []

    def approver(decision):
        asked.append((decision.call.args["url"], decision.call.context["title"]))
        return answer

    assert site.fetcher(rule("ask", "b.example"), approver=approver)(moved).data == data
    assert asked == [("http://b.example/", "Fetch http://b.example/")]


def test_the_wait_for_a_person_is_not_timed(site, moved):
    async def slow(_):
        await asyncio.sleep(1.1)
        return Allow()

    assert site.fetcher(rule("ask", "b.example"), approver=slow, timeout=1)(moved).data == "hello"


def test_an_ask_can_excuse_redirects_within_a_host(site, moved):
    asked = []
    unless = {"call_path": "context.redirect", "op": "equals", "value": "same-host"}
    approver = lambda decision: asked.append(decision.call.args["url"]) or Allow()  # noqa: E731
    site.fetcher(rule("ask", unless=unless), approver=approver)(moved)
    assert asked == [moved, "http://b.example/"]


def test_a_redirect_cannot_get_round_a_quota(site, moved):
    fetch = site.fetcher(rule("quota", "b.example", max=1))
    assert fetch(moved).data == "hello"
    assert fetch(moved).error.code == "permission_denied"


def test_a_quota_can_count_calls_instead_of_requests(site, moved):
    unless = {"call_path": "context.redirect", "op": "exists"}
    fetch = site.fetcher(rule("quota", max=2, unless=unless))
    assert [fetch(moved).data for _ in range(3)] == ["hello", "hello", None]


def test_flow_rules_see_where_a_page_really_came_from(site, moved):
    source = {"scope": "webfetch", "matcher": rule("", "b.example")["matcher"]}
    fetch = site.fetcher(rule("flow", "c.example", after=[source]))
    assert fetch("http://c.example/").data == "hello"
    fetch(moved)
    assert fetch("http://c.example/").error.code == "permission_denied"


def test_redaction_for_the_last_host_applies(site, moved):
    site.serve("/", '{"dob": "1990"}', content_type="application/json")
    result = site.fetcher(rule("dlp", "b.example", fields=["dob"]))(moved)
    assert json.loads(result.data) == {"dob": "[REDACTED:dob]"}


@pytest.mark.parametrize(
    ("target", "code"),
    [("/", "too_many_redirects"), ("file:///x", "invalid_url"), ("http://a:b", "bad_response")],
)
def test_a_bad_redirect_is_an_error(site, target, code):
    site.redirect("/", target)
    assert site.fetcher()().error.code == code


# Bodies


def test_html_becomes_markdown_in_which_secrets_are_still_found(site):
    page = f"""<title>T</title><style>p{{}}</style><script>x()</script><h1>A &amp; B</h1>
    <ul><li><a href="/x">one</a><li>{TOKEN}</ul><img alt=cat src="data:image/png;base64,AAAA">"""
    site.serve("/", page, content_type="text/html")
    text = site.fetcher(rule("dlp"))().data
    assert text.startswith("T\n\n# A & B\n\n* [one](/x)\n* [REDACTED:")
    assert text.endswith("![cat]()")


def test_very_deep_html_still_gives_its_text(site):
    site.serve("/", "<div>" * 3000 + "deep", content_type="text/html")
    assert site.fetcher()().data == "deep"


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        ("text/plain; charset=Shift_JIS", "日本".encode("shift_jis"), "日本"),
        ("text/plain; charset=iso-8859-1", "“é”".encode("cp1252"), "“é”"),
        ("text/plain; charset=iso-8859-1", "é".encode("utf-8-sig"), "é"),
        ("text/plain; charset=zlib", "é".encode(), "é"),
        ("application/json", '"é"'.encode("utf-16"), '"é"'),
        ("application/json", '"<meta charset=koi8-r>é"'.encode(), '"<meta charset=koi8-r>é"'),
        ("text/plain", "Привет, как дела".encode("cp1251"), "Привет, как дела"),
        ("text/html", "日本語のテキストです".encode("shift_jis"), "日本語のテキストです"),
        ("text/plain", "é!".encode("cp1252"), "é!"),
        ("text/html", "<meta charset=koi8-r>да".encode("koi8-r"), "да"),
        ("text/html; charset=utf-8", "<meta charset=koi8-r>да".encode(), "да"),
        ("", b"<!DOCTYPE html><b>x</b>", "**x**"),
    ],
)
def test_charsets_are_honoured(site, content_type, body, text):
    site.serve("/", body, content_type=content_type)
    assert site.fetcher()().data == text


@pytest.mark.parametrize("content_type", ["image/png", "application/octet-stream"])
def test_binary_is_refused(site, content_type):
    site.serve("/", b"\x89PNG\0", content_type=content_type)
    assert site.fetcher()().error.code == "not_text"


def test_an_error_status_keeps_the_body(site):
    site.serve("/", "busy", 503)
    result = site.fetcher()()
    assert (result.data, result.error.code, result.error.retryable) == ("busy", "http_error", True)


def test_a_silent_server_times_out(site):
    site.serve("/", "", None)
    assert site.fetcher(timeout=0.1)().error.code == "timeout"


@pytest.mark.parametrize(
    ("encoding", "body", "outcome"),
    [
        ("gzip", gzip.compress(b"he", mtime=0) + gzip.compress(b"llo", mtime=0), "hello"),
        ("deflate", zlib.compress(b"hello"), "hello"),
        ("deflate", zlib.compress(b"hello", wbits=-15), "hello"),
        ("gzip", gzip.compress(b"hello", mtime=0)[:-9], "ends early"),
        ("gzip", b"hello", "corrupt"),
        ("gzip, gzip", b"", "unsupported"),
    ],
    ids=["members", "zlib", "bare", "short", "corrupt", "stacked"],
)
def test_compressed_bodies(site, encoding, body, outcome):
    site.serve("/", body, content_encoding=encoding)
    assert outcome in site.fetcher()().text


def test_a_compression_bomb_is_never_inflated(site):
    fetch = site.fetcher()
    fetch()
    site.serve("/", gzip.compress(b"line\n" * 10_000_000), content_encoding="gzip")
    tracemalloc.start()
    try:
        result = fetch()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10_000_000
    assert result.data.count("line\n") == LIMIT // 5
    assert result.metadata["truncated"]


@pytest.mark.parametrize("content_type", ["text/plain", "text/html"])
def test_the_limit_does_not_split_a_secret(site, content_type):
    page = "." * (LIMIT - 15) + "code is 1234 5678" + "." * 100
    site.serve("/", page, content_type=content_type)
    text = site.fetcher(rule("dlp", patterns=[r"\d{4} \d{4}"]))().data
    assert len(text) > LIMIT - 5000
    assert "1234" not in text


def test_fields_are_masked_in_json_that_is_cut(site):
    page = "[" + ",".join(['{"name": "Pat", "dob": "1984-02-29"}'] * 20_000) + "]"
    site.serve("/", page, content_type="application/json")
    text = site.fetcher(rule("dlp", fields=["*.dob"]))().data
    assert ("1984" in text, text.count("Pat") > 10_000) == (False, True)


# Search


def searcher(site, port=None):
    return caller(websearch_tool(Exa("the-key", f"http://127.0.0.1:{port or site.server_port}/")))


def test_exa_is_asked_and_read_in_its_own_form(site):
    full = {"url": "u", "title": "T", "publishedDate": "2024", "highlights": ["a", "b"], "id": "u"}
    site.serve("/", json.dumps({"requestId": "r", "results": [full, {"url": "v", "title": None}]}))
    assert searcher(site)(query="où", limit=2).data["results"] == [
        {"url": "u", "title": "T", "snippet": "a\nb", "published": "2024"},
        {"url": "v", "title": "", "snippet": "", "published": None},
    ]
    (request,) = site.requests
    assert (request.command, request.headers["x-api-key"]) == ("POST", "the-key")
    contents = {"highlights": {"maxCharacters": 1000}}
    assert json.loads(request.body) == {"query": "où", "numResults": 2, "contents": contents}


@pytest.mark.parametrize(
    ("status", "said", "retryable"),
    [(401, "EXA_API_KEY", False), (429, "Wait", True), (307, "307", False), (200, "read", False)],
)
def test_exa_faults_are_explained_without_the_key(site, status, said, retryable):
    site.serve("/", '{"error": "the-key"}', status, location="/")
    result = searcher(site)(query="q")
    assert said in result.text
    assert "the-key" not in result.text
    assert (result.error.retryable, len(site.requests)) == (retryable, 1)


def test_exa_being_down_is_retryable(site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        error = searcher(site, deaf.getsockname()[1])(query="q").error
    assert (error.code, error.retryable) == ("connection_failed", True)


def test_there_is_a_provider_only_with_a_key(monkeypatch):
    monkeypatch.setenv("EXA_API_KEY", " ")
    assert search_provider_from_env() is None
    monkeypatch.setenv("EXA_API_KEY", "the-key\r\n")
    assert search_provider_from_env() == Exa("the-key")
    assert "the-key" not in repr(Exa("the-key"))
    with pytest.raises(ValueError, match="EXA_API_KEY"):
        Exa("two\nlines")
