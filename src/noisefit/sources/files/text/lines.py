"""Where the rows of a text file end, found in its bytes without parsing them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

ROW_BYTES = 4 << 20
CELL_CHARACTERS = 131_072  # the csv module's own limit
_QUOTE, _NEWLINE, _RETURN = b'"\n\r'


def line_end(stream: Any, position: int) -> int:
    """Return the position after the next line break."""
    stream.seek(position)
    return position + len(stream.readline(ROW_BYTES))


def count_byte(block: bytes, byte: int) -> int:
    """Count a byte several times faster than `bytes.count`, while other threads can run."""
    view = np.frombuffer(block, np.uint8)
    return sum(
        int(np.count_nonzero(view[at : at + (1 << 19)] == byte)) for at in range(0, len(view), 1 << 19)
    )


def whole_rows(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Cut the bytes again, at line ends outside quotes. There is always a last block."""
    rest = b""
    piece = next(pieces, b"")
    for following in pieces:
        block, piece = rest + piece, following
        cut = _last_row_end(block)
        if not cut and len(block) > ROW_BYTES:
            cut = len(block)  # no row is this long, and the parser will say what is wrong with it
        rest = block[cut:]
        if cut:
            yield block[:cut]
    block = rest + piece
    yield block.rstrip(b"\r\n\x1a") + b"\n" if block[-3:].endswith((b"\n\n", b"\n\r\n", b"\x1a")) else block


def to_last_data(blocks: Iterator[bytes], sep: str) -> Iterator[bytes]:
    """Yield the blocks without the empty rows that spreadsheets leave below a table."""
    waiting = b""
    for block in blocks:
        if not waiting and block[-3:].rstrip(b"\r\n")[-1:].isalnum() and not block.endswith(b"\n\n"):
            yield block
            continue
        end = len(block.rstrip(f"{sep} \t\r\n".encode()))
        cut = end and (block.find(b"\n", end) + 1 or len(block))
        yield waiting + block[:cut] if cut else b""
        waiting = block[cut:] if cut else waiting + block


def _last_row_end(block: bytes) -> int:
    last = cut = block.rfind(b"\n") + 1
    if b'"' not in block:
        return last
    inside = (count_byte(block, _QUOTE) - block.count(b'"', cut)) % 2
    while inside and cut and last - cut <= 4 * CELL_CHARACTERS:
        earlier = block.rfind(b"\n", 0, cut - 1) + 1
        inside ^= block.count(b'"', earlier, cut) % 2
        cut = earlier
    return last if inside else cut  # no cell is that long, so the odd quote is a stray one, as in 5" nail


def is_regular(block: bytes, sep: str, width: int) -> bool:
    """Return whether quotes enclose whole cells only, and every row has `width` cells, not all empty."""
    view = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    marks = np.flatnonzero((view == ord(sep)) | (view == _NEWLINE) | (view == _QUOTE))
    kinds = view[marks]
    is_quote = kinds == _QUOTE
    if is_quote.any():
        quotes = marks[is_quote]
        beside = np.zeros(256, bool)
        beside[[ord(sep), _NEWLINE, _RETURN, _QUOTE]] = True
        if len(quotes) % 2 or not (
            beside[view[quotes[::2] - 1]].all() and beside[view[quotes[1::2] + 1]].all()
        ):
            return False
        outside = ~(np.logical_xor.accumulate(is_quote) | is_quote)
        marks, kinds = marks[outside], kinds[outside]
    ends = marks[width - 1 :: width]
    if len(marks) != width * np.count_nonzero(kinds == _NEWLINE) or (view[ends] != _NEWLINE).any():
        return False
    lengths = np.diff(ends, prepend=-1) - (view[ends - 1] == _RETURN)
    return bool((lengths > width).all())
