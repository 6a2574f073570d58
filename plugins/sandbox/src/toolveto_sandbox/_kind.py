"""Kind `sandbox`: what a confined program gets, beyond the defaults."""

import attrs

import toolveto


@toolveto.kind("sandbox", needs_scope=False)
@attrs.frozen
class SandboxRule:
    """The kind that adds to the sandbox of `toolveto run`, and limits its network."""

    #: More folders and files that may be written. None leaves those of the layers below.
    writable: tuple[str, ...] | None = None
    #: Files and folders to show, though this policy's rules deny reading them.
    reveal: tuple[str, ...] | None = None
    #: Variables to keep, though they hold secrets.
    reveal_env: tuple[str, ...] | None = None

    needs_trust = False

    @toolveto.hookimpl
    def pre_tool(self) -> None:
        return None
