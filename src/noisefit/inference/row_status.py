"""What stands in the way of predicting each new row, or should make its prediction doubted."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noisefit.design.dataset import Dataset
from noisefit.design.encode import rows_per_block
from noisefit.design.extents import Extents
from noisefit.design.model import Model
from noisefit.design.screen import is_missing
from noisefit.design.spec import Needs
from noisefit.design.variables import SetValues
from noisefit.formula.coding import Coding
from noisefit.formula.evaluate import Values, all_finite
from noisefit.formula.terms import term_label
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Array, Flags, Floats
from noisefit.solvers.solution import Solution
from noisefit.sources.base import Chunk, Factor

OK = "ok"
_RANGE_SLACK = 1e-6  # as a share of the range; a value that went through text or float32 moves by less


class _Fault(NamedTuple):
    status: str
    rows: Flags
    blocks: bool = True  # whether such a row has no prediction


def scorable(fitted: Fitted, dataset: Dataset, population: bool = False) -> Dataset:
    """Return the dataset without the rows that cannot be predicted, such as those with an unseen level."""
    judge = RowJudge(fitted.model, dataset.needs, dataset.screen.optional, fitted.solution, population)
    return dataset.screened(dataset.screen._replace(rejects=judge.unpredictable))


@dataclass(frozen=True)
class RowJudge:
    """Without a solution, as for a classifier, it judges by the model's terms alone."""

    model: Model
    needs: Needs
    optional: Collection[str] = ()  # the columns that may have gaps
    solution: Solution | None = None
    population: bool = False
    extents: Extents | None = None

    def statuses(self, dataset: Dataset) -> Array:
        """Return the text of each row's first fault, or "ok"."""

        def summarise(chunk: Chunk) -> list[Array]:
            labels = self.labels(chunk)
            return [np.array(labels.levels, dtype=object)[labels.codes]]

        return np.concatenate(dataset.rows.fold(summarise, list.__iadd__, rows_per_block(self.model)))

    def labels(self, chunk: Chunk) -> Factor:
        """Return the same for one chunk, as labels of which "ok" is the first."""
        codes, texts = np.zeros(chunk.size, np.intp), [OK]
        with np.errstate(all="ignore"):
            for fault in self._faults(SetValues.of(chunk, self.model)):
                if fault.rows.any():
                    codes[fault.rows & (codes == 0)] = len(texts)
                    texts.append(fault.status)
        return Factor(codes, texts)

    def unpredictable(self, values: Values) -> Flags:
        """Return which rows have no prediction."""
        rows = np.zeros(values.size, bool)
        for fault in self._faults(SetValues.of(values, self.model)):
            if fault.blocks:
                rows |= fault.rows
        return rows

    def _faults(self, values: SetValues) -> Iterator[_Fault]:
        """Those that block a prediction come first."""
        blocked = np.zeros(values.size, bool)
        for fault in self._faults_of_columns(values):
            blocked |= fault.rows
            yield fault
        if self.solution is not None:
            yield from self._aliased_cells(values, blocked, self.solution)
            if self.solution.dependence is not None and not self.population:
                from noisefit.inference.known_groups import unknown_groups

                for name, rows in unknown_groups(self.solution.dependence, values.columns):
                    yield _Fault(f"unseen: {name}", rows, blocks=bool(self.model.spec.mean.absorbed))
        for name, extent in (self.extents or {}).items():
            if name in values.columns:
                column, slack = values.column(name), _RANGE_SLACK * (extent.high - extent.low)
                outside = (column < np.float64(extent.low - slack)) | (
                    column > np.float64(extent.high + slack)
                )
                yield _Fault(f"outside: {name}", outside, blocks=False)

    def _codings(self) -> list[Coding]:
        model = self.model
        scale = [model.log_scale] if self.needs.scale and model.log_scale is not None else []
        return [model.mean, *scale, *(model.random if self.needs.dependence else ())]

    def _faults_of_columns(self, values: SetValues) -> Iterator[_Fault]:
        for name, column in values.columns.items():
            if name not in self.optional and (isinstance(column, Factor) or not all_finite(column)):
                yield _Fault(f"missing: {name}", is_missing(column))
        codings = self._codings()
        for coding in codings:
            for factor, rows in coding.unseen(values).items():
                yield _Fault(f"unseen: {', '.join(factor.columns())}", rows)
        variables = [node for coding in codings for term in coding.spans for node in term]
        for node in dict.fromkeys([*variables, *self.model.offsets]):
            if node.key not in self.model.numberings and not all_finite(values.numbers(node)):
                defined = np.isfinite(values.numbers(node)).reshape(values.size, -1).all(axis=1)
                yield _Fault(f"outside: {', '.join(node.columns())}", np.asarray(~defined))

    def _aliased_cells(self, values: SetValues, blocked: Flags, solution: Solution) -> Iterator[_Fault]:
        """Yield the rows that need the coefficient of an aliased term, as those of an empty cell do."""
        (clean,) = np.nonzero(~blocked)
        scale_basis = solution.scale.columns_basis if self.needs.scale else None
        for coding, basis in (self.model.mean, solution.basis), (self.model.log_scale, scale_basis):
            if coding is None or basis is None or basis.aliases is None:
                continue
            columns = {name: column[clean] for name, column in values.columns.items()}
            x = coding.matrix(SetValues(columns, len(clean), self.model.learnt), compiled=False)
            gaps: Floats = x.times(basis.aliases)
            aliased = np.setdiff1d(np.arange(x.width), basis.keep)
            for term, span in coding.spans.items():
                rows = np.zeros(values.size, bool)
                rows[clean] = (np.abs(gaps[np.isin(aliased, span)]) > 1).any(axis=0)
                yield _Fault(f"unseen: {term_label(term)}", rows)
