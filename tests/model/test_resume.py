"""A run that is stopped in any way, and resumed from its checkpoint, ends on the same bits."""

import itertools
import multiprocessing
import os
import signal
import time

import numpy as np
import pytest

import thinned
from every_layer import every_layer
from helpers import NORMED, Chain, bits, build, compiled, dataset, in_forked_child, needs_fork
from thinned import Callback, Model, nn, optim, prng
from thinned.model import training
from thinned.serialization import container

X, y = dataset()
# Wrong labels, so that the best epoch comes early and is not the last.
STOPPING = {"validation_data": (X[:20], (y[:20] + 1) % 3), "patience": 3}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def scheduled(layers=lambda: build(NORMED), **options):
    prng.seed(5, 6)
    model = Model(layers())
    schedules = {"schedule": optim.Warmup(1, optim.Cosine(9)), "dropout_schedule": optim.Step(2, 0.9)}
    model.compile(**{"lr": 0.02, "epochs": 6, "batch_size": 16, **schedules, **options})
    return model


def outcome(model, **options):
    history = model.train(X, y, **options)
    return bits(model), history, prng.get_state()


def resumed(path, **options):
    prng.seed(0)
    return thinned.load(path, resume=True, **options)


class At(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step(self, model, step):
        if step == self.step:
            self.action()


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def forked(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    return child


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adamw", "layers": every_layer},
        {"optimizer": "sgd", "momentum": 0.9, "clip_norm": 0.5},
        {"optimizer": "rmsprop", "momentum": 0.5, "max_norm": 1.0},
        {"optimizer": "adagrad"},
    ],
)
def test_six_epochs_against_three_and_three(path, options):
    whole, history, stream = outcome(scheduled(**options))
    model = scheduled(**options)
    first = model.train(X, y, epochs=3)
    model.save(path)
    weights, second, after = outcome(resumed(path), epochs=3)
    assert (weights, first.loss + second.loss, after) == (whole, history.loss, stream)


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, STOPPING])
@pytest.mark.parametrize("step", [1, 10, 13, 20])  # an epoch has 5
def test_ctrl_c_at_a_step(path, options, step):
    expected, model = outcome(scheduled(), **options), scheduled()
    assert options is not STOPPING or expected[1].best_epoch < len(expected[1].loss) - 1 < 5
    with pytest.raises(KeyboardInterrupt):
        model.train(X, y, checkpoint=path, callbacks=[At(step, ctrl_c)], **options)
    assert thinned.load(path).progress.steps == step
    assert outcome(model, **options) == expected
    assert outcome(resumed(path), **options) == expected


@needs_fork
@pytest.mark.parametrize("step", [3, 11, 18])
@pytest.mark.parametrize("seconds", [0, 60])
def test_a_killed_run(path, monkeypatch, step, seconds):
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", seconds)
    expected, kill = outcome(scheduled(), **STOPPING), At(step, lambda: os.kill(os.getpid(), signal.SIGKILL))
    child = forked(lambda: scheduled().train(X, y, checkpoint=path, callbacks=[kill], **STOPPING))
    child.join(60)
    assert child.exitcode == -signal.SIGKILL
    assert thinned.load(path).progress.steps == (max(1, (step - 1) // 5 * 5) if seconds else step - 1)
    assert outcome(resumed(path), **STOPPING) == expected


@needs_fork
def test_ctrl_c_from_outside_in_the_middle_of_an_epoch(path):
    rows, labels = dataset(100_000)

    def start():
        return scheduled(epochs=1, batch_size=2)

    def run():
        try:
            start().train(rows, labels, checkpoint=path)
        except KeyboardInterrupt:
            os._exit(130)

    (whole := start()).train(rows, labels)
    child = forked(run)
    while child.is_alive() and not path.exists():
        time.sleep(0.001)
    os.kill(child.pid, signal.SIGINT)
    child.join(60)
    model = resumed(path)
    assert child.exitcode == 130
    assert 0 < model.progress.position < len(rows)
    model.train(rows, labels)
    assert bits(model) == bits(whole)


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_inside_a_module_of_your_own(path, presses):
    """One waits for the step to end. A second does not, and then half a step must not be saved."""

    class Interrupted(Chain):
        calls = itertools.count(-100)

        def forward(self, x):
            x = super().forward(x)
            for _ in range(presses * (next(self.calls) == 12)):
                ctrl_c()
            return x

    def start(**options):
        return scheduled(lambda: [Interrupted(build(NORMED))], **options)

    expected = outcome(start())
    Interrupted.calls = itertools.count()
    with pytest.raises(KeyboardInterrupt):
        start().train(X, y, checkpoint=path)
    with pytest.raises(ValueError, match="into=model"):
        thinned.load(path)
    with pytest.raises(ValueError, match="same kind of optimiser"):
        resumed(path, into=start(optimizer="sgd"))
    model = resumed(path, into=start())
    assert model.progress.steps == (13 if presses == 1 else 10)
    assert outcome(model) == expected


def test_a_schedule_of_your_own_is_never_dropped_silently(path):
    scheduled(schedule=lambda epoch: 0.5).save(path)
    with pytest.raises(ValueError, match="into=model"):
        resumed(path)
    with pytest.raises(ValueError, match="compile"):
        thinned.load(path).train(X, y)


def test_weights_only(path):
    model = compiled(NORMED)
    model.train(X, y)
    model.save(path, weights_only=True)
    assert set(container.read(path)[0]) == set(model.state_dict())
    assert thinned.load(path).evaluate(X, y) == model.evaluate(X, y)
    assert len(thinned.load(path).train(X, y).loss) == 2
    with pytest.raises(ValueError, match="weights_only"):
        resumed(path)


@needs_fork
def test_a_child_killed_while_saving_leaves_a_whole_file(path):
    model, torn = Model([nn.Linear(300, 300)]), 0

    def save_for_ever():
        for k in itertools.count():
            model.layers[0].weight.data[:] = k
            model.save(path)

    def temporary():
        return list(path.parent.glob(".thinned-*"))

    model.layers[0].weight.data[:] = -1
    model.save(path)
    for attempt in range(40):
        child, deadline = forked(save_for_ever), time.monotonic() + 20
        while not temporary() and time.monotonic() < deadline:
            time.sleep(0)
        time.sleep(attempt % 8 * 0.0005)
        child.kill()
        child.join()
        assert np.ptp(thinned.load(path).state_dict()["0.weight"]) == 0
        assert time.monotonic() < deadline, "no save began"
        for left in temporary():
            torn += 1
            left.unlink()
    assert torn, "no kill fell inside a save"


@needs_fork
def test_a_full_disk_leaves_the_checkpoint_and_a_run_that_can_go_on(path):
    import resource

    expected, model = outcome(scheduled()), scheduled()
    model.save(path)
    before = path.read_bytes()

    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # the system refuses a write halfway
        try:
            model.train(X, y, checkpoint=path)
        except OSError:
            return outcome(model)

    assert in_forked_child(run) == expected
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
