"""SGD-influence: what an occurrence's step is worth after all the later steps have acted on it."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import vjp

from attrlib.arguments import checked
from attrlib.influence import clipping
from attrlib.influence.checkpointing import backwards
from attrlib.influence.replayer import MEMORY, Device, Replayer
from attrlib.influence.targets import Target
from attrlib.progress import progress
from attrlib.training import Run, State
from attrlib.training.checks import require_count, require_number
from attrlib.training.clipping import instead


def sweep(
    replayer: Replayer, target: Target, memory: int, w: Tensor | None, clip: clipping.SoftEdge | None
) -> np.ndarray:
    """`∂f/∂w`, by one backward pass through `state = update(state, minibatch, w)`.

    The pass follows the replay under the weights `w`: `None` for the run as it was, or K rows for K sweeps
    side by side. `clip` stands in for PPO's own on the way back only.
    """

    def pull_back(pair: tuple[State, State], batch: Any, w: Tensor) -> tuple[State, Tensor]:
        state, adjoint = pair
        with instead(clip):
            return vjp(lambda state, w: replayer.update(state, batch, w), state, w)[1](adjoint)

    step_back, states = replayer.per_step(pull_back), backwards(replayer, w, memory)
    w = replayer.ones() if w is None else w
    adjoint = replayer.gradient(target, next(states), w)  # ∇f at the end of the run
    scores = torch.empty_like(w, dtype=replayer.policy.dtype)
    for t in progress(range(replayer.steps)[::-1], description="Sweeping"):
        adjoint, scores[..., replayer.rows(t)] = step_back((next(states), adjoint), t, w)
    return replayer.finite_scores(scores)


@checked
def sgdi(
    run: Run,
    target: Target,
    *,
    clip_aware: bool = True,
    sweeps: int = 8,
    width: float | None = None,
    seed: int = 0,
    dtype: torch.dtype | None = None,
    device: Device = "cpu",
    memory: int = MEMORY,
) -> np.ndarray:
    """SGD-influence: `∂f/∂w` for the weight w of each row of `run.occurrences`. Positive means helpful.

    One backward sweep through the real update gives them all. Under plain SGD that is equation 5,
    `-(η_t / b) ∇ℓ(θ_t; z)ᵀ ∏(I - η_s ∇²L_s) ∇f`, and it also holds for momentum, Adam and gradient clipping.

    That *pointwise* derivative misses the jump in the gradient at PPO's ratio clip, and fails once the clip
    acts. The scores are then *clip-aware*: the backward pass adds the curvature of a soft clip, and several
    such sweeps are averaged, each along a replay without a random tenth of the records. Where the clip is
    idle, or the run was trained with a soft clip, one pointwise sweep is the answer. `check` tests them.

    Args:
        clip_aware: `False` always gives the pointwise derivative.
        sweeps: How many to average; the cost is proportional. One sweep follows the run as it was.
        width: The width of the soft clip. By default it is 0.01. If averaged sweeps are mostly noise, they
            are repeated at 0.02 and then at 0.04.
        seed: Decides which records the averaged sweeps leave out.
        dtype: By default float64 for the pointwise derivative, and the run's own for clip-aware scores,
            whose error is far above rounding.
        memory: The bytes allowed for states. If a run's T states do not fit, about 2√T are kept.
    """
    require_count("sweeps", sweeps)
    require_count("seed", seed, least=0)
    require_count("memory", memory)
    if width is not None:
        require_number("width", width, ends="()")
    if not (clip_aware and clipping.is_active(run)):
        return sweep(Replayer(run, target, dtype or torch.float64, device), target, memory, None, None)
    replayer = Replayer(run, target, dtype or run.update.policy.dtype, device)
    return clipping.averaged(partial(sweep, replayer, target, memory), replayer, sweeps, width, seed, memory)
