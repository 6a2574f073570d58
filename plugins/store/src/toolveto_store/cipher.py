"""Encrypting secret entries, under a key that is never in the database."""

import base64
import contextlib
import hashlib
import os
import secrets
import tempfile
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from toolveto import ToolvetoError
from toolveto_store.folder import create_private_folder

_NONCE_BYTES = 12


class Cipher:
    """AES-256-GCM. An entry is bound to its place, so it cannot be moved to another session."""

    def __init__(self, key: str | None, key_file: Path) -> None:
        self._key = key
        self._key_file = key_file
        self._loaded: AESGCM | None = None

    def encrypt(self, text: str, place: str) -> str:
        if self._key is None and not self._key_file.exists():
            _create(self._key_file)
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = self._aes.encrypt(nonce, text.encode(), place.encode())
        return base64.b64encode(nonce + sealed).decode()

    def decrypt(self, text: str, place: str) -> str:
        data = base64.b64decode(text)
        try:
            return self._aes.decrypt(
                data[:_NONCE_BYTES], data[_NONCE_BYTES:], place.encode()
            ).decode()
        except (InvalidTag, FileNotFoundError):
            raise ToolvetoError(
                "an entry was encrypted under another key. Give every process the same `key` "
                f"under [state], or the same {self._key_file}"
            ) from None

    @property
    def _aes(self) -> AESGCM:
        # Not a cached_property, whose lock in Python 3.11 a fork could leave held.
        if self._loaded is None:
            key = self._key or self._key_file.read_text("utf-8-sig").strip()
            if not key:
                raise ToolvetoError(f"{self._key_file} is empty. Restore it, or delete it")
            self._loaded = AESGCM(hashlib.sha256(key.encode()).digest())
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
