"""The operations of `Matrix` as serial numba kernels that release the GIL. Import this lazily.

Kernels never see the user's arrays, only a plan of their addresses, strides and types, so each compiles once.
`load` copies a run of rows into a tile: float64, shifted and scaled, a row of the tile per dense column.
Another kernel can do the same:

    @kernel
    def _cubes(plan, tile, out):
        for start in range(0, len(out), RUN):
            rows = load(plan, start, tile)  # at most RUN; the rest of the run is zeros
            for column in range(plan[0, COLUMNS]):
                for row in range(rows):
                    out[start + row] += tile[column, row] ** 3

    plan = plan_of(matrix)  # keeps the arrays alive, so hold it during the call
    _cubes(plan.dense, plan.tile(), np.zeros(matrix.size))

Row j of the tile is column `plan.places[j]` of the matrix, which is column j unless there are coded parts.
Those are read by `tiles.load_coded`. A tile belongs to one call; a plan may be shared by threads.
"""

from noisefit.numerics.compiled.cache import kernel
from noisefit.numerics.compiled.double_double import exact_gram, subtract_outer
from noisefit.numerics.compiled.groups import group_grams, group_sums
from noisefit.numerics.compiled.plans import COLUMNS, RUN, plan_of
from noisefit.numerics.compiled.products import cross, gram, gram_and_sums, largest, t_times
from noisefit.numerics.compiled.rowwise import quadratic, times
from noisefit.numerics.compiled.tiles import load

__all__ = [
    "COLUMNS",
    "RUN",
    "cross",
    "exact_gram",
    "gram",
    "gram_and_sums",
    "group_grams",
    "group_sums",
    "kernel",
    "largest",
    "load",
    "plan_of",
    "quadratic",
    "subtract_outer",
    "t_times",
    "times",
]
