"""Callers' JWTs and the proxy's own sign-ins, against the official SDK's authorization server."""

import asyncio
import contextlib
import json
import secrets
import shutil
import sqlite3
import stat
import threading
import time
from collections import Counter
from pathlib import Path

import httpx2
import jwt
import pytest
import uvicorn
from click import UsageError
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer
from mcp.server.auth import provider, settings
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import JSONResponse
from starlette.routing import Route

from support import guard_of
from toolveto import ToolvetoError
from toolveto_common.files import state_folder
from toolveto_common.serving.listener import listen
from toolveto_mcp._auth import issuer_keys
from toolveto_mcp._auth.command import oauth
from toolveto_mcp._auth.options import TokenRules
from toolveto_mcp._auth.sign_ins import SignIn, auth_for
from toolveto_mcp._command import mcp
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._launch import site, stdio_upstream
from toolveto_mcp._relay import Proxy
from toolveto_mcp._transports import http_listener

RESOURCE = "https://tools.example/mcp"
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
QUOTA = {"kind": "quota", "scope": "*", "per": ["context.tenant"], "period": "month", "max": 2}


class Issuer:
    """The accounts behind the SDK's endpoints. Kim agrees to everything, and tokens are JWTs."""

    def __init__(self, url):
        self.url = url
        self.keys = {"first": rsa.generate_private_key(65537, 2048)}
        self.clients, self.codes, self.refresh_tokens, self.access_tokens = {}, {}, {}, {}
        self.requests = Counter()
        self.is_down = False

    def token(self, key=None, kid="first", algorithm="RS256", **changes):
        claims = {"iss": self.url, "aud": RESOURCE, "exp": time.time() + 600, "scope": "tools"}
        claims |= {"sub": "kim", "org": "acme", "jti": secrets.token_hex(8), **changes}
        claims = {name: value for name, value in claims.items() if value is not None}
        key = None if algorithm == "none" else key or self.keys[kid]
        return jwt.encode(claims, key, algorithm, {"kid": kid})

    async def key_set(self, _request):
        def public(key):
            name = "RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256"
            return jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True)

        return JSONResponse({"keys": [public(v) | {"kid": k} for k, v in self.keys.items()]})

    async def openid_metadata(self, _request):
        return JSONResponse({"issuer": self.url, "jwks_uri": f"{self.url}/keys"})

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(20)
        fields = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 60, **fields
        )
        return provider.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, grant):
        access = self.token(aud=grant.resource, scope=" ".join(grant.scopes))
        refresh = secrets.token_hex(20)
        fields = {"client_id": client.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access_tokens[access] = provider.AccessToken(token=access, **fields)
        self.refresh_tokens[refresh] = provider.RefreshToken(token=refresh, **fields)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=600)

    async def load_refresh_token(self, client, token):
        return self.refresh_tokens.get(token)

    async def exchange_refresh_token(self, client, grant, scopes):
        del self.refresh_tokens[grant.token]  # Each works once.
        return await self.exchange_authorization_code(client, grant)

    async def load_access_token(self, token):
        return self.access_tokens.get(token)

    async def revoke_token(self, token):
        self.refresh_tokens.pop(token.token, None)
        self.access_tokens.pop(token.token, None)


@pytest.fixture(scope="module")
def running_issuer():
    """The authorization server, with an official MCP server at /mcp that needs its tokens."""
    with listen("127.0.0.1", 0) as socket:
        issuer = Issuer(f"http://127.0.0.1:{socket.getsockname()[1]}")
        auth = settings.AuthSettings(
            issuer_url=issuer.url,
            resource_server_url=f"{issuer.url}/mcp",
            required_scopes=["tools"],
            validate_token_resource=True,
            client_registration_options=settings.ClientRegistrationOptions(enabled=True),
            revocation_options=settings.RevocationOptions(enabled=True),
        )
        remote = MCPServer("remote", auth=auth, auth_server_provider=issuer, log_level="ERROR")
        remote.add_tool(lambda: "hello", name="greet")
        app = remote.streamable_http_app()
        app.routes.append(Route("/keys", issuer.key_set))
        app.routes.append(Route("/.well-known/openid-configuration", issuer.openid_metadata))

        async def counting(scope, receive, send):
            issuer.requests[scope.get("path")] += 1
            is_down = issuer.is_down and scope.get("path") != "/mcp"
            await (JSONResponse({}, 503) if is_down else app)(scope, receive, send)

        config = uvicorn.Config(counting, log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([socket],), daemon=True)
        thread.start()
        yield issuer
        server.should_exit = True
        thread.join()


@pytest.fixture
def issuer(running_issuer):
    keys = dict(running_issuer.keys)
    running_issuer.requests.clear()
    yield running_issuer
    running_issuer.keys, running_issuer.is_down = keys, False


@pytest.fixture
async def post(lab, issuer):
    """Sends a request to a proxy in this process, in the session that a reply opened."""
    rules = TokenRules(issuer.url, RESOURCE, scopes=("tools",), context_claims={"tenant": "org"})
    guard = guard_of(
        QUOTA,
        {"kind": "quota", "scope": "s:look", "per": ["session"], "period": "month", "max": 1},
        {"kind": "ask", "scope": "s:drop"},
    )
    proxy = Proxy(Governor(guard, "s"), stdio_upstream(lab.scripted, None))
    app = http_listener.http_app(proxy, site("127.0.0.1", (), None, None, None, rules)[1])
    before = asyncio.all_tasks()

    async def post(token, method="initialize", opened=None, verb="POST", **params):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        if opened:
            headers["mcp-session-id"] = opened.headers["mcp-session-id"]
        elif "_meta" in params:
            headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": method}
            headers |= {"mcp-name": params["name"]} if "name" in params else {}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with asyncio.timeout(20):
            return await http.request(verb, RESOURCE, json=body, headers=headers)

    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
        yield post
    sessions = [t for t in asyncio.all_tasks() - before if t.get_coro().__name__ == "_live"]
    for session in sessions:
        session.cancel()
    await asyncio.gather(*sessions, return_exceptions=True)


@pytest.mark.anyio
async def test_expired_foreign_and_unsigned_tokens_are_refused(lab, issuer, post, capfd):
    stranger = rsa.generate_private_key(65537, 2048)
    refused = [
        (issuer.token(exp=time.time() - 1), "expired"),
        (issuer.token(exp=time.time() - 3600), "expired"),
        (issuer.token(exp=None), "lacks"),
        (issuer.token(nbf=time.time() + 3600), "not valid yet"),
        (issuer.token(iss=issuer.url[:-1]), "another issuer"),
        (issuer.token(iss=None), "lacks"),
        (issuer.token(aud="https://other.example/mcp"), "audience"),
        (issuer.token(aud=None), "lacks"),
        (issuer.token(stranger), "any of the issuer's keys"),
        (issuer.token(stranger, kid="unknown"), "any of the issuer's keys"),
        (issuer.token(algorithm="none"), "public-key"),
        (issuer.token(secrets.token_hex(32), algorithm="HS256"), "public-key"),
        (issuer.token().rpartition(".")[0] + ".", "any of the issuer's keys"),
        (issuer.token(cnf={"jkt": "thumbprint"}), "bound"),
        ("not-a-token", "not a valid JWT"),
    ]
    for token, fault in refused:
        reply = await post(token)
        assert (reply.status_code, fault in reply.text) == (401, True), (fault, reply.text)
        assert 'error="invalid_token"' in reply.headers["www-authenticate"]
        assert token not in reply.text + capfd.readouterr().err
    assert not lab.received("initialize")


@pytest.mark.anyio
async def test_a_refusal_says_what_is_needed(issuer, post):
    where = 'resource_metadata="https://tools.example/.well-known/oauth-protected-resource/mcp"'
    reply = await post(None)
    assert reply.status_code == 401
    assert reply.headers["www-authenticate"] == f'Bearer scope="tools", {where}'
    reply = await post(issuer.token(scope="toolshed"))
    assert reply.status_code == 403
    challenge = f'Bearer error="insufficient_scope", scope="tools", {where}'
    assert reply.headers["www-authenticate"] == challenge
    for claim in ("sub", "org"):
        reply = await post(issuer.token(**{claim: None}))
        assert (reply.status_code, claim in reply.text) == (403, True)
    assert (await post(issuer.token(scope=None, scp=["tools"], aud=["a", RESOURCE]))).is_success


@pytest.mark.anyio
async def test_a_quota_follows_the_tenant_in_a_claim(issuer, post, stateless):
    async def is_refused(**claims):
        meta = stateless() | {"tenant": "other"}
        reply = await post(issuer.token(**claims), "tools/call", name="echo", _meta=meta)
        return reply.json()["result"].get("isError", False)

    assert [await is_refused(sub=user) for user in ("kim", "lee", "max")] == [False, False, True]
    assert not await is_refused(sub="max", org="globex")


@pytest.mark.anyio
async def test_a_session_outlasts_a_token_and_is_its_users_alone(issuer, post):
    opened = await post(issuer.token())
    for other in (issuer.token(sub="lee"), issuer.token(org="globex")):
        for verb in ("POST", "GET", "DELETE"):
            assert (await post(other, "ping", opened, verb)).status_code == 404
    brief = issuer.token(exp=int(time.time()) + 2)
    assert (await post(brief, "ping", opened, "GET")).is_success  # It ends with the token.
    assert (await post(brief, "ping", opened)).status_code == 401
    assert (await post(issuer.token(), "ping", opened)).is_success


@pytest.mark.anyio
async def test_a_paused_call_and_a_task_are_their_users_alone(lab, issuer, post, stateless):
    kim, lee, meta = issuer.token(), issuer.token(sub="lee"), stateless(elicitation={})
    paused = (await post(kim, "tools/call", name="drop", _meta=meta)).json()["result"]
    state = {"requestState": paused["requestState"], "inputResponses": {}}
    assert "error" in (await post(lee, "tools/call", name="drop", _meta=meta, **state)).json()
    assert (
        "result"
        in (await post(issuer.token(), "tools/call", name="drop", _meta=meta, **state)).json()
    )

    script = {"script": {"reply": {"result": {"task": {"taskId": "t1", "status": "working"}}}}}
    kims, lees = await post(kim), await post(lee)
    await post(kim, "tools/call", kims, name="echo", task={}, _meta=script)
    assert "no such task" in (await post(lee, "tasks/cancel", lees, taskId="t1")).text
    assert not lab.received("tasks/cancel")
    assert "result" in (await post(kim, "tasks/cancel", kims, taskId="t1")).json()


@pytest.mark.anyio
async def test_stateless_users_share_no_server_and_keep_their_session(
    issuer, post, stateless, monkeypatch
):
    monkeypatch.setattr(http_listener, "_MOST_SESSIONS", 2)

    async def ask(user, method, **params):
        token = issuer.token(sub=user, org=user)
        return (await post(token, method, _meta=stateless(), **params)).json()["result"]

    kims, lees, again = [(await ask(user, "ping"))["pid"] for user in ("kim", "lee", "kim")]
    assert kims == again != lees
    assert not (await ask("kim", "tools/call", name="look")).get("isError")
    for user in ("lee", "max"):
        await ask(user, "ping")
    assert (await ask("kim", "ping"))["pid"] != kims
    assert (await ask("kim", "tools/call", name="look"))["isError"]


@pytest.mark.anyio
async def test_one_users_sessions_do_not_push_out_anothers(issuer, post, monkeypatch):
    monkeypatch.setattr(http_listener, "_MOST_SESSIONS", 3)
    kims = await post(issuer.token())
    for _ in range(3):
        await post(issuer.token(sub="lee"))
    assert (await post(issuer.token(), "ping", kims)).is_success


@pytest.mark.anyio
async def test_keys_rotate_and_strangers_cause_few_fetches(issuer, post, monkeypatch):
    monkeypatch.setattr(issuer_keys, "_PAUSE_SECONDS", 3600)
    new, old = ec.generate_private_key(ec.SECP256R1()), issuer.token()
    for _ in range(2):
        await asyncio.gather(*(post(issuer.token(new, str(n), "ES256")) for n in range(20)))
    assert issuer.requests["/keys"] == 1
    issuer.keys = {"second": new}
    monkeypatch.setattr(issuer_keys, "_PAUSE_SECONDS", 0)
    assert (await post(issuer.token(kid="second", algorithm="ES256"))).is_success
    assert (await post(old)).status_code == 401


@pytest.mark.anyio
async def test_an_issuer_that_is_down_fails_closed(issuer, post, monkeypatch):
    async def status(*, is_down):
        issuer.is_down = is_down
        return (await post(issuer.token(), "ping")).status_code

    let_in = 400  # The endpoint itself answers that there is no session.
    monkeypatch.setattr(issuer_keys, "_PAUSE_SECONDS", 0)
    assert [await status(is_down=each) for each in (True, False, True)] == [503, let_in, let_in]
    later = time.monotonic() + 601
    monkeypatch.setattr(issuer_keys, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert await status(is_down=True) == 503


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ("--issuer https://id.example", "needs --resource"),
        (f"--resource {RESOURCE}", "without --issuer"),
        (f"--issuer http://id.example --resource {RESOURCE}", "https://"),
        ("JWT --no-token", "only one"),
        ("JWT --session-header X-Session", "Leave out --session-header"),
        ("JWT --context-claim annotations", "itself"),
        ("JWT --context-claim https://id.example/org", "KEY=CLAIM"),
        ('JWT --context-claim org --context {"org":1}', "twice"),
    ],
)
def test_unsafe_options_are_refused(words, fault):
    words = words.replace("JWT", f"--issuer https://id.example --resource {RESOURCE}").split()
    with pytest.raises((ToolvetoError, UsageError), match=fault):
        mcp.main(["--name", "s", "--listen", *words, "--", "true"], standalone_mode=False)


@pytest.mark.slow
@pytest.mark.anyio
async def test_the_official_client_signs_in_to_a_gateway_with_its_own_sign_in(lab, issuer, login):
    await asyncio.to_thread(login)
    with listen("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/mcp"
    lab.policy(QUOTA | {"max": 1})
    seen = "--require-scope", "tools", "--context-claim", "tenant=org"
    config = lab.folder / "servers.json"
    config.write_text(json.dumps({"mcpServers": {"far": {"url": f"{issuer.url}/mcp"}}}))
    lab.proxy = lambda *options: lab.command("mcp", "--config", config, *options)
    lab.listen("--port", port, "--issuer", issuer.url, "--resource", url, *seen)

    async def browse(address):
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            await browser.get(address)

    async with (
        httpx2.AsyncClient(auth=BrowserAuth("test", open_url=browse), timeout=30) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        results = [await client.call_tool("far__greet") for _ in range(2)]
    assert [result.is_error for result in results] == [False, True]
    assert results[0].content[0].text == "hello"
    assert {record["user"] for record in lab.audit()} == {"kim"}
    log = json.dumps(lab.audit())
    assert not any(token in log for token in issuer.access_tokens)


@pytest.fixture
def login(issuer, monkeypatch):
    """Runs `toolveto oauth login` for the remote server, with a browser that follows redirects."""
    monkeypatch.setattr("webbrowser.open", lambda url: httpx2.get(url, follow_redirects=True))

    def login(*words):
        words = ["login", f"{issuer.url}/mcp", *map(str, words)]
        assert CliRunner().invoke(oauth, words, catch_exceptions=False).exit_code == 0

    return login


def status_with_sign_in(url):
    async def ask():
        async with httpx2.AsyncClient(auth=SignIn(url)) as http:
            body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
            return (await http.post(url, json=body)).status_code

    return asyncio.run(ask())


@pytest.mark.slow
def test_proxies_share_a_sign_in_and_refresh_it_once(lab, issuer, login):
    url = f"{issuer.url}/mcp"
    first = lab.stdio("--url", url)
    assert "toolveto oauth login" in first.ask("initialize", **HELLO)["error"]["message"]
    login()
    kept = [state_folder() / "oauth", *(state_folder() / "oauth").rglob("*")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in kept] == [0o700, 0o700, 0o600, 0o600]
    wires = [first, lab.stdio("--url", url)]
    for wire in wires:
        wire.ask("initialize", **HELLO)
        assert wire.call("greet")["content"][0]["text"] == "hello"

    issuer.access_tokens.clear()
    issuer.requests.clear()
    for wire in wires:
        wire.start("tools/call", name="greet")
    assert [wire.read()["result"]["content"][0]["text"] for wire in wires] == ["hello"] * 2
    assert issuer.requests["/token"] == 1

    issuer.access_tokens.clear()
    issuer.refresh_tokens.clear()
    assert "toolveto oauth login" in first.ask("tools/call", name="greet")["error"]["message"]


def test_a_registered_client_signs_in_refreshes_and_signs_out(issuer, login, monkeypatch):
    with listen("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    url, secret = f"{issuer.url}/mcp", secrets.token_hex(16)
    issuer.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        client_secret=secret,
        redirect_uris=[f"http://127.0.0.1:{port}/callback"],
        token_endpoint_auth_method="client_secret_post",
        scope="tools",
    )
    monkeypatch.setenv("OUR_SECRET", secret)
    client = "--issuer", issuer.url, "--client-id", "ours", "--client-secret-env", "OUR_SECRET"
    login(*client, "--callback-port", port)
    issuer.access_tokens.clear()
    assert status_with_sign_in(url) == 200
    assert CliRunner().invoke(oauth, ["logout", url]).exit_code == 0
    assert all(each.client_id != "ours" for each in issuer.refresh_tokens.values())
    assert status_with_sign_in(url) == 401
    assert not any((state_folder() / "oauth").iterdir())


def test_a_sign_in_that_version_1_stored_is_used():
    sample = Path(__file__).parents[2] / "release" / "samples" / "version-1" / "oauth"
    folder = state_folder() / "oauth" / "3bcb1c2016c642ff2ec55fbe5fb80d01"
    folder.mkdir(parents=True)
    shutil.copy(sample / "sign-in.json", folder)
    with contextlib.closing(sqlite3.connect(folder / "oauth.sqlite3")) as database:
        database.executescript((sample / "oauth.sql").read_text("utf-8"))

    async def first_request():
        return await anext(SignIn(RESOURCE).async_auth_flow(httpx2.Request("POST", RESOURCE)))

    assert asyncio.run(first_request()).headers["authorization"] == "Bearer sample"
    for damaged in ('{"version": 2}', '{"version": 1}', "[]", "{", ""):
        (folder / "sign-in.json").write_text(damaged)
        with pytest.raises(ToolvetoError, match="oauth login"):
            asyncio.run(first_request())


def test_credentials_of_another_sort_are_left_alone():
    assert auth_for(RESOURCE, {"Authorization": "Bearer x"}) is None
    assert auth_for("https://kim:word@tools.example/mcp", {}) is None
    assert auth_for(RESOURCE, {"X-Region": "eu"})
