"""How well each estimator predicts the removal of groups, in runs where PPO's ratio clip acts."""

from dataclasses import replace

import pandas as pd

from attrlib import influence, ppo
from attrlib.experiments.experiment import Experiment
from attrlib.influence import clipping
from attrlib.ppo.buffer import TARGET_STEPS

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
START, HORIZON, REMOVALS, TWINS, SWEEPS = 5, 5, 40, 8, 8
TINY: dict = {"n_steps": 32, "n_epochs": 4, "learning_rate": 0.01}  # four steps, long enough to be clipped


def window(env: str, config: ppo.Config, seed: int, tiny: bool = False) -> tuple[ppo.Run, ppo.Trainer]:
    """Rollouts 5 to 9, or one `tiny` rollout, and the trainer after them."""
    trainer = ppo.Trainer(env, replace(config, **TINY) if tiny else config, seed)
    if not tiny:
        trainer.train(START)
    return trainer.train(1 if tiny else HORIZON), trainer


def compare(case: str, seed: int, fraction: float = 0.1, tiny: bool = False) -> pd.DataFrame:
    """A row for each estimator, against removals of this `fraction` of the records.

    An agent that no longer fails leaves nothing to take a utility on, and gives no rows.
    """
    run, trainer = window(*CASES[case], seed, tiny)
    buffer = trainer.gather(128 if tiny else TARGET_STEPS)
    if not buffer.informative:
        return pd.DataFrame()
    target = influence.Utility(buffer)
    methods = {
        "the paper's local TracIn": influence.local_tracin(run, paper=True),
        "local TracIn": influence.local_tracin(run),
        "the paper's TracIn": influence.tracin(run, target, paper=True),
        "TracIn": influence.tracin(run, target),
        "pointwise SGDI": influence.sgdi(run, target, clip_aware=False),
        "one clip-aware sweep": influence.sgdi(run, target, sweeps=1),
        "clip-aware SGDI": influence.sgdi(run, target, sweeps=SWEEPS),
    }
    sizes: dict = {"removals": 8 if tiny else REMOVALS, "twins": TWINS, "singles": 0}
    truth = influence.check(run, target, methods["TracIn"], fraction=fraction, seed=seed, **sizes)
    checks = {method: truth.of(scores) for method, scores in methods.items()}
    rows = [(method, each.lds, *each.interval, each.slope) for method, each in checks.items()]
    table = pd.DataFrame(rows, columns=["method", "lds", "low", "high", "slope"])
    return table.assign(ceiling=truth.ceiling, clipped=truth.clipped)


EXPERIMENT = Experiment(
    cells=[{"case": case, "seed": seed, "fraction": 0.1} for seed in range(5) for case in CASES],
    run=compare,
    settings={
        "cases": CASES,
        "window": (START, HORIZON),
        "target": TARGET_STEPS,
        "removals": REMOVALS,
        "twins": TWINS,
        "sgdi": [SWEEPS, clipping.WIDTHS, clipping.REMOVED, clipping.AGREEMENT],
    },
    miniature=[
        {"case": case, "seed": 0, "fraction": 0.25, "tiny": True}
        for case in CASES
        if case.startswith(("Cart", "Pend"))
    ],
)
