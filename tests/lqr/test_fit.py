from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attrlib import lqr
from attrlib.lqr.plants import S1, S2, random_plant


@given(st.integers(1, 5), st.integers(1, 3), st.booleans(), st.sampled_from([0, 0.5]), st.integers(0, 99))
def test_fit_matches_lstsq_on_ragged_runs_with_holes(oracle, n, m, intercept, ridge, seed):
    full, rng = random_plant(n, m, seed).simulate(8, 30, seed=seed), np.random.default_rng(seed)
    lengths = rng.integers(10, 31, 8)
    data = lqr.Trajectories(
        [x[: T + 1] + 3 for x, T in zip(full.states, lengths, strict=True)],
        [u[:T] for u, T in zip(full.inputs, lengths, strict=True)],
    )
    data.states[0][0, 0] = data.states[2][4, -1] = data.inputs[3][7, 0] = np.nan
    model, (theta, noise) = (
        lqr.fit(data, intercept=intercept, ridge=ridge),
        oracle.fit(data, None, intercept, ridge),
    )
    np.testing.assert_allclose(np.column_stack([model.A, model.B, model.c]), theta, atol=1e-9)
    np.testing.assert_allclose(model.noise, noise, atol=1e-10)
    assert model.counts.sum() == lengths.sum() - 4


def test_offsets_and_units_do_not_change_the_model():
    data, units = S2.simulate(), np.array([1e-4, 1, 1e5, 10])
    moved = lqr.fit(replace(data, states=[(x + 1e5) * units for x in data.states]))
    np.testing.assert_allclose(moved.A * units / units[:, None], lqr.fit(data).A, atol=1e-9)


def test_the_operating_point_is_an_equilibrium_near_the_data():
    data = S1.simulate()
    model = lqr.fit(replace(data, states=[x + [50, 0] for x in data.states]))
    x, u = model.operating_point
    np.testing.assert_allclose(model.A @ x + model.B @ u + model.c, x)
    assert abs(x[0] - 50) < 0.5 and abs(u[0]) < 0.5


def closed_loop(dither, digits):
    K, rng = lqr.design(S1.A, S1.B, 1, 0.1).K, np.random.default_rng(0)
    states, inputs = [rng.standard_normal((30, 2))], []
    for _ in range(25):
        inputs.append(-states[-1] @ K.T + dither * rng.standard_normal((30, 1)))
        states.append(states[-1] @ S1.A.T + inputs[-1] @ S1.B.T + 0.05 * rng.standard_normal((30, 2)))
    return lqr.Trajectories(*(list(np.stack(v, axis=1).round(digits)) for v in (states, inputs)))


@pytest.mark.parametrize("digits", [15, 6, 3, 2])
def test_feedback_without_dither_is_refused_however_it_was_rounded(digits):
    with pytest.raises(lqr.Unidentifiable, match="u1 follows from x1, x2.*closed-loop.*dither"):
        lqr.fit(closed_loop(0, digits))


def test_feedback_with_dither_is_identified():
    np.testing.assert_allclose(lqr.fit(closed_loop(0.5, 3)).B, S1.B, atol=0.015)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda u: 0 * u + 0.3, r"input u2 is constant \(0.3\)"),
        (lambda u: 2 * u + 1, "Collinear.*u2 follows from u1"),
    ],
)
def test_a_useless_input_is_named(column, message):
    data = S1.simulate()
    data = lqr.Trajectories(data.states, [np.hstack([u, column(u)]) for u in data.inputs])
    with pytest.raises(lqr.Unidentifiable, match=message):
        lqr.fit(data)
    assert np.isfinite(lqr.fit(data, ridge=1e-3).B).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lqr.fit(S2.simulate(1, 5)), "Too few samples"),
        (lambda: lqr.fit(S1.simulate(), ridge=-1), "ridge"),
        (lambda: lqr.Trajectories([np.ones((5, 2))], [np.ones((5, 1))]), r"\(T \+ 1, 2\)"),
        (lambda: lqr.Trajectories([], []), "at least one run"),
        (lambda: lqr.Trajectories(np.ones((50, 2)), np.ones((50, 1))), "steps or runs"),
        (lambda: lqr.Trajectories([[0, np.inf]], [[0]]), "finite"),
        (lambda: lqr.Trajectories([np.ones((3, 300))], [np.ones(2)]), "200 at most"),
        (lambda: lqr.if1(lqr.fit(S1.simulate()), S2.simulate()), "same columns"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
