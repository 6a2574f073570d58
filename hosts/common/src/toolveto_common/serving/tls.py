"""The certificate and key that `--cert` and `--key` name."""

import ssl
from pathlib import Path
from typing import NoReturn

from toolveto_common.errors import InputError

_MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")


def server_context(cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """The context for TLS 1.2 and later, or None if neither file is given. Raises InputError."""
    if cert is None and key is None:
        return None
    if cert is None or key is None:
        raise InputError("TLS needs both --cert and --key. If one file holds both, give it twice.")
    for option, file in (("--cert", cert), ("--key", key)):
        try:
            file.open("rb").close()
        except OSError as error:
            raise InputError(
                f"{option} {file}: {error.strerror}. Give a PEM file that this user can read."
            ) from None

    def refuse_password() -> NoReturn:
        raise InputError(
            f"--key {key}: is encrypted, and a server has nobody to ask for the password. "
            "Decrypt it with `openssl pkey`, into a file that only the server's user can read."
        )

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key, refuse_password)
    except ssl.SSLError as error:
        raise InputError(_explain(error, cert, key)) from None
    return context


def _explain(error: ssl.SSLError, cert: Path, key: Path) -> str:
    if error.reason in _MISMATCHES:
        return (
            f"--key {key}: is not the key of the first certificate in {cert}. Give the pair that "
            "was made together, with the server's own certificate before its issuers'."
        )
    if error.reason:
        cause = error.reason.lower().replace("_", " ")
        return f"--cert {cert}: OpenSSL refuses it or its key ({cause}). Have a new pair issued."
    try:  # OpenSSL's error does not say which of the files it could not read.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cert)
    except ssl.SSLError:
        return f"--cert {cert}: holds no certificate. Give a PEM file with BEGIN CERTIFICATE."
    return f"--key {key}: holds no private key. Give a PEM file with BEGIN PRIVATE KEY."
