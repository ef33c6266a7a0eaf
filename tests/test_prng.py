"""The generator: its sequence, its jumps, and one stream for each thread and forked child."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import reference
from helpers import in_forked_child, needs_fork
from thinned import nn, prng

KNOWN = [0xA15C02B7, 0x7B47F409, 0xBA1D3330, 0x83D2F293, 0xBFA4784B, 0xCBED606E]
words = st.integers(0, 2**64 - 1)


def draws(source=prng):
    return [source.rand() for _ in range(6)]


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_known_sequence():
    prng.seed(42, 54)
    assert draws() == draws(prng.PCG32(42, 54)) == draws(reference.Generator(42, 54)) == KNOWN


def test_randf_is_rand_over_two_to_the_32():
    prng.seed(42, 54)
    generator = prng.PCG32(42, 54)
    for value in KNOWN:
        assert float(prng.randf()) == float(generator.randf()) == value / 2**32


@given(words, words)
def test_any_seed_matches_the_plain_loop(state, stream):
    assert draws(prng.PCG32(state, stream)) == draws(reference.Generator(state, stream))


@given(words, st.integers(0, 2000))
def test_advance_equals_drawing(state, n):
    jumped, walked = prng.PCG32(state, 9), prng.PCG32(state, 9)
    jumped.advance(n)
    for _ in range(n):
        walked.rand()
    assert jumped.get_state() == walked.get_state()


def test_long_jumps_add_up_to_the_period():
    generator = prng.PCG32(42, 54)
    generator.advance(2**63 + 5)
    assert generator.rand() != KNOWN[5]
    generator.advance(2**63 - 6)
    assert draws(generator) == KNOWN


def test_a_state_restores_the_stream_in_any_generator():
    state = prng.get_state()
    assert type(state) is tuple
    assert [type(part) for part in state] == [int, int]
    expected = draws()
    other = prng.PCG32(0, 0)
    other.set_state(state)
    prng.set_state(state)
    assert draws(other) == draws() == expected


def test_each_thread_has_its_own_generator():
    prng.seed(42, 54)
    unseeded = [in_new_thread(draws) for _ in range(3)]
    in_new_thread(lambda: prng.seed(1, 2))
    assert len({tuple(values) for values in [*unseeded, KNOWN]}) == 4
    assert draws() == KNOWN


@needs_fork
def test_children_of_an_unseeded_parent_get_different_masks():
    def mask():
        return nn.Dropout(0.5)(np.ones(256, np.float32)).data.tobytes()

    def parent():
        return [mask(), *(in_forked_child(mask) for _ in range(4)), mask()]

    # A new thread is unseeded. Its first mask creates the generator that the children could inherit.
    assert len(set(in_new_thread(parent))) == 6
