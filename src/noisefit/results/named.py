"""Numbers by name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from noisefit.errors import unknown
from noisefit.numerics import Array


class Named(Mapping[str, float]):
    """A read-only mapping that keeps its order and converts with `np.asarray`. Spacing in a key is free."""

    def __init__(self, names: Sequence[str], values: ArrayLike) -> None:
        self._names = names
        self._values = np.asarray(values, dtype=float)

    @cached_property
    def _by_name(self) -> dict[str, float]:
        return dict(zip(self._names, self._values.tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        if name in self._by_name:
            return self._by_name[name]
        alike = [known for known in self._names if _bare(known) == _bare(name)]
        if len(alike) != 1:
            raise KeyError(unknown("name", name, self._names))
        return self._by_name[alike[0]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __array__(self, dtype: DTypeLike | None = None, copy: Any = None) -> Array:
        return np.array(self._values, dtype=dtype)

    def __repr__(self) -> str:
        return repr(self._by_name)


def _bare(name: object) -> str:
    """Return a term without the spaces around operators, and without backticks."""
    return re.sub(r"\s*([^\w\s])\s*", r"\1", str(name).replace("`", ""))
