"""Every test starts from the same seed, and leaves the thread count as it found it."""

import signal

import pytest
from hypothesis import settings

import thinned
from thinned import prng

pytest.register_assert_rewrite("helpers")
collect_ignore = ["interop"]  # it needs PyTorch, so it runs only when named

# No deadline, because the first example may compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _isolated():
    prng.seed(42, 1)
    threads = thinned.get_num_threads()
    yield
    thinned.set_num_threads(threads)
