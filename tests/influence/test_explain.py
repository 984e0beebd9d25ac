import html.parser
from dataclasses import replace

import numpy as np
import pytest
import torch

from attrlib import influence, ppo, training
from attrlib.influence.explain import confirm
from attrlib.influence.holdout import hold_out
from attrlib.influence.replayer import Replayer

X = torch.randn(60, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
TRUTH = torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64)
EPISODES = 100 + torch.arange(40) // 5
WRONG = EPISODES == 105


def fit(model):
    return -(model(X[40:])[:, 0] - X[40:] @ TRUTH).square().mean()


def regression(**extra):
    """Two rollouts of a linear regression, in which one episode has its labels negated."""
    model = torch.nn.Linear(3, 1, bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(model.weight)
    recorder = training.Recorder(
        model,
        torch.optim.SGD(model.parameters(), 0.02),
        lambda model, batch: (model(batch["x"])[:, 0] - batch["y"]).square(),
    )
    data = {"x": X[:40], "y": X[:40] @ TRUTH * (1 - 2 * WRONG.double()), "episode": EPISODES} | extra
    for half in (slice(0, 20), slice(20, 40)):
        recorder.add({key: column[half] for key, column in data.items()})
        for start in [0, 1] * 4:
            recorder.step(np.arange(start, 20, 2))
    return recorder.run()


@pytest.fixture(scope="module")
def run():
    return regression(reward=torch.ones(40), action=X[:40, :2], observation=X[:40])


def noisy_fit(weights, episodes, seed):
    error = float((weights["weight"][0] - TRUTH).square().sum())
    return np.random.default_rng(seed).normal(size=episodes) - error


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)


@pytest.mark.parametrize("by", ["episode", "record", "rollout"])
def test_effects_are_those_of_plain_removals(run, by, tmp_path):
    report = influence.explain(run, fit, by=by, count=2)
    table, units = report.table, run.record_of if by == "record" else run.occurrences[by].to_numpy()
    exact = influence.replay_effect(run, fit, table.index.to_numpy()[:, None] != units)
    np.testing.assert_allclose(table.effect, exact, rtol=0.05)
    assert (table.low < table.effect).all() and table.confirmed.all() and table.effect.is_monotonic_decreasing
    assert table.score.equals(influence.total(run, report.scores, by).score[table.index])
    assert report.repaired is None and "on the same target" in " ".join(str(report).split())
    report.save_html(tmp_path / "report.html")
    assert Page((tmp_path / "report.html").read_text()).count("details") == len(table)


def test_it_names_the_planted_episode_in_a_window(run):
    report = influence.explain(run.window(1, 1), fit, count=1)
    assert report.table.index[-1] == 105 and "most harmful is episode 105" in " ".join(str(report).split())
    assert report.steps(105).score.sum() == pytest.approx(report.table.score[105])
    with pytest.raises(ValueError, match="no episode 100"):
        report.steps(100)


def test_effects_under_the_clip_match_plain_retraining(named):
    case = named("adam")
    report = influence.explain(case.run, case.target, held_out=lambda policy: case.target(policy), count=1)
    random, episodes = np.random.default_rng(1), case.run.occurrences.episode.to_numpy()
    jitters = random.normal(1, 0.03, (6, 50))[:, case.run.record_of]
    for index, row in report.table.iterrows():
        theirs = np.mean([case.value(w) - case.value(w * (episodes != index)) for w in jitters])
        assert abs(theirs - row.effect) < row.high - row.low < abs(theirs)


def test_intervals_cover_the_mean_of_noisy_folds(run):
    replayer, random = Replayer(run), np.random.default_rng(0)
    removed = WRONG.numpy()[None]
    (exact,) = influence.replay_effect(run, fit, ~removed[:, run.record_of])
    rows = []
    for seed in range(40):
        factors = random.normal(1, 1, 6)
        judge = hold_out(fit, [lambda model, factor=factor: factor * fit(model) for factor in factors])[1]
        rows.append(confirm(replayer, judge, removed, 2, seed).iloc[0])
    assert sum(row.low < exact < row.high for row in rows) >= 38
    assert 0 < sum(row.confirmed for row in rows) < 20


def test_a_utility_is_judged_on_other_episodes_than_it_shortlists_with(named):
    case = named("adam")
    buffer, replayer = case.trainer.gather(600), Replayer(case.run)
    probe, episode = (
        replayer.probe(replayer.checkpoint(-1).parameters),
        np.append(0, buffer.dones[:-1]).cumsum(),
    )

    def values(advantages):
        target = influence.Utility(replace(buffer, advantages=advantages), standardize=False)
        scored, judge, unseen = hold_out(target, None)
        assert unseen
        return float(scored(probe)), judge(probe).mean()

    for side in (0, 1):
        rows = episode % 2 == side
        expected = [0, 0]
        expected[side] = (buffer.log_probs * buffer.advantages)[rows].mean()
        np.testing.assert_allclose(values(buffer.advantages * rows), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("held_out", "advice"),
    [
        ([fit, lambda model: -fit(model)], "collect more steps"),
        (lambda model: 0 * fit(model), "No removal changed the target"),
    ],
)
def test_it_says_what_to_change_when_nothing_is_confirmed(run, held_out, advice):
    report = influence.explain(run, fit, held_out=held_out)
    text = " ".join(str(report).split())
    assert not report.table.confirmed.any() and "No effect could be confirmed" in text and advice in text
    assert not Page(report._repr_html_()).count("details")


def test_a_repair_is_the_replay_without_the_worst_records():
    run = regression(advantage=X[:40, 0])
    report = influence.explain(run, fit, evaluate=noisy_fit)
    repair, table = report.repair, report.repair.table
    assert list(table.index) == ["nothing", "lowest scores", "random", "lowest advantages"]
    scores = influence.total(run, report.scores).score
    assert scores[repair.removed].max() < scores[~repair.removed].min()
    assert (
        repair.removed.mean() == table.share["lowest scores"] == repair.trials.loc["lowest scores"].idxmax()
    )
    torch.testing.assert_close(report.repaired, influence.replay(run, ~repair.removed[run.record_of]))
    gain = (noisy_fit(report.repaired, 1, 0) - noisy_fit(run.state_dict(), 1, 0)).item()
    assert table.gain["lowest scores"] == pytest.approx(gain) and table.gain.idxmax() == "lowest scores"


def test_a_gain_that_fails_on_fresh_episodes_is_not_offered(run):
    def fickle(weights, episodes, seed):
        return noisy_fit(weights, episodes, seed) * (-1 if seed else 1)

    report = influence.explain(run, fit, evaluate=fickle)
    assert report.repaired is None and "no repaired policy" in " ".join(str(report).split())


def test_the_page_is_whole_and_shows_each_confirmed_episode(run, tmp_path):
    seen = []

    def draw(observation):
        seen.append(observation)
        return np.ones((4, 6, 3))

    report = influence.explain(run, fit, count=1, evaluate=noisy_fit, draw=draw)
    report.save_html(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    np.testing.assert_array_equal(seen[-5:], X[:40][WRONG])
    assert page.count("img") == 1 + 2 * (1 + 5) and page.count("table") == 2
    assert all(
        found.get("src", "data:").startswith("data:") and "href" not in found for _, found in page.tags
    )
    with pytest.raises(ValueError, match="folder that exists"):
        report.save_html(tmp_path / "missing" / "report.html")


def test_an_unfinished_episode_is_not_shown_with_a_whole_return():
    trainer = ppo.Trainer("CartPole-v1", ppo.Config(n_steps=64, n_epochs=1), seed=0)
    run = trainer.train(1)
    report = influence.explain(run, influence.Action(run.buffers[0].observations[0], 0), pairs=2)
    marked = [int(line.split()[0]) for line in str(report).splitlines() if line.endswith("so far")]
    assert marked == run.episodes.index[~run.episodes.finished].tolist() != []


def test_images_are_their_own_pictures_and_a_trainer_evaluates(named):
    case = named("image")
    report = influence.explain(
        case.run,
        influence.Action(case.run.buffers[0].observations[0], 2),
        count=1,
        evaluate=lambda weights, episodes, seed: ppo.evaluate(
            case.trainer, episodes, seed=seed, weights=weights
        ),
        episodes=8,
    )
    assert Page(report._repr_html_()).count("img") == 1 + 7 * report.table.confirmed.sum() > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "step"}, "by must be"),
        ({"pairs": 1}, "pairs must be"),
        ({"count": 0}, "count must be"),
        ({"held_out": []}, "held_out is empty"),
        ({"held_out": lambda model: fit(model) * np.nan}, "NaN"),
        ({"evaluate": lambda weights, episodes, seed: 1.0}, "a finite return for each"),
    ],
)
def test_bad_input_names_its_cause(run, options, message):
    with pytest.raises(ValueError, match=message):
        influence.explain(run, fit, **options)


def test_a_target_too_small_to_split_is_refused(named):
    case = named("adam")
    with pytest.raises(ValueError, match="Collect more steps"):
        influence.explain(case.run, case.target)
