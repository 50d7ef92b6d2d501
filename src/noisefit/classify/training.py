"""From a formula and data to a trained classifier, and from other data to its design."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from noisefit.classify.densities import Gaussians
from noisefit.classify.features import Features
from noisefit.classify.options import ClassifierOptions
from noisefit.classify.solution import ClassifierSolution, solve_classifier
from noisefit.design.blocks import Design, Tally
from noisefit.design.dataset import Dataset
from noisefit.design.learn import learn
from noisefit.design.model import Model
from noisefit.design.rounding import rounding_of
from noisefit.design.screen import Screen
from noisefit.design.spec import TERMS_ONLY, Needs, Spec
from noisefit.errors import DataError, FormulaError, NoisefitError, listed, quoted
from noisefit.formula.evaluate import Learnt
from noisefit.formula.levels import sorting_key
from noisefit.formula.terms import Formula
from noisefit.numerics import Flags, Floats
from noisefit.sources import MemoryRows
from noisefit.sources.base import Chunk, Level

MAX_CLASSES = 2000
_FRACTIONAL_CLASSES = 20  # More fractions than this are measurements, not labels.
# Classifying the rows costs more than the fit, so for a large table in memory it waits until it is wanted.
_DEFERRED_FROM_CELLS = 200_000
_BINARY_WITHIN = 1e-9  # This covers the rounding of a variance, relative to its size.


@dataclass(frozen=True)
class TrainedClassifier:
    """A solution, with the formula that makes its features from a table."""

    model: Model
    solution: ClassifierSolution
    tally: Tally
    confusion: Floats | None  # of the training rows: true classes x predicted ones
    # Where the confusion matrix was deferred, this repeats the training and computes it.
    retrain: Callable[[], TrainedClassifier] | None = None

    @cached_property
    def features(self) -> Features:
        return Features.of(self.model, self.solution.model == "naive_bayes")

    def completed(self) -> TrainedClassifier:
        """Return this without the training rows, and with their confusion matrix unless they have changed."""
        confusion = self.confusion
        if self.retrain is not None:
            with suppress(NoisefitError):
                again = self.retrain()
                if again._fingerprint() == self._fingerprint():
                    confusion = again.confusion
        return replace(self, confusion=confusion, retrain=None)

    def frequencies(self) -> dict[str, Floats]:
        """Return the probability of each level, or counted column, in every class."""
        rule = self.solution.rule
        if rule.multinomial is not None:
            return dict(zip(self.features.names, rule.multinomial.probabilities.T, strict=True))
        if rule.categories is None:
            return {}
        factors = self.features.factors
        names = [f"{name}[{level}]" for name, levels in factors.items() for level in levels.labels]
        return dict(zip(names, rule.categories.probabilities.T, strict=True))

    def design(self, data: Any, needs: Needs = TERMS_ONLY) -> Design:
        """Return the design of other rows. Under naive Bayes a missing feature drops none of them."""
        model, optional = self.model, {}
        if self.solution.model == "naive_bayes":
            optional = {name: model.roles[name] for name in self._optional_columns}
        dataset = Dataset.for_model(model, data, needs, optional)
        return dataset.design(model, factors=bool(self.features.factors))

    @cached_property
    def _optional_columns(self) -> tuple[str, ...]:
        return _feature_columns(self.model.spec)

    def _fingerprint(self) -> tuple[object, ...]:
        return self.solution.loglik, self.solution.sizes.tolist(), self.model.classes, self.tally


def train(spec: Spec, data: Any, options: ClassifierOptions) -> TrainedClassifier:
    """Return the classifier of a formula's response."""
    _refuse_regression_terms(spec.mean)
    dataset, (spec,) = Dataset.open(data, [spec])
    if not dataset.rows.first().size:
        raise DataError("The data has no rows.")
    dataset.rows.expect_passes()
    if options.model == "auto":
        return _train_best(dataset, spec, options)
    return _train(dataset, spec, options)


def _refuse_regression_terms(formula: Formula) -> None:
    if formula.offsets:
        raise FormulaError("An offset has no meaning for a classifier. Remove it from the formula.")
    if formula.interval is not None:
        raise FormulaError(
            "interval() is a response for nf.fit, and a classifier needs a label. Name a column of classes, "
            "or write a condition such as 'low > 5'."
        )
    if formula.random or formula.absorbed:
        kind = "random effects, such as (1 | g)" if formula.random else "absorbed effects, after a bar"
        name = formula.grouping_columns[0]
        raise FormulaError(
            f"A classifier takes no {kind}. Remove them, or add {quoted(name)} as an ordinary factor with "
            f"C({name})."
        )


def _train_best(dataset: Dataset, spec: Spec, options: ClassifierOptions) -> TrainedClassifier:
    """Train `model="auto"`. Naive Bayes alone can use factors as such, and rows with a missing feature."""
    naive = options._replace(model="naive_bayes", shrinkage=None)
    factors = dataset.factors(spec)
    if factors:
        note = f"Only naive_bayes gives a probability to a factor such as {quoted(factors[0].label)}."
        return _noted(_train(dataset, spec, naive), note)
    try:
        chosen = _train(dataset, spec, options)
    except DataError:  # Unless missing values are the cause, naive Bayes fails in the same way.
        return _noted(_train(dataset, spec, naive), "Too few rows have every value to weigh other models.")
    if chosen.solution.model != "naive_bayes" or not chosen.tally.dropped:
        return chosen
    whole = _train(dataset, spec, naive)
    if whole.tally == chosen.tally:
        return chosen
    whole = replace(whole, solution=replace(whole.solution, ranking=chosen.solution.ranking))
    return _noted(whole, f"The models were weighed on the {chosen.tally.nobs:,} rows that have every value.")


def _noted(trained: TrainedClassifier, note: str) -> TrainedClassifier:
    return replace(trained, solution=replace(trained.solution, notes=(*trained.solution.notes, note)))


def _train(dataset: Dataset, spec: Spec, options: ClassifierOptions, defer: bool = True) -> TrainedClassifier:
    screen = dataset.screen._replace(
        optional=_feature_columns(spec) if options.model == "naive_bayes" else ()
    )
    known = _classes_of_all_rows(dataset, spec)
    if known is not None:
        with suppress(NoisefitError):  # The fault may lie with a class that only dropped rows hold.
            return _train_screened(dataset.screened(screen, known), spec, options, defer)
    return _train_screened(dataset.screened(screen), spec, options, defer)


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


def _train_screened(
    dataset: Dataset, spec: Spec, options: ClassifierOptions, defer: bool
) -> TrainedClassifier:
    model, rows = _with_sorted_classes(dataset.learn(spec)), dataset.rows
    if options.model == "multinomial":
        _require_counted_columns(model)
    features = Features.of(
        model, options.model == "naive_bayes", rounding_of(model.mean, model.learnt, dataset.rows)
    )
    design = dataset.design(model, factors=bool(features.factors))
    solution = solve_classifier(design, features, options, whole_loglik=True)
    notes = [*_feature_notes(model, features, solution.rule.gaussians), *solution.notes]
    lost = _lost_classes(dataset, model) if design.tally.dropped else []
    if lost:
        notes.append(f"Every row of {listed(lost)} misses a value, so no row can be given that class.")
    if notes:
        solution = replace(solution, notes=tuple(notes))
    if defer and rows.in_memory and design.tally.seen * len(model.mean.names) >= _DEFERRED_FROM_CELLS:
        retrain = partial(_train, dataset, spec, options, defer=False)
        return TrainedClassifier(model, solution, design.tally, None, retrain)
    return TrainedClassifier(
        model, solution, design.tally, solution.rule.agreement(design, features).confusion
    )


def _require_counted_columns(model: Model) -> None:
    if model.factors:
        cause = f"{quoted(model.factors[0].label)} is a factor"
    elif sum(map(len, model.mean.spans.values())) < 2:
        cause = "there are fewer"
    else:
        return
    raise FormulaError(
        f"model='multinomial' takes two or more columns of counts, and {cause}. Use model='naive_bayes'."
    )


def _lost_classes(dataset: Dataset, model: Model) -> list[Level]:
    """Return the classes of which every row was dropped."""
    others = [name for name in dataset.roles if name not in model.response.columns()]
    known = Learnt(states=model.learnt.states)
    with suppress(DataError):  # A label that only dropped rows hold may be faulty.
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
    learnt = replace(model.learnt, levels={**model.learnt.levels, model.response.key: classes})
    return Model(model.spec, model.roles, learnt, model.headers)


def _feature_columns(spec: Spec) -> tuple[str, ...]:
    """Return the data's columns that only features read."""
    needed = {*spec.response.columns(), *spec.special_columns}
    return tuple(name for name in spec.roles(TERMS_ONLY) if name not in needed)


def _feature_notes(model: Model, features: Features, gaussians: Gaussians | None) -> Iterator[str]:
    if not features.factors:
        yield from model.notes
    if model.factors and not features.factors:
        yield (
            f"Factors enter as Gaussian columns of zeros and ones: {listed(f.label for f in model.factors)}. "
            "So the log-likelihood cannot be weighed against that of naive_bayes."
        )
    if gaussians is not None and gaussians.independent:
        names = [features.names[at] for at in np.flatnonzero(_is_binary(gaussians)).tolist()]
        if names:
            yield (
                f"Taken as Gaussian, though they hold only 0 and 1: {listed(names)}. "
                f"For a Bernoulli column, write C({names[0]})."
            )


def _is_binary(gaussians: Gaussians) -> Flags:
    """Among columns between 0 and 1, only one of zeros and ones has the variance mean (1 - mean)."""
    means = gaussians.class_means()
    between = ((means >= 0) & (means <= 1)).all(axis=0) & gaussians.used
    if not between.any():
        return np.asarray(between)
    with np.errstate(all="ignore"):
        extreme = np.abs(gaussians.covariances() / (means * (1 - means)) - 1) < _BINARY_WITHIN
    return np.asarray((extreme | (means == 0) | (means == 1)).all(axis=0) & between)
