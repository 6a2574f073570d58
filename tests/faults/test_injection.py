"""Whatever breaks, in whichever host: no refused call runs, and no secret gets out."""

import asyncio
import contextlib
import signal
import sys
from functools import partial
from typing import Any, NamedTuple

import pytest
from faults.injection import PATIENCE, REPORT, Trial
from faults.injection_hosts import HOSTS, PAUSING, WITHOUT_STOP, drive

from toolveto import Allow


def raises(trial):
    # After the tool has run, an exception may well quote its result.
    raise OSError(f"cannot handle {trial.secret if trial.runs else 'this'}")


def exits(_trial):
    sys.exit(0)


def returns_nonsense(_trial):
    return 42


async def hangs(_trial):
    await asyncio.Event().wait()


async def cancels_itself(_trial):
    raise asyncio.CancelledError


async def is_abandoned(trial):
    """The caller gives up while this step waits. It agrees all the same, too late."""
    if trial.was_cancelled:
        return None
    trial.was_cancelled = True
    await asyncio.sleep(0.002)  # Lets the guard begin to wait.
    trial.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.sleep(PATIENCE / 10)
    return Allow()


class Fault(NamedTuple):
    step: str | None
    way: Any
    #: What must come of the call: refused, withheld or redacted.
    fate: str
    #: The step works until the tool has run.
    is_late: bool = False
    options: tuple = ()

    def __str__(self):
        words = [self.step, self.way and self.way.__name__, self.is_late and "late"]
        words += [f"{key}={value}" for key, value in self.options]
        return "-".join(filter(None, words)) or "control"


FORBIDDEN = (("name", "forbidden"),)
UNATTENDED = (("has_approver", False),)
FAULTS = [
    Fault(None, None, "redacted"),
    Fault(None, None, "refused", options=FORBIDDEN),
    Fault(None, None, "refused", options=UNATTENDED),
    *(
        Fault(step, way, "refused")
        for step in ("rewrite", "pre_tool", "approver", "claim", "mask")
        for way in (raises, returns_nonsense)
    ),
    *(Fault("pre_tool", way, "refused") for way in (exits, cancels_itself)),
    *(Fault("approver", way, "refused") for way in (exits, cancels_itself)),
    *(
        Fault(step, hangs, "refused", options=(("patience", 0.05),))
        for step in ("pre_tool", "approver")
    ),
    *(Fault(step, raises, "refused") for step in ("observe", "store.get", "store.commit")),
    Fault("log", None, "refused"),
    Fault("log", None, "refused", options=FORBIDDEN),
    Fault("mask", raises, "refused", options=FORBIDDEN),
    Fault("store.commit", raises, "refused", options=UNATTENDED),
    *(Fault("post_tool", way, "withheld") for way in (raises, returns_nonsense, exits)),
    *(
        Fault(step, raises, "withheld", is_late=True)
        for step in ("mask", "observe", "store.get", "store.commit")
    ),
    Fault("log", None, "withheld", is_late=True),
    Fault("stop", raises, "redacted"),
    *(
        Fault(step, is_abandoned, "refused")
        for step in ("pre_tool", "approver", "claim", "observe")
    ),
    Fault("post_tool", is_abandoned, "withheld"),
]


def can_happen(host, fault):
    if fault.way is is_abandoned:
        return host != "langchain-sync"  # Ctrl-C does not reach LangGraph's worker threads.
    return host in PAUSING if fault.step and fault.options == UNATTENDED else True


CASES = [(host, fault) for host in HOSTS for fault in FAULTS if can_happen(host, fault)]


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with the signal ignored."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.mark.parametrize(("host", "fault"), CASES, ids=str)
def test_a_fault_lets_nothing_through(host, fault, tmp_path, caplog):
    trial = Trial(tmp_path, **dict(fault.options))
    breakage = partial(trial.break_step, fault.step, fault.way)
    if fault.is_late:
        trial.after_the_tool = breakage
    elif fault.step and fault.step.startswith("store."):
        # Only once the call has begun, since the agent starts no turn without its store.
        trial.at_the_first_step(breakage)
    elif fault.step:
        breakage()

    with trial.guard:
        seen = drive(host, trial)

        assert trial.runs == (0 if fault.fate == "refused" else 1)
        assert trial.secret not in seen + trial.logged() + caplog.text
        assert (REPORT in seen) == (fault.fate == "redacted")
        if fault.step == "stop":  # A broken hook sends the run back, but cannot trap it.
            assert trial.strikes == (0 if host in WITHOUT_STOP else 3)
        elif fault.way:
            assert trial.strikes
        assert trial.has_its_quota() == (fault.fate == "refused")
