"""One policy file that decides what an AI agent's tools may do."""

from toolveto import catalog
from toolveto._guard.context import Context
from toolveto._guard.explaining import Explanation
from toolveto._guard.fleet import Member, Status
from toolveto._guard.functions import Denied, Raised, ToolFailed
from toolveto._guard.guard import Guard
from toolveto._guard.mapping import LongDecimal, map_text
from toolveto._guard.readiness import Outage
from toolveto._guard.runtime import DurableApprover
from toolveto._kernel.calls import (
    ARTIFACT,
    ENVELOPE,
    MAX_ARGS_BYTES,
    MAX_RESULT_BYTES,
    PROSE,
    REDACTIONS,
    Call,
    Result,
    Run,
    ToolError,
)
from toolveto._kernel.errors import (
    BlankName,
    DuplicateName,
    InvalidHandler,
    InvalidPoint,
    PluginError,
    ToolvetoError,
    UnreadableEntry,
)
from toolveto._kernel.frozen import record_fields, record_like, thaw
from toolveto._kernel.hookspecs import hookimpl
from toolveto._kernel.kinds import kind
from toolveto._kernel.registry import HookFailed, Registry, Vetoed
from toolveto._kernel.verdicts import (
    STRICTNESS,
    Allow,
    Ask,
    Decision,
    Deny,
    Event,
    Opinion,
    Revision,
)
from toolveto._matching.lookahead import Lookahead
from toolveto._matching.ops import KeyIndex, op
from toolveto._matching.paths import Opaque, ValuePath, as_number, as_text
from toolveto._matching.regex import Regex
from toolveto._matching.selector import Selector
from toolveto._matching.subject import CallPath, Scope
from toolveto._policy.checking import Fault, PolicyError
from toolveto._policy.contracts import Profile
from toolveto._policy.environment import policy_environ, policy_files, policy_is_trusted
from toolveto._policy.policy import Policy
from toolveto._policy.rules import Declarations, Rule
from toolveto._policy.selectors import call_path, selector
from toolveto._policy.sources import PolicyText
from toolveto._policy.stack import PolicyFile
from toolveto._state.store import Changes, Entry, MemoryStore, Store, held_bytes
from toolveto._state.transaction import Shared, State

__version__ = "0.1.0"

__all__ = [
    "ARTIFACT", "ENVELOPE", "MAX_ARGS_BYTES", "MAX_RESULT_BYTES", "PROSE", "REDACTIONS",
    "STRICTNESS", "Allow", "Ask", "BlankName", "Call", "CallPath", "Changes", "Context", "Decision",
    "Declarations", "Denied", "Deny", "DuplicateName", "DurableApprover", "Entry", "Event",
    "Explanation", "Fault", "Guard", "HookFailed", "InvalidHandler", "InvalidPoint", "KeyIndex",
    "LongDecimal", "Lookahead", "Member", "MemoryStore", "Opaque", "Opinion", "Outage",
    "PluginError", "Policy",
    "PolicyError", "PolicyFile", "PolicyText", "Profile", "Raised", "Regex", "Registry", "Result",
    "Revision", "Rule", "Run", "Scope", "Selector", "Shared", "State", "Status", "Store",
    "ToolError", "ToolFailed", "ToolvetoError", "UnreadableEntry",
    "ValuePath", "Vetoed", "as_number", "as_text",
    "call_path", "catalog", "held_bytes", "hookimpl", "kind", "map_text", "op", "policy_environ",
    "policy_files", "policy_is_trusted", "record_fields", "record_like", "selector", "thaw",
]  # fmt: skip
