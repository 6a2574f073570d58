"""Kind `dlp`: keeps secrets and personal data out of calls, results and logs."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import attrs

import toolveto
from toolveto import Ask, Call, Context, Deny, Guard, Result, Scope, Selector, ValuePath
from toolveto_dlp._data import redact
from toolveto_dlp._detection import Detection, scrub_result
from toolveto_dlp._findings import Finding, obstacle_in, placeholder
from toolveto_dlp._restoring import PlaceholderGuard, Places, Restorer, is_under, note_given
from toolveto_dlp._tokens import Vault, map_with_paths, scanner_of

__all__ = ["protect"]

_WRITE_TOOLS = Scope(["write", "edit", "bash", "*:write*", "*:edit*"])


@toolveto.kind("dlp", effect="inspect", stage="redact", whole_result=True)
@attrs.frozen
class Dlp(Detection):
    """The kind that finds sensitive values in results and arguments, and masks them in logs."""

    results: Literal["redact", "tokenize", "withhold", "log", "off"] = "redact"
    args: Literal["deny", "ask", "redact", "log", "off"] = "off"
    restore_to: Scope | dict[str, tuple[ValuePath, ...]] = attrs.Factory(Scope)
    #: The tools that may not be given a placeholder.
    write_tools: Scope = _WRITE_TOOLS
    _places: Places = attrs.field(init=False, repr=False)

    @_places.default
    def _list_places(self) -> Places:
        if self.restore_to and self.results != "tokenize":
            raise ValueError('restore_to has no tokens to restore. Set results = "tokenize".')
        return Places.listed(self.restore_to)

    @property
    def companion(self) -> Restorer | PlaceholderGuard | None:
        if self.results == "tokenize":
            return Restorer(self._places)
        guards_writes = self.results == "redact" and self.write_tools
        return PlaceholderGuard(Selector(self.write_tools)) if guards_writes else None

    @property
    def idle_hooks(self) -> list[str]:
        needed = {
            "rewrite": self.args == "redact",
            "pre_tool": self.args in ("deny", "ask", "redact")
            or self.results == "tokenize"
            or bool(self.files),
            "post_tool": self.results != "off" or self.args == "log",
        }
        return [hook for hook, is_needed in needed.items() if not is_needed]

    @property
    def profile(self) -> toolveto.Profile:
        replaces: Literal["changes", "keeps"] = (
            "changes" if self.results in ("redact", "tokenize") else "keeps"
        )
        return toolveto.Profile(
            verdicts=("ask", "deny") if self.args == "ask" else ("deny",),
            blanket=True,
            results="withholds" if self.results == "withhold" else replaces,
            reads=("args.**", "cwd", "root") if self.files and self.args != "off" else ("args.**",),
            adds=(),
            marks=("[REDACTED:", "[TOKEN:"),
            memory="session",
            counts=False,
        )

    @toolveto.hookimpl
    def rewrite(self, call: Call) -> Mapping[str, Any] | None:
        if env_files := self._sources.env_files:
            env_files.before(call)
        args, found = self.scrub(call.args, spares_streams=True)
        # Arguments with an object that cannot be redacted stay as they are, and pre_tool denies.
        return args if found and not obstacle_in(found) else None

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Ask | Deny | None:
        if env_files := self._sources.env_files:
            env_files.catch_up(call)
        args = call.args
        if self.results == "tokenize":
            # Reading the state denies a call with no session now, before the tool has run.
            vault = Vault(ctx.state)
            # A value in a place where it may be restored is no leak.
            if self.args in ("deny", "ask") and (paths := self._places.paths(call)):
                known = scanner_of(vault.hidden.index().find)
                args = map_with_paths(
                    args,
                    lambda text, at: (
                        redact(known, text, placeholder)[0] if is_under(at, paths) else text
                    ),
                )
        if self.args in ("off", "log") or (self.args == "redact" and _is_flat(args)):
            return None
        found = self.scrub(args, spares_streams=True)[1]
        hits = [finding for finding in found if not finding.obstacle]
        if hits and self.args != "redact":
            reason = f"The arguments hold sensitive data: {_describe(hits)}."
            return (
                Ask(reason) if self.args == "ask" else Deny(f"{reason} Leave it out of the call.")
            )
        if obstacle := obstacle_in(found):
            return (Ask if self.args == "ask" else Deny)(f"The arguments hold {obstacle}")
        return None

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> Result | Deny | None:
        if env_files := self._sources.env_files:
            env_files.catch_up(call, [result.data, result.error and result.error.message])
        final = result if self.results == "off" else self._treat(result, ctx)
        if isinstance(final, Result) and self.args == "log":
            found = self.scrub(call.args, spares_streams=True)[1]
            final = _noted(final, "dlp_args", _counts(found)) if found else final
        return None if final is result else final

    def _treat(self, result: Result, ctx: Context) -> Result | Deny:
        if self.results == "tokenize":
            with Vault(ctx.state).issuing() as token_for:
                scrubbed, found = scrub_result(result, partial(self.scrub, replace=token_for))
        else:
            scrubbed, found = scrub_result(result, self.scrub)
        if not found:
            return result
        counts = _counts(found)
        if self.results == "log":
            return _noted(result, "dlp", counts)
        if obstacle := obstacle_in(found):
            return Deny(f"It holds {obstacle}")
        if self.results == "withhold":
            return Deny(f"It holds sensitive data: {', '.join(counts)}.")
        if self.results == "redact":
            note_given(ctx, counts)
        # The guard moves these counts from the metadata to the event.
        metadata = {**scrubbed.metadata, toolveto.REDACTIONS: counts}
        return Result(scrubbed.data, scrubbed.error, metadata)

    @toolveto.hookimpl
    def mask(self, value: Any, call: Call) -> Any:
        try:
            # Another rule may have denied the call before this one saw it.
            if env_files := self._sources.env_files:
                env_files.before(call)
            return self.scrub(value)[0]
        except toolveto.PluginError as error:
            # A broken detector also fails on the reason that reports it, which would be lost.
            if isinstance(value, str) and str(error) in value:
                return f"A dlp rule failed: {error}."
            raise


def protect(guard: Guard, value: Any, *, session: str | None, source: str = "message") -> Any:
    """A value, such as the user's message, as the rules would leave a result of the tool `source`.

    It gets the same redactions and the same tokens. Raises Denied if a rule withholds it.
    """
    call = Call(source, session=session)
    rules = (rule for policy in guard.policies for rule in policy.rules)
    if not any(
        isinstance(rule.plugin, Dlp) and rule.selector.scope.includes(call) for rule in rules
    ):
        raise toolveto.ToolvetoError(
            f"No dlp rule would look at it. Add {source!r} to one's scope."
        )
    result = guard.screen(call, Result(value))
    if result.error:
        raise toolveto.Denied(result.error)
    return result.data


def _is_flat(args: Mapping[str, Any]) -> bool:
    return all(isinstance(each, (str, int, float)) for each in args.values())


def _counts(found: list[Finding]) -> Counter[str]:
    return Counter(finding.label for finding in found)


def _describe(found: list[Finding]) -> str:
    first: dict[str, str] = {}
    for finding in found:
        first.setdefault(finding.label, finding.path)
    places = first.items()
    return ", ".join(f"{detector} in {path or 'the name of one'}" for detector, path in places)


def _noted(result: Result, key: str, counts: Counter[str]) -> Result:
    """The result with counts in its metadata, beside any that another rule put there."""
    earlier = result.metadata.get(key)
    merged = {**(earlier if isinstance(earlier, Mapping) else {}), **counts}
    return attrs.evolve(result, metadata={**result.metadata, key: merged})
