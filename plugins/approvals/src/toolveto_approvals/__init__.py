"""Kind `ask`: what the scope and matcher select needs a person's approval."""

import attrs

import toolveto

__all__: list[str] = []


@toolveto.kind("ask", by_name=True)
@attrs.frozen
class AskRule:
    """The approver is asked once, after every other rule has had its say."""

    @toolveto.hookimpl
    def pre_tool(self) -> toolveto.Ask:
        return toolveto.Ask()
