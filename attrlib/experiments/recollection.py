"""Does replay predict recollection, and does the utility predict the return? On MiniGrid, early and late."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from attrlib import influence, ppo
from attrlib.experiments.experiment import Experiment
from attrlib.influence.recollection import Recollector
from attrlib.influence.targets import Target

ENV = "MiniGrid-Empty-8x8-v0"
# The paper's agent is dear to recollect, and stays nearly blind to the state throughout. A small one, whose
# pixels fill their range, does learn to look. At four times the learning rate it learns more, and is clipped.
SMALL_ENV = "MiniGrid-Empty-6x6-v0"
SMALL = {"n_steps": 512, "n_epochs": 4, "image_scale": None}
FAST = SMALL | {"learning_rate": 0.02}
TINY = FAST | {"n_steps": 64, "n_epochs": 2, "features_dim": 8, "net_arch": (8,)}
HORIZON = 2  # the shortest window in which anything is collected again, and so the kindest to replay
SINGLES, GROUPS, FUTURES, SHARE, BUFFERS = 20, 18, 4, 0.1, 16


def removals(
    run: ppo.Run, scores: dict[str, np.ndarray], seed: int, tiny: bool
) -> Iterator[tuple[dict, np.ndarray]]:
    """A label and the weights for each removal. All are from the first rollout."""
    random, records = np.random.default_rng(seed), len(run.buffers[0])
    rows, size = np.arange(run.offsets[-1]), round(SHARE * records)
    for row in random.choice(run.offsets[run.first_steps[1]], 2 if tiny else SINGLES, replace=False):
        yield {"kind": "single"}, rows != row
    for _ in range(1 if tiny else GROUPS):
        yield {"kind": "group"}, ~np.isin(run.record_of, random.permutation(records)[:size])
    for guide, each in scores.items():
        order = np.bincount(run.record_of, each)[:records].argsort()
        yield {"kind": "worst", "guide": guide}, ~np.isin(run.record_of, order[:size])
        yield {"kind": "best", "guide": guide}, ~np.isin(run.record_of, order[-size:])
    for future in range(1, 1 + (1 if tiny else FUTURES)):
        yield {"kind": "nothing", "future": future}, rows >= 0


def compare(
    seed: int, start: int, env: str = ENV, changes: dict | None = None, tiny: bool = False
) -> pd.DataFrame:
    """A row a removal, with its effect on the utility and on the return by SGDI, replay and recollection.

    The agent is the paper's, with `changes` to its settings, and the window begins at rollout `start`.
    Target buffers with no reward are left out. `utility` is that of the first one, `utilities` lists them
    all, and `raw_utilities` does so with the advantages not standardised. `flips` counts the actions of the
    later buffers that changed. Rows of the kind "nothing" only change the random numbers.
    """
    world, trainer = ppo.GridWorld(env), ppo.Trainer(env, replace(ppo.PAPER_MINIGRID, **changes or {}), seed)
    run = trainer.train(start + HORIZON).window(start, HORIZON)
    collected = [trainer.collect() for _ in range(BUFFERS)]
    buffers = [buffer for buffer in collected if buffer.informative][: 2 if tiny else None]
    utilities = [
        influence.Utility(buffer, standardize) for standardize in (True, False) for buffer in buffers
    ]
    targets: dict[str, Target] = {
        "one buffer": utilities[0],
        "all buffers": influence.Utility(buffers),
        "return": world.exact_return,
    }
    scores = {name: influence.sgdi(run, target, sweeps=1) for name, target in targets.items()}
    recollector = Recollector(trainer, run)
    replayer, baseline = recollector.replayer, recollector()

    def values(state: ppo.State, measured: list[influence.Utility]) -> np.ndarray:
        probe = replayer.probe(state.parameters)
        aims: list[Target] = [targets["return"], *measured]
        return np.array([float(each(probe)) for each in aims])

    def ends(new: ppo.Run) -> dict[str, np.ndarray]:
        # Replay and recollection part ways only after the first rollout, so they share that work.
        replayed = replayer.advance(new.checkpoints[1], replayer.ones(), run.first_steps[1])
        return {
            "replay": values(replayed, utilities),
            "recollect": values(new.checkpoints[-1], utilities[:1]),
        }

    before, table = ends(baseline), []
    for label, weights in removals(run, scores, seed, tiny):
        new = recollector(weights, future=label.get("future", 0))
        row = {"kind": label["kind"], "guide": label.get("guide", "chance")}
        row["flips"] = sum(
            (a.actions != b.actions).sum() for a, b in zip(new.buffers, baseline.buffers, strict=True)
        )
        row["sgdi_utility"], row["sgdi_return"] = (
            scores[k][~weights].sum() for k in ("one buffer", "return")
        )
        for way, after in ends(new).items():
            gain, *others = (float(f"{effect:.5g}") for effect in before[way] - after)
            row |= {f"{way}_return": gain, f"{way}_utility": others[0]}
            if way == "replay":
                row |= {"utilities": others[: len(buffers)], "raw_utilities": others[len(buffers) :]}
        table.append(row)
    return pd.DataFrame(table).assign(
        final_return=world.expected_return(trainer),
        state_dependence=np.ptp(world.probabilities(trainer), axis=0).max(),
        clipped=(influence.overshoot(run) > 0).mean(),
    )


EXPERIMENT = Experiment(
    cells=[
        *({"seed": 1, "start": start} for start in (3, 30)),
        *(
            {"seed": seed, "start": start, "env": SMALL_ENV, "changes": changes}
            for changes, late in [(SMALL, 80), (FAST, 40)]
            for seed in (1, 2, 3)
            for start in (3, late)
        ),
    ],
    run=compare,
    settings={
        "env": ENV,
        "config": ppo.PAPER_MINIGRID,
        "horizon": HORIZON,
        "singles": SINGLES,
        "groups": GROUPS,
        "futures": FUTURES,
        "share": SHARE,
        "buffers": BUFFERS,
    },
    miniature=[{"seed": 0, "start": 0, "env": SMALL_ENV, "changes": TINY, "tiny": True}],
)
