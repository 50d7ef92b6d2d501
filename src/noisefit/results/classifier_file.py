"""A classifier's record as the content of a model file, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from noisefit.classify.densities import ClassShares, Gaussians
from noisefit.classify.features import Features
from noisefit.classify.options import MODELS
from noisefit.classify.rule import BayesRule
from noisefit.classify.solution import ClassifierSolution, RankedModel
from noisefit.classify.training import TrainedClassifier
from noisefit.design.model import Model
from noisefit.numerics import Floats
from noisefit.results.storage import lower_triangle, read_float, read_floats, read_symmetric, read_tally


def trained_to_json(trained: TrainedClassifier) -> dict[str, Any]:
    solution, rule = trained.solution, trained.solution.rule
    gaussians, shares = rule.gaussians, rule.categories or rule.multinomial
    return {
        "model": trained.model.to_json(),
        "classifier": solution.model,
        "priors": rule.priors,
        "gaussians": None if gaussians is None else _gaussians_to_json(gaussians),
        "frequencies": None if shares is None else shares.probabilities,
        "estimate": {name: value for name, value in vars(solution).items() if name not in ("model", "rule")},
        "tally": trained.tally._asdict(),
        "confusion": trained.confusion,
    }


def trained_from_json(document: Mapping[str, Any]) -> TrainedClassifier:
    model, saved = Model.from_json(document["model"]), document["estimate"]
    kind = document["classifier"]
    if kind not in MODELS:
        raise ValueError("the kind of classifier is unknown")
    features = Features.of(model, kind == "naive_bayes")
    count, counted = len(features.classes), kind == "multinomial"
    gaussians = None
    if features.names and not counted:
        gaussians = _gaussians_from_json(document["gaussians"], kind, count, len(features.names))
    width = len(features.names) if counted else sum(features.level_counts)
    shares = ClassShares(_finite(document["frequencies"], count, width)) if width else None
    priors, sizes = _finite(document["priors"], count), _finite(saved["sizes"], count)
    if not (priors.min() > 0 and sizes.min() > 0 and model.spec.label_response):
        raise ValueError("a prior or a count is out of range")
    solution = ClassifierSolution(
        model=kind,
        rule=BayesRule(priors, gaussians, None if counted else shares, shares if counted else None),
        sizes=sizes,
        loglik=read_float(saved["loglik"]),
        parameters=int(saved["parameters"]),
        stated_priors=bool(saved["stated_priors"]),
        smoothing=None if saved["smoothing"] is None else read_float(saved["smoothing"]),
        shrinkage=None if saved["shrinkage"] is None else _finite(saved["shrinkage"], -1),
        notes=tuple(map(str, saved["notes"])),
        ranking=tuple(
            RankedModel(str(name), read_float(loglik), int(free), read_float(bic))
            for name, loglik, free, bic in saved["ranking"]
        ),
    )
    tally = read_tally(document["tally"])
    confusion = None if document["confusion"] is None else _finite(document["confusion"], count, count)
    return TrainedClassifier(model, solution, tally, confusion)


def _gaussians_to_json(gaussians: Gaussians) -> dict[str, Any]:
    whiteners = [each if gaussians.independent else lower_triangle(each) for each in gaussians.whiteners]
    return {
        "shift": gaussians.shift,
        "unit": gaussians.unit,
        "means": gaussians.means,
        "whiteners": whiteners,
    }


def _gaussians_from_json(saved: Mapping[str, Any], kind: str, classes: int, width: int) -> Gaussians:
    if kind == "naive_bayes":
        whiteners = _finite(saved["whiteners"], classes, width)
    else:
        lower = [np.tril(read_symmetric(rows, width)) for rows in saved["whiteners"]]
        whiteners = _finite(lower, 1 if kind == "lda" else classes, width, width)
    unit = None if saved["unit"] is None else _finite(saved["unit"], width)
    return Gaussians(_finite(saved["shift"], width), unit, _finite(saved["means"], classes, width), whiteners)


def _finite(value: Any, *shape: int) -> Floats:
    array = read_floats(value, *shape)
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array
