"""For another package's command: the -p option, and the policy that it or the folder names."""

from toolveto_common.options import load_policy, policy_option

__all__ = ["load_policy", "policy_option"]
