"""Sizes past which the answer is a quick refusal."""

MIB = 1024 * 1024

MAX_POLICY_BYTES = 8 * MIB
MAX_RULES = 50_000
MAX_ARGS_BYTES = 16 * MIB
MAX_RESULT_BYTES = 256 * MIB
MAX_DEPTH = 100


class TooBig(ValueError):
    """A value is past a limit. The message names the limit."""
