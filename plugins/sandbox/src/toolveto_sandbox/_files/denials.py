"""Which paths a policy denies reading or writing. Its own rules are asked about each."""

import functools
import os
import shlex
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from toolveto import Call, Rule
from toolveto_sandbox._grants import Grants, Layer
from toolveto_sandbox._view import Access, Mark, lineage

Use = Literal["read", "write"]

#: A name that no glob but a wildcard matches.
ANY_NAME = "\ufffd"

_MOST_REMEMBERED = 4096
_ACCESS: dict[Use, Access] = {"read": "hidden", "write": "read-only"}
_TOOLS: dict[Use, tuple[str, ...]] = {"read": ("read",), "write": ("write", "edit")}
_MCP_TOOLS: dict[Use, tuple[str, ...]] = {
    "read": ("read_file", "read_text_file"),
    "write": ("write_file", "edit_file"),
}
_COMMANDS: dict[Use, tuple[str, ...]] = {"read": ("cat",), "write": ("echo >", "touch")}


class _PathRule(NamedTuple):
    rule: Rule
    #: It is in the layer whose grants may lift it.
    may_be_lifted: bool
    #: The ops of its tests on paths.
    ops: list[Any]


class Denials:
    """The rules that deny a plain read or write for its path alone."""

    def __init__(
        self, layers: list[Layer], grants: Grants, root: str, server: str, *, reads_time: bool
    ) -> None:
        self._grants, self._root, self._server = grants, root, server
        self._rules = [
            _PathRule(rule, layer is grants.layer, ops)
            for layer in layers
            for rule in layer.rules
            if _always_denies(rule) and (ops := self._path_ops(rule))
        ]
        # Each launch of a sandbox asks about the same paths again. An exception expires.
        is_steady = not (reads_time or any(each.rule.selector.exceptions for each in self._rules))
        self._remembered = functools.lru_cache(_MOST_REMEMBERED * is_steady)(self._ask_rules)

    def globs(self) -> Iterator[str]:
        """Globs for the paths at which a verdict may differ from that of the folder above."""
        yield from self._grants.revealed
        for op in (op for each in self._rules for op in each.ops):
            yield from op.globs() if _has_globs(op) else _paths_among(getattr(op, "value", ()))

    def text_ops(self) -> list[Any]:
        """The ops that take a path for plain text, and so must be asked about every file."""
        return [op for each in self._rules for op in each.ops if not _has_globs(op)]

    def enforces(self, rule: Rule) -> bool:
        """Whether it is a rule on paths that selects a plain read or write of one of its own."""
        for each in (each for each in self._rules if each.rule is rule):
            if not all(map(_has_globs, each.ops)):
                return True
            globs = [glob for op in each.ops for glob in op.globs()]
            examples = [*map(self._example_of, globs), f"/{ANY_NAME}"]
            return any(self._selects(rule, use, path) for path in examples for use in _ACCESS)
        return False

    def refusals(self) -> Iterator[str]:
        """A sentence for each item of `reveal` that another layer still denies."""
        layer = self._grants.layer
        for glob in self._grants.revealed:
            calls = list(self._calls("read", self._example_of(glob)))
            for rule, may_be_lifted, _ in self._rules:
                if layer and not may_be_lifted and _selects_any(rule, calls):
                    yield (
                        f"{layer.source}: {glob!r} in reveal is not granted, since rule {rule.id} "
                        "of another layer denies it. Reveal it in the policy that has that rule, "
                        "or `include` that policy in place of `extends`."
                    )
                    break

    def judge(self, file: str, may_write: bool) -> Mark | None:
        """The strictest mark for a file. Rules on writing count only if it may be written."""
        return self._denial("read", file) or (self._denial("write", file) if may_write else None)

    def denies(self, use: Use, file: str) -> bool:
        return self._denial(use, file) is not None

    def _denial(self, use: Use, file: str) -> Mark | None:
        # A verdict may depend on every link along the way, so a path with one is always asked anew.
        is_plain = os.path.realpath(file) == file
        return (self._remembered if is_plain else self._ask_rules)(use, file)

    def _ask_rules(self, use: Use, file: str) -> Mark | None:
        calls = list(self._calls(use, file))
        for rule, may_be_lifted, _ in self._rules:
            if _selects_any(rule, calls) and not (
                may_be_lifted and self._is_lifted(rule, use, file)
            ):
                return Mark(_ACCESS[use], f"rule {rule.id}")
        return None

    def _is_lifted(self, rule: Rule, use: Use, file: str) -> bool:
        """Whether a grant names what the rule denies. One for a folder above that does not."""
        grants = self._grants
        is_granted = grants.reveals if use == "read" else grants.writable.__contains__
        return any(
            self._selects(rule, use, each if each == file else f"{each}/{ANY_NAME}")
            for each in lineage(file)
            if is_granted(each)
        )

    def _selects(self, rule: Rule, use: Use, file: str) -> bool:
        return _selects_any(rule, self._calls(use, file))

    def _calls(self, use: Use, file: str) -> Iterator[Call]:
        """The plainest ways of reading or writing a file."""
        tool, *aliases = _TOOLS[use]
        aliases += [f"{self._server}:{name}" for name in _MCP_TOOLS[use] if self._server]
        for path in dict.fromkeys([file, file.removeprefix(f"{self._root}/")]):
            yield Call(tool, {"path": path}, cwd=self._root, aliases=aliases)
        for command in _COMMANDS[use]:
            yield Call("bash", {"command": f"{command} {shlex.quote(file)}"}, cwd=self._root)

    def _path_ops(self, rule: Rule) -> list[Any]:
        calls = (call for use in _ACCESS for call in self._calls(use, "/"))
        if not any(map(rule.selector.scope.includes, calls)):
            return []
        selectors = (rule.selector, *(each.selector for each in rule.selector.exceptions))
        leaves = (leaf for each in selectors for leaf in each.leaves if not leaf.is_unbound)
        return [it.op for it in leaves if _has_globs(it.op) or it.reading.plain_name == "path"]

    def _example_of(self, glob: str) -> str:
        path = os.path.expanduser(glob.removeprefix("!").replace("*", "x"))
        return os.path.normpath(os.path.join(self._root, path))


def _selects_any(rule: Rule, calls: Iterable[Call]) -> bool:
    return any(rule.selector.selects(call, surely=True) for call in calls)


def _always_denies(rule: Rule) -> bool:
    profile = rule.declared.profile
    return profile.unconditional and profile.verdicts == ("deny",)


def _has_globs(op: object) -> bool:
    return callable(getattr(type(op), "globs", None))


def _paths_among(values: Any) -> Iterator[str]:
    """The values of a text op that name a place, which may lie outside the folders searched."""
    items = values if isinstance(values, tuple) else ()
    return (each for each in items if isinstance(each, str) and each.startswith("/"))
