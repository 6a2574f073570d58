"""What the `sandbox` rules of all layers grant together. A later layer can only narrow it."""

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from toolveto import Call, Guard, Rule, Selector, selector
from toolveto_sandbox._kind import SandboxRule
from toolveto_sandbox._view import holds


class Layer(NamedTuple):
    """The rules that one policy enforces."""

    rules: tuple[Rule, ...]
    source: str
    is_trusted: bool

    @property
    def sandbox_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if isinstance(rule.plugin, SandboxRule)]

    def listed(self, key: str) -> dict[str, str] | None:
        """Each item under a key, with the id of its rule. None if no rule has the key."""
        lists = [(rule.id, getattr(rule.plugin, key)) for rule in self.sandbox_rules]
        given = [(name, items) for name, items in lists if items is not None]
        return {item: name for name, items in given for item in items} if given else None


def layers_of(guard: Guard) -> Iterator[Layer]:
    """A guard's layers, the lowest first. An edit that waits for trust is a layer of its own."""
    for policy in guard.policies:
        texts = [(policy, policy.trusted)]
        if policy.edit:
            texts = [(policy.edit.baseline, True), (policy.edit.written, False)]
        for text, is_trusted in texts:
            rules = tuple(rule for rule in text.rules if not rule.shadow)
            yield Layer(rules, policy.hide(policy.source), is_trusted)


class Grants:
    """The folders, files and variables that the lowest trusted layer with a sandbox rule adds."""

    def __init__(self, layers: list[Layer], root: str) -> None:
        self._root = root
        ruling = [layer for layer in layers if layer.sandbox_rules]
        #: The layer that makes the grants. They lift the denials of no other.
        self.layer = next((layer for layer in ruling if layer.is_trusted), None)
        self._others = [layer for layer in ruling if layer is not self.layer]
        #: Each writable path, with the id of its rule.
        self.writable = self._narrowed_folders()
        #: Each glob to reveal, with the id of its rule.
        self.revealed = self._own("reveal")
        self.revealed_variables = self._own("reveal_env")
        self._revealing = _paths(self.revealed, exact=True) if self.revealed else None
        lists = (layer.listed("reveal") for layer in self._others)
        self._bounds = [each and _paths(each, exact=False) for each in lists if each is not None]

    def reveals(self, path: str) -> bool:
        """Whether `reveal` names this very path."""
        call = Call("read", {"path": path}, cwd=self._root)
        selectors = (self._revealing, *self._bounds)
        return all(isinstance(each, Selector) and each.covers(call) for each in selectors)

    def reveals_variable(self, name: str) -> bool:
        lists = (self.revealed_variables, *(each.listed("reveal_env") for each in self._others))
        return all(any(fnmatchcase(name, glob) for glob in it) for it in lists if it is not None)

    def places(self, environ: Mapping[str, str]) -> Iterator[str]:
        """The paths that `reveal` spells out, and the sockets that a revealed variable names."""
        yield from filter(self.reveals, map(self._folder, self.revealed))
        for name, value in environ.items():
            path = value.removeprefix("unix://")
            if os.path.isabs(path) and self.reveals_variable(name) and Path(path).is_socket():
                yield path

    def refusals(self) -> Iterator[str]:
        """A sentence for each item that a layer lists and does not get."""
        is_granted = {
            "writable": lambda item: any(holds(it, self._folder(item)) for it in self.writable),
            "reveal": lambda item: item in self.revealed or self.reveals(self._folder(item)),
            "reveal_env": self.reveals_variable,
        }
        for layer in self._others:
            fix = "Run `toolveto trust`."
            if layer.is_trusted and self.layer:
                fix = f"A layer can only narrow the sandbox of {self.layer.source}. Add it there."
            for key, check in is_granted.items():
                for item in filter(lambda item: not check(item), layer.listed(key) or ()):
                    yield f"{layer.source}: {item!r} in {key} is not granted. {fix}"

    def _own(self, key: str) -> dict[str, str]:
        return (self.layer and self.layer.listed(key)) or {}

    def _narrowed_folders(self) -> dict[str, str]:
        granted = {self._folder(item): rule for item, rule in self._own("writable").items()}
        for layer in self._others:
            if (items := layer.listed("writable")) is not None:
                granted = {
                    max(folder, bound, key=len): rule
                    for folder, rule in granted.items()
                    for bound in map(self._folder, items)
                    if holds(folder, bound) or holds(bound, folder)
                }
        return granted

    def _folder(self, item: str) -> str:
        return os.path.normpath(os.path.join(self._root, os.path.expanduser(item)))


def _paths(globs: dict[str, str], *, exact: bool) -> Selector:
    test = {"param_path": "path", "op": "path", "value": list(globs), "exact": exact}
    return selector({"scope": "read", "matcher": test})
