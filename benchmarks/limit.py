"""The arithmetic limit: the time that a step's matrix products need at this CPU's peak."""

import numpy as np

from benchmarks.timing import seconds
from benchmarks.workloads import Workload


def peak_gflops(size: int = 2048) -> float:
    """The best rate of BLAS on a large float32 product."""
    a, b, out = np.random.default_rng(0).standard_normal((3, size, size), dtype=np.float32)
    return 2 * size**3 / min(seconds(np.matmul, a, b, out) for _ in range(8)) / 1e9


def step_flops(workload: Workload, shares: list[float] | None = None) -> float:
    """The operations in a step's products, if only these shares of each layer's inputs are multiplied.

    A layer has three products: forward, weight gradient and input gradient. The first layer has two.
    """
    shares = shares or [1.0] * len(workload.shapes)
    return sum(
        (3 if index else 2) * 2 * workload.batch * n_in * n_out * shares[index]
        for index, (n_in, n_out) in enumerate(workload.shapes)
    )


def product_ms(workload: Workload, gflops: float, shares: list[float] | None = None) -> float:
    return step_flops(workload, shares) / gflops / 1e6
