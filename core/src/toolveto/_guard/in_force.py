"""The policy in force in one guard, and putting another in its place while calls go on."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
import weakref
from collections.abc import Callable

from toolveto._guard.additions import Additions
from toolveto._guard.layer import Layer
from toolveto._guard.lifecycle import Lifecycle
from toolveto._guard.places import place_layers
from toolveto._guard.runtime import Opened, Runtime, Settings
from toolveto._kernel.verdicts import GUARD, Opinion
from toolveto._policy.checking import Fault, PolicyError
from toolveto._policy.collector import collector_paused
from toolveto._policy.model import Part
from toolveto._policy.policy import Policy

_NONE_YET = "No policy has loaded yet."


class InForce:
    """One guard's current Lifecycle.

    A call takes it once, and a swap replaces it whole, so no call sees parts of two policies. The
    plugins of a replaced policy stay open until no call holds its layers.
    """

    def __init__(self, runtime: Runtime, namespace: str, parent: InForce | None = None) -> None:
        self.runtime = runtime
        self.parent = parent
        #: A call that comes after this, on the monotonic clock, first runs `when_due`.
        self.due = math.inf
        self.when_due: Callable[[], None] = lambda: None
        self.is_closed = False
        #: Whether it denies every call, since no policy has loaded yet.
        self.is_waiting = False
        #: The namespace of its paused calls, handlers and forks, which the first policy settles.
        self.namespace = self._root = namespace
        self._additions: Additions | None = None
        self._layers: tuple[Layer, ...] = ()
        self._steps: Lifecycle
        #: The layers that are still in use, and what they and the approvers have opened.
        self._in_use: list[weakref.ref[Layer]] = []
        self._opened: dict[contextlib.ExitStack, weakref.ref[Opened]] = {}
        self._locks: dict[int, threading.RLock] = {}

    @property
    def lock(self) -> threading.RLock:
        """Held by whoever loads or closes. A forked process has its own, which nobody holds."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @property
    def additions(self) -> Additions:
        assert self._additions is not None
        return self._additions

    @property
    def own_policy(self) -> Policy:
        """The policy that this guard was given, whatever lies under it."""
        return self._layers[-1].policy

    def current(self) -> Lifecycle:
        """The steps that a new call goes through."""
        if self.parent is None:
            if time.monotonic() > self.due:
                self.when_due()
            return self._steps
        under, steps = self.parent.current(), self._steps
        if steps.under is not under or steps.own is not self._layers:
            self._steps = steps = self._assemble(self._layers, under.settings, under)
        return steps

    def swap(self, policy: Policy) -> None:
        """Put a policy in force. If that raises PolicyError, nothing has changed."""
        under, known = self.parent.current() if self.parent else None, set(self._opened)
        try:
            if under:
                _refuse_root_settings(policy, under)
                settings = under.settings
            else:
                settings = self.runtime.prepare(policy)
                self._keep_open(settings.opened)
            with collector_paused(sum(len(layer.rules) for layer in policy.layers)):
                layers = self._open(policy, settings)
        except BaseException:
            for plugins in [each for each in self._opened if each not in known][::-1]:
                plugins.close()
            raise
        if not under:
            self.runtime.adopt(settings)
        self._layers, self._steps = layers, self._assemble(layers, settings, under)
        self.is_waiting = False
        if under:
            self.runtime.forks[id(self)] = self

    def release_replaced(self) -> None:
        """After a swap: have idle forks, and abandoned calls, let go of the policy before."""
        self.runtime.release_abandoned()
        for reference in self.runtime.forks.valuerefs():
            if fork := reference():
                fork.current()

    def deny_all(self, why: str) -> None:
        """Have an empty policy stand in for a first one that has not arrived yet."""
        self.is_waiting = True
        self._layers[-1].closed = Opinion("deny", GUARD, f"{_NONE_YET} {why}", failed=True)

    def close_unused(self) -> None:
        """Close the plugins of replaced policies, once their last call has finished."""
        self._in_use = [layer for layer in self._in_use if layer()]
        for plugins in [each for each, user in self._opened.items() if not user()]:
            del self._opened[plugins]
            plugins.close()

    def close(self) -> None:
        self.is_closed = True
        for reference in self._in_use:
            if layer := reference():
                layer.close()
        with contextlib.ExitStack() as closing:
            if self.parent is None:
                closing.callback(self.runtime.close_store)
            for plugins in self._opened:
                closing.push(plugins)

    def _open(self, policy: Policy, settings: Settings) -> tuple[Layer, ...]:
        layers = []
        for placed in place_layers(policy, self._root):
            is_top = placed.policy is policy
            if is_top and self._additions is None:
                self.namespace = placed.namespace
                self._additions = Additions(self.runtime, placed.namespace)
            additions = self.additions if is_top else Additions(self.runtime, placed.namespace)
            self._keep_open(opened := Opened(self.runtime, placed.policy, settings))
            layers.append(Layer(placed, self.runtime, opened, additions))
        self._in_use += map(weakref.ref, layers)
        return tuple(layers)

    def _keep_open(self, opened: Opened | None) -> None:
        if opened:
            self._opened[opened.plugins] = weakref.ref(opened)

    def _assemble(
        self, layers: tuple[Layer, ...], settings: Settings, under: Lifecycle | None = None
    ) -> Lifecycle:
        return Lifecycle(layers, under, self.runtime, settings, self.namespace, self.additions)


def _refuse_root_settings(policy: Policy, under: Lifecycle) -> None:
    """A fork may only repeat the root's settings, as it does if both extend one base."""
    root = under.stacks[0][-1].policy.root_settings

    def is_new(key: str, value: object) -> bool:
        if isinstance(value, Part) and key in root:
            return bool(value.identity != root[key].identity)
        return bool(value != root.get(key))

    if keys := ", ".join(key for key, value in policy.root_settings.items() if is_new(key, value)):
        message = f"a fork uses the root's settings, so it cannot set {keys}. Move them there."
        raise PolicyError([Fault(policy.source, "", message)])
