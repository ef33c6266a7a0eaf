"""The training loop: continuing, shuffling, validation, callbacks, and what must not be fused."""

import numpy as np
import pytest

import reference
from helpers import NORMED, SMALL, Chain, assert_close, bits, build, compiled, dataset, state_of
from thinned import Callback, Model, nn, optim, prng

X, y = dataset()
VALIDATION = dataset(40, seed=1)


class EachEpoch(Callback):
    def __init__(self, action):
        self.action = action

    def on_epoch(self, model, history):
        return self.action(model, history)


class Recorder(nn.Module):
    """Keeps every batch that it is given, without copying it."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x.data)
        return x


def test_it_learns():
    model = compiled(lr=0.01, epochs=15)
    history = model.train(*dataset(500))
    assert len(history.loss) == 15
    assert history.loss[-1] < history.loss[0] / 2
    assert np.mean(model.predict(VALIDATION[0]).argmax(axis=1) == VALIDATION[1]) >= 0.85


def test_the_defaults_are_ten_epochs_of_adam_in_batches_of_128():
    recorder = Recorder()
    model = Model([recorder, nn.Linear(7, 3)])
    model.compile()
    model.train(*dataset(130))
    assert [len(batch) for batch in recorder.seen] == [128, 2] * 10
    assert (type(model.optimizer), model.optimizer.lr) == (optim.Adam, 1e-3)


@pytest.mark.parametrize("scheduled", [False, True])
def test_training_again_continues(scheduled):
    options = {"epochs": 4, "schedule": optim.Cosine(10) if scheduled else None}
    whole = compiled(NORMED, **options)
    losses = whole.train(X, y, epochs=10).loss
    parts = compiled(NORMED, **options)
    assert [loss for n in (None, 2, None) for loss in parts.train(X, y, epochs=n).loss] == list(losses)
    assert bits(parts) == bits(whole)


def test_an_interrupted_run_is_finished_by_the_next_call():
    def interrupt(model, history):
        if len(history.loss) == 2:
            raise KeyboardInterrupt

    whole = compiled(epochs=5)
    losses = whole.train(X, y).loss
    model = compiled(epochs=5)
    with pytest.raises(KeyboardInterrupt):
        model.train(X, y, callbacks=[EachEpoch(interrupt)])
    assert model.train(X, y).loss == losses
    assert bits(model) == bits(whole)


def test_shuffling_visits_each_row_once_in_a_new_order():
    recorder = Recorder()
    model = Model([recorder, nn.Linear(7, 3)])
    model.compile(epochs=2, batch_size=16)
    model.train(X, y)
    epochs = np.concatenate(recorder.seen)[:, 0].reshape(2, -1).tolist()
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(X[:, 0].tolist())
    assert len({tuple(order) for order in [*epochs, X[:, 0].tolist()]}) == 3


def test_a_users_forward_runs_every_step_and_may_keep_its_input():
    recorder = Recorder()
    model = Model([nn.Linear(7, 9), nn.ReLU(), recorder, nn.Linear(9, 3)])
    model.compile(optimizer="sgd", lr=1e-12, epochs=2, batch_size=16)
    model.train(X, y, shuffle=False)
    assert_close(np.concatenate(recorder.seen), np.tile(np.maximum(model.layers[0](X).data, 0), (2, 1)))


def test_a_branch_that_is_not_taken_is_not_updated():
    class Alternating(Chain):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return self.parts[self.calls % 2](x)

    layers = [nn.Linear(7, 3), nn.Linear(7, 3)]
    model = Model([Alternating(layers)])
    model.compile(epochs=1)
    for taken in "101":
        before = state_of(layers)
        model.train(X, y)
        assert {key[0] for key, now in state_of(layers).items() if (now != before[key]).any()} == {taken}


@pytest.mark.parametrize("wrap", [list, lambda layers: [Chain(layers)]], ids=["built-in", "users"])
def test_a_linear_used_twice_gets_one_update_from_the_summed_gradient(wrap):
    spec = [("Linear", 7, 7), ("Tanh",), ("Linear", 7, 7)]
    shared = nn.Linear(7, 7)
    layers = [shared, nn.Tanh(), shared]
    twin, rule = reference.Network(spec, state_of(layers)), reference.Optimizer("Adam", lr=0.01, eps=1e-3)
    for _ in range(3):
        grads = twin.backward((np.exp(reference.log_softmax(twin.forward(X))) - np.eye(7)[y]) / len(X))
        rule.step(twin.state, {key: grads["0" + key[1:]] + grads["2" + key[1:]] for key in grads})
    model = Model(wrap(layers))
    model.compile(lr=0.01, eps=1e-3, epochs=3)
    model.train(X, y)
    assert model.num_parameters() == 56
    for key, value in state_of(layers).items():
        assert_close(value, twin.state[key], name=key)


def test_looking_at_a_model_between_epochs_changes_nothing(tmp_path):
    def look(model, history):
        model.predict(X)
        model.evaluate(*VALIDATION)
        model.save(tmp_path / "model.safetensors")
        print(model, model.summary(), model.state_dict())

    plain = compiled(NORMED, epochs=3)
    plain.train(X, y)
    watched = compiled(NORMED, epochs=3)
    watched.train(X, y, validation_data=VALIDATION, callbacks=[EachEpoch(look)])
    assert bits(watched) == bits(plain)


def test_rates_changed_between_steps_are_used_at_once():
    rates = [(0, 0.1), (0.5, 0.1), (0.2, 0.3), (1, 0.3), (0, 0.05), (0.7, 0.2)]
    waiting = rates[1:]

    class Changer(Callback):
        def on_step(self, model, step):
            if waiting:
                model.layers[2].p, model.optimizer.lr = waiting.pop(0)

    spec = [*SMALL[:2], ("Dropout", 0), SMALL[3]]
    model = compiled(spec, optimizer="sgd", lr=0.1, batch_size=10, epochs=1)
    twin = reference.Network(spec, model.state_dict(), reference.Generator(1, 2))
    prng.seed(1, 2)
    model.train(X[:60], y[:60], shuffle=False, callbacks=[Changer()])
    for (p, lr), X_batch, y_batch in zip(rates, np.split(X[:60], 6), np.split(y[:60], 6), strict=True):
        spec[2] = ("Dropout", p)
        reference.train(twin, reference.Optimizer("SGD", lr), X_batch, y_batch, 10, 1)
    for key, value in model.state_dict().items():
        assert_close(value, twin.state[key], name=key)


def test_dropout_stays_on_after_validation():
    def last_loss(p):
        model = compiled([*SMALL[:2], ("Dropout", p), SMALL[3]], lr=0.01, epochs=20)
        return model.train(X, y, validation_data=VALIDATION).loss[-1]

    assert last_loss(0) < 0.2
    assert last_loss(0.99) > 0.6


def test_validation_loss_is_evaluate_after_each_epoch():
    seen = []
    watcher = EachEpoch(lambda model, history: seen.append(model.evaluate(*VALIDATION)))
    history = compiled(epochs=3).train(X, y, validation_data=VALIDATION, callbacks=[watcher])
    assert len(seen) == 3
    assert_close(history.val_loss, seen)


def test_early_stopping_restores_the_best_weights():
    snapshots = []
    watcher = EachEpoch(lambda model, history: snapshots.append(bits(model)))
    model = compiled(NORMED, lr=0.03, epochs=200)
    noisy = np.where(np.arange(len(y)) % 3, y, (y + 1) % 3)
    history = model.train(X, noisy, validation_data=VALIDATION, patience=3, callbacks=[watcher])
    best = int(np.argmin(history.val_loss))
    assert history.best_epoch == best
    assert len(history.loss) == best + 1 + 3
    assert bits(model) == snapshots[best] != snapshots[-1]


def test_callbacks_see_every_step_and_can_stop_training():
    steps = []

    class Counter(Callback):
        def on_step(self, model, step):
            steps.append(step)

    stop = EachEpoch(lambda model, history: len(history.loss) == 2)
    assert len(compiled(epochs=9).train(X, y, callbacks=[Counter(), stop]).loss) == 2
    assert np.diff(steps).tolist() == [1] * 9


def test_an_optimiser_instance_trains_like_its_name():
    named = compiled(optimizer="rmsprop", lr=0.003, momentum=0.5)
    named.train(X, y)
    prng.seed(5, 6)
    model = Model(build(SMALL))
    optimizer = optim.RMSprop(model.parameters(), lr=0.003, momentum=0.5)
    model.compile(optimizer=optimizer, epochs=2, batch_size=16)
    model.train(X, y)
    assert model.optimizer is optimizer
    assert bits(model) == bits(named)


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.asfortranarray, read_only, np.float64, lambda a: np.repeat(a, 2, axis=0)[::2]],
    ids=["lists", "column-major", "read-only", "float64", "strided"],
)
def test_any_form_of_the_same_data_gives_the_same_bits(convert, shuffle):
    plain = compiled()
    plain.train(X, y, shuffle=shuffle)
    model = compiled()
    model.train(convert(X), convert(y), shuffle=shuffle)
    assert bits(model) == bits(plain)
    np.testing.assert_array_equal(model.predict(convert(X)), plain.predict(X))


def test_the_callers_arrays_are_left_alone():
    arrays = [X.copy(), y.copy(), np.full(len(y), 3, np.float32)]
    compiled([("ReLU",), ("Dropout", 0.5), *SMALL]).train(*arrays[:2], sample_weight=arrays[2], shuffle=False)
    assert all(map(np.array_equal, arrays, [X, y, np.full(len(y), 3)]))


def test_no_progress_bar_off_a_terminal(capsys):
    compiled().train(X, y)
    assert not {"\r", "\x1b"} & set("".join(capsys.readouterr()))
