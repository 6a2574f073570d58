"""Kind `ask`: what the scope and matcher select needs a person's approval.

The approvers are in `_terminal` and `inbox`, which are imported only when a policy names them.
"""

import attrs
from attrs.validators import and_, ge, gt, lt, optional

import toolveto

__all__: list[str] = []


@toolveto.kind("ask", by_name=True)
@attrs.frozen
class AskRule:
    """A rule that has the approver asked, once every other rule has had its say."""

    timeout_seconds: float | None = attrs.field(
        default=None, validator=optional(and_(gt(0), lt(1e9)))
    )
    approvers: tuple[str, ...] | None = attrs.field(default=None)
    approvals_needed: int = attrs.field(default=1, validator=ge(1))
    priority: int = 0

    profile = toolveto.Profile(verdicts=("ask",), unconditional=True, reads=())

    @approvers.validator
    def _names_a_group(self, _field: object, groups: tuple[str, ...] | None) -> None:
        if groups is not None and not (groups and all(groups)):
            raise ValueError("approvers is empty. Name a group, or remove it to let anyone answer.")

    @property
    def ask_terms(self) -> toolveto.Ask:
        return toolveto.Ask(
            timeout_seconds=self.timeout_seconds,
            approvers=self.approvers or (),
            approvals_needed=self.approvals_needed,
            priority=self.priority,
        )

    @toolveto.hookimpl
    def pre_tool(self) -> toolveto.Ask:
        return self.ask_terms
