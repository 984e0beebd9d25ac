"""Each fault is named, with its column, its time and its cause, and stays out of the gain."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from attrlib import lqr
from attrlib.experiments import lqr_audit
from attrlib.lqr.diagnostics import signals
from attrlib.lqr.plants import two_link_arm


def heater(seed=0, runs=6):
    """Two noisy thermometers, one behind the other, sampled much faster than they settle."""
    rng = np.random.default_rng(seed)
    power = np.repeat(rng.uniform(0, 100, (runs, 8)), 25, axis=1)
    near = lfilter([0, 0.008], [1, -0.98], power)
    rows = np.dstack([near, lfilter([0, 0.015], [1, -0.98], near)]) + rng.normal(20, 0.1, (runs, 200, 2))
    return lqr.Trajectories(
        list(rows), list(power[:, :-1]), state_names=["T1", "T2"], input_names=["Q"], dt=2
    )


def spoiled(data, change):
    x, u = data.states[3].copy(), data.inputs[3].copy()
    change(x, u)
    return replace(
        data, states=[*data.states[:3], x, *data.states[4:]], inputs=[*data.inputs[:3], u, *data.inputs[4:]]
    )


@pytest.fixture(scope="module")
def without():
    return lqr.examine(heater().without(3))


@pytest.mark.parametrize(
    ("change", "column", "start", "cause"),
    [
        (lambda x, u: np.add(x, 273.15, x), "T1 and T2", 0, "kelvin"),
        (lambda x, u: np.multiply(x[:, 1], 1000, x[:, 1]), "T2", 0, "about 1000 times"),
        (lambda x, u: np.add(x[:, 0], 15, x[:, 0]), "T1", 0, "too high (an offset)"),
        (lambda x, u: np.add(x[80:, 0], 8, x[80:, 0]), "T1", 160, "a lasting jump"),
        (lambda x, u: x[60:, 1].fill(x[60, 1]), "T2", 120, "stuck at"),
        (lambda x, u: x[:, 0].fill(0), "T1", 0, "stuck at 0"),
        (lambda x, u: np.minimum(x[:, 0], np.median(x[:, 0]), out=x[:, 0]), "T1", None, "saturated"),
        (lambda x, u: x[50:90, 0].fill(-127), "T1", 100, "sentinel"),
        (lambda x, u: np.copyto(x, x[:, ::-1].copy()), "T1 and T2", 0, "swapped"),
        (lambda x, u: np.negative(u, u), "Q", 0, "wrong sign"),
        (lambda x, u: np.divide(u, 100, u), "Q", 0, "about 0.01 times"),
        (lambda x, u: np.multiply(u, 100, u), "Q", 0, "far too large"),
        (lambda x, u: u.fill(0), "Q", 0, "not logged"),
        (lambda x, u: np.copyto(u[10:], u[:-10].copy()), "Q", 0, "10 steps late"),
    ],
)
def test_a_broken_run(without, change, column, start, cause):
    audit = lqr.examine(spoiled(heater(), change))
    (fault,) = audit.faults.itertuples()
    assert (fault.run, fault.column, fault.left_out) == (3, column, "run") and cause in fault.cause
    assert start in (None, fault.start) and audit.fits
    np.testing.assert_allclose(audit.objective.K, without.objective.K)
    assert "repeat run 3" not in audit.experiments.experiment.tolist() and not audit.table.critical[3]


@pytest.mark.parametrize("row", [0, 40, 199])
def test_a_sentinel_in_every_run_costs_only_those_samples(row):
    data = heater()
    for x in data.states:
        x[row, 0] = -127
    audit = lqr.examine(data)
    assert audit.faults.start.tolist() == [2 * row] * 6 and audit.table.used.all() and audit.fits


def test_what_leaving_out_did_to_the_gain():
    data = spoiled(heater(), lambda x, u: x[60:, 1].fill(x[60, 1]))
    audit = lqr.examine(data, 1, 1, lags=0, delay=0)
    plain, scale = lqr.fit(data), np.vstack(data.without(3).states).std(axis=0)
    change = (lqr.design(plain.A, plain.B, 1, 1).K - audit.objective.K) * scale
    assert audit.gain_shift == pytest.approx(
        np.linalg.norm(change) / np.linalg.norm(audit.objective.K * scale), rel=0.02
    )


def test_the_verdict_describes_a_model_that_keeps_a_broken_run():
    audit = lqr.examine(spoiled(heater(), lambda x, u: np.negative(u, u)), keep=[3])
    assert audit.table.suspect[3] and audit.table.used.all() and not audit.fits


@pytest.mark.parametrize(
    "fault", ["Fahrenheit", "frozen", "saturated", "sentinel", "swapped", "input sign", "input in per cent"]
)
def test_faults_are_found_where_no_linear_model_fits(fault):
    audit = lqr.examine(lqr_audit.spoil(two_link_arm(1, 12, 150), 3, fault, np.random.default_rng(1)))
    assert set(audit.faults.run) == {3} and not audit.fits


@pytest.mark.parametrize("pole", [0.2, 0.9, 0.99])
@pytest.mark.parametrize("odd", ["large", "step", "pulse", "idle"])
def test_an_unusual_but_sound_run_is_left_alone(pole, odd):
    rng, time = np.random.default_rng(0), np.arange(200)
    u = np.repeat(rng.standard_normal((6, 20)), 10, axis=1)
    u[2] = {"large": 8 * u[2], "step": time > 20, "pulse": 9.0 * (time == 50), "idle": 0}[odd]
    y = lfilter([0, 1 - pole], [1, -pole], u) + rng.normal(0, 0.01, u.shape)
    assert lqr.examine(lqr.Trajectories(list(y), list(u[:, :-1]))).faults.empty


def test_a_model_that_is_too_small_accuses_nobody():
    data = heater(runs=10)
    audit = lqr.examine(lqr.Trajectories([x[:, 1] for x in data.states], data.inputs), lags=0, delay=0)
    assert audit.faults.empty


def test_a_forecast_follows_a_sound_run_and_not_a_frozen_one():
    audit = lqr.examine(spoiled(heater(), lambda x, u: x[:, 0].fill(20)))
    sound, frozen = (np.nanmax(abs(audit.forecast(k) - audit.data.states[k])) for k in (0, 3))
    assert sound < 1 < 5 < frozen


def test_a_clock_that_is_shifted_by_less_than_the_drift_shows():
    rng = np.random.default_rng(0)
    u = np.sin(np.arange(600) / rng.uniform(5, 9, (8, 1)))
    y = lfilter([0, 0.02], [1, -0.99], u + rng.normal(0, 0.3, (8, 1)) + rng.normal(0, 0.5, u.shape))
    assert lqr.examine(lqr.Trajectories(list(y), list(u[:, :-1]))).faults.empty
    u[3, 4:] = u[3, :-4].copy()
    audit = lqr.examine(lqr.Trajectories(list(y), list(u[:, :-1])))
    (fault,) = audit.faults.itertuples()
    assert fault.run == 3 and "late" in fault.cause
    assert audit.table.residual[3] < 1.5 and audit.table.drift[3] < 2.5


@pytest.mark.parametrize(("leap", "faulty"), [(0, []), (9, [3])])
def test_a_hold_in_mid_range_is_a_fault_only_if_it_ends_in_a_leap(leap, faulty):
    rng = np.random.default_rng(0)
    steps = rng.choice([-3.0, 0, 1, 2, 3], (6, 200))
    steps[3, 79:121] = [1, *[0] * 40, 1 + leap]
    faults, _ = signals.inspect(lqr.Trajectories(list(steps.cumsum(axis=1)), list(rng.random((6, 199)))))
    assert [fault.run for fault in faults] == faulty


def test_a_fault_cannot_hide_by_swaying_the_choice_to_a_model_that_forecasts_badly():
    states, inputs = (data := lqr_audit.record("slow unstable", 2003, delay=2)[1]).states, list(data.inputs)
    inputs[3] = inputs[3] * [1, 2]
    audit = lqr.examine(lqr.Trajectories(states, inputs))
    assert audit.fits and audit.faults.run.tolist() == [3]
