"""Waiting for the threads that prune audit logs."""

import threading


def wait_for_pruning():
    for thread in threading.enumerate():
        if thread.name == "toolveto-prune":
            thread.join()
