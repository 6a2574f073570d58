"""The -p option and the policy that it or the folder names, for another package's command."""

from toolveto_common.options import load_policy, policy_option

__all__ = ["load_policy", "policy_option"]
