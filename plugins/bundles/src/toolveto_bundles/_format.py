"""The bundle's file format, and the Ed25519 keys that sign it.

A bundle is one line, `toolveto-bundle SIGNATURE JSON`, so that no change of line ends harms it.
`cryptography` is imported where it is used, since listing the plugins must not load it.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
from attrs.validators import deep_mapping, instance_of

from toolveto import PolicyText

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

FORMAT_VERSION = 1
MAX_BYTES = 8 * 1024 * 1024
TOO_LARGE = "the bundle is larger than the limit of 8 MiB. Shorten the policy, or check the url."

#: It starts the file, and is signed too, so a signature made for another purpose is never valid.
_MARK = b"toolveto-bundle "
_SIGNATURE = re.compile(rb"[A-Za-z0-9+/]{86}== ")
#: An Ed25519 public key as `openssl pkey -pubout` writes it, whose first 12 bytes never vary.
_PUBLIC_KEY = re.compile(r"MCowBQYDK2VwAyEA[A-Za-z0-9+/]{43}=")
_PEM_FRAME = re.compile(r"-----(?:BEGIN|END) PUBLIC KEY-----|\s")
_TEXT = instance_of(str)


@attrs.frozen(kw_only=True)
class Bundle:
    """One release of a policy, with the text of every file that it includes or extends."""

    #: Which policy this is. A process that follows one name takes no other in its place.
    name: str = attrs.field(validator=_TEXT)
    #: It grows with each release.
    serial: int = attrs.field(validator=instance_of(int))
    #: The name of the policy's first file.
    entry: str = attrs.field(validator=_TEXT)
    #: Each file's text, by its path from the first file's folder.
    files: Mapping[str, str] = attrs.field(repr=False, validator=deep_mapping(_TEXT, _TEXT))

    def sign(self, private_key: str) -> bytes:
        """The file to publish. Raises ValueError."""
        body = json.dumps({"version": FORMAT_VERSION, **attrs.asdict(self)}).encode()
        signature = base64.b64encode(_private(private_key).sign(_MARK + body))
        content = b"%s%s %s\n" % (_MARK, signature, body)
        if len(content) > MAX_BYTES:
            raise ValueError(TOO_LARGE)
        return content

    @staticmethod
    def verify(content: bytes, public_keys: Iterable[str]) -> Bundle:
        """The bundle in a file that one of the keys signed. Raises ValueError."""
        return verified(content, map(checked_public_key, public_keys)).bundle

    def read(self, folder: Path, path: Path) -> PolicyText:
        """A file's text, as if the bundle were unpacked with its first file in `folder`."""
        real_path = Path(os.path.normpath(path))
        for name, text in self.files.items():
            if Path(os.path.normpath(folder / name)) == real_path:
                return PolicyText(text, real_path)
        raise ValueError("is not in the bundle. Name it by a path from the file that needs it.")


@attrs.frozen
class Signed:
    """A bundle whose signature has been checked."""

    bundle: Bundle
    public_key: str
    content: bytes = attrs.field(repr=False, eq=False)


def verified(content: bytes, public_keys: Iterable[str]) -> Signed:
    """Check a file's signature, and only then parse it. Raises ValueError."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    found = content.startswith(_MARK) and _SIGNATURE.match(content, len(_MARK))
    if not found:
        raise ValueError(
            "what is there is not a signed bundle. "
            "Publish the file that `toolveto bundle` writes, or check the url."
        )
    signature, body = base64.b64decode(found[0]), content[found.end() :].rstrip()
    for key in public_keys:
        try:
            Ed25519PublicKey.from_public_bytes(base64.b64decode(key)[-32:]).verify(
                signature, _MARK + body
            )
        except InvalidSignature:
            continue
        return Signed(_parse(body), key, content)
    raise ValueError(
        "the bundle's signature does not match: it is damaged, or another key signed it. "
        "Publish it again, or correct public_key."
    )


def _parse(body: bytes) -> Bundle:
    try:
        fields = dict(json.loads(body))
        if fields.pop("version", None) == FORMAT_VERSION:
            return Bundle(**fields)
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise ValueError(
        f"the bundle is signed, but is not in format {FORMAT_VERSION}. "
        "Upgrade toolveto here, or build the bundle with this version."
    )


def checked_public_key(text: str) -> str:
    """A public key as one line. Raises ValueError, which never quotes what may be a private one."""
    key = _PEM_FRAME.sub("", text)
    if not _PUBLIC_KEY.fullmatch(key):
        raise ValueError(
            "public_key is not an Ed25519 public key. Give the line that `toolveto bundle` "
            "prints, which starts with MCow, and never the private key."
        )
    return key


def new_private_key() -> str:
    """A new private key, in the PEM form that `openssl genpkey -algorithm ed25519` writes."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return Ed25519PrivateKey.generate().private_bytes(*form, serialization.NoEncryption()).decode()


def public_key_of(private_key: str) -> str:
    """The text for `public_key` that goes with a private key. Raises ValueError."""
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = _private(private_key).public_key()
    return base64.b64encode(
        key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    ).decode()


def _private(text: str) -> Ed25519PrivateKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    # The key's one line of base64 is enough, since some CI systems hide only single lines.
    body = re.sub(r"-----(?:BEGIN|END) PRIVATE KEY-----|\s", "", text)
    try:
        key = load_der_private_key(base64.b64decode(body, validate=True), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise ValueError(
            "is not an Ed25519 private key in PEM form, without a password. Make one with "
            "`toolveto bundle --new-key FILE`, or `openssl genpkey -algorithm ed25519`."
        )
    return key
