"""Hides a warning that no reader can act on: NumPy 2.6 deprecates how Gymnasium 1.4's Acrobot appends.

The filter is set when `attrlib` is imported, so it holds whoever makes the env. The same warning from any
other module still shows. Delete this file when `tests/test_acrobot.py` says that Gymnasium is mended.
"""

import warnings

warnings.filterwarnings(
    "ignore",
    r"np\.append converted Python numeric scalars",
    FutureWarning,
    r"gymnasium\.envs\.classic_control\.acrobot",
)
