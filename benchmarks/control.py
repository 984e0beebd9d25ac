"""Control: exact effects, IF2 and the audit command, beside what SciPy and pandas offer."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

from attrlib import lqr
from benchmarks.harness import Row, Side

CHECKED = 20  # a slow peer does this many removals, and is timed per removal


def _problem(runs, n):
    m = n // 3
    return lqr.plants.random_plant(n, m).simulate(runs, 30), np.eye(n), 0.1 * np.eye(m)


def _refits(data):
    """A function from a run's index, or None, to A and B fitted without it by plain least squares."""
    x, u = np.array(data.states), np.array(data.inputs)
    Z, Y = np.concatenate([x[:, :-1], u, np.ones((*u.shape[:2], 1))], axis=2), x[:, 1:]

    def refit(k):
        z, y = (np.delete(rows, [] if k is None else k, axis=0).reshape(-1, rows.shape[2]) for rows in (Z, Y))
        theta = np.linalg.lstsq(z, y)[0].T
        return theta[:, : data.n], theta[:, data.n : -1]

    return refit


def _first(ours, theirs):
    return np.abs(ours[: len(theirs)] - theirs).max() / np.abs(ours).max()


def against_refits(runs, n):
    """From the data to every effect, fit included."""
    data, Q, R = _problem(runs, n)
    refit = _refits(data)
    base = np.trace(solve_discrete_are(*refit(None), Q, R))
    return {
        "attrlib": Side(lambda: lqr.loo_cost(lqr.fit(data), Q, R), units=runs),
        "refit loop": Side(
            lambda: [np.trace(solve_discrete_are(*refit(k), Q, R)) - base for k in range(CHECKED)],
            units=CHECKED,
        ),
    }


def against_riccati(runs, n):
    """From a fitted model. The peer is handed every leave-one-out A and B; ours must find them too."""
    data, Q, R = _problem(runs, n)
    model = lqr.fit(data)
    change = (model.whitener @ lqr.exact.shifts(model)).mT
    plants = list(zip(model.A + change[..., :n], model.B + change[..., n:], strict=True))
    base = np.trace(solve_discrete_are(model.A, model.B, Q, R))
    return {
        "attrlib": lambda: lqr.loo_cost(model, Q, R),
        "SciPy's Riccati solver": lambda: [
            np.trace(solve_discrete_are(A, B, Q, R)) - base for A, B in plants
        ],
    }


def growth():
    """Times are per run, so a speed-up of 1 is linear growth."""
    sides = {}
    for name, runs in (("attrlib", 10_000), ("attrlib on 1,000 runs", 1000)):
        data, Q, R = _problem(runs, 12)
        sides[name] = Side(lambda data=data, Q=Q, R=R: lqr.loo_cost(lqr.fit(data), Q, R), units=runs)
    return sides


def gradient(n):
    """IF2 by the adjoint, against the paper's Lyapunov solve for each parameter."""
    data, Q, R = _problem(50, n)
    model = lqr.fit(data)

    def by_parameter():
        A, B = model.A, model.B
        P = solve_discrete_are(A, B, Q, R)
        K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
        loop, lift, slopes = A - B @ K, np.vstack([np.eye(n), -K]), np.empty((n + data.m, n))
        for j, i in np.ndindex(slopes.shape):
            source = np.outer(lift[j], P[i] @ loop)
            slopes[j, i] = np.trace(solve_discrete_lyapunov(loop.T, source + source.T))
        return -np.einsum("kij,ij->k", model.moments[:, : model.p, model.p :], model.whitener.T @ slopes)

    return {"attrlib": lambda: lqr.if2(model, Q, R), "a solve for each parameter": by_parameter}


def _python(*arguments, keep=None):
    """A whole process. ``keep`` holds a temporary folder open for as long as the side lives."""
    return lambda keep=keep: subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True
    )


def _write_logs(count, rows, n, m):
    folder, plant = tempfile.TemporaryDirectory(), lqr.plants.random_plant(n, m)
    header = ",".join(["time", *(f"x{i}" for i in range(n)), *(f"u{i}" for i in range(m))])
    for first in range(0, count, 50):
        data = plant.simulate(min(50, count - first), rows, seed=first)
        for k, (x, u) in enumerate(zip(data.states, data.inputs, strict=True), first):
            table = np.column_stack([np.arange(rows), x[:-1], u])
            np.savetxt(Path(folder.name, f"{k}.csv"), table, "%.6g", ",", header=header, comments="")
    return folder


def small_audit():
    folder = _write_logs(15, 900, 2, 1)
    return {
        "attrlib": _python(
            "-m", "attrlib.cli", "audit", folder.name, "--states", "x*", "--inputs", "u*", keep=folder
        ),
        "import pandas, scipy.linalg": _python("-c", "import pandas, scipy.linalg"),
    }


def large_audit():
    folder = _write_logs(200, 30_000, 14, 4)
    read = "import sys, pathlib, pandas; [pandas.read_csv(f) for f in pathlib.Path(sys.argv[1]).iterdir()]"
    return {
        "attrlib": _python(
            "-m", "attrlib.cli", "audit", folder.name, "--states", "x*", "--inputs", "u*", keep=folder
        ),
        "pandas, only reading": _python("-c", read, folder.name),
    }


ROWS = [
    Row(
        "lqr-riccati",
        "Exact LQR effects from a fit, 1,000 runs, 12 states",
        partial(against_riccati, 1000, 12),
        target=40,
        difference=_first,
        repeats=7,
    ),
    Row(
        "lqr-refit",
        "Fit and exact LQR effects, per run: 1,000 runs, 12 states",
        partial(against_refits, 1000, 12),
        target=400,
        difference=_first,
        repeats=7,
    ),
    Row(
        "lqr-refit-small",
        "Fit and exact LQR effects, per run: 50 runs, 6 states",
        partial(against_refits, 50, 6),
        difference=_first,
    ),
    Row(
        "lqr-refit-wide",
        "Fit and exact LQR effects, per run: 1,000 runs, 50 states",
        partial(against_refits, 1000, 50),
        difference=_first,
        repeats=3,
    ),
    Row("lqr-growth", "Fit and exact LQR effects, per run: 10,000 runs, 12 states", growth, tolerance=None),
    Row("lqr-if2", "IF2, 50 runs, 24 states", partial(gradient, 24), target=2),
    Row(
        "lqr-audit",
        "attrlib audit on 15 logs of 900 rows, 2 states, whole process",
        small_audit,
        target=0.5,
        tolerance=None,
        repeats=7,
    ),
    Row(
        "lqr-audit-large",
        "attrlib audit on 200 logs of 30,000 rows, 14 states, whole process",
        large_audit,
        tolerance=None,
        repeats=1,
    ),
]
