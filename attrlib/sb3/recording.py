"""Train a model as `learn` does, and keep what a replay needs."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from numbers import Real
from typing import Any, cast

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

from attrlib.arguments import checked
from attrlib.ppo import Buffer, Loss, Policy, Run, State, Step
from attrlib.ppo.minibatches import Minibatches
from attrlib.ppo.sb3_policy import from_sb3
from attrlib.sb3.model import read_policy, require_stock
from attrlib.sb3.watching import Watcher, swapped
from attrlib.training.checks import require_count
from attrlib.training.ledger import NO_LIMIT, Ledger
from attrlib.training.run import salvaging


@checked
def record(
    model: PPO,
    rollouts: int | None = None,
    *,
    total_timesteps: float | None = None,
    window: tuple[float, float] | None = None,
    callback: Any = None,
    reset_num_timesteps: bool = True,
    **options: Any,
) -> Run:
    """Train `model` exactly as `model.learn` would, and return the record of that training.

    If an error or Ctrl-C stops it, the exception's `run` holds the rollouts that had finished.

    Args:
        model: A Stable-Baselines3 PPO model, fresh or part-trained. Whatever cannot be replayed is refused
            before training starts.
        rollouts: How long to train, in rollouts of `n_steps * n_envs` env steps.
        total_timesteps: How long to train, in env steps. Give this or `rollouts`.
        window: `(start, stop)`, in `model.num_timesteps`. Only the rollouts that overlap it are kept.
        callback: Your own callbacks, as for `learn`. If one stops training, the run ends there.
        reset_num_timesteps: As for `learn`. Pass `False` to go on with the model's count, episodes and
            schedules.
        **options: The other arguments of `learn`.
    """
    require_stock(model)
    if model.env is None:
        raise ValueError("The model has no env to train on. Load it with PPO.load(path, env=env).")
    size = model.n_steps * model.n_envs
    if (rollouts is None) == (total_timesteps is None):
        raise ValueError("Say how long to train with either rollouts or total_timesteps, and not both.")
    if rollouts is not None:
        require_count("rollouts", rollouts)
        total_timesteps = rollouts * size
    if not (isinstance(total_timesteps, Real) and 0 < total_timesteps < math.inf):
        raise ValueError(f"total_timesteps must be a positive number, not {total_timesteps!r}.")
    first = 0 if reset_num_timesteps else model.num_timesteps
    window = _checked(window, first, first + math.ceil(total_timesteps / size) * size)
    _ledger(model, read_policy(model))  # each refuses what it cannot represent
    callbacks = callback if isinstance(callback, list) else [] if callback is None else [callback]
    if not all(isinstance(c, BaseCallback) or callable(c) for c in callbacks):
        raise ValueError(f"callback must be a callback, a function or a list of them, not {callback!r}.")
    recorder = _Recorder(
        [c if isinstance(c, BaseCallback) else ConvertCallback(c) for c in callbacks], window
    )
    try:
        with salvaging(recorder.finished):
            model.learn(total_timesteps, recorder, reset_num_timesteps=reset_num_timesteps, **options)  # type: ignore[arg-type]
    finally:
        vars(model).pop("train", None)
    if (run := recorder.finished()) is None:
        raise ValueError(
            f"Nothing was recorded: training stopped at time step {model.num_timesteps:,}, before any update "
            f"in the window {window}. The model keeps its training. Choose an earlier window, or stop later."
        )
    return run


def _ledger(model: PPO, policy: Policy) -> Ledger:
    loss = Loss(
        vf_coef=float(model.vf_coef),
        ent_coef=float(model.ent_coef),
        clip_values=model.clip_range_vf is not None,
    )
    limit = None if math.isinf(model.max_grad_norm) else float(model.max_grad_norm)
    return Ledger(model.policy, model.policy.optimizer, policy, loss, limit)


def _checked(window: Any, first: int, last: int) -> tuple[float, float]:
    """The window, which must overlap the training from `first` to `last`, and by default is all of it."""
    match (first, last) if window is None else window:
        case (Real() as start, Real() as stop) if float(start) < float(stop):
            if float(start) < last and float(stop) > first:
                return window or (first, last)
            raise ValueError(
                f"The window {window} lies outside this training, which covers the time steps from {first:,} "
                f"to {last:,}. The count starts again from 0 unless reset_num_timesteps=False."
            )
    raise ValueError(f"window must be (start, stop) in time steps, with start < stop, not {window!r}.")


class _Recorder(Watcher):
    """No callback fires inside `train`, so this one stands in for that method, one call at a time.

    The stand-in goes in after the user's callbacks have ended the rollout, and takes itself out as it is
    called. They never meet it, so they can save or copy the model.
    """

    model: PPO

    def __init__(self, callbacks: list[BaseCallback], window: tuple[float, float]) -> None:
        super().__init__(callbacks)
        self.window = window
        self.ledger: Ledger | None = None
        self.buffers: list[Buffer] = []

    def finished(self) -> Run | None:
        """The rollouts that have been trained on so far, if they took any step."""
        if self.ledger is None or not (fields := self.ledger.fields())["curriculum"]:
            return None
        buffers = self.buffers[: len(fields["checkpoints"]) - 1]
        return Run(buffers=buffers, normalize_advantage=self._normalise, **fields)

    def _on_rollout_start(self) -> None:
        self._began = self.model.num_timesteps
        super()._on_rollout_start()

    def _on_rollout_end(self) -> None:
        super()._on_rollout_end()
        if self._began < self.window[1] and self.model.num_timesteps > self.window[0]:
            vars(self.model)["train"] = self._train

    def _train(self) -> None:
        model = self.model
        del vars(model)["train"]
        if self.ledger is None:
            self.ledger, self._normalise = _ledger(model, from_sb3(model.policy)), model.normalize_advantage
        ledger = self.ledger
        clips_values = ledger.update.loss.clip_values or model.clip_range_vf is None
        if (
            model.policy.optimizer is not ledger.theirs
            or model.normalize_advantage != self._normalise
            or not clips_values
        ):
            raise ValueError(
                f"No replay can go past time step {self._began:,}: the optimiser, normalize_advantage or "
                "clip_range_vf changed between two updates. Choose a window that holds no such change."
            )
        ledger.require_unchanged(ledger.checkpoints[-1])
        self.buffers.append(self.buffer(model.rollout_buffer))
        _train_and_note(model, ledger, self.buffers)
        if not (state := ledger.state()).parameters.isfinite().all():
            raise ValueError(
                f"Training diverged to NaN after time step {self._began:,}. Lower the learning rate."
            )
        ledger.end(state)


def _train_and_note(model: PPO, ledger: Ledger, buffers: list[Buffer]) -> None:
    """Call `model.train`, and note the steps that it takes. With `target_kl`, a minibatch may get none."""
    update, sample = ledger.update, model.rollout_buffer._get_samples
    latest: dict[str, Any] = {"clip_range_vf": math.inf}
    taken: list[tuple[Step, dict[str, Any], State | None]] = []
    now = {
        "vf_coef": model.vf_coef,
        "ent_coef": model.ent_coef,
        "max_grad_norm": min(model.max_grad_norm, NO_LIMIT),
    }
    usual = vars(update.loss) | {"max_grad_norm": update.max_grad_norm or NO_LIMIT}
    changed = {name: float(value) for name, value in now.items() if value != usual[name]}

    def settle() -> None:
        """Enter the latest step. By now every hook has had its turn."""
        if taken:
            step, settings, before = taken.pop()
            if before is not None:
                policy = cast(Policy, update.policy)
                batch = Minibatches(policy, buffers[-1], [step], model.normalize_advantage)[0]
                ledger.verify(before, batch, settings, len(step.records))
            ledger.note(step, settings)

    def sampling(records: np.ndarray) -> Any:
        settle()
        latest.update(records=records.astype(np.int64), before=ledger.state() if ledger.due() else None)
        return sample(records)

    def noting(name: str, schedule: Callable) -> Callable:
        def call(remaining: float) -> Any:
            # Asking again later would disturb a schedule that has a memory.
            latest[name] = schedule(remaining)
            return latest[name]

        return call

    def stepped(*_: Any) -> None:
        rate, settings = ledger.rates()
        clips = float(latest["clip_range"]), float(latest["clip_range_vf"])
        taken.append(
            (Step(len(buffers) - 1, latest["records"], rate, *clips), settings | changed, latest["before"])
        )

    ledger.own_hook = stepped
    with ExitStack() as stack:
        stack.enter_context(model.policy.optimizer.register_step_post_hook(stepped))
        stack.enter_context(swapped(model.rollout_buffer, "_get_samples", sampling))
        for name in ("clip_range", "clip_range_vf"):
            if (schedule := getattr(model, name)) is not None:
                stack.enter_context(swapped(model, name, noting(name, schedule)))
        model.train()
    settle()
