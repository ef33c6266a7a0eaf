"""The bump allocator."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from thinned import Arena

requests = st.tuples(
    st.lists(st.integers(1, 40), max_size=3).map(tuple), st.sampled_from([np.float32, np.uint8, np.int64])
)


@given(st.sampled_from([0, 100, 2**16]), st.lists(requests, min_size=1, max_size=10))
def test_arrays_are_aligned_and_disjoint_and_survive_growth(capacity, wanted):
    arena, arrays = Arena(capacity), []
    for k, (shape, dtype) in enumerate([*wanted, ((2**21,), np.uint8)]):
        array = arena.allocate(shape, dtype)
        assert (array.shape, array.dtype, array.ctypes.data % 64) == (shape, dtype, 0)
        assert array.flags.c_contiguous
        array[...] = k
        arrays.append(array)
    assert all((array == k).all() for k, array in enumerate(arrays))
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
    assert arena.used >= sum(array.nbytes for array in arrays)


def test_defaults_and_an_empty_array():
    arena = Arena()
    assert arena.used == 0
    assert arena.allocate((0, 3)).shape == (0, 3)
    assert arena.allocate((2, 3)).dtype == np.float32


def test_rewind_hands_out_the_same_memory():
    arena = Arena(4096)
    first = arena.allocate((10, 10))
    arena.rewind()
    assert arena.used == 0
    assert arena.allocate((10, 10)).ctypes.data == first.ctypes.data


def test_a_grown_arena_settles():
    arena, rounds = Arena(), []
    for _ in range(3):
        # The arrays are kept, so that a freed block cannot come back at its old address by chance.
        rounds.append([arena.allocate((n,)) for n in (10, 10**5, 10**6)])
        arena.rewind()
    assert [a.ctypes.data for a in rounds[1]] == [a.ctypes.data for a in rounds[2]]
