"""SGD-influence beside our own updates over the same window, and beside dattri's DVEmb."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from attrlib import influence, metrics
from benchmarks._cases import ACROBOT, CASES, LONG, MINIGRID, RECORDED, WIDE, part_of
from benchmarks.harness import Row, Side
lazy from benchmarks import _dvemb

UPDATES = "our updates"
REMOVALS = 48  # on which accuracy is measured


def against_replay(case, **options):
    run, target = case.window()
    part = part_of(run)
    return {
        "attrlib": Side(lambda: influence.sgdi(run, target, **options), units=case.horizon),
        f"{UPDATES}, float64": Side(lambda: influence.replay(part), units=len(part.buffers)),
    }


def against_training(case):
    """The trainer's tapes are recorded already, and the sweep must record its own."""
    trainer = case.trainer()
    run, target = trainer.train(case.horizon), influence.Utility(trainer.collect())

    def learn():
        trainer.state = run.checkpoints[0]
        for rollout, buffer in enumerate(run.buffers):
            trainer.learn(buffer, run.window(rollout, 1).curriculum)

    return {
        "attrlib": Side(
            lambda: influence.sgdi(run, target, sweeps=1, dtype=torch.float32), units=case.horizon
        ),
        f"{UPDATES}, float32": Side(learn, units=case.horizon),
    }


def against_dvemb(case, form, dimensions):
    """Both are approximations, so each is held against replay-LOO and not against the other."""
    run, target = case.window()
    rows = np.random.default_rng(0).choice(run.offsets[-1], REMOVALS, replace=False)
    truth = cache(lambda: influence.replay_loo(run, target, rows, jobs=1))
    groups = cache(lambda: influence.check(run, target, np.zeros(run.offsets[-1]), twins=0, singles=0))

    def accuracy(scores):
        pair = scores[rows], truth()
        singles = {"Spearman": metrics.spearman(*pair), "relative error": metrics.relative_error(*pair)}
        return singles | {"LDS": groups().of(scores).lds}

    theirs = partial(_dvemb.scores, run, target, form, dimensions)
    return {
        "attrlib": Side(lambda: influence.sgdi(run, target, sweeps=1), accuracy=accuracy),
        "dattri's DVEmb": Side(theirs, partial(_dvemb.trajectory, run), accuracy=accuracy),
    }


def _shortened(case, records):
    config = replace(case.config, n_steps=records)
    return replace(case, words=f"{case.words}, {records} records", config=config, horizon=1)


_row = partial(Row, tolerance=None, repeats=3, warm_up=False)

ROWS = [
    *(
        _row(
            f"sweep-{case.name}",
            f"One SGDI sweep in float64, per rollout: {case}",
            partial(against_replay, case, sweeps=1, dtype=torch.float64),
            target=1 / 4,
            repeats=1 if case in (LONG, WIDE) else 3,
        )
        for case in CASES
    ),
    *(
        _row(
            f"sweep-{case.name}-float32",
            f"One SGDI sweep in float32, per rollout: {case}",
            partial(against_training, case),
            target=1 / 4,
        )
        for case in (ACROBOT, MINIGRID)
    ),
    *(
        _row(
            f"sgdi-{case.name}",
            f"SGDI with its defaults, per rollout: {case}",
            partial(against_replay, case),
            repeats=1,
        )
        for case in (ACROBOT, RECORDED)
    ),
    *(
        _row(
            f"dvemb-{name}",
            f"One SGDI sweep: {case}. DVEmb has {words}",
            partial(against_dvemb, case, form, dimensions),
            target=2,
            repeats=1,
        )
        for name, case, form, dimensions, words in [
            ("small", _shortened(ACROBOT, 128), "kronecker", None, "no projection"),
            ("acrobot", ACROBOT, "kronecker", 768, "a Kronecker projection to 768 dimensions"),
            ("minigrid", _shortened(MINIGRID, 512), "none", 256, "a dense projection to 256 dimensions"),
        ]
    ),
]
