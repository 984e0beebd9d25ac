"""The record of an audit's held-out tests."""

from dataclasses import dataclass

from attrlib.lqr.data import Array, Mask


@dataclass(frozen=True)
class Screening:
    """The verdict on the linear model, the evidence for it, and each run's held-out errors.

    ``residual`` and ``drift`` are the one-step and the ``horizon``-step error of each run, as multiples of
    the median run's. For each measured state, ``error`` is the multi-step error over the state's deviation,
    ``curvature`` the share of the one-step error that a polynomial in (x, u) explains, and ``memory`` the
    correlation of successive one-step errors. ``points`` and ``errors`` sample (x, u) and those errors.
    ``coloured`` says that white noise on the state cannot account for them. A run is ``suspect`` if it has a
    fault, and ``nonlinear`` if curvature may account for its large errors. ``outside`` marks the broken runs
    that lie beyond the range of the sound ones.
    """

    fits: bool
    coloured: bool
    horizon: int
    error: Array
    curvature: Array
    memory: Array
    residual: Array
    drift: Array
    suspect: Mask
    nonlinear: Mask
    outside: Mask
    points: Array
    errors: Array
