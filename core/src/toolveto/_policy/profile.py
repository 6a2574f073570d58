"""What a kind says about one of its rules, for programs that reason about a policy."""

from typing import Literal, get_args

import attrs
from attrs.validators import deep_iterable, in_, instance_of

from toolveto._kernel.verdicts import Verdict
from toolveto._matching.subject import Scope

_Results = Literal["keeps", "changes", "withholds"]
_Memory = Literal["none", "session", "global", "unknown"]
_TEXTS = deep_iterable(instance_of(str), instance_of(tuple))
_EVERYTHING = ("args.**", "cwd", "context", "result", "clock", "approver", "folder")


@attrs.frozen(kw_only=True)
class Profile:
    """The most that a rule may do. Each default is the cautious one. It changes no verdict."""

    #: The verdicts that it may give a call, apart from its `on_opaque`.
    verdicts: tuple[Verdict, ...] = attrs.field(
        default=get_args(Verdict), validator=deep_iterable(in_(get_args(Verdict)))
    )
    #: Whether it gives its one verdict to every call that its scope and matcher select.
    unconditional: bool = False
    #: The tools that it allows, and those that it denies, by name alone.
    allows: Scope = attrs.field(default=Scope(), validator=instance_of(Scope))
    denies: Scope = attrs.field(default=Scope(), validator=instance_of(Scope))
    #: Whether it treats every tool alike, so that no tool counts as governed because of it.
    blanket: bool = False
    #: The most that it does to a result.
    results: _Results = attrs.field(default="withholds", validator=in_(get_args(_Results)))
    #: What its verdicts depend on beyond its selectors: paths in the call, and the words above.
    reads: tuple[str, ...] = attrs.field(default=_EVERYTHING, validator=_TEXTS)
    #: The top-level arguments that its `rewrite` may add. `*` stands for any.
    adds: tuple[str, ...] = attrs.field(default=("*",), validator=_TEXTS)
    #: How each text that its `mask` leaves in place of a value starts.
    marks: tuple[str, ...] = attrs.field(default=(), validator=_TEXTS)
    #: Whether it remembers each session apart, all of them together, or nothing.
    memory: _Memory = attrs.field(default="unknown", validator=in_(get_args(_Memory)))
    #: Whether it remembers the calls that it judges, besides those that it watches.
    counts: bool = True
    #: How long it remembers a call. None means that it may do so for ever.
    window_seconds: float | None = None
    #: The name that it passes to `ctx.shared_state`, if any.
    shared_state: str = ""
    #: Each as a setting's name, the tools of which one must run, and what follows if none can.
    awaits: tuple[tuple[str, Scope, str], ...] = ()
    #: The mistakes in its own settings, each as a code, a cause and a fix.
    findings: tuple[tuple[str, str, str], ...] = ()
