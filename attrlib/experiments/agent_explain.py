"""Do the answers of `sb3.explain` hold? Each is tried again with other targets, jitters and episodes."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from attrlib import influence, metrics, ppo
from attrlib.experiments.experiment import Experiment
from attrlib.influence.explain import confirm
from attrlib.influence.holdout import hold_out
from attrlib.influence.replayer import Replayer

# The first of five seeds that had no part in tuning. Pendulum's 101 to 105 helped to size the target.
FIRST_SEEDS = {"CartPole-v1": 101, "Acrobot-v1": 101, "Pendulum-v1": 111, "FrozenLake-v1": 101}
CELLS = [{"env": env, "seed": first + k} for k in range(5) for env, first in FIRST_SEEDS.items()]
BLOCK, FEWEST, MOST = 2048, 4, 24  # the steps in a default rollout, and how many such blocks are trained
PAIRS, OTHER_SEED = 4, 1000  # of the second opinion
TINY: dict = {"steps": 256, "episodes": 8, "count": 1, "pairs": 2}


def recorded(env: str, seed: int, n_steps: int, tiny: bool) -> tuple[Any, ppo.Run]:
    """A stock model, and its last two blocks. It trains until the returns vary within each of them.

    On Acrobot, that can take long: until the first swing-up, every episode returns -500.
    """
    from stable_baselines3 import PPO

    from attrlib import sb3

    if tiny:
        model = PPO("MlpPolicy", env, n_steps=128, n_epochs=1, seed=seed, device="cpu")
        return model, sb3.record(model, 1)
    model = PPO("MlpPolicy", env, n_steps=n_steps, seed=seed, device="cpu")
    returns: defaultdict[int, set] = defaultdict(set)

    def going(seen: dict, _: dict) -> bool:
        block, step = divmod(model.num_timesteps - 1, BLOCK)
        returns[block] |= {info["episode"]["r"] for info in seen["infos"] if "episode" in info}
        return bool(step or block < FEWEST or min(len(returns[block - 1]), len(returns[block - 2])) < 2)

    run, horizon = sb3.record(model, total_timesteps=MOST * BLOCK, callback=going), 2 * BLOCK // n_steps
    return model, run.window(len(run.buffers) - horizon, horizon)


def agreement(run: ppo.Run, first: np.ndarray, second: np.ndarray) -> float:
    """The rank correlation of two sets of scores, summed by episode."""
    return metrics.spearman(*(influence.total(run, scores, "episode").score for scores in (first, second)))


def unless_refused(cell: Callable[..., pd.DataFrame], **arguments: Any) -> pd.DataFrame:
    """An agent that never meets a reward gives no target. That is an outcome too."""
    try:
        return cell(**arguments).assign(refused=False)
    except ValueError as error:
        if "no news of the reward" not in str(error):
            raise
        return pd.DataFrame({"refused": [True]})


def audit(env: str, seed: int, tiny: bool = False) -> pd.DataFrame:
    """One row: what the report claimed, and how much of that held. `seconds` is the report's CPU time."""
    from stable_baselines3.common.env_util import make_vec_env

    from attrlib import sb3
    from attrlib.sb3.envs import OneEpisode
    from attrlib.sb3.explain import PLAYERS, play

    model, run = recorded(env, seed, 2048, tiny)
    options = TINY if tiny else {}
    start = time.process_time()
    report = sb3.explain(model, run, **options)
    seconds = time.process_time() - start
    assert report.repair is not None

    other = influence.Utility(sb3.collect(model, env, steps=options.get("steps"), seed=OTHER_SEED))
    confirmed = report.table[report.table.confirmed]
    removed = confirmed.index.to_numpy()[:, None] == run.records.episode.to_numpy()
    replayer = Replayer(run, None, run.update.policy.dtype)
    again = confirm(replayer, hold_out(other, other)[1], removed, PAIRS, OTHER_SEED).effect.to_numpy()

    gain = np.nan
    if report.repaired is not None:
        players = make_vec_env(env, PLAYERS, vec_env_cls=OneEpisode)
        before, after = (
            play(model.policy, players, weights, report.repair.episodes, OTHER_SEED, 1000).mean()
            for weights in (run.state_dict(), report.repaired)
        )
        gain = after - before
    row = {
        "trained": int(run.records.timestep.max()),
        "episodes": len(run.episodes),
        "agreement": agreement(run, report.scores, influence.sgdi(run, other)),
        "confirmed": len(confirmed),
        "held": int((np.sign(again) == np.sign(confirmed.effect)).sum()),
        **report.repair.table["return"],
        "share": report.repair.table.share["lowest scores"],
        "offered": report.repaired is not None,
        "gain": gain,
    }
    return pd.DataFrame([row | {"seconds": seconds}])


def compare(env: str, seed: int, n_steps: int, tiny: bool = False) -> pd.DataFrame:
    """One row: the agreement of two targets from `sb3.collect`."""
    from attrlib import sb3

    model, run = recorded(env, seed, n_steps, tiny)
    options: dict = {"steps": 256, "refit": True} if tiny else {}
    buffers = [sb3.collect(model, env, seed=k, **options) for k in (0, 1)]
    scores = [influence.sgdi(run, influence.Utility(buffer)) for buffer in buffers]
    return pd.DataFrame([{"episodes": len(run.episodes), "agreement": agreement(run, *scores)}])


REPORTS = Experiment(
    cells=CELLS,
    run=partial(unless_refused, audit),
    settings={"blocks": (BLOCK, FEWEST, MOST), "pairs": PAIRS, "other_seed": OTHER_SEED},
    miniature=[{"env": "CartPole-v1", "seed": 0, "tiny": True}],
)
TARGETS = Experiment(
    cells=[cell | {"n_steps": 256} for cell in CELLS],
    run=partial(unless_refused, compare),
    settings={"blocks": (BLOCK, FEWEST, MOST)},
    miniature=[{"env": "CartPole-v1", "seed": 0, "n_steps": 256, "tiny": True}],
)
