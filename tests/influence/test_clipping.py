import sys
from dataclasses import replace

import numpy as np
import pytest

from attrlib import influence, ppo
from attrlib.influence.replayer import SweepOverflow


@pytest.mark.parametrize("name", ["idle", "soft"])
def test_with_no_jump_the_default_is_the_pointwise_derivative(named, name):
    run, target = named(name).run, named(name).target
    np.testing.assert_array_equal(influence.sgdi(run, target), influence.sgdi(run, target, clip_aware=False))


def test_a_vanishing_width_gives_the_pointwise_derivative(named):
    run, target = named("adam").run, named("adam").target
    pointwise = influence.sgdi(run, target, clip_aware=False)
    errors = [
        np.linalg.norm(influence.sgdi(run, target, sweeps=1, width=w) - pointwise) for w in (1e-7, 0.01)
    ]
    assert errors[0] < 1e-3 * np.linalg.norm(pointwise) < errors[1]


def test_averaged_sweeps_are_the_mean_derivative_over_random_removals(named):
    case = named("adam")
    scores = influence.sgdi(case.run, case.target, sweeps=3, width=1e-7, seed=5)
    kept = (np.random.default_rng([3, 5]).random((3, 50)) >= 0.1)[:, case.run.record_of]
    direction = 1e-6 * np.random.default_rng(0).normal(size=case.rows)
    slopes = [(case.value(w + direction) - case.value(w - direction)) / 2 for w in kept]
    assert scores @ direction == pytest.approx(np.mean(slopes), rel=2e-3)


def test_a_clipped_occurrence_that_trained_no_critic_scores_nothing():
    config = ppo.Config(n_steps=64, n_epochs=6, learning_rate=0.01, vf_coef=0.0)
    trainer = ppo.Trainer("CartPole-v1", config)
    run, target = trainer.train(1), influence.Utility(trainer.collect())
    scores, silent = abs(influence.sgdi(run, target, sweeps=1, width=0.04)), influence.overshoot(run) > 1e-5
    assert silent.any()
    assert scores[silent].max() < 1e-5 * scores.max()


def test_clip_aware_scores_predict_groups_where_the_derivative_does_not():
    trainer = ppo.Trainer("Acrobot-v1", replace(ppo.PAPER_ACROBOT, n_steps=1024, learning_rate=0.02))
    trainer.train(3)
    run, target = trainer.train(2), influence.Utility(trainer.collect())
    aware = influence.check(run, target, influence.sgdi(run, target), twins=0, singles=0)
    assert aware.clipped > 0.005
    assert aware.lds > 0.75
    assert aware.lds > aware.of(influence.sgdi(run, target, clip_aware=False)).lds + 0.15


def test_the_clip_is_widened_until_the_sweeps_agree(named, monkeypatch):
    case, widths = named("adam"), []

    def unstable(replayer, target, memory, weights, surrogate):
        widths.append(surrogate.width)
        if surrogate.width == 0.01:
            raise SweepOverflow
        noise = np.random.default_rng(0).normal(size=weights.shape)
        return 1 + noise * (1e6 if surrogate.width == 0.02 else 0)

    monkeypatch.setattr(sys.modules["attrlib.influence.sgdi"], "sweep", unstable)
    assert (influence.sgdi(case.run, case.target) == 1).all()
    assert widths == [0.01, 0.02, 0.04]
    with pytest.raises(SweepOverflow):
        influence.sgdi(case.run, case.target, width=0.01)


@pytest.mark.parametrize("options", [{"sweeps": 0}, {"width": 0}, {"memory": -1}])
def test_bad_options_are_named(named, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        influence.sgdi(named("adam").run, named("adam").target, **options)


def test_overshoot_marks_the_samples_with_no_actor_gradient(named):
    case, silent = named("adam"), []
    for module, step in zip(case.modules()[0], case.run.curriculum, strict=True):
        silent += [not case.gradient(loss, module.actor).any() for loss in case.losses(module, step)]
    assert 0 < sum(silent) < case.rows
    assert (influence.overshoot(case.run) > 0).tolist() == silent


@pytest.mark.parametrize("seed", range(3))
def test_a_runaway_sweep_does_not_swamp_the_mean(named, seed):
    """On this run one sweep can be 200 times the size of the others."""
    case = named("adam")
    groups = np.random.default_rng(0).random((30, 50))[:, case.run.record_of] < 0.1
    truth = [case.value(np.ones(case.rows)) - case.value(1.0 - group) for group in groups]
    predicted = groups @ influence.sgdi(case.run, case.target, seed=seed)
    assert np.corrcoef(predicted, truth)[0, 1] > 0.3
    assert np.linalg.norm(predicted) < 2 * np.linalg.norm(truth)
