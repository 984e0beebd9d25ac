import copy

import numpy as np
import pytest
import torch

from attrlib import influence, ppo
from attrlib.influence import sweep


def flat_gradient(value, module, **options):
    pieces = torch.autograd.grad(
        value, list(module.parameters()), materialize_grads=True, retain_graph=True, **options
    )
    return torch.cat([piece.flatten() for piece in pieces])


def modules_along(case):
    modules = []
    return modules, case.retrain(visit=lambda module, step: modules.append(copy.deepcopy(module)))


def test_sgdi_equals_finite_differences(case):
    scores = influence.sgdi(case.run, case.target, clip_aware=False)
    directions = [np.random.default_rng(0).normal(size=case.rows), np.eye(case.rows)[np.abs(scores).argmax()]]
    for direction in directions:
        slope = (case.value(1 + 1e-5 * direction) - case.value(1 - 1e-5 * direction)) / 2e-5
        assert scores @ direction == pytest.approx(slope, rel=1e-6)


def test_sgdi_equals_the_explicit_product_of_hessians(named):
    case = named("sgd")
    modules, final = modules_along(case)
    adjoint, expected = flat_gradient(case.utility(final), final), []
    for module, step in list(zip(modules, case.run.curriculum, strict=True))[::-1]:
        losses, rate = case.losses(module, step), step.learning_rate
        expected[:0] = [
            -rate / len(losses) * (flat_gradient(loss, module) @ adjoint).item() for loss in losses
        ]
        slope = flat_gradient(losses.mean(), module, create_graph=True)
        hessian = torch.stack([flat_gradient(entry, module) for entry in slope])
        adjoint = (torch.eye(len(slope)) - rate * hessian).T @ adjoint
    np.testing.assert_allclose(influence.sgdi(case.run, case.target, clip_aware=False), expected, 1e-8, 1e-14)


def test_a_small_memory_budget_holds_few_states_and_changes_nothing(named, monkeypatch):
    case, held, allocate = named("adam"), [], sweep._empty
    expected = influence.sgdi(case.run, case.target, clip_aware=False)
    monkeypatch.setattr(sweep, "_empty", lambda count, like: (held.append(count), allocate(count, like))[1])
    np.testing.assert_array_equal(influence.sgdi(case.run, case.target, clip_aware=False, memory=1), expected)
    assert set(held) == {4}  # of 17


def test_a_float32_sweep_from_the_recorded_checkpoints_agrees(case):
    exact = influence.sgdi(case.run, case.target, clip_aware=False)
    quick = influence.sgdi(case.run, case.target, clip_aware=False, dtype=torch.float32)
    assert np.linalg.norm(quick - exact) < 1e-3 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", ["momentum", "adam-continuous", "image"])
@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("checkpoints", [1, 1000])
def test_tracin_equals_a_loop_over_per_sample_gradients(named, name, local, checkpoints):
    case, expected = named(name), []
    for module, step in zip(modules_along(case)[0], case.run.curriculum, strict=True):
        module = case.module(case.run.state_dict(step.rollout)) if checkpoints == 1 else module
        direction = flat_gradient(
            case.utility(module, case.run.buffers[step.rollout] if local else None), module
        )
        losses = case.losses(module, step)
        expected += [
            -step.learning_rate / len(losses) * (flat_gradient(x, module) @ direction).item() for x in losses
        ]
    options = {"checkpoints": checkpoints, "dtype": torch.float64}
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


def test_overshoot_marks_the_samples_with_no_actor_gradient(named):
    case, silent = named("adam"), []
    for module, step in zip(modules_along(case)[0], case.run.curriculum, strict=True):
        silent += [not flat_gradient(loss, module.actor).any() for loss in case.losses(module, step)]
    assert 0 < sum(silent) < case.rows
    assert (influence.overshoot(case.run) > 0).tolist() == silent


def test_an_infinite_gradient_norm_is_no_limit():
    configs = [ppo.Config(n_steps=16, n_epochs=2, max_grad_norm=limit) for limit in (np.inf, None)]
    runs = [ppo.Trainer("CartPole-v1", config).train(1) for config in configs]
    np.testing.assert_array_equal(*(influence.sgdi(run, influence.Utility(run.buffers[0], standardize=False)) for run in runs))
