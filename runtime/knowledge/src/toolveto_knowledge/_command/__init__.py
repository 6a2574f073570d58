"""`toolveto knowledge`. The work is imported late, since `toolveto --help` loads every command."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from toolveto_common.options import not_blank, policy_option

F = TypeVar("F", bound=Callable[..., Any])

_PATH = click.Path(path_type=Path, readable=False)


def _not_blank(context: click.Context, option: click.Parameter, value: Any) -> Any:
    # Click takes an empty variable for none, so an unset $CUSTOMER would mean the shared namespace.
    if option.name == "namespace" and value is None and str(option.envvar) in os.environ:
        raise click.BadParameter(f"{option.envvar} is empty. Give it a name, or unset it.")
    return not_blank(context, option, value)


def _setting(name: str, metavar: str, meaning: str) -> Callable[[F], F]:
    return click.option(
        f"--{name}",
        metavar=metavar,
        envvar=f"TOOLVETO_KNOWLEDGE_{name.upper()}",
        show_envvar=True,
        callback=_not_blank,
        help=meaning,
    )


def _shared_options(command: F) -> F:
    command = click.option("--json", "as_json", is_flag=True, help="Write JSON Lines.")(command)
    command = _setting("namespace", "NAME", 'By default "default".')(command)
    return _setting("db", "URL|FILE", "By default, a file in your state folder.")(command)


def _embedder_option(command: F) -> F:
    return _setting("embedder", "NAME", "local, or openai:MODEL.")(command)


@click.group()
def knowledge() -> None:
    """Add files to a knowledge base, and search it."""


@knowledge.command()
@policy_option
@click.argument("paths", metavar="PATH...", type=_PATH, nargs=-1, required=True)
@click.option(
    "--untrusted/--trusted",
    default=None,
    help="Whether an outsider may write there. Each PATH keeps its mark for later runs.",
)
@_embedder_option
@_shared_options
def add(*, paths: tuple[Path, ...], untrusted: bool | None, as_json: bool, **settings: Any) -> None:
    """Add folders, files and JSON Lines, or bring them up to date.

    Hidden and git-ignored files, links and what the policy keeps from `read` are skipped, and
    credentials are masked. Exits 1 if anything could not be added.
    """
    from toolveto_knowledge._command import adding, opening

    with opening.opened(**settings, may_create=True, embeds=True) as kb, kb.bulk_load():
        if not adding.add(kb, paths, untrusted=untrusted, as_json=as_json):
            raise click.exceptions.Exit(1)


@knowledge.command()
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(min=1), default=10, help="By default 10.")
@click.option("--kind", "kinds", metavar="KIND", multiple=True, help="Only objects of this kind.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only objects with this tag.")
@click.option("--lexical", is_flag=True, help="Match words alone, with no embedder.")
@_embedder_option
@_shared_options
def search(
    *,
    words: tuple[str, ...],
    limit: int,
    kinds: tuple[str, ...],
    tags: tuple[str, ...],
    lexical: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """List the objects that best match any text.

    Put -- before a QUERY that begins with a dash.
    """
    from toolveto_knowledge._command import opening, showing

    filters: dict[str, Any] = {"kind": kinds} if kinds else {}
    if tags:
        filters["where"] = {"tags": list(tags)}
    with opening.opened(**settings, embeds=not lexical) as kb:
        page = kb.search(" ".join(words), limit=limit, lexical=lexical, **filters)
        showing.write_hits(kb, page, " ".join(words), as_json=as_json)


@knowledge.command()
@click.argument("id", required=False)
@_shared_options
def show(*, id: str | None, as_json: bool, **settings: Any) -> None:
    """Print an object, or with no ID what the namespace holds."""
    from toolveto_knowledge._command import opening, showing

    with opening.opened(**settings) as kb:
        if id is None:
            showing.write_summary(kb, as_json=as_json)
        else:
            showing.write_object(kb, opening.object_named(kb, id), as_json=as_json)


@knowledge.command()
@click.option("--replace", is_flag=True, help="Embed everything again, to change the model.")
@_embedder_option
@_shared_options
def embed(*, replace: bool, as_json: bool, **settings: Any) -> None:
    """Give a vector to each part that has none."""
    from toolveto_knowledge._command import embedding, opening

    with opening.opened(**settings, embeds=True) as kb, kb.bulk_load():
        embedding.embed(kb, replace=replace, as_json=as_json)


@knowledge.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option(
    "--source",
    "sources",
    type=_PATH,
    metavar="PATH",
    multiple=True,
    help="All that came from this file or folder.",
)
@click.option("--erase", is_flag=True, help="Remove the text too, so that it cannot be restored.")
@_shared_options
def delete(
    *,
    ids: tuple[str, ...],
    sources: tuple[Path, ...],
    erase: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Take objects out of the knowledge base. Their files are not touched."""
    from toolveto_knowledge._command import deleting, opening

    if not ids and not sources:
        raise click.UsageError("Give the ids of the objects to delete, or --source PATH.")
    with opening.opened(**settings) as kb:
        deleting.delete(kb, ids, sources, erase=erase, as_json=as_json)
