"""A fit's record as the content of a model file, and back."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.extents import Extent, Extents, numeric_predictors
from noisefit.design.model import Model
from noisefit.inference.delta import ESTIMATE_COLUMNS
from noisefit.inference.fitted import Fingerprint, Fitted
from noisefit.model.dependence import Dependence
from noisefit.model.families import parse_family
from noisefit.model.mean_scale import MEAN_SCALE_KINDS, MeanScale
from noisefit.model.parameters import Coefficients, ConstantScale, KnownScale, ScaleFormula, ScaleModel
from noisefit.model.slant_profile import SlantProfile
from noisefit.results.storage import (
    lower_triangle,
    read_float,
    read_floats,
    read_optional_floats,
    read_symmetric,
    read_tally,
    read_text,
)
from noisefit.solvers.choose import dependent_solver
from noisefit.solvers.covariance.kinds import MODEL, parse_covariance
from noisefit.solvers.solution import Adjusted, CensoredCounts, Solution, Variation

Linear = TypeVar("Linear", bound=Coefficients)
_AS_THEY_ARE = ("loglik", "free_shape", "df", "term_df", "at_boundary", "censored", "notes")


def fitted_to_json(fitted: Fitted) -> dict[str, Any]:
    """Return the entries of a model file that hold this record."""
    solution = fitted.solution
    adjusted, dependence = solution.adjusted, solution.dependence
    directions = solution.unidentified_directions
    return {
        "model": fitted.model.to_json(),
        "noise": solution.family.spec(),
        "cov": str(fitted.covariance),
        "coef": dict(zip(fitted.terms, solution.location.coef.tolist(), strict=True)),
        "solution": {
            **{name: getattr(solution, name) for name in _AS_THEY_ARE},
            "location": _coefficients_to_json(solution.location),
            "scale": _scale_to_json(solution.scale),
            "adjusted": adjusted
            and {"noise": adjusted.family.spec(), "scale": _scale_to_json(adjusted.scale)},
            "dependence": dependence and {"kind": dependence.kind, **dependence.to_json()},
            "root_sums_of_squares": solution.root_sums_of_squares and asdict(solution.root_sums_of_squares),
            "slant_profile": solution.slant_profile and solution.slant_profile._asdict(),
            "covariance": lower_triangle(solution.covariance),
            "unidentified_directions": None if directions is None else lower_triangle(directions),
        },
        "tally": fitted.tally._asdict(),
        "fingerprint": fitted.fingerprint,
        "mean_effects": fitted.mean_effects,
    }


def fitted_from_json(document: Mapping[str, Any]) -> Fitted:
    """Return the record that `fitted_to_json` wrote. Damaged content may raise any plain error."""
    model, saved = Model.from_json(document["model"]), document["solution"]
    family = parse_family(read_text(document["noise"]))
    location = _coefficients(Coefficients, saved["location"], model.layout.names)
    rank, scale = len(location.working), _scale(saved["scale"], model)
    location = replace(location, coef=read_floats([document["coef"][name] for name in location.names], rank))
    free_shape = tuple(
        name for name in family.shape if name in saved["free_shape"] and family.stated(name) is not None
    )
    directions = saved["unidentified_directions"]
    dependence = None
    if model.spec.dependent:
        dependence = dependent_solver(model).DEPENDENCE.from_json(saved["dependence"], model)
        _require_sound(dependence, saved["dependence"], model, rank)
    size = rank + len(scale.names) + len(free_shape)
    solution = Solution(
        family=family,
        location=location,
        scale=scale,
        covariance=read_symmetric(saved["covariance"], size),
        slant_profile=_slant_profile(saved["slant_profile"], rank, size),
        loglik=read_float(saved["loglik"]),
        free_shape=free_shape,
        df=read_float(saved["df"]),
        adjusted=_adjusted(saved["adjusted"], model),
        term_df=read_optional_floats(saved["term_df"], rank),
        dependence=dependence,
        at_boundary=tuple(map(str, saved["at_boundary"])),
        censored=CensoredCounts(*map(int, saved["censored"])),
        notes=tuple(map(str, saved["notes"])),
        root_sums_of_squares=_variation(saved["root_sums_of_squares"]),
        unidentified_directions=None if directions is None else read_symmetric(directions, rank),
    )
    tally = read_tally(document["tally"])
    rows_for_scale = 1 if family.support.continuous else 0
    enough_rows = tally.nobs >= solution.location_count + rows_for_scale
    if not (enough_rows and solution.df > 0 and location.unit >= 0 and (scale.constant or 0) >= 0):
        raise ValueError("a count or a scale is out of range")
    if family.support is not model.spec.support:
        raise ValueError("the noise does not suit the response")
    fingerprint = Fingerprint(*read_floats(document["fingerprint"], 3).tolist())
    covariance, effects = parse_covariance(document["cov"]) or MODEL, _mean_effects(document["mean_effects"])
    return Fitted(model, solution, covariance, tally, fingerprint, effects)


def extents_to_json(extents: Extents | None) -> dict[str, Any] | None:
    """Return the entry `ranges` of a model file."""
    return None if extents is None else {name: extent._asdict() for name, extent in extents.items()}


def extents_from_json(saved: Mapping[str, Any] | None, model: Model) -> Extents | None:
    """Return the extents that `extents_to_json` wrote."""
    if saved is None:
        return None
    extents = {}
    for name in numeric_predictors(model):
        low, high, mean, nobs = (read_float(saved[name][field]) for field in Extent._fields[:4])
        if not -math.inf < low <= high < math.inf:
            raise ValueError(f"the range of {name} is empty")
        extents[name] = Extent(low, high, mean, nobs, bool(saved[name]["only_ends"]))
    return extents


def _require_sound(dependence: Dependence, saved: Mapping[str, Any], model: Model, rank: int) -> None:
    """Refuse the damage that a dependence would meet only later, when it is printed or predicts."""
    from noisefit.inference.known_groups import groupings_of

    groupings, spec = groupings_of(dependence), model.spec
    stated = {*(term.grouping for term in spec.mean.random), *spec.mean.absorbed, (spec.group,)}
    if not {frozenset(each.names) for each in groupings} <= {frozenset(names) for names in stated}:
        raise ValueError("the groupings are not those of the model")
    if spec.mean.absorbed:
        read_floats(saved["location"], rank)
    if spec.correlation:
        math.fsum(saved["clock"][name] for name in ("size", "slack", "zone"))
    dependence.describe()


def _adjusted(saved: Mapping[str, Any] | None, model: Model) -> Adjusted | None:
    if saved is None:
        return None
    return Adjusted(parse_family(read_text(saved["noise"])), _scale(saved["scale"], model))


def _variation(saved: Mapping[str, Any] | None) -> Variation | None:
    if saved is None:
        return None
    return Variation(**{name: read_float(root) for name, root in saved.items()})


def _slant_profile(saved: Mapping[str, Any] | None, rank: int, size: int) -> SlantProfile | None:
    if saved is None:
        return None
    count, places = len(saved["slants"]), np.arange(size)[np.array(saved["places"], dtype=np.intp)]
    slants, values, slopes = (read_floats(saved[name], count) for name in ("slants", "values", "slopes"))
    centres, errors = (read_floats(saved[name], count, len(places)) for name in ("centres", "errors"))
    adjusted = (read_optional_floats(saved[name], rank) for name in ("coef_errors", "coef_df"))
    steepest, steep = read_float(saved["steepest"]), bool(saved["steep"])
    return SlantProfile(slants, values, slopes, places, centres, errors, steepest, steep, *adjusted)


def _mean_effects(saved: Mapping[str, Any] | None) -> dict[str, list[Any]] | None:
    if saved is None:
        return None
    rows = len(saved["variable"])
    labels = {name: [read_text(saved[name][row]) for row in range(rows)] for name in ("variable", "contrast")}
    return labels | {name: read_floats(saved[name], rows).tolist() for name in ESTIMATE_COLUMNS}


def _coefficients_to_json(block: Coefficients) -> dict[str, Any]:
    return {"working": block.working, "unit": block.unit, "basis": asdict(block.basis)}


def _coefficients(kind: type[Linear], saved: Mapping[str, Any], columns: Sequence[str]) -> Linear:
    basis = _basis(saved["basis"], len(columns))
    return kind.of(columns, basis, read_floats(saved["working"], len(basis.keep)), read_float(saved["unit"]))


def _scale_to_json(scale: ScaleModel) -> Any:
    if isinstance(scale, MeanScale):
        return asdict(scale)
    return _coefficients_to_json(scale) if isinstance(scale, ScaleFormula) else scale.constant


def _scale(saved: Any, model: Model) -> ScaleModel:
    layout = model.layout
    if layout.scale_names is not None:
        return _coefficients(ScaleFormula, saved, layout.scale_names)
    if layout.mean_scale is not None:
        sizes = read_float(saved["unit"]), read_float(saved["typical_mean"])
        if not min(sizes) > 0:
            raise ValueError("a size of the scale is not above 0")
        return MEAN_SCALE_KINDS[layout.mean_scale](read_floats(saved["point"], 2), *sizes)
    estimated = layout.known_scale is None and layout.support.continuous
    return (ConstantScale if estimated else KnownScale)(read_float(saved))


def _basis(saved: Mapping[str, Any], width: int) -> Basis:
    keep = np.arange(width)[np.array(saved["keep"], dtype=np.intp).reshape(-1)]
    rank = len(keep)
    if (np.diff(keep) <= 0).any():
        raise ValueError("the kept columns are out of order")

    return Basis(
        keep,
        read_floats(saved["shift"], rank),
        read_floats(saved["unit"], rank),
        read_optional_floats(saved["rotation"], rank, rank),
        read_optional_floats(saved["origin"], rank),
        read_float(saved["y_shift"]),
        read_optional_floats(saved["aliases"], width - rank, width),
    )
