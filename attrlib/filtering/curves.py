"""Learning curves that never see the future."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import pandas as pd
from torch import Tensor

from attrlib import ppo
from attrlib.arguments import checked
from attrlib.progress import progress
from attrlib.training.checks import require_count

type Weights = dict[str, Tensor]
type Evaluator = Callable[[Weights], float]
COLUMNS = ["rollout", "env_steps", "mean_return", "discarded", "replayed_return"]


class Moment(NamedTuple):
    """Where training stands after one more rollout."""

    env_steps: int
    held: Weights
    """The policy that a user would hold now."""
    discarded: float = 0.0
    replayed: Weights | None = None


class Stopped(ValueError):
    """Training could not go on, as when it diverges. `curve` holds the rollouts that were finished."""

    curve: pd.DataFrame


@checked
def default_evaluator(trainer: ppo.Trainer, episodes: int = 100) -> Evaluator:
    """The exact return in an empty MiniGrid room with a fixed start, or else the mean of some episodes."""
    require_count("episodes", episodes)
    if type(trainer.envs[0].unwrapped).__name__ == "EmptyEnv":
        with suppress(ValueError):  # a random start, or a wrapper that changes the task
            room = ppo.GridWorld(trainer.env)
            return lambda weights: room.expected_return(trainer, weights)
    return lambda weights: float(ppo.evaluate(trainer, episodes, weights=weights, seed=trainer.seed).mean())


def curve(
    trainer: ppo.Trainer, moments: Iterable[Moment], rollouts: int, evaluate: Evaluator | None
) -> pd.DataFrame:
    """Run a method, and evaluate its policy after each rollout."""
    require_count("rollouts", rollouts)
    evaluate = evaluate or default_evaluator(trainer)
    rows = []
    try:
        for rollout, moment in enumerate(progress(moments, total=rollouts, description="Training"), 1):
            held = evaluate(moment.held)
            replayed = math.nan
            if moment.replayed is not None:
                replayed = held if moment.replayed is moment.held else evaluate(moment.replayed)
            rows.append((rollout, moment.env_steps, held, moment.discarded, replayed))
    except ValueError as error:
        stopped = Stopped(f"{error} The curve so far is this error's `curve`.")
        stopped.curve = pd.DataFrame(rows, columns=COLUMNS)
        raise stopped from error
    except BaseException as error:
        error.curve = pd.DataFrame(rows, columns=COLUMNS)  # type: ignore[attr-defined]
        error.add_note("The curve so far is this error's `curve` (sys.last_exc.curve).")
        raise
    return pd.DataFrame(rows, columns=COLUMNS)


@checked
def unfiltered(trainer: ppo.Trainer, rollouts: int, *, evaluate: Evaluator | None = None) -> pd.DataFrame:
    """Plain PPO, with its learning curve: a row a rollout, with `env_steps` and `mean_return`.

    `evaluate` turns a state dict into a return. By default that is exact in an empty MiniGrid room, and
    otherwise the mean of 100 episodes. Evaluation never affects training, and its steps are not counted.
    """

    def moments() -> Iterable[Moment]:
        for _ in range(rollouts):
            trainer.learn(trainer.collect())
            yield Moment(trainer.env_steps, trainer.state_dict())

    return curve(trainer, moments(), rollouts, evaluate)
