"""The model's form: delay, lags, feedthrough and disturbances, against plants whose answers are known."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

from attrlib import lqr
from attrlib.experiments import lqr_audit
from attrlib.lqr.diagnostics import gain
from attrlib.lqr.diagnostics.forecast import Predictor
from attrlib.lqr.plants import S1, S2, Plant


def first_order(pole, *, delay=0, noise=0.0, D=0.0, hold=10, weather=0.0):
    """A plant with a steady gain of 1, and perhaps a disturbance of the given weight."""
    rng = np.random.default_rng(0)
    u, d = np.repeat(rng.standard_normal((2, 6, 400 // hold)), hold, axis=2)
    x = lfilter([0] * (1 + delay) + [1 - pole], [1, -pole], u + weather * d)
    y = x + D * u + noise * rng.standard_normal(u.shape)
    return lqr.Trajectories(list(y), list(u[:, :-1]), disturbances=list(d[:, :-1]) * bool(weather))


@pytest.mark.parametrize("delay", range(6))
def test_the_delay_is_found_and_the_true_loop_is_stable(delay):
    data, plant = first_order(0.95, delay=delay, noise=1e-3), Plant(np.array([[0.95]]), np.array([[0.05]]))
    audit, plain = (lqr.examine(data, 1, 0.002, **form) for form in ({}, {"lags": 0, "delay": 0}))
    assert audit.fits and audit.model.data.delay == delay
    assert lqr_audit.radius(audit, lqr_audit.delayed(plant, delay)) < 1
    unstable = lqr_audit.radius(plain, lqr_audit.delayed(plant, delay)) > 1
    assert (delay < 3 or unstable) and plain.fits != unstable


def test_a_gain_is_not_vouched_for_if_the_data_leave_the_delay_open():
    rng = np.random.default_rng(0)
    u = np.sin(np.arange(300) * rng.uniform(0.01, 0.03, (6, 1)) + rng.uniform(0, 6, (6, 1)))
    y = lfilter([0, 0, 0, 0, 0.01], [1, -0.99], u) + lfilter(
        [0.002], [1, -0.99], rng.standard_normal(u.shape)
    )
    audit = lqr.examine(lqr.Trajectories(list(y), list(u[:, :-1])), 1, 1e-5)
    assert audit.screening.fits and not audit.fits and "do NOT use its gain" in lqr.findings(audit)["Verdict"]


@pytest.mark.parametrize(("K", "holds"), [(0.8, True), (0.95, False), (1.05, False)])
def test_a_gain_must_hold_a_rival_with_room_to_spare(K, holds):
    """With y' = y / 2 + u[-1], the poles solve z² - z / 2 + K = 0, and reach the unit circle at K = 1."""
    rival = Predictor(np.array([(0, 0), (1, 1)]), np.array([[0.5], [1], [0]]))
    assert gain._stabilises(np.array([[K]]), [(0, 0)], rival) == holds


def test_a_gain_is_not_vouched_for_if_noise_hides_how_fast_a_mode_grows():
    plant, data = lqr_audit.record("slow unstable", 3005)
    gentle, hard = (lqr.examine(data, R=effort / np.vstack(data.inputs).var(axis=0)) for effort in (1, 0.01))
    assert lqr_audit.radius(gentle, plant) < 1 < lqr_audit.radius(hard, plant)
    assert gentle.fits and not hard.fits


def test_the_smallest_model_is_kept_where_it_is_right():
    assert lqr.examine(S2.simulate()).model.data.state_names == ["x1", "x2", "x3", "x4"]


def test_lags_undo_the_bias_of_sensor_noise():
    data = first_order(0.98, noise=0.05)
    chosen, plain = (lqr.examine(data, lags=lags).loop.figures.value.iloc[0] for lags in (None, 0))
    assert chosen == pytest.approx(-1 / np.log(0.98), rel=0.1) and plain < 0.6 * chosen


@pytest.mark.parametrize("hold", [1, 10])
def test_feedthrough_is_recognised(tmp_path, hold):
    audit = lqr.examine(first_order(0.9, noise=0.002, D=2, hold=hold))
    lqr.save_model(audit, tmp_path / "m.json")
    saved = json.loads((tmp_path / "m.json").read_text())
    assert (
        saved["fits"] and saved["states"][0] == "x1 - D u" and saved["D"][0][0] == pytest.approx(2, rel=0.01)
    )
    assert audit.loop.open_poles[0, 0] == pytest.approx(0.9, abs=0.005)


def test_feedback_is_not_taken_for_feedthrough():
    rng, K = np.random.default_rng(0), lqr.design(S1.A, S1.B, 1, 0.1).K
    states, inputs = [rng.standard_normal((8, 2))], []
    for _ in range(200):
        inputs.append(-states[-1] @ K.T + 0.05 * rng.standard_normal((8, 1)))
        states.append(states[-1] @ S1.A.T + inputs[-1] @ S1.B.T + 0.02 * rng.standard_normal((8, 2)))
    assert not lqr.examine(lqr.Trajectories(np.stack(states, axis=1), np.stack(inputs, axis=1))).D.any()


def test_a_disturbance_is_modelled_and_not_commanded():
    audit = lqr.examine(first_order(0.9, weather=3), 1, 1)
    assert audit.fits and audit.model.E.item() == pytest.approx(0.3)
    np.testing.assert_allclose(audit.objective.K, lqr.design(0.9, 0.1, 1, 1).K)
    assert not lqr.examine(lqr.Trajectories(audit.data.states, audit.data.inputs)).fits


def test_effects_with_a_delay_and_a_disturbance_match_a_plain_refit():
    data = first_order(0.9, delay=2, noise=0.01, weather=1)

    def cost(runs):
        rows = np.vstack(
            [data.rows(k)[np.arange(2, 399)[:, None] + [1, 0, -2, 0], [0, 0, 1, 2]] for k in runs]
        )
        a, b, *_ = np.linalg.lstsq(np.column_stack([rows[:, 1:], np.ones(len(rows))]), rows[:, 0])[0]
        return np.trace(lqr.design([[a, 0, b], [0, 0, 0], [0, 1, 0]], [0, 1, 0], [1, 0, 0], 1).P)

    expected = [cost({*range(6)} - {k}) - cost(range(6)) for k in range(6)]
    np.testing.assert_allclose(
        lqr.loo_cost(lqr.fit(data.lagged(0, delay=2)), [1, 0, 0], 1), expected, rtol=1e-6
    )


def test_data_that_have_lags_keep_them():
    assert lqr.examine(S1.simulate().lagged(1)).model.data.state_names == [
        "x1",
        "x2",
        "x1[-1]",
        "x2[-1]",
        "u1[-1]",
    ]
