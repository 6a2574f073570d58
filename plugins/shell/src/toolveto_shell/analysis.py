"""How the ops read shell lines and paths, for programs that write rules, such as `learn`."""

from toolveto_shell._command import Command
from toolveto_shell._commands import split_commands
from toolveto_shell._invocation import Invocation
from toolveto_shell._pattern import Pattern, compile_value
from toolveto_shell._permission import is_only_itself, is_transparent
from toolveto_shell._places import from_file_url, portable, tidy
from toolveto_shell._programs import UNKNOWN_PROGRAM
from toolveto_shell._programs import find as find_program
from toolveto_shell._typed_lines import takes_typed_lines, typed_after

__all__ = [
    "UNKNOWN_PROGRAM",
    "Command",
    "Invocation",
    "Pattern",
    "compile_value",
    "find_program",
    "from_file_url",
    "is_only_itself",
    "is_transparent",
    "portable",
    "split_commands",
    "takes_typed_lines",
    "tidy",
    "typed_after",
]
