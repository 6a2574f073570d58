"""Kind `sandbox`: what a confined program gets, beyond the defaults."""

import functools
from typing import Any, Literal

import attrs

import toolveto
from toolveto import Allow, Ask, Call, Deny, Profile
from toolveto_sandbox._network.hosts import (
    HIGHEST_PORT,
    LOWEST_FREE_PORT,
    TOOL,
    Destination,
    HostList,
    host_test,
)

_GRANTS = (
    "writable",
    "reveal",
    "reveal_env",
    "network",
    "other_hosts",
    "host_ports",
    "published_ports",
)


def _not_blank(_rule: object, field: Any, values: tuple[str, ...] | None) -> None:
    if any(not each.strip() or "\0" in each for each in values or ()):
        raise ValueError(f"{field.name} has an entry that is blank or holds a NUL. Remove it.")


def _free_ports(_rule: object, field: Any, ports: tuple[int, ...] | None) -> None:
    for port in ports or ():
        if not LOWEST_FREE_PORT <= port <= HIGHEST_PORT:
            raise ValueError(
                f"{field.name} has {port}, which cannot be forwarded. "
                f"Use a port from {LOWEST_FREE_PORT} to {HIGHEST_PORT}."
            )


@toolveto.kind("sandbox", effect="inspect", own_tool=TOOL)
@attrs.frozen
class SandboxRule:
    """The kind that adds to the sandbox of `toolveto run`, and limits its network."""

    #: More folders and files that may be written. None leaves those of the layers below.
    writable: tuple[str, ...] | None = attrs.field(default=None, validator=_not_blank)
    #: Files and folders to show, though this policy's rules deny reading them.
    reveal: tuple[str, ...] | None = attrs.field(default=None, validator=_not_blank)
    #: Variables to keep, though they hold secrets.
    reveal_env: tuple[str, ...] | None = attrs.field(default=None, validator=_not_blank)
    #: The hosts that may be reached. None leaves the network as the other layers have it.
    network: tuple[str, ...] | None = None
    #: The verdict for a host that `network` lacks. None is "ask", or "deny" if it lists none.
    other_hosts: Literal["ask", "deny"] | None = None
    #: Ports of the machine's loopback that are reachable inside.
    host_ports: tuple[int, ...] | None = attrs.field(default=None, validator=_free_ports)
    #: Ports inside that are reachable on the machine's loopback.
    published_ports: tuple[int, ...] | None = attrs.field(default=None, validator=_free_ports)
    hosts: HostList = attrs.field(init=False, eq=False, repr=False)

    needs_trust = False

    @hosts.default
    def _read_network(self) -> HostList:
        return HostList(self.network or ())

    def __attrs_post_init__(self) -> None:
        if self.other_hosts and self.network is None:
            raise ValueError("other_hosts does nothing without network. Add network = [].")
        for port in {*(self.host_ports or ()), *self.hosts.loopback}:
            if port in (self.published_ports or ()):
                raise ValueError(
                    f"port {port} would lead both into the sandbox and out of it. "
                    "Keep it in published_ports only if its server runs inside."
                )

    @property
    def unlisted(self) -> Literal["ask", "deny"]:
        """The verdict for a host that `network` lacks."""
        return self.other_hosts or ("ask" if self.network else "deny")

    @property
    def idle_hooks(self) -> tuple[str, ...]:
        return ("pre_tool",) if self.network is None else ()

    @property
    def profile(self) -> Profile:
        return Profile(
            verdicts=("allow", "ask", "deny") if self.unlisted == "ask" else ("allow", "deny"),
            reads=("args.url", "args.name", "args.needed"),
            host_settings=tuple(name for name in _GRANTS if getattr(self, name) is not None),
        )

    @toolveto.hookimpl
    def pre_tool(self, call: Call) -> Allow | Ask | Deny | None:
        if call.tool != TOOL:  # Another tool, with this one's name as an alias.
            return None
        try:
            destination = Destination.of(str(call.args.get("url")))
        except ValueError:
            return Deny("A connection needs a url such as https://example.org:8443.")
        if call.args.get("needed") is True or destination in self.hosts:
            return Allow()
        if name := call.args.get("name"):
            if _is_private(destination.url) and not _is_private(name):
                return Deny(
                    f"{name} resolves to the private address {destination.authority}, "
                    "which the sandbox's network does not list."
                )
            return Allow()
        reason = f"The sandbox's network does not list {destination.authority}."
        return Ask(reason) if self.unlisted == "ask" else Deny(reason)


_private_test = functools.cache(lambda: host_test(["private"]))


def _is_private(url: object) -> bool:
    return _private_test().selects(Call(TOOL, {"url": url}))
