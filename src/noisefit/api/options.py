"""Misspelt options of the public functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from noisefit.errors import NoisefitError, unknown

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_INSTEAD_IN_COMPARE = {
    "correlation": "compare takes no correlation. It tries AR(1) and AR(2) noise if given order=.",
    "reml": "compare takes no reml: it ranks by maximum likelihood. Leave it out.",
}


class OptionError(NoisefitError, TypeError):
    """Also the TypeError that Python would raise."""


def names_its_options(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Return the function, made to answer an unknown option with the nearest known one."""
    code = function.__code__
    valid = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    advice = _INSTEAD_IN_COMPARE if function.__name__ == "compare" else {}

    @wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for name in options:
            if name not in valid:
                raise OptionError(advice.get(name) or unknown("option", name, valid))
        return function(*arguments, **options)

    return checked


def is_auto(noise: object) -> bool:
    """Return whether `noise=` asks for the winner of a comparison."""
    return isinstance(noise, str) and noise.partition("(")[0].strip() == "auto"
