import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attrlib import lqr
from attrlib.experiments.lqr_audit import delayed
from attrlib.lqr.diagnostics.loop import margins
from attrlib.lqr.plants import S1, random_plant


@given(st.integers(1, 4), st.integers(1, 2), st.sampled_from([0.9, 1.15]), st.integers(0, 99))
def test_each_margin_is_where_the_loop_goes_unstable(n, m, radius, seed):
    plant = random_plant(n, m, seed)
    A, B, K = radius * plant.A, plant.B, lqr.design(radius * plant.A, plant.B, 1, 1).K

    def stable(gain):
        return np.abs(np.linalg.eigvals(A - B * [gain, 1][:m] @ K)).max() < 1

    low, high = margins(A, B, K)[0, :2]
    assert stable(1.01 * low + 1e-6) and stable(min(0.99 * high, 1e3))
    assert (low == 0 or not stable(0.99 * low)) and (high > 1e3 or not stable(1.01 * high))


@pytest.mark.parametrize("delay", [0, 3])
def test_margins_agree_with_python_control(delay):
    plant = delayed(S1, delay)
    K = lqr.design(plant.A, plant.B, np.arange(2 + delay) < 2, 0.1).K
    response = control.frd(control.ss(plant.A, plant.B, K, 0, 1), np.linspace(1e-3, 3.14, 3000), smooth=True)
    _, phases, _, _, crossings, _ = control.stability_margins(response, returnall=True)
    lags = np.radians(phases % 360) / crossings
    np.testing.assert_allclose(
        margins(plant.A, plant.B, K)[0, 2:], [abs(phases).min(), lags.min()], rtol=0.01
    )


def test_poles_steps_and_their_spread():
    data = S1.simulate(6)
    audit = lqr.examine(lqr.Trajectories(data.states, data.inputs, dt=0.1))
    A, B, K, loop = audit.model.A, audit.model.B, audit.objective.K, audit.loop
    for F, poles, step in (
        (A, loop.open_poles, loop.open_step),
        (A - B @ K, loop.closed_poles, loop.closed_step),
    ):
        system = control.ss(F, B, np.eye(2), 0, 0.1)
        np.testing.assert_allclose(np.sort_complex(poles[0]), np.sort_complex(system.poles()))
        expected = control.step_response(system, 0.1 * np.arange(step.shape[1])).outputs
        np.testing.assert_allclose(step[0], expected.transpose(2, 0, 1), atol=1e-10)
    models = [audit.model, *(lqr.fit(data.without(k)) for k in range(6))]
    slowest = [-0.1 / np.log(np.abs(np.linalg.eigvals(m.A - m.B @ K)).max()) for m in models]
    np.testing.assert_allclose(
        loop.figures.loc["closed-loop time constant"], [slowest[0], min(slowest), max(slowest)]
    )
