"""Which limit a field's evidence supports, and the values that go into it."""

from collections import Counter
from decimal import Decimal
from typing import Literal

import attrs

from toolveto import Call, ValuePath
from toolveto_shell.analysis import Command, split_commands
from toolveto_workbench._learning import vocabulary
from toolveto_workbench._learning.privacy import Privacy
from toolveto_workbench._learning.survey import ANY, Field, Shape, Survey, number_in
from toolveto_workbench._learning.values import (
    drastic_uses,
    folder_of,
    host_of,
    is_argument_list,
    is_unbounded,
    sql_values,
    statements_in,
    value_for,
)
from toolveto_workbench._learning.vocabulary import ends_with, mentions

Op = Literal["shell", "sql", "host", "path", "gt", "equals"]

MOST_VALUES = 500
_NEARLY_ALL = 0.9
_HEADROOM = 3
_SESSIONS_FOR_AN_OPTION = 3
_SESSIONS_FOR_A_SET = 10
#: A whole number this large, which is not money, is an id or a time.
_LARGEST_COUNT = 1_000_000


@attrs.define
class Limit:
    """What one field of one tool may hold."""

    tool: str
    path: ValuePath
    op: Op
    field: Field
    #: Whether every call had a value here.
    required: bool
    values: Counter[str] = attrs.Factory(Counter)
    #: Shell values that cover no further words, and the drastic uses that were seen.
    exact: Counter[str] = attrs.Factory(Counter)
    drastic: set[str] = attrs.Factory(set)
    #: Whether a person was asked about a larger number than any that passed unasked.
    is_bounded: bool = False

    @property
    def ceiling(self) -> Decimal:
        """A round number, from 3 to 7.5 times the largest seen. If it is bounded, the largest."""
        if self.is_bounded:
            return self.field.largest
        least = self.field.largest * _HEADROOM
        rounds = (Decimal(step).scaleb(least.adjusted()) for step in (1, 2, 5, 10))
        return next(number for number in rounds if number >= least)

    def bound_by(self, asked: Call) -> None:
        """Take note of a call that a person was asked about."""
        if self.op == "gt":
            numbers = filter(None, map(number_in, self.path.pieces(asked.args)))
            self.is_bounded |= any(number > self.field.largest for number in numbers)

    def gather(self, call: Call, privacy: Privacy) -> None:
        if self.op == "shell":
            for line in self.path.find(call.args):
                self._gather_line(line, call, privacy)
        elif self.op == "sql":
            for text in self.path.pieces(call.args):
                if isinstance(text, str):
                    self._gather_sql(text, call)
        elif self.op in ("host", "path"):
            for piece in self.path.pieces(call.args):
                if not isinstance(piece, str) or not piece:
                    continue
                if self.op == "host":
                    _count(self.values, host_of(piece, privacy))
                else:
                    _count(self.values, folder_of(piece, call, privacy))

    def _gather_sql(self, text: str, call: Call) -> None:
        statements = statements_in(text, call)
        values = [sql_values(each, call) for each in statements]
        if all(values):
            self.values.update(value for each in values for value in each)
            if any(is_unbounded(each, call) for each in statements):
                self.drastic.add("unbounded")
            if len(statements) > 1:
                self.drastic.add("several")

    def _gather_line(self, line: object, call: Call, privacy: Privacy) -> None:
        pieces = [] if is_argument_list(line) else split_commands(line, call)
        commands = [piece for piece in pieces if isinstance(piece, Command)]
        # In text that is not all shell, a word that seems to be a program may be anything.
        if len(commands) < len(pieces):
            return
        for command in commands:
            if value := value_for(command, privacy):
                _count(self.exact if value.exact else self.values, value.text)
                self.drastic.update(drastic_uses(command))


def limits_of(tool: str, survey: Survey, privacy: Privacy) -> list[Limit]:
    limits = []
    for steps, field in survey.fields(tool):
        names = [step for step in steps if step != ANY]
        if field.count and (op := _choose_op(names[-1], field, privacy)):
            always = field.given == survey.tools[tool].tables and not field.blanks
            limit = Limit(tool, ValuePath(".".join(steps)), op, field, always and ANY not in steps)
            if op == "equals":
                limit.values.update(list(field.options or ()))
            limits.append(limit)
    return limits


def _choose_op(name: str, field: Field, privacy: Privacy) -> Op | None:
    if _holds_sql(name, field):
        return "sql"
    if _holds_commands(name, field):
        return "shell"
    urls = field.share(Shape.URL)
    if urls >= _NEARLY_ALL or (
        ends_with(name, vocabulary.URL) and urls + field.share(Shape.HOST) > 0.5
    ):
        return "host"
    if _holds_paths(name, field):
        return "path"
    if _holds_amounts(name, field):
        return "gt"
    return "equals" if _holds_options(name, field, privacy) else None


def _holds_sql(name: str, field: Field) -> bool:
    if ends_with(name, vocabulary.SQL):
        return field.share(Shape.NUMBER) < 1
    return field.share(Shape.SQL) >= (0.25 if mentions(name, vocabulary.QUERY) else 0.5)


def _holds_commands(name: str, field: Field) -> bool:
    if ends_with(name, vocabulary.COMMAND):
        # An editor's `command` is a single word, such as "view".
        return field.share(Shape.LIKELY_RUNS) >= 0.25
    return field.share(Shape.COMMAND) >= 0.3 and field.share(Shape.COULD_RUN) >= 0.8


def _holds_paths(name: str, field: Field) -> bool:
    if ends_with(name, vocabulary.PATH):
        return field.share(Shape.ONE_LINE) >= _NEARLY_ALL and not field.share(Shape.URL)
    return field.share(Shape.PATH) >= _NEARLY_ALL


def _holds_amounts(name: str, field: Field) -> bool:
    is_id = ends_with(name, vocabulary.IDENTIFYING - vocabulary.MONEY)
    words = vocabulary.words_in(name)
    # `price_per_person` and `amount_to_card` only end as an id would.
    if field.largest <= 0 or (is_id and words[0] != "amount" and "per" not in words):
        return False
    if mentions(name, vocabulary.MONEY):
        # Better to ask about a stray "n/a" than to leave payments without a ceiling.
        return field.share(Shape.NUMBER) >= 0.5
    is_quantity = field.largest < _LARGEST_COUNT or field.largest % 1 != 0
    is_quantity = is_quantity and not mentions(name, vocabulary.POSITION)
    return is_quantity and field.share(Shape.NUMBER) >= _NEARLY_ALL


def _holds_options(name: str, field: Field, privacy: Privacy) -> bool:
    """Whether a field has a few values, each shared by several sessions, so that none is an id."""
    options = field.options or {}
    if mentions(name, vocabulary.CONFIDENTIAL):
        return False
    is_choice = ends_with(name, vocabulary.CHOICE)
    if not is_choice and (len(options) < 2 or mentions(name, vocabulary.IDENTIFYING)):
        return False
    # Sharing a word does not make it public: a project's code name is in every session.
    words = {word for value in options for word in vocabulary.words_in(value)}
    if not (is_choice or ends_with(name, vocabulary.GRADE) or words <= vocabulary.COMMON_OPTIONS):
        return False
    sessions = set().union(*options.values())
    return (
        len(sessions) >= max(_SESSIONS_FOR_A_SET, _SESSIONS_FOR_AN_OPTION * len(options))
        and all(len(each) >= _SESSIONS_FOR_AN_OPTION for each in options.values())
        and all(privacy.allows(word) for value in options for word in value.split())
    )


def _count(values: Counter[str], value: str | None) -> None:
    if value is not None and (value in values or len(values) < MOST_VALUES):
        values[value] += 1
