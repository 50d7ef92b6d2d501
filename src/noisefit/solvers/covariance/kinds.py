"""The `cov` option: which covariance was asked for, and whether it has a meaning for the fit."""

from __future__ import annotations

import re
from dataclasses import dataclass

from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.model.family import Family

MAX_LAGS = 100_000
_PLAIN = {kind.casefold(): kind for kind in ("adjusted", "model", "HC0", "HC1", "HC2", "HC3", "nid")}
_SPELLINGS = (*_PLAIN.values(), "cluster(column)", "cluster(column, column)", "hac(lags)")
_NAME = r"\s*(`[^`]+`|[^,`\s](?:[^,`]*[^,`\s])?)\s*"


@dataclass(frozen=True, slots=True)
class Covariance:
    kind: str  # one of the plain kinds, "cluster" or "hac"
    clusters: tuple[str, ...] = ()  # names in Block.columns
    lags: int | None = 0  # None while they are still to be chosen
    order: str | None = None  # for "hac", the columns that put rows in order and tell series apart
    group: str | None = None

    @property
    def trusts_model(self) -> bool:
        """Whether it holds only if the noise is as stated, unlike a sandwich."""
        return self.kind in ("model", "adjusted")

    def __str__(self) -> str:
        if self.kind == "cluster":
            return f"cluster({', '.join(f'`{name}`' if ',' in name else name for name in self.clusters)})"
        return f"hac({self.lags})" if self.kind == "hac" and self.lags is not None else self.kind


MODEL, ADJUSTED = Covariance("model"), Covariance("adjusted")


def parse_covariance(value: object) -> Covariance | None:
    """Return the covariance that a user names. None stays None, since the default depends on the noise."""
    if value is None or isinstance(value, Covariance):
        return value
    text = value.strip() if isinstance(value, str) and len(value) < 1000 else ""
    if text.casefold() in _PLAIN:
        return Covariance(_PLAIN[text.casefold()])
    if match := re.fullmatch(rf"(?i)cluster\s*\({_NAME}(?:,{_NAME})?\)", text):
        names = (name.strip("`") for name in match.groups() if name)
        return Covariance("cluster", tuple(dict.fromkeys(names)))
    if text.casefold() == "hac":
        return Covariance("hac", lags=None)
    if match := re.fullmatch(r"(?i)hac\s*\(\s*(?:lags\s*=\s*)?([0-9]+)\s*\)", text):
        if int(match[1]) > MAX_LAGS:
            raise NoisefitError(f"cov={quoted(value)} has too many lags: the limit is {MAX_LAGS:,}.")
        return Covariance("hac", lags=int(match[1]))
    raise NoisefitError(unknown("cov", value, _SPELLINGS))


def settle_covariance(
    asked: Covariance | None, family: Family, least_squares: bool, known_scale: bool = False
) -> Covariance:
    """Return what was asked or else the default, and refuse what has no meaning for this fit."""
    valid: tuple[str, ...]
    estimates_noise = (family.support.continuous and not known_scale) or None in family.shape.values()
    if asked == ADJUSTED and family.pinball is None and (least_squares or not estimates_noise):
        return MODEL  # which is then the same
    if family.pinball is not None:
        default, valid = Covariance("HC0"), ("HC0", "HC1", "nid", "cluster", "hac")
    elif least_squares:
        default, valid = MODEL, ("model", "HC0", "HC1", "HC2", "HC3", "cluster", "hac")
    else:
        default = ADJUSTED if estimates_noise else MODEL
        valid = ("adjusted", "model", "HC0", "HC1", "cluster", "hac")
    if asked is None or asked.kind in valid:
        return asked or default
    reason = {
        "model": "Laplace and quantile noise have no observed information",
        "adjusted": "Laplace and quantile noise have no observed information",
        "nid": "it is for Laplace and quantile noise",
    }.get(asked.kind, "it is for least squares, and " + _beyond_least_squares(family))
    choices = ", ".join(repr(spelling) for spelling in _SPELLINGS if spelling.split("(")[0] in valid)
    raise NoisefitError(f"cov={asked.kind!r} has no meaning for this fit: {reason}. Choose from: {choices}.")


def _beyond_least_squares(family: Family) -> str:
    if family.is_gaussian:
        return "this fit has a changing scale or censoring (censor, event or interval)"
    return f"this fit has {family} noise"
