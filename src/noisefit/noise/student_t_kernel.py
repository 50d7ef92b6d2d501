"""Student-t's derivatives in one compiled loop. Thirty NumPy calls would each queue for the GIL."""

from __future__ import annotations

from noisefit.noise.student_t_terms import by_eta, by_z
from noisefit.numerics import Floats
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.numerics.special import plain_damped_log_slopes

for _shared in by_z, by_eta, plain_damped_log_slopes:
    callee(_shared)


@kernel
def fused(
    z: Floats, loss: Floats, eta: float, peak: float, peak_slope: float, peak_bend: float, out: Floats
) -> None:
    value, by_z_once, by_z_twice, by_df, cross, by_df_twice = out[0], out[1], out[2], out[3], out[4], out[5]
    for row in range(len(z)):
        value[row], by_z_once[row], by_z_twice[row], damped, bounded = by_z(z[row], loss[row], eta, peak)
        slope, bend = plain_damped_log_slopes(eta, loss[row], bounded)
        by_df[row], cross[row], by_df_twice[row] = by_eta(
            damped, bounded, loss[row], slope, bend, eta, peak_slope, peak_bend
        )
