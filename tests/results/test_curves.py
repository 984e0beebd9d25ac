import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from attrlib.results import curves


def curve(returns, steps=None, **columns):
    steps = steps or [10 * (i + 1) for i in range(len(returns))]
    names = {"env": "room", "method": "lif", "seed": 0}
    return pd.DataFrame({"env_steps": steps, "mean_return": returns} | names | columns)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(-5, 5)), min_size=1, max_size=8), st.integers(-6, 6))
def test_a_run_agrees_with_a_count_of_single_steps(stretches, threshold):
    lengths, returns = zip(*stretches, strict=True)
    steps = np.cumsum(lengths).tolist()
    (row,) = curves.runs(curve(returns, steps)[::-1], threshold=threshold).itertuples()
    each_step = [value for length, value in stretches for _ in range(length)]
    crossings = [step for step, value in zip(steps, returns, strict=True) if value >= threshold]
    assert row.auc == pytest.approx(sum(each_step) / len(each_step))
    assert row.final_return == returns[-1]
    assert (row.steps, row.reached) == ((crossings[0], True) if crossings else (len(each_step), False))
    lasting = [step for i, step in enumerate(steps) if min(returns[i:]) >= threshold]
    assert (row.steps_to_stay, row.stayed) == ((lasting[0], True) if lasting else (len(each_step), False))


def test_joined_tables_keep_each_runs_own_figures():
    room = curve([0.1, 0.6], final_return=0.7, seconds=3.0, diverged=True, rate=4.0)
    arm = curve([-300, -200], env="arm", final_return=-190.0, seconds=5.0)
    table = curves.runs(pd.concat([room, arm]), ["env", "rate"], {"room": 0.5, "arm": -100}).set_index("env")
    columns = ["final_return", "steps", "reached", "seconds", "diverged"]
    assert table.loc["room", columns].tolist() == [0.7, 20, True, 3.0, True]
    assert table.loc["arm", columns].tolist() == [-190.0, 20, False, 5.0, False]


def test_bands_are_scipys_standard_errors():
    returns = np.random.default_rng(0).normal(size=(4, 3))
    tables = [curve(row, seed=seed) for seed, row in enumerate(returns)]
    bands = curves.bands(pd.concat([*tables, curve([1.0], method="iif")]))
    assert bands["method"].tolist() == ["lif"] * 3 + ["iif"]
    np.testing.assert_allclose(bands["mean"], [*returns.mean(axis=0), 1])
    np.testing.assert_allclose(bands["error"], [*stats.sem(returns), np.nan])


@pytest.mark.parametrize("shared", [2, 3, 8])
def test_paired_differences_are_scipys_on_the_shared_seeds(shared):
    random = np.random.default_rng(shared)
    a, b = random.normal(size=shared + 2), random.normal(size=shared)
    sides = [pd.DataFrame({"method": k, "seed": range(len(x)), "auc": x}) for k, x in [("a", a), ("b", b)]]
    found = curves.paired(pd.concat(sides).sample(frac=1, random_state=0), "a", "b")
    expected = stats.ttest_rel(a[:shared], b).confidence_interval()
    assert found == pytest.approx(((a[:shared] - b).mean(), *expected, shared))


def test_one_seed_shows_nothing_and_an_interval_prints():
    assert curves.interval([2.0]) == (2, -np.inf, np.inf, 1)
    assert f"{curves.Interval(0.5, -0.25, 1.25, 3):+.2f}" == "+0.50 (−0.25 to +1.25)"


def test_bad_input_is_named():
    two_envs = pd.concat([curve([1.0]), curve([2.0], env="arm")])
    for call, message in [
        (lambda: curves.bands(two_envs), "Several runs"),
        (lambda: curves.runs(two_envs, by="method"), "Several runs"),
        (lambda: curves.runs(two_envs.drop(columns="seed")), r"lack the columns \['seed'\]"),
        (lambda: curves.runs(curve([1.0, np.nan])), "finite"),
        (lambda: curves.paired(curves.runs(two_envs), "lif", "lif"), "one env"),
        (lambda: curves.paired(curves.runs(curve([1.0])), "lif", "LIF"), r"share no seed.*\['lif'\]"),
        (lambda: curves.interval([]), "non-empty"),
        (lambda: curves.interval({"a": 1}), "values must be"),
        (lambda: curves.runs([1.0]), "curves must be"),
        (lambda: curves.runs(curve(["high"])), "finite"),
        (lambda: curves.runs(two_envs, by=3), "by must be"),
        (lambda: curves.runs(two_envs, threshold="high"), "threshold must be"),
        (lambda: curves.runs(two_envs, threshold={"room": 1}), "threshold needs.*arm"),
        (lambda: curves.bands(two_envs, by=["env"]), "by must be"),
        (lambda: curves.paired(two_envs, "lif", "lif"), r"lack the columns \['auc'\]"),
        (lambda: curves.paired(curves.runs(two_envs), "lif", "lif", "env"), "column of numbers"),
        (lambda: curves.paired(curves.runs(two_envs), ["lif"], "lif"), "one value of method"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_the_import_is_light():
    heavy = "{'torch', 'matplotlib', 'scipy.stats'}"
    code = f"import sys, attrlib.results.curves; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
