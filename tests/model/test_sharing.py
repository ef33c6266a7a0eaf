"""The choice between training alone and with helpers, on a made-up clock."""

import pickle
from unittest import mock

import pytest

import thinned
from helpers import bits, build, dataset
from thinned import Model, prng
from thinned.kernels import threads
from thinned.model.sharing import Sharing


@pytest.fixture(autouse=True)
def two_threads():
    thinned.set_num_threads(2)


def over_best(sharing, alone, helped, slice_steps, seconds=5.0):
    """The time of its steps over that of the faster way, when a step takes `alone` or `helped` seconds."""
    spent = 0.0
    taken = 0
    while spent < seconds:
        steps = sharing.limit(slice_steps)
        assert 1 <= steps <= slice_steps
        cost = steps * (alone if sharing.alone else helped)
        sharing.count(steps, cost)
        spent += cost
        taken += steps
    return spent / (taken * min(alone, helped))


@pytest.mark.parametrize("slice_steps", [1, 7, 200])
@pytest.mark.parametrize("alone, helped", [(6e-5, 1.1e-4), (2.3e-4, 1.3e-4), (5e-5, 5.1e-5), (9e-4, 2e-4)])
def test_it_stays_near_the_faster_way(alone, helped, slice_steps):
    assert over_best(Sharing(), alone, helped, slice_steps) < 1.02


def test_it_follows_cores_that_move():
    sharing = Sharing()
    for helped in (4e-5, 1e-4, 4e-5, 1e-4):
        assert over_best(sharing, 6e-5, helped, 200) < 1.07


def test_a_slow_first_step_is_forgotten():
    sharing = Sharing()
    sharing.count(50, 0.04)
    assert over_best(sharing, 2e-4, 1e-4, 200) < 1.02


def test_long_steps_are_never_tried_alone():
    assert over_best(Sharing(), 0.1, 0.002, 25) == pytest.approx(1)


def trained(count):
    """Its bits, and for each run of a table whether helpers could join."""
    prng.seed(3, 4)
    model = Model(build([("Linear", 300, 400), ("ReLU",), ("Dropout", 0.4), ("Linear", 400, 7)]))
    model.compile(epochs=4, batch_size=100)
    run = mock.Mock(wraps=threads.runner.run.function)
    with mock.patch.object(Sharing, "count", count), mock.patch.object(threads.runner.run, "function", run):
        model.train(*dataset(500, 300, 7), verbose=False)
    led = [call.args for call in run.call_args_list if call.args[3] > 1]  # of several steps
    return bits(model), {arguments[1] != threads._NO_HELPERS.address for arguments in led}


def test_the_choice_reaches_the_kernels_and_changes_no_bit():
    def always(alone):
        return lambda sharing, *_: setattr(sharing, "alone", alone)

    helped_bits, helped_runs = trained(always(False))
    alone_bits, alone_runs = trained(always(True))
    assert (helped_runs, alone_runs) == ({True}, {False})
    assert alone_bits == helped_bits
    assert not threads.POOL.board.closed


def test_a_pickle_holds_no_times():
    model = Model(build([("Linear", 3, 2)]))
    before = pickle.dumps(model)
    model.sharing.count(100, 0.01)
    assert pickle.dumps(model) == before
    assert not pickle.loads(before).sharing.alone
