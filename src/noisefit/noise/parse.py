"""From what a user passes as `noise` to a Noise. Text is matched, never evaluated."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from noisefit.errors import NoisefitError, listed, quoted, unknown
from noisefit.noise.base import Noise
from noisefit.noise.builtin import BuiltIn, is_custom
from noisefit.noise.free_shapes import starting_shapes
from noisefit.noise.gaussian import Gaussian
from noisefit.noise.huber import Huber
from noisefit.noise.laplace import Laplace, Quantile
from noisefit.noise.logistic import Logistic
from noisefit.noise.scipy_stats import PLACEMENT, PREFIX, from_family, is_named, named_families, shape_names
from noisefit.noise.skew_normal import SkewNormal
from noisefit.noise.skew_t import SkewT
from noisefit.noise.student_t import StudentT

_KINDS: tuple[type[BuiltIn], ...] = (
    Gaussian,
    Laplace,
    Quantile,
    StudentT,
    Logistic,
    Huber,
    SkewNormal,
    SkewT,
)
NOISES: Mapping[str, type[BuiltIn]] = {kind.label: kind for kind in _KINDS}
# Distributions of scipy.stats with a corner or a limit that only our own form of them can handle.
TWINS: Mapping[str, type[BuiltIn]] = {"laplace": Laplace, "t": StudentT}
CALL = re.compile(r"([\w.]+)\s*(?:\(([^()]*)\))?")


def parse_noise(value: object) -> Noise:
    """Return the noise for a name such as "student_t(df=4)", a Noise, its class or a scipy.stats object."""
    if isinstance(value, str):
        return _from_text(value)
    if isinstance(value, type) and issubclass(value, Noise):
        value = _instance(value, {})
    if isinstance(value, Noise):
        if is_custom(value):
            _check_custom(value)
        return value
    return _from_scipy(value)


def split_call(text: str) -> tuple[str, str]:
    """Return the name, and what stands between the brackets."""
    match = CALL.fullmatch(text.strip())
    return (match[1], match[2] or "") if match else (text, "")


def _from_text(text: str) -> Noise:
    name, inside = split_call(text)
    if name.startswith(PREFIX):
        families = named_families()
        if (family := families.get(name.removeprefix(PREFIX))) is None:
            raise NoisefitError(unknown("noise", name, [PREFIX + each for each in families]))
        return _from_family(family, numeric_arguments(text, inside, [*shape_names(family), *PLACEMENT]))
    if name not in NOISES:
        raise NoisefitError(unknown("noise", name, NOISES))
    kind = NOISES[name]
    return _instance(kind, numeric_arguments(text, inside, [each.name for each in kind.parameters]))


def numeric_arguments(text: str, inside: str, names: Sequence[str]) -> dict[str, float]:
    arguments: dict[str, float] = {}
    parts = inside.split(",") if inside.strip() else []
    if len(parts) > len(names):
        raise NoisefitError(
            f"The noise {quoted(text)} has too many arguments. It takes: {listed(names) or 'none'}."
        )
    for part, by_position in zip(parts, names, strict=False):
        keyword, _, number = part.rpartition("=")
        name = keyword.strip() or by_position
        if name not in names:
            raise NoisefitError(unknown("noise parameter", name, names))
        if name in arguments:
            raise NoisefitError(f"The noise {quoted(text)} states {name} twice. State it once.")
        try:
            arguments[name] = float(number)
        except ValueError:
            raise NoisefitError(f"In the noise {quoted(text)}, {name} must be a number.") from None
    return arguments


def _instance(kind: type[Noise], arguments: Mapping[str, float]) -> Noise:
    if inspect.isabstract(kind):
        raise NoisefitError(f"The noise {kind.__name__} must define log_density(self, z).")
    try:
        return kind(**arguments)
    except TypeError as error:
        raise NoisefitError(
            f"The noise {kind.__name__} needs an argument for {listed(inspect.signature(kind).parameters)}. "
            "State it, as in 'quantile(0.9)'."
        ) from error


def _check_custom(noise: Noise) -> None:
    noise = noise.with_shape(starting_shapes(noise)[0])
    z = np.array([-3.0, -0.5, 0.0, 0.5, 3.0])
    try:
        with np.errstate(all="ignore"):
            values = noise.log_density(z)
    except (TypeError, ValueError) as error:
        raise NoisefitError(f"{noise.name}.log_density must work on a NumPy array, but: {error}") from error
    if np.shape(values) != z.shape or not np.isfinite(values).all():
        raise NoisefitError(
            f"{noise.name}.log_density must give one finite number for each z on the real line, "
            f"but gave {quoted(values)} for {z.tolist()}."
        )
    noise.check_density()


def _from_scipy(value: Any) -> Noise:
    from scipy.stats import rv_continuous

    if isinstance(value, rv_continuous):
        return _from_family(value, {})
    if isinstance(family := getattr(value, "dist", None), rv_continuous):
        by_position = dict(zip([*shape_names(family), *PLACEMENT], value.args, strict=False))
        return _from_family(family, by_position | value.kwds)
    raise NoisefitError(
        f"{quoted(value)} is not a noise. Pass one of {listed(NOISES)}, a subclass of noisefit.Noise, "
        "or a continuous distribution such as scipy.stats.gumbel_r."
    )


def _from_family(family: Any, stated: Mapping[str, object]) -> Noise:
    noise = from_family(family, stated)
    if family.name in TWINS and is_named(family, family.name) and not PLACEMENT.keys() & noise.arguments:
        return TWINS[family.name](**noise.arguments)
    return noise
