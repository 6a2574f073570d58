"""Working out what one statement does."""

from collections.abc import Iterator, Sequence

import attrs
from sqlglot import exp

from toolveto_sql._dialects import Dialect, words
from toolveto_sql._lexer import Token, key_at
from toolveto_sql._names import (
    Functions,
    find_described,
    find_functions,
    find_mentions,
    is_pragma_table,
    is_reading_pragma,
    is_reading_pragma_table,
    read_locks,
)
from toolveto_sql._parsing import MAX_DEPTH, PastLimit, Tree, is_too_deep, parse
from toolveto_sql._repeats import without_repeats
from toolveto_sql._statement import Statement
from toolveto_sql._tree import find_tables, is_unbounded

_SYNONYMS = {
    **dict.fromkeys(("sel", "with", "values", "table", "from", "("), "select"),
    **dict.fromkeys(("ct", "cv"), "create"),
    **dict.fromkeys(("desc", "help"), "describe"),
    "ins": "insert",
    "upd": "update",
    "del": "delete",
    "exec": "execute",
    "analyse": "analyze",
    "locking": "lock",
}
_CHANGES: dict[type, str] = {
    exp.Insert: "insert",
    exp.Update: "update",
    exp.Delete: "delete",
    exp.Merge: "merge",
}
_DML = words("verbs", "dml")
_READ_VERBS = words("verbs", "read")
_WRITE_VERBS = words("verbs") - _READ_VERBS
_READ_NODES = words("read_nodes")
_EXPLAINABLE = _DML | {"select", "create", "alter", "drop", "declare", "execute", "refresh"}
_PRIVILEGE_VERBS = ("grant", "revoke", "deny")
_RUNNING_WORDS = frozenset({"execute", "exec", "call", "program"})
_STATEMENT_WORDS = _RUNNING_WORDS | _DML | {"select", "sel", "create", "alter", "drop", "truncate"}
_REQUEST_WORDS = _STATEMENT_WORDS | {"with", "ins", "upd", "del"}
_TSQL_OPENERS = words("tsql", "starters", "unreserved_starters") | {"("}
_COMPOUND_ASSIGNMENTS = frozenset("+-*/%&|^")
_NOT_PARSED = "it does not parse in this dialect"


def analyse(tokens: Sequence[Token], dialect: Dialect) -> Statement:
    verb = _verb(tokens[0])
    if tokens[-1].kind == "fault":
        return _unreadable(verb, tokens[-1].text)
    why = f"it is nested deeper than the limit of {MAX_DEPTH}"
    try:
        if not is_too_deep(tokens):
            return _analyse(tokens, dialect)
    except RecursionError:
        why = "it is nested deeper than the parser's limit, which can be a few dozen levels"
    except PastLimit as limit:
        why = str(limit)
    return attrs.evolve(_unreadable(verb, why), past_limit=True)


def _verb(token: Token) -> str:
    return _SYNONYMS.get(token.key, token.key)


def _unreadable(verb: str, why: str) -> Statement:
    """A statement of which only the first word is sure."""
    verbs = frozenset({verb} & (_WRITE_VERBS | {"select"}))
    return Statement(writes=verb in _WRITE_VERBS, verbs=verbs, doubt=why)


def _analyse(tokens: Sequence[Token], dialect: Dialect) -> Statement:
    verb = _verb(tokens[0])
    if verb in _READ_VERBS - dialect.read_verbs - {"select"}:
        unknown = _unreadable(verb, f"{tokens[0].text.upper()} is not a verb in this dialect")
        return attrs.evolve(unknown, writes=_has_writing_clause(tokens, dialect))
    if verb in ("explain", "describe"):
        return _explanation(tokens, dialect)
    if verb == "show" or (dialect.name == "sqlite" and is_reading_pragma(tokens)):
        return _description("show", tokens, dialect)
    if verb == "lock" and dialect.name == "teradata":
        return _locking_request(tokens, dialect)
    # Teradata's REPLACE defines a view or a macro.
    if verb == "replace" and dialect.name == "teradata":
        return _other_write("create", tokens, dialect)
    if verb == "select" or verb in _DML:
        return _query_or_change(verb, tokens, dialect)
    if verb in _WRITE_VERBS:
        return _other_write(verb, tokens, dialect)
    return _unreadable(verb, "it does not start with a known verb")


def _description(verb: str, tokens: Sequence[Token], dialect: Dialect) -> Statement:
    """What a SHOW or DESCRIBE does, which is only to read unless its WHERE calls something."""
    where = next((at for at, token in enumerate(tokens) if token.key == "where"), len(tokens))
    functions = find_functions(tokens[where:], None, dialect)
    return Statement(
        writes=bool(functions.writing) or _has_writing_clause(tokens, dialect),
        verbs=frozenset({verb}),
        unknown_functions=functions.unknown,
        writing_functions=functions.writing,
        tables=frozenset(find_described(tokens)),
        doubt=_doubt_after_bare_word(tokens, dialect),
    )


def _doubt_after_bare_word(tokens: Sequence[Token], dialect: Dialect) -> str:
    if dialect.calls_bare_words and any(token.key in _TSQL_OPENERS for token in tokens[1:]):
        return "T-SQL would read it as several statements, and the test names no dialect"
    return ""


def _explanation(tokens: Sequence[Token], dialect: Dialect) -> Statement:
    first = 1
    if key_at(tokens, 1) == "(" and not _starts_explained(tokens, 1):
        first = next((at for at, token in enumerate(tokens) if token.key == ")"), first)
    start = next((at for at in range(first, len(tokens)) if _starts_explained(tokens, at)), None)
    options = tokens[:start]
    runs = any(
        token.text.lower() in ("analyze", "analyse")
        and "".join(after.text.lower() for after in options[at + 1 : at + 2])
        not in ("false", "off", "0")
        for at, token in enumerate(options)
    )
    if start is None:
        if runs:
            return _unreadable("explain", _NOT_PARSED)
        return _description(_verb(tokens[0]), tokens, dialect)
    inner = _analyse(tokens[start:], dialect)
    if _has_writing_clause(options, dialect):
        return attrs.evolve(inner, writes=True)
    # SQLite applies some pragmas as it compiles them.
    if runs or tokens[start].key == "pragma":
        return attrs.evolve(inner, implied_verbs=inner.implied_verbs | {"explain"})
    if dialect.calls_bare_words:  # T-SQL would run the statement that others only explain.
        doubt = inner.doubt or _doubt_after_bare_word(options, dialect)
        verbs = inner.verbs if inner.writes else frozenset()
        return attrs.evolve(inner, verbs=verbs | {"explain"}, doubt=doubt)
    plan = Statement(
        verbs=frozenset({"explain"}),
        tables=inner.tables,
        table_doubt=inner.doubt or inner.table_doubt,
    )
    # To make a plan, MySQL may run a subquery, and PostgreSQL works out EXECUTE's arguments.
    if dialect.name == "mysql" and inner.doubt:
        functions = find_functions(tokens[start:], None, dialect)
    elif dialect.name == "mysql":
        functions = Functions(inner.unknown_functions, inner.writing_functions)
    else:
        execute = (at for at, token in enumerate(tokens) if token.key == "execute")
        functions = find_functions(tokens[next(execute, len(tokens)) + 2 :], None, dialect)
    return attrs.evolve(
        plan,
        writes=bool(functions.writing),
        unknown_functions=functions.unknown,
        writing_functions=functions.writing,
    )


def _starts_explained(tokens: Sequence[Token], position: int) -> bool:
    key = tokens[position].key
    if key == "(":
        return position + 1 < len(tokens) and _verb(tokens[position + 1]) == "select"
    if key == "table" and _verb(tokens[0]) == "describe":
        return False
    return key == "pragma" or _verb(tokens[position]) in _EXPLAINABLE


def _locking_request(tokens: Sequence[Token], dialect: Dialect) -> Statement:
    """What the statement after a Teradata clause such as `LOCKING ROW FOR ACCESS` does."""
    start = next((at for at, token in enumerate(tokens) if token.key in _REQUEST_WORDS), None)
    if start is None:
        return _other_write("lock", tokens, dialect)
    inner = _analyse(tokens[start:], dialect)
    locks = read_locks(tokens[:start])
    inner = attrs.evolve(
        inner,
        tables=inner.tables | locks.tables,
        table_doubt=inner.table_doubt or locks.table_doubt,
    )
    if locks.only_access:
        return inner
    return attrs.evolve(inner, writes=True, verbs=inner.verbs | {"lock"})


def _query_or_change(verb: str, tokens: Sequence[Token], dialect: Dialect) -> Statement:
    tokens = without_repeats(tokens)
    keys = {token.key for token in tokens}
    writes = verb != "select" or _has_writing_clause(tokens, dialect)
    implied = {"insert", "delete"} if verb == "replace" else set()
    tree = parse(_as_insert(tokens) if verb == "replace" else tokens, dialect)
    if tree is None or not isinstance(tree.root, (exp.Query, exp.Values, *_CHANGES)):
        return attrs.evolve(
            _unreadable(verb, _NOT_PARSED),
            writes=writes or bool(find_functions(tokens, None, dialect).writing),
            implied_verbs=frozenset(implied),
            unbounded=verb in ("update", "delete") and keys.isdisjoint(("where", "statistics")),
        )
    facts = _facts(tree, tokens, dialect, only_parsed_calls=False)
    verbs = facts.verbs - {"insert"} | {verb} if verb == "replace" else facts.verbs
    if verb != "select" or not isinstance(tree.root, tuple(_CHANGES)):
        verbs |= {verb}
    writes = writes or facts.writes
    strangers = () if writes else (node for node in tree.nodes if not _only_reads(node))
    stranger = next((type(node).__name__ for node in strangers), "")
    return attrs.evolve(
        facts,
        writes=writes,
        verbs=verbs,
        implied_verbs=facts.implied_verbs | implied,
        doubt=stranger and f"its {stranger} clause is not known to be harmless",
    )


def _as_insert(tokens: Sequence[Token]) -> Sequence[Token]:
    """A REPLACE respelt as an INSERT, which has the same grammar and which sqlglot parses."""
    return [tokens[0]._replace(text="INSERT", key="insert"), *tokens[1:]]


def _only_reads(node: exp.Expr) -> bool:
    # A function is judged by its name.
    return isinstance(node, exp.Func) or type(node).__name__ in _READ_NODES


def _has_writing_clause(tokens: Sequence[Token], dialect: Dialect) -> bool:
    """Whether a query stores its rows, takes a lock, sets a variable or advances a sequence."""
    hints = words("tsql", "locking_hints") if dialect.name in ("tsql", "") else ()
    if hints and _assigns_in_select(tokens):
        return True
    for position, token in enumerate(tokens):
        if token.kind == "number" or token.key in (",", "(", ")"):
            continue
        before, after = key_at(tokens, position - 1), key_at(tokens, position + 1)
        match token.key:
            case "into" if before == ":" and dialect.name == "snowflake":  # A key in a JSON path.
                pass
            case "into" if before not in (".", "as"):
                return True
            case "for" if after in ("update", "share", "no", "key"):
                return True
            case "lock" if (after, key_at(tokens, position + 2)) == ("in", "share"):
                return True
            case "value" if (before, after) == ("next", "for"):
                return True
            case ":=" if dialect.name == "mysql":
                return True
            case "=" if before == ":" and dialect.name == "":
                return True
            case "consume" if after != "from" and before == "and" and dialect.name == "teradata":
                return True
        if before == "." and token.text.lower() == "nextval" and dialect.name != "postgres":
            return True
        if token.key in hints:
            return True
    return False


def _assigns_in_select(tokens: Sequence[Token]) -> bool:
    """Whether an item of a T-SQL select list starts with `@a =` or `@a +=`, which sets `@a`."""
    depth = 0
    in_list = False
    for position, token in enumerate(tokens):
        depth += (token.key in ("(", "case")) - (token.key in (")", "end"))
        if depth == 0 and token.key in ("select", "from", "where"):
            in_list = token.key == "select"
        elif depth == 0 and in_list and token.key.startswith("@"):
            after = position + 1 + (token.key == "@")  # Without a dialect, @ is its own token.
            after += key_at(tokens, after) in _COMPOUND_ASSIGNMENTS
            if key_at(tokens, after) == "=":
                return True
    return False


def _facts(
    tree: Tree, tokens: Sequence[Token], dialect: Dialect, *, only_parsed_calls: bool
) -> Statement:
    """What the tree shows, at any depth."""
    verbs: set[str] = set()
    implied: set[str] = set()
    unbounded = False
    for node in tree.nodes:
        if isinstance(node, exp.When):
            action = node.args["then"]
            implied.add(_CHANGES.get(type(action), action.name.lower()))
        elif not isinstance(node.parent, exp.When):
            verbs.update(_verbs_of(node))
            unbounded |= isinstance(node, (exp.Update, exp.Delete)) and is_unbounded(node)
    functions = find_functions(tokens, tree, dialect, only_parsed=only_parsed_calls)
    tables = set(find_tables(tree.root, dialect))
    # A pragma's table is a function that needs no parentheses.
    pragmas = {table[-1] for table in tables if table and is_pragma_table(table[-1], dialect)}
    unknown = {name for name in pragmas if not is_reading_pragma_table(name, dialect)}
    return Statement(
        writes=bool(verbs or functions.writing),
        verbs=frozenset(verbs),
        implied_verbs=frozenset(implied),
        unbounded=unbounded,
        unknown_functions=functions.unknown | unknown,
        writing_functions=functions.writing,
        tables=frozenset(table for table in tables if table),
        table_doubt="it has a source of rows that is not a plain name" if None in tables else "",
    )


def _verbs_of(node: exp.Expr) -> Iterator[str]:
    if type(node) in _CHANGES:
        yield _CHANGES[type(node)]
    if isinstance(node, exp.Insert):
        if node.args.get("overwrite") or str(node.args.get("alternative")).lower() == "replace":
            yield "delete"
    elif isinstance(node, exp.Returning) and node.args.get("into"):
        if not isinstance(node.args["into"], exp.Parameter):
            yield "insert"
    elif isinstance(node, exp.OnConflict) and node.expressions:
        yield "update"
    elif isinstance(node, exp.Table) and isinstance(node.parent, exp.Into):
        is_variable = not isinstance(node.this, exp.Identifier)
        if not is_variable:
            yield "create"


def _other_write(verb: str, tokens: Sequence[Token], dialect: Dialect) -> Statement:
    """What DDL does, or a statement about privileges, transactions, the session or upkeep."""
    if verb in words("verbs", "runs_code"):
        why = f"{verb.upper()} runs code that is not seen here"
        return attrs.evolve(_unreadable(verb, why), runs_code=True)
    rest = set() if verb in _PRIVILEGE_VERBS else {token.key for token in tokens[1:]}
    evaluates = verb in ("create", "alter", "copy", "set", "declare", "print", "truncate", "drop")
    tree = parse(tokens, dialect) if evaluates else None
    facts = _facts(tree, tokens, dialect, only_parsed_calls=True) if tree else Statement()
    hides = not rest.isdisjoint(_RUNNING_WORDS if tree else _STATEMENT_WORDS)
    if verb in words("verbs", "session"):
        hides |= not tree and any(find_functions(tokens, None, dialect))
        names_all = bool(tree) or rest.isdisjoint(("select", "table"))  # A cursor holds a query.
    else:
        names_all = tree is not None and _names_its_tables(tree.root) and not _cascades(tokens)
    if not names_all:
        tables = facts.tables if tree and facts.tables else frozenset(find_mentions(tokens[1:]))
        why = f"this {verb.upper()} may reach tables that it does not name"
        facts = attrs.evolve(facts, tables=tables, table_doubt=why)
    return attrs.evolve(
        facts,
        writes=True,
        verbs=facts.verbs | {verb},
        implied_verbs=facts.implied_verbs | set(_implied_by_ddl(verb, tokens)),
        doubt="it may run or hold other statements" if hides else "",
    )


def _names_its_tables(root: exp.Expr) -> bool:
    if isinstance(root, exp.TruncateTable):
        return not root.args.get("is_database")
    kind = str(root.args.get("kind")).upper()
    is_index = kind == "INDEX" and isinstance(root, exp.Create)
    return isinstance(root, exp.Copy) or kind in ("TABLE", "VIEW") or is_index


def _cascades(tokens: Sequence[Token]) -> bool:
    """Whether it goes on to what depends on its tables. ON DELETE CASCADE does nothing yet."""
    return any(
        token.key == "cascade" and key_at(tokens, position - 1) not in ("delete", "update")
        for position, token in enumerate(tokens)
    )


def _implied_by_ddl(verb: str, tokens: Sequence[Token]) -> Iterator[str]:
    if verb == "create" and [token.key for token in tokens[1:3]] == ["or", "replace"]:
        if not {"table", "schema", "database"}.isdisjoint(token.key for token in tokens[3:5]):
            yield "drop"
    elif verb == "alter":
        for position, token in enumerate(tokens):
            loses_nothing = key_at(tokens, position + 1) in ("default", "not")
            if token.key in ("drop", "truncate", "rename") and not loses_nothing:
                yield token.key
