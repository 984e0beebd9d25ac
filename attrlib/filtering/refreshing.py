"""Bringing an old buffer up to date with a later policy."""

from dataclasses import replace

import numpy as np

from attrlib import ppo
from attrlib.arguments import checked
from attrlib.ppo.buffer import generalised_advantages
from attrlib.ppo.rollouts import evaluate_buffer


def with_log_probs(trainer: ppo.Trainer, buffer: ppo.Buffer) -> ppo.Buffer:
    """The buffer with the present policy's log-probabilities, so that every ratio starts at 1."""
    now = evaluate_buffer(trainer.policy, trainer.state.parameters, buffer)
    return replace(buffer, log_probs=now.log_prob.numpy())


@checked
def refresh(trainer: ppo.Trainer, buffer: ppo.Buffer) -> ppo.Buffer:
    """The buffer with the present policy's log-probabilities, and the present critic's advantages.

    A buffer does not hold the observation that follows a time limit or the rollout's end. Its stored value
    is moved by as much as the value of the observation before it has moved.
    """
    config = trainer.config
    log_probs, _, new = (x.numpy() for x in evaluate_buffer(trainer.policy, trainer.state.parameters, buffer))
    rewards, old, returns, dones, values = (
        x.reshape(config.n_envs, -1)
        for x in (buffer.rewards, buffer.values, buffer.returns, buffer.dones, new)
    )
    last = dones | (np.arange(dones.shape[1]) == dones.shape[1] - 1)
    bootstrap = returns - rewards  # on a last step, this is γ times the value that followed
    rounding = 4 * np.finfo(returns.dtype).eps * (np.abs(rewards) + np.abs(old))
    ended = dones & (np.abs(bootstrap) <= rounding)
    beyond = np.where(ended, 0.0, bootstrap / (config.gamma or 1.0) + values - old)
    following = np.where(last, beyond, np.roll(values, -1, axis=1))
    advantages = generalised_advantages(rewards, values, following, dones, config.gamma, config.gae_lambda)
    advantages = advantages.ravel().astype(new.dtype)
    return replace(buffer, log_probs=log_probs, values=new, advantages=advantages, returns=advantages + new)
