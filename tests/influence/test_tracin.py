import numpy as np
import pytest
import torch

from attrlib import influence, ppo


@pytest.mark.parametrize("name", ["momentum", "adam-continuous", "image"])
@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("checkpoints", [1, 1000])
def test_tracin_equals_a_loop_over_per_sample_gradients(named, name, local, checkpoints):
    case, expected = named(name), []
    for module, step in zip(case.modules()[0], case.run.curriculum, strict=True):
        module = case.module(case.run.state_dict(step.rollout)) if checkpoints == 1 else module
        direction = case.gradient(
            case.utility(module, case.run.buffers[step.rollout] if local else None), module
        )
        losses = case.losses(module, step)
        expected += [
            -step.learning_rate / len(losses) * (case.gradient(x, module) @ direction).item() for x in losses
        ]
    options = {"checkpoints": checkpoints, "dtype": torch.float64, "paper": True}
    with torch.no_grad():
        scores = (
            influence.local_tracin(case.run, **options)
            if local
            else influence.tracin(case.run, case.target, **options)
        )
    assert np.linalg.norm(scores - expected) < 1e-5 * np.linalg.norm(expected)


def test_with_small_steps_every_estimate_is_in_the_units_of_the_effect(named):
    case, rows = named("idle"), np.arange(0, 100, 7)
    truth = influence.replay_loo(case.run, case.target, rows)
    for method, tolerance in [(influence.tracin, 0.05), (influence.sgdi, 1e-3)]:
        assert np.linalg.norm(method(case.run, case.target)[rows] - truth) < tolerance * np.linalg.norm(truth)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd", "momentum": 0.9, "max_grad_norm": None},
        {"optimizer": "sgd", "max_grad_norm": 0.05},
        {"max_grad_norm": None},
        {},
    ],
    ids=["momentum", "gradient clip", "Adam", "Adam with a gradient clip"],
)
def test_scores_have_the_size_of_the_effects_under_any_optimiser(options):
    trainer = ppo.Trainer("CartPole-v1", ppo.Config(1e-5, n_steps=256, n_epochs=3, net_arch=(16,), **options))
    run, rows = trainer.train(3).window(1, 2), np.arange(0, 1536, 25)
    target = influence.Utility(trainer.collect())
    truth = influence.replay_loo(run, target, rows)
    ours, papers = (influence.tracin(run, target, paper=paper)[rows] for paper in (False, True))
    assert 1 / 2 < truth.std() / ours.std() < 2 and not 1 / 4 < truth.std() / papers.std() < 4
    assert np.corrcoef(ours, truth)[0, 1] > 0.5


def test_under_plain_sgd_it_is_the_papers(named):
    run, target = named("sgd").run, named("sgd").target
    np.testing.assert_array_equal(influence.tracin(run, target), influence.tracin(run, target, paper=True))
