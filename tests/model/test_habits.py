"""Pure losses, inputs with more axes, gradients in callbacks, and signal handlers in C."""

import faulthandler
import signal

import numpy as np
import pytest

from helpers import assert_close, compiled, dataset, normal
from thinned import Callback, Model, autograd, nn

X, y = dataset()


class Pinball(nn.Loss):
    def __init__(self, reduce):
        self.reduce = reduce
        self.quantile = np.array([0.9])
        self.calls = 0

    def __call__(self, output, target):
        self.calls += 1
        error = target - output[:, 0]
        return self.reduce(autograd.maximum(error * self.quantile, error * (self.quantile - 1)))


class LowerQuantile(Callback):
    def on_epoch(self, model, history):
        model.loss.function.quantile -= 0.1


@pytest.mark.parametrize("callbacks", [[], [LowerQuantile()]])
@pytest.mark.parametrize(
    ("reduce", "replays"),
    [(lambda e: e, True), (lambda e: e.mean(), True), (lambda e: e / float(e.data.max()), False)],
)
def test_a_pure_loss_gives_the_same_results_with_fewer_calls(reduce, replays, callbacks):
    results, calls = [], []
    for pure in (False, True):
        loss = Pinball(reduce)
        loss.pure = pure
        model = compiled(loss=loss, epochs=3, batch_size=8 if len(X) % 8 else 9)
        history = model.train(X, X[:, 0], validation_data=(X[:30], X[:30, 0]), callbacks=callbacks)
        results.append([*history.loss, *history.val_loss, *model.predict(X).ravel()])
        calls.append(loss.calls)
    assert_close(*results)
    assert (calls[1] < calls[0] / 2) == replays


def test_an_evaluator_follows_what_a_pure_function_reads():
    scale = [1.0]

    def loss(output, target):
        return (output - target) ** 2 * scale[0]

    loss.pure = True
    rows, targets = normal(600, 7), normal(600, 3)
    model = compiled(loss=loss)
    evaluate = model.evaluator(rows, targets)
    for scale[0] in (1.0, 2.0, 3.0):
        assert_close(evaluate(), scale[0] * np.mean((model.predict(rows) - targets) ** 2))


def test_more_axes_train_as_their_flattened_rows_do():
    images = normal(len(X), 2, 3)
    results = []
    for rows in (images, images.reshape(-1, 6)):
        model = compiled([("Flatten",), ("Dropout", 0.2), ("Linear", 6, 3)], epochs=2)
        history = model.train(rows, y, validation_data=(rows, y))
        results.append([*history.val_loss, model.evaluate(rows, y), *model.sample(rows, 2).ravel()])
    assert_close(*results)
    images[4, 1, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in row 4"):
        model.predict(images)


def test_validation_sequences_may_have_another_length():
    class Pooled(nn.Module):
        def forward(self, x):
            return x.mean(1)

    model = Model([nn.Linear(4, 3), Pooled()])
    model.compile(epochs=1)
    longer = normal(len(y), 9, 4)
    history = model.train(normal(len(y), 5, 4), y, validation_data=(longer, y))
    assert_close(history.val_loss, [nn.CrossEntropyLoss()(model.predict(longer), y).item()])


def test_a_callback_is_told_how_to_get_a_gradient():
    norms = []

    class Reads(Callback):
        def on_step(self, model, step):
            with pytest.raises(RuntimeError, match="keeps no"):
                norms.append(model.layers[0].weight.grad)
            model.loss(model.network(X), y).backward()
            norms.append(np.linalg.norm(model.layers[0].weight.grad))

    compiled(epochs=1).train(X, y, callbacks=[Reads()])
    assert len(norms) > 1 and all(norms)


@pytest.mark.skipif(not hasattr(faulthandler, "register"), reason="It needs POSIX signals.")
def test_a_handler_in_c_outlasts_training(tmp_path):
    seen = []

    class Signals(Callback):
        def on_epoch(self, model, history):
            signal.raise_signal(signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(True))
    with open(tmp_path / "dumps", "w") as dumps:
        faulthandler.register(signal.SIGUSR1, dumps, all_threads=False, chain=True)
        try:
            compiled(epochs=1).train(X, y, callbacks=[Signals()])
            signal.raise_signal(signal.SIGUSR1)
        finally:
            faulthandler.unregister(signal.SIGUSR1)
            signal.signal(signal.SIGUSR1, before)
    assert len(seen) == (tmp_path / "dumps").read_text().count("most recent call first") == 2


def test_a_pure_function_may_call_a_built_in_loss():
    calls = []

    def loss(output, target):
        calls.append(target)
        return nn.CrossEntropyLoss()(output, target)

    loss.pure = True
    own = compiled(loss=loss, epochs=3)
    history = own.train(X, y)
    assert len(calls) <= 3  # in 15 steps, since each call makes a recording
    assert_close(history.loss, compiled(epochs=3).train(X, y).loss)
    with pytest.raises(ValueError, match="label 3"):
        own.train(X, np.append(y[:-1], 3))
