import numpy as np
import pytest

from attrlib import influence


def test_totals_add_up_the_occurrences(named):
    run = named("sgd").run
    table = run.occurrences.assign(score=np.random.default_rng(0).normal(size=100))
    for by, keys in [("record", ["rollout", "record"]), ("episode", "episode"), ("rollout", "rollout")]:
        np.testing.assert_allclose(
            influence.total(run, table["score"], by)["score"], table.groupby(keys)["score"].sum()
        )
    sums, top = table.groupby("episode")["score"].sum(), influence.top_episodes(run, table["score"], 1)
    assert top.index.tolist() == [sums.idxmax(), sums.idxmin()]
    assert {"env", "timestep", "length", "return"} <= set(top)
    with pytest.raises(ValueError, match=r"shape \(100,\)"):
        influence.total(run, np.ones(50))
    with pytest.raises(ValueError, match="by must be"):
        influence.total(run, table["score"], "env")
