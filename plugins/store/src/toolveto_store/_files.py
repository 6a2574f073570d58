"""The store's private files: their folder, and the key that encrypts secret entries."""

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

from toolveto import ToolvetoError, UnreadableEntry

#: The default folder. It is beside a policy, and so most often inside a repository.
OWN_FOLDER = ".toolveto"

_NONCE_BYTES = 12


def make_room_for(file: Path) -> None:
    """Create a file's folder, for its owner alone. Raises OSError.

    A pull can add a link under toolveto's own folder, which would steer a write to any file.
    """
    is_own = file.parent.name == OWN_FOLDER
    if is_own and (link := next(filter(Path.is_symlink, (file.parent, file)), None)):
        raise OSError(
            f"{link} is a link, and the store does not write through one there. Remove it, or "
            'name the real file under [state], as in url = "sqlite:////data/state.db"'
        )
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if is_own:
        with contextlib.suppress(FileExistsError), (file.parent / ".gitignore").open("x") as ignore:
            ignore.write("# toolveto's state and keys.\n*\n")


class Cipher:
    """AES-256-GCM, under a key that is never in the database.

    An entry is bound to its place, so it cannot be moved to another session.
    """

    def __init__(self, key: str | None, key_file: Path) -> None:
        self._given_key = key
        self.is_given = key is not None
        self.key_file = key_file
        self._last_key = ""
        #: The inode and change time of the key file, when it was last read.
        self._read_at: tuple[int, int] | None = None

    def encrypt(self, text: str, place: str) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = AESGCM(self._secret(create=True)).encrypt(nonce, text.encode(), place.encode())
        return base64.b64encode(nonce + sealed).decode()

    def decrypt(self, text: str, place: str) -> str:
        data = base64.b64decode(text)
        try:
            nonce, sealed = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return AESGCM(self._secret()).decrypt(nonce, sealed, place.encode()).decode()
        except (InvalidTag, FileNotFoundError):
            raise UnreadableEntry(
                "an entry was encrypted under another key. Give every process the same `key` "
                f"under [state], or the same {self.key_file}"
            ) from None

    def sign(self, text: str) -> str:
        signing_key = hmac.digest(self._secret(create=True), b"sign", "sha256")
        return hmac.digest(signing_key, text.encode(), "sha256").hex()

    def _secret(self, *, create: bool = False) -> bytes:
        return hashlib.sha256((self._given_key or self._key_in_file(create)).encode()).digest()

    def _key_in_file(self, create: bool) -> str:
        """The key that the file holds now. A file that was removed gets its last key back."""
        if (create or self._last_key) and not self.key_file.exists():
            _create_key_file(self.key_file, self._last_key or secrets.token_hex(32))
        status = self.key_file.stat()
        if (version := (status.st_ino, status.st_ctime_ns)) != self._read_at:
            key = self.key_file.read_text("utf-8-sig").strip()
            if not key:
                raise ToolvetoError(f"{self.key_file} is empty. Restore it, or delete it")
            self._last_key, self._read_at = key, version
        return self._last_key


def _create_key_file(path: Path, key: str) -> None:
    """Write the file whole or not at all. The first of several processes wins."""
    make_room_for(path)
    descriptor, name = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(key)
            file.flush()
            os.fsync(descriptor)
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(name)
    finally:
        Path(name).unlink()
