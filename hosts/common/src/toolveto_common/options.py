"""The options that commands share: -p, which other packages' commands use too, and a server's."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from toolveto import Guard, Policy
from toolveto.watching import Watch
from toolveto_common import json_text, output
from toolveto_common.errors import InputError
from toolveto_common.resolution import EnvironFor, Follower, Resolution, resolve

F = TypeVar("F", bound=Callable[..., Any])

_NAMED = "toolveto.policy"


def _remember(ctx: click.Context, _option: object, references: Iterable[str]) -> None:
    # `meta` is shared with the parent, so the option works on either side of the subcommand.
    ctx.meta[_NAMED] = tuple(dict.fromkeys([*ctx.meta.get(_NAMED, ()), *references]))


policy_option = click.option(
    "-p",
    "--policy",
    metavar="FILE",
    multiple=True,
    expose_value=False,
    callback=_remember,
    help="The policy: a file, or a pack such as toolveto:coding-agent. Repeat it to stack layers, "
    "each of which can only tighten those before it.",
)


def _file_option(flag: str, meaning: str) -> Callable[[F], F]:
    path = click.Path(path_type=Path, readable=False)
    return click.option(flag, type=path, metavar="FILE", help=meaning)


def token_file_option(command: F) -> F:
    return _file_option("--token-file", "A file that holds the bearer token.")(command)


#: The parameters that `endpoint_options` adds.
ENDPOINT_FILES = ("cert", "key", "metrics_token_file")


def endpoint_options(command: F) -> F:
    """A decorator that adds --cert, --key and --metrics-token-file."""
    command = _file_option("--metrics-token-file", "Holds a token for /metrics alone.")(command)
    command = _file_option("--key", "The certificate's private key, as PEM.")(command)
    return _file_option("--cert", "Serve TLS with this PEM certificate chain.")(command)


def address_options(port: int) -> Callable[[F], F]:
    """A decorator that adds --host, --port with this default, --allow-host and the endpoint's."""
    host_option = click.option(
        "--host", default="127.0.0.1", show_default=True, help="The address to listen on."
    )
    port_option = click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=port,
        show_default=True,
        help="0 picks a free one.",
    )
    names_option = click.option(
        "--allow-host",
        "allowed",
        metavar="NAME",
        multiple=True,
        help="Another name by which clients reach this server.",
    )
    return lambda command: host_option(port_option(names_option(endpoint_options(command))))


def not_blank(_ctx: click.Context, _option: object, value: str | None) -> str | None:
    """An option's callback that refuses an empty value, which an unset variable often causes."""
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty. Give a value, or leave the option out.")
    return value


def json_objects(option: str, texts: Sequence[str]) -> list[dict[str, Any]]:
    """The JSON objects that were given to an option. Raises InputError for anything else."""
    fix = """Give an object in quotes, as in '{"key": "value"}'."""
    try:
        values = [json_text.parse(text) for text in texts]
    except json_text.NotJson as error:
        raise InputError(f"{option} {error} {fix}") from None
    except json_text.JsonError as error:
        raise InputError(f"{option} {error}") from None
    for value in values:
        if not isinstance(value, dict):
            raise InputError(f"{option} is {json_text.describe_type(value)}. {fix}")
    return values


def named_policy() -> tuple[str, ...]:
    """What each -p names, for a command that loads it later, or for other folders."""
    named: tuple[str, ...] = click.get_current_context().meta.get(_NAMED, ())
    return named


def load_policy(reference: str | None = None, *, folder: Path | None = None) -> Resolution:
    """Load the policy that the running command should use, and say which files it came from."""
    _remember(click.get_current_context(), None, [] if reference is None else [reference])
    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print while it is imported.
        resolution = resolve(named_policy(), folder=folder)
    for line in resolution.describe():
        output.say(line)
    return resolution


def tool_plugin_options(command: F) -> F:
    """Add --plugin, --knowledge and --namespace. `plugin_settings` reads the first two."""
    options = [
        click.option(
            "--plugin",
            "plugins",
            metavar="NAME[.KEY=VALUE]",
            multiple=True,
            help="Add a plugin's tools, or give it a setting.",
        ),
        click.option(
            "--knowledge",
            metavar="DATABASE",
            callback=not_blank,
            help="Add the knowledge tools. It is short for --plugin knowledge.url=DATABASE.",
        ),
        click.option(
            "--namespace",
            metavar="NAME",
            callback=not_blank,
            help="Whose knowledge a new session works with.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def usual_namespace(user: str | None) -> str:
    """The namespace where none is named. A host with several users gives each their own."""
    tenant = os.environ.get("TOOLVETO_KNOWLEDGE_NAMESPACE")
    if tenant is not None and not tenant.strip():
        raise InputError("TOOLVETO_KNOWLEDGE_NAMESPACE is empty. Give it a name, or unset it.")
    if user is None:
        return tenant or "default"
    return f"{tenant}/user:{user}" if tenant else f"user:{user}"


def plugin_settings(plugins: Iterable[str], knowledge: str | None) -> dict[str, dict[str, Any]]:
    """A table of settings for each plugin that is named. A key that is repeated gives a list."""
    tables: dict[str, dict[str, list[str]]] = {}
    for word in (*plugins, *([f"knowledge.url={knowledge}"] if knowledge else [])):
        place, equals, value = word.partition("=")
        name, _, key = place.partition(".")
        if not name or bool(key) != bool(equals):
            raise click.UsageError(f"--plugin {place} is incomplete. Write NAME or NAME.KEY=VALUE.")
        table = tables.setdefault(name, {})
        if key:
            table.setdefault(key, []).append(value)
    return {
        name: {key: values if values[1:] else values[0] for key, values in table.items()}
        for name, table in tables.items()
    }


@contextlib.contextmanager
def watched_guard(
    *,
    folder: Path | None = None,
    prepare: Callable[[Resolution], Policy] = lambda resolution: resolution.policy,
    environ_for: EnvironFor | None = None,
    **options: Any,
) -> Iterator[Guard]:
    """A guard for a command that runs for long, which follows each change and reports it.

    `prepare` picks the policy from each load. `options` are those of Guard.
    """
    follower = Follower(named_policy(), folder or Path.cwd(), environ_for)
    said: list[str] = []

    def load(watch: Watch) -> Policy:
        resolution = follower.load(watch)
        if (lines := resolution.describe_files()) != said and not watch.changed():
            said[:] = lines
            for line in lines:
                output.say(line)
        return prepare(resolution)

    with reporting_reloads():
        with contextlib.redirect_stdout(sys.stderr):
            guard = Guard.from_loader(load, watch=True, **options)
        with guard:
            yield guard


@contextlib.contextmanager
def reporting_reloads() -> Iterator[None]:
    """Print the "toolveto" logger's records, which tell of each reload and failure, on stderr."""
    import logging

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            first, *rest = self.format(record).split("\n")
            with contextlib.suppress(OSError, ValueError):  # A reload does not depend on stderr.
                (output.complain if record.levelno >= logging.ERROR else output.say)(first)
                for line in rest:
                    output.say(line)

    logger, printer = logging.getLogger("toolveto"), Printer()
    level = logger.level
    logger.addHandler(printer)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(level)


def refuse_policy_option() -> None:
    """Raise a usage error if -p was given, in a command that acts on some other file."""
    ctx = click.get_current_context()
    if named_policy():
        raise click.UsageError(f"{ctx.info_name} does not use -p. Leave it out.", ctx)
