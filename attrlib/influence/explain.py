"""The whole job in one call: score, shortlist, confirm by replay, and try a repair."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import stats

from attrlib.arguments import checked
from attrlib.influence.batching import ends
from attrlib.influence.clipping import is_active
from attrlib.influence.holdout import Judge, hold_out
from attrlib.influence.repair import Evaluate, repair
from attrlib.influence.replayer import Device, Replayer
from attrlib.influence.report import Report
from attrlib.influence.sgdi import sgdi
from attrlib.influence.targets import Target
from attrlib.influence.totals import total
from attrlib.progress import progress
from attrlib.training import Run
from attrlib.training.checks import require_count

JITTER = 0.03  # the standard deviation of each record's weight, in a pair of replays
LEVEL = 0.99  # of each interval, so that a shortlist of ten seldom holds a false one


@checked
def explain(
    run: Run,
    target: Target,
    *,
    by: Literal["episode", "record", "rollout"] = "episode",
    count: int = 5,
    pairs: int = 8,
    held_out: Target | Sequence[Target] | None = None,
    evaluate: Evaluate | None = None,
    episodes: int = 128,
    draw: Callable[[Any], ArrayLike] | None = None,
    seed: int = 0,
    device: Device = "cpu",
) -> Report:
    """Which episodes helped or harmed the target? Shortlist them by `sgdi`, and replay without each.

    Once PPO's clip acts, one replay is a noisy draw. So an `effect` is the mean of `f(all) - f(without)`
    over pairs of replays, and each pair shares a small random jitter of the records' weights. Positive
    means helpful. A row is `confirmed` if its 99% interval, from `low` to `high`, leaves out 0.

    Args:
        by: What is removed at once.
        count: How many to shortlist from each end of the scores.
        pairs: How many pairs of replays to average for each.
        held_out: The same target on other data, which judges the replays; or a list of such targets, whose
            spread then enters the intervals. By default a `Utility` holds out every other episode of its own.
        evaluate: `evaluate(weights, episodes, seed=seed)` gives the return of each of that many episodes,
            from starts that the seed decides. With it, the report may offer a repaired policy.
        episodes: How many fresh episodes test a repair. A quarter as many choose its size.
        draw: Turns an observation into an RGB array, for the page. Images need none.
        seed: Decides the sweeps, the jitter and the episodes.
    """
    require_count("count", count)
    require_count("pairs", pairs, least=2)
    require_count("episodes", episodes, least=8)
    require_count("seed", seed, least=0)
    scored, judge, unseen = hold_out(target, held_out)
    # Under an active clip, rounding is far below the jitter, and the run's own precision is faster.
    replayer = Replayer(run, None, run.update.policy.dtype if is_active(run) else torch.float64, device)
    replayer.require_faithful()
    judge(
        replayer.probe(replayer.checkpoint(-1).parameters)
    )  # a wrong one fails now, and not after the sweeps
    scores = sgdi(run, scored, seed=seed, device=device)
    table = total(run, scores, by).sort_values("score", ascending=False, kind="stable")
    if len(table) > 2 * count:
        table = pd.concat([table.head(count), table.tail(count)])
    units = run.records.index if by == "record" else run.records[by]
    removed = table.index.to_numpy()[:, None] == units.to_numpy()
    found = confirm(replayer, judge, removed, pairs, seed).set_axis(table.index)
    columns = ["score", "effect", "low", "high", "confirmed", *table.columns.drop("score")]
    table = table.join(found).sort_values("effect", ascending=False)
    return Report(
        run,
        by,
        scores,
        table[columns],
        noise=table[["replays", "target"]],
        pairs=pairs,
        unseen=unseen,
        repair=None if evaluate is None else repair(replayer, scores, evaluate, episodes, seed),
        draw=draw,
    )


def confirm(replayer: Replayer, judge: Judge, removed: np.ndarray, pairs: int, seed: int) -> pd.DataFrame:
    """The effect of removing each row of `removed`, a mask of records, with its interval.

    The columns `replays` and `target` are the standard errors from those two sources.
    """
    kept = np.vstack([np.ones(removed.shape[1], bool), ~removed])
    jitters = np.random.default_rng([4, seed]).normal(1, JITTER, (pairs, removed.shape[1]))
    policies = ends(replayer, (jitter * mask for jitter in jitters for mask in kept), pairs * len(kept))
    shown = progress(policies, total=pairs * len(kept), description="Replaying")
    values = np.array([judge(replayer.probe(end)) for end in shown]).reshape(pairs, len(kept), -1)
    if not np.isfinite(values).all():
        raise ValueError("The held-out target is NaN or infinite at the end of a replay.")
    effects = values[:, :1] - values[:, 1:]  # pair, removal, fold
    folds = effects.shape[2]
    by_pair = effects.mean(2).var(0, ddof=1) / pairs
    by_fold = effects.mean(0).var(1, ddof=1) / folds if folds > 1 else np.zeros(len(removed))
    # Welch and Satterthwaite's degrees of freedom for a sum of two variances.
    share = by_pair / np.maximum(by_pair + by_fold, np.finfo(float).tiny)
    freedom = 1 / (share**2 / (pairs - 1) + (1 - share) ** 2 / max(folds - 1, 1))
    rounding = 16 * torch.finfo(replayer.policy.dtype).eps * abs(values).max()
    effect, margin = effects.mean((0, 2)), stats.t.ppf((1 + LEVEL) / 2, freedom) * np.sqrt(by_pair + by_fold)
    margin += rounding
    return pd.DataFrame(
        {
            "effect": effect,
            "low": effect - margin,
            "high": effect + margin,
            "confirmed": abs(effect) > margin,
            "replays": np.sqrt(by_pair),
            "target": np.sqrt(by_fold),
        }
    )
