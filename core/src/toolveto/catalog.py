"""The catalogs in which plugins are found by name."""

from toolveto._kernel.catalog import Catalog, approvers, groups, ops, packs, sources, stores
from toolveto._kernel.kinds import kinds
from toolveto._policy.contracts import hooks_of

__all__ = [
    "Catalog", "approvers", "groups", "hooks_of", "kinds", "ops", "packs", "sources", "stores",
]  # fmt: skip
