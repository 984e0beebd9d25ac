"""Replay without the worst records, and find out whether the policy really plays better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from torch import Tensor

from attrlib.influence.batching import ends
from attrlib.influence.replayer import Replayer
from attrlib.influence.totals import total
from attrlib.progress import progress

SHARES = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # of the records
OURS = "lowest scores"

type Evaluate = Callable[..., ArrayLike]


@dataclass(frozen=True, eq=False)
class Repair:
    """Removals by the scores and by cheap rules, each at the size that did best, tested on fresh episodes."""

    table: pd.DataFrame
    """A row a rule: the `share` removed, the mean `return`, and its `gain`, from `low` to `high` (95%)."""
    trials: pd.DataFrame
    """The mean return by which each rule's share was chosen, on other episodes."""
    episodes: int
    """The number of fresh episodes behind `table`."""
    removed: np.ndarray
    """Which rows of `run.records` the scores removed."""
    weights: dict[str, Tensor] | None
    """The replay without them, if its gain's interval lies above 0."""


def repair(replayer: Replayer, scores: np.ndarray, evaluate: Evaluate, episodes: int, seed: int) -> Repair:
    """Choose each rule's size on some paired episodes, and then test that one choice on others."""
    records = total(replayer.run, scores)
    orders = {OURS: records.score, "random": np.random.default_rng([5, seed]).random(len(records))}
    if "advantage" in records:  # the critic's error differs between rollouts, and PPO subtracts it too
        orders["lowest advantages"] = records.advantage - records.groupby("rollout").advantage.transform(
            "mean"
        )
    removed = {
        (rule, share): stats.rankdata(order, "ordinal") <= max(1, round(share * len(records)))
        for rule, order in orders.items()
        for share in SHARES
    }
    replays = ends(replayer, (~mask for mask in removed.values()), len(removed))
    policies = dict(zip(removed, map(replayer.policy.state_dict, replays), strict=True))
    few = max(episodes // 4, 2)
    with progress(total=few * len(policies) + episodes * (len(orders) + 1), description="Playing") as bar:

        def play(weights: dict[str, Tensor], count: int, seed: int) -> np.ndarray:
            returns = np.asarray(evaluate(weights, count, seed=seed), np.float64)
            if returns.shape != (count,) or not np.isfinite(returns).all():
                raise ValueError(f"evaluate must give a finite return for each of the {count} episodes.")
            bar.update(count)
            return returns

        trials = pd.Series({key: play(weights, few, 2 * seed).mean() for key, weights in policies.items()})
        trials = trials.rename_axis(["removed", "share"]).unstack().loc[list(orders)]
        shares = trials.idxmax(axis=1).to_dict()
        finalists = {"nothing": replayer.run.state_dict()} | {key[0]: policies[key] for key in shares.items()}
        returns = pd.DataFrame({rule: play(w, episodes, 2 * seed + 1) for rule, w in finalists.items()})
    gains = returns.sub(returns.nothing, axis=0)
    gain, margin = gains.mean(), stats.t.ppf(0.975, episodes - 1) * gains.sem()
    table = pd.DataFrame(
        {"share": {"nothing": 0.0} | shares, "return": returns.mean(), "gain": gain}, index=returns.columns
    ).assign(low=gain - margin, high=gain + margin)
    offered = finalists[OURS] if table.low[OURS] > 0 else None
    return Repair(table.rename_axis("removed"), trials, episodes, removed[OURS, shares[OURS]], offered)
