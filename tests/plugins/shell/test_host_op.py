"""These tests only classify text. Nothing here is fetched or looked up."""

from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

import toolveto
from support import guard_of, refusal, rule, verdict, where
from toolveto import Call


def judge(value, url):
    """The verdict of a denylist, and whether an allowlist covers the URL."""
    test = where("url", "host", value)
    allowed = verdict(guard_of(rule("allowlist", test), default="deny"), url=url) == "allow"
    return verdict(guard_of(rule("denylist", test)), url=url), allowed


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("*.example.org", "https://docs.example.org/a"),
        ("*.example.org", "https://a.b.example.org"),
        ("Example.ORG.", " HTTPS://pat:p@ss@EXAMPLE.org.:8443/a b?c#d\n"),
        ("example.org", "https://ex%61mple%2Eorg/a\\b"),
        ("example.org", "https://\uff45xam\u00adple\u3002org"),
        ("example.org", "example.org/a?next=https://other.test"),
        ("example.org", "example.org:8080"),
        ("example.org", "//example.org/a"),
        ("example.org", "postgres://pat@example.org/db"),
        ("10.0.0.0/8", "jdbc:postgresql://10.0.0.1/db"),
        ("10.0.0.0/8", "git::http://10.0.0.1/x"),
        ("example.org", "git@example.org:team/repo.git"),
        ("::1", "pat@[::1]:notes"),
        ("private", "http://[2001:2::1]"),
        ("private", "http://[3fff:fff::1]"),
        ("bücher.example", "https://xn--bcher-kva.example"),
        ("xn--bcher-kva.example", "https://BÜCHER.example"),
        *(
            ("127.0.0.1", f"http://{host}/")
            for host in ("2130706433", "0x7F000001", "0177.0.0.1", "127.1", "0x7f.0.1.")
        ),
        ("127.0.0.1", "http://[::ffff:7f00:1]:80"),
        ("::ffff:10.0.0.0/104", "http://10.1.2.3"),
        ("10.0.0.0/8", "10.1.2.3:80"),
        ("fe80::/10", "http://[FE80::1%25eth0]/"),
        ("::1", "http://[0:0:0:0:0:0:0:1]"),
        ("[::1]", "::1"),
        *(
            ("private", f"http://{host}/")
            for host in (
                *("localhost", "a.localhost", "printer.local", "db.internal", "intranet", "0"),
                *("10.0.0.1", "172.31.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"),
                *("[::]", "[::1]", "[fd00::1]", "[::ffff:10.0.0.1]", "\u2460\u2461\u2466.1"),
            )
        ),
    ],
)
def test_every_spelling_of_a_host_matches(value, url):
    assert judge(value, url) == ("deny", True)


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("*.example.org", "https://docs.example.org.test/a"),
        ("*.example.org", "https://example.org"),
        ("*.example.org", "https://badexample.org"),
        ("example.org", "https://docs.example.org"),
        ("example.org", "https://example.org@other.test/example.org"),
        ("example.org", "https://other.test#@example.org"),
        ("10.0.0.0/8", "http://10.0.0.1.example.org"),
        ("0.0.0.0/0", "http://[2001:db8::1]"),
        ("private", "http://172.32.0.1"),
        ("private", "https://localhost.example.org"),
        ("private", "file:///etc/hosts"),
        ("private", "data:text/plain,a"),
        ("private", None),
        ("private", "data:http://10.0.0.1"),
        ("private", "jdbc:sqlite:notes.db"),
        ("private", "git@example.org:localhost"),
    ],
)
def test_another_host_does_not(value, url):
    assert judge(value, url) == ("allow", False)


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("example.org", "https://example.org\\@other.test"),
        ("other.test", "https://example.org\\@other.test"),
        ("example.org", "https://exam\tple.org"),
        ("example.org", "https://example.org\n.other.test"),
        ("example.org", "https://example.org @other.test"),
        ("example.org", "https:example.org"),
        ("example.org", "https:/example.org"),
        ("example.org", "https:///example.org"),
        ("example.org", "https:\\\\example.org"),
        ("example.org", "pat:secret@example.org/a"),
        ("example.org", "view-source:https://example.org"),
        ("example.org", "file://example.org/etc/hosts"),
        ("example.org", "javascript://example.org/%0aalert(1)"),
        ("example.org", "jdbc:mysql:loadbalance://example.org/db"),
        ("example.org", "hg::https://example.org/a"),
        ("example.org", "git::example.org/a"),
        ("example.org", "git::git@example.org:a"),
        ("example.org", "git@example.org:a@other.test"),
        ("other.test", "git@example.org:a@other.test"),
        ("other.test", "other.test#@example.org:a"),
        ("example.org", "example.org:a@other.test"),
        ("fass.example", "https://faß.example"),
        ("faß.example", "https://faß.example"),
        ("private", "http://[64:ff9b::10.0.0.1]"),
        ("private", "http://[2002:a00:1::]"),
        ("10.0.0.0/8", "http://[::10.0.0.1]"),
    ],
)
def test_a_disputed_host_is_restricted_but_not_permitted(value, url):
    assert judge(value, url) == ("deny", False)


@pytest.mark.parametrize(
    "url",
    [
        *(
            "",
            "/a/path",
            "https://",
            "http://[::1",
            "http://1.2.3.256",
            "http://08.1",
            "http://a..b",
        ),
        *("http://4294967297", "http://a%2fb", "http://%ff", "http://a:b", "http://\ud800"),
        *("http://{a,b}.test", 7, {"host": "a"}),
    ],
    ids=lambda url: ascii(url)[:30],
)
def test_an_unreadable_host_is_opaque(url):
    assert judge("example.org", url) == ("ask", False)


@pytest.mark.parametrize(
    "value",
    ["", "*", "https://example.org", "example.org:80", "a.*.org", "*.10.0.0.1", "10.0.0.0/33"],
)
def test_a_bad_value_is_refused(value):
    assert "is not a host" in refusal(rule("denylist", where("url", "host", value)))


def test_a_block_with_host_bits_is_refused():
    assert "'10.0.0.0/8'?" in refusal(rule("denylist", where("url", "host", "10.1.0.0/8")))


def test_the_value_may_come_from_the_call():
    test = {"param_path": "url", "op": "host", "value_from": "context.site"}
    guard = guard_of(rule("allowlist", test), default="deny")
    calls = [Call("get", {"url": "https://a.test"}, context={"site": s}) for s in ("a.test", "b")]
    assert [guard.check(call).verdict for call in calls] == ["allow", "deny"]


VALUES = ["a.test", "*.test", "private", "10.0.0.0/8", "::1"]
URLS = st.lists(
    st.sampled_from(["a.test", "b.test", "10.1", "[::1]", "80", "é", "%2e", *"/\\@:#?.\t "]),
    max_size=6,
).map(lambda parts: "http://" + "".join(parts))


@given(URLS)
def test_the_shortlist_leaves_out_only_what_does_not_match(url):
    host = toolveto.catalog.ops.load("host")
    ops = [host((value,)) for value in VALUES]
    listed = host.shortlist(ops)(url)
    possible = {at for at, op in enumerate(ops) if op.matches(url, Call("get"), False) is not False}
    assert listed is None or set(listed) == possible


@given(URLS)
def test_the_host_that_python_would_use_is_always_among_the_readings(url):
    try:
        name = urlsplit(url).hostname
    except ValueError:
        name = None
    denied, allowed = judge("a.test", url)
    assert denied != "allow" or name != "a.test"
    assert not allowed or name.strip().replace("%2e", ".").rstrip(".") == "a.test"
