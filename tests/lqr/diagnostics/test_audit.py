import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from attrlib import lqr
from attrlib.experiments import lqr_faults
from attrlib.lqr.costs import Objective
from attrlib.lqr.diagnostics import planning
from attrlib.lqr.plants import FAULTS, S1, S2, Plant, corrupt, random_plant, two_link_arm


def suspects(data):
    return np.flatnonzero(lqr.audit(data).suspect).tolist()


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_of_three_deviations_are_found(fault):
    trials = pd.DataFrame([lqr_faults.trial(fault, 3, seed) for seed in range(3)]).mean()
    assert trials.auroc >= 0.95 and trials.false_alarms < 0.02 and trials.found >= 0.7


@pytest.mark.parametrize(
    ("plant", "runs", "noise"), [(S1, 5, 0.05), (S2, 50, 0), (S2, 50, 0.1), (random_plant(14, 4), 200, 0.05)]
)
def test_clean_data_are_left_alone(plant, runs, noise):
    table = lqr.audit(plant.simulate(runs, noise=noise))
    assert table.attrs["fits"] and not table.suspect.any()


def test_idle_runs_do_not_make_the_rest_look_faulty_and_a_frozen_one_is_caught():
    data = S2.simulate()
    for x, u in zip(data.states[:30], data.inputs, strict=False):
        x[:], u[:] = 0, 0
    data.states[40][:] = 1
    assert suspects(data) == [40]


def test_many_alike_faults_cannot_hide_each_other():
    assert suspects(corrupt(S2.simulate(), list(range(15)), "sign flip", 1)) == list(range(15))


@pytest.mark.parametrize("sentinel", [-99, 9999, 2**32 - 1])
def test_a_sentinel_is_named_and_only_it_is_left_out(sentinel):
    data = S2.simulate()
    data.states[3][5, 1] = data.inputs[7][9, 0] = sentinel
    audit = lqr.examine(data)
    assert audit.faults[["run", "column", "start", "left_out"]].to_numpy().tolist() == [
        [3, "x2", 6, "samples"],
        [7, "u1", 10, "samples"],
    ]
    assert data.states[3][5, 1] == sentinel  # the caller's arrays are untouched
    data.states[3][5, 1] = data.inputs[7][9, 0] = np.nan
    np.testing.assert_allclose(audit.model.A, lqr.fit(data).A)


def test_the_arm_fits_near_one_pose_and_its_faults_are_found():
    assert suspects(corrupt(two_link_arm(0.1), [0, 1, 2], "input gain", 0.3)) == [0, 1, 2]


@pytest.mark.parametrize("reach", [1, 2, 3])
def test_the_arm_does_not_fit_across_its_workspace_and_nobody_is_accused(reach):
    audit = lqr.examine(corrupt(two_link_arm(reach), [0, 1, 2], "input gain", 0.3))
    assert not audit.table.suspect.any()
    assert lqr.summary(audit).startswith("Verdict: One linear model does NOT fit")


def test_noise_that_swamps_the_forecasts_fails_the_verdict_and_accuses_nobody():
    table = lqr.audit(S2.simulate(noise=1))
    assert not table.attrs["fits"] and not table.suspect.any()


@pytest.mark.parametrize("steps", [1, 2])
def test_very_short_runs(steps):
    table = lqr.audit(S1.simulate(200, steps))
    assert table.attrs["fits"] and not table.suspect.any()


@pytest.mark.parametrize("runs", [2, 3, 4, 5])
def test_a_linear_plant_with_few_runs_is_not_called_nonlinear(runs):
    for seed in range(4):
        verdict = lqr.summary(lqr.examine(S2.simulate(runs=runs, seed=seed)))
        assert verdict.startswith(("Verdict: One linear model fits", "Verdict: There are too few data"))


def test_a_run_that_alone_excites_an_input_is_critical_and_not_suspect():
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((12, 30, 2))
    inputs[1:, :, 1] = 0
    audit = lqr.examine(S2.respond(rng.standard_normal((12, 4)), inputs))
    row = audit.table.iloc[0]
    assert row.critical and np.isnan(row.cost_effect) and row.note == "unidentifiable without it"
    assert not audit.table.suspect.any() and audit.table.critical.sum() == 1
    assert all(re.match("switch u2|repeat run 0", name) for name in audit.experiments.experiment[:3])


def test_the_table_holds_the_exact_effects(oracle):
    data, trusted, Q, R = S1.simulate(8), S1.simulate(seed=1), np.diag([2.0, 1]), np.eye(1)
    table = lqr.audit(data, Q, R, reference=trusted)
    for column, cost in (
        ("cost", {}),
        ("noise", {"noise": True}),
        ("reference", {"reference": lqr.fit(trusted)}),
    ):
        assert oracle.gap(table[f"{column}_effect"], oracle.loo_cost(data, Q, R, **cost)) < 1e-8
    Z, own = oracle.rows(data)[0], oracle.rows(data.without(range(1, 8)))[0]
    assert table.leverage[0] == pytest.approx(np.linalg.norm(own @ np.linalg.solve(Z.T @ Z, own.T), 2))


def test_default_results_do_not_depend_on_units():
    data = corrupt(S2.simulate(), [4], "delay", 1)
    other = replace(
        data, states=[x * [1e3, 1, 1e-3, 5] + 300 for x in data.states], inputs=[50 * u for u in data.inputs]
    )
    pd.testing.assert_frame_equal(lqr.audit(other), lqr.audit(data), rtol=1e-5)


def test_a_gain_that_destabilises_the_reference_is_reported():
    audit = lqr.examine(Plant(S1.A, -S1.B).simulate(8), 1, 0.1, reference=S1.simulate())
    assert (
        "DESTABILISES" in lqr.findings(audit)["Critical data"] and audit.table.reference_effect.isna().all()
    )


def test_an_input_with_no_visible_effect_is_in_the_verdict():
    audit = lqr.examine(Plant(S2.A, S2.B * [1, 0]).simulate())
    assert "effect of u2 cannot be told from zero" in lqr.findings(audit)["Verdict"]


def test_coverage_names_the_inputs_that_move_together():
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((30, 30, 1)) + 0.1 * rng.standard_normal((30, 30, 2))
    weakest = lqr.coverage(lqr.fit(S2.respond(rng.standard_normal((30, 4)), inputs))).iloc[0]
    assert weakest.name == pytest.approx(0.1, rel=0.15) and abs(weakest.u1 - weakest.u2) > 1.4


def test_expected_excess_cost_and_its_fall_match_simulation():
    rng, best = np.random.default_rng(0), np.trace(lqr.design(S1.A, S1.B, 1, 0.1).P)
    starts, inputs = rng.standard_normal((7, 2)), rng.standard_normal((7, 25, 1))
    inputs[6] *= 3
    campaigns = [S1.respond(starts, inputs, noise=0.01, seed=seed) for seed in range(300)]
    after, before = (
        np.mean([lqr.cost(lqr.fit(data.without(dropped)), 1, 0.1, reference=S1) - best for data in campaigns])
        for dropped in ([], [6])
    )
    first = campaigns[0].without(6)
    assert lqr.examine(first, 1, 0.1).excess * best == pytest.approx(before, rel=0.3)
    assert lqr.expected_fall(lqr.fit(first), 1, 0.1, starts[6:], inputs[6:])[0] == pytest.approx(
        before - after, rel=0.3
    )


def test_real_logs(real_logs):
    for states in ("T1,T2", "T1"):
        heater = lqr.read_logs(real_logs / "tclab", states, "Q1")
        audit = lqr.examine(heater, lags=0)
        assert len(heater) == 13 and audit.fits and audit.faults.empty
    assert suspects(corrupt(heater, [8], "input gain", -0.99)) == [8]
    for name in ("sysid", "energy_shaping"):
        swings = lqr.read_logs(
            real_logs / "pendulum" / f"{name}.csv", "position,velocity", "torque", segment="auto"
        )
        assert not lqr.audit(swings).attrs["fits"]


def test_the_expected_excess_does_not_depend_on_units():
    data = S2.simulate(seed=3)
    scaled = replace(data, states=[x * [1e6, 1e-5, 1, 1e3] for x in data.states])
    assert lqr.examine(scaled).excess == pytest.approx(lqr.examine(data).excess, rel=1e-8)


def test_a_reference_with_its_columns_in_another_order_is_refused():
    with pytest.raises(ValueError, match="another order"):
        lqr.examine(S1.simulate(), reference=replace(S1.simulate(seed=1), state_names=["x2", "x1"]))


def test_a_large_gain_is_probed_to_within_a_few_percent(monkeypatch):
    objective = Objective(lqr.fit(random_plant(24, 8).simulate()), 1, 0.1)
    probed = planning.regret_matrix(objective)
    monkeypatch.setattr(planning, "PROBES", 24 * 8)
    assert np.trace(probed) == pytest.approx(np.trace(planning.regret_matrix(objective)), rel=0.05)


def test_a_suspects_effect_is_that_of_adding_it_to_the_rest(oracle):
    data, Q, R = corrupt(S1.simulate(10), [4], "sign flip", 1), np.eye(2), np.eye(1)
    table = lqr.audit(data, Q, R)
    assert table.used.tolist() == [k != 4 for k in range(10)]
    for column, cost in (("cost_effect", {}), ("noise_effect", {"noise": True})):
        assert table[column][4] == pytest.approx(oracle.loo_cost(data, Q, R, **cost)[4])
        assert oracle.gap(table[column].drop(4), oracle.loo_cost(data.without(4), Q, R, **cost)) < 1e-8
