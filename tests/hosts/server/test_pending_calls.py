"""Calls that a host stops waiting for each get a last record."""

import asyncio

from support import guard_of
from toolveto import Call
from toolveto_common.pending import PendingCall, PendingCalls


def test_a_cancellation_costs_no_abandoned_call_its_record():
    guard, ended = guard_of(), []

    async def main():
        all_ended, pending = asyncio.Event(), PendingCalls(most_entries=10)

        async def observe(event):
            if event.kind == "result":
                ended.append(event.call.id)
                abandoning.cancel()
                if len(ended) == 4:
                    all_ended.set()

        guard.add("observe", "log", observe)
        for name in "abcd":
            await pending.add(
                name, PendingCall.of(guard, await guard.aadmit(Call("t", id=name))), None
            )
        abandoning = asyncio.ensure_future(pending.abandon_all())
        await asyncio.wait_for(all_ended.wait(), 10)

    asyncio.run(main())
    assert ended == list("abcd")
