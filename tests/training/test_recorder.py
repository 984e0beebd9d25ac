"""The oracle is the same loop written plainly, with torch's own optimisers."""

import copy
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler

from attrlib import influence, ppo, training


class Words(nn.Module):
    """Integer inputs, a frozen layer, tied weights, and a head that the loss never uses."""

    def __init__(self, middle=None):
        super().__init__()
        self.embed, self.frozen = nn.Embedding(7, 4), nn.Linear(4, 4).requires_grad_(False)
        self.middle, self.out, self.spare = middle or nn.Tanh(), nn.Linear(4, 7), nn.Linear(2, 2)
        self.out.weight = self.embed.weight

    def forward(self, tokens):
        hidden = self.middle(self.frozen(self.embed(tokens)))
        return self.out((hidden[0] if isinstance(hidden, tuple) else hidden).mean(1))


def cross_entropy(model, batch):
    return functional.cross_entropy(model(batch["tokens"]), batch["label"], reduction="none") * batch["scale"]


def groups(model):
    rest = [x for name, x in model.named_parameters() if name != "out.bias"]
    return [{"params": rest}, {"params": [model.out.bias], "lr": 0.2, "weight_decay": 0.0}]


OPTIMISERS = {
    "SGD": lambda m: optim.SGD(m.parameters(), 0.1),
    "Nesterov": lambda m: optim.SGD(groups(m), 0.05, momentum=0.8, weight_decay=0.1, nesterov=True),
    "Adam": lambda m: optim.Adam(groups(m), 0.02, weight_decay=0.1),
    "AdamW": lambda m: optim.AdamW(groups(m), 0.02, weight_decay=0.5),
}
SCHEDULERS = {
    "constant": lambda o: lr_scheduler.LambdaLR(o, lambda t: 1.0),
    "warm-up from 0": lambda o: lr_scheduler.LambdaLR(o, lambda t: min(t / 3, 1.0)),
    "one cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.05, total_steps=13),  # it moves the momentum too
}


class Loop:
    def __init__(self, optimiser="AdamW", scheduler="constant", limit=0.3, middle=None, seed=0):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self.start = Words(middle() if middle else None)
            self.data = [
                {
                    "tokens": torch.randint(7, (10, 3)),
                    "label": torch.randint(7, (10,)),
                    "scale": torch.rand(10),
                }
                | {"episode": 100 + torch.arange(10 * i, 10 * i + 10) // 4}
                for i in range(2)
            ]
            self.plans = [[rows for _ in range(2) for rows in torch.randperm(10).split(4)] for _ in range(2)]
        self.optimiser, self.scheduler, self.limit = OPTIMISERS[optimiser], SCHEDULERS[scheduler], limit

    def target(self, model):
        return -cross_entropy(model, self.data[0]).mean()  # closes over float32 data

    def plain(self, weights=None, dtype=torch.float64):
        model = copy.deepcopy(self.start).to(dtype)
        weights = torch.as_tensor(np.ones(40) if weights is None else weights, dtype=dtype)
        optimiser = self.optimiser(model)
        scheduler, used = self.scheduler(optimiser), 0
        for data, plan in zip(self.data, self.plans, strict=True):
            for rows in plan:
                losses = cross_entropy(model, {key: column[rows] for key, column in data.items()})
                optimiser.zero_grad()
                (losses * weights[used : (used := used + len(rows))]).mean().backward()
                if self.limit:
                    nn.utils.clip_grad_norm_(model.parameters(), self.limit)
                optimiser.step()
                scheduler.step()
        return model

    def value(self, weights=None):
        return self.target(self.plain(weights)).item()

    def record(self, loss=cross_entropy, after=lambda model, optimiser, step: None):
        self.model = model = copy.deepcopy(self.start)
        optimiser, steps = self.optimiser(model), itertools.count()
        scheduler = self.scheduler(optimiser)
        self.recorder = training.Recorder(model, optimiser, loss, self.limit)
        reused = {key: column.clone() for key, column in self.data[0].items()}
        for data, plan in zip(self.data, self.plans, strict=True):
            self.recorder.add({key: column.copy_(data[key]) for key, column in reused.items()})
            for rows in plan:
                self.recorder.step(rows)
                scheduler.step()
                after(model, optimiser, next(steps))
        return self.recorder.run()


def assert_true_to(loop, run):
    close = torch.testing.assert_close
    close(loop.model.state_dict(), loop.plain(dtype=torch.float32).state_dict(), rtol=1e-5, atol=1e-6)
    close(run.state_dict(), dict(loop.model.state_dict()), rtol=0, atol=0)
    weights, direction = np.arange(40) % 7 > 0, 1e-5 * np.random.default_rng(0).normal(size=40)
    close(influence.replay(run, weights), dict(loop.plain(weights).state_dict()), rtol=1e-6, atol=1e-7)
    effect = influence.replay_effect(run, loop.target, [weights, weights])[0]
    assert effect == pytest.approx(loop.value() - loop.value(weights), rel=1e-6)
    slope = (loop.value(1 + direction) - loop.value(1 - direction)) / 2
    assert influence.sgdi(run, loop.target) @ direction == pytest.approx(slope, rel=1e-4)


@settings(max_examples=8)
@given(
    st.sampled_from(list(OPTIMISERS)),
    st.sampled_from(list(SCHEDULERS)),
    st.sampled_from([None, 0.3]),
    st.integers(0, 99),
)
def test_any_optimiser_and_scheduler(optimiser, scheduler, limit, seed):
    loop = Loop(optimiser, scheduler, limit, seed=seed)
    assert_true_to(loop, loop.record())


@pytest.mark.parametrize(
    "middle",
    [
        lambda: nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0, batch_first=True),
        lambda: nn.LSTM(4, 4, batch_first=True),
        lambda: nn.GRU(4, 4, batch_first=True),
        lambda: nn.Sequential(nn.BatchNorm1d(3).eval(), nn.Dropout().eval(), nn.GELU()),
    ],
    ids=["attention", "LSTM", "GRU", "eval mode"],
)
def test_other_layers(middle):
    loop = Loop("Nesterov", middle=middle)
    assert_true_to(loop, loop.record())


def test_tracin_equals_a_loop_over_per_sample_gradients():
    loop, expected = Loop("SGD", limit=None), []
    run, model = loop.record(), copy.deepcopy(loop.start)

    def gradient(value):
        pieces = torch.autograd.grad(value, [model.embed.weight, model.out.bias], retain_graph=True)
        return torch.cat([piece.flatten() for piece in pieces])

    for rollout, rows, rate in run.curriculum:
        model.load_state_dict(run.state_dict(rollout))
        losses = cross_entropy(model, {key: column[rows] for key, column in loop.data[rollout].items()})
        expected += [-rate / len(rows) * float(gradient(x) @ gradient(loop.target(model))) for x in losses]
    np.testing.assert_allclose(influence.tracin(run, loop.target), expected, rtol=1e-3, atol=1e-7)


def test_tables_windows_and_check():
    loop = Loop("SGD", limit=None)
    run = loop.record()
    assert run.episodes.length.to_dict() == dict.fromkeys(range(100, 105), 4)
    assert run.window(1, 1).episodes.length.to_dict() == {102: 2, 103: 4, 104: 4}
    torch.testing.assert_close(
        influence.replay(run.window(1, 1)), run.state_dict(), check_dtype=False, rtol=0, atol=1e-5
    )
    scores = influence.sgdi(run, loop.target)
    assert influence.total(run, scores, "episode").score.sum() == pytest.approx(scores.sum())
    check = influence.check(run, loop.target, scores, removals=12, twins=0, singles=8)
    assert check.lds > 0.9 and check.single > 0.9 and check.clipped == 0


def test_saving_and_loading(tmp_path):
    loop, path = Loop("Adam", "one cycle"), tmp_path / "run"
    loop.record().save(path)
    assert_true_to(loop, training.Run.load(path, Words().requires_grad_(), cross_entropy))
    with pytest.raises(ValueError, match="other outputs with the same weights"):
        training.Run.load(path, Words(nn.ReLU()), cross_entropy)
    with pytest.raises(ValueError, match="other outputs with the same weights"):
        training.Run.load(path, Words(), lambda *args: 2 * cross_entropy(*args))
    with pytest.raises(ValueError, match="Open it with training.Run.load"):
        ppo.Run.load(path)


def test_a_sweep_softens_the_clip_in_your_loss():
    def surrogate(model, batch, clip=training.clipped):
        ratio = (model(batch["tokens"]) - loop.start(batch["tokens"]).detach()).exp()  # one for each word
        return clip(ratio, batch["scale"][:, None] - 0.5, 0.1).mean(1)

    def plain(ratio, advantage, edge):
        return -torch.minimum(ratio * advantage, ratio.clamp(1 - edge, 1 + edge) * advantage)

    loop = Loop()
    ours, theirs = loop.record(surrogate), loop.record(lambda *args: surrogate(*args, plain))
    pointwise = influence.sgdi(theirs, loop.target)
    assert 0.2 < (influence.overshoot(ours) > 0).mean() < 1
    errors = [
        np.linalg.norm(influence.sgdi(ours, loop.target, sweeps=1, width=w) - pointwise) for w in (1e-7, 0.01)
    ]
    assert errors[0] < 1e-3 * np.linalg.norm(pointwise) < errors[1]


@pytest.mark.parametrize(
    ("meddle", "message"),
    [
        (lambda model, _: model.out.bias.register_hook(lambda g: 3 * g), "moved 'out.bias' otherwise"),
        (
            lambda m, o: o.register_step_post_hook(lambda *_: m.out.bias.data.mul_(0.9)),
            "moved 'out.bias' otherwise",
        ),
        (lambda model, _: model.out.bias.data.clamp_(-0.01, 0.01), "weights changed"),
        (lambda _, optimiser: optimiser.state.clear(), "the optimiser changed"),
        (lambda model, _: model.out.bias.requires_grad_(False), "frozen layers changed"),
    ],
)
def test_meddling_is_refused_and_the_steps_before_it_are_kept(meddle, message):
    loop = Loop()
    with pytest.raises(ValueError, match=message) as refusal:
        loop.record(after=lambda model, optimiser, step: step == 7 and meddle(model, optimiser))
    kept = refusal.value.run
    assert len(kept.curriculum) == 8
    torch.testing.assert_close(
        influence.replay(kept), kept.state_dict(), check_dtype=False, rtol=0, atol=1e-5
    )


def test_a_hook_that_only_looks_is_fine():
    loop = Loop()
    assert_true_to(loop, loop.record(after=lambda model, *_: model.out.bias.register_hook(lambda g: None)))


def test_a_loss_that_reads_something_that_changes_is_refused():
    loop, scale = Loop(), [1.0]

    def loss(model, batch):
        return scale[-1] * cross_entropy(model, batch)

    run = loop.record(loss)
    scale.append(0.9)
    with pytest.raises(ValueError, match="no longer gives what it gave"):
        influence.replay(run)
    with pytest.raises(ValueError, match="no longer gives what it gave"):
        loop.record(loss, after=lambda *args: scale.append(0.9 * scale[-1]))


def test_a_loss_or_a_target_must_use_the_model_that_it_is_given():
    loop = Loop()
    with pytest.raises(ValueError, match="cannot be replayed"):
        loop.record(lambda model, batch: cross_entropy(loop.model, batch))
    run = loop.record()
    for method in (influence.sgdi, influence.tracin, lambda *args: influence.replay_loo(*args, [0])):
        with pytest.raises(ValueError, match="does not depend .*on its argument"):
            method(run, lambda model: loop.target(loop.model))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Loop(middle=nn.Dropout).record(), "Dropout at 'middle'"),
        (lambda: Loop(middle=lambda: nn.BatchNorm1d(3)).record(), "BatchNorm1d at 'middle'"),
        (lambda: Loop().record(lambda m, b: cross_entropy(m, b) * torch.rand(len(b["label"]))), "randomness"),
        (lambda: Loop().record(lambda m, b: cross_entropy(m, b).mean()), r"shape \(4,\).*reduction='none'"),
        (lambda: Loop().record(lambda m, b: cross_entropy(m, b) / 0), "NaN or infinite at step 0"),
        (lambda: training.Recorder(m := Words(), optim.RMSprop(m.parameters()), cross_entropy), "RMSprop"),
    ],
)
def test_what_cannot_be_replayed_is_named(call, message):
    with torch.random.fork_rng(), pytest.raises(ValueError, match=message):
        call()


def test_bad_data_and_rows_are_named():
    loop = Loop()
    recorder = training.Recorder(loop.start, optim.SGD(loop.start.parameters()), cross_entropy)
    for call, message in [
        (recorder.run, "Nothing was recorded"),
        (lambda: recorder.step([0]), "no data"),
        (lambda: recorder.add({"a": [1, 2], "b": [1]}), "one row for each record"),
        (lambda: recorder.add({"a": ["text"]}), "tensor of numbers"),
        (lambda: recorder.add({"episode": [0.5]}), "whole number"),
        (lambda: (recorder.add(loop.data[0]), recorder.step([10])), "out of range"),
        (lambda: recorder.step([]), "empty"),
        (lambda: recorder.add({"a": [1]}), "same keys"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
