"""Signed bundles: a policy and its files as one file, which any static server can serve."""

from toolveto_bundles._format import Bundle, new_private_key, public_key_of

__all__ = ["Bundle", "new_private_key", "public_key_of"]
