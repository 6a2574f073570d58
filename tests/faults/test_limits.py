"""Each limit from both sides, in a process whose memory and CPU time are capped."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("resource", reason="this system cannot cap a process's memory and time")

MIB = 1024 * 1024
FAR_TOO_DEEP = 100_000

# The probe, a size within the limit and its outcome, sizes past it and theirs, the limit's name.
LIMITS = [
    ("policy_bytes", 8 * MIB, "deny", [8 * MIB + 1], "refused", "limit of 8 MiB"),
    ("policy_rules", 50_000, "deny", [50_001], "refused", "limit of 50,000"),
    # No setting is so deep, so within the limit it is refused as an unknown key.
    ("policy_depth", 100, "refused", [101, FAR_TOO_DEEP], "refused", "limit of 100 levels"),
    ("policy_json_depth", 100, "refused", [101, FAR_TOO_DEEP], "refused", "limit of 100 levels"),
    # Keys and punctuation count too.
    ("argument_bytes", 16 * MIB - 16, "ask", [16 * MIB + 1], "deny", "limit of 16 MiB"),
    ("argument_bytes_not_ascii", 16 * MIB - 16, "ask", [16 * MIB + 1], "deny", "limit of 16 MiB"),
    ("argument_numbers", 15 * MIB, "allow", [17 * MIB], "deny", "limit of 16 MiB"),
    ("argument_depth", 100, "ask", [101, FAR_TOO_DEEP], "deny", "limit of 100 levels"),
    ("result_bytes", 256 * MIB, "changed", [256 * MIB + 1], "withheld", "limit of 256 MiB"),
    ("result_depth", 100, "changed", [101, FAR_TOO_DEEP], "withheld", "limit of 100 levels"),
    # Past these, a rule that needs the value denies the call.
    ("json_in_text_depth", 100, "deny", [101, FAR_TOO_DEEP], "deny", "limit of 100 levels"),
    ("shell_bytes", MIB, "deny", [MIB + 1, 15 * MIB], "deny", "limit of 1 MiB"),
    ("shell_bytes_not_ascii", MIB, "deny", [MIB + 1], "deny", "limit of 1 MiB"),
    ("shell_depth", 100, "deny", [101, FAR_TOO_DEEP], "deny", "limit of 100"),
    ("sql_bytes", MIB, "deny", [MIB + 1, 15 * MIB], "deny", "limit of 1 MiB"),
    # sqlglot gives up on a few dozen parentheses, which is denied as well.
    ("sql_depth", 20, "allow", [101, FAR_TOO_DEEP], "deny", "limit of 100"),
]


def outcomes(probe, *sizes):
    command = [
        sys.executable,
        Path(__file__).with_name("limits_probes.py"),
        probe,
        *map(str, sizes),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("limit", LIMITS, ids=lambda limit: limit[0])
def test_a_limit_from_both_sides(limit):
    probe, within, usual, past, refusal, name = limit
    (outcome, reason), *beyond = outcomes(probe, within, *past)
    assert outcome == usual
    assert name not in reason
    assert [(outcome, name in reason) for outcome, reason in beyond] == [(refusal, True)] * len(
        past
    )
