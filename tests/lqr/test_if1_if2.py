from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are

from attrlib import lqr, metrics
from attrlib.experiments import lqr_accuracy
from attrlib.lqr.plants import S2, random_plant

Q, R = np.eye(4), 0.1 * np.eye(2)


def reweighted(data, k, weight):
    """Without an intercept, scaling a run scales its weight by the square."""
    scale = np.where(np.arange(len(data)) == k, np.sqrt(weight), 1)[:, None, None]
    return replace(data, states=list(scale * data.states), inputs=list(scale * data.inputs))


@pytest.mark.parametrize("ridge", [0, 3.0])
@pytest.mark.parametrize("cost", [{}, {"Sigma0": np.diag([1.0, 2, 3, 4])}, {"reference": S2}])
def test_if2_is_the_derivative_by_the_weight(oracle, cost, ridge):
    data, options = S2.simulate(6), {"intercept": False, "ridge": ridge}
    low, high = (oracle.cost(reweighted(data, 2, w), Q, R, **cost, **options) for w in (0.999, 1.001))
    assert lqr.if2(lqr.fit(data, **options), Q, R, **cost)[2] == pytest.approx((low - high) / 0.002, rel=1e-4)


@pytest.mark.parametrize("ridge", [0, 3.0])
def test_if2_with_noise_is_the_derivative_by_the_weight(oracle, ridge):
    data = S2.simulate(6)

    def cost(w):
        theta, noise = oracle.fit(reweighted(data, 2, w), intercept=False, ridge=ridge)
        return np.trace(solve_discrete_are(theta[:, :4], theta[:, 4:6], Q, R) @ noise) * 6 / (5 + w)

    estimate = lqr.if2(lqr.fit(data, intercept=False, ridge=ridge), Q, R, noise=True)[2]
    assert estimate == pytest.approx((cost(0.999) - cost(1.001)) / 0.002, rel=1e-4)


def test_both_orders_are_the_taylor_coefficients(oracle):
    data, test, step = S2.simulate(6), S2.simulate(5, seed=1), 0.01
    model, (Z, Y) = lqr.fit(data, intercept=False), oracle.rows(test)
    for estimate, target in (
        (
            lambda order: lqr.if1(model, test, order=order),
            lambda d: ((Y - Z @ oracle.fit(d, intercept=False)[0].T) ** 2).sum(),
        ),
        (lambda order: lqr.if2(model, Q, R, order=order), lambda d: oracle.cost(d, Q, R, intercept=False)),
    ):
        low, middle, high = (target(reweighted(data, 2, w)) for w in (1 - step, 1, 1 + step))
        assert estimate(1)[2] == pytest.approx((low - high) / (2 * step), rel=1e-3)
        assert (estimate(2) - estimate(1))[2] == pytest.approx(
            (low - 2 * middle + high) / (2 * step**2), rel=1e-3
        )


@given(
    st.integers(1, 4),
    st.integers(1, 2),
    st.integers(5, 60),
    st.sampled_from([0.01, 0.3]),
    st.sampled_from([1, 2]),
    st.integers(0, 99),
)
def test_the_bounds_hold(n, m, runs, noise, order, seed):
    plant = random_plant(n, m, seed)
    model, test = lqr.fit(plant.simulate(runs, noise=noise, seed=seed)), plant.simulate(4, seed=seed + 1)
    error = np.abs(lqr.if1(model, test, order=order) - lqr.loo_loss(model, test))
    assert (error <= lqr.if1_bound(model, test, order=order) + 1e-13).all()
    error = np.abs(lqr.if2(model, 1, 0.1, order=order) - lqr.loo_cost(model, 1, 0.1))
    assert (error <= lqr.if2_bound(model, 1, 0.1, order=order) + 1e-13).all()


def test_the_second_order_bound_says_something():
    model = lqr.fit(S2.simulate(200))
    assert np.median(lqr.if2_bound(model, Q, R, order=2)) < 0.1 * np.median(np.abs(lqr.loo_cost(model, Q, R)))
    assert metrics.relative_error(lqr.if2(model, Q, R, order=2), lqr.loo_cost(model, Q, R)) < 1e-3


@pytest.mark.parametrize("system", ["S1", "S2"])
def test_the_papers_figure(system):
    table = lqr_accuracy.run(system)
    r = table[table.order == 1].groupby("method").r.median()
    assert r["IF1"] >= 0.98 and r["IF2"] >= 0.99 and not table.violations.any()
