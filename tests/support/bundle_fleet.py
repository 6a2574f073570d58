"""Processes that each watch a policy and make calls, until their standard input closes.

Run as `python bundle_fleet.py POLICY COUNT PAUSE`. Each prints a line of JSON when what it sees
changes, and one when it ends. They are forked before any has a guard, to share the imports' cost.
"""

import json
import logging
import os
import select
import sys
import time
import traceback

from toolveto import Call, Guard, catalog


def report(**fields):
    os.write(1, f"{json.dumps({'pid': os.getpid(), 'at': time.time(), **fields})}\n".encode())


def work(policy, pause):
    last, calls = None, 0
    with Guard.from_file(policy, watch=True) as guard:
        while not select.select([0], [], [], pause)[0]:
            ran = {}

            def tool(ran=ran, **args):
                ran.update(args)
                time.sleep(pause)  # So that swaps find calls in flight.
                return "x" * 10_000

            result = guard.run(Call("pay", session=str(os.getpid())), tool)
            calls += 1
            status = guard.status
            seen = {
                "args": ran,
                "size": len(result.data or ""),
                "error": result.error and str(result.error),
                "revision": status.layers[0].revision,
                "fault": status.fault[:1000],
            }
            if seen != last:
                report(**(last := seen))
    report(calls=calls)


def main(policy, count, pause):
    logging.disable()
    catalog.stores.load("sqlite")
    catalog.sources.load("http")
    with Guard.from_dict({"state": {"url": f"sqlite:///{policy}.warm-up.db"}}):
        pass
    for _ in range(int(count)):
        if not os.fork():
            try:
                work(policy, float(pause))
            except BaseException:
                report(crash=traceback.format_exc()[-2000:])
            os._exit(0)
    for _ in range(int(count)):
        os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
