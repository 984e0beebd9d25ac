"""Every window of the paper's LIF on MiniGrid, replayed with the refresh and without it."""

import numpy as np
import pandas as pd

from attrlib import filtering, influence, ppo
from attrlib.experiments.experiment import Experiment
from attrlib.experiments.selection import MINIGRID, PAPER_DISCARD, PRESETS, new_trainer

HORIZON, WINDOWS = 5, 8


def run(seed: int, rate: float = 1.0, tiny: bool = False) -> pd.DataFrame:
    """A row for each window and each `way` through it, with its last return and its gain in utility.

    `at_start` is the probability of each action at the start of the room, before and after each rollout.
    """
    trainer, room, rows = new_trainer(MINIGRID, seed, rate, tiny=tiny), ppo.GridWorld(MINIGRID), []
    windows, horizon = (1, 2) if tiny else (WINDOWS, HORIZON)
    for begins in range(0, windows * horizon, horizon):
        ahead = trainer.train(horizon)
        target = influence.Utility(ahead.buffers[-1], standardize=False)
        scores = filtering.pointwise_sgdi(ahead, target)
        kept = filtering.keep(scores, PAPER_DISCARD[MINIGRID])
        ways = {
            "lookahead": [ahead.state_dict(i + 1) for i in range(horizon)],
            "no refresh": filtering.retrain(trainer, ahead, kept, lambda trainer, buffer: buffer),
            "refresh": filtering.retrain(trainer, ahead, kept),  # last, since training goes on from here
        }
        probes = [
            influence.Probe(trainer.policy, trainer.policy.flatten(policies[-1]), ahead.buffers[0])
            for policies in ways.values()
        ]
        for (way, policies), probe in zip(ways.items(), probes, strict=True):
            at_start = [room.probabilities(trainer, x)[room.start] for x in [ahead.state_dict(0), *policies]]
            row = {"begins": begins, "way": way, "return": room.expected_return(trainer, policies[-1])}
            row |= {"predicted": -scores[~kept].sum(), "gain": float(target(probe) - target(probes[0]))}
            rows.append(row | {"at_start": np.round(np.array(at_start, float), 5)})
    return pd.DataFrame(rows)


EXPERIMENT = Experiment(
    run,
    cells=[{"seed": 0}, {"seed": 1}],
    settings={"preset": PRESETS[MINIGRID], "horizon": HORIZON, "windows": WINDOWS},
    miniature=[{"seed": 0, "rate": 20, "tiny": True}],
)
