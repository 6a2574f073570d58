"""A real OpenID provider and a real nginx on loopback, as .ci/sign-in-peers installs them."""

import contextlib
import datetime
import json
import os
import re
import secrets
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import RSAAlgorithm

from support import ROOT

#: The name at which nginx serves. Chromium resolves it to loopback by itself.
PUBLIC_NAME = "tools.localhost"
_PACKAGES = ROOT / ".cache/openid"


def _missing(what):
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"{what} was not found. Run .ci/sign-in-peers.")


def _program(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])
    return shutil.which(name, path=path) or _missing(name)


def new_key():
    return rsa.generate_private_key(65537, 2048)


class Provider:
    """oidc-provider, with the clients `inbox` and `public`. Any password signs an account in."""

    def __init__(self, folder, inbox_url):
        if not (_PACKAGES / "node_modules/oidc-provider").exists():
            _missing("The npm package oidc-provider")
        self._folder, self._inbox_url, self._process = folder, inbox_url, None
        # These characters are changed by the encoding that HTTP Basic needs here.
        self.secret = secrets.token_urlsafe() + "+/%:"
        self.issuer, self.accounts = "http://localhost:0", {}

    def start(self):
        """Start, or start again at the same address, with a new signing key."""
        self.close()
        self.key, self.key_id = new_key(), secrets.token_hex(4)
        jwk = RSAAlgorithm.to_jwk(self.key, as_dict=True) | {"kid": self.key_id}
        del jwk["key_ops"]
        client = {"redirect_uris": [self._inbox_url]}
        configuration = {
            "clients": [
                client | {"client_id": "inbox", "client_secret": self.secret},
                client | {"client_id": "public", "token_endpoint_auth_method": "none"},
            ],
            "jwks": {"keys": [jwk]},
            "cookies": {"keys": [secrets.token_hex()]},
            "claims": {
                "email": ["email", "email_verified"],
                "profile": ["preferred_username", "groups", "realm_access"],
            },
        }
        self._write("configuration.json", configuration)
        node = _program("node", ROOT / ".cache/node/bin")
        script, errors = Path(__file__).with_name("openid_provider.mjs"), self._folder / "node.txt"
        with errors.open("w") as stderr:
            self._process = subprocess.Popen(
                [node, script, _PACKAGES, str(urlsplit(self.issuer).port)],
                cwd=self._folder,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        said = next((line for line in self._process.stdout if line.startswith("listening")), None)
        assert said, errors.read_text()
        self.issuer = said.split()[1]
        return self

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process.stdout.close()

    def set_account(self, subject, **claims):
        self.accounts[subject] = claims
        self._write("accounts.json", self.accounts)

    @contextlib.contextmanager
    def issuing(self, id_token):
        """Have the token endpoint give this in place of its own ID token."""
        self._write("id_token.json", id_token)
        try:
            yield
        finally:
            (self._folder / "id_token.json").unlink()

    def reply_to(self, url, subject):
        """Fill in the provider's forms. Returns what it sends a browser back with."""
        with httpx2.Client(trust_env=False, timeout=30) as client:
            response = client.get(url)
            for _ in range(10):
                if response.is_redirect:
                    url = response.url.join(response.headers["location"])
                    if str(url).startswith(self._inbox_url):
                        return dict(parse_qsl(urlsplit(str(url)).fragment))
                    response = client.get(url)
                else:
                    prompt = re.search(r'name="prompt" value="(\w+)"', response.text)
                    assert prompt, response.text
                    form = {"prompt": prompt[1], "login": subject, "password": "any"}
                    response = client.post(response.url, data=form)
        raise AssertionError("The provider never sent the browser back.")

    def _write(self, name, value):
        (self._folder / name).write_text(json.dumps(value))


@contextlib.contextmanager
def nginx(folder, port, inbox_port):
    """nginx with the example's configuration, but for its addresses. Gives its access log."""
    program = _program("nginx", ROOT / ".cache/nginx/usr/sbin", "/usr/sbin")
    _write_certificate(folder)
    site = (ROOT / "examples/deploy/nginx.conf").read_text("utf-8")
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:8377": f"127.0.0.1:{inbox_port}",
        "tools.example.com": PUBLIC_NAME,
        "/etc/ssl/toolveto": str(folder),
    }.items():
        assert old in site
        site = site.replace(old, new)
    sorts = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{each}_temp_path {folder}/{each};" for each in sorts)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log {folder}/access.log; {paths}\n{site}}}"
    )
    command = [program, "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as process:
        try:
            # nginx writes this file once it listens.
            while not (folder / "nginx.pid").exists():
                assert process.poll() is None
                time.sleep(0.02)
            yield folder / "access.log"
        finally:
            process.kill()


def _write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string(f"CN={PUBLIC_NAME}")
    day, pem = datetime.timedelta(days=1), serialization.Encoding.PEM
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    (folder / "cert.pem").write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
