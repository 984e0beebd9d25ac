"""How far an optimiser moves the parameters for each unit of one step's gradient."""

from itertools import accumulate
from typing import Any

import numpy as np

from attrlib.influence.replayer import Replayer
from attrlib.training import Adam, State
from attrlib.training.run import spread

_REMEMBERED = 1000  # steps after which momentum has forgotten a gradient
_SAMPLED = 2  # minibatches at each end of a stretch, for the norm of the gradient


def step_sizes(
    replayer: Replayer, steps: range, start: State, end: State, bare: bool
) -> tuple[np.ndarray, Any]:
    """A rate for each of these steps and a factor for each parameter. If `bare`, just the learning rates."""
    run, optimiser = replayer.run, replayer.update.optimiser
    ahead = _REMEMBERED if start.moments and not bare else 0
    rates = np.array([step.learning_rate for step in run.curriculum[steps.start : steps.stop + ahead]])
    factor: Any = 1.0
    if "learning_rate" in run.settings:  # parameter groups
        shares = run.settings["learning_rate"][steps].sum(0) / (rates[: len(steps)].sum() or 1)
        factor = spread({"shares": shares}, run.update.policy, replayer.policy)["shares"]
    if bare:
        return rates[: len(steps)], factor

    def carried(rates: np.ndarray, name: str) -> tuple[np.ndarray, float]:
        """`r_t + β r_{t+1} + β² r_{t+2} + ...` to the end of the run, and β."""
        beta = float(np.mean(run.settings[name][steps] if name in run.settings else getattr(optimiser, name)))
        return np.fromiter(accumulate(rates[::-1], lambda later, r: r + beta * later), float)[::-1], beta

    if isinstance(optimiser, Adam):
        counts = float(start.moments[2]) + 1 + np.arange(len(rates))
        total, beta = carried(rates / (1 - optimiser.beta1**counts), "beta1")
        rates, factor = (1 - beta) * total, factor / optimiser.divisor(*end.moments[1:])
    elif start.moments:
        total, beta = carried(rates, "momentum")
        rates = rates + beta * total if optimiser.nesterov else total
    return rates[: len(steps)] * _shrinkage(replayer, steps, start, end), factor


def _shrinkage(replayer: Replayer, steps: range, start: State, end: State) -> Any:
    """What gradient clipping leaves of each step, with the norm interpolated between the stretch's ends."""
    limits = replayer.run.settings.get("max_grad_norm")
    limit = replayer.update.max_grad_norm if limits is None else limits[steps]
    if limit is None:
        return 1.0
    ones, logs = replayer.ones(), []
    for state, some in (start, steps[:_SAMPLED]), (end, steps[-_SAMPLED:]):
        gradients = [
            replayer.update.gradient(state.parameters, replayer.batch(t), ones[replayer.rows(t)])
            for t in some
        ]
        logs.append(np.log(np.mean([float(gradient.norm()) for gradient in gradients]) + 1e-6))
    return np.minimum(limit / np.exp(np.linspace(logs[0], logs[1], len(steps), endpoint=False)), 1)
