"""The `sandbox` kind: what loads, and its verdict on a connection."""

import pytest

from support import guard_of, refusal, verdict
from toolveto import Call


def sandbox(**keys):
    return {"kind": "sandbox", **keys}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"network": ["https://pypi.org"]}, "is a URL"),
        ({"network": ["pypi.org/simple"]}, "is not a host"),
        ({"network": ["*"]}, "is not a host"),
        ({"network": [""]}, "is not a host"),
        ({"network": ["pypi.org:0"]}, "no valid port"),
        ({"network": ["pypi.org:"]}, "no valid port"),
        ({"network": ["[::1]:70000"]}, "no valid port"),
        ({"other_hosts": "deny"}, "does nothing without network"),
        ({"host_ports": [80]}, "from 1024 to 65535"),
        ({"published_ports": ["3000"]}, "a whole number"),
        ({"host_ports": [3000], "published_ports": [3000]}, "both into the sandbox and out"),
        ({"writable": [" "]}, "writable has an entry that is blank"),
        ({"scope": "bash"}, "selects no calls"),
        ({"unless": {"param_path": "url", "op": "exists"}}, "selects no calls"),
    ],
)
def test_a_mistake_is_refused_at_load(keys, message):
    assert message in refusal(sandbox(**keys))


@pytest.mark.parametrize(
    ("entry", "allowed", "other"),
    [
        ("pypi.org", "https://PyPI.org.", "https://pypi.org:22"),
        ("pypi.org", "http://pypi.org", "https://files.pypi.org"),
        ("*.example.org:8443", "https://a.example.org:8443", "https://a.example.org"),
        ("example.org:*", "https://example.org:22", "https://example.com:22"),
        ("10.0.0.0/8:5432", "https://10.1.2.3:5432", "https://11.1.2.3:5432"),
        ("[::1]:8080", "http://[::1]:8080", "http://[::1]"),
        ("2001:db8::/32", "https://[2001:db8::5]", "https://[2001:db9::5]"),
        ("bücher.example", "https://xn--bcher-kva.example", "https://bucher.example"),
    ],
)
def test_a_listed_host_is_allowed_even_under_a_default_of_deny(entry, allowed, other):
    guard = guard_of(sandbox(network=[entry]), default="deny")
    assert verdict(guard, "sandbox_connect", url=allowed) == "allow"
    assert verdict(guard, "sandbox_connect", url=other) == "ask"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"network": []}, "deny"),
        ({"network": [], "other_hosts": "ask"}, "ask"),
        ({"network": ["pypi.org"], "other_hosts": "deny"}, "deny"),
        ({"writable": ["out"]}, "allow"),
    ],
)
def test_any_other_host(keys, expected):
    guard = guard_of(sandbox(**keys))
    assert verdict(guard, "sandbox_connect", url="https://a.example") == expected


@pytest.mark.parametrize(
    ("name", "address", "expected"),
    [
        ("a.example", "8.8.8.8", "allow"),
        ("a.example", "10.0.0.1", "allow"),
        ("a.example", "10.0.0.2", "deny"),
        ("a.example", "[fe80::1]", "deny"),
        ("a.example", "[64:ff9b::a00:2]", "deny"),
        ("wiki.internal", "10.0.0.2", "allow"),
    ],
)
def test_a_public_name_leads_to_a_private_address_only_if_that_is_listed(name, address, expected):
    guard = guard_of(sandbox(network=[name, "10.0.0.1"]))
    assert verdict(guard, "sandbox_connect", url=f"https://{address}", name=name) == expected


@pytest.mark.parametrize("default", ["allow", "deny"])
def test_no_other_tool_is_concerned(default):
    guard = guard_of(sandbox(network=["pypi.org"]), default=default)
    for url in ("https://pypi.org", "https://a.example"):
        assert guard.explain(Call("webfetch", {"url": url})) == []
        namesake = Call("server:sandbox_connect", {"url": url}, aliases=["sandbox_connect"])
        assert guard.check(namesake).verdict == default
    assert guard.advertisable("bash") == (default == "allow")
