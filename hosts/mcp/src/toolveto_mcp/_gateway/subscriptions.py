"""What a gateway's clients have asked to hear of, and the servers' subscriptions behind that."""

import asyncio
from collections import Counter

from toolveto_common.mcp.messages import Message
from toolveto_mcp._gateway.eras import CHANGES
from toolveto_mcp._gateway.member import Member
from toolveto_mcp._peers import Caller, Exchange

UPDATED = "notifications/resources/updated"
RESOURCES = "resourceSubscriptions"

#: A server, and its own URI for a resource.
Resource = tuple[Member, str]


class Subscriptions:
    """A router's subscriptions. A server is subscribed to a resource once, for all who want it."""

    def __init__(self) -> None:
        self._listeners: dict[int, tuple[Exchange, Message]] = {}
        #: How many subscriptions each resource has, under each URI by which the client knows it.
        self.watched: dict[Resource, Counter[str]] = {}

    def watch(self, resource: Resource, uri: str, caller: Caller, *, once: bool) -> None:
        """Count a subscription. With `once`, as in a session, a repeat is not another."""
        if resource not in self.watched:
            resource[0].tell("resources/subscribe", {"uri": resource[1]}, caller)
        counts = self.watched.setdefault(resource, Counter())
        counts[uri] = 1 if once else counts[uri] + 1

    def unwatch(self, resource: Resource, uri: str, caller: Caller) -> None:
        if resource in self.watched:
            self.watched[resource] -= Counter([uri])
            if not self.watched[resource]:
                del self.watched[resource]
                resource[0].tell("resources/unsubscribe", {"uri": resource[1]}, caller)

    async def serve(self, exchange: Exchange, agreed: Message) -> None:
        """Give a stateless client the agreed news, until it drops its request."""
        exchange.announce("notifications/subscriptions/acknowledged", {"notifications": agreed})
        self._listeners[id(exchange)] = exchange, agreed
        try:
            await asyncio.Future[None]()
        finally:
            del self._listeners[id(exchange)]

    def tell(self, method: str, params: Message) -> None:
        """Pass news to the stateless clients that asked for it."""
        for exchange, agreed in self._listeners.values():
            if CHANGES.get(method) in agreed or params.get("uri") in agreed.get(RESOURCES, ()):
                exchange.announce(method, params)
