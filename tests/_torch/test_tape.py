"""A taped function must give what the function itself gives, on inputs that it was not recorded with."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import grad, vmap

from attrlib import influence, ppo
from attrlib._torch.precision import Precision
from attrlib._torch.tape import taped


def written_through_a_view(x):
    out = torch.zeros(x.shape, dtype=x.dtype)
    early = out + 1
    out[1:].add_(x[:-1])
    return out * early


def scaled_in_place(x):
    y = x + 1
    row = y[0]
    y.mul_(2)
    return x + row


OPERATIONS = [
    torch.tanh,
    torch.t,
    written_through_a_view,
    scaled_in_place,
    lambda x: x.roll(1, 0) * 0.3 - 1,
    lambda x: x @ x.T / 40,
    lambda x: torch.cat(x.split(7)[::-1]),
    lambda x: x[3].expand(40, 40) + x.flatten()[5:45],
    lambda x: torch.nn.functional.layer_norm(x, (40,)),
    lambda x: x.max(1).values[:, None] - x,
    lambda x: torch.relu_(x + 0.1),
    lambda x: x[torch.arange(40).flip(0)],
    lambda x: x.index_select(1, torch.arange(40) // 2),
    lambda x: (y := x + 1) - y.T,
    lambda x: (y := x.sigmoid()) * y[0],
]


@given(st.lists(st.sampled_from(OPERATIONS), min_size=1, max_size=5), st.integers(0, 2**31))
def test_random_programs_and_their_batched_gradients(program, seed):
    calls = []

    def function(x):
        calls.append(1)
        for operation in program:
            x = operation(x)
        return x

    data = torch.randn(3, 2, 40, 40, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    cases = [(function, data[:, 1])]
    if written_through_a_view not in program:  # vmap cannot write a batch into a plain tensor
        cases.append((vmap(grad(lambda x: function(x).sin().sum())), data))
    for plain, inputs in cases:
        calls.clear()
        fast = taped(plain)
        results = [fast(x) for x in inputs]
        assert len(calls) == 1
        torch.testing.assert_close(results, [plain(x) for x in inputs], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.sum() > 0 else x,
        lambda x: x * x.max().item(),
        lambda x: x[x > 0],
        lambda x: torch.tensor(x.numpy() * 2),
        lambda x: torch.tensor(x.tolist()),
        lambda x: torch.tensor([x[0], x[1]]),
    ],
)
def test_functions_that_read_values_are_not_frozen(function):
    fast = taped(function)
    for x in torch.tensor([[1.0, 2.0], [-3.0, 1.0]]):
        assert torch.equal(fast(x), function(x))


def test_one_tensor_passed_twice_is_two_inputs():
    fast, one, three = taped(lambda a, b: {"d": a - b["x"]}), torch.ones(2), torch.full((2,), 3.0)
    assert fast(one, {"x": one})["d"].tolist() == [0, 0]
    assert fast(three, {"x": one})["d"].tolist() == [2, 2]


def test_dict_order_does_not_swap_inputs():
    fast, one, three = taped(lambda x: x["a"] - x["b"]), torch.ones(1), torch.full((1,), 3.0)
    assert fast({"a": three, "b": one}).item() == fast({"b": one, "a": three}).item() == 2


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"stride": 2}, {"padding": 1}, {"groups": 2}])
def test_convolutions_are_unchanged_by_precision(options):
    layer = torch.nn.Conv2d(4, 6, (3, 2), dtype=torch.float64, **options)
    images = torch.arange(2 * 4 * 7 * 5.0, dtype=torch.float64).sin().view(2, 4, 7, 5)
    with Precision(torch.float64, torch.device("cpu")):
        result = layer(images.float())
    torch.testing.assert_close(result, layer(images), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (torch.complex(x, x + 1).conj() * 2j).real,
        lambda x: torch.fft.irfft(torch.fft.rfft(x).conj()),
        lambda x: x.to_sparse() @ x,
        lambda x: torch.nn.functional.rrelu(x),
        lambda x: torch._foreach_add_([y := x + 0], 1.0) and y,
        lambda x: (x + 0).view(torch.int32).add_(1).view(torch.float32),
        lambda x: torch.linalg.svd(x).S + torch.histogram(x, 4).hist,
        lambda x: torch.from_dlpack(x) + 1,
    ],
)
def test_unusual_kernels_agree_or_the_tape_stands_aside(function):
    fast = taped(function)
    for x in torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(0)):
        torch.testing.assert_close(fast(x), function(x))


def test_random_numbers_and_writes_to_outside_tensors_happen_on_every_call():
    with torch.random.fork_rng():
        noisy = taped(lambda x: x + torch.rand(3))
        assert not torch.equal(noisy(torch.zeros(3)), noisy(torch.zeros(3)))
    total = torch.zeros(3)
    add = taped(lambda x: total.add_(x) * 0)
    add(torch.ones(3))
    before = total.clone()
    add(torch.ones(3))
    assert torch.equal(total, before + 1)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 5e-7), (torch.float64, 1e-10)])
@pytest.mark.parametrize("processor", ["AVX2", "AVX512"])
def test_tanh_keeps_its_relative_precision_near_zero(dtype, error, processor, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: processor)
    x = torch.logspace(-20, 3, 10_000, dtype=dtype) * torch.tensor([[1], [-1]])
    torch.testing.assert_close(taped(torch.tanh)(x), x.double().tanh().to(dtype), rtol=error, atol=0)


def test_results_agree_with_the_tape_off(monkeypatch):
    def results():
        trainer = ppo.Trainer(
            "CartPole-v1", ppo.Config(n_steps=64, batch_size=32, n_epochs=2, clip_range=0.002)
        )
        run, target = trainer.train(1), influence.Utility(trainer.collect())
        scores = [method(run, target) for method in (influence.sgdi, influence.tracin)]
        return *scores, influence.replay_loo(run, target, [0, 40, 90]), run.checkpoints[-1].parameters.numpy()

    fast = results()
    monkeypatch.setenv("ATTRLIB_TAPE", "0")
    calls = []
    plain = taped(lambda x: calls.append(1) or x + 1)
    assert [plain(torch.ones(1)) for _ in range(3)] and len(calls) == 3
    for ours, theirs in zip(fast, results(), strict=True):
        assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)
