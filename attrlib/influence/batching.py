"""Many replays at once: side by side in one process, and shared among several."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import batched
from pickle import PicklingError

import joblib
import numpy as np
import torch
from torch import Tensor

from attrlib._torch.dependence import tensors
from attrlib.influence.replayer import MEMORY, Device, Replayer, size_of
from attrlib.influence.targets import Target, measure
from attrlib.progress import progress
from attrlib.training.checks import require_count
from attrlib.training.optimisers import State, map_state
from attrlib.training.run import Run

_CACHE = 16 * 2**20  # a batch of replays is fastest on a CPU while its tensors fit in the cache
_WORTH_A_PROCESS = 4e8  # steps times parameters: about what starting a worker costs


def effects(
    run: Run,
    target: Target,
    firsts: np.ndarray,
    table: np.ndarray | None,
    device: Device,
    memory: int,
    jobs: int | None,
) -> np.ndarray:
    """Replay k first changes the row `firsts[k]`: to 0 with no other change, or as `table[k]` says."""
    require_count("memory", memory)
    replayer = Replayer(run, target, device=device)
    starts = replayer.step_of(firsts)
    changed = np.flatnonzero(starts < replayer.steps)
    order = changed[np.argsort(starts[changed], kind="stable")]
    if jobs is None:
        work = float((replayer.steps - starts).sum()) * len(replayer.checkpoint(0).parameters)
        on_cpu = replayer.policy.device.type == "cpu"
        jobs = int(np.clip(work / _WORTH_A_PROCESS, 1, torch.get_num_threads() if on_cpu else 1))
    require_count("jobs", jobs)
    effects = np.zeros(len(firsts))
    with progress(total=len(order), description="Replaying") as bar:
        if jobs > 1:
            # Long work is dealt out in rounds, so that the bar moves.
            count = jobs * (1 + len(order) // (128 * jobs))
            shares = [order[i::count] for i in range(min(count, len(order)))]
            own = ((firsts[share], None if table is None else table[share]) for share in shares)
            tasks = (joblib.delayed(_in_worker)(run, target, *args, device, memory // jobs) for args in own)
            # A target or a policy that cannot be sent to a worker is replayed in this process instead.
            with suppress(PicklingError), joblib.parallel_config("loky", inner_max_num_threads=1):
                results = joblib.Parallel(jobs, return_as="generator", max_nbytes=None)(tasks)
                for share, result in zip(shares, results, strict=True):
                    effects[share] = result
                    bar.update(len(share))
                return effects
        effects[order] = _replay_batches(replayer, target, firsts[order], table, order, memory, bar.update)
    return effects


def _in_worker(
    run: Run, target: Target, firsts: np.ndarray, table: np.ndarray | None, device: Device, memory: int
) -> np.ndarray:
    replayer = Replayer(run, target, device=device)
    return _replay_batches(replayer, target, firsts, table, np.arange(len(firsts)), memory, lambda done: None)


def _replay_batches(
    replayer: Replayer,
    target: Target,
    firsts: np.ndarray,
    table: np.ndarray | None,
    members: np.ndarray,
    memory: int,
    report: Callable,
) -> np.ndarray:
    """The effects of some replays, sorted by their first changed step. `members` are their rows of `table`.

    A batch begins empty. Each replay joins it at its first changed step, from the unchanged run's state.
    """
    ones = replayer.ones()
    starts = replayer.step_of(firsts).tolist()
    baseline = _baseline(replayer, [*starts, replayer.steps])
    size = batch_size(replayer, memory)
    values = []
    for batch in np.array_split(np.arange(len(starts)), -(-len(starts) // size)) if starts else []:
        if table is None:
            weights = torch.ones(len(batch), len(ones), dtype=torch.bool, device=ones.device)
            weights[range(len(batch)), firsts[batch]] = False
        else:
            weights = torch.as_tensor(table[members[batch]], device=ones.device)
        stack = map_state(lambda x: x.new_empty(0, *x.shape), replayer.checkpoint(0))
        stops = [*(starts[k] for k in batch[1:]), replayer.steps]
        for joined, (k, stop) in enumerate(zip(batch, stops, strict=True), 1):
            stack = map_state(lambda old, new: torch.cat([old, new[None]]), stack, next(baseline))
            stack = replayer.advance(stack, weights[:joined], starts[k], stop)
        replayer.require_finite(stack, weights)
        values += [float(measure(target, replayer.probe(parameters))) for parameters in stack.parameters]
        report(len(batch))
    end = next(baseline)
    replayer.require_finite(end, ones)
    return float(measure(target, replayer.probe(end.parameters))) - np.array(values)


def _baseline(replayer: Replayer, stops: list[int]) -> Iterator[State]:
    """The unchanged run's states before the steps `stops`, in one pass."""
    state, ones = replayer.checkpoint(0), replayer.ones()
    for first, last in zip([0, *stops], stops, strict=False):
        state = replayer.advance(state, ones, first, last)
        yield state


def ends(replayer: Replayer, weights: Iterator[np.ndarray], count: int) -> Iterator[Tensor]:
    """The final parameters of `count` replays, given a weight for each record in each."""
    batches = -(-count // batch_size(replayer, MEMORY))
    for batch in batched(weights, -(-count // batches), strict=False):
        table = replayer.policy.tensor(np.array(batch, np.float64))[:, replayer.run.record_of]
        start = map_state(lambda *members: torch.stack(members), *[replayer.checkpoint(0)] * len(batch))
        end = replayer.advance(start, table)
        replayer.require_finite(end, table)
        yield from end.parameters


def batch_size(replayer: Replayer, memory: int) -> int:
    """How many replays to run side by side, from a rough count of the bytes that one needs in a step."""
    inputs = sum(x.numel() for x in tensors(replayer.batch(0)[:1])) * replayer.policy.dtype.itemsize
    working = 4 * size_of(replayer.checkpoint(0)) + 16 * inputs + 2**17
    fitting = memory // (working + 8 * int(replayer.run.offsets[-1]))
    return max(1, min(fitting, _CACHE // working) if replayer.policy.device.type == "cpu" else fitting)
