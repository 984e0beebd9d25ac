"""Record your own Stable-Baselines3 PPO model as a `Run`, and collect targets from its checkpoints."""

from importlib.util import find_spec

if find_spec("stable_baselines3") is None:
    raise ModuleNotFoundError("attrlib.sb3 needs Stable-Baselines3: `pip install 'attrlib[sb3]'`.")

from attrlib.sb3.collecting import collect
from attrlib.sb3.explain import explain
from attrlib.sb3.recording import record

__all__ = ["collect", "explain", "record"]
