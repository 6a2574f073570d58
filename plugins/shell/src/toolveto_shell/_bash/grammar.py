"""Whether a line's structure is bash, as tree-sitter judges it.

tree-sitter sees an outline of the line, with every simple command made the same. Given the text
itself, it drops commands without reporting an error: those in backticks within a here-document,
in `${x#$(…)}`, or on a line that starts with a backslash. So words are read by `lexer`.
"""

import threading

import tree_sitter
import tree_sitter_bash

COMMAND = "{ c; }"
_JOINERS = ("&&", "||", "|", ";", "&")
_ENDS_A_COMMAND = (COMMAND, ")", "}", "fi", "done", "esac", "for w")

_LANGUAGE = tree_sitter.Language(tree_sitter_bash.language())
_local = threading.local()


class Outline:
    """The keywords and operators of one script."""

    def __init__(self) -> None:
        self._tokens: list[str] = []

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def ends_in_command(self) -> bool:
        return bool(self._tokens) and self._tokens[-1] in _ENDS_A_COMMAND

    def add(self, token: str) -> None:
        tokens = self._tokens
        if (
            token == COMMAND
            and len(tokens) > 1
            and tokens[-1] in _JOINERS
            and tokens[-2] == COMMAND
        ):
            tokens.pop()  # A list of commands stands wherever one does.
        else:
            tokens.append(token)

    def is_valid(self) -> bool:
        if self._tokens in ([], [COMMAND], [COMMAND, ";"]):
            return True
        if not hasattr(_local, "parser"):
            _local.parser = tree_sitter.Parser(_LANGUAGE)
        return not _local.parser.parse(" ".join(self._tokens).encode()).root_node.has_error
