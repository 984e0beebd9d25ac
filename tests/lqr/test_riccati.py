from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

from attrlib import lqr
from attrlib.lqr import riccati
from attrlib.lqr.plants import S1, random_plant
from attrlib.lqr.riccati import design_near, is_stable, lyapunov


@given(st.integers(1, 6), st.integers(1, 3), st.floats(0.2, 1.4), st.integers(0, 99))
def test_design_agrees_with_python_control(n, m, radius, seed):
    control = pytest.importorskip("control")
    plant, root = random_plant(n, m, seed), np.random.default_rng(seed).standard_normal((n, n))
    A, Q, R = plant.A * radius, root @ root.T + 0.01 * np.eye(n), 0.3 * np.eye(m)
    ours, (K, P, _) = lqr.design(A, plant.B, Q, R), control.dlqr(A, plant.B, (Q + Q.T) / 2, R)
    np.testing.assert_allclose(ours.K, K, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(ours.P, P, rtol=1e-6, atol=1e-8)


@given(st.integers(1, 5), st.floats(0.2, 1.4), st.integers(0, 99))
def test_design_does_without_the_schur_method_where_that_fails(n, radius, seed):
    plant = random_plant(n, 2, seed)
    problem = plant.A * radius, plant.B, np.eye(n), 0.01 * np.eye(2)
    with mock.patch.object(riccati, "solve_discrete_are", side_effect=ValueError("Reordering failed")):
        np.testing.assert_allclose(lqr.design(*problem).P, solve_discrete_are(*problem), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("A", "B", "Q", "R", "P"),
    [
        (2, 1, 0, 1, [[3]]),
        ([[0, 1], [0, 0]], [0, 1], 1, 1, [[1, 0], [0, 2]]),  # nilpotent
        (2, 1, 1, 0, [[1]]),  # free input: dead-beat control
        (np.diag([2, 2]), np.eye(2), [1, 0], [0, 1], [[1, 0], [0, 3]]),  # singular R
        (0.5, 1, 0, 1, [[0]]),
    ],
)
def test_hard_cases_with_known_answers(A, B, Q, R, P):
    np.testing.assert_allclose(lqr.design(A, B, Q, R).P, P, atol=1e-12)


@pytest.mark.parametrize(
    ("A", "B", "Q", "R", "message"),
    [
        (np.diag([2, 0.5]), [0, 1], 1, 1, "no input reaches the unstable mode at 2"),
        (1, 1, 0, 1, "no weight to the mode at 1"),
        (0.5, [[1, 1]], 1, 0, "singular"),
        (S1.A, S1.B, np.eye(3), 1, r"Q has shape \(3, 3\)"),
        (S1.A, S1.B, [[1, 2], [2, 1]], 1, "Q is indefinite"),
        (S1.A, S1.B, [1e6, -1e-9], 1, "Q is indefinite"),
        (S1.A, S1.B, [[1, 0.5], [0, 1]], 1, "Q is not symmetric"),
        (S1.A, S1.B, 1, -1, "R is indefinite or negative"),
        (S1.A, S1.B, 1, np.nan, "R holds NaN"),
        (S1.A, np.ones((3, 1)), 1, 1, "shapes"),
    ],
)
def test_failures_say_why(A, B, Q, R, message):
    with pytest.raises(ValueError, match=message):
        lqr.design(A, B, Q, R)


def test_asymmetry_from_rounding_is_accepted():
    rounded, exact = ([[2, 1 / 3], [value, 1]] for value in (0.333333, 1 / 3))
    np.testing.assert_allclose(
        lqr.design(S1.A, S1.B, rounded, 1).K, lqr.design(S1.A, S1.B, exact, 1).K, rtol=1e-5
    )


@given(st.integers(1, 6), st.sampled_from([0.1, 0.9, 0.9999, 1.0001, 3]), st.integers(0, 99))
def test_stability_and_lyapunov_match_scipy(n, radius, seed):
    M = random_plant(n, 1, seed).A * radius / 0.95
    assert is_stable(M) == (radius < 1)
    if radius < 1:
        expected = solve_discrete_lyapunov(M.T, np.eye(n))
        np.testing.assert_allclose(lyapunov(M, np.eye(n)), expected, atol=1e-8 * expected.max())


def test_the_batch_never_returns_a_destabilising_solution():
    # From A = 0.5 the answer is P = 0, which also solves the equation for A = 2 but does not stabilise it.
    A, B = np.array([0.6, 2, 2]).reshape(3, 1, 1), np.array([1.0, 1, 0]).reshape(3, 1, 1)
    P = design_near(A, B, np.zeros((1, 1)), np.eye(1), lqr.design(0.5, 1, 0, 1), np.array([[0.5]])).P
    np.testing.assert_allclose(P.ravel(), [0, 3, np.nan], atol=1e-12)


def test_an_unstable_loop_costs_infinity():
    assert lqr.gain_cost(S1, np.array([[-5.0, 0]]), 1, 1) == np.inf
