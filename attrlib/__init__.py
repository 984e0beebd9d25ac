"""Which training data made this policy or controller better or worse?"""

from attrlib import _acrobot  # noqa: F401
