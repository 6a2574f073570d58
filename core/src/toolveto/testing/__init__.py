"""Stand-ins and contract checks for testing plugins and policies, under any test runner."""

from toolveto.testing._contract import ContractError
from toolveto.testing._doubles import Clock, MockTool, ScriptedApprover
from toolveto.testing._kinds import check_kind
from toolveto.testing._ops import check_op
from toolveto.testing._stores import check_store

__all__ = [
    "Clock",
    "ContractError",
    "MockTool",
    "ScriptedApprover",
    "check_kind",
    "check_op",
    "check_store",
]
