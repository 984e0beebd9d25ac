from dataclasses import replace

import pytest

from attrlib import metrics, ppo
from attrlib.experiments import recollection
from attrlib.influence.replayer import Replayer

ENV = "MiniGrid-Empty-5x5-v0"
TINY = {"n_steps": 256, "batch_size": 128, "n_epochs": 1, "features_dim": 4, "net_arch": (4,)}


def test_the_differentiable_return_is_the_tabulated_one():
    world, trainer = (
        ppo.GridWorld(ENV),
        ppo.Trainer(ENV, replace(ppo.PAPER_MINIGRID, learning_rate=5.0, **TINY)),
    )
    replayer = Replayer(trainer.train(1))
    value = world.exact_return(replayer.probe(replayer.checkpoint(1).parameters))
    assert float(value) == pytest.approx(world.expected_return(trainer), rel=1e-5)


def test_a_small_cell_has_the_right_signs_and_controls():
    table = recollection.compare(seed=0, start=0, env=ENV, changes=TINY, tiny=True)
    for target in ("return", "utility"):
        assert metrics.relative_error(table[f"sgdi_{target}"], table[f"replay_{target}"]) < 0.01
    chosen = table.query("guide == 'return'").set_index("kind")["replay_return"]
    assert chosen["worst"] < 0 < chosen["best"]
    (control,) = table.query("kind == 'nothing'").itertuples()
    assert control.replay_return == 0 != control.recollect_return
    assert control.flips > 100
