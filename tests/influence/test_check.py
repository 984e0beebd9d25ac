from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from attrlib import influence


@pytest.fixture(scope="module")
def report(named):
    case = named("idle")
    return influence.check(case.run, case.target, influence.sgdi(case.run, case.target))


def test_the_figures_match_plain_retraining(named, report):
    case = named("idle")
    table = case.run.occurrences
    gone = report.removed[:, table["rollout"] * 25 + table["record"]]
    assert (gone.sum(1) == 10).all()
    np.testing.assert_allclose(
        report.effects[:3], [case.value() - case.value(~row) for row in gone[:3]], 1e-6
    )
    assert report.lds == pytest.approx(stats.spearmanr(gone @ report.scores, report.effects).statistic)
    assert report.slope == pytest.approx(stats.linregress(gone @ report.scores, report.effects).slope)
    assert report.interval[0] <= report.lds <= report.interval[1]
    assert (report.clipped, report.trust) == (0, "occurrences")
    assert 0.9 < report.ceiling <= 1
    assert not np.allclose(report.twin_effects, report.effects[:20], 1e-4, 0)


def test_the_verdict_follows_the_scores(report):
    random = np.random.default_rng(0)
    noise = random.normal(size=100)
    assert (
        report.of(noise).trust == report.of(-report.scores).trust == report.of(0 * noise).trust == "nothing"
    )
    assert str(report.of(noise)).startswith("These scores were not shown to predict random removals of 10%")
    assert "sgdi" not in report.of(noise).verdict and "were not tested" in report.verdict
    assert "also rank single" in report.verdict
    assert "single" not in replace(report, rows=report.rows[:0]).verdict
    assert "their size is off" in report.of(10 * report.scores).verdict
    assert "shorter window" in replace(report, twin_effects=noise[:20]).of(noise).verdict
    # Noise that cancels within each record spoils single scores and no sum.
    hidden = noise - (np.bincount(report.run.record_of, noise) / 2)[report.run.record_of]
    assert report.of(report.scores + hidden).trust == "groups"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"removals": 3}, "at least 8"),
        ({"fraction": 10}, "between 0 and 1"),
        ({"scores": [1.0]}, r"shape \(100,\)"),
    ],
)
def test_bad_input_names_its_cause(named, options, message):
    case = named("idle")
    with pytest.raises(ValueError, match=message):
        influence.check(case.run, case.target, **{"scores": np.ones(100)} | options)
