import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from attrlib import influence, ppo


def test_replay_equals_plain_retraining(case):
    weights = np.random.default_rng(0).uniform(0, 2, case.rows)
    expected = dict(case.retrain(weights).state_dict())
    torch.testing.assert_close(influence.replay(case.run, weights), expected, rtol=1e-8, atol=1e-10)


def test_replay_loo_equals_plain_retraining(case):
    rows = [case.rows - 1, 0, 41, 3, 41]
    expected = [case.value() - case.value(np.arange(case.rows) != row) for row in rows]
    np.testing.assert_allclose(influence.replay_loo(case.run, case.target, rows), expected, 1e-6, 1e-13)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 100), min_size=1, max_size=4), st.sampled_from([1, 2**19, 2**30]))
def test_effects_do_not_depend_on_order_start_or_batching(named, firsts, memory):
    case = named("adam")
    weights = np.random.default_rng(0).uniform(0, 1, (len(firsts), case.rows))
    weights[np.arange(case.rows) < np.array(firsts)[:, None]] = 1
    expected = [case.value() - case.value(row) for row in weights]
    effects = influence.replay_effect(case.run, case.target, weights, memory=memory)
    np.testing.assert_allclose(effects, expected, 1e-6, 1e-13)


def test_worker_processes_give_the_same_effects(named):
    case = named("sgd")
    weights = np.random.default_rng(0).random((5, case.rows)) > 0.05
    for function, argument in [(influence.replay_effect, weights), (influence.replay_loo, [70, 2, 30])]:
        one, two = (function(case.run, lambda p: case.target(p), argument, jobs=jobs) for jobs in (1, 2))
        np.testing.assert_allclose(two, one, 1e-8)


def test_removing_nothing_is_exactly_zero(named):
    case = named("adam")
    assert influence.replay_effect(case.run, case.target, np.ones((2, case.rows))).tolist() == [0, 0]
    assert influence.replay_loo(case.run, case.target, []).shape == (0,)


def test_a_window_replays_from_its_own_moments(named):
    run = named("adam").run
    for name, weight in influence.replay(run.window(1, 1)).items():
        torch.testing.assert_close(weight.float(), run.state_dict()[name], rtol=1e-4, atol=1e-5)


def test_an_action_and_a_function_of_the_critic_are_targets(named):
    case = named("sgd")
    buffer, without = case.run.buffers[0], np.arange(case.rows) != 5
    full, reduced = (case.outputs(case.retrain(weights), buffer) for weights in (None, without))
    action = influence.Action(buffer.observations[3], buffer.actions[3])
    assert influence.replay_loo(case.run, action, [5])[0] == pytest.approx((full[0] - reduced[0])[3].item())

    def drift(policy):  # its gradient is 0 at the run's end, yet the critic matters
        return ((policy.on(buffer).value - full[2].detach()) ** 2).mean()

    expected = -((reduced[2] - full[2]) ** 2).mean().item()
    assert influence.replay_loo(case.run, drift, [5])[0] == pytest.approx(expected)


def test_a_diverging_replay_names_the_step(named):
    case = named("sgd")
    weights = np.ones((2, case.rows))
    weights[1, 50:] = 1e200
    with pytest.raises(ValueError, match="diverged to NaN at step (8|9|10), in rollout 1"):
        influence.replay_effect(case.run, lambda policy: policy.on(case.target.buffer).value.mean(), weights)


def test_a_target_that_cannot_be_sent_to_a_worker_is_replayed_here(named):
    case, lock = named("sgd"), threading.Lock()

    def guarded(policy):
        with lock:
            return case.target(policy)

    expected = influence.replay_loo(case.run, case.target, [3, 60])
    np.testing.assert_array_equal(influence.replay_loo(case.run, guarded, [3, 60], jobs=2), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run, f: influence.replay_loo(run, f, [100]), "between 0 and 99; 100 is out of range"),
        (lambda run, f: influence.replay_loo(run, f, [-1]), "out of range"),
        (lambda run, f: influence.replay_loo(run, f, np.ones(100, bool)), "flatnonzero"),
        (lambda run, f: influence.replay_effect(run, f, np.ones(100)), r"shape \(K, 100\)"),
        (lambda run, f: influence.replay(run, np.ones(99)), r"shape \(100,\)"),
        (lambda run, f: influence.replay(run, np.full(100, np.nan)), "finite"),
        (lambda run, f: influence.replay(run, device="abacus"), "device 'abacus'"),
        (lambda run, f: influence.tracin(run, f, checkpoints=0), "checkpoints"),
        (lambda run, f: influence.Utility(run), "a list of buffers"),
        (lambda run, f: influence.sgdi(run, run.buffers[0]), "target must be a function"),
        (lambda run, f: influence.sgdi(run, lambda policy: 1.0), "torch tensor"),
        (lambda run, f: influence.sgdi(run, lambda policy: f(policy).detach()), "differentiably"),
        (lambda run, f: influence.sgdi(run, influence.Action(np.zeros(4), 2)), "action out of range"),
        (lambda run, f: influence.sgdi(run, influence.Action(np.zeros(4), 0.5)), "another action space"),
        (lambda run, f: influence.sgdi(run, influence.Action({"x": 1}, 0)), "another observation space"),
    ],
)
def test_bad_input_names_its_cause(named, call, message):
    with pytest.raises(ValueError, match=message):
        call(named("sgd").run, named("sgd").target)


@pytest.mark.parametrize(
    "method", [influence.tracin, influence.sgdi, lambda *a: influence.replay_loo(*a, [0])]
)
def test_a_target_from_another_env_is_refused(named, method):
    target = influence.Utility(ppo.Trainer("Acrobot-v1", ppo.Config(n_steps=8)).collect(), standardize=False)
    with pytest.raises(ValueError, match=r"another observation space.*\[6\].*\[4\]"):
        method(named("sgd").run, target)


def test_a_policy_that_branches_on_its_outputs_is_replayed_one_at_a_time(named):
    case = named("adam")

    class Wary(ppo.ActorCritic):
        def forward(self, observations):
            logits, value = super().forward(observations)
            return (logits / 2 if logits.abs().max() > 1e9 else logits), value

    module = Wary(case.trainer.observation_space, case.trainer.action_space, case.config)
    module.load_state_dict(case.run.state_dict(0))
    run = ppo.Trainer("CartPole-v1", case.config, 0, module).train(2)
    for call in (
        lambda run: influence.replay_loo(run, case.target, [3, 60]),
        lambda run: influence.sgdi(run, case.target, sweeps=2),
    ):
        assert np.linalg.norm(call(run) - call(case.run)) < 1e-3 * np.linalg.norm(call(case.run))


@pytest.mark.parametrize(
    "read",
    [
        lambda value: torch.where(value > -9, value, 0).mean(),
        lambda value: torch.tensor(value.tolist()).mean(),
    ],
)
def test_a_target_may_read_the_critic_in_any_way(named, read):
    case, weights = named("sgd"), np.arange(100) != 5
    buffer = case.run.buffers[-1]
    expected = [case.outputs(case.retrain(w), buffer)[2].mean().item() for w in (None, weights)]
    effect = influence.replay_loo(case.run, lambda policy: read(policy.on(buffer).value), [5])
    assert effect[0] == pytest.approx(expected[0] - expected[1], rel=1e-3)


def test_a_run_that_was_trained_with_weights_replays_itself(named, tmp_path):
    case, weights = named("sgd"), np.random.default_rng(0).integers(3, size=50)
    trainer = ppo.Trainer("CartPole-v1", case.config, seed=0)
    trainer.learn(case.run.buffers[0], case.run.window(0, 1).curriculum, weights).save(tmp_path / "run")
    run, first = ppo.Run.load(tmp_path / "run"), case.run.window(0, 1)
    torch.testing.assert_close(
        influence.replay(run), trainer.state_dict(), check_dtype=False, rtol=0, atol=1e-6
    )
    expected = weights * influence.tracin(first, case.target)
    np.testing.assert_allclose(influence.tracin(run, case.target), expected, 1e-5)
    assert not influence.sgdi(run, case.target)[weights == 0].any()
    with pytest.raises(ValueError, match="does not replay itself"):
        influence.check(replace(run, weights=None), case.target, np.ones(50))
