"""Watch a model collect, and turn its rollout buffer into a `Buffer`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor, unwrap_vec_wrapper

from attrlib.ppo import Buffer
from attrlib.ppo.observations import each
from attrlib.sb3.model import as_actions


class Watcher(CallbackList):
    """Runs other callbacks, and notes what Stable-Baselines3's buffer loses: raw rewards, and episodes."""

    def __init__(self, callbacks: list[BaseCallback]) -> None:
        super().__init__(callbacks)
        self._rewards: list[float] = []
        self._dones: list[bool] = []
        self._reported: dict[tuple[int, int], float] = {}
        self._columns: dict[str, np.ndarray] = {}
        self._frames: np.ndarray | None = None

    def _on_training_start(self) -> None:
        super()._on_training_start()
        env, begun = self.training_env, ~np.asarray(self.model._last_episode_starts, bool)
        # A model that goes on training is in the middle of its episodes, and only a monitor has their past.
        self._length, self._earned = np.zeros(env.num_envs, np.int64), np.where(begun, np.nan, 0.0)
        monitor = unwrap_vec_wrapper(env, VecMonitor)
        if begun.any() and isinstance(monitor, VecMonitor):
            self._length[:], self._earned[:] = monitor.episode_lengths, monitor.episode_returns
        elif begun.any() and all(env.env_is_wrapped(Monitor)):
            past = env.get_attr("rewards")
            self._length[:], self._earned[:] = list(map(len, past)), list(map(sum, past))
            self._frames = np.array(env.get_attr("total_steps"))

    def _on_step(self) -> bool:
        # This runs at every env step, where plain lists cost less than small arrays.
        normaliser, dones = self.model._vec_normalize_env, self.locals["dones"].tolist()
        if any(dones):
            for env, info in enumerate(self.locals["infos"]):
                if dones[env] and "r" in info.get("episode", ()):
                    self._reported[env, len(self._dones) // len(dones)] = info["episode"]["r"]
        self._rewards += (normaliser.old_reward if normaliser else self.locals["rewards"]).tolist()
        self._dones += dones
        return super()._on_step()

    def _on_rollout_end(self) -> None:
        rewards = np.array(self._rewards, np.float64).reshape(-1, len(self._length)).T
        dones = np.array(self._dones, bool).reshape(-1, len(self._length)).T
        count, steps = rewards.shape
        if not np.isfinite(rewards).all():
            when = self.model.num_timesteps - count * (steps - 1 - np.isfinite(rewards).all(0).argmin())
            raise ValueError(f"The env gave a NaN or infinite reward at time step {when:,}.")
        if self._frames is not None:  # under frame skipping, a monitor counts several frames to a step
            skip = np.round((self.training_env.get_attr("total_steps") - self._frames) / steps).clip(min=1)
            self._length, self._frames = np.ceil(self._length / skip).astype(np.int64), None
        lengths, earned = np.empty(rewards.shape, np.int64), np.empty(rewards.shape)
        for env in range(count):
            for span in np.split(np.arange(steps), np.flatnonzero(dones[env, :-1]) + 1):
                lengths[env, span] = self._length[env] + 1 + np.arange(len(span))
                earned[env, span] = self._earned[env] + rewards[env, span].cumsum()
                so_far = lengths[env, span[-1]], earned[env, span[-1]]
                self._length[env], self._earned[env] = (0, 0.0) if dones[env, span[-1]] else so_far
        # A monitor's return differs from our sum if a wrapper outside it shapes the rewards.
        for place, reported in self._reported.items():
            earned[place] = reported
        self._columns = {
            "rewards": rewards.ravel(),
            "dones": dones.ravel(),
            "envs": np.arange(count).repeat(steps),
            "timesteps": np.tile(self.model.num_timesteps - count * np.arange(steps)[::-1], count),
            "lengths": lengths.ravel(),
            "earned": earned.ravel(),
        }
        self._rewards, self._dones, self._reported = [], [], {}
        super()._on_rollout_end()

    def buffer(self, theirs: RolloutBuffer) -> Buffer:
        """A copy of the rollout that has just ended."""

        def by_env(array: np.ndarray) -> np.ndarray:
            array = array if theirs.generator_ready else theirs.swap_and_flatten(array)
            return array.astype(array.dtype if array.dtype in (np.uint8, np.int64) else np.float32)

        names = "log_probs", "values", "advantages", "returns"
        return Buffer(
            observations=each(by_env, theirs.observations),
            actions=as_actions(theirs.action_space, by_env(theirs.actions)),
            **{name: by_env(getattr(theirs, name)).ravel() for name in names},
            **self._columns,
        )


@contextmanager
def swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for a while, and leave no trace."""
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)
