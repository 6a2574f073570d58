"""A policy that extends a bundle: what it takes, what it refuses, and what it falls back on."""

import base64
import datetime
import functools
import http.server
import ipaddress
import os
import ssl
import subprocess
import sys
import threading
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from support import in_threads, verdict
from support.bundle_server import BundleServer
from toolveto import Call, Guard, Policy, PolicyError
from toolveto_bundles import _feed, _kept, _source, new_private_key, public_key_of
from toolveto_bundles._format import MAX_BYTES

BROKEN = '[[rules]]\nkind = "no-such-kind"\nscope = "*"\n'


def release(tool):
    return f'revision = "{tool}"\n[[rules]]\nkind = "denylist"\nscope = "{tool}"\n'


def revision(guard):
    return guard.status.layers[0].revision


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def restart():
    """Forget what only this process knows."""
    _source._feeds.clear()
    _kept._in_memory.clear()


@pytest.fixture
def server():
    with BundleServer() as server:
        server.publish(release("one"))
        yield server


@pytest.fixture
def follow(server):
    """Open a guard on the server's bundle, with these settings beside the url."""
    guards = []

    def follow(*, watch=False, above=(), **settings):
        base = {"url": server.url, "public_key": server.public_key, "wait_seconds": 60}
        base |= {"poll_seconds": 0.02, **settings}
        guards.append(Guard.from_dict({"extends": [base], **dict(above)}, watch=watch))
        return guards[-1]

    yield follow
    for guard in guards:
        guard.close()


@pytest.fixture
def refusal(follow):
    def refusal(**settings):
        with pytest.raises(PolicyError) as caught:
            follow(**settings)
        return str(caught.value)

    return refusal


@pytest.fixture
def kept_files(home):
    return lambda: list(home.glob(".local/state/toolveto/bundles/*/*.bundle"))


def test_a_bundles_rules_hold_and_are_cited_by_its_url(server, follow):
    server.publish('include = ["../parts/a.toml"]', others={"../parts/a.toml": release("wipe")})
    guard = follow()
    assert (verdict(guard, "wipe"), verdict(guard, "read")) == ("deny", "allow")
    assert guard.check(Call("wipe")).source == f"{server.url}#../parts/a.toml:2"
    assert not guard.status.fault


def test_a_bundle_reads_no_file_from_the_disk(server, refusal, tmp_path):
    (tmp_path / "local.toml").write_text(release("x"))
    server.publish(f"include = ['{tmp_path / 'local.toml'}']")
    assert "is not in the bundle" in refusal()


def test_a_bundle_that_extends_itself_is_a_cycle(server, refusal):
    server.publish(f'extends = [{{ url = "{server.url}", public_key = "{server.public_key}" }}]')
    assert "cycle" in refusal()


def signed_body(server, body):
    signature = load_pem_private_key(server.key.encode(), None).sign(b"toolveto-bundle " + body)
    return b"toolveto-bundle %s %s" % (base64.b64encode(signature), body)


BAD = {
    "empty": (lambda s: b"", "not a signed bundle"),
    "a plain policy": (lambda s: release("two").encode(), "not a signed bundle"),
    "altered": (lambda s: s.publish(release("two")).replace(b"two", b"owt"), "signature"),
    "a raised serial": (lambda s: s.content.replace(b'"serial": 5', b'"serial": 9'), "signature"),
    "cut short": (lambda s: s.publish(release("two"))[:-9], "signature"),
    "another key": (lambda s: s.publish(release("two"), key=new_private_key()), "another key"),
    "oversized": (lambda s: s.content + b" " * MAX_BYTES, "larger than the limit of 8 MiB"),
    "a later format": (lambda s: signed_body(s, b'{"version": 2}'), "Upgrade toolveto"),
    "signed nonsense": (lambda s: signed_body(s, b'{"version": 1, "files": 3}'), "not in format"),
    "broken": (lambda s: s.publish(BROKEN), "no-such-kind"),
}
OUT_OF_ORDER = {
    "older": (lambda s: s.publish(release("two"), serial=4), "serial 4 is older than 5"),
    "a twin": (lambda s: s.publish(release("two"), serial=5), "other content"),
    "staging's": (lambda s: s.publish(release("two"), name="staging"), "'staging', not 'org'"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_bundle_is_refused_with_its_place_and_cause(case, server, refusal, kept_files):
    spoil, cause = BAD[case]
    server.publish(release("one"), serial=5)
    server.content = spoil(server)
    message = refusal()
    assert server.url in message
    assert cause in message
    assert not kept_files()


@pytest.mark.parametrize("case", BAD | OUT_OF_ORDER)
def test_the_last_good_bundle_outlasts_a_bad_one_and_a_restart(case, server, follow):
    spoil, cause = (BAD | OUT_OF_ORDER)[case]
    server.publish(release("one"), serial=5)
    running = follow()
    server.content = spoil(server)
    assert not running.reload()
    restart()
    for guard in (running, follow()):
        assert (verdict(guard, "one"), verdict(guard, "two")) == ("deny", "allow")
        assert cause in guard.status.fault
    server.publish(release("three"), serial=6)
    assert running.reload()
    assert (revision(running), running.status.fault) == ("three", "")


def test_a_release_that_breaks_the_file_above_it_is_not_good(server, follow):
    above = {"rules": [{"kind": "denylist", "scope": {"ref": "risky"}}]}
    server.publish('revision = "one"\nrules = []\n[values]\nrisky = "wipe"')
    running = follow(above=above)
    server.publish('revision = "two"\nrules = []\n[values]\nrenamed = "wipe"')
    assert not running.reload()
    restart()
    for guard in (running, follow(above=above)):
        assert (revision(guard), verdict(guard, "wipe")) == ("one", "deny")
        assert "no value is named 'risky'" in guard.status.fault


def test_a_mistake_above_a_bundle_is_reported_as_it_is(follow, refusal):
    follow()
    message = refusal(above={"disable": ["nothing"]}, watch=True)
    assert "'nothing'" in message
    assert "bundle" not in message


def test_a_name_beside_the_url_holds_from_the_start_and_allows_a_change(server, follow, refusal):
    assert "'org', not 'production'" in refusal(name="production")
    follow()
    server.publish(release("two"), name="production", serial=1)
    assert revision(follow(name="production")) == "two"
    restart()
    server.stop()
    assert revision(follow(name="production")) == "two"


def test_keys_rotate_and_a_key_that_is_struck_off_takes_its_serial_along(server, follow, refusal):
    new = new_private_key()
    both = [server.public_key, public_key_of(new)]
    old_release = server.content
    guard = follow(public_key=both)
    server.publish(release("two"), key=new)
    assert guard.reload()
    server.content = old_release
    assert not guard.reload()
    server.publish(release("forged"), serial=2**53)
    assert guard.reload()
    restart()
    assert revision(follow(public_key=both[1])) == "two"
    server.publish(release("three"), key=new, serial=3)
    assert revision(follow(public_key=both[1])) == "three"


def test_a_kept_bundle_is_verified_again(server, follow, refusal, kept_files):
    follow()
    [file] = kept_files()
    file.write_bytes(file.read_bytes().replace(b"one", b"two"))
    restart()
    server.stop()
    assert "no good bundle is kept" in refusal()
    server.start()
    follow()
    assert file.read_bytes() == server.content


def test_a_process_that_lags_never_undoes_a_newer_release(server, tmp_path):
    kept = _kept.Kept(tmp_path, (server.public_key,), None)
    releases = [_kept.verified(server.publish(release("x")), kept.public_keys) for _ in range(8)]
    in_threads(8, lambda number: kept.keep(releases[-1 - number]))
    restart()
    assert kept.newest_first() == releases[-1:]


def test_a_release_that_loads_only_elsewhere_leaves_this_process_its_own(server, follow):
    guard = follow()
    server.publish('[[rules]]\nkind = "denylist"\nscope = { env = "ONLY_THERE" }')
    table = {"url": server.url, "public_key": server.public_key}
    script = f"import toolveto; toolveto.Policy.from_dict({{'extends': [{table}]}})"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"ONLY_THERE": "x"}, check=True)
    assert not guard.reload()
    assert "ONLY_THERE" in guard.status.fault


@pytest.mark.parametrize("has_home", [True, False])
def test_with_no_state_folder_memory_serves(has_home, server, follow, home, monkeypatch, caplog):
    (home / ".local").write_text("A file is in the folder's way.")
    if not has_home:
        monkeypatch.delenv("HOME")
        monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", {}.__getitem__)
    guard = follow()
    assert (revision(guard), guard.status.fault) == ("one", "")
    server.publish(release("zero"), serial=0)
    assert not guard.reload()
    assert caplog.text.count("cannot be written") == 1


def test_the_pack_protects_the_kept_bundle_wherever_it_is(follow, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    guard = follow(above={"include": ["toolveto:coding-agent"]})
    [file] = tmp_path.glob("toolveto/bundles/*/*.bundle")
    assert verdict(guard, "write", path=str(file), content="") == "deny"
    assert verdict(guard, "write", path=str(tmp_path / "notes"), content="") == "allow"


def test_a_bundles_own_store_keeps_its_counts_across_releases(server, follow):
    quota = '[[rules]]\nid = "q"\nkind = "quota"\nscope = "pay"\nmax = 1\nper = "global"\n'
    server.publish(quota)
    assert follow().admit(Call("pay")).verdict == "allow"
    server.publish('include = ["../q.toml"]', others={"../q.toml": quota})
    restart()
    assert follow().admit(Call("pay")).rule == "q"


# Polling


def test_polls_use_the_etag_and_cause_no_reload(server, follow):
    guard = follow(watch=True)
    policies = guard.policies
    until(lambda: len(server.statuses) > 3)
    assert server.statuses[:4] == [200, 304, 304, 304]
    assert guard.policies is policies
    server.publish(release("two"))
    until(lambda: revision(guard) == "two")


def test_two_bundles_whose_urls_differ_only_in_the_query_are_both_polled(server):
    base = {"public_key": server.public_key, "poll_seconds": 0.02}
    bases = [{"url": f"{server.url}?{query}", **base} for query in "ab"]
    with Guard.from_dict({"extends": bases}, watch=True) as guard:
        server.content = b""
        until(lambda: guard.status.fault.count("not a signed bundle") == 2)


def test_a_release_arrives_although_its_etag_is_the_last_ones(server, follow, monkeypatch):
    monkeypatch.setattr(_feed, "_POLLS_PER_FULL_FETCH", 3)
    server.etag = lambda content: f'"{len(content)}"'
    guard = follow(watch=True)
    server.publish(release("two"))
    until(lambda: revision(guard) == "two")


def test_pythons_own_file_server_will_do(server, follow, tmp_path):
    (file := tmp_path / "org.bundle").write_bytes(server.content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as plain:
        threading.Thread(target=plain.serve_forever, args=(0.01,), daemon=True).start()
        guard = follow(watch=True, url=f"http://127.0.0.1:{plain.server_port}/org.bundle")
        file.write_bytes(server.publish(release("two")).replace(b"\n", b"\r\n"))
        until(lambda: revision(guard) == "two")
        plain.shutdown()


def test_with_nothing_good_a_watching_guard_denies_until_a_bundle_comes(server, follow):
    server.stop()
    guard = follow(watch=True)
    decision = guard.check(Call("read"))
    assert decision.verdict == "deny"
    assert "cannot be fetched" in guard.status.fault
    server.start()
    until(lambda: verdict(guard, "read") == "allow")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_that_is_forked_during_a_fetch_follows_too(server, follow):
    guard = follow(watch=True, timeout_seconds=600)
    is_held, may_go = threading.Event(), threading.Event()
    server.answer = lambda _request: (is_held.set(), may_go.wait(60))
    assert is_held.wait(60)
    if not (child := os.fork()):
        try:
            until(lambda: revision(guard) == "two")
            os._exit(0)
        finally:
            os._exit(1)
    server.answer = None
    server.publish(release("two"))
    assert os.waitpid(child, 0)[1] == 0
    may_go.set()


# Servers that misbehave


def endless(start, piece, pause, ended):
    """An answer that never ends by itself."""

    def answer(request):
        try:
            request.wfile.write(start)
            while True:
                request.wfile.write(piece)
                time.sleep(pause)
        finally:
            ended.set()

    return answer


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nSlow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_a_server_that_drips_is_cut_off(start, server, refusal):
    server.answer = endless(start, b"x", 0.02, ended := threading.Event())
    assert "did not deliver the bundle in 0.3 s" in refusal(timeout_seconds=0.3)
    assert ended.wait(60)


def test_a_start_does_not_wait_for_a_slow_server_and_takes_its_answer_later(server, follow):
    follow()
    restart()
    may_go, content = threading.Event(), server.publish(release("two"))

    def answer_late(request):
        may_go.wait(60)
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + content)

    server.answer = answer_late
    guard = follow(watch=True, wait_seconds=0.05, timeout_seconds=600, poll_seconds=600)
    assert revision(guard) == "one"
    assert "did not deliver" in guard.status.fault
    may_go.set()
    until(lambda: (revision(guard), guard.status.fault) == ("two", ""))


@pytest.mark.parametrize(
    ("head", "piece", "pause"),
    [(b"Content-Length: 99999999999\r\n", b"x", 0.02), (b"", b"x" * 65536, 0)],
    ids=["announced", "unannounced"],
)
def test_an_endless_bundle_is_refused_for_its_size(head, piece, pause, server, refusal):
    server.answer = endless(b"HTTP/1.0 200 OK\r\n%s\r\n" % head, piece, pause, threading.Event())
    assert "larger than the limit" in refusal(timeout_seconds=60)


def redirect_to(url):
    head = f"HTTP/1.0 302 Found\r\nLocation: {url}\r\n\r\n".encode()
    return endless(head, b"x", 0.02, threading.Event())


def test_credentials_go_to_the_server_but_not_where_it_redirects(server, follow):
    with BundleServer() as front:
        front.answer = redirect_to(server.url)
        url = front.url.replace("//", "//kim:p%40ss@")
        assert revision(follow(url=url, headers={"Private-Token": "t0ken"})) == "one"
    [first], [second] = front.requests, server.requests
    assert base64.b64decode(first["Authorization"].removeprefix("Basic ")) == b"kim:p@ss"
    assert first["Private-Token"] == "t0ken"
    assert (second["Authorization"], second["Private-Token"]) == (None, None)


def test_a_redirect_to_a_file_is_not_followed(server, refusal, tmp_path):
    (tmp_path / "org.bundle").write_bytes(server.content)
    server.answer = redirect_to((tmp_path / "org.bundle").as_uri())
    assert "answered 302" in refusal()


@pytest.mark.parametrize(
    ("login", "query", "headers", "cause"),
    [
        ("kim:hunter2@", "?sig=hunter2", {}, "answered 403. Check its credentials"),
        ("kim:hunter2/x@", "", {}, "url is not valid"),
        ("kim:hunter2#x@", "", {}, "url is not valid"),
        ("", "?sig=hunter2 x", {}, "url is not valid"),
        ("", "", {"Token": "hunter2\nx"}, "a header has a character"),
    ],
)
def test_no_error_shows_a_credential(login, query, headers, cause, server, refusal):
    server.answer = lambda request: request.send_error(403, "hunter2")
    message = refusal(url=server.url.replace("//", f"//{login}") + query, headers=headers)
    assert cause in message
    assert "hunter2" not in message


def test_a_private_key_in_the_public_ones_place_is_not_shown(server, refusal):
    message = refusal(public_key=server.key)
    assert "never the private key" in message
    assert server.key.splitlines()[1][-20:] not in message


@pytest.mark.parametrize("settings", [{}, {"public_key": []}])
def test_a_url_needs_a_key(settings, server):
    with pytest.raises(PolicyError, match="public_key"):
        Policy.from_dict({"extends": [{"url": server.url, **settings}]})
    assert not server.requests


def test_https_checks_the_certificate(follow, refusal, tmp_path, monkeypatch):
    key = load_pem_private_key((pem := new_private_key().encode()), None)
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.datetime.now(datetime.UTC)
    day, address = datetime.timedelta(days=1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([address]), critical=False)
    (file := tmp_path / "tls.pem").write_bytes(
        pem + draft.sign(key, None).public_bytes(Encoding.PEM)
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    with BundleServer(tls=tls) as secure:
        secure.publish(release("one"))
        assert "certificate" in refusal(url=secure.url, public_key=secure.public_key)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        assert revision(follow(url=secure.url, public_key=secure.public_key)) == "one"
