"""Signing in to the inbox at a real OpenID provider: by its API, and in Chromium behind nginx."""

import contextlib
import json
import socket
import sqlite3
import sys
import time
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
import tomli_w
from starlette.testclient import TestClient

from support import Clock, refusal
from support.sign_in_peers import PUBLIC_NAME, Provider, new_key, nginx
from toolveto import Call, Guard, ToolvetoError
from toolveto_approvals.inbox import inbox_of
from toolveto_common.hook_inbox import HookInbox
from toolveto_server._inbox.app import inbox_app
from toolveto_server._inbox.sign_in import sign_in_for

NAMES = frozenset([PUBLIC_NAME])
REFUNDS = {"kind": "ask", "scope": "refund", "approvers": ["finance"]}


def verified(name, *groups, **more):
    return {"email": f"{name}@example.org", "email_verified": True, "groups": groups, **more}


@pytest.fixture(scope="module")
def reserved():
    """Keeps a port for nginx, which the provider must know from the start."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture(scope="module")
def inbox_url(reserved):
    return f"https://{PUBLIC_NAME}:{reserved.getsockname()[1]}/inbox/"


@pytest.fixture(scope="module")
def provider(tmp_path_factory, inbox_url):
    with contextlib.closing(Provider(tmp_path_factory.mktemp("provider"), inbox_url)) as provider:
        provider.set_account("u1", **verified("kim", "staff", "finance", preferred_username="kim"))
        provider.set_account("u2", **verified("lee", "guests"))
        yield provider.start()


@pytest.fixture
def settings(provider, inbox_url, monkeypatch):
    monkeypatch.setenv("INBOX_SECRET", provider.secret)
    return {
        "issuer": provider.issuer,
        "client_id": "inbox",
        "client_secret_env": "INBOX_SECRET",
        "inbox_url": inbox_url,
        "groups": ["staff"],
    }


class Replica:
    """An inbox in this process, used as the page uses it."""

    def __init__(self, guard, provider):
        self.guard, self._provider = guard, provider
        app = inbox_app(guard, HookInbox(), list, sign_in_for(guard, NAMES).identify, NAMES)
        self.http = TestClient(app, f"https://{PUBLIC_NAME}")

    def send(self, path, token="", body=None):
        method, headers = "GET" if body is None else "POST", {"Authorization": f"Bearer {token}"}
        return self.http.request(method, f"/api/{path}", json=body, headers=headers)

    def begin(self, subject="u1"):
        """What the page would post on coming back. `asked` is what the provider was sent."""
        started = self.send("sign-in/start", body={}).json()
        self.asked = dict(parse_qsl(urlsplit(started["url"]).query))
        return self._provider.reply_to(started["url"], subject) | {"secret": started["secret"]}

    def finish(self, reply):
        return self.send("sign-in/finish", body=reply)

    def token_of(self, subject="u1"):
        finished = self.finish(self.begin(subject))
        assert finished.status_code == 200, finished.text
        return finished.json()["token"]

    def person(self, token):
        me = self.send("me", token)
        return (me.json()["name"], me.json()["groups"]) if me.is_success else me.status_code


@pytest.fixture
def replica(provider, settings, tmp_path):
    """Opens inboxes that share one store. Keywords change the settings."""
    with contextlib.ExitStack() as opened:

        def open_one(clock=time.time, rule=REFUNDS, **changes):
            openid = {key: value for key, value in (settings | changes).items() if value}
            policy = {
                "approvals": {"via": "inbox", "openid": openid},
                "state": {"url": f"sqlite:///{tmp_path}/state.db", "key": "sample" * 6},
                "rules": [rule],
            }
            return Replica(opened.enter_context(Guard.from_dict(policy, clock=clock)), provider)

        yield open_one


KIM = ("kim@example.org", ["staff", "finance"])


def assert_refused(response, why, status=403):
    assert (response.status_code, list(response.json())) == (status, ["error"])
    assert why in response.json()["error"]


def test_a_sign_in_spans_replicas_and_ends_on_all_of_them(replica, tmp_path):
    one, other = replica(), replica()
    finished = other.finish(one.begin())
    token = finished.json()["token"]
    assert "set-cookie" not in finished.headers
    assert one.person(token) == KIM
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        assert token not in "".join(database.iterdump())
    assert one.person(token[:-1]) == 401
    assert one.send("sign-out", token, {}).is_success
    assert other.person(token) == 401


def test_no_header_changes_the_redirect_address(replica, inbox_url):
    headers = {"Host": f"{PUBLIC_NAME}:1", "X-Forwarded-Host": "other.localhost"}
    started = replica().http.post("/api/sign-in/start", json={}, headers=headers).json()
    asked = dict(parse_qsl(urlsplit(started["url"]).query))
    assert (asked["redirect_uri"], asked["code_challenge_method"]) == (inbox_url, "S256")
    assert started["secret"] not in started["url"]


def test_a_reply_works_once_and_only_for_the_tab_that_asked(replica):
    inbox = replica()
    mine, theirs = inbox.begin(), inbox.begin()
    for change, why in [
        ({"state": mine["state"][::-1]}, "the state is not"),
        ({"state": "é"}, "the state is not"),
        ({"secret": theirs["secret"]}, "the state is not"),
        ({"secret": ""}, "did not begin in this tab"),
        ({"iss": "https://other.localhost"}, "another issuer"),
        ({"error": "access_denied"}, "access_denied"),
        ({"code": theirs["code"]}, "invalid_grant"),
    ]:
        assert_refused(inbox.finish(mine | change), why)
    assert_refused(inbox.finish(mine | {"code": ["a"]}), "only strings", 400)
    assert inbox.person(inbox.finish(mine).json()["token"]) == KIM
    assert_refused(inbox.finish(mine), "invalid_grant")


def test_an_expired_or_foreign_id_token_gets_nowhere(replica, provider):
    inbox, now = replica(), int(time.time())

    def finish_with(key=provider.key, algorithm="RS256", **changes):
        reply = inbox.begin()
        claims = {"iss": provider.issuer, "sub": "u1", "aud": "inbox", "iat": now, "exp": now + 600}
        claims = claims | {"nonce": inbox.asked["nonce"]} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        with provider.issuing(jwt.encode(claims, key, algorithm, {"kid": provider.key_id})):
            return inbox.finish(reply)

    assert inbox.person(finish_with().json()["token"]) == KIM
    for change, why in [
        ({"iat": now - 900, "exp": now - 300}, "has expired"),
        ({"exp": None}, "lacks one of the claims"),
        ({"iss": "https://other.localhost"}, "another issuer"),
        ({"aud": "public"}, "audience"),
        ({"aud": ["inbox", "public"], "azp": "public"}, "azp"),
        ({"nonce": "another"}, "nonce"),
        ({"nonce": None}, "nonce"),
        ({"sub": None}, "sub"),
        ({"key": new_key()}, "not signed by any of the issuer's keys"),
        ({"key": None, "algorithm": "none"}, "public-key algorithm"),
        ({"key": provider.secret, "algorithm": "HS256"}, "public-key algorithm"),
    ]:
        assert_refused(finish_with(**change), why)
    assert_refused(finish_with(sub="u2"), "did not describe the person", 503)

    # The ID token's own claims come before userinfo's.
    assert inbox.person(finish_with(groups="staff").json()["token"]) == (KIM[0], ["staff"])
    assert_refused(finish_with(email="boss@example.org"), "has not verified")

    withdrawn = provider.key
    provider.start()
    assert inbox.person(inbox.token_of()) == KIM
    assert_refused(finish_with(key=withdrawn), "not signed by any of the issuer's keys")


def test_only_a_verified_member_of_an_admitted_group_gets_in(replica, provider):
    inbox = replica()
    for claims, why in [
        (verified("max"), "is in no group"),
        (verified("max", "finance", "Staff"), "is in no group"),
        (verified("max") | {"groups": "staffing"}, "is in no group"),
        (verified("max") | {"groups": None}, "no claim 'groups'"),
        (verified("max", "staff") | {"email_verified": False}, "has not verified"),
        (verified("max", "staff") | {"email_verified": "false"}, "has not verified"),
        ({"email": "max@example.org", "groups": ["staff"]}, "has not verified"),
        ({"groups": ["staff"]}, "no text in the claim 'email'"),
    ]:
        provider.set_account("u3", **claims)
        assert_refused(inbox.finish(inbox.begin("u3")), why)
    provider.set_account("u3", **verified("max", "staff"))
    assert inbox.person(inbox.token_of("u3")) == ("max@example.org", ["staff"])


def test_a_public_client_with_nested_groups_and_subjects_for_names(replica, provider):
    provider.set_account("u4", realm_access={"my.app": {"roles": ["staff"]}})
    claims = {"groups_claim": "realm_access.my.app.roles", "name_claim": "sub"}
    inbox = replica(client_id="public", client_secret_env=None, **claims)
    assert inbox.person(inbox.token_of("u4")) == ("u4", ["staff"])


def test_a_new_address_does_not_make_another_person(replica, provider):
    inbox = replica(rule=REFUNDS | {"approvals_needed": 2})
    tokens = []
    for name in ("ann", "ann.again"):
        provider.set_account("u5", **verified(name, "staff", "finance", preferred_username=name))
        tokens.append(inbox.token_of("u5"))
    ledger, kim = inbox_of(inbox.guard).ledger, inbox.token_of("u1")

    def approvals(user, *approvers):
        inbox.guard.admit(Call("refund", session=user, user=user), wait=False)
        (request,) = (each.id for each in ledger.pending() if each.user == user)
        path, body = f"requests/{request}/answer", {"status": "approved"}
        taken = [inbox.send(path, each, body).is_success for each in approvers]
        return taken, ledger.get(request).status

    for own in ("u5", "ann", "ann@example.org", "ann.again@example.org"):
        assert approvals(own, tokens[1]) == ([False], "pending")
    assert approvals("bob", *tokens) == ([True, False], "pending")
    assert approvals("cy", tokens[1], kim) == ([True, True], "approved")


def test_a_session_ends_with_its_time_or_with_the_settings_that_admitted_it(replica):
    token, began = replica().token_of(), time.time()

    def after(hours, **changes):
        return replica(Clock(began + hours * 3600), **changes).person(token)

    assert [after(7.9), after(8.1), after(2, session_hours=1)] == [KIM, 401, 401]
    assert [after(0, groups=["finance"]), after(0, groups=["admins"])] == [KIM, 401]
    assert after(0, client_id="public") == after(0, groups_claim="roles") == 401


def test_a_fault_in_the_setup_is_explained(replica, provider, monkeypatch):
    def start(**changes):
        return replica(**changes).send("sign-in/start", body={})

    assert_refused(start(issuer=f"{provider.issuer}/"), "Set issuer to exactly that", 503)
    assert_refused(start(issuer=f"{provider.issuer}/realm"), "no OpenID metadata", 503)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert_refused(start(issuer=down), "Check that it is up", 503)
    with pytest.raises(ToolvetoError, match=r"--allow-host other\.localhost"):
        replica(inbox_url="https://other.localhost/")
    monkeypatch.setenv("INBOX_SECRET", "wrong")
    inbox = replica()
    assert_refused(inbox.finish(inbox.begin()), "Check client_id and the client secret")
    monkeypatch.delenv("INBOX_SECRET")
    with pytest.raises(ToolvetoError, match="INBOX_SECRET is not set"):
        replica()
    monkeypatch.setitem(sys.modules, "authlib", None)
    with pytest.raises(ToolvetoError, match="needs the oauth extra"):
        replica()


USUAL = {
    "issuer": "https://id.example.com",
    "client_id": "inbox",
    "client_secret_env": "NOT_SET_FOR_AGENTS",
    "inbox_url": "https://inbox.example.com/",
    "groups": ["staff"],
}


def test_an_agent_loads_the_policy_without_the_secret():
    policy = {"approvals": {"via": "inbox", "openid": USUAL}, "rules": [REFUNDS]}
    with Guard.from_dict(policy, dry_run=True) as guard:
        assert guard.check(Call("refund")).verdict == "ask"


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"issuer": "http://id.example.com"}, "issuer must be an https://"),
        ({"issuer": "http://localhost.example.com"}, "issuer must be an https://"),
        ({"inbox_url": "http://localhost:1@example.com/"}, "inbox_url must be an https://"),
        ({"inbox_url": "https://example.com/inbox"}, "must end with a slash"),
        ({"groups": []}, "groups is empty"),
        ({"name_claim": "preferred_username"}, "set for themselves"),
        ({"groups_claim": "nickname"}, "set for themselves"),
        ({"client_secret_env": "pasted-by-mistake"}, "not the secret itself"),
    ],
)
def test_unsafe_settings_are_refused(change, why):
    said = refusal(approvals={"via": "inbox", "openid": USUAL | change})
    assert why in said
    assert "pasted-by-mistake" not in said


def test_in_chromium_behind_nginx(browser, new_site, provider, settings, reserved, tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    site, inbox_url = new_site(named=False), settings["inbox_url"]
    site.start("--allow-host", PUBLIC_NAME)
    printed, request = site.url.partition("#token=")[2], site.ask("refund")
    page, problems, replies = browser.new_page(ignore_https_errors=True), [], []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
    page.on("request", lambda sent: "/finish" in sent.url and replies.append(sent.post_data))
    error, sign_in = page.locator("#sign-in-error"), page.get_by_text("Sign in with localhost")

    def at_the_provider(subject):
        sign_in.click()
        page.locator("[name=login]").fill(subject)
        page.locator("[name=password]").fill("any")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Continue").click()

    def without_response_mode(route):
        started = site.send("/api/sign-in/start", {}, who=None).data
        route.fulfill(json=started | {"url": started["url"].replace("response_mode=fragment", "")})

    reserved.close()
    with page.context, nginx(tmp_path, urlsplit(inbox_url).port, site.port) as access_log:
        # The printed token stops when the running inbox reads the new settings.
        page.goto(f"{inbox_url}#token={printed}")
        expect(page.locator("#person")).to_be_visible()
        with site.policy.open("a") as policy:
            policy.write(tomli_w.dumps({"approvals": {"openid": settings}}))
        expect(sign_in).to_be_visible()
        expect(page.get_by_label("Token")).to_be_hidden()
        assert site.send("/api/pending", who=printed).status == 401

        # Some providers reply only in the query.
        page.route("**/api/sign-in/start", without_response_mode, times=1)
        page.goto(f"{inbox_url}#history")
        at_the_provider("u2")
        expect(error).to_contain_text("lee@example.org is in no group")
        expect(page.locator("nav")).to_be_hidden()
        assert page.evaluate("sessionStorage['toolveto-token']") is None

        at_the_provider("u1")
        expect(page.locator("#person")).to_have_text("kim@example.org · staff, finance")
        expect(page).to_have_url(f"{inbox_url}#history")
        token = page.evaluate("sessionStorage['toolveto-token']")
        page.locator("nav").get_by_text("Pending").click()
        page.get_by_role("button", name="Approve", exact=True).click()
        expect(page.locator("#count")).to_have_text("0")
        assert site.outcome(request)[:2] == ("approved", "kim@example.org")
        assert page.context.cookies(inbox_url) == []

        assert site.send("/api/pending", who=token).status == 200
        page.get_by_role("button", name="Sign out").click()
        expect(sign_in).to_be_visible()
        assert site.send("/api/pending", who=token).status == 401

        # Someone else's reply, sent as a link, signs nobody in.
        page.goto(f"{inbox_url}?code=theirs&state=theirs")
        expect(error).to_contain_text("did not begin in this tab")

        logged, reply = access_log.read_text(), json.loads(replies[1])
        assert json.loads(replies[0])["code"] in logged
        assert [each for each in (token, reply["code"], reply["secret"]) if each in logged] == []
    assert problems == []
    assert "a sign-in failed: lee@example.org" in (tmp_path / "stderr.txt").read_text()
