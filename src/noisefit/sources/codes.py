"""Labels to integer codes, by the table's own library and on all cores."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.numerics import Array, Ints
from noisefit.numerics.threads import add, fold_in_threads
from noisefit.sources.base import Factor, Level

if TYPE_CHECKING:
    import polars as pl

_PIECE_ROWS = 1 << 19
_SAMPLE_ROWS = 1 << 11
_COMPARED_LEVELS = 12
_LISTED_CELLS = 400  # Up to here a Python list is quicker than the query that polars runs for the codes.


def narrow(codes: Ints, levels: int) -> Ints:
    """Return the codes in the smallest signed type that holds them."""
    return codes.astype(np.min_scalar_type(-levels - 1), copy=False)


def looked_up(table: Array, codes: Ints, missing: object) -> Array:
    """Return `table[codes]`, with `missing` where the code is -1."""
    found: Array = np.append(table, np.array(missing, table.dtype))[codes]
    return found


def _cuts(size: int) -> list[slice]:
    count = 1 if size <= _PIECE_ROWS // 8 else 2 * -(-size // (2 * _PIECE_ROWS))
    return [slice(piece * size // count, (piece + 1) * size // count) for piece in range(count)]


def _in_pieces(size: int, encode: Callable[[slice], Factor]) -> Factor:
    """Encode pieces apart, which bounds the libraries' working memory, and unite their levels."""
    cuts = _cuts(size)
    if len(cuts) == 1:
        return encode(cuts[0])
    return united(fold_in_threads(cuts, lambda cut: [encode(cut)], add))


def renamed(factor: Factor, names: Sequence[Level | None]) -> Factor:
    """Return the factor with a new name for each level. Equal names merge, and None makes a level missing."""
    levels = [name for name in dict.fromkeys(names) if name is not None]
    if len(levels) == len(names):
        return Factor(factor.codes, levels, factor.declared)
    places: dict[Level | None, int] = {None: -1, **{level: place for place, level in enumerate(levels)}}
    table = narrow(np.array([places[name] for name in names], np.intp), len(levels))
    return Factor(looked_up(table, factor.codes, -1), levels, factor.declared)


def united(pieces: Sequence[Factor]) -> Factor:
    """Return the rows of all pieces in turn, with levels in order of appearance."""
    if len(pieces) == 1:
        return pieces[0]
    known: dict[Any, int] = {}
    parts: list[Ints] = [np.empty(0, np.int8)]
    for piece in pieces:
        table = np.array([known.setdefault(level, len(known)) for level in piece.levels], np.intp)
        unmoved = np.array_equal(table, np.arange(len(table)))
        parts.append(piece.codes if unmoved else looked_up(narrow(table, len(known)), piece.codes, -1))
    return Factor(np.concatenate(parts), list(known))


def encode_objects(values: Array) -> Factor:
    """Return a factor with levels in order of appearance. A missing value may be among them."""
    return _in_pieces(len(values), lambda cut: _encode_objects(values[cut]))


def _encode_objects(values: Array) -> Factor:
    if values.dtype.kind == "U" and len(values) >= _SAMPLE_ROWS:
        # A few labels, which a sample usually shows, are quicker to compare than to hash.
        few = list(dict.fromkeys(values[:: len(values) // _SAMPLE_ROWS].tolist()))
        if len(few) <= _COMPARED_LEVELS:
            found = np.full(len(values), -1, np.int8)
            for code, level in enumerate(few):
                found += (values == level) * np.int8(code + 1)
            if found.min() >= 0:
                return Factor(found, few)
    pandas = sys.modules.get("pandas")
    if pandas is None or len(values) < _SAMPLE_ROWS or values.dtype != object:
        cells = values.tolist()
        known = {level: code for code, level in enumerate(dict.fromkeys(cells))}
        codes = np.fromiter(map(known.__getitem__, cells), np.intp, len(cells))
        return Factor(narrow(codes, len(known)), list(known))
    if len(set(map(id, values[:_SAMPLE_ROWS]))) > _SAMPLE_ROWS // 2:
        codes, levels = pandas.factorize(values)
        return Factor(narrow(codes, len(levels)), levels.tolist())
    # Equal labels mostly share one object, and addresses hash several times faster than text.
    places, addresses = pandas.factorize(np.frombuffer(values.tobytes(), np.intp))
    example = np.empty(len(addresses), np.intp)
    example[places] = np.arange(len(values))
    codes, levels = pandas.factorize(values[example])
    return Factor(narrow(codes, len(levels))[places], levels.tolist())


def encode_arrow(values: Any) -> Factor:
    """Return the codes of an Arrow column of text."""
    import pyarrow as pa

    def encode(cut: slice) -> list[Any]:
        found = values[cut].dictionary_encode()
        found = found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found
        return [pa.DictionaryArray.from_arrays(found.indices, found.dictionary.cast(pa.large_string()))]

    if not len(values):
        return Factor(np.empty(0, np.int8), [])
    pieces = pa.chunked_array(fold_in_threads(_cuts(len(values)), encode, add)).unify_dictionaries().chunks
    return Factor(np.concatenate(list(map(arrow_codes, pieces))), pieces[0].dictionary.to_pylist())


def arrow_codes(values: Any) -> Ints:
    """Return the indices of an Arrow dictionary array, with -1 for null."""
    indices = values.indices
    if indices.null_count:
        indices = indices.cast("int64").fill_null(-1)
    return narrow(arrow_view(indices), len(values.dictionary))


def arrow_view(values: Any) -> Array:
    """Return a view of an Arrow array of numbers without nulls.

    Its own `to_numpy` loads pandas where that is installed, which takes longer than most fits.
    """
    import pyarrow as pa

    kind, end = values.type, values.offset + len(values)
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.frombuffer(values.buffers()[1] or b"", f"{letter}{kind.byte_width}", end)[values.offset :]


def encode_enum(values: pl.Series, levels: list[str]) -> Factor:
    """Return the codes of an Enum column whose categories are `levels`."""
    if len(values) + len(levels) > _LISTED_CELLS:
        return Factor(_enum_codes(values, len(levels)), levels, declared=True)
    places: dict[Level | None, int] = {None: -1, **dict(zip(levels, range(len(levels)), strict=True))}
    codes = np.fromiter(map(places.__getitem__, values.to_list()), np.int16, len(values))
    return Factor(codes, levels, declared=True)


def encode_polars(values: pl.Series) -> Factor:
    """Return the codes of a String or Categorical column."""
    import polars as pl

    if len(values) < _SAMPLE_ROWS:
        cells = values.to_list()
        known: dict[str, int] = {}
        codes = [-1 if cell is None else known.setdefault(cell, len(known)) for cell in cells]
        return Factor(narrow(np.array(codes, np.intp), len(known)), list(known))

    cuts = [slice(begin, begin + _PIECE_ROWS // 4) for begin in range(0, len(values), _PIECE_ROWS // 4)]
    # A sample usually shows every level, and a fixed set of levels can be looked up on all cores.
    examples = values.gather(np.random.default_rng(0).integers(len(values), size=_SAMPLE_ROWS)).unique()
    if len(examples) < _SAMPLE_ROWS // 8:
        levels = examples.drop_nulls().cast(pl.String).sort()
        fixed = pl.Enum(levels)
        parts = fold_in_threads(
            cuts, lambda cut: [_enum_codes(values[cut].cast(fixed, strict=False), len(levels))], add
        )
        if sum(np.count_nonzero(part < 0) for part in parts) == values.null_count():
            return Factor(np.concatenate(parts), levels.to_list())
    return encode_arrow(values.cast(pl.String).to_arrow())


def _enum_codes(values: pl.Series, levels: int) -> Ints:
    import polars as pl

    codes = values.to_physical()
    if codes.has_nulls():
        codes = codes.cast(pl.Int32).fill_null(-1)
    return narrow(codes.to_numpy(), levels)
