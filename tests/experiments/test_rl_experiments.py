from dataclasses import replace

import numpy as np
import pytest

from attrlib import metrics, ppo, results
from attrlib.experiments import selection


def test_the_stored_validation_meets_the_papers_figures():
    for _, table in results.load("validation").groupby("seed"):
        rank = {name: metrics.spearman(table[name], table["replay"]) for name in table}
        assert min(rank["sgdi"], rank["clip_aware"]) > 0.993
        assert rank["tracin"] > 0.97 > 0.8 > rank["local_tracin"]


def test_the_controls_drop_as_many_as_lif_but_not_the_same(monkeypatch):
    env = selection.MINIGRID
    monkeypatch.setitem(selection.PRESETS, env, replace(ppo.PAPER_MINIGRID, n_steps=128, learning_rate=0.1))
    curves = [selection.learning_curve(env, m, 0, 1, 0.5, rollouts=1) for m in ("lif", "random", "advantage")]
    dropped, returns = np.array([curve.loc[0, ["discarded", "mean_return"]] for curve in curves]).T
    assert dropped == pytest.approx(dropped[0])
    assert dropped[0] > 0
    assert len(set(returns)) == 3
