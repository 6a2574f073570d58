import sqlite3

import pytest

from support import in_threads
from toolveto_server._inbox.fields import fields_of

READS = ["me", "pending", "history", "audit", "recent", "requests/abc", "unknown"]


@pytest.mark.parametrize("path", READS)
@pytest.mark.parametrize("who", [None, "", "guess", "\xff"])
def test_nothing_is_read_without_a_token(site, path, who):
    assert site.send(f"/api/{path}", who=who).status == 401


def test_a_token_counts_only_in_its_header(site):
    token = site.tokens["kim"]
    assert site.send(f"/api/me?token={token}", who=None).status == 401
    assert site.send("/api/me", who=None, headers={"Cookie": f"token={token}"}).status == 401
    assert site.send("/api/me").data == {"name": "kim", "groups": ["finance"]}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "Bearer guess"}, 401),
        ({"Host": "other.example"}, 421),
        ({"Host": "localhost.other.example"}, 421),
        ({"Host": "other.example@localhost"}, 421),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_a_foreign_post_answers_nothing(site, headers, status):
    request = site.ask()
    response = site.send(f"/api/requests/{request}/answer", {"status": "approved"}, headers=headers)
    assert (response.status, site.outcome(request)[0]) == (status, "pending")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("{", 400),
        ("[]", 400),
        pytest.param("[" * 60_000, 400, id="deep"),
        (b"\xff", 400),
        ({}, 400),
        ({"status": "expired"}, 400),
        ({"status": ["approved"]}, 400),
        ({"status": "approved", "always": "no"}, 400),
        ({"status": "approved", "comment": 1}, 400),
        ({"status": "approved", "by": "lee"}, 400),
        ({"status": "answered", "comment": "yes"}, 409),
        ({"status": "approved", "comment": "x" * 70_000}, 413),
    ],
)
def test_a_bad_body_answers_nothing(site, body, status):
    request = site.ask()
    response = site.send(f"/api/requests/{request}/answer", body)
    assert (response.status, site.outcome(request)[0]) == (status, "pending")
    assert response.data["error"]


@pytest.mark.parametrize("path", ["/", "/api/me", "/missing", "/../app.py"])
def test_every_response_forbids_frames_and_foreign_code(site, path):
    response = site.send(path, who=None)
    policy = response.getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert response.getheader("Set-Cookie") is None
    assert (response.status == 200) == (path == "/")


def test_an_answer_reaches_the_call_under_the_tokens_name(site):
    request = site.ask("risky_tool", {"n": 1}, "reaches")
    assert site.answer(request, "rejected", who="lee", comment="Not today.").status == 200
    decision = site.call("risky_tool", {"n": 1}, "reaches")
    assert (decision.verdict, decision.approver) == ("deny", "lee")
    assert "Not today." in decision.reason


def test_racing_answers_have_one_winner(site):
    request = site.ask()
    statuses = in_threads(8, lambda number: site.answer(request, comment=str(number)).status)
    assert sorted(statuses) == [200] + [409] * 7
    assert site.outcome(request) == ("approved", "kim", str(statuses.index(200)))


def test_only_the_group_answers_and_revokes(site):
    request = site.ask("refund")
    assert site.send(f"/api/requests/{request}", who="lee").data["may_answer"] is False
    assert site.answer(request, who="lee").status == 403
    assert site.answer(request, "rejected", always=True).status == 200
    revoke = f"/api/requests/{request}/revoke"
    assert site.send(revoke, {}, who="lee").status == 403
    assert [site.send(revoke, {}).status for _ in range(2)] == [200, 409]


@pytest.mark.parametrize("request_id", ["abc", "%00"])
def test_an_unknown_request_is_not_found(site, request_id):
    assert site.answer(request_id).status == 404


def test_an_unchanged_list_is_not_sent_again(site):
    site.ask(args={"odd": "\ud800"})
    first = site.send("/api/pending").data
    assert first["requests"][0]["fields"] == [{"name": "odd", "text": "\ud800", "is_text": True}]
    assert "args" not in first["requests"][0]
    again = f"/api/pending?version={first['version']}"
    assert site.send(again).data["requests"] is None
    site.ask()
    assert len(site.send(again).data["requests"]) == 2


def test_fields_keep_every_value_and_tell_paths_apart():
    args = {"a.b": "1", "a": {"b": 1}, "id": 2**63 + 1, "edits": [{"x": []}, {}]}
    assert [tuple(field.values()) for field in fields_of(args)] == [
        ('"a.b"', "1", True),
        ("a.b", "1", False),
        ("id", "9223372036854775809", False),
        ("edits[0].x", "[]", False),
        ("edits[1]", "{}", False),
    ]


def test_a_broken_store_is_reported_and_work_resumes(site):
    request = site.ask()
    database = sqlite3.connect(site.folder / ".toolveto" / "state.db", isolation_level=None)
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    for (name,) in tables:
        database.execute(f"ALTER TABLE {name} RENAME TO away_{name}")
    try:
        response = site.answer(request)
    finally:
        for (name,) in tables:
            database.execute(f"ALTER TABLE away_{name} RENAME TO {name}")
        database.close()
    assert response.status == 503
    assert "no such table" in response.data["error"]
    assert site.answer(request).status == 200
