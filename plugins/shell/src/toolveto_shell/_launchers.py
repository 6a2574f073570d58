"""The database tools that a command starts, as `php artisan` and `docker run IMAGE psql` do.

A launcher is no wrapper: it stays one piece, so a rule that allows `pnpm` covers `pnpm prisma`.
"""

from toolveto_shell import _programs as programs
from toolveto_shell._invocation import Invocation, parse
from toolveto_shell._programs import Program

#: The languages of the clients that `_sql_clients` reads.
SQL_LANGUAGES = frozenset({"psql", "mysql", "sqlite3", "sqlcmd", "sql"})


def is_database_tool(facts: Program, program: Program) -> bool:
    return bool(program.wipes or program.wiping_code or facts.language in SQL_LANGUAGES)


def launched_consoles(call: Invocation) -> list[tuple[str, Invocation]]:
    """The frameworks' consoles that it starts, such as `manage.py shell`, and their languages."""
    tools = ((each.facts.language, each) for each in launched_tools(call))
    return [(name, each) for name, each in tools if name and name not in SQL_LANGUAGES]


def launched_tools(call: Invocation) -> list[Invocation]:
    """Each tool that one of its words names, with the words after that one."""
    if call.facts.launches is None:
        return []
    candidates = set()
    for each in call.arguments:
        candidates.add(id(each.word))
        # An unknown flag's value, or a `run`, may come before the first name.
        if call.facts.launches == "first" and not each.after and each.word.text != "run":
            break
    tools: dict[str, list[Invocation]] = {}
    for at, word in enumerate(call.words):
        if id(word) in candidates and not word.splits:
            name, program = programs.find(word.text.rpartition("/")[2])
            # A name can come twice, for an image or a service and then for its client.
            is_new = len(tools.get(name, ())) < 2
            if is_new and (program.subcommands or is_database_tool(program, program)):
                tools.setdefault(name, []).append(parse(call.words[at:]))
    found = (each for same in tools.values() for each in same)
    return [each for each in found if is_database_tool(each.facts, each.program)]
