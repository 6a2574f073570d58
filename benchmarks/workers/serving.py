"""The worker's side of a contestant. It needs only the standard library, as it runs in a peer's
environment. Requests and answers are pickles, on stdin and stdout."""

import gc
import mmap
import pickle
import sys
from pathlib import Path


def serve(worker: object) -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        try:
            method, args = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(getattr(worker, method)(*args), answers)
        answers.flush()


def resident_mb() -> float:
    """Resident memory, which unlike tracemalloc sees what RE2 and Rust allocate. Linux only."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6
