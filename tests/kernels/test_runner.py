"""The loop that replays kernel calls on many threads, with small kernels that count what it does."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kernels import rig
from thinned.kernels import host
from thinned.kernels.compiler import kernel
from thinned.kernels.lang.bridge import Ints, Longs
from thinned.kernels.lang.system import atomic_add, atomic_load, invoke
from thinned.kernels.matrix import Count, Matrix
from thinned.kernels.program import Program, Scratch
from thinned.kernels.threads import YIELD_CORE


@kernel
def visit(task: int, visits: Longs) -> None:
    atomic_add(visits, task, 1)


@kernel
def add_up(task: int, visits: Longs, total: Longs, limit: int, halt: Longs) -> None:
    for i in range(visits.rows):
        total[0] += visits[i, 0]
    if total[0] >= limit:
        halt[0] = 1


@kernel
def meet(task: int, arrived: Longs, seen: Longs, yield_core: int, own: Ints) -> None:
    """Write to scratch, wait for all other tasks to do so, and read it back. It gives up in the end."""
    own[0] = task
    atomic_add(arrived, 0, 1)
    for _ in range(20_000_000):
        if atomic_load(arrived, 0) == seen.rows:
            seen[task, 0] = own[0]
            return
        invoke(yield_core)


def counters(n):
    return Matrix(np.zeros((n, 1), np.int64))


def counting(tasks, limit=2**62):
    program, visits, total = Program(), counters(tasks), counters(1)
    program.add(visit, visits, tasks=tasks)
    program.add(add_up, visits, total, limit, program.halt)
    return program, visits.memory, total.memory


def check_counts(tasks, steps):
    program, visits, total = counting(tasks)
    assert program.run(steps)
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


@pytest.mark.parametrize("threads", [2, 5])
def test_tasks_run_side_by_side_each_with_its_own_scratch(threads):
    with rig.split_over(threads):
        program, seen = Program(), Matrix(np.full((threads, 1), -1, np.int64))
        program.add(meet, counters(1), seen, YIELD_CORE, Scratch(1, 1), tasks=threads)
        program.run()
    assert seen.memory[:, 0].tolist() == list(range(threads))


@given(rig.threads)
def test_a_halt_ends_the_run_at_once_and_the_next_run_starts_afresh(threads):
    with rig.split_over(threads):
        (program, visits, total), later = counting(10, limit=10 + 20 + 30), counters(1)
        program.add(visit, later)
        assert not program.run(100)
        assert (visits == 3).all() and later.memory.item() == 2
        visits[:] = total[:] = 0
        assert program.run(2)
        assert later.memory.item() == 4


def test_a_call_is_skipped_while_its_condition_is_zero():
    program, visits, condition = Program(), counters(1), Count(1)
    program.add(visit, visits, when=condition)
    for value, expected in (1, 1), (0, 1), (1, 2):
        condition.memory[:] = value
        program.run()
        assert visits.memory.item() == expected


def test_a_kernel_with_too_many_arguments_is_refused():
    wide = mock.Mock(dtypes=[None] * 18)
    with pytest.raises(TypeError, match="more than 16 arguments"):
        Program().add(wide, *range(17))


def test_a_matrix_of_the_wrong_dtype_is_refused():
    with pytest.raises(TypeError, match="int64"):
        Program().add(visit, Matrix(np.zeros(4, np.float32)))


@pytest.mark.skipif(not host.BOUNDS_CHECKED, reason="needs NUMBA_BOUNDSCHECK=1")
def test_the_bounds_check_fires(monkeypatch):
    reported, memory, program = [], np.zeros((4, 1), np.int64), Program()
    monkeypatch.setattr(sys, "unraisablehook", lambda event: reported.append(event.exc_type))
    program.add(visit, Matrix(memory[:3]), tasks=4)
    program.run()
    assert reported == [IndexError]
    assert memory[:, 0].tolist() == [1, 1, 1, 0]
