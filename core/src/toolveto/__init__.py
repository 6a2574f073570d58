"""One policy file that decides what an AI agent's tools may do."""

from toolveto import catalog
from toolveto._calls import Call, Result, Run, ToolError
from toolveto._containers import map_text
from toolveto._context import Context
from toolveto._decimals import LongDecimal
from toolveto._errors import (
    BlankName,
    Denied,
    DuplicateName,
    Fault,
    HookFailed,
    InvalidHandler,
    InvalidPoint,
    PluginError,
    PolicyError,
    ToolFailed,
    ToolvetoError,
    Vetoed,
)
from toolveto._frozen import held_bytes, record_fields, thaw
from toolveto._guard.explaining import Explanation
from toolveto._guard.guard import Guard
from toolveto._hookspecs import hookimpl
from toolveto._kinds import kind
from toolveto._limits import MAX_ARGS_BYTES, MAX_RESULT_BYTES
from toolveto._matching.ops import op
from toolveto._matching.paths import ValuePath
from toolveto._matching.pieces import Opaque, as_number, as_text
from toolveto._matching.regex import Regex
from toolveto._matching.scope import Scope
from toolveto._matching.selector import Selector
from toolveto._policy.environment import policy_environ, policy_files
from toolveto._policy.files import PolicyText
from toolveto._policy.policy import Policy
from toolveto._policy.rules import Rule
from toolveto._policy.selectors import selector
from toolveto._raised import Raised
from toolveto._registry import Registry
from toolveto._state.store import Changes, Entry, MemoryStore, Store
from toolveto._state.view import Shared, State
from toolveto._verdicts import Allow, Ask, Decision, Deny, Event, Opinion

__version__ = "0.1.0"

__all__ = [
    "MAX_ARGS_BYTES",
    "MAX_RESULT_BYTES",
    "Allow",
    "Ask",
    "BlankName",
    "Call",
    "Changes",
    "Context",
    "Decision",
    "Denied",
    "Deny",
    "DuplicateName",
    "Entry",
    "Event",
    "Explanation",
    "Fault",
    "Guard",
    "HookFailed",
    "InvalidHandler",
    "InvalidPoint",
    "LongDecimal",
    "MemoryStore",
    "Opaque",
    "Opinion",
    "PluginError",
    "Policy",
    "PolicyError",
    "PolicyText",
    "Raised",
    "Regex",
    "Registry",
    "Result",
    "Rule",
    "Run",
    "Scope",
    "Selector",
    "Shared",
    "State",
    "Store",
    "ToolError",
    "ToolFailed",
    "ToolvetoError",
    "ValuePath",
    "Vetoed",
    "as_number",
    "as_text",
    "catalog",
    "held_bytes",
    "hookimpl",
    "kind",
    "map_text",
    "op",
    "policy_environ",
    "policy_files",
    "record_fields",
    "selector",
    "thaw",
]
