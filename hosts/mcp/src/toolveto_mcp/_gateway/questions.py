"""The servers' own requests to a client, under ids and progress tokens that are the gateway's."""

import asyncio
import itertools

import attrs

from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Id, Message, meta_of
from toolveto_mcp._relay import Relay, Send

TOKEN = "progressToken"
_MOST_FOR_A_SERVER = 1000


@attrs.frozen
class Question:
    """A server's open request to the client, with the id and the token that the server gave it."""

    prefix: str
    relay: Relay
    id: Id
    token: object


class Questions:
    """One client's open questions, and the messages that are on their way back to servers."""

    def __init__(self) -> None:
        #: By the id that the client sees.
        self.open: dict[Id, Question] = {}
        self.deliveries: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count(1)

    def ask(self, prefix: str, relay: Relay, asked: Message, send: Send | None) -> None:
        """Pass a server's request on by `send`. Without that, the client cannot be asked."""
        self.open = {id: each for id, each in self.open.items() if not each.relay.ended.done()}
        is_flooding = sum(each.relay is relay for each in self.open.values()) >= _MOST_FOR_A_SERVER
        if asked["method"] == "ping":
            self.deliver(relay, messages.success(asked["id"], {}))
        elif is_flooding or not send:
            text = "The client cannot be asked."
            self.deliver(relay, messages.failure(asked["id"], messages.METHOD_NOT_FOUND, text))
        else:
            id, token = next(self._numbers), meta_of(asked).get(TOKEN)
            self.open[id] = Question(prefix, relay, asked["id"], token)
            send({**(asked if token is None else messages.with_meta(asked, {TOKEN: id})), "id": id})

    def cancel(self, relay: Relay, own_id: object) -> list[Id]:
        """Drop a request that its server has cancelled. Returns the client's ids for it."""
        ids = [id for id, each in self.open.items() if each.relay is relay and each.id == own_id]
        for id in ids:
            del self.open[id]
        return ids

    def deliver(self, relay: Relay, message: Message) -> None:
        """Send a server a message. One that stalls must not hold up the client's next."""
        self.deliveries.add(task := asyncio.create_task(relay.accept(message)))
        task.add_done_callback(self.deliveries.discard)
