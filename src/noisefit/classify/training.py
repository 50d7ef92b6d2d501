"""From a formula and data to a trained classifier, and from other data to its examples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from noisefit.classify.estimate import Estimate, estimate
from noisefit.classify.options import Options
from noisefit.classify.tables import Reading, TableExamples
from noisefit.design.blocks import Tally
from noisefit.design.dataset import Dataset, model_roles, rounding_of
from noisefit.design.learn import learn
from noisefit.design.model import Model
from noisefit.design.screen import Screen
from noisefit.design.spec import TERMS_ONLY, Needs, Spec
from noisefit.errors import DataError, FormulaError, NoisefitError, listed, quoted
from noisefit.formula.evaluate import Learnt
from noisefit.formula.levels import sorting_key
from noisefit.numerics import Floats
from noisefit.sources import MemoryRows
from noisefit.sources.base import Chunk, Level

MAX_CLASSES = 2000
_FRACTIONAL_CLASSES = 20  # more fractions than this are measurements, not labels
# Classifying the rows costs more than the fit, so for a large table in memory it waits until it is wanted.
_PUT_OFF_FROM_CELLS = 200_000


@dataclass(frozen=True)
class Trained:
    model: Model
    estimate: Estimate
    tally: Tally
    confusion: Floats | None  # of the training rows: true classes x predicted ones
    # The same training, with the confusion matrix that was put off.
    again: Callable[[], Trained] | None = None

    def completed(self) -> Trained:
        """Without the training rows, and with their confusion matrix unless they have been changed."""
        confusion = self.confusion
        if self.again is not None:
            with suppress(NoisefitError):
                again = self.again()
                if again._fingerprint() == self._fingerprint():
                    confusion = again.confusion
        return replace(self, confusion=confusion, again=None)

    def _fingerprint(self) -> tuple[Any, ...]:
        return self.estimate.loglik, self.estimate.sizes.tolist(), self.model.classes, self.tally

    @cached_property
    def reading(self) -> Reading:
        return Reading(self.model, self.estimate.model == "naive_bayes")

    def frequencies(self) -> dict[str, Floats]:
        """For each level or counted column, its probability in every class."""
        rule, (names, factors, _) = self.estimate.rule, self.reading.features
        shares = rule.categories or rule.multinomial
        if factors:
            names = [f"{name}[{level}]" for name, levels in factors.items() for level in levels]
        return {} if shares is None else dict(zip(names, shares.probabilities.T, strict=True))

    def examples(self, data: Any, needs: Needs = TERMS_ONLY) -> TableExamples:
        model = self.model
        gappy = _feature_columns(model.spec) if self.estimate.model == "naive_bayes" else ()
        roles = {name: role for name, role in model_roles(model, needs).items() if name in gappy}
        return _examples(Dataset.for_model(model, data, needs, roles), self.reading)


def train(spec: Spec, data: Any, options: Options) -> Trained:
    dataset, (spec,) = Dataset.open(data, [spec])
    if not dataset.rows.first().size:
        raise DataError("The data has no rows.")
    dataset.rows.expect_passes()
    if options.model != "auto":
        return _train(dataset, spec, options)
    naive = options._replace(model="naive_bayes", shrinkage=None)
    if factors := dataset.factors(spec):
        trained = _train(dataset, spec, naive)
        note = f"Only naive_bayes gives a probability to a factor such as {quoted(factors[0].label)}."
        return _noted(trained, note)
    try:
        chosen = _train(dataset, spec, options)
    except DataError:  # unless missing values are the cause, this fails in the same way
        return _noted(_train(dataset, spec, naive), "Too few rows have every value to weigh other models.")
    if chosen.estimate.model != "naive_bayes" or not chosen.tally.dropped:
        return chosen
    whole = _train(dataset, spec, naive)
    if whole.tally == chosen.tally:
        return chosen
    whole = replace(whole, estimate=replace(whole.estimate, ranking=chosen.estimate.ranking))
    return _noted(whole, f"The models were weighed on the {chosen.tally.nobs:,} rows that have every value.")


def _noted(trained: Trained, *notes: str) -> Trained:
    return replace(trained, estimate=replace(trained.estimate, notes=(*trained.estimate.notes, *notes)))


def _train(dataset: Dataset, spec: Spec, options: Options, at_once: bool = False) -> Trained:
    naive = options.model == "naive_bayes"
    screen = dataset.screen._replace(optional=_feature_columns(spec) if naive else ())
    if known := _classes_of_all_rows(dataset, spec):
        try:
            return _train_on(dataset.screened(screen, known), spec, options, at_once)
        except NoisefitError:
            pass  # the fault may lie with a class that only dropped rows hold
    return _train_on(dataset.screened(screen), spec, options, at_once)


def _classes_of_all_rows(dataset: Dataset, spec: Spec) -> Learnt | None:
    """In memory, the labels alone are far quicker to read than every column that could drop a row."""
    rows, response = dataset.rows, spec.response
    if not isinstance(rows, MemoryRows) or response.kind != "name":
        return None
    labels = Chunk(0, rows.chunk.size, {response.value: rows.chunk.columns[response.value]})
    known = Learnt()
    try:
        learn([response], [], MemoryRows(labels, from_text=rows.from_text), Screen(), known)
    except DataError:
        return None
    return known


def _train_on(dataset: Dataset, spec: Spec, options: Options, at_once: bool) -> Trained:
    model = _with_sorted_classes(dataset.learn(spec))
    if options.model == "multinomial" and (model.factors or len(model.mean.names) - model.mean.intercept < 2):
        cause = f"{quoted(model.factors[0].label)} is a factor" if model.factors else "there are fewer"
        raise FormulaError(
            f"model='multinomial' takes two or more columns of counts, and {cause}. Use model='naive_bayes'."
        )
    reading = Reading(model, options.model == "naive_bayes")
    examples = _examples(dataset, reading, rounding_of(model, dataset.rows.first().columns))
    found = estimate(examples, options, whole_loglik=True)
    found, tally = replace(found, notes=(*_notes(reading, found), *found.notes)), examples.design.tally
    if tally.dropped and (lost := _lost_classes(dataset, model)):
        note = f"Every row of {listed(lost)} misses a value, so no row can be given that class."
        found = replace(found, notes=(*found.notes, note))
    if not at_once and (examples.size or 0) * len(model.mean.names) >= _PUT_OFF_FROM_CELLS:
        return Trained(model, found, tally, None, partial(_train, dataset, spec, options, True))
    return Trained(model, found, tally, found.rule.confusion(examples))


def _lost_classes(dataset: Dataset, model: Model) -> list[Level]:
    others = [name for name in dataset.roles if name not in model.response.columns()]
    known = Learnt(states=model.learnt.states)
    with suppress(DataError):  # a label that only dropped rows hold may be faulty
        learn([model.response], [], dataset.rows, dataset.screen._replace(optional=others), known)
    return [level for level in known.levels.get(model.response.key, ()) if level not in model.classes]


def _with_sorted_classes(model: Model) -> Model:
    classes = sorted(model.classes, key=sorting_key)
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"{quoted(model.response.text)} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "For a response that is a quantity, use fit."
        )
    if model.response.kind == "name" and sum(type(level) is float for level in classes) > _FRACTIONAL_CLASSES:
        raise DataError(
            f"{quoted(model.response.text)} holds {len(classes):,} different numbers, so it looks like a "
            f"quantity. Use fit for that, or write C({model.response.text}) if they are classes."
        )
    if classes == model.classes:
        return model
    learnt = Learnt({**model.learnt.levels, model.response.key: classes}, model.learnt.states)
    return Model(model.spec, model.roles, learnt, model.headers)


def _feature_columns(spec: Spec) -> tuple[str, ...]:
    needed = {*spec.response.columns(), *spec.special_columns}
    return tuple(name for name in spec.roles(TERMS_ONLY) if name not in needed)


def _examples(dataset: Dataset, reading: Reading, rounding: Floats | None = None) -> TableExamples:
    design, rows = dataset.design(reading.model, factors=bool(reading.factors)), dataset.rows
    return TableExamples(reading, design, rows.size if rows.in_memory else None, rounding)


def _notes(reading: Reading, found: Estimate) -> Iterator[str]:
    model, gaussians = reading.model, found.rule.gaussians
    if not reading.factors:
        yield from model.notes
    if model.factors and not reading.factors:
        yield (
            f"Factors enter as Gaussian columns of zeros and ones: {listed(f.label for f in model.factors)}. "
            "So the log-likelihood cannot be weighed against that of naive_bayes."
        )
    if gaussians is not None and gaussians.independent:
        # Of all columns between 0 and 1, only one of zeros and ones has this variance.
        means = gaussians.class_means()
        with np.errstate(all="ignore"):
            extreme = np.abs(gaussians.covariances() / (means * (1 - means)) - 1) < 1e-9
        binary = (extreme | (means == 0) | (means == 1)).all(axis=0) & gaussians.used
        if binary.any():
            names = [reading.features.names[at] for at in np.flatnonzero(binary).tolist()]
            yield (
                f"Taken as Gaussian, though they hold only 0 and 1: {listed(names)}. "
                f"For a Bernoulli column, write C({names[0]})."
            )
