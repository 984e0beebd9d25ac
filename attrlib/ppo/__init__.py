"""PPO as a computation that can be replayed: one pure weighted update, and a record of its inputs."""

from attrlib.ppo.buffer import Buffer
from attrlib.ppo.config import PAPER_ACROBOT, PAPER_MINIGRID, Config
from attrlib.ppo.evaluation import evaluate
from attrlib.ppo.gridworld import GridWorld
from attrlib.ppo.loss import Loss, Minibatch
from attrlib.ppo.minibatches import Step
from attrlib.ppo.networks import ActorCritic
from attrlib.ppo.policy import Evaluation, Policy
from attrlib.ppo.run import Run
from attrlib.ppo.trainer import Diverged, Snapshot, Trainer
from attrlib.training import SGD, Adam, SoftClip, State, Update
from attrlib.training import clipped as hard_clip

__all__ = [
    "PAPER_ACROBOT",
    "PAPER_MINIGRID",
    "SGD",
    "ActorCritic",
    "Adam",
    "Buffer",
    "Config",
    "Diverged",
    "Evaluation",
    "GridWorld",
    "Loss",
    "Minibatch",
    "Policy",
    "Run",
    "Snapshot",
    "SoftClip",
    "State",
    "Step",
    "Trainer",
    "Update",
    "evaluate",
    "hard_clip",
]
