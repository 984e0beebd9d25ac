"""The discard rule that LIF and IIF share."""

from collections.abc import Callable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from attrlib import ppo
from attrlib.arguments import checked
from attrlib.influence.targets import Target

type Scorer = Callable[[ppo.Run, Target], np.ndarray]


@checked
def keep(scores: ArrayLike, discard: float) -> np.ndarray:
    """A mask that drops the lowest fraction `discard` of the *negative* scores, rounded down.

    So `discard=1` drops every score below 0, and no setting drops any other.
    """
    require_ratio(discard)
    values = np.asarray(scores, dtype=np.float64)
    if values.ndim != 1 or not np.isfinite(values).all():
        raise ValueError("scores must be a vector of finite numbers.")
    count = int(discard * (values < 0).sum() + 1e-9)  # 0.29 * 100 is a hair below 29
    mask = np.ones(len(values), bool)
    mask[np.argsort(values, kind="stable")[:count]] = False
    return mask


def require_ratio(discard: float) -> None:
    if not isinstance(discard, Real) or not 0 <= discard <= 1:
        raise ValueError(f"discard must be a fraction between 0 and 1, such as 0.1 for 10%, not {discard!r}.")
