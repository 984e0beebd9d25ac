"""The whole audit on random plants: faults found, sound runs accused, and the saved gain."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, expm

from attrlib import lqr
from attrlib.experiments.experiment import Experiment
from attrlib.lqr.plants import Plant

SEEDS = range(4000, 4015)  # the thresholds were tuned on seeds below 4000
RUNS, STEPS, SENSOR_NOISE, PROCESS_NOISE = 8, 300, 0.03, 0.01
KINDS = [" ".join(words) for words in product(["slow", "fast"], ["stable", "unstable"])]
INPUT_SCALES = {"input sign": -1, "input in per cent": 100, "input doubled": 2, "input not logged": 0}
FAULTS = (
    "units", "Fahrenheit", "offset", "jump", "frozen", "saturated", "sentinel", "spikes", "swapped",
    *INPUT_SCALES, "clock",
)  # fmt: skip


def random_plant(kind: str, rng: np.random.Generator) -> Plant:
    """A real mode and an oscillation, with one or two inputs. The real one grows if the plant is unstable."""
    rate = 1 / (rng.uniform(20, 60) if "slow" in kind else rng.uniform(2, 6))
    decay, turn = rate * rng.uniform(0.5, 2, 2)
    modes = block_diag(rate / 3 if "unstable" in kind else -rate, [[-decay, turn], [-turn, -decay]])
    mixing, m = np.linalg.qr(rng.standard_normal((3, 3)))[0], rng.integers(1, 3)
    drive = rate * rng.choice([-1, 1], (3, m)) * rng.uniform(0.5, 2, (3, m))
    step = expm(np.block([[mixing @ modes @ mixing.T, mixing @ drive], [np.zeros((m, 3 + m))]]))
    return Plant(step[:3, :3], step[:3, 3:])


def delayed(plant: Plant, delay: int) -> Plant:
    """The plant with its inputs passed down a queue, whose entries follow its states, newest first."""
    n, m = plant.B.shape
    step = np.eye(n + m * delay, n + m * (delay + 1), k=-m)  # columns: the states, the queue, the input
    step[: n + m] = 0
    step[:n, :n], start = plant.A, n + m * (delay - 1) if delay else n
    step[:n, start : start + m] = plant.B
    step[n : n + m, -m:] = np.eye(m)[: m * delay]
    return Plant(step[:, :-m], step[:, -m:])


def record(kind: str, seed: int, delay: int = 0) -> tuple[Plant, lqr.Trajectories]:
    """A plant, and logs of two or three of its states. An unstable plant runs under feedback.

    The inputs are random levels, held for 1 to 30 steps. The sensors' noise is a share of each state's
    deviation.
    """
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    plant, outputs, hold = delayed(random_plant(kind, rng), delay), rng.integers(2, 4), rng.integers(2, 31)
    n, m = plant.B.shape
    K = lqr.design(plant.A, plant.B, np.arange(n) < 3, 10).K * ("unstable" in kind)
    levels = rng.standard_normal((RUNS, STEPS, m))
    switches = np.cumsum(rng.random((RUNS, STEPS)) < 1 / hold, axis=1).clip(max=STEPS - 1)
    u, x = levels[np.arange(RUNS)[:, None], switches], np.zeros((RUNS, STEPS + 1, n))
    push = PROCESS_NOISE * np.linalg.norm(plant.B if not delay else plant.A[:3, -m:]) * 10
    for t in range(STEPS):
        u[:, t] -= x[:, t] @ K.T
        x[:, t + 1] = x[:, t] @ plant.A.T + u[:, t] @ plant.B.T
        x[:, t + 1, :3] += push * rng.standard_normal((RUNS, 3)) / np.sqrt(3)
    y = x[..., :outputs]
    y += rng.uniform(0.1, 1) * SENSOR_NOISE * y.std(axis=(0, 1)) * rng.standard_normal(y.shape)
    return plant, lqr.Trajectories(list(y), list(u))


def spoil(data: lqr.Trajectories, k: int, fault: str, rng: np.random.Generator) -> lqr.Trajectories:
    """Plant a fault in run k, in a random state or input. Sizes are in that state's deviations."""
    x, u = data.states[k].copy(), data.inputs[k].copy()
    j, T = rng.integers(data.n), len(u)
    y, v, size = x[:, j], u[:, rng.integers(data.m)], np.nanstd(np.vstack(data.states)[:, j])
    t = rng.integers(T // 4, 3 * T // 4)
    match fault:
        case "units":
            y *= rng.choice([1e-3, 1e3])
        case "Fahrenheit":
            x = 1.8 * x + 32
        case "offset":
            y += 3 * size
        case "jump":
            y[t:] += size
        case "frozen":
            y[t:] = np.nan_to_num(y[t], nan=np.nanmean(y))
        case "saturated":
            y[:] = y.clip(max=np.nanquantile(y, 0.7))
        case "sentinel":
            y[t] = -999
        case "spikes":
            y[rng.choice(T, 3)] += 5 * size * rng.choice([-1, 1], 3)
        case "swapped":
            x[:, [j, j - 1]] = x[:, [j - 1, j]]
        case "clock":
            u = u[(np.arange(T) - rng.choice([-5, 5])).clip(0, T - 1)]
        case _:
            v *= INPUT_SCALES[fault]
    states, inputs = list(data.states), list(data.inputs)
    states[k], inputs[k] = x, u
    return replace(data, states=states, inputs=inputs)


def _gain(audit: lqr.Audit) -> pd.DataFrame:
    """The saved gain, by the names of the states, with each signal in its own deviations."""
    data = audit.model.data
    return pd.DataFrame(audit.objective.K if audit.objective else np.nan, data.input_names, data.state_names)


def gain_gap(audit: lqr.Audit, right: lqr.Audit) -> float:
    """How far one saved gain is from another, relative to it. A lag that one lacks has a gain of 0."""
    ours, theirs = _gain(audit).align(_gain(right), fill_value=0)
    scale = dict(zip(right.model.data.columns, np.sqrt(np.diag(right.model.spread[1])), strict=True))
    units = np.outer(
        [1 / scale[name] for name in ours.index], [scale[name.split("[-")[0]] for name in ours.columns]
    )
    return float(np.linalg.norm((ours - theirs) * units) / np.linalg.norm(theirs * units))


def radius(audit: lqr.Audit, plant: Plant) -> float:
    """The largest pole of the true plant under the saved gain, whose state is kept beside the plant's."""
    data, K = audit.model.data, _gain(audit).to_numpy()
    (n, m), taps = plant.B.shape, audit.data.taps(data.lags, data.delay)[: data.n + data.m]
    # Each entry of the gain's state, and then the input, as a function of the plant's state and the memory.
    read = block_diag(np.eye(data.outputs, n), np.eye(data.n - data.outputs))
    read = np.vstack([read, -K @ read])
    memory = [read[taps.index((j, age - 1))] for j, age in taps[data.outputs : data.n]]
    loop = np.vstack([plant.A @ np.eye(n, read.shape[1]) + plant.B @ read[-m:], *memory])
    return float(np.abs(np.linalg.eigvals(loop)).max()) if np.isfinite(loop).all() else np.nan


def trials(
    data: lqr.Trajectories, k: int, rng: np.random.Generator, faults: Sequence[str] = FAULTS
) -> list[dict]:
    """Audit the data as they are, and with each fault in run k."""
    clean, without, rows = lqr.examine(data), lqr.examine(data.without(k)), []
    for fault in ("none", *faults):
        spoiled = data if fault == "none" else spoil(data, k, fault, rng)
        audit, sound = lqr.examine(spoiled), (np.arange(len(data)) != k) | (fault == "none")
        suspect = audit.table.suspect
        # Where only samples had to go, the rest of the run belongs in the model.
        right = clean if fault == "none" or suspect[k] and audit.table.used[k] else without
        rows.append({
            "fault": fault, "found": suspect[k], "accused": suspect[sound].sum(),
            "sound": sound.sum(), "fits": audit.fits, "gap": gain_gap(audit, right),
            "gap_without": gain_gap(audit, without), "shift": audit.gain_shift,
            "cause": audit.table.note[k],
        })  # fmt: skip
    return rows


def planted(kind: str, seeds: Sequence[int] = SEEDS, faults: Sequence[str] = FAULTS) -> pd.DataFrame:
    """A row for each plant and fault."""
    rows = [
        {"seed": seed, **row}
        for seed in seeds
        for row in trials(
            record(kind, seed, delay=seed % 3)[1], seed % RUNS, np.random.default_rng(seed), faults
        )
    ]
    return pd.DataFrame(rows)


def delays(kind: str, seeds: Sequence[int] = SEEDS) -> pd.DataFrame:
    """A row for each plant, delay and weight: the true loop's largest pole, with and without the choice."""
    rows = []
    for seed, delay, effort in product(seeds, range(6), (1, 0.01)):
        plant, data = record(kind, seed, delay)
        R = effort / np.vstack(data.inputs).var(axis=0)
        audit, plain = lqr.examine(data, R=R), lqr.examine(data, R=R, lags=0, delay=0)
        rows.append({
            "seed": seed, "delay": delay, "effort": effort, "found": audit.model.data.delay,
            "lags": audit.model.data.lags, "fits": audit.fits,
            "radius": radius(audit, plant), "plain_fits": plain.fits, "plain_radius": radius(plain, plant),
        })  # fmt: skip
    return pd.DataFrame(rows)


SETTINGS = {"seeds": list(SEEDS), "runs": RUNS, "steps": STEPS, "noise": [SENSOR_NOISE, PROCESS_NOISE]}
CELLS = [{"kind": kind} for kind in KINDS]
PLANTED = Experiment(
    planted, CELLS, SETTINGS, miniature=[{"kind": KINDS[0], "seeds": [0], "faults": ["clock", "frozen"]}]
)
DELAYS = Experiment(delays, CELLS, SETTINGS, miniature=[{"kind": KINDS[2], "seeds": [0]}])
