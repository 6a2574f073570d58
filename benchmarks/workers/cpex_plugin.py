# mypy: disable-error-code="import-not-found, misc"
"""The least that a cpex plugin can do to deny some calls."""

from typing import Any

from cpex.framework import Plugin, PluginResult, PluginViolation


class Denylist(Plugin):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._denied = set(map(tuple, config.config["rules"]))

    async def tool_pre_invoke(self, payload: Any, context: Any) -> Any:
        if (payload.name, payload.args["path"]) in self._denied:
            violation = PluginViolation(reason="denied", description="denied", code="DENIED")
            return PluginResult(continue_processing=False, violation=violation)
        return PluginResult(continue_processing=True)
