"""scikit-learn's checks of inputs, skipped for the plain arrays that would pass them unchanged."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d, validate_data

from noisefit.design.screen import MAX_COUNT
from noisefit.errors import DataError, row_label
from noisefit.formula.levels import as_factor, present_levels
from noisefit.numerics import Array, Floats, Ints
from noisefit.sources.codes import encode_objects

_KEPT_TYPES = [np.dtype(code) for code in ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")]


def read_matrix(estimator: Any, X: Any, fitting: bool, sparse: bool = False) -> Any:
    """Values that are not finite are left for the passes to find."""
    known = vars(estimator)
    if not fitting and not estimator.__sklearn_is_fitted__():
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in _KEPT_TYPES
    if plain and "feature_names_in_" not in known and (fitting or X.shape[1] == known["n_features_in_"]):
        known["n_features_in_"] = X.shape[1]
        return X
    return validate_data(
        estimator,
        X,
        reset=fitting,
        accept_sparse=sparse and "csr",
        dtype=_KEPT_TYPES,
        ensure_all_finite=False,
    )


def read_target(estimator: Any, X: Any, y: Any) -> Array:
    if y is None:
        raise DataError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    plain = type(y) is np.ndarray and y.shape == X.shape[:1] and y.dtype.kind != "c"
    if not plain:
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y)
    target: Array = y
    return target


def read_weights(X: Any, sample_weight: Any) -> Floats | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(X.shape[0], sample_weight)
    weights: Floats = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != X.shape[:1]:
        raise DataError(f"sample_weight has the shape {weights.shape}, but X has {X.shape[0]:,} rows.")
    if weights.min() < 0:
        row = int(weights.argmin())
        raise DataError(
            f"sample_weight holds {weights[row]:g} in {row_label(row)}, but it cannot be negative."
        )
    if not weights.any():
        raise DataError("Every sample weight is zero, so no row is left to fit.")
    return weights


def as_counts(weights: Floats | None) -> tuple[Floats | None, bool]:
    """Whole weights count rows. Other ones are relative, which the flag says, and are scaled to average 1."""
    if weights is None or ((weights == np.floor(weights)).all() and weights.sum() <= MAX_COUNT):
        return weights, False
    weights = weights / weights.max()
    return weights * (np.count_nonzero(weights) / weights.sum()), True


def read_classes(y: Array) -> tuple[Array, Ints]:
    """Return the sorted labels, and each row's place among them."""
    factor = as_factor(y) if y.dtype.kind in "biuf" else encode_objects(y)
    present = present_levels(factor).tolist()
    found = [factor.levels[code] for code in present]
    kinds = set(map(type, found))
    if kinds not in ({int}, {bool}, {str}) or factor.codes.min() < 0:
        missing = (y != y) | np.equal(y, np.array(None))
        if missing.any():
            row = row_label(int(missing.argmax()))
            raise DataError(f"y holds NaN or None in {row}. Remove the rows that have no label.")
        with np.errstate(invalid="ignore"):
            check_classification_targets(y)
    classes, order = np.unique(np.array(found, y.dtype), return_inverse=True)
    if order.tolist() == present:
        return classes, factor.codes.astype(np.int64, copy=False)
    places = np.zeros(len(factor.levels), np.int64)
    places[present] = order
    return classes, places.take(factor.codes)
