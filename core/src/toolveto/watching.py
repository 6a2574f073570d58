"""For hosts: taking policy files only once they have been saved, and noticing a change."""

from toolveto._policy.watching import StillChanging, Watch, appears, signature, when_still

__all__ = ["StillChanging", "Watch", "appears", "signature", "when_still"]
