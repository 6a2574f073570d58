"""`toolveto knowledge delete`."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from toolveto_common import output
from toolveto_common.text import counted
from toolveto_knowledge import KnowledgeBase, NotFound
from toolveto_knowledge._command.opening import all_objects, object_named, real_path
from toolveto_knowledge._command.showing import write_json


def delete(
    kb: KnowledgeBase, names: Sequence[str], sources: Sequence[Path], *, erase: bool, as_json: bool
) -> None:
    """Delete the objects so named, and those from the sources. A wrong name stops it first."""
    ids, count = set(), 0
    for name in names:
        try:
            ids.add(object_named(kb, name).id)
        except NotFound:
            if not (erased := erase and _erase_deleted(kb, name)):
                raise
            count += erased
    for source in sources:
        found = _ids_from(kb, real_path(source), even_deleted=erase)
        if not found:
            raise NotFound(
                f"Nothing in the namespace {kb.namespace!r} was added from {source}. "
                "`toolveto knowledge show ID` prints an object's source."
            )
        ids.update(found)
    for id in sorted(ids):
        with contextlib.suppress(NotFound):  # It has gone with its parent.
            count += kb.delete(id, erase=erase)
    if erase:
        kb.scrub()
    if as_json:
        write_json({"deleted": count})
    else:
        output.write(f"{counted(count, 'object')} {'erased' if erase else 'deleted'}.\n")


def _erase_deleted(kb: KnowledgeBase, name: str) -> int:
    """Erase what an earlier delete only hid, and return how many objects that was."""
    for id in (name, str(real_path(name))):
        with contextlib.suppress(NotFound):
            return kb.delete(id, erase=True)
    return 0


def _ids_from(kb: KnowledgeBase, source: Path, *, even_deleted: bool) -> list[str]:
    """The objects from a file, or from anywhere in a folder, whichever `add` stored them last."""
    inside = str(source).rstrip(os.sep) + os.sep

    def is_from(name: object) -> bool:
        return isinstance(name, str) and (name == str(source) or name.startswith(inside))

    objects = [*all_objects(kb), *(kb.deleted_objects() if even_deleted else ())]
    return [each.id for each in objects if is_from(each.id) or is_from(each.fields.get("source"))]
