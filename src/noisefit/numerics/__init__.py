"""Arithmetic with no knowledge of tables or models."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]

EPSILON = 2.0**-52
FLOAT32_EPSILON = 2.0**-23
