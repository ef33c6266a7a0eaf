"""Training never throws away what it has learned."""

import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest
import scipy.sparse

import thinned
from helpers import Chain, bits, build, compiled, dataset, needs_fork
from thinned import Callback, Model, optim, prng
from thinned.serialization import container

X, y = dataset()
HELD_OUT = X[:20], (y[:20] + 1) % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


class At(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step(self, model, step):
        if step == self.step:
            self.action(model)


def ctrl_c(model):
    raise KeyboardInterrupt


def interrupted(rows=X, **options):
    model = compiled(epochs=6)
    with pytest.raises(KeyboardInterrupt):
        model.train(rows, y, callbacks=[At(12, ctrl_c)], **options)
    return model


def uninterrupted(**options):
    model = compiled(epochs=6)
    model.train(X, y, **options)
    return bits(model)


def finished(path):
    prng.seed(0)
    model = thinned.load(path, resume=True)
    model.train(X, y, checkpoint=path)
    return bits(model)


@pytest.mark.parametrize("from_file", [False, True])
def test_a_run_remembers_its_arguments(path, from_file):
    options = {"validation_data": HELD_OUT, "patience": 3, "shuffle": False}
    expected = uninterrupted(**options)
    model = interrupted(checkpoint=path, **options)
    model = thinned.load(path, resume=True) if from_file else model
    model.train(np.asfortranarray(X, np.float64), y, validation_data=HELD_OUT)
    assert bits(model) == expected


ONE_CELL = X.copy()
ONE_CELL[33, 2] += 1


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"validation_data": None}, "same validation_data"),
        ({"validation_data": (X[:20], y[:20])}, "same validation_data"),
        ({"X": ONE_CELL}, "another X"),
        ({"y": (y + 1) % 3}, "another X"),
        ({"sample_weight": np.arange(70)}, "another X"),
        ({"X": X[:50], "y": y[:50]}, "70 rows"),
        ({"shuffle": False}, "shuffle=True"),
        ({"patience": 1}, "patience=3"),
    ],
)
def test_other_arguments_are_refused_before_any_step(path, from_file, change, cause):
    model = interrupted(checkpoint=path, validation_data=HELD_OUT, patience=3)
    model = thinned.load(path, resume=True) if from_file else model
    before, file = bits(model), path.read_bytes()
    with pytest.raises(ValueError, match=f"{cause}.*epochs="):
        model.train(**{"X": X, "y": y, "validation_data": HELD_OUT, "checkpoint": path, **change})
    assert (bits(model), path.read_bytes()) == (before, file)
    model.train(X, y, validation_data=HELD_OUT)
    assert bits(model) == uninterrupted(validation_data=HELD_OUT, patience=3)


def test_sparse_rows_are_known_again():
    model = interrupted(scipy.sparse.csr_array(X))
    with pytest.raises(ValueError, match="another X"):
        model.train(scipy.sparse.csr_array(ONE_CELL), y)
    assert len(model.train(scipy.sparse.coo_array(X), y).loss) == 6


def test_validation_rows_that_decide_nothing_may_be_left_out():
    history = (model := interrupted(validation_data=HELD_OUT)).train(X, y)
    assert np.isnan(history.val_loss).tolist() == [False] * 2 + [True] * 4
    assert bits(model) == uninterrupted()


def test_a_checkpoint_without_terms_needs_its_patience(path, monkeypatch):
    interrupted(checkpoint=path, validation_data=HELD_OUT, patience=3)
    tensors, description = container.read(path)
    del description["progress"]["terms"]
    with monkeypatch.context() as patch:  # Only format 1 may lack them.
        patch.setattr(container, "FORMAT_VERSION", 1)
        container.write(path, tensors, description)
    model = thinned.load(path, resume=True)
    with pytest.raises(ValueError, match="validation_data and patience"):
        model.train(X, y)
    model.train(X, y, validation_data=HELD_OUT, patience=3)
    assert bits(model) == uninterrupted(validation_data=HELD_OUT, patience=3)


def test_a_script_that_starts_again_leaves_the_unfinished_run(path):
    interrupted(checkpoint=path)
    before = path.read_bytes()
    for epochs in (None, 0):
        with pytest.raises(FileExistsError, match=r"resume=True.*delete"):
            compiled().train(X, y, checkpoint=path, epochs=epochs)
    assert path.read_bytes() == before
    assert finished(path) == uninterrupted()
    compiled().train(X, y, checkpoint=path)  # that run is finished now


def test_an_older_copy_of_the_run_does_not_replace_a_later_one(path):
    model = interrupted(checkpoint=path)
    older = thinned.load(path)
    with pytest.raises(KeyboardInterrupt):
        model.train(X, y, checkpoint=path, callbacks=[At(22, ctrl_c)])
    with pytest.raises(FileExistsError):
        older.train(X, y, checkpoint=path)


def test_no_epochs_leave_an_interrupted_run_as_it_is(path):
    assert interrupted().train(X, y, epochs=0, checkpoint=path).loss == []
    assert finished(path) == uninterrupted()


@pytest.mark.parametrize("step", [12, 15])  # inside an epoch of 5 steps, and after its last
@pytest.mark.parametrize("change", ["data", "shuffle"])
def test_a_new_run_of_other_epochs_skips_no_rows(step, change):
    model = compiled(epochs=6)
    with pytest.raises(KeyboardInterrupt):
        model.train(X, y, callbacks=[At(step, ctrl_c)])
    rows, labels = dataset(seed=1) if change == "data" else (X, y)
    model.train(rows, labels, epochs=1, shuffle=change != "shuffle")
    assert model.progress.steps == step + 5


class Signalling(Chain):
    """Sends a signal from inside the 13th step."""

    def __init__(self, layers, number):
        super().__init__(layers)
        self.number, self.calls = number, 0

    def forward(self, x):
        self.calls += 1
        x = super().forward(x)
        for _ in range(2 * (self.calls == 13 and bool(self.number))):  # process groups get it twice
            signal.raise_signal(self.number)
        return x


def signalling(number):
    prng.seed(5, 6)
    model = Model([Signalling(build([("Linear", 7, 9), ("Dropout", 0.3), ("Linear", 9, 3)]), number)])
    model.compile(epochs=6, batch_size=16)
    return model


def check_resumes(path):
    (whole := signalling(0)).train(X, y)
    model = thinned.load(path, resume=True, into=signalling(0))
    assert model.progress.steps == 13
    model.train(X, y)
    assert bits(model) == bits(whole)


@needs_fork
def test_sigterm_saves_and_ends_the_process(path):
    child = multiprocessing.get_context("fork").Process(
        target=lambda: signalling(signal.SIGTERM).train(X, y, checkpoint=path)
    )
    child.start()
    child.join(60)
    assert child.exitcode == -signal.SIGTERM
    check_resumes(path)


@needs_fork
def test_a_callbacks_child_process_can_still_be_terminated(path):
    def start_and_stop(model):
        context = multiprocessing.get_context("fork")
        started = context.Event()
        child = context.Process(target=lambda: started.set() or [signal.pause() for _ in range(9)])
        child.start()
        started.wait(60)
        child.terminate()
        child.join(20)
        child.kill()
        assert child.exitcode == -signal.SIGTERM

    compiled().train(X, y, checkpoint=path, callbacks=[At(2, start_and_stop)])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.skipif(os.name != "posix", reason="needs these signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGVTALRM"])
def test_a_save_in_a_signal_handler(path, name):
    number = getattr(signal, name)
    model = signalling(number)

    def handler(*_):
        model.save(path)

    previous = signal.signal(number, handler)
    try:
        if name == "SIGVTALRM":
            with pytest.raises(RuntimeError, match="middle of a step"):
                model.train(X, y)
            assert not path.exists()
        else:
            model.train(X, y)
            check_resumes(path)
        assert signal.getsignal(number) is handler
    finally:
        signal.signal(number, previous)


def test_saves_from_another_thread_resume_to_the_same_bits(tmp_path):
    rows, labels = dataset(3000)
    (whole := compiled(epochs=8)).train(rows, labels)
    model, paths = compiled(epochs=8), [tmp_path / str(k) for k in range(4)]
    saver = threading.Thread(target=lambda: [model.save(path) for path in paths])

    class Meanwhile(Callback):
        def on_step(self, model, step):
            if step == 5:
                saver.start()
            if step == 1400:
                saver.join()

    model.train(rows, labels, callbacks=[Meanwhile()])
    for path in paths:
        resumed = thinned.load(path, resume=True)
        resumed.train(rows, labels)
        assert bits(resumed) == bits(whole) == bits(model)


@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop"])
def test_a_lower_rate_trains_on_after_divergence(optimizer):
    model = compiled(optimizer=optimizer, loss="mse", lr=1e-3, momentum=0.9)
    explode = At(12, lambda model: setattr(model.optimizer, "lr", 1e30))
    with pytest.raises(thinned.DivergenceError, match="restored"):
        model.train(X, X[:, :3], validation_data=(X, X[:, :3]), patience=9, epochs=9, callbacks=[explode])
    fresh = compiled(optimizer=optimizer, loss="mse", lr=1e-3, momentum=0.9)
    fresh.load_state_dict(model.state_dict())
    model.optimizer.lr = 1e-3
    for each in (model, fresh):
        prng.seed(1)
        each.train(X, X[:, :3])
    assert bits(model) == bits(fresh)


@pytest.mark.parametrize("watched", [False, True])
def test_a_callback_may_set_the_batch_size(watched):
    class Grow(Callback):
        def on_epoch(self, model, history):
            model.batch_size = 35

    model, twin = (compiled(epochs=3, schedule=optim.Cosine(3)) for _ in range(2))
    stream = prng.get_state()
    model.train(X, y, callbacks=[Grow(), *[At(0, None)] * watched])
    prng.set_state(stream)
    twin.train(X, y, epochs=1)
    twin.batch_size = 35
    twin.train(X, y, epochs=2)
    assert (model.progress.steps, bits(model)) == (9, bits(twin))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: setattr(model, "batch_size", 0),
        lambda model: setattr(model.optimizer, "lr", -1),
        lambda model: setattr(model.layers[2], "min_keep", 2**70),
        lambda model: setattr(model.layers[0], "bias", model.layers[3].bias),
        lambda model: setattr(model.progress, "position", 5),
    ],
)
def test_a_state_that_would_not_load_is_not_saved(path, spoil):
    (model := compiled()).save(path)
    before = path.read_bytes()
    spoil(model)
    with pytest.raises(ValueError, match="cannot be saved"):
        model.save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("lr", [8.0, 30.0, 1e30])
def test_divergence_from_the_first_epoch_restores_the_first_weights(lr):
    model = compiled(optimizer="sgd", loss="mse", lr=0.01, momentum=0.9)
    model.train(X, X[:, :3])
    before = bits(model)
    model.optimizer.lr = lr
    with pytest.raises(thinned.DivergenceError, match="before this call"):
        model.train(X, X[:, :3], validation_data=(X, X[:, :3]), patience=50, epochs=50)
    assert bits(model) == before


@pytest.mark.parametrize("lr", [8.0, 1e30])
def test_divergence_without_patience_restores_the_first_weights(lr):
    model = compiled(optimizer="sgd", loss="mse", lr=lr, momentum=0.9)
    before = bits(model)
    with pytest.raises(thinned.DivergenceError, match="before this call"):
        model.train(X, X[:, :3], epochs=50)
    assert bits(model) == before


@pytest.mark.parametrize("sparse_rows", [False, True])
def test_late_divergence_without_patience_goes_back_to_a_sound_epoch(sparse_rows):
    def start():
        spec = [("Embedding", 500, 2), ("Flatten",)] * sparse_rows + [("Linear", 7 + 7 * sparse_rows, 3)]
        return compiled(spec, optimizer="sgd", loss="mse", lr=0.01, momentum=0.5)

    rows = (np.abs(X) * 100).astype(int) if sparse_rows else X
    explode = At(80, lambda model: setattr(model.optimizer, "lr", 30.0))  # after epoch 16
    with pytest.raises(thinned.DivergenceError, match="after epoch 14 are restored"):
        (model := start()).train(rows, X[:, :3], epochs=99, callbacks=[explode])
    (twin := start()).train(rows, X[:, :3], epochs=14)
    assert bits(model) == bits(twin)
    model.optimizer.lr = 0.01
    model.train(rows, X[:, :3])
    assert model.evaluate(rows, X[:, :3]) < twin.evaluate(rows, X[:, :3])


def test_no_epochs_leave_a_good_checkpoint_when_the_weights_are_ruined(path):
    model = interrupted(checkpoint=path)
    model.load_state_dict({name: x * np.nan for name, x in model.state_dict().items()})
    model.train(X, y, epochs=0, checkpoint=path)
    assert finished(path) == uninterrupted()


def test_the_remaining_epochs_of_the_same_data_take_over_the_epoch_under_way():
    (model := interrupted()).train(X, y, epochs=4)
    assert bits(model) == uninterrupted()


def test_ruined_statistics_never_replace_a_checkpoint_under_the_users_optimiser(path):
    model = compiled([("Linear", 7, 8), ("BatchNorm1d", 8), ("Linear", 8, 3)])
    model.compile(optim.Adam(model.parameters()), epochs=1)
    model.train(X, y, checkpoint=path)
    before = bits(model)
    with pytest.raises(thinned.DivergenceError):
        model.train(X * 1e21, y, checkpoint=path)
    assert bits(thinned.load(path)) == before
