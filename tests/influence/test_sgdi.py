import numpy as np
import pytest
import torch

from attrlib import influence, ppo
from attrlib.influence import checkpointing


def test_sgdi_equals_finite_differences(case):
    scores = influence.sgdi(case.run, case.target, clip_aware=False)
    directions = [np.random.default_rng(0).normal(size=case.rows), np.eye(case.rows)[np.abs(scores).argmax()]]
    for direction in directions:
        slope = (case.value(1 + 1e-5 * direction) - case.value(1 - 1e-5 * direction)) / 2e-5
        assert scores @ direction == pytest.approx(slope, rel=1e-6)


def test_sgdi_equals_the_explicit_product_of_hessians(named):
    case = named("sgd")
    modules, final = case.modules()
    adjoint, expected = case.gradient(case.utility(final), final), []
    for module, step in list(zip(modules, case.run.curriculum, strict=True))[::-1]:
        losses, rate = case.losses(module, step), step.learning_rate
        expected[:0] = [
            -rate / len(losses) * (case.gradient(loss, module) @ adjoint).item() for loss in losses
        ]
        slope = case.gradient(losses.mean(), module, create_graph=True)
        hessian = torch.stack([case.gradient(entry, module) for entry in slope])
        adjoint = (torch.eye(len(slope)) - rate * hessian).T @ adjoint
    np.testing.assert_allclose(influence.sgdi(case.run, case.target, clip_aware=False), expected, 1e-8, 1e-14)


def test_a_small_memory_budget_holds_few_states_and_changes_nothing(named, monkeypatch):
    case, held, allocate = named("adam"), [], checkpointing._empty
    expected = influence.sgdi(case.run, case.target, clip_aware=False)
    monkeypatch.setattr(
        checkpointing, "_empty", lambda count, like: (held.append(count), allocate(count, like))[1]
    )
    np.testing.assert_array_equal(influence.sgdi(case.run, case.target, clip_aware=False, memory=1), expected)
    assert set(held) == {4}  # of 17


def test_a_float32_sweep_from_the_recorded_checkpoints_agrees(case):
    exact = influence.sgdi(case.run, case.target, clip_aware=False)
    quick = influence.sgdi(case.run, case.target, clip_aware=False, dtype=torch.float32)
    assert np.linalg.norm(quick - exact) < 1e-3 * np.linalg.norm(exact)


def test_an_infinite_gradient_norm_is_no_limit():
    configs = [ppo.Config(n_steps=16, n_epochs=2, max_grad_norm=limit) for limit in (np.inf, None)]
    runs = [ppo.Trainer("CartPole-v1", config).train(1) for config in configs]
    np.testing.assert_array_equal(
        *(influence.sgdi(run, influence.Utility(run.buffers[0], standardize=False)) for run in runs)
    )
