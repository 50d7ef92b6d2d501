"""Which terms might earn a place in the formula for log(scale): score tests propose, and real fits decide."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.dataset import Prepared
from noisefit.design.fused import FusedFold
from noisefit.design.model import numeric_variables
from noisefit.formula.evaluate import Values
from noisefit.formula.syntax import Node
from noisefit.formula.terms import read_formula
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import about_means, whitening
from noisefit.numerics.threads import add

MOST_LEVELS = 200  # of a factor that is tried; each adds a row and a column to the Gram matrix
FEWEST_PER_LEVEL = 5  # on fewer rows a level's scale can collapse by chance
_CURVED_UP_TO = 30  # variables; beyond that only their plain forms are tried
_SAMPLE_ROWS = 2000
_HURDLE = 0.5  # of a parameter's penalty: a log or a parabola is less safe on new rows, so must do better
_LONG_TAIL = 3  # times as far from the median to the largest value as to the smallest
_NEAR_MISS = 0.7  # of its price, which a score test must reach for a real fit to be tried
_WELL_ABOVE = 1.5  # times its price, from which a Wald test spares a term a fit without it
_FEW_VALUES = 4  # A curve through no more values than this is hardly less than a factor.
_LOG_RANGE = 3  # Over a smaller ratio of the largest value to the smallest, a log is nearly a line.
_ALIASED = 1e-9


class Form(NamedTuple):
    """One way for a variable to enter. A formula holds at most one for each."""

    variable: Node
    text: str
    hurdle: float = 0.0


def scale_formula(forms: Collection[Form]) -> str | None:
    return f"~ {' + '.join(form.text for form in forms)}" if forms else None


class ScaleTerms:
    """The forms of a model's variables, with the Gram matrix of all their columns."""

    def __init__(self, prepared: Prepared) -> None:
        self.columns: dict[Form, np.ndarray] = {}
        by_term = {read_formula(f"~ {form.text}").terms: form for form in reversed(list(_forms(prepared)))}
        forms = list(reversed(by_term.values()))
        if not forms:
            return
        wide = prepared.dataset.prepare(prepared.model.spec._replace(scale=scale_formula(forms)))
        assert wide.model.log_scale is not None
        pilot = wide.design.sample(_SAMPLE_ROWS).block.scale_x
        assert pilot is not None
        shift, dense = np.zeros(pilot.width), pilot.dense_columns()[1:]
        shift[dense] = pilot.t_times(np.full(pilot.size, 1 / pilot.size))[dense]
        largest = pilot.standardised(shift, None).largest()
        unit = 1 / np.where(largest > 0, largest, 1.0)

        def summarise(block: Block) -> Floats:
            assert block.scale_x is not None
            return block.scale_x.standardised(shift, unit).gram(block.counts)

        self.design, self.shift, self.unit = wide.design, shift, unit
        gram = self.design.fold(summarise, add)
        self.totals = gram[0]
        self.sizes = np.sqrt(np.maximum(gram.diagonal() - gram[0] ** 2 / gram[0, 0], np.finfo(float).tiny))
        self.gram = about_means(gram) / self.sizes / self.sizes[:, None]
        for form, span in zip(forms, wide.model.log_scale.spans.values(), strict=True):
            columns = np.array(span, dtype=int)
            counts = np.append(self.totals[columns], self.totals[0] - self.totals[columns].sum())
            if len(columns) and (form.variable not in wide.model.factors or counts.min() >= FEWEST_PER_LEVEL):
                self.columns[form] = columns

    @property
    def variable_count(self) -> int:
        """The number of variables among which the search chooses."""
        return len({form.variable for form in self.columns})

    def joined(self, held: Collection[Form], added: Collection[Form]) -> tuple[Form, ...]:
        """Return the forms in the order of their columns. An added form replaces another of its variable."""
        chosen = {form.variable: form for form in (*held, *added)}.values()
        return tuple(form for form in self.columns if form in chosen)

    def additions(
        self, fitted: Fitted, held: Collection[Form], barred: Collection[Form], penalty: float, fee: float
    ) -> list[Form]:
        """Return the forms that a forward search adds, on the quadratic approximation at this fit.

        Each must gain `penalty` for each of its columns, and `fee` besides.
        """
        if not self.columns.keys() - {*held, *barred}:
            return []
        gradient, gram = self._gradient(fitted, held), self.gram.copy()

        def sweep(form: Form) -> None:
            axes = _whitening(gram, self.columns[form])
            shared = gram[:, self.columns[form]] @ axes
            gradient[:] -= shared @ (gradient[self.columns[form]] @ axes)
            gram[:] -= shared @ shared.T

        for form in held:
            sweep(form)
        added: list[Form] = []
        while True:
            margins = {}
            for form, columns in self.columns.items():
                if form not in barred and all(form.variable != other.variable for other in added):
                    axes = _whitening(gram, columns)
                    gain = np.square(gradient[columns] @ axes).sum()
                    # A score test can fall a little short of the likelihood ratio, so a near miss is tried.
                    price = (penalty * axes.shape[1] + fee) * (1.0 if added else _NEAR_MISS)
                    margins[form] = gain - price - penalty * form.hurdle
            best = max(margins, key=lambda form: round(margins[form], 6), default=None)
            if best is None or not margins[best] > 0:
                return added
            added.append(best)
            sweep(best)

    def _gradient(self, fitted: Fitted, held: Collection[Form]) -> Floats:
        """Return the score of each centred column, in units that make `gram` its covariance."""
        solution, shift, unit = fitted.solution, self.shift, self.unit
        likelihood = replace(solution.likelihood, family=solution.family)
        theta = solution.parameters.coordinates[: likelihood.size]
        own = np.concatenate([[0], *(self.columns[form] for form in held)])

        def summarise(block: Block) -> tuple[Floats, Floats]:
            wide, basis = block.scale_x, solution.scale.columns_basis
            assert wide is not None
            scale_x = None if basis is None else basis.apply(wide.select(own))
            x, y = solution.basis.apply(block.x), block.y - solution.basis.y_shift
            working = replace(block, x=x, y=y, scale_x=scale_x)
            (_, by_location), (_, by_scale) = likelihood.scores(working, theta)
            scores = np.stack(
                [by_location * likelihood.predictors(working, theta).scale / likelihood.spread, by_scale]
            )
            counted = block.times_counts(scores)
            return wide.standardised(shift, unit).t_times(counted[1]), counted @ scores.T

        sums, moments = self.design.fold(summarise, add)
        # Under a skew noise the coefficients take up a part of what the scale's score would show.
        variance = (moments[1, 1] - moments[0, 1] ** 2 / moments[0, 0]) / self.totals[0]
        return np.asarray((sums - self.totals * sums[0] / self.totals[0]) / self.sizes / np.sqrt(variance))


def doubtful(fitted: Fitted, held: Collection[Form], penalty: float) -> list[Form]:
    """Return the forms that a Wald test does not put well above their penalty, the weakest first."""
    solution, coding, margins = fitted.solution, fitted.model.log_scale, {}
    if coding is None or (basis := solution.scale.columns_basis) is None:
        return []
    own = solution.scale_part
    mixing = basis.mix(np.eye(len(solution.scale.names)))
    values = mixing @ solution.scale.coordinates
    matrix = mixing @ np.nan_to_num(solution.covariance[own, own]) @ mixing.T
    for form, span in zip(held, coding.spans.values(), strict=True):
        part = slice(*np.searchsorted(basis.keep, [span.start, span.stop]))
        wald = values[part] @ np.linalg.pinv(matrix[part, part]) @ values[part]
        margins[form] = wald - _WELL_ABOVE * penalty * (len(span) + form.hurdle)
    return sorted((form for form in margins if margins[form] < 0), key=margins.__getitem__)


def _forms(prepared: Prepared) -> Iterator[Form]:
    model = prepared.model
    response = set(model.response.columns())
    for node in model.factors:
        if len(model.numberings[node.key].labels) <= MOST_LEVELS and response.isdisjoint(node.columns()):
            yield Form(node, node.text)
    nodes = [node for node in numeric_variables(model) if response.isdisjoint(node.columns())]
    columns = [node for node in nodes if node.kind == "name"]
    if not 0 < len(columns) <= _CURVED_UP_TO:
        yield from (Form(node, _term_text(node)) for node in nodes)
        return
    yield from (Form(node, _term_text(node)) for node in nodes if node not in columns)
    design = prepared.dataset.design(model, [node.value for node in columns])

    def smallest(block: Block) -> Floats:
        values = Values(block.columns, block.size, int, model.learnt)
        return np.array([values.floats(node).min(initial=np.inf) for node in columns])

    both = FusedFold(design, smallest, np.minimum)
    sample = both.sample(_SAMPLE_ROWS).block
    values = Values(sample.columns, sample.size, int, model.learnt)
    for node, least in zip(columns, both.summary, strict=True):
        yield from _forms_of_column(node, values.floats(node), least)


def _forms_of_column(node: Node, sample: Floats, least: float) -> Iterator[Form]:
    """The scale is the exponential of a form, so along a long tail a line would explode in new rows."""
    values, repeats = np.unique(sample, return_counts=True)
    if len(values) <= _FEW_VALUES:
        yield Form(node, node.text)
        return
    middle = values[len(values) // 2]
    below, above = middle - least, values[-1] - middle
    # A count that starts at 1 may well be 0 in a new row, which has no logarithm.
    steps_to_zero = repeats.max() > 1 and least <= 2 * (values[1] - values[0])
    has_log = 0 < _LOG_RANGE * least < values[-1] and not steps_to_zero
    if above > _LONG_TAIL * below and least >= 0:
        yield Form(node, f"log({node.text})" if has_log else f"sqrt({node.text})")
        return
    yield Form(node, node.text)
    if max(above, below) <= _LONG_TAIL * min(above, below):
        yield Form(node, f"poly({node.text}, 2)", _HURDLE)
    if has_log:
        yield Form(node, f"log({node.text})", _HURDLE)


def _term_text(node: Node) -> str:
    """A spline's argument may be arithmetic, which in a formula would mean something else."""
    return node.text if node.kind in ("name", "call") else f"I({node.text})"


def _whitening(gram: Floats, columns: np.ndarray) -> Floats:
    return whitening(gram[np.ix_(columns, columns)], _ALIASED)
