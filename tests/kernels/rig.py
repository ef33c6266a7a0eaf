"""Strategies, and switches that send small inputs down the paths that large ones take."""

import contextlib
import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import strategies as st

import thinned
from thinned.autograd import products
from thinned.kernels import host, program

native_only = pytest.mark.skipif(
    host.BOUNDS_CHECKED or "NUMBA_CPU_NAME" in os.environ, reason="once is enough: it starts interpreters"
)


def around(*edges):
    return st.sampled_from([edge + k for edge in edges for k in (0, 1, -1)])


rows = around(12, 2, 6, 8, 16, 64, 128, 144, 256)
widths = around(64, 2, 8, 16, 32, 128, 144, 256, 1024)
threads = st.integers(1, 5)
zero_shares = st.sampled_from([0.5, 0.0, 0.9, 0.99, 1.0])
rates = st.sampled_from([0.5, 0.0, 0.1, 0.9, 1.0])


@contextlib.contextmanager
def split_over(n):
    """Share out all work among n threads, however little it is."""
    before = thinned.get_num_threads()
    thinned.set_num_threads(n)
    try:
        with mock.patch.multiple(program, _MIN_TASK_CYCLES=1, _MIN_HELPER_CYCLES=0):
            yield
    finally:
        thinned.set_num_threads(before)


def on_path(path):
    """Take the sparse or the dense products wherever a layer is wide enough to have both."""
    share = {"sparse": 100.0, "dense": -1.0}[path]
    return mock.patch.multiple(products, _MOST_SPARSE_SHARE=share, _FEWEST_DENSE_ROWS=0)


def with_zeros(x, share):
    return np.where(np.random.default_rng(x.shape).random(x.shape) < share, np.float32(0), x)


def assert_zero_padding(*matrices):
    for matrix in matrices:
        height, width = matrix.shape
        assert not matrix.memory[:, width:].any() and not matrix.memory[height:].any()
