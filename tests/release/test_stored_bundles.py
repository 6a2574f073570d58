"""A signed bundle, and the folder in which it is kept, as each version wrote them.

Never edit a sample: add one. Its private key was thrown away.
"""

import shutil
import urllib.request
from pathlib import Path

import pytest

from support import verdict
from support.bundle_server import BundleServer
from toolveto import Guard

SAMPLES = sorted(Path(__file__).parent.glob("samples/*/bundle"))
#: The URL from which each sample was kept.
URL = "http://127.0.0.1:1/org.bundle"


@pytest.fixture(params=SAMPLES, ids=lambda folder: folder.parent.name)
def sample(request):
    return request.param


def assert_holds(sample, url):
    base = {"url": url, "public_key": (sample / "public-key").read_text("utf-8")}
    with Guard.from_dict({"extends": [base]}) as guard:
        assert [verdict(guard, tool) for tool in ("wipe", "zoë", "ls")] == ["deny", "deny", "allow"]


def test_a_published_bundle_is_taken(sample):
    [file] = sample.glob("bundles/*/*.bundle")
    with BundleServer() as server:
        server.content = file.read_bytes()
        assert_holds(sample, server.url)


def test_a_kept_bundle_serves_in_an_outage(sample, home, monkeypatch):
    def refuse(*_request, **_options):
        raise ConnectionRefusedError

    monkeypatch.setattr(urllib.request.OpenerDirector, "open", refuse)
    shutil.copytree(sample / "bundles", home / ".local/state/toolveto/bundles")
    assert_holds(sample, URL)
