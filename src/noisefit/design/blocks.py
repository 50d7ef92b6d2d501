"""What solvers see of the data: blocks of numbers, and folds over them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.support import Support
from noisefit.formula.levels import as_factor, present_levels
from noisefit.numerics import Array, Floats, Ints
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.threads import Summary, serial_blas
from noisefit.sources.base import Column, Factor, Level
from noisefit.sources.codes import looked_up

# The kinds of row in `Block.censored`. The first and the third are also the sides of a distribution.
BELOW, EXACT, ABOVE, INSIDE = -1, 0, 1, 2

PILOT_ROWS = 1024  # So many leading rows are enough to centre and scale the columns.
_BLAS_THREADS_FROM_CELLS = 30_000
_ROTATED_CELLS = 1 << 20  # a rotated block is stored, so it is kept small


@dataclass(slots=True)
class Block:
    """The used rows among `span` consecutive rows of the data from row `start` on. There may be none."""

    x: Matrix
    y: Floats  # the response, or a censored row's bound: its log if positive, less the offset if continuous
    start: int = 0
    span: int = 0
    kept: Ints | None = None  # which of those rows are used, rising; None for all
    offset: Floats | None = None
    weights: Floats | None = None  # positive
    counts: Floats | None = None  # positive whole numbers
    scale_x: Matrix | None = None  # the columns of the model for log(scale)
    censored: Array | None = None  # int8: whether the response is BELOW or ABOVE y, EXACT, or INSIDE
    columns: Mapping[str, Column] = field(default_factory=dict)  # by name: clusters, groups, order and so on
    width: Floats | None = None  # of the interval that starts at y, for a row INSIDE one
    trials: Floats | None = None
    log_jacobian: Floats | None = None  # what a density of y lacks to be that of the response
    lower_bound: Floats | None = None  # the censoring bounds, where they are read without the response
    upper_bound: Floats | None = None
    random_x: tuple[Matrix, ...] = ()  # the columns of each random term

    @property
    def size(self) -> int:
        return self.x.size

    def positions(self) -> Ints:
        """Return each row's place in the whole data, from 0."""
        return self.start + (np.arange(self.size) if self.kept is None else self.kept)

    def multipliers(self) -> Floats | None:
        """Return the weights times the counts, or None if there are neither."""
        if self.weights is None or self.counts is None:
            return self.counts if self.weights is None else self.weights
        return self.weights * self.counts

    def y_per_trial(self) -> Floats:
        """Return the response, as a share of the trials if there are any."""
        return self.y if self.trials is None else self.y / self.trials

    def counts_or_ones(self) -> Floats:
        """Return how often each row was observed."""
        return np.ones(self.size) if self.counts is None else self.counts

    def times_weights(self, values: Floats) -> Floats:
        """Return each row's value times its weight. Without weights, that is `values` itself."""
        return values if self.weights is None else values * self.weights

    def times_counts(self, values: Floats) -> Floats:
        """Return each row's value times its count. Without counts, that is `values` itself."""
        return values if self.counts is None else values * self.counts

    def times_multipliers(self, values: Floats) -> Floats:
        """Return each row's value times its weight and count. Without either, that is `values` itself."""
        multipliers = self.multipliers()
        return values if multipliers is None else values * multipliers

    def take(self, rows: Ints) -> Block:
        return replace(
            self,
            x=self.x.take(rows),
            kept=rows if self.kept is None else self.kept[rows],
            scale_x=None if self.scale_x is None else self.scale_x.take(rows),
            random_x=tuple(x.take(rows) for x in self.random_x),
            columns={name: column[rows] for name, column in self.columns.items()},
            **{name: values[rows] for name in _VECTORS if (values := getattr(self, name)) is not None},
        )

    @staticmethod
    def stack(blocks: Sequence[Block]) -> Block:
        """Return the rows of several blocks, given in order."""
        first = blocks[0]
        if len(blocks) == 1:
            return first
        scale_xs = [block.scale_x for block in blocks if block.scale_x is not None]
        vectors: dict[str, Any] = {
            name: np.concatenate([getattr(block, name) for block in blocks])
            for name in _VECTORS
            if getattr(first, name) is not None
        }
        return Block(
            x=Matrix.stack([block.x for block in blocks]),
            span=blocks[-1].start + blocks[-1].span,
            kept=np.concatenate([block.positions() for block in blocks]),
            scale_x=Matrix.stack(scale_xs) if scale_xs else None,
            columns={name: stack_column([block.columns[name] for block in blocks]) for name in first.columns},
            random_x=tuple(map(Matrix.stack, zip(*(block.random_x for block in blocks), strict=True))),
            **vectors,
        )


_VECTORS = (
    "y",
    "offset",
    "weights",
    "counts",
    "censored",
    "width",
    "trials",
    "log_jacobian",
    "lower_bound",
    "upper_bound",
)


def stack_column(pieces: Sequence[Any]) -> Any:
    """Return the pieces of a column as one. Labels keep their missing values and their declared order."""
    filled = [piece for piece in pieces if len(piece)] or pieces
    if not any(isinstance(piece, Factor) for piece in filled):
        return np.concatenate(filled)
    factors, known = [as_factor(piece) for piece in filled], dict[Level, int]()
    codes = []
    for factor in factors:
        table = np.full(len(factor.levels), -1)
        for code in present_levels(factor).tolist() if not factor.declared else range(len(table)):
            table[code] = known.setdefault(factor.levels[code], len(known))
        codes.append(looked_up(table, factor.codes, -1))
    return Factor(np.concatenate(codes), list(known), factors[0].declared)


class Tally(NamedTuple):
    seen: int  # rows in the data
    used: int  # rows in the blocks
    nobs: int  # used rows, each as often as its count says
    dropped: int  # rows left out for a missing value; those of zero weight or count are not among them
    missing: tuple[tuple[str, int], ...] = ()  # how many of the dropped rows lack each column

    def joined(self, other: Tally) -> Tally:
        """Return the tally of the rows of both."""
        missing = dict(self.missing)
        for name, rows in other.missing:
            missing[name] = missing.get(name, 0) + rows
        seen, used, nobs, dropped = map(int.__add__, self[:4], other[:4])
        return Tally(seen, used, nobs, dropped, tuple(sorted(missing.items())))


@dataclass(frozen=True, slots=True)
class Layout:
    """What a design's blocks hold."""

    names: tuple[str, ...]
    has_intercept: bool  # it is column 0
    scale_names: tuple[str, ...] | None = None
    scale_has_intercept: bool = False
    known_scale: float | None = None
    weighted: bool = False
    counted: bool = False
    censored: bool = False
    support: Support = Support.REAL
    mean_scale: str | None = None  # the name of a scale that follows the mean
    scale_rounding: tuple[float, ...] | None = None  # the stored rounding of the scale formula's columns


class Design(ABC):
    """A model's view of its data. It can be folded any number of times, always over the same rows."""

    layout: Layout
    in_memory = True  # another pass costs no parsing, disk or network

    @abstractmethod
    def fold(
        self,
        summarise: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        finite: Callable[[Summary], bool] | None = None,
        block_rows: int | None = None,
    ) -> Summary:
        """Run one pass, under the rules of `Rows.fold`, with floating-point warnings off.

        `finite` tells from a summary that its x and y held no NaN or infinity. It saves the search for
        them: a block is first tried as it is, and again without its missing rows only if that fails.
        """

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Yield every block in order, in this process."""

    @abstractmethod
    def first(self, rows: int) -> Block:
        """Return the used rows among so many leading ones, without the cost of a pass."""

    @property
    @abstractmethod
    def tally(self) -> Tally:
        """Known from the first pass on; before that, asking costs one."""

    def expect_passes(self) -> None:  # noqa: B027
        """Note that more than one pass is still to come."""

    def in_basis(self, basis: Basis, scale_basis: Basis | None = None) -> Design:
        """Return the same rows in working coordinates. The layout still names the terms."""
        rotated = [len(b.keep) for b in (basis, scale_basis) if b is not None and b.rotation is not None]

        def convert(block: Block) -> Block:
            scale_x = block.scale_x
            if scale_basis is not None and scale_x is not None:
                scale_x = scale_basis.apply(scale_x)
            y = block.y - basis.y_shift if basis.y_shift else block.y
            return replace(block, x=basis.apply(block.x), y=y, scale_x=scale_x)

        return self.mapped(convert, self.layout, _ROTATED_CELLS // sum(rotated) if rotated else None)

    def with_columns(self, keep: Ints) -> Design:
        """Return the same rows with only the terms at these rising positions."""
        names = self.layout.names
        if len(keep) == len(names):
            return self
        has_intercept = self.layout.has_intercept and 0 in keep
        layout = replace(self.layout, names=tuple(names[at] for at in keep), has_intercept=has_intercept)
        return self.mapped(lambda block: replace(block, x=block.x.select(keep)), layout)

    def without(self, rows: Block) -> Design:
        """Return the design without these of its rows."""
        return _Without(self, rows)

    def mapped(
        self, convert: Callable[[Block], Block], layout: Layout, block_rows: int | None = None
    ) -> Design:
        """Return the same rows, each block passed through `convert`."""
        return _Mapped(self, convert, layout, block_rows)

    def sample(self, rows: int) -> OneBlock:
        """Return about so many rows, one at random from each stretch of the data, however it is split."""
        seen, used = self.tally[:2]
        stretch = max(1.0, used / rows)

        def choose(block: Block) -> list[Block]:
            if stretch == 1:
                return [block]
            strata = np.arange(
                max(int(block.start / stretch) - 1, 0), (block.start + block.span) / stretch + 1
            )
            begin, end = np.floor(strata * stretch), np.floor((strata + 1) * stretch)
            wanted = (begin + np.floor(uniform_hash(strata) * (end - begin))).astype(int) - block.start
            wanted = wanted[(wanted >= 0) & (wanted < min(block.span, seen - block.start))]
            if block.kept is not None:
                wanted = np.intersect1d(block.kept, wanted, assume_unique=True, return_indices=True)[1]
            return [block.take(wanted)]

        chosen = self.fold(choose, list.__iadd__)
        return OneBlock(Block.stack(chosen), self.layout)


class OneBlock(Design):
    """Rows that are encoded already: small data, a sample, or one group."""

    def __init__(self, block: Block, layout: Layout, tally: Tally | None = None) -> None:
        self.block = block
        self.layout = layout
        self._tally = tally

    def fold(
        self,
        summarise: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        finite: Callable[[Summary], bool] | None = None,
        block_rows: int | None = None,
    ) -> Summary:
        # Products this small gain little from BLAS's threads, and wait long for them on a busy machine.
        threaded = self.block.size * self.block.x.width > _BLAS_THREADS_FROM_CELLS
        with np.errstate(all="ignore"), serial_blas() if threaded else nullcontext():
            return summarise(self.block)

    def blocks(self) -> Iterator[Block]:
        yield self.block

    def first(self, rows: int) -> Block:
        return self.block if self.block.size <= rows else self.block.take(np.arange(rows))

    @cached_property
    def tally(self) -> Tally:
        block = self.block
        nobs = block.size if block.counts is None else int(block.counts.sum())
        return self._tally or Tally(block.start + block.span, block.size, nobs, 0)

    def mapped(
        self, convert: Callable[[Block], Block], layout: Layout, block_rows: int | None = None
    ) -> Design:
        return OneBlock(convert(self.block), layout, self._tally)


class DesignView(Design):
    """A design whose rows are those of `inner`, so that they cost and count the same."""

    def __init__(self, inner: Design, layout: Layout) -> None:
        self.inner = inner
        self.layout = layout
        self.in_memory = inner.in_memory

    @property
    def tally(self) -> Tally:
        return self.inner.tally

    def expect_passes(self) -> None:
        self.inner.expect_passes()


class _Mapped(DesignView):
    def __init__(
        self, inner: Design, convert: Callable[[Block], Block], layout: Layout, block_rows: int | None
    ) -> None:
        super().__init__(inner, layout)
        self.convert = convert
        self.block_rows = block_rows

    def fold(
        self,
        summarise: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        finite: Callable[[Summary], bool] | None = None,
        block_rows: int | None = None,
    ) -> Summary:
        convert = self.convert  # the closure may travel to a cluster, and the data must not go with it
        return self.inner.fold(
            lambda block: summarise(convert(block)), merge, block_rows=self.block_rows or block_rows
        )

    def blocks(self) -> Iterator[Block]:
        return map(self.convert, self.inner.blocks())

    def first(self, rows: int) -> Block:
        return self.convert(self.inner.first(rows))

    def sample(self, rows: int) -> OneBlock:
        return OneBlock(self.convert(self.inner.sample(rows).block), self.layout)


class _Without(_Mapped):
    def __init__(self, inner: Design, rows: Block) -> None:
        positions = rows.positions()

        def others(block: Block) -> Block:
            gone = np.isin(block.positions(), positions)
            return block.take(np.flatnonzero(~gone)) if gone.any() else block

        super().__init__(inner, others, inner.layout, None)
        self._gone = OneBlock(rows, inner.layout).tally

    @property
    def tally(self) -> Tally:
        whole = self.inner.tally
        return whole._replace(used=whole.used - self._gone.used, nobs=whole.nobs - self._gone.nobs)
