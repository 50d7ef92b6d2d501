"""A classifier's record as the content of a model file, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from noisefit.classify.densities import Frequencies, Gaussians
from noisefit.classify.estimate import Candidate, Estimate
from noisefit.classify.options import MODELS
from noisefit.classify.rule import Rule
from noisefit.classify.tables import Reading
from noisefit.classify.training import Trained
from noisefit.design.model import Model
from noisefit.numerics import Floats
from noisefit.results.storage import lower_triangle, read_float, read_floats, read_symmetric, read_tally


def trained_to_json(trained: Trained) -> dict[str, Any]:
    estimate, rule = trained.estimate, trained.estimate.rule
    gaussians, shares = rule.gaussians, rule.categories or rule.multinomial
    return {
        "model": trained.model.to_json(),
        "classifier": estimate.model,
        "priors": rule.priors,
        "gaussians": gaussians
        and {
            "shift": gaussians.shift,
            "unit": gaussians.unit,
            "means": gaussians.means,
            "whiteners": [w if gaussians.independent else lower_triangle(w) for w in gaussians.whiteners],
        },
        "frequencies": shares and shares.probabilities,
        "estimate": {name: value for name, value in vars(estimate).items() if name not in ("model", "rule")},
        "tally": trained.tally._asdict(),
        "confusion": trained.confusion,
    }


def trained_from_json(document: Mapping[str, Any]) -> Trained:
    model, saved = Model.from_json(document["model"]), document["estimate"]
    kind = MODELS[MODELS.index(document["classifier"])]
    names, factors, classes = Reading(model, kind == "naive_bayes").features
    count, counted = len(classes), kind == "multinomial"
    gaussians = _gaussians(document["gaussians"], kind, count, len(names)) if names and not counted else None
    width = len(names) if counted else sum(map(len, factors.values()))
    shares = Frequencies(_finite(document["frequencies"], count, width)) if width else None
    priors, sizes = _finite(document["priors"], count), _finite(saved["sizes"], count)
    if not (priors.min() > 0 and sizes.min() > 0 and model.spec.label_response):
        raise ValueError("a prior or a count is out of range")
    estimate = Estimate(
        model=kind,
        rule=Rule(priors, gaussians, None if counted else shares, shares if counted else None),
        sizes=sizes,
        loglik=read_float(saved["loglik"]),
        parameters=int(saved["parameters"]),
        stated_priors=bool(saved["stated_priors"]),
        smoothing=None if saved["smoothing"] is None else read_float(saved["smoothing"]),
        shrinkage=None if saved["shrinkage"] is None else _finite(saved["shrinkage"], -1),
        notes=tuple(map(str, saved["notes"])),
        ranking=tuple(
            Candidate(str(name), read_float(loglik), int(free), read_float(bic))
            for name, loglik, free, bic in saved["ranking"]
        ),
    )
    tally = read_tally(document["tally"])
    confusion = None if document["confusion"] is None else _finite(document["confusion"], count, count)
    return Trained(model, estimate, tally, confusion)


def _gaussians(saved: Mapping[str, Any], kind: str, classes: int, width: int) -> Gaussians:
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
