"""Inside single windows of the paper's LIF on MiniGrid: where do predicted, replayed and real gains part?"""

import numpy as np
import pandas as pd

from attrlib import filtering, influence, ppo
from attrlib.experiments.experiment import Experiment
from attrlib.experiments.selection import MINIGRID, PAPER_DISCARD, PRESETS, new_trainer
from attrlib.influence.targets import Probe, Target

HORIZON, WINDOWS = 5, 3
DISCARDS = (0.01, 0.03, 0.1, 0.3, 1.0)


def run(seed: int, rate: float = 1.0, tiny: bool = False) -> pd.DataFrame:
    """A row for each window, scorer and discard ratio. Between windows, training goes on as the paper's."""
    trainer, room, rows = new_trainer(MINIGRID, seed, rate, tiny=tiny), ppo.GridWorld(MINIGRID), []
    windows, horizon, discards = (1, 2, [0.3]) if tiny else (WINDOWS, HORIZON, DISCARDS)
    for window in range(windows):
        lookahead = trainer.train(horizon)
        last, pooled = (
            influence.Utility(lookahead.buffers[-1], standardize=False),
            filtering.hindsight(trainer, lookahead.buffers),
        )
        papers = filtering.pointwise_sgdi(lookahead, last)
        scorers: dict[str, tuple[Target, np.ndarray]] = {
            "paper": (last, papers),
            "tracin": (last, influence.tracin(lookahead, last)),
            "tracin_hindsight": (pooled, influence.tracin(lookahead, pooled)),
        }
        about = {"window": window, "clipped": float((influence.overshoot(lookahead) > 0).mean())}
        for scorer, (target, scores) in scorers.items():
            gains = [_gains(trainer, room, lookahead, target, scores, discard) for discard in discards]
            rows += [about | {"scorer": scorer} | row for row in gains]
        filtering.retrain(trainer, lookahead, filtering.keep(papers, PAPER_DISCARD[MINIGRID]))
    return pd.DataFrame(rows)


def _gains(
    trainer: ppo.Trainer,
    room: ppo.GridWorld,
    run: ppo.Run,
    target: Target,
    scores: np.ndarray,
    discard: float,
) -> dict[str, float]:
    def value() -> float:
        return float(target(Probe(trainer.policy, trainer.state.parameters, run.buffers[0])))

    lookahead, judge = run.checkpoints[-1], filtering.refresh(trainer, run.buffers[-1])
    kept, utility, before = filtering.keep(scores, discard), value(), room.expected_return(trainer)
    filtering.retrain(trainer, run, kept)
    row = {"discard": discard, "before": before}
    row |= {"predicted": -scores[~kept].sum(), "replayed": value() - utility}
    row["real"] = room.expected_return(trainer) - before
    row["share"] = filtering.trust(trainer, lookahead, judge)
    row["real_trusted"] = room.expected_return(trainer) - before
    trainer.state = lookahead
    return row


EXPERIMENT = Experiment(
    cells=[{"seed": seed} for seed in (100, 101, 102)],
    run=run,
    settings={"preset": PRESETS[MINIGRID], "horizon": HORIZON, "windows": WINDOWS, "discards": DISCARDS},
    miniature=[{"seed": 0, "rate": 20, "tiny": True}],
)
