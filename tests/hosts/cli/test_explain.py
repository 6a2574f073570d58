import re

from support import rule, where

RULES = [
    rule("denylist", where("command", "shell", "rm"), id="no-rm"),
    rule("allowlist", where("command", "shell", "ls"), id="lists"),
    rule("ask", where("command", "shell", "rm"), id="excused", unless=where("ok", "exists", True)),
    rule("ask", id="trial", mode="shadow"),
    rule("dlp", id="emails", detect=["email"]),
    rule("denylist", id="elsewhere", scope="read"),
]
CALL = ["bash", "command=ls && rm pat@example.org", "ok=1", "--explain"]


def test_each_piece_and_each_rules_part(cli, write):
    policy = write("p.json", {"rules": RULES, "floor": [{"scope": "bash"}]})
    outcome = cli("check", "-p", policy, *CALL)
    assert outcome.status == 1
    assert "Pieces\n  command = ls\n  command = rm [REDACTED:email]\n  ok = 1\n" in outcome.out
    assert re.findall(r"^  ([\w-]+)  +(\w+(?: \w+)*)", outcome.out.split("scope")[-1], re.M) == [
        ("no-rm", "deny"),
        ("lists", "allow in part"),
        ("excused", "no match"),
        ("trial", "would ask"),
        ("emails", "no objection"),
        ("floor", "covers"),
    ]
    assert "pat@" not in outcome.out


def test_as_json(cli, write):
    policy = write("p.json", {"rules": RULES})
    [record] = cli("check", "-p", policy, *CALL, "--format", "json").records
    first = record["rules"][0]
    assert (first["rule"], first["verdict"]) == ("no-rm", "deny")
    assert [each["answer"] for each in first["findings"]] == ["no", "yes"]


def test_rules_are_shown_the_rewritten_call(cli, write):
    rules = [
        rule("rewrite", where("n", "equals", 1), set={"n": "x"}),
        rule("ask", where("n", "gt", 5)),
    ]
    policy = write("p.json", {"rules": rules})
    [record] = cli("check", "-p", policy, "t", "n=1", "--explain", "--format", "json").records
    found = [(f["piece"], f["answer"]) for each in record["rules"] for f in each["findings"]]
    assert found == [("n = 1", "yes"), ("n = x", "opaque")]
