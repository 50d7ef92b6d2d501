"""Several fits in one table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from noisefit.api.options import names_its_options
from noisefit.errors import NoisefitError, quoted
from noisefit.results.fit import Fit
from noisefit.results.side_by_side import SideBySide

_MOST_DIGITS = 15


@names_its_options
def side_by_side(
    fits: Iterable[Fit] | Mapping[str, Fit],
    keep: str | Sequence[str] | None = None,
    *,
    digits: int = 3,
    stars: bool = False,
) -> SideBySide:
    """Set several fits beside each other, as in a paper.

    Args:
        fits: A list of fits, whose columns are numbered, or a dict from each column's title to its fit.
        keep: The coefficients or whole terms to show, in this order. By default all are shown.
        digits: The significant digits of estimates and errors.
        stars: Whether to mark p-values below 0.05, 0.01 and 0.001.

    Returns:
        The table. It prints, and has `to_markdown()`, `to_latex()`, `to_html()` and `table()`.

    Raises:
        NoisefitError: Something in `fits` is no fit, or no fit has a term in `keep`.

    Example:
        >>> import noisefit as nf
        >>> rows = {"x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 0, 0, 1, 1], "y": [2.1, 4.4, 5.8, 8.1, 10.6, 12.4]}
        >>> fits = {"short": nf.fit("y ~ x", rows), "long": nf.fit("y ~ x + z", rows)}
        >>> print(nf.side_by_side(fits, keep="x").to_markdown().splitlines()[2])
        | x | 2.07 | 2.00 |
    """
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    else:
        listed = fits if isinstance(fits, Iterable) else [fits]
        named = {f"({at})": fit for at, fit in enumerate(listed, 1)}
    if not named or not all(isinstance(fit, Fit) for fit in named.values()):
        raise NoisefitError("side_by_side takes a list of fits, or a dict from titles to fits.")
    if type(digits) is not int or not 1 <= digits <= _MOST_DIGITS:
        raise NoisefitError(f"digits must be a whole number from 1 to {_MOST_DIGITS}, not {quoted(digits)}.")
    if not isinstance(keep, Iterable | None):
        raise NoisefitError(
            "keep must list the names of terms. Give the fits as one list: side_by_side([a, b])."
        )
    if isinstance(keep, str):
        keep = [keep]
    return SideBySide(named, None if keep is None else list(keep), digits, bool(stars))
