"""The rows of a design as one series or many: each series together, and in the order of its times."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.grouping import Grouping, learn_groupings
from noisefit.design.series_steps import Spacing
from noisefit.errors import DataError, quoted
from noisefit.formula.syntax import columns_of
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.threads import Summary, add, fold_in_threads
from noisefit.sources.base import DATE_ROLES

if TYPE_CHECKING:
    from noisefit.design.dataset import Dataset
    from noisefit.design.model import Model

# A file or a stream that is out of order is sorted in memory, and must leave a fit under 500 MB.
MAX_SORTED_CELLS = 20_000_000
_SORTING_CELLS_PER_ROW = 6  # for the keys and the permutation
_BLOCK_ROWS = 1 << 15
# Each sorted block draws on every stored one, so their number is bounded to keep the cost linear.
_MOST_SORTED_BLOCKS = 64
_LEADING_ROWS = 1024


class Keys(NamedTuple):
    """Where each of some rows belongs."""

    series: Ints  # the level of its group; 0 without groups
    times: Floats  # its value in the order column; without one, a count of the rows
    positions: Ints  # its place in the data

    def take(self, rows: Ints | Flags | slice) -> Keys:
        return Keys(self.series[rows], self.times[rows], self.positions[rows])

    @staticmethod
    def stack(pieces: list[Keys]) -> Keys:
        return Keys(*map(np.concatenate, zip(*pieces, strict=True)))

    def starts(self) -> Flags:
        """Return which rows belong to another series than the row before them. The first row does."""
        starts = np.ones(len(self.series), bool)
        np.not_equal(self.series[1:], self.series[:-1], out=starts[1:])
        return starts

    def sorting(self) -> Ints:
        """Return the permutation that sorts by series and then by time. Ties keep their order."""
        by_time: Ints = np.argsort(self.times)
        if (np.diff(self.times[by_time]) == 0).any():
            by_time = _stable_order(self.times)
        return by_time[_stable_order(self.series[by_time])] if self.series.any() else by_time


def _stable_order(values: Floats | Ints) -> Ints:
    """Return the stable sorting order, which NumPy finds several times faster for 16-bit integers."""
    shifted = values - values.min()
    if shifted.max() < 1 << 16 and ((narrow := shifted.astype(np.uint16)) == shifted).all():
        return np.argsort(narrow, kind="stable")
    return np.argsort(values, kind="stable")


class KeyReader(NamedTuple):
    """Reads the keys of a block. Unlike a `Series` it holds no data, so it may travel to a cluster."""

    order: str | None
    grouping: Grouping | None

    @classmethod
    def learn(cls, design: Design, order: str | None, group: str | None) -> KeyReader:
        """Return the reader for a design's rows. The levels of a group take a pass."""
        return cls(order, None if group is None else learn_groupings(design, [(group,)])[0])

    @property
    def series_count(self) -> int:
        return 1 if self.grouping is None else self.grouping.count

    def __call__(self, block: Block) -> Keys:
        positions = block.positions()
        times = np.asarray(positions if self.order is None else block.columns[self.order], dtype=float)
        series = (
            np.zeros(block.size, np.int32) if self.grouping is None else self.grouping.codes(block.columns)
        )
        return Keys(series, times, positions)


class _Succession(NamedTuple):
    """How some consecutive rows follow each other."""

    ends: Keys  # of the first and the last row; empty if there is none
    changes: int  # how often a row belongs to another series than the one before
    spacing: Spacing  # between neighbours of one series

    @classmethod
    def of(cls, keys: Keys) -> _Succession:
        earlier, later = keys.times[:-1], keys.times[1:]
        same = keys.series[1:] == keys.series[:-1]
        changes = len(same) - int(np.count_nonzero(same))
        spacing = Spacing.of(earlier[same], later[same]) if changes else Spacing.of(earlier, later)
        return cls(keys.take(np.array([0, -1] if len(keys.times) else [], int)), changes, spacing)

    @classmethod
    def of_design(cls, design: Design, keys_of: KeyReader) -> _Succession:
        return design.fold(lambda block: cls.of(keys_of(block)), cls.followed_by)

    def followed_by(self, other: _Succession) -> _Succession:
        if not (len(self.ends.times) and len(other.ends.times)):
            return self if len(self.ends.times) else other
        ends = Keys.stack([self.ends, other.ends])
        seam = _Succession.of(ends.take(slice(1, 3)))
        return _Succession(
            ends.take(slice(0, 4, 3)),
            self.changes + seam.changes + other.changes,
            self.spacing.merged(seam.spacing).merged(other.spacing),
        )


class Series:
    """A design whose rows come series by series, each in the order of its times.

    `order` and `group` name columns of `Block.columns`. Data that lies so already is folded where it is, on
    a cluster too. Other data is read through a permutation, and its blocks keep no place in the data:
    `Keys.positions` has that. Ties keep the order of their rows.
    """

    def __init__(self, design: Design, order: str | None, group: str | None) -> None:
        self.design, self.order, self.group = design, order, group
        self._keys_of = keys_of = KeyReader.learn(design, order, group)
        self.grouping, self.count = keys_of.grouping, keys_of.series_count
        self._sorted: _SortedRows | None = None
        if order is None and group is None:
            self.spacing = Spacing(smallest=1.0)
            return
        succession = _Succession.of_design(design, keys_of)
        if succession.changes >= max(self.count, 1) or succession.spacing.smallest < 0:
            self._sorted = _SortedRows(self._held_blocks(), keys_of)
            succession = _Succession.of(self._sorted.keys)
        self.spacing = succession.spacing if order is not None else Spacing(smallest=1.0)

    @property
    def rearranged(self) -> bool:
        """Whether the rows come in another order than the data's."""
        return self._sorted is not None

    @cached_property
    def longest(self) -> int:
        """The number of rows in the longest series."""
        grouping = self.grouping
        if grouping is None:
            return self.design.tally.used
        sizes = self.design.fold(
            lambda block: np.bincount(grouping.codes(block.columns), minlength=grouping.count), add
        )
        return int(sizes.max())

    def fold(
        self,
        summarise: Callable[[Block, Keys], Summary],
        merge: Callable[[Summary, Summary], Summary],
        block_rows: int = _BLOCK_ROWS,
    ) -> Summary:
        """Run one pass along the series, under the rules of `Design.fold`."""
        rows, keys_of = self._sorted, self._keys_of
        if rows is None:
            return self.design.fold(
                lambda block: summarise(block, keys_of(block)), merge, block_rows=block_rows
            )
        return fold_in_threads(rows.cuts(block_rows), lambda cut: summarise(*rows.take(cut)), merge)

    def blocks(self, block_rows: int = _BLOCK_ROWS) -> Iterator[tuple[Block, Keys]]:
        """Yield every block in turn, in this process."""
        if self._sorted is None:
            return ((block, self._keys_of(block)) for block in short_blocks(self.design, block_rows))
        return map(self._sorted.take, self._sorted.cuts(block_rows))

    def _held_blocks(self) -> list[Block]:
        design = self.design
        if not design.in_memory:
            x = design.first(1).x
            cells = len(x.dense_columns()) + len(x.coded) + _SORTING_CELLS_PER_ROW
            if design.tally.used * cells > MAX_SORTED_CELLS:
                columns = " and then by ".join(quoted(name) for name in (self.group, self.order) if name)
                raise DataError(
                    f"The rows are not sorted by {columns}, and {design.tally.used:,} are too many to sort "
                    f"from a file or a stream: for this model the limit is {MAX_SORTED_CELLS // cells:,}. "
                    "Sort them, or read them into a table first."
                )
        return [block for block in design.blocks() if block.size]


def short_blocks(design: Design, block_rows: int) -> Iterator[Block]:
    """Yield the blocks of a design in turn, cut so that none spans more than `block_rows` rows."""
    for block in design.blocks():
        if block.size <= block_rows:
            yield block
            continue
        places = block.positions() - block.start
        for first in range(0, block.span, block_rows):
            rows = np.arange(*np.searchsorted(places, [first, first + block_rows]))
            span = min(block_rows, block.span - first)
            yield replace(block.take(rows), start=block.start + first, span=span, kept=places[rows] - first)


class _SortedRows:
    """Blocks as the data has them, mostly views of its columns, and the permutation that sorts their rows."""

    def __init__(self, blocks: list[Block], keys_of: KeyReader) -> None:
        self._blocks = blocks
        self._bounds = np.cumsum([0, *(block.size for block in blocks)])
        keys = Keys.stack([keys_of(block) for block in blocks])
        self._rows = keys.sorting()
        self.keys = keys.take(self._rows)
        if keys_of.order is None:
            self.keys = self.keys._replace(times=np.arange(len(self._rows), dtype=float))

    def cuts(self, block_rows: int) -> list[slice]:
        size = len(self._rows)
        count = min(-(-size // block_rows), _MOST_SORTED_BLOCKS)
        return [slice(at * size // count, (at + 1) * size // count) for at in range(count)]

    def take(self, cut: slice) -> tuple[Block, Keys]:
        rows = self._rows[cut]
        if len(self._blocks) == 1:
            return self._blocks[0].take(rows), self.keys.take(cut)
        rising = np.argsort(rows)
        back = np.empty_like(rising)
        back[rising] = np.arange(len(rising))
        rows = rows[rising]
        shares = np.split(rows, np.searchsorted(rows, self._bounds[1:-1]))
        pieces = [
            block.take(share - first)
            for block, share, first in zip(self._blocks, shares, self._bounds, strict=False)
            if len(share)
        ]
        return Block.stack(pieces).take(back), self.keys.take(cut)


def refuse_unordered_dates(dataset: Dataset, model: Model, group: str | None) -> None:
    """Raise a DataError if a date column of the model, without ties, puts the rows in another order.

    Dates that fall throughout pass: both an autoregression and `hac` read the same backwards.
    """
    spec = model.spec
    terms = columns_of(node for formula in spec.formulas for node in formula.variables)
    for name in sorted(name for name in terms if model.roles.get(name) in DATE_ROLES):
        design = dataset.design(model, [name])
        if _runs_in_another_order(design, name, group):
            raise DataError(
                f"The rows are not in the order of the dates in {quoted(name)}, so neighbouring rows are not "
                f"neighbours in time. State order={quoted(name)}."
            )


def _runs_in_another_order(design: Design, name: str, group: str | None) -> bool:
    keys_of = KeyReader.learn(design, name, group)
    if _has_ties(keys_of(design.first(_LEADING_ROWS))):
        return False
    succession = _Succession.of_design(design, keys_of)
    together = succession.changes < keys_of.series_count
    if together and (succession.spacing.smallest >= 0 or succession.spacing.largest <= 0):
        return False
    keys = Keys.stack(design.fold(lambda block: [keys_of(block)], add))
    keys = keys.take(_stable_order(keys.series))
    spacing = _Succession.of(keys).spacing
    return spacing.smallest < 0 < spacing.largest and not _has_ties(keys)


def _has_ties(keys: Keys) -> bool:
    return len(keys.times) > 1 and _Succession.of(keys.take(keys.sorting())).spacing.smallest == 0
