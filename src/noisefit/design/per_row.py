"""Quantities computed block by block, put back in the order of the data's rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.design.encode import Encoded
from noisefit.formula.evaluate import all_finite
from noisefit.numerics import Floats
from noisefit.sources import MemoryRows


def per_row(
    design: Design, compute: Callable[[Block], Any], linear: bool = False, block_rows: int | None = None
) -> Floats:
    """Return quantities x rows of the data, with NaN for a row that is not used.

    `compute` gives a block's quantities as a vector, a matrix or a list. `linear` says that a NaN or an
    infinity in any term shows in the first quantity or raises a `DataError`, which saves a search for them.
    """
    rows = _rows_in_memory(design)
    shared: dict[str, Floats] = {}

    def summarise(block: Block) -> list[Floats]:
        values = compute(block)
        if not isinstance(values, list):
            values = np.atleast_2d(np.asarray(values, dtype=float))
        if rows is not None and block.span < len(rows):
            # Threads write straight into one result, which the first of them to get here provides.
            result = shared.setdefault("result", np.empty((len(values), len(rows))))
            piece = result[:, block.start - rows.start :][:, : block.span]
        elif block.kept is None and isinstance(values, np.ndarray) and values.flags.writeable:
            return [values]
        else:
            piece = np.empty((len(values), block.span))
        if block.kept is not None:
            piece[:] = np.nan
        for row, quantity in zip(piece, values, strict=True):
            row[slice(None) if block.kept is None else block.kept] = quantity
        return [piece]

    def finite(pieces: list[Floats]) -> bool:
        return all_finite(pieces[0][0])

    pieces = design.fold(summarise, list.__iadd__, finite=finite if linear else None, block_rows=block_rows)
    if shared:
        return shared["result"]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)


def _rows_in_memory(design: Design) -> range | None:
    """Return the positions of the data's rows, if this process holds them all."""
    if isinstance(design, OneBlock):
        return range(design.block.start, design.block.start + design.block.span)
    if isinstance(design, Encoded) and design.in_memory and design.rows.size is not None:
        start = design.rows.chunk.start if isinstance(design.rows, MemoryRows) else 0
        return range(start, start + design.rows.size)
    return None
