"""The network of a sandbox that does not share the machine's.

Every policy with a sandbox rule imports this, so whatever serves is imported only when it does.
"""

import contextlib
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from toolveto import Call, Guard, Policy, Rule
from toolveto_sandbox import Needs, SandboxError
from toolveto_sandbox._network.hosts import TOOL, Destination, HostList
from toolveto_sandbox._network.store import StoreServer

#: The port to ask for, so that the proxy gets any that is free inside.
_PROXY = 0
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
_INSIDE = "localhost,127.0.0.1,::1"


def network_for(guard: Guard, needs: Needs, root: Path, session: str) -> "Network | None":
    """The network that a policy gives a program. None means that it shares the machine's."""
    store = StoreServer.of(guard.policies)
    if not (needs.is_bare or store or any(map(_network_rules, guard.policies))):
        return None
    return Network(guard, needs, store, Call(TOOL, session=session, cwd=root, root=root))


class Network:
    """The ways in and out of a sandbox that has a network namespace of its own."""

    def __init__(
        self, guard: Guard, needs: Needs, store: StoreServer | None, template: Call
    ) -> None:
        self._guard, self._needs, self._store, self._template = guard, needs, store, template
        try:
            self._needed = HostList(needs.hosts)
        except ValueError as error:
            raise SandboxError(f"a host that the program needs cannot be read: {error}") from None
        layers = guard.policies
        self._rules = [rule for layer in layers for rule in _network_rules(layer)]
        if needs.is_bare or store:
            may_grant = [_as_trusted(layer) for layer in layers if layer.trusted]
        else:  # The network would otherwise be shared, so no list can widen it.
            may_grant = [text for layer in layers for text in (_as_trusted(layer), layer)]
        granting = next((each for each in may_grant if _network_rules(each)), None)
        #: A bare sandbox opens only for a trusted rule that is in force.
        self._is_closed = needs.is_bare and not any(
            not rule.shadow for each in may_grant for rule in _network_rules(each)
        )
        if self._is_closed:
            self._rules, granting = [], None
        elif granting is None:
            granting = next((each for each in may_grant if _sandbox_rules(each)), None)
        self._published = _granted("published_ports", granting, layers)
        self._host_ports = _granted("host_ports", granting, layers)
        for port in filter(store.may_be_on_loopback, [*self._published]) if store else ():
            del self._published[port]  # A server inside could stand in for the store.
        loopbacks = [*(rule.plugin.hosts.loopback for rule in self._rules), self._needed.loopback]
        self._listed = {port: host for each in loopbacks for port, host in each.items()}
        forwarded = {*self._listed, *self._host_ports} - {*self._published}
        has_proxy = bool(needs.hosts) or not self._is_closed
        #: The loopback ports on which to listen inside.
        self.ports: Sequence[int] = (*sorted(forwarded), _PROXY) if has_proxy else ()

    @contextlib.contextmanager
    def serve(
        self,
        listeners: Mapping[int, socket.socket],
        new_socket: Callable[[int], socket.socket],
        environ: Mapping[str, str],
    ) -> Iterator[dict[str, str]]:
        """Serve the sockets that listen inside. Yields the variables that the program needs.

        `new_socket` makes a socket inside, and `environ` may name a proxy to go through.
        """
        if not self.ports:
            yield {}
            return
        from toolveto_sandbox._network.dialer import Dialer
        from toolveto_sandbox._network.judge import Judge
        from toolveto_sandbox._network.proxy import serve_proxy
        from toolveto_sandbox._network.server import Server

        needs = self._needs
        with contextlib.ExitStack() as opened:
            unjudged = judged = Dialer(None, self._store, environ)
            if self._rules or self._is_closed:
                judge = Judge(self._guard, self._template, self._needed, needs.ask, self._is_closed)
                opened.callback(judge.close)
                judged = Dialer(judge, self._store, environ)
            server = Server()
            for port, listener in listeners.items():
                if port == _PROXY:
                    server.add(listener, lambda stream: serve_proxy(stream, judged))
                elif port in self._host_ports:
                    server.forward(listener, unjudged, Destination("http", "localhost", port))
                else:
                    server.forward(listener, judged, Destination("http", self._listed[port], port))
            for port in self._published:
                server.publish(port, new_socket)
            address = f"http://127.0.0.1:{listeners[_PROXY].getsockname()[1]}"
            variables = dict.fromkeys(_PROXY_VARIABLES, address) | {"NO_PROXY": _INSIDE}
            variables |= {name.lower(): value for name, value in variables.items()}
            with server.running():
                yield variables | {"NODE_USE_ENV_PROXY": "1"}

    def rows(self) -> list[tuple[str, str]]:
        """What can be reached, and why."""
        rows = [(host, "the program needs it") for host in self._needs.hosts]
        for layer in self._guard.policies:
            for rule in (each for each in layer.rules if each in self._rules):
                why = f"rule {rule.id}" + ", if the others list it too" * (len(self._rules) > 1)
                rows += [(layer.hide(host), why) for host in rule.plugin.network]
                verdict = "asked about" if rule.plugin.unlisted == "ask" else "denied"
                verdict = "only logged" if rule.shadow else verdict
                rows.append((f"any other host is {verdict}", f"rule {rule.id}"))
        if self._is_closed:
            rows.append(("no other host" if rows else "no host", "no trusted rule sets network"))
        elif not self._rules:
            rows.append(("any host, through a proxy", "the policy's store is on a server"))
        if self._store and not self._is_closed:
            rows.append(("never the store's server", "it holds the policy's state"))
        rows += [(f"port {p} of this machine", f"rule {r}") for p, r in self._host_ports.items()]
        rows += [(f"port {p} inside, published", f"rule {r}") for p, r in self._published.items()]
        return rows

    def enforces(self, rule: Rule) -> bool:
        """Whether a rule holds for the program's connections."""
        from toolveto_sandbox._network.judge import is_about_hosts, names_the_tool

        return bool(self._rules) and (names_the_tool(rule) or is_about_hosts(rule))


def _as_trusted(layer: Policy) -> Policy:
    baseline: Policy = layer.edit.baseline if layer.edit else layer
    return baseline


def _sandbox_rules(layer: Policy) -> list[Rule]:
    return [rule for rule in layer.rules if rule.kind == "sandbox"]


def _network_rules(layer: Policy) -> list[Rule]:
    return [rule for rule in _sandbox_rules(layer) if rule.plugin.network is not None]


def _granted(key: str, granting: Policy | None, layers: Sequence[Policy]) -> dict[int, str]:
    """The ports that one text grants and that no other leaves out, each with its rule's id."""

    def listed(text: Policy) -> dict[int, str] | None:
        lists = [(getattr(rule.plugin, key), rule.id) for rule in _sandbox_rules(text)]
        if all(ports is None for ports, _ in lists):
            return None
        return {port: rule for ports, rule in lists for port in ports or ()}

    ports = (granting and listed(granting)) or {}
    for layer in layers:
        for text in (layer.edit.baseline, layer.edit.written) if layer.edit else (layer,):
            if (limit := listed(text)) is not None:
                ports = {port: rule for port, rule in ports.items() if port in limit}
    return ports
