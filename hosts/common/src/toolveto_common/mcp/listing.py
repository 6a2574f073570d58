"""Which tools an MCP client has been shown, and noticing when a reload changes that."""

import asyncio
import threading
from collections.abc import Callable, Iterable

from toolveto import Guard
from toolveto_common.mcp.asking import has_forms

TOOLS_CHANGED = "notifications/tools/list_changed"


class Listing:
    """The tools that clients have had listed or hidden. Threads can share it.

    `could_run` takes a tool's name, and whether an ask would go to the client.
    """

    def __init__(self, guard: Guard, could_run: Callable[[str, bool], bool]) -> None:
        self._guard = guard
        self._could_run = could_run
        self._lock = threading.Lock()
        #: Whether each tool was shown, by its name and whether the client has forms.
        self._shown: dict[tuple[str, bool], bool] = {}

    def show(self, names: Iterable[str], capabilities: object) -> set[str]:
        """Those of the tools that a client with these capabilities is to see."""
        forms = has_forms(capabilities)
        with self._lock:
            now = self._judge((name, forms) for name in names)
            self._shown |= now
        return {name for (name, _), is_shown in now.items() if is_shown}

    def on_change(self, announce: Callable[[], object]) -> Callable[[], None]:
        """Call a function on this loop when a reload changes the list. Returns an undo function."""
        loop = asyncio.get_running_loop()

        def compare() -> None:
            with self._lock:
                before, self._shown = self._shown, self._judge(self._shown)
                if before != self._shown:
                    loop.call_soon_threadsafe(announce)

        return self._guard.on_reload(compare)

    def _judge(self, tools: Iterable[tuple[str, bool]]) -> dict[tuple[str, bool], bool]:
        may_elicit = self._guard.approver is None
        return {(name, forms): self._could_run(name, forms and may_elicit) for name, forms in tools}
