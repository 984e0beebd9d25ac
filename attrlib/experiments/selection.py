"""One learning curve of the data-selection study: the methods, the controls and the budgets."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from attrlib import filtering, influence, ppo
from attrlib.experiments.experiment import Cell, Experiment
from attrlib.filtering.curves import Evaluator, Weights
from attrlib.influence.targets import Target

MINIGRID, ACROBOT, CARTPOLE = "MiniGrid-Empty-8x8-v0", "Acrobot-v1", "CartPole-v1"
PRESETS = {MINIGRID: ppo.PAPER_MINIGRID, ACROBOT: ppo.PAPER_ACROBOT}
BUDGETS = {MINIGRID: 40, ACROBOT: 50, CARTPOLE: 20}  # rollouts; the first two are Table 1's total_timesteps
PAPER_DISCARD = {MINIGRID: 0.1, ACROBOT: 0.5}


def _local(run: ppo.Run, target: Target) -> np.ndarray:
    return influence.local_tracin(run, paper=True)


def _shuffled(random: np.random.Generator, run: ppo.Run, target: Target) -> np.ndarray:
    """LIF's own scores, dealt out at random, so that just as many are dropped."""
    return random.permutation(filtering.pointwise_sgdi(run, target))


def _by_advantage(run: ppo.Run, target: Target) -> np.ndarray:
    """LIF's own scores, dealt out so that the smallest advantages get the lowest."""
    size = run.records["advantage"].abs().to_numpy()[run.record_of]
    return np.sort(filtering.pointwise_sgdi(run, target))[size.argsort(kind="stable").argsort()]


def new_trainer(
    env: str, seed: int, rate: float = 1.0, epochs: int = 10, *, preset: bool = True, tiny: bool = False
) -> ppo.Trainer:
    """A trainer at `rate` times the learning rate of the paper's preset, or else of SB3's defaults."""
    config = PRESETS[env] if preset and env in PRESETS else ppo.Config()
    config = replace(config, learning_rate=rate * config.rates(0)[0], n_epochs=epochs)
    return ppo.Trainer(env, replace(config, n_steps=64, n_epochs=2) if tiny else config, seed)


def glimpsed(trainer: ppo.Trainer, train: Callable[..., pd.DataFrame]) -> pd.DataFrame:
    """A miniature of `measured`. Returns hardly move in two rollouts, so it projects the parameters' step."""
    start = trainer.state.parameters
    curve = measured(trainer, train, rollouts=2, episodes=1)
    step = (trainer.state.parameters - start).double().numpy()
    return curve.assign(step=list(np.random.default_rng(0).normal(size=(2, 3, len(step))) @ step))


def measured(
    trainer: ppo.Trainer, train: Callable[..., pd.DataFrame], rollouts: int = 0, episodes: int = 100
) -> pd.DataFrame:
    """The curve of `train(trainer, rollouts, evaluate=...)`, on the env's full budget by default.

    Returns are exact on MiniGrid. Elsewhere they are means of `episodes` episodes, and `final_return` of ten
    times as many if the budget is the full one. `seconds` is the one thread's time in training, without
    evaluation. A run that diverges keeps its last policy to the end, and is marked `diverged`.
    """
    budget, evaluating = rollouts or BUDGETS[str(trainer.env)], [0.0]
    evaluator = filtering.default_evaluator(trainer, episodes)

    def evaluate(weights: Weights) -> float:
        start = time.process_time()
        result = evaluator(weights)
        evaluating.append(time.process_time() - start)
        return result

    start = time.process_time()
    try:
        curve = train(trainer, budget, evaluate=evaluate)
    except filtering.Stopped as stopped:
        curve = _held_to_the_end(stopped.curve, trainer, budget, evaluate)
    seconds = time.process_time() - start - sum(evaluating)
    final = curve["mean_return"].iloc[-1]
    if trainer.env != MINIGRID and not rollouts:
        final = ppo.evaluate(trainer, 10 * episodes, seed=trainer.seed).mean()
    return curve.assign(final_return=final, seconds=seconds).round(5)


def _held_to_the_end(
    curve: pd.DataFrame, trainer: ppo.Trainer, budget: int, evaluate: Evaluator
) -> pd.DataFrame:
    left = np.arange(len(curve), budget) + 1
    rest = pd.DataFrame({"rollout": left, "env_steps": left * trainer.config.n_steps, "discarded": 0.0})
    rest["mean_return"] = evaluate(trainer.state_dict())
    return pd.concat([curve, rest] if len(curve) else [rest], ignore_index=True).assign(diverged=True)


def learning_curve(
    env: str,
    method: str,
    seed: int,
    horizon: int = 0,
    discard: float = 0.0,
    rate: float = 1.0,
    epochs: int = 10,
    rollouts: int = 0,
    episodes: int = 100,
    tiny: bool = False,
) -> pd.DataFrame:
    """The `measured` curve of one method. "lif" is the paper's, and "sliding" is the default of `lif`."""
    paper = partial(filtering.lif, horizon=horizon, discard=discard, paper=True)
    # Replayed policies are drawn beside the paper's Figure 3 only, where they cost nothing to evaluate.
    paper = partial(paper, evaluate_replays=env == MINIGRID)
    methods: dict[str, Callable[..., pd.DataFrame]] = {
        "lif": paper,
        "lif_local": partial(paper, scorer=_local),
        "random": partial(paper, scorer=partial(_shuffled, np.random.default_rng(seed))),
        "advantage": partial(paper, scorer=_by_advantage),
        "sliding": partial(filtering.lif, horizon=horizon, discard=discard, paper=False),
        "iif": partial(filtering.iif, discard=discard),
    } | dict.fromkeys(["unfiltered", "tuned", "sb3_defaults"], filtering.unfiltered)
    trainer = new_trainer(env, seed, rate, epochs, preset=method != "sb3_defaults", tiny=tiny)
    train = methods[method]
    return glimpsed(trainer, train) if tiny else measured(trainer, train, rollouts, episodes)


def one_of_each(cells: list[Cell]) -> list[Cell]:
    """A miniature: a `tiny` run of each env's and method's last cell."""
    return list({(cell["env"], cell["method"]): {**cell, "tiny": True} for cell in cells}.values())


def curves(cells: list[Cell]) -> Experiment:
    """An experiment with a `learning_curve` for each cell."""
    return Experiment(learning_curve, cells, {"presets": PRESETS}, one_of_each(cells))
