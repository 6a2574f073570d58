"""What the policy lets into the knowledge base: which files, and with what masked."""

import contextlib
import os
from pathlib import Path
from typing import Any

import attrs

from toolveto import Call, Guard
from toolveto_common.errors import InputError
from toolveto_common.masking import mask_secrets
from toolveto_common.options import load_policy, named_policy
from toolveto_common.resolution import POLICY_NAME
from toolveto_knowledge._opening import masked
from toolveto_knowledge._values import Draft


def nearest_with(folder: Path, *names: str) -> Path | None:
    """The nearest folder, at or above this one, that has one of the names in it."""
    above = (folder, *folder.parents)
    return next((each for each in above for name in names if os.path.lexists(each / name)), None)


class Policies:
    """The guards of the current folder's project and of the projects that files come from."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._guards: dict[Path, Guard] = {}
        self._here = nearest_with(Path.cwd(), POLICY_NAME, ".git") or Path.cwd()

    def screen_for(self, folder: Path) -> "Screen":
        theirs = None if named_policy() else nearest_with(folder, POLICY_NAME, ".git")
        roots = dict.fromkeys([self._here, theirs or self._here])
        for root in roots:
            if root not in self._guards:
                guard = load_policy(folder=root).guard(dry_run=True)
                self._guards[root] = self._stack.enter_context(guard)
        return Screen({root: self._guards[root] for root in roots})


@attrs.frozen
class Screen:
    """The guards that apply to one folder, by their projects' roots. All must agree."""

    _guards: dict[Path, Guard]

    def objection_to(self, path: Path) -> str | None:
        """Why `read` could not read a file unasked, or None if it could."""
        for root, guard in self._guards.items():
            call = Call("read", {"path": str(path)}, cwd=str(root), root=str(root))
            decision = guard.check(call)
            rule = f"the rule {decision.rule}" if decision.rule else "the policy's default"
            if decision.failed:
                raise InputError(f"{rule} failed, so it was not judged. {decision.reason}")
            if decision.verdict != "allow" or decision.call.args.get("path") != str(path):
                return f"{rule} keeps `read` from it"
        return None

    def masked(self, draft: Draft) -> Draft:
        """A draft without credentials, or what else the policy masks. Raises ToolvetoError."""
        links = draft.links or ()
        names = [draft.id, draft.parent, *(name for k in links for name in (k.label, k.target))]
        if mask_secrets(names) != names:
            raise InputError("has a credential in an id or a label. Rename it.")
        text, parts = self._mask(draft.text), draft.parts
        if parts is not None:
            whole = self._mask("".join(parts))
            parts = [self._mask(part) for part in parts]
            if "".join(parts) != whole:  # A secret spans two parts, so the text is split anew.
                text, parts = whole, None
        return attrs.evolve(
            draft,
            title=self._mask(draft.title),
            text=text,
            parts=parts,
            fields=self._mask(dict(draft.fields)),
            links=draft.links and [attrs.evolve(k, note=self._mask(k.note)) for k in links],
        )

    def _mask(self, value: Any) -> Any:
        return masked(value, self._guards.values())
