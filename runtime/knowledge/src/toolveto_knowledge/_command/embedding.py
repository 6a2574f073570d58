"""`toolveto knowledge embed`."""

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.text import counted
from toolveto_knowledge import KnowledgeBase
from toolveto_knowledge._command.progress import Progress
from toolveto_knowledge._command.showing import write_json


def embed(kb: KnowledgeBase, *, replace: bool, as_json: bool) -> None:
    if not kb.has_embedder:
        raise InputError("There is no embedder. Pass --embedder local, or --embedder openai:MODEL.")
    number = fill_in_vectors(kb, replace=replace)
    if as_json:
        write_json({"embedded": number})
    else:
        output.write(f"{counted(number, 'part')} embedded.\n")


def fill_in_vectors(kb: KnowledgeBase, *, replace: bool) -> int:
    progress = Progress()
    try:
        return kb.embed(replace=replace, progress=lambda *n: progress.show("Embedding", *n))
    finally:
        progress.clear()
