"""How well each estimator predicts the removal of groups, in runs where PPO's ratio clip acts."""

from dataclasses import replace

import pandas as pd

from attrlib import influence, ppo
from attrlib.experiments.experiment import Experiment
from attrlib.influence import clipping

CASES = {
    "Acrobot, paper's preset": ("Acrobot-v1", ppo.PAPER_ACROBOT),
    "CartPole, SB3's defaults": ("CartPole-v1", ppo.Config()),
    "Acrobot, SB3's defaults": ("Acrobot-v1", ppo.Config()),
    "Pendulum, SB3's defaults": ("Pendulum-v1", ppo.Config()),
    "MiniGrid, Adam": (
        "MiniGrid-Empty-8x8-v0",
        replace(ppo.PAPER_MINIGRID, optimizer="adam", learning_rate=3e-4),
    ),
}
START, HORIZON, REMOVALS, TWINS, SWEEPS = 5, 5, 60, 16, 8
TINY: dict = {"n_steps": 32, "n_epochs": 4, "learning_rate": 0.01}  # four steps, long enough to be clipped


def window(env: str, config: ppo.Config, seed: int, tiny: bool = False) -> tuple[ppo.Run, influence.Utility]:
    """Rollouts 5 to 9, or one `tiny` rollout, and a fresh target."""
    trainer = ppo.Trainer(env, replace(config, **TINY) if tiny else config, seed)
    if not tiny:
        trainer.train(START)
    return trainer.train(1 if tiny else HORIZON), influence.Utility(trainer.collect(), standardize=False)


def compare(case: str, seed: int, tiny: bool = False) -> pd.DataFrame:
    """A row for each estimator and each fraction of the records removed."""
    run, target = window(*CASES[case], seed, tiny)
    methods = {
        "local TracIn": influence.local_tracin(run, paper=True),
        "TracIn": influence.tracin(run, target, paper=True),
        "pointwise SGDI": influence.sgdi(run, target, clip_aware=False),
        "one clip-aware sweep": influence.sgdi(run, target, sweeps=1),
        "clip-aware SGDI": influence.sgdi(run, target, sweeps=SWEEPS),
    }
    rows, removals = [], 8 if tiny else REMOVALS
    for fraction in (0.25,) if tiny else (0.1, 0.01):
        truth = influence.check(
            run,
            target,
            methods["TracIn"],
            fraction=fraction,
            removals=removals,
            twins=TWINS,
            singles=0,
            seed=seed,
        )
        for method, scores in methods.items():
            result = truth.of(scores)
            rows.append(
                (fraction, method, result.lds, *result.interval, result.slope, truth.ceiling, truth.clipped)
            )
    return pd.DataFrame(
        rows, columns=["fraction", "method", "lds", "low", "high", "slope", "ceiling", "clipped"]
    )


EXPERIMENT = Experiment(
    cells=[{"case": case, "seed": seed} for seed in range(5) for case in CASES],
    run=compare,
    settings={
        "cases": CASES,
        "window": (START, HORIZON),
        "removals": REMOVALS,
        "twins": TWINS,
        "sgdi": [SWEEPS, clipping.WIDTHS, clipping.REMOVED, clipping.AGREEMENT],
    },
    miniature=[
        {"case": case, "seed": 0, "tiny": True} for case in CASES if case.startswith(("Cart", "Pend"))
    ],
)
