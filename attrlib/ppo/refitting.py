"""Advantages from a critic fitted to the buffer itself, for a target that is mostly signal."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from attrlib.ppo.buffer import Buffer
from attrlib.ppo.observations import Observations, chunk_size, distinct, parts

FEATURES = 256
RIDGE = 1e-4  # for each record
DECAY = 0.5  # the λ of the new advantages, where the features can describe the state
SMALL = 64  # the most numbers in an observation for which they can


def refit(buffer: Buffer, terminated: np.ndarray, gamma: float, decay: float) -> Buffer:
    """The buffer with a better critic's values, advantages and returns.

    PPO's critic lags far behind the policy, so its advantages say more about the state than about the
    action. That averages out, but only over very many steps. Here the critic becomes `V(s) + φ(s)ᵀw`, with
    the `w` of least-squares temporal differences (LSTD): the new advantages are uncorrelated with φ.

    Args:
        terminated: The records at which an episode truly ended, and not by a time limit.
        gamma: The discount of the buffer's advantages.
        decay: Their λ.
    """
    ends = buffer.dones | np.append(buffer.envs[1:] != buffer.envs[:-1], True)
    advantages, values = buffer.advantages.astype(np.float64), buffer.values.astype(np.float64)
    features = np.column_stack([_features(buffer.observations), _standard(values), np.ones(len(buffer))])
    # Where an episode was cut short, the next observation was not kept, and the last stands in for it.
    following = np.where(ends[:, None], features, np.roll(features, -1, 0)) * ~terminated[:, None]
    slopes = features - gamma * following  # of each TD error, by -w
    ridge = RIDGE * len(buffer) * np.eye(features.shape[1])
    w = linalg.lstsq(features.T @ _sums(slopes, ends, gamma * decay) + ridge, features.T @ advantages)[0]
    errors = advantages - gamma * decay * np.roll(advantages, -1) * ~ends - slopes @ w
    if sum(part[0].size for part in parts(buffer.observations)) <= SMALL:
        decay = min(decay, DECAY)
    advantages, values = _sums(errors, ends, gamma * decay), values + features @ w
    new = {"advantages": advantages, "values": values, "returns": advantages + values}
    return replace(buffer, **{name: x.astype(buffer.advantages.dtype) for name, x in new.items()})


def _features(observations: Observations) -> np.ndarray:
    """One for each distinct observation if they are few, and otherwise random Fourier features."""
    flat = [part.reshape(len(part), -1) for part in parts(observations)]
    if all(part.dtype.kind != "f" for part in flat):
        rows = distinct(observations)[1]
        if rows.max() < 2 * FEATURES:
            return np.eye(rows.max() + 1)[rows]
    random, size = np.random.default_rng(0), chunk_size(observations)
    scale = 1.5 / np.sqrt(sum(part.shape[1] for part in flat))
    phases = np.tile(random.uniform(0, 2 * np.pi, FEATURES).astype(np.float32), (len(flat[0]), 1))
    for part in flat:
        sample = part[:: 1 + len(part) // size].astype(np.float32)
        mean, deviation = sample.mean(0), sample.std(0)
        directions = random.standard_normal((part.shape[1], FEATURES), np.float32)
        directions *= scale / np.where(deviation > 0, deviation, np.inf)[:, None]
        for start in range(0, len(part), size):
            phases[start : start + size] += (part[start : start + size] - mean) @ directions
    return np.cos(phases)


def _standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / (x.std() + 1e-8)


def _sums(terms: np.ndarray, ends: np.ndarray, factor: float) -> np.ndarray:
    """`sums[t] = terms[t] + factor * sums[t + 1]`, within each episode."""
    sums, last = terms.copy(), np.flatnonzero(ends)
    first = np.append(0, last[:-1] + 1)
    for back in range(1, (last - first).max() + 1):
        rows = last[last - back >= first] - back
        sums[rows] += factor * sums[rows + 1]
    return sums
