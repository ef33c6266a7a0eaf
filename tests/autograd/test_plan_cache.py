"""The cache of plans: when it is hit, and how much it keeps."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from helpers import assert_close, leaf, normal
from thinned import nn, optim
from thinned.autograd import cache
from thinned.autograd.cache import CACHE, MAX_PLANS, Cache, Visit
from thinned.kernels.buffers import Buffer
from thinned.kernels.program import Program

MB = 1 << 20


def kept_bytes(plans):
    return sum(workspace.bytes for entry in plans._entries.values() for workspace in entry.workspaces)


def use(plans, key, size, tenant=None):
    """Lease a frame, which then claims to be of that size. It gives the frame, and whether it is new."""
    workspace = plans.lease(key, lambda: SimpleNamespace(numbers=0), tenant or Visit())
    is_new = not workspace.bytes
    workspace.bytes = size
    return workspace, is_new


def test_a_new_shape_on_every_step_keeps_few_plans_and_bytes():
    CACHE.clear()
    for rows in range(1, MAX_PLANS + 40):
        assert (leaf(np.ones((rows, 512))) * 2).data[-1, -1] == 2
        assert kept_bytes(CACHE) <= cache._MIN_BUDGET + 2 * MB
    assert len(CACHE) == MAX_PLANS


def test_new_numbers_need_no_new_plan():
    network = nn.Sequential([nn.Linear(7, 33), nn.ReLU(), nn.Dropout(0.3), nn.Linear(33, 3)])
    optimizer = optim.Adam(network.parameters())

    def step(k):
        network[2].p, optimizer.lr = 0.1 * k, 0.001 * k
        optimizer.zero_grad()
        output = network(normal(8, 7, seed=k))
        loss = (output * (k + 0.25)).sum()
        loss.backward()
        optimizer.step()
        assert_close(loss.data, output.data.sum(dtype=float) * (k + 0.25))

    step(1)
    step(2)
    with mock.patch.object(Program, "__init__", side_effect=AssertionError("a new program")):
        for k in range(3, 9):
            step(k)


@pytest.mark.parametrize(("graphs", "size"), [(3, 100 * MB), (40, 10 * MB), (200, MB)])
def test_a_loop_of_large_graphs_soon_keeps_them_all_and_lets_go_when_it_ends(graphs, size):
    plans = Cache()
    made = [sum(use(plans, key, size)[1] for key in range(graphs)) for _ in range(6)]
    assert made[0] == graphs and made[3:] == [0, 0, 0]
    for key in range(100):
        use(plans, ("once", key), MB)
    assert kept_bytes(plans) <= cache._MIN_BUDGET + MB


def test_a_loop_past_the_largest_budget_stays_within_it():
    plans = Cache()
    for key in list(range(30)) * 10:
        use(plans, key, 100 * MB)
        assert kept_bytes(plans) <= cache._MAX_BUDGET + 100 * MB


def test_a_frame_has_one_tenant_at_a_time():
    plans, tenants = Cache(), [Visit() for _ in range(cache._MAX_FRAMES + 5)]
    frames = [use(plans, "same", 1, tenant)[0] for tenant in tenants]
    assert len(set(frames)) == len(tenants) and len({id(frame.plan) for frame in frames}) == 1
    assert kept_bytes(plans) == cache._MAX_FRAMES
    tenants.clear()
    assert use(plans, "same", 1)[0] in frames


def test_few_frames_that_are_mostly_memory_are_kept():
    plans = Cache()
    for key in list(range(20)) * 4:
        workspace = plans.lease(key, lambda: SimpleNamespace(numbers=0), Visit())
        if not workspace.bytes:
            workspace.matrix(Buffer(1, MB // 4))
        assert kept_bytes(plans) < (cache._MAX_BULKY_PLANS + 2) * MB


def test_a_frame_counts_the_bytes_of_its_buffers():
    workspace, _ = use(Cache(), "key", 0)
    assert workspace.matrix(Buffer(100, 1000)).memory.nbytes == workspace.bytes >= 400_000
