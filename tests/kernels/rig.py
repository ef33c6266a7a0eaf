"""Strategies, and switches that send small inputs down the paths that large ones take."""

import contextlib
import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import strategies as st

import thinned
from thinned.autograd.cache import CACHE
from thinned.autograd.graph import Graph
from thinned.kernels import blocks, host, stages
from thinned.kernels import threads as pool
from thinned.kernels.buffers import Buffer
from thinned.kernels.matrix import Padding
from thinned.kernels.program import Frame
from thinned.planner import products, thinning
from thinned.planner.operands import Value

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
def planning_with(module, **constants):
    """Plans are cached by structure alone, so none may cross into or out of the block."""
    CACHE.clear()
    try:
        with mock.patch.multiple(module, **constants):
            yield
    finally:
        CACHE.clear()


@contextlib.contextmanager
def split_over(n):
    """Share out all work among n threads, however little it is."""
    before = thinned.get_num_threads()
    thinned.set_num_threads(n)
    try:
        with planning_with(stages, _MIN_TASK_CYCLES=1), mock.patch.object(pool, "_WAKING_CYCLES", 0):
            yield
    finally:
        thinned.set_num_threads(before)


def on_path(path):
    """Take the sparse or the dense products wherever a layer has both. With None, each block chooses."""
    if path is None:
        return contextlib.nullcontext()
    share = {"sparse": 100.0, "dense": -1.0}[path]
    return planning_with(products, _MAX_SPARSE_SHARE=share, _MIN_DENSE_ROWS=0)


def with_zeros(x, share):
    return np.where(np.random.default_rng(x.shape).random(x.shape) < share, np.float32(0), x)


def patchy(x):
    """With few zeros in some blocks and many in the others, so that both paths meet in one product."""
    down, across = np.indices(x.shape)
    block = across * blocks.column_blocks(x.shape[1]) // x.shape[1] + down // blocks.BLOCK
    return with_zeros(x, np.where(block % 2, 0.0, 0.9))


def padded(matrix):
    """All of a matrix's memory, row by row. Of a matrix in panels it is a copy."""
    return np.hstack(list(matrix.memory)) if matrix.is_in_panels else matrix.memory


def assert_zero_padding(*matrices):
    for matrix in matrices:
        height, width = matrix.shape
        memory = padded(matrix)
        assert not memory[:, width:].any() and not memory[height:].any()


@contextlib.contextmanager
def checking_padding():
    """Check the padding of each result in its frame, since a Variable gets only a copy of the values."""
    deliver = Graph.deliver
    checked = []

    def check_and_deliver(graph, held):
        for port in graph.workspace.plan.outputs:
            assert_zero_padding(graph.workspace.matrix(port.buffer))
            checked.append(port)
        deliver(graph, held)

    with mock.patch.object(Graph, "deliver", check_and_deliver):
        yield
    assert checked


class Bench(stages.Stages):
    """Stages with a frame of their own, to call kernels directly."""

    def __init__(self, threads=1):
        super().__init__(threads)
        self.frame = Frame()

    def put(self, values, dtype="float32", padding=None):
        """A buffer of those values. Floats have the least padding that most kernels take."""
        values = np.atleast_2d(np.array(values, dtype))
        usual = Padding.VECTORS if dtype == "float32" else Padding.NONE
        return Buffer(*values.shape, dtype, usual if padding is None else padding, initial=lambda: values)

    def kept(self, mask):
        return thinning.kept_by(self, Value(mask, mask.shape), mask.width)

    def __getitem__(self, buffer):
        return self.frame.matrix(buffer).values

    def run(self, *arguments):
        self.frame.program(self).run(*arguments)
