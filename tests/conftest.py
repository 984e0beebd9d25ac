"""Settings for every test: one thread a process, no windows, and the same examples on every run."""

import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

# Libraries read these as they load; threadpool_limits covers any that a plugin has loaded already.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", MPLBACKEND="agg")
threadpool_limits(1)

settings.register_profile(
    "attrlib", derandomize=True, deadline=None, max_examples=40, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("attrlib")


@pytest.fixture
def interruptible():
    """A shell starts its background jobs deaf to Ctrl-C, and their children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
