"""What the policy lets into the knowledge base: which files, and with what masked."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import attrs

from toolveto import Call, Decision, Event, Guard, Result
from toolveto_common.errors import InputError
from toolveto_common.masking import mask_secrets
from toolveto_common.options import load_policy, named_policy
from toolveto_common.resolution import POLICY_NAME
from toolveto_knowledge._opening import masked
from toolveto_knowledge._values import Draft

_SESSION = "knowledge-add"
#: Markdown's escapes and emphasis, which can stand inside a credential.
_MARKUP = re.compile(r"\\(?=[_-])|[*`]")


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
        own = self._here
        if not named_policy():
            outside = self._here if folder.is_relative_to(self._here) else folder
            own = nearest_with(folder, POLICY_NAME, ".git") or outside
        roots = dict.fromkeys([own, self._here])
        for root in roots:
            if root not in self._guards:
                guard = load_policy(folder=root).guard(dry_run=True)
                self._guards[root] = self._stack.enter_context(guard)
        return Screen({root: self._guards[root] for root in roots}, own)


class KeptOut(Exception):
    """A policy keeps a file's text from `read`. The message names the rule."""

    def __init__(self, why: str, *, by_own_policy: bool) -> None:
        super().__init__(why)
        #: False if only the policy of the current folder, in another project, objects.
        self.by_own_policy = by_own_policy


@attrs.frozen
class Screen:
    """The guards that apply to one folder, by their projects' roots. All must agree."""

    _guards: dict[Path, Guard]
    #: The root of the folder's own project. Its guard comes first.
    _own: Path

    def check_path(self, path: Path) -> None:
        """Raise KeptOut unless a new session's `read` could open a file unasked."""
        for root, guard in self._guards.items():
            decision = guard.check(_reading(path, root))
            if decision.verdict != "allow" or decision.call.args.get("path") != str(path):
                why = f"{_rule_of(decision)} keeps `read` from it"
                raise KeptOut(why, by_own_policy=root == self._own)

    def check_text(self, path: Path, text: str) -> None:
        """Raise KeptOut if a rule would withhold this result of `read`, or some rows of it."""
        for root, guard in self._guards.items():
            events: list[Event] = []
            stop_listening = guard.on_event(events.append)
            try:
                result = guard.screen(_reading(path, root), Result(text))
            finally:
                stop_listening()
                guard.forget_session(_SESSION)
            if result.error:
                rule = _rule_of(events[-1].decision) if events else "a rule"
                raise KeptOut(f"{rule} withholds it from `read`", by_own_policy=root == self._own)
            if any(each.redactions.get("withheld_row") for each in events):
                why = "a rule withholds some of its rows from `read`"
                raise KeptOut(why, by_own_policy=root == self._own)

    def is_watched(self, path: Path, text: str) -> bool:
        """Whether a rule must know that this was read, as a `flow` rule does for its `after`."""
        return any(
            selector.selects(_reading(path, root), Result(text))
            for root, guard in self._guards.items()
            for policy in guard.policies
            for rule in policy.rules
            for selector in rule.declared.must_record
        )

    def masked(self, draft: Draft) -> Draft:
        """A draft without credentials, or what else the policy masks. Raises ToolvetoError."""
        links = draft.links or ()
        names = [draft.id, draft.parent, *(name for k in links for name in (k.label, k.target))]
        names += [draft.origin.session, *draft.origin.read] if draft.origin else []
        if mask_secrets(names) != names:
            raise InputError("has a credential in an id, a label or its origin. Rename it.")
        text, parts = self._mask_text(draft.text), draft.parts
        if parts is not None:
            whole = self._mask_text("".join(parts))
            parts = [self._mask(part) for part in parts]
            if "".join(parts) != whole:  # A secret spans two parts, so the text is split anew.
                text, parts = whole, None
        return attrs.evolve(
            draft,
            title=self._mask_text(draft.title),
            text=text,
            parts=parts,
            fields=self._mask(dict(draft.fields)),
            links=draft.links and [attrs.evolve(k, note=self._mask(k.note)) for k in links],
        )

    def _mask_text(self, text: str) -> str:
        """A masked text. A line whose markup splits a credential loses that markup too."""
        text = str(self._mask(text))
        if (plain := _MARKUP.sub("", text)) == text or mask_secrets(plain) == plain:
            return text
        pairs = zip(text.split("\n"), plain.split("\n"), strict=True)
        return "\n".join(
            hidden if line != bare and (hidden := mask_secrets(bare)) != bare else line
            for line, bare in pairs
        )

    def _mask(self, value: Any) -> Any:
        return masked(value, self._guards.values())


def _reading(path: Path, root: Path) -> Call:
    return Call("read", {"path": str(path)}, session=_SESSION, cwd=str(root), root=str(root))


def _rule_of(decision: Decision) -> str:
    """The rule that objects, in words. Raises InputError if it only failed."""
    rule = f"the rule {decision.rule}" if decision.rule else "the policy's default"
    if decision.failed:
        raise InputError(f"{rule} failed, so it was not judged. {decision.reason}")
    return rule
