"""An empty MiniGrid room as a table, which gives a policy's expected return exactly."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from torch import Tensor

from attrlib.arguments import checked
from attrlib.ppo.actor import Actor
from attrlib.ppo.buffer import Buffer
from attrlib.ppo.envs import EnvSource, make_env, time_limit, wrappers
from attrlib.ppo.policy import Evaluation
from attrlib.ppo.trainer import Trainer

# These change no action, reward or image. The time limit is read apart.
_PASSIVE = {"Image", "ImgObsWrapper", "OrderEnforcing", "PassiveEnvChecker", "TimeLimit"}
_PASSIVE |= {"Monitor", "RecordEpisodeStatistics"}


class GridWorld:
    """Every state of a `MiniGrid-Empty` env with a fixed start, found by stepping the env itself."""

    def __init__(self, env_id: EnvSource = "MiniGrid-Empty-8x8-v0") -> None:
        env = make_env(env_id)
        room: Any = env.unwrapped
        self._rules, self.horizon = _rules(env), int(min(time_limit(env), 2**31))
        env.reset(seed=0)
        cells = list(itertools.product(range(1, room.width - 1), range(1, room.height - 1), range(4)))
        index = {cell: i for i, cell in enumerate(cells)}
        self.size, self.max_steps = room.width, room.max_steps
        self.states = pd.DataFrame(cells, columns=["x", "y", "direction"])
        """A row a state. Directions 0 to 3 are east, south, west and north, and y grows downwards."""
        self.start = index[*room.agent_pos, room.agent_dir]
        self.following = np.zeros((len(cells), room.action_space.n), np.int64)
        """The state that each action leads to from each state."""
        self.wins = np.zeros(self.following.shape, bool)
        """Whether that step reaches the goal."""
        views = []
        for (state, action), _ in np.ndenumerate(self.following):
            room.agent_pos, room.agent_dir, room.step_count = cells[state][:2], cells[state][2], 0
            if action == 0:
                views.append(room.gen_obs()["image"])
            self.wins[state, action] = room.step(action)[2]
            self.following[state, action] = index[*room.agent_pos, room.agent_dir]
        self.observations = np.array(views)
        """What the agent sees in each state. Some states look alike."""

    @checked
    def probabilities(self, trainer: Trainer, weights: dict[str, Tensor] | None = None) -> np.ndarray:
        """π(action | state), of shape (states, actions), for the trainer's policy or for `weights`."""
        if _rules(trainer.envs[0]) != self._rules:
            raise ValueError("The trainer's room or time limit is not this one. Use GridWorld(trainer.env).")
        parameters = trainer.state.parameters if weights is None else trainer.policy.flatten(weights)
        return softmax(Actor(trainer.policy, parameters).heads(self.observations)[0].astype(float), axis=1)

    def expected_return(self, trainer: Trainer, weights: dict[str, Tensor] | None = None) -> float:
        """The mean return over infinitely many episodes. The goal pays `1 - 0.9 steps / max_steps`."""
        return float(self._value(torch.from_numpy(self.probabilities(trainer, weights))))

    @checked
    def exact_return(self, policy: Callable[..., Evaluation]) -> Tensor:
        """The same return as a target: `influence.sgdi(run, world.exact_return)`."""
        states, actions = np.indices(self.wins.shape).reshape(2, -1)
        return self._value(policy(self.observations[states], actions).log_prob.exp().reshape(self.wins.shape))

    def _value(self, chances: Tensor) -> Tensor:
        """Work back from the time limit."""
        wins, following = (torch.as_tensor(x, device=chances.device) for x in (self.wins, self.following))
        value = chances.new_zeros(len(chances))
        for steps in range(self.horizon, 0, -1):
            value = (chances * torch.where(wins, 1 - 0.9 * steps / self.max_steps, value[following])).sum(1)
        return value[self.start]

    @checked
    def locate(self, buffers: list[Buffer]) -> pd.DataFrame:
        """`x`, `y`, `direction` and `action` of each record of consecutive buffers, as in `Run.records`."""
        found = []
        last: dict[int, int] = {}
        for buffer in buffers:
            for row, (env, action) in enumerate(zip(buffer.envs, buffer.actions, strict=True)):
                if buffer.lengths[row] == 1:
                    last[env] = self.start
                elif env not in last:
                    last[env] = self._infer(buffer, row)
                found.append(last[env])
                last[env] = self.following[last[env], action]
        seen = np.concatenate([buffer.observations for buffer in buffers])
        if not np.array_equal(self.observations[found], seen):
            raise ValueError("These buffers are not consecutive rollouts of this room.")
        actions = np.concatenate([buffer.actions for buffer in buffers])
        return self.states.take(found).reset_index(drop=True).assign(action=actions)

    def _infer(self, buffer: Buffer, first: int) -> int:
        """Where an episode stood that began before the buffer: the state that best explains what it saw."""
        states = np.arange(len(self.states))
        matches = np.zeros(len(states))
        for row in np.flatnonzero(buffer.envs == buffer.envs[first]):
            matches += (self.observations[states] == buffer.observations[row]).all((1, 2, 3))
            states = self.following[states, buffer.actions[row]]
            if buffer.dones[row]:
                break
        return int(matches.argmax())


def _rules(env: Any) -> tuple:
    """All that decides the table, for an env that can be tabulated."""
    room, others = env.unwrapped, {type(each).__name__ for each in wrappers(env)} - _PASSIVE
    if type(room).__name__ != "EmptyEnv" or room.agent_start_pos is None:
        raise ValueError(
            f"Only MiniGrid-Empty envs with a fixed start can be tabulated, not {type(room).__name__}."
        )
    if others:
        raise ValueError(f"A room inside {', '.join(sorted(others))} cannot be tabulated. Use ppo.evaluate.")
    start = *room.agent_start_pos, room.agent_start_dir
    return room.width, room.height, start, room.agent_view_size, room.max_steps, time_limit(env)
