"""Encrypting secret entries, under a key that is never in the database."""

import base64
import contextlib
import hashlib
import hmac
import os
import secrets
import tempfile
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from toolveto import ToolvetoError
from toolveto_store._folder import create_private_folder

_NONCE_BYTES = 12


class Cipher:
    """AES-256-GCM. An entry is bound to its place, so it cannot be moved to another session."""

    def __init__(self, key: str | None, key_file: Path) -> None:
        self._key = key
        self._key_file = key_file
        self._loaded: bytes | None = None

    def encrypt(self, text: str, place: str) -> str:
        self._make_key()
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = AESGCM(self._secret).encrypt(nonce, text.encode(), place.encode())
        return base64.b64encode(nonce + sealed).decode()

    def decrypt(self, text: str, place: str) -> str:
        data = base64.b64decode(text)
        try:
            nonce, sealed = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return AESGCM(self._secret).decrypt(nonce, sealed, place.encode()).decode()
        except (InvalidTag, FileNotFoundError):
            raise ToolvetoError(
                "an entry was encrypted under another key. Give every process the same `key` "
                f"under [state], or the same {self._key_file}"
            ) from None

    def sign(self, text: str) -> str:
        self._make_key()
        signing_key = hmac.digest(self._secret, b"sign", "sha256")
        return hmac.digest(signing_key, text.encode(), "sha256").hex()

    def _make_key(self) -> None:
        if self._key is None and not self._key_file.exists():
            _create(self._key_file)

    @property
    def _secret(self) -> bytes:
        # Not a cached_property, whose lock in Python 3.11 a fork could leave held.
        if self._loaded is None:
            key = self._key or self._key_file.read_text("utf-8-sig").strip()
            if not key:
                raise ToolvetoError(f"{self._key_file} is empty. Restore it, or delete it")
            self._loaded = hashlib.sha256(key.encode()).digest()
        return self._loaded


def _create(path: Path) -> None:
    """Whole or not at all, and the first of several processes wins."""
    create_private_folder(path.parent)
    descriptor, name = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(secrets.token_hex(32))
            file.flush()
            os.fsync(descriptor)
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(name)
    finally:
        Path(name).unlink()
