"""Kind `gated-allowlist`: run only what a trusted tool produced earlier in the session."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import attrs
from attrs.validators import gt, optional

import toolveto
from toolveto import (
    Allow,
    Ask,
    Call,
    Context,
    Deny,
    Profile,
    Regex,
    Result,
    Scope,
    Selector,
    State,
    ValuePath,
)
from toolveto_gated_allowlist._statements import Statement, split

__all__: list[str] = []

_SQL_WORD = re.compile("select|with|explain", re.IGNORECASE)
_WRITES_THAT_LOOK_LIKE_READS = (
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
    "WITH old AS (SELECT id FROM t) DELETE FROM t",
    "EXPLAIN ANALYZE DELETE FROM t",
    "INSERT INTO t SELECT * FROM u",
)


@toolveto.kind("gated-allowlist", effect="inspect", stage="trust")
@attrs.frozen
class GatedAllowlist:
    """A rule that permits a statement only if `source_tool` returned it in this session.

    Its state maps a digest of each recorded value to how often that has been used since.
    """

    stmt_param: ValuePath
    source_tool: Scope = attrs.field()
    result_path: ValuePath | None = None
    state_key: str | None = None
    read_pattern: Regex | None = attrs.field(default=None)
    read_dialect: str | None = None
    uses: int | None = attrs.field(default=None, validator=optional(gt(0)))
    ttl_seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    bind_params: tuple[ValuePath, ...] = ()
    action: Literal["deny", "ask"] = "deny"
    _reads: Selector | None = attrs.field(init=False, repr=False, eq=False)

    # Not ttl_seconds, since each record is stored with its life and would outlast a shorter one.
    adjustable: ClassVar = ("uses", "read_pattern", "read_dialect", "action")

    @_reads.default
    def _build_read_selector(self) -> Selector | None:
        if self.read_dialect is None:
            return None
        if self.read_pattern:
            raise ValueError("has both read_pattern and read_dialect. Keep one.")
        test = {"param_path": "sql", "op": "sql", "value": "read", "dialect": self.read_dialect}
        try:
            return toolveto.selector({"scope": "*", "matcher": test})
        except ValueError as error:
            cause = str(error).removeprefix("matcher: ")
            raise ValueError(f"read_dialect uses the op of toolveto-sql: {cause}") from error

    @source_tool.validator
    def _names_a_tool(self, _field: object, scope: Scope) -> None:
        if not scope:
            raise ValueError("source_tool is empty, so nothing could be recorded. Name a tool.")

    @read_pattern.validator
    def _is_selective(self, _field: object, pattern: Regex | None) -> None:
        if pattern and pattern.match("") and pattern.match("\0"):
            raise ValueError("read_pattern matches every statement. Narrow it or remove it.")

    @property
    def watches(self) -> tuple[Selector, ...]:
        return (Selector(self.source_tool),)

    @property
    def idle_hooks(self) -> tuple[str, ...]:
        return () if self.uses or self.ttl_seconds else ("claim",)

    @property
    def profile(self) -> Profile:
        arguments = (f"args.{path}" for path in (self.stmt_param, *self.bind_params))
        return Profile(
            verdicts=("allow", "ask", "deny") if self.action == "ask" else ("allow", "deny"),
            results="keeps",
            reads=(*arguments, "result", *(["clock"] if self.ttl_seconds else [])),
            memory="session",
            counts=bool(self.uses),
            shared_state=self.state_key or "",
            awaits=(("source_tool", self.source_tool, "nothing is ever recorded"),),
            findings=tuple(self._mistakes()),
        )

    def _mistakes(self) -> Iterator[tuple[str, str, str]]:
        if self.read_pattern and _SQL_WORD.search(self.read_pattern.pattern):
            writes = (each for sql in _WRITES_THAT_LOOK_LIKE_READS for each in (sql, sql.lower()))
            if write := next(filter(self.read_pattern.match, writes), None):
                yield (
                    "writing-read-pattern",
                    f"Its read_pattern takes `{write}` for a read, so that passes the gate "
                    "unrecorded.",
                    'Replace it with read_dialect, as in read_dialect = "postgres", '
                    "which parses SQL.",
                )

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Allow | Ask | Deny:
        _, objection = self._records_for(call, ctx)
        if objection and self.action == "ask":
            return Ask(objection.reason, piece=objection.piece)
        return objection or Allow("The gate lets this through.")

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> Deny | None:
        # Since pre_tool, a record may have expired or gone to another call.
        spent, objection = self._records_for(call, ctx)
        if objection and not (ctx.approved and self.action == "ask"):
            return objection
        for key, times in spent.items():
            if times:
                self._state(ctx).increment(key, times)
        return None

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        if result.error or not call.session or not self.source_tool.includes(call):
            return
        binding = self._binding(call)
        path = ValuePath(f"*.{self.result_path}" if self.result_path else "*")
        for value in path.pieces([result.data]):
            if text := _text(value):
                self._state(ctx).set(_key(text, split(text), binding), 0, self.ttl_seconds)

    def _records_for(self, call: Call, ctx: Context) -> tuple[Counter[str], Deny | None]:
        """The records that a call would use, and the first part of it that has none."""
        texts = [_text(value) for value in self.stmt_param.pieces(call.args)]
        objection = None
        if not texts or not all(texts):
            objection = self._deny(f"{self.stmt_param} is missing, empty or not text.")
        binding = self._binding(call)
        spent: Counter[str] = Counter()

        def take(key: str) -> bool:
            used = self._state(ctx).get(key)
            available = used is not None and (not self.uses or used + spent[key] < self.uses)
            spent[key] += available
            return available

        for text in filter(None, texts):
            # A person may let the call run, and it then uses up the records that it has.
            if objection and self.action == "deny":
                break
            if self._is_proved_read(text):
                continue
            statements = split(text)
            writes = self._writes(statements)
            if writes == [] or take(_key(text, statements, binding)):
                continue
            if writes is None:
                objection = objection or self._deny(
                    f"This {self.stmt_param} was not recorded, and SQL dialects would split it "
                    "differently, so it passes only exactly as recorded.",
                    text,
                )
            for each in writes or ():
                if not take(_key(each.text, [each], binding)):
                    why = f"This {self.stmt_param} is not on record in this session."
                    objection = objection or self._deny(why, each.text)
        return spent, objection

    def _writes(self, statements: list[Statement] | None) -> list[Statement] | None:
        """The statements that need a record."""
        if statements is None:
            return None
        if len(statements) > 1 and statements[-1].text and not statements[-1].code:
            statements = statements[:-1]  # A closing comment is not a statement.
        if self.read_pattern:
            is_read = self.read_pattern.match
            return [each for each in statements if not (each.code and is_read(each.code))]
        if len(statements) == 1:
            return statements  # The whole text was not proved to be a read.
        return [each for each in statements if not self._is_proved_read(each.text)]

    def _is_proved_read(self, text: str) -> bool:
        return self._reads is not None and self._reads.covers(Call("sql", {"sql": text}))

    def _binding(self, call: Call) -> str:
        values = [path.find(call.args) for path in self.bind_params]
        return json.dumps(values, sort_keys=True, default=repr)

    def _state(self, ctx: Context) -> State:
        return ctx.shared_state(self.state_key) if self.state_key else ctx.state

    def _deny(self, why: str, text: str = "") -> Deny:
        advice = f"Call {self.source_tool} first, and pass exactly what it returns"
        if self.action == "ask":  # A person reads this, and cannot make the call.
            advice = f"The gate passes only what {self.source_tool} returned"
        if self.bind_params:
            advice += f", with the same {' and '.join(map(str, self.bind_params))}"
        if self.uses or self.ttl_seconds:
            advice += ". An earlier result may have expired or been used up"
        return Deny(f"{why} {advice}.", piece=(str(self.stmt_param), text) if text else None)


def _text(value: Any) -> str:
    """A statement or an id as text; empty for anything else."""
    is_usable = isinstance(value, (str, int)) and not isinstance(value, bool)
    return str(value) if is_usable and str(value).strip() else ""


def _key(text: str, statements: list[Statement] | None, binding: str) -> str:
    """A record's key, which two texts share only if they are the same statements."""
    identity = text if statements is None else [each.text for each in statements]
    return hashlib.sha256(json.dumps([identity, binding]).encode()).hexdigest()
