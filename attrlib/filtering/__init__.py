"""Training that drops its own most harmful data."""

from attrlib.filtering.curves import Stopped, default_evaluator, unfiltered
from attrlib.filtering.iif import iif
from attrlib.filtering.lif import lif, pointwise_sgdi
from attrlib.filtering.refreshing import refresh
from attrlib.filtering.replaying import retrain
from attrlib.filtering.rule import keep
from attrlib.filtering.sliding import hindsight, trust

__all__ = [
    "Stopped",
    "default_evaluator",
    "hindsight",
    "iif",
    "keep",
    "lif",
    "pointwise_sgdi",
    "refresh",
    "retrain",
    "trust",
    "unfiltered",
]
