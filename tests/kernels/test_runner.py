"""The loop that replays kernel calls on many threads, with small kernels that count what it does."""

import os
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kernels import rig
from thinned.kernels import host, runner
from thinned.kernels import threads as pool
from thinned.kernels.buffers import Count
from thinned.kernels.compiler import kernel
from thinned.kernels.lang.bridge import Ints, Longs
from thinned.kernels.lang.system import atomic_add, atomic_load, invoke
from thinned.kernels.matrix import Matrix
from thinned.kernels.signature import Scratch
from thinned.kernels.threads import YIELD_CORE, get_num_threads

Counters = Annotated[Longs, "_ 1"]


@kernel
def visit(task: int, visits: Counters) -> None:
    atomic_add(visits, task, 1)


@kernel
def add_up(task: int, visits: Counters, total: Counters, limit: int, halt: Counters) -> None:
    for i in range(visits.rows):
        total[0] += visits[i, 0]
    if total[0] >= limit:
        halt[0] = 1


@kernel
def meet(
    task: int,
    arrived: Counters,
    seen: Counters,
    yield_core: int,
    own: Annotated[Ints, Scratch(lambda: (1, 1))],
) -> None:
    """Write to scratch, wait for all other tasks to do so, and read it back. It gives up in the end."""
    own[0] = task
    atomic_add(arrived, 0, 1)
    for _ in range(1_000_000):
        if atomic_load(arrived, 0) == seen.rows:
            seen[task, 0] = own[0]
            return
        invoke(yield_core)


@kernel
def stamp(task: int, clock: Counters, stamps: Counters) -> None:
    clock[0] += 1
    stamps[task, 0] = clock[0]


@kernel
def follow(task: int, before: Counters, after: Counters, tasks: int) -> None:
    for i in range(task, after.rows, tasks):
        after[i, 0] += before[i, 0] + 1


def new_bench():
    """It invites helpers whatever its stages are."""
    bench = rig.Bench(get_num_threads())
    bench.shared_cycles = 1e9
    return bench


def counters(bench, n):
    return bench.put(np.zeros((n, 1)), "int64")


def counting(tasks, limit=2**62):
    bench = new_bench()
    visits, total, halt = (counters(bench, n) for n in (tasks, 1, 1))
    bench.add(visit, tasks, visits=visits)
    bench.add(add_up, visits=visits, total=total, limit=limit, halt=halt)
    return bench, bench[visits], bench[total], bench.frame.matrix(halt)


def check_counts(tasks, steps):
    bench, visits, total, halt = counting(tasks)
    bench.run(steps, halt)
    assert (visits == steps).all()
    assert total.item() == tasks * steps * (steps + 1) // 2  # less, had a call begun before the last ended


@given(st.integers(0, 300), st.integers(0, 200), rig.threads)
@example(1000, 200, min(2 * (os.cpu_count() or 1) + 3, 200))
@example(2, 200, 5)
def test_every_task_runs_once_and_before_the_next_call(tasks, steps, threads):
    with rig.split_over(threads):
        check_counts(tasks, steps)


def test_several_callers_share_the_helpers():
    with rig.split_over(3), ThreadPoolExecutor(4) as callers:
        list(callers.map(check_counts, range(50, 90), [100] * 40))


@pytest.fixture
def own_pool(monkeypatch):
    """Helpers that are not still waiting at the boards of other tests."""
    monkeypatch.setattr(pool, "POOL", type(pool.POOL)())


@pytest.mark.parametrize("threads", [2, 5])
def test_tasks_run_side_by_side_each_with_its_own_scratch(threads, own_pool):
    check_meeting(threads)


def have_met(threads):
    bench = new_bench()
    seen = bench.put(np.full((threads, 1), -1), "int64")
    bench.add(meet, threads, arrived=counters(bench, 1), seen=seen, yield_core=YIELD_CORE)
    bench.run()
    slots = bench[seen][:, 0].tolist()
    assert all(slot in (task, -1) for task, slot in enumerate(slots))
    return -1 not in slots


def check_meeting(threads):
    # On a busy machine a helper may come and go before the run begins, and nobody waits for one.
    with rig.split_over(threads):
        assert any(have_met(threads) for _ in range(10))


def wait_for_helpers_to_leave():
    board = pool.POOL.board
    for _ in range(60_000):
        if sorted(board.absent) == list(range(1, board.threads)):
            return
        time.sleep(0.001)
    pytest.fail("a helper stays for ever")


def test_helpers_leave_when_no_run_comes_and_return_for_the_next(own_pool):
    check_meeting(3)
    wait_for_helpers_to_leave()
    assert not pool.POOL.board.matrix.memory[runner.TABLE].any()
    check_meeting(3)


def test_a_helper_on_its_way_out_turns_back_for_a_run_that_has_begun():
    board, absent, tables = Matrix(np.zeros((runner.QUEUES, 1), np.int64)), [], [0, 1]

    def come_and_go(*_):
        assert not absent
        board.memory[runner.TABLE] = tables.pop()

    # A copy of the function, since real helpers may be calling the runner meanwhile.
    fake = mock.Mock(TABLE=runner.TABLE, run=mock.Mock(function=come_and_go))
    types.FunctionType(pool._help.__code__, vars(pool) | {"runner": fake})(board, absent, 1)
    assert absent == [1] and not tables


def test_helpers_that_stay_between_runs_never_use_the_table_before():
    with rig.split_over(3):
        jobs = [counting(tasks) for tasks in (2, 50, 7)]
        for _ in range(500):
            for bench, *_ in jobs:
                bench.run()
    for _, visits, total, _ in jobs:
        assert (visits == 500).all() and total.item() == len(visits) * 500 * 501 // 2


@given(rig.threads)
def test_a_halt_ends_the_run_at_once_and_the_next_run_starts_afresh(threads):
    with rig.split_over(threads):
        bench, visits, total, halt = counting(10, limit=10 + 20 + 30)
        bench.add(visit, visits=(later := counters(bench, 1)))
        bench.run(100, halt)
        assert halt.memory.item() and (visits == 3).all() and bench[later].item() == 2
        visits[:] = total[:] = halt.memory[:] = 0
        bench.run(2, halt)
        assert not halt.memory.item() and bench[later].item() == 4


def test_a_call_is_skipped_while_its_condition_is_zero():
    bench, condition = rig.Bench(), Count(1)
    bench.add(visit, 1, condition, visits=(visits := counters(bench, 1)))
    for value, expected in (1, 1), (0, 1), (1, 2):
        bench[condition][:] = value
        bench.run()
        assert bench[visits].item() == expected


def test_a_task_does_its_whole_chain_before_the_next_task_begins():
    bench = rig.Bench()
    clock, first, second = (counters(bench, n) for n in (1, 3, 3))
    for stamps in first, second:
        bench.by_rows(stamp, 3, 1e6, clock=clock, stamps=stamps)
    bench.run()
    assert (bench[first].ravel().tolist(), bench[second].ravel().tolist()) == ([1, 3, 5], [2, 4, 6])


@given(rig.rows, st.integers(1, 5), st.sampled_from([1, 1e4]), rig.threads)
def test_each_link_of_a_chain_runs_once_and_after_the_one_before(rows, links, cycles, threads):
    with rig.split_over(threads):
        bench = new_bench()
        columns = [counters(bench, rows) for _ in range(links + 1)]
        for k in range(links):
            bench.by_rows(follow, rows, cycles, before=columns[k], after=columns[k + 1])
        total = counters(bench, 1)
        bench.add(add_up, visits=columns[-1], total=total, limit=2**62, halt=counters(bench, 1))
        bench.run()
    assert [stage.chained for stage in bench.stages] == [False, *[True] * (links - 1), False]
    assert (bench[columns[-1]] == links).all() and bench[total].item() == rows * links


def test_a_kernel_with_too_many_arguments_is_refused():
    with pytest.raises(TypeError, match="over 16 arguments"):
        rig.Bench().add(mock.Mock(parameters=dict.fromkeys(range(18))))


@pytest.mark.skipif(not host.BOUNDS_CHECKED, reason="needs NUMBA_BOUNDSCHECK=1")
def test_the_bounds_check_fires(monkeypatch):
    reported, memory, bench = [], np.zeros((4, 1), np.int64), rig.Bench()
    monkeypatch.setattr(sys, "unraisablehook", lambda event: reported.append(event.exc_type))
    bench.add(visit, 4, visits=(visits := counters(bench, 3)))
    short = Matrix(memory[:3])
    bench.frame.matrix(visits).words[:] = short.words
    bench.run()
    assert reported == [IndexError]
    assert memory[:, 0].tolist() == [1, 1, 1, 0]
