"""A fit's record as the content of a model file, and back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.model import Model
from noisefit.inference.fitted import Fingerprint, Fitted
from noisefit.noise import parse_noise
from noisefit.numerics import Floats
from noisefit.results.storage import lower_triangle, read_float, read_floats, read_symmetric, read_tally
from noisefit.solvers.covariance.kinds import MODEL, parse_covariance
from noisefit.solvers.solution import Solution, Variation


def fitted_to_json(fitted: Fitted) -> dict[str, Any]:
    solution = fitted.solution
    return {
        "model": fitted.model.to_json(),
        "noise": solution.noise.spec(),
        "cov": str(fitted.covariance),
        "coef": dict(zip(fitted.terms, solution.coef.tolist(), strict=True)),
        "estimate": {
            **{name: getattr(solution, name) for name in _AS_THEY_ARE},
            "basis": asdict(solution.basis),
            "scale_basis": solution.scale_basis and asdict(solution.scale_basis),
            "variation": solution.variation and asdict(solution.variation),
            "covariance": lower_triangle(solution.covariance),
            "blind": None
            if solution.unidentified_directions is None
            else lower_triangle(solution.unidentified_directions),
        },
        "tally": fitted.tally._asdict(),
        "fingerprint": fitted.fingerprint,
    }


_AS_THEY_ARE = (
    "location",
    "scale",
    "log_scale",
    "spread",
    "loglik",
    "free_shape",
    "df",
    "at_boundary",
    "censored",
    "notes",
)


def fitted_from_json(document: Mapping[str, Any]) -> Fitted:
    model, saved = Model.from_json(document["model"]), document["estimate"]
    layout = model.layout
    noise = parse_noise(document["noise"] + "")
    basis = _basis(saved["basis"], len(layout.names))
    scale_basis = (
        None if layout.scale_names is None else _basis(saved["scale_basis"], len(layout.scale_names))
    )
    rank = len(basis.keep)
    scale_width = int(layout.known_scale is None) if scale_basis is None else len(scale_basis.keep)
    free_shape = tuple(
        name for name in noise.shape if name in saved["free_shape"] and noise.stated(name) is not None
    )
    variation = saved["variation"]
    solution = Solution(
        noise=noise,
        basis=basis,
        location=read_floats(saved["location"], rank),
        coef=read_floats([document["coef"][layout.names[at]] for at in basis.keep], rank),
        scale=read_float(saved["scale"]) if scale_basis is None else None,
        log_scale=read_floats(saved["log_scale"], scale_width),
        spread=read_float(saved["spread"]),
        covariance=read_symmetric(saved["covariance"], rank + scale_width + len(free_shape)),
        loglik=read_float(saved["loglik"]),
        scale_basis=scale_basis,
        free_shape=free_shape,
        df=read_float(saved["df"]),
        at_boundary=tuple(map(str, saved["at_boundary"])),
        censored=(int(saved["censored"][0]), int(saved["censored"][1])),
        notes=tuple(map(str, saved["notes"])),
        variation=None
        if variation is None
        else Variation(**{k: read_float(v) for k, v in variation.items()}),
        unidentified_directions=None if saved["blind"] is None else read_symmetric(saved["blind"], rank),
    )
    tally = read_tally(document["tally"])
    if not (tally.nobs > rank and solution.df >= 1 and solution.spread >= 0 and (solution.scale or 0) >= 0):
        raise ValueError("a count or a scale is out of range")
    fingerprint = Fingerprint(*read_floats(document["fingerprint"], 3).tolist())
    return Fitted(model, solution, parse_covariance(document["cov"]) or MODEL, tally, fingerprint)


def _basis(saved: Mapping[str, Any], width: int) -> Basis:
    keep = np.arange(width)[np.array(saved["keep"], dtype=np.intp).reshape(-1)]
    rank = len(keep)
    if (np.diff(keep) <= 0).any():
        raise ValueError("the kept columns are out of order")

    def optional(name: str, *shape: int) -> Floats | None:
        return None if saved[name] is None else read_floats(saved[name], *shape)

    return Basis(
        keep,
        read_floats(saved["shift"], rank),
        read_floats(saved["unit"], rank),
        optional("rotation", rank, rank),
        optional("origin", rank),
        read_float(saved["y_shift"]),
        optional("aliases", width - rank, width),
    )
