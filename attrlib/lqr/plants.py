"""Simulated plants and planted faults, for the book's experiments."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import expm

from attrlib.arguments import at_least, checked, generator, index_below
from attrlib.lqr.data import Array, Trajectories

FAULTS = ("sensor bias", "sensor gain", "input gain", "dropout", "delay", "sign flip")
type Seed = int | np.random.Generator


@dataclass(frozen=True, eq=False)
class Plant:
    """``x' = A x + B u + w``, and the number and length of the runs that it is usually given."""

    A: Array
    B: Array
    runs: int = 50
    steps: int = 30

    def __post_init__(self) -> None:
        if (
            not all(isinstance(M, np.ndarray) and M.ndim == 2 for M in (self.A, self.B))
            or self.A.shape != (len(self.B),) * 2
        ):
            raise ValueError("A and B must be NumPy arrays, of shapes (n, n) and (n, m).")
        at_least(1, runs=self.runs, steps=self.steps)

    @checked
    def respond(
        self, starts: ArrayLike, inputs: ArrayLike, *, noise: float = 0.05, seed: Seed = 0
    ) -> Trajectories:
        """Run from ``starts`` (runs, n) under ``inputs`` (runs, T, m), with w of deviation ``noise``."""
        (n, m), starts, inputs = (
            self.B.shape,
            np.asarray(starts, dtype=float),
            np.asarray(inputs, dtype=float),
        )
        if inputs.ndim != 3 or (*starts.shape, inputs.shape[2]) != (len(inputs), n, m):
            raise ValueError(f"starts must have shape (runs, {n}), and inputs (runs, T, {m}).")
        at_least(0, noise=noise)
        rng, states = generator(seed), [starts]
        for u in inputs.swapaxes(0, 1):
            states.append(states[-1] @ self.A.T + u @ self.B.T + noise * rng.standard_normal(starts.shape))
        return Trajectories(list(np.stack(states, axis=1)), list(inputs))

    @checked
    def simulate(
        self, runs: int | None = None, steps: int | None = None, *, noise: float = 0.05, seed: Seed = 0
    ) -> Trajectories:
        """Runs from standard normal starts, under standard normal inputs."""
        at_least(1, runs=runs, steps=steps)
        rng, (n, m), runs = generator(seed), self.B.shape, runs or self.runs
        starts, inputs = rng.standard_normal((runs, n)), rng.standard_normal((runs, steps or self.steps, m))
        return self.respond(starts, inputs, noise=noise, seed=rng)


def _mechanical(mass: Array, stiffness: Array, runs: int, steps: int) -> Plant:
    """``M q'' = -stiffness q - 0.5 q' + u``, with the input held for 0.1 s."""
    m, inverse = len(mass), np.linalg.inv(mass)
    rates = np.eye(3 * m, k=m)
    rates[m:] = np.vstack([np.hstack([-inverse @ stiffness, -0.5 * inverse, inverse]), np.zeros((m, 3 * m))])
    step = expm(0.1 * rates)
    return Plant(step[: 2 * m, : 2 * m], step[: 2 * m, 2 * m :], runs, steps)


S1 = _mechanical(np.eye(1), np.eye(1), runs=30, steps=25)
S2 = _mechanical(np.array([[2, 0.5], [0.5, 1]]), np.diag([2.0, 1.0]), runs=50, steps=30)


@checked
def random_plant(n: int, m: int, seed: Seed = 0) -> Plant:
    """A dense random plant whose slowest pole has modulus 0.95."""
    at_least(1, n=n, m=m)
    rng = generator(seed)
    A = rng.standard_normal((n, n))
    return Plant(0.95 * A / np.abs(np.linalg.eigvals(A)).max(), rng.standard_normal((n, m)) / np.sqrt(n))


@checked
def two_link_arm(
    reach: float, runs: int = 50, steps: int = 40, *, noise: float = 0.002, seed: Seed = 0
) -> Trajectories:
    """A damped arm of two unit masses on unit links, started within ``reach`` radians of hanging straight.

    The states are both angles and their rates, sampled every 0.05 s. The torques scale with ``reach``.
    """
    at_least(0, reach=reach, noise=noise)
    at_least(1, runs=runs, steps=steps)
    rng = generator(seed)

    def rates(x: Array, u: Array) -> Array:
        q1, q2, v1, v2 = x.T
        cos, sin, outer = np.cos(q2), np.sin(q2), 9.81 * np.sin(q1 + q2)
        mass = np.array([[3 + 2 * cos, 1 + cos], [1 + cos, np.ones_like(cos)]]).T
        bias = np.array([19.62 * np.sin(q1) + outer - sin * v2 * (2 * v1 + v2), outer + sin * v1**2]).T
        acceleration: Array = np.linalg.solve(mass, (u - bias - 0.5 * x[:, 2:])[..., None])[..., 0]
        return np.hstack([x[:, 2:], acceleration])

    states = [rng.uniform(-reach, reach, (runs, 4))]
    inputs = 10 * reach * rng.standard_normal((runs, steps, 2))
    for u in inputs.swapaxes(0, 1):
        x = states[-1]
        for _ in range(10):  # the midpoint rule
            x = x + 0.005 * rates(x + 0.0025 * rates(x, u), u)
        states.append(x + noise * rng.standard_normal(x.shape))
    return Trajectories(
        list(np.stack(states, axis=1)), list(inputs), state_names=["q1", "q2", "v1", "v2"], dt=0.05
    )


@checked
def corrupt(data: Trajectories, runs: list[int], fault: str, size: float, *, seed: Seed = 0) -> Trajectories:
    """Log some runs wrongly. A size of 0 changes nothing.

    The first sensor reads ``size`` too high (*sensor bias*), ``1 + size`` times too high (*sensor gain*), or
    a share ``size`` of the way to zero at one step in ten (*dropout*). The inputs are logged ``1 + size``
    times too large (*input gain*), ``size`` of a step late (*delay*), or negated at a share ``size`` of the
    steps (*sign flip*).
    """
    for k in runs:
        index_below(len(data), runs=k)
    at_least(0, size=abs(size))
    if fault not in FAULTS:
        raise ValueError(f"Unknown fault {fault!r}. Choose from: {', '.join(FAULTS)}.")
    rng, states, inputs = generator(seed), list(data.states), list(data.inputs)
    for k in runs:
        x, u = states[k], inputs[k] = states[k].copy(), inputs[k].copy()
        turn = (rng.permutation(len(u)) + 0.5) / len(u)
        if fault == "sensor bias":
            x[:, 0] += size
        elif fault == "sensor gain":
            x[:, 0] *= 1 + size
        elif fault == "dropout":
            x[1:][turn < 0.1, 0] *= 1 - size
        elif fault == "input gain":
            u *= 1 + size
        elif fault == "delay":
            u[1:] += size * (u[:-1] - u[1:])
        else:
            u[turn < size] *= -1
    return replace(data, states=states, inputs=inputs)


@checked
def fault_size(
    plant: Plant, data: Trajectories, runs: list[int], fault: str, shift: float, *, seed: int = 0
) -> float:
    """The size at which `corrupt` moves the one-step errors of ``runs`` by ``shift``, in RMS norm."""
    for k in runs:
        index_below(len(data), runs=k)
    at_least(0, shift=shift)
    if not len(runs) or plant.B.shape != (data.n, data.m):
        raise ValueError("Give one or more runs, of data that have the plant's states and inputs.")
    chosen = Trajectories([data.states[k] for k in runs], [data.inputs[k] for k in runs])

    def errors(size: float) -> Array:
        logged = corrupt(chosen, list(range(len(runs))), fault, size, seed=seed)
        x, u = np.array(logged.states), np.array(logged.inputs)
        return x[:, 1:] - x[:, :-1] @ plant.A.T - u @ plant.B.T

    low, high, clean = 0.0, 1.0 if fault in ("dropout", "delay", "sign flip") else 20.0, errors(0)
    for _ in range(20):  # bisection; a fault that cannot reach the shift is returned at full size
        middle = (low + high) / 2
        low, high = (
            (middle, high) if ((errors(middle) - clean) ** 2).sum(axis=2).mean() < shift**2 else (low, middle)
        )
    return high
