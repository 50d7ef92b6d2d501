"""Student-t's derivatives, elementwise, so that arrays and the compiled loop get the same bits."""

from __future__ import annotations

from typing import Any


def by_z(z: Any, loss: Any, eta: float, peak: float) -> tuple[Any, Any, Any, Any, Any]:
    """Return the log density, two derivatives by z, and z and z^2 over 1 + eta z^2.

    `loss` is log1p(eta z^2) / eta, and `peak` is the log density at 0.
    """
    damping = 1 / (1 + eta * z * z)
    damped, weight = z * damping, 1 + eta
    return (
        peak - weight / 2 * loss,
        -weight * damped,
        damping * (weight - 2 * weight * damping),
        damped,
        z * damped,
    )


def by_eta(
    damped: Any,
    bounded: Any,
    loss: Any,
    slope: Any,
    bend: Any,
    eta: float,
    peak_slope: float,
    peak_bend: float,
) -> tuple[Any, Any, Any]:
    """Return the log density's derivatives by eta, by eta and z, and by eta twice, from the loss's."""
    half = (1 + eta) / 2
    return (
        peak_slope - 0.5 * loss - half * slope,
        damped * (2 * half * bounded - 1),
        peak_bend - slope - half * bend,
    )
