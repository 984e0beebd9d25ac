"""TracIn for a whole window, beside per-sample gradients from `vmap(grad)` and from dattri.

The peers take one gradient a record, not one an occurrence. At a rollout's first checkpoint the loss is
linear in the advantage, so a record with the mean of its normalised advantages has the mean of its scores.
Like us, `vmap(grad)` skips the parameters that the target does not depend on.
"""

import contextlib
import copy
import io
import timeit
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch.func import grad, vmap
from torch.utils.data import DataLoader, TensorDataset
lazy from dattri.algorithm.tracin import TracInAttributor
lazy from dattri.task import AttributionTask

from attrlib import influence
from benchmarks._cases import ACROBOT, CASES, MINIGRID, part_of
from benchmarks._gradients import PlainLoss, columns, occurrences
from benchmarks.harness import Row, Side, relative_difference

CHUNKS = (16, 32, 64, 128, 256, 512, 1024, 2048)


def by_vmap(loss, weights, direction, samples, chunk):
    def alignment(*sample):
        gradients = grad(lambda own: loss.of_one(weights | own, sample))({k: weights[k] for k in direction})
        return sum(gradients[name].flatten() @ x.flatten() for name, x in direction.items())

    return vmap(alignment, chunk_size=chunk)(*samples)


class _Slices(TensorDataset):
    """Hands a loader whole batches, which spares it collating them sample by sample."""

    def __getitems__(self, rows):
        return self[rows[0] : rows[-1] + 1]


def by_dattri(loss, weights, direction, samples, chunk):
    """It differentiates the target again for each chunk, so it gets a linear one with the same gradient."""

    def target(parameters, _):
        return sum(parameters[name].flatten() @ x.flatten() for name, x in direction.items())

    task = AttributionTask(loss.of_one, loss, weights, target, lambda model, _: model)  # already loaded
    attributor = TracInAttributor(
        task, torch.ones(1), normalized_grad=False
    )  # `layer_name` would only slow it
    attributor.projector_kwargs = None  # its default projection is slower, and changes the answer
    with contextlib.redirect_stderr(io.StringIO()), torch.no_grad():
        loader = DataLoader(_Slices(*samples), chunk, collate_fn=tuple)
        return attributor.attribute(loader, DataLoader(TensorDataset(torch.zeros(1))))[:, 0]


def tracin(case, local=False):
    run, target = case.window()
    part, loss, inputs = part_of(run), PlainLoss(run), []
    for rollout, buffer in enumerate(part.buffers):
        records, advantages = occurrences(run, rollout)
        inputs.append(columns(buffer, np.bincount(records, advantages) / np.bincount(records)))

    def at(state, buffer):
        loss.load(state)
        utility, weights = loss.utility(buffer if local else target.buffer), loss.weights(state)
        slopes = torch.autograd.grad(utility, list(loss.parameters()), allow_unused=True)
        return loss, weights, {name: x for name, x in zip(weights, slopes, strict=True) if x is not None}

    def score(method, rollouts, chunk):
        scores = []
        for state, buffer, samples in zip(part.checkpoints, part.buffers, inputs[:rollouts], strict=False):
            scores.append(method(*at(state, buffer), samples, chunk))
        return torch.cat(scores).numpy()

    def difference(ours, theirs):
        config, totals = case.config, np.bincount(run.record_of, ours)[: len(theirs)]
        return relative_difference(
            totals, -theirs * config.n_epochs * config.learning_rate / config.batch_size
        )

    def unseen():
        """The run with a policy that has no tapes yet."""
        return replace(run, update=replace(run.update, policy=copy.deepcopy(run.update.policy)))

    default = influence.local_tracin if local else partial(influence.tracin, target=target)
    ours = partial(default, paper=True)  # which is what the peers compute
    sides = {
        "attrlib": Side(partial(ours, run), units=case.horizon),
        "first call": Side(ours, unseen, case.horizon, peer=False),
        "with the optimiser's own step": Side(partial(default, run), units=case.horizon, peer=False),
    }
    start = at(run.checkpoints[0], run.buffers[0])
    for name, method, rollouts in (("vmap(grad)", by_vmap, len(inputs)), ("dattri", by_dattri, 1)):
        # The search waits for the side's first run, so that it does not raise our peak memory.
        best = cache(partial(_fastest, partial(method, *start), inputs[0]))
        sides[name] = Side(partial(score, method, rollouts), best, rollouts, agreement=(difference, 1e-3))
    return sides


def _fastest(method, samples):
    """The best chunk size on this machine. Sizes double until one is far slower than the best so far."""
    costs = {}
    for chunk in CHUNKS:
        some = [x[: 2 * chunk] for x in samples]
        costs[chunk] = min(timeit.repeat(partial(method, some, chunk), number=1, repeat=2)) / len(some[0])
        if costs[chunk] > 1.5 * min(costs.values()):
            break
    return min(costs, key=costs.get)


ROWS = [
    Row(
        f"tracin-{case.name}",
        f"TracIn, per rollout: {case}",
        partial(tracin, case),
        target={ACROBOT: 5, MINIGRID: 20}.get(case, 2),
        repeats=9,
    )
    for case in CASES
] + [
    Row(
        "tracin-local",
        f"Local TracIn, per rollout: {ACROBOT}",
        partial(tracin, ACROBOT, local=True),
        target=5,
        repeats=9,
    )
]
