"""The start and the end of a command's output, in bounded memory."""

from toolveto_tools.builtin.cutting import MARGIN, as_whole_json, end_of, start_of
from toolveto_tools.builtin.masks import Mask

MAX_OUTPUT_BYTES = 256 * 1024

_NOTICE = "\n[truncated: the middle of {total:,} bytes is left out]\n"
_JSON_NOTICE = "\n[truncated: this is only the start of {total:,} bytes of JSON]"
_SHOWN = MAX_OUTPUT_BYTES // 2 - len(_NOTICE)
_KEPT = _SHOWN + MARGIN


class Capture:
    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self.total = 0

    @property
    def truncated(self) -> bool:
        return self.total > MAX_OUTPUT_BYTES

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        self._head += chunk[: MAX_OUTPUT_BYTES - len(self._head)]
        self._tail += chunk
        del self._tail[:-_KEPT]

    def text(self, mask: Mask, *, masks_fields: bool = False) -> str:
        if not self.truncated:
            return _decode(self._head)
        head, tail = _decode(self._head), _decode(self._tail)
        start = start_of(head, len(_decode(self._head[:_SHOWN])) - 1, mask)
        if masks_fields and (whole := as_whole_json(start)) is not None:
            # No path leads to a value in the end of the output, so none of that can be shown.
            return mask(whole).removesuffix("\n") + _JSON_NOTICE.format(total=self.total)
        end = end_of(tail, len(_decode(self._tail[:MARGIN])), mask)
        return start.removesuffix("\n") + _NOTICE.format(total=self.total) + end


def _decode(output: bytearray) -> str:
    return output.decode("utf-8", "replace")
