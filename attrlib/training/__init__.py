"""Training as a computation that can be replayed: one pure weighted update, and a record of its inputs."""

from attrlib.training.clipping import SoftClip, clipped
from attrlib.training.model import Model
from attrlib.training.optimisers import SGD, Adam, State
from attrlib.training.recorder import Recorder
from attrlib.training.run import Run, Step
from attrlib.training.update import Update

__all__ = ["SGD", "Adam", "Model", "Recorder", "Run", "SoftClip", "State", "Step", "Update", "clipped"]
