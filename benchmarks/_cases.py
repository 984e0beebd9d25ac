"""The training runs on which the RL features are timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gymnasium import spaces
from stable_baselines3 import PPO
from torch import manual_seed, nn

from attrlib import influence, ppo, sb3
from benchmarks import _stable_baselines

PAPER_HORIZON = 5


@dataclass(frozen=True)
class Case:
    """A window of training from a fresh start. With `recorded`, Stable-Baselines3 does the training."""

    name: str
    words: str
    env: str
    config: ppo.Config
    horizon: int
    network: Callable[[ppo.Config], nn.Module] | None = None
    recorded: bool = False

    def __str__(self):
        return f"{self.words}, H = {self.horizon}"

    def trainer(self):
        return ppo.Trainer(self.env, self.config, policy=self.network and self.network(self.config))

    def model(self):
        """A Stable-Baselines3 model at the window's start."""
        if self.recorded:
            return PPO("MlpPolicy", self.env, n_steps=self.config.n_steps, seed=0, device="cpu")
        return _stable_baselines.twin(self.trainer())

    def window(self):
        """The run, and the utility on a fresh buffer from its final policy."""
        if self.recorded:
            model = self.model()
            return sb3.record(model, self.horizon), influence.Utility(
                sb3.collect(model, self.env, steps=self.config.n_steps), standardize=False
            )
        trainer = self.trainer()
        return trainer.train(self.horizon), influence.Utility(trainer.collect(), standardize=False)


def part_of(run):
    """As much of a run as a slow peer is given."""
    return run.window(0, min(len(run.buffers), PAPER_HORIZON))


def _layer_norm_network(config):
    """A user's own module for Pendulum: a shared trunk with layers that the presets do not have."""
    width = 96
    network = ppo.ActorCritic(spaces.Box(-1, 1, (width,)), spaces.Box(-2, 2, (1,)), config)
    manual_seed(0)
    network.encoder = nn.Sequential(nn.Linear(3, width), nn.LayerNorm(width), nn.GELU())
    return network


ACROBOT = Case("acrobot", "Acrobot preset", "Acrobot-v1", ppo.PAPER_ACROBOT, PAPER_HORIZON)
MINIGRID = Case("minigrid", "MiniGrid preset", "MiniGrid-Empty-8x8-v0", ppo.PAPER_MINIGRID, PAPER_HORIZON)
SMALL = Case("small", "CartPole, Adam, 256 records", "CartPole-v1", ppo.Config(n_steps=256), 1)
LONG = replace(ACROBOT, name="long", horizon=10 * PAPER_HORIZON)
WIDE = Case(
    "wide",
    "Acrobot, 11 times the parameters",
    ACROBOT.env,
    replace(ACROBOT.config, net_arch=(224, 224)),
    horizon=1,
)
UNTUNED = Case(
    "untuned",
    "Pendulum, Adam, 4 envs, a LayerNorm trunk",
    "Pendulum-v1",
    ppo.Config(n_envs=4, n_steps=512, batch_size=128, net_arch=(48,)),
    horizon=1,
    network=_layer_norm_network,
)
RECORDED = Case("sb3", "Stable-Baselines3's own CartPole run", "CartPole-v1", ppo.Config(), 1, recorded=True)
CASES = (ACROBOT, MINIGRID, SMALL, LONG, WIDE, UNTUNED, RECORDED)
