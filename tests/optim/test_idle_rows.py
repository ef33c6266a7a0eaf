"""Rows that a sparse batch leaves idle end where the dense optimiser would have put them."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import thinned
from helpers import assert_close, bits, normal
from thinned import Callback, Model, nn, optim, prng
from thinned.serialization import container

ROWS, COLUMNS = 96, 700
SPARSE = scipy.sparse.random_array((ROWS, COLUMNS), density=0.005, random_state=0, dtype=np.float32).tocsr()
IDS = np.random.default_rng(0).integers(0, COLUMNS, (ROWS, 2))
y = normal(ROWS, 3)

LAGGING = [
    {"optimizer": "sgd", "lr": 0.05},
    {"optimizer": "sgd", "lr": 0.05, "weight_decay": 0.1},
    {"optimizer": "sgd", "lr": 0.02, "momentum": 0.9, "weight_decay": 0.1},
    {
        "optimizer": "sgd",
        "lr": 0.02,
        "momentum": 0.8,
        "nesterov": True,
        "weight_decay": 0.1,
        "clip_norm": 0.3,
    },
    {"optimizer": "adam"},
    {"optimizer": "adam", "eps": 1e-3, "clip_norm": 0.3},
    {"optimizer": "adamw", "weight_decay": 0.5, "betas": (0.9, 0.95)},
    {"optimizer": "adam", "betas": (0.0, 0.9)},
    {"optimizer": "rmsprop", "lr": 1e-3},
    {"optimizer": "rmsprop", "lr": 1e-4, "momentum": 0.9},
    {"optimizer": "adagrad"},
]
DENSE = [
    {"optimizer": "adam", "weight_decay": 0.1},
    {"optimizer": "adam", "betas": (0.9, 0.8)},
    {"optimizer": "rmsprop", "lr": 1e-4, "weight_decay": 0.1},
    {"optimizer": "adagrad", "weight_decay": 0.1},
    {"optimizer": "sgd", "lr": 0.05, "max_norm": 0.5},
]


def words(rate=0.0, **options):
    prng.seed(1, 2)
    model = Model([nn.Dropout(rate), nn.Linear(COLUMNS, 20), nn.Tanh(), nn.Dropout(0.1), nn.Linear(20, 3)])
    schedule = optim.Warmup(2, optim.Cosine(30, 0.1))
    model.compile(loss="mse", **{"epochs": 25, "batch_size": 8, "schedule": schedule, **options})
    return model


class Pair(nn.Module):
    """One table for two fields."""

    def __init__(self, one_hot=False):
        self.table, self.head, self.one_hot = nn.Embedding(COLUMNS, 5), nn.Linear(5, 3), one_hot

    def forward(self, left, right):
        look_up = (lambda ids: np.eye(COLUMNS)[ids] @ self.table.weight) if self.one_hot else self.table
        return self.head(look_up(left) * look_up(right))


def pair(one_hot=False, **options):
    prng.seed(1, 2)
    model = Model(Pair(one_hot))
    model.compile(loss="mse", **{"epochs": 8, "batch_size": 8, "schedule": optim.Cosine(9), **options})
    return model


def assert_moved_alike(model, twin, start, tolerance=2e-4):
    for name, before in start.items():
        assert_close(model.state_dict()[name] - before, twin.state_dict()[name] - before, tolerance, name)


@pytest.mark.parametrize("options", LAGGING + DENSE, ids=str)
def test_sparse_rows_train_as_dense_ones(options):
    """300 steps, which fill the table of idle steps once."""
    twin = words(0.2, **options)
    start = twin.state_dict()
    twin.train(SPARSE.toarray(), y)
    model = words(0.2, **options)
    model.train(SPARSE, y)
    assert (model.layers[1].weight.lag is not None) == (options in LAGGING)
    assert_moved_alike(model, twin, start)
    np.testing.assert_array_equal(model.predict(SPARSE), model.predict(SPARSE.toarray()))


@pytest.mark.parametrize("options", LAGGING[2:7] + DENSE[:1], ids=str)
def test_an_embedding_trains_as_a_product_with_one_hot_rows(options):
    twin = pair(one_hot=True, **options)
    start = twin.state_dict()
    twin.train(tuple(IDS.T), y)
    model = pair(**options)
    model.train(tuple(IDS.T), y)
    assert (model.layers[0].table.weight.lag is not None) == (options in LAGGING)
    assert_moved_alike(model, twin, start, 1e-3)


@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.9, 0.95), (0.99, 0.999)])
@pytest.mark.parametrize("first_steps", [0, 100])
def test_gradients_of_every_size_beside_eps(betas, first_steps):
    """Against Adam in float64. Its step hangs on eps most where the two are alike."""
    sizes = np.logspace(-14, -2, 64, dtype=np.float32)
    table = nn.Embedding(2, 64, init=lambda width, n: np.zeros((n, width)))
    optimizer = optim.Adam(table.parameters(), betas=betas)
    weight, mean, square = np.zeros((3, 64))
    for step in range(1, first_steps + 150):
        is_used = step == first_steps + 1
        optimizer.zero_grad()
        (table([int(not is_used)]) * sizes).sum().backward()
        optimizer.step()
        mean = betas[0] * mean + (1 - betas[0]) * sizes * is_used
        square = betas[1] * square + (1 - betas[1]) * sizes.astype(float) ** 2 * is_used
        weight -= 1e-3 * mean / (1 - betas[0] ** step) / (np.sqrt(square / (1 - betas[1] ** step)) + 1e-8)
    np.testing.assert_allclose(table.weight.data[0], weight, rtol=1e-3)


class Each(Callback):
    def __init__(self, action):
        self.action = action

    def on_step(self, model, step):
        if step % 7 == 3:
            self.action(model)


@pytest.mark.parametrize("build, X", [(words, SPARSE), (pair, tuple(IDS.T))])
def test_looking_changes_no_later_step(build, X, tmp_path):
    (whole := build(optimizer="adamw", epochs=4)).train(X, y)
    model, views = build(optimizer="adamw", epochs=4), []

    def look(model):
        current = model.state_dict()
        fresh = copy.deepcopy(model)
        fresh.load_state_dict(current)
        np.testing.assert_array_equal(model.predict(X), fresh.predict(X))
        model.save(tmp_path / "model")
        if model.progress.steps > 20:  # a view that is held stays up to date
            views.append(model.parameters()[0].data)
        assert all(np.array_equal(view, next(iter(current.values()))) for view in views)

    model.train(X, y, callbacks=[Each(look)])
    assert bits(model) == bits(whole)


@pytest.mark.parametrize("held", [False, True])
def test_writes_between_steps_take_effect(held):
    models = []
    for X in (SPARSE, SPARSE.toarray()):
        models.append(model := words(optimizer="sgd", lr=0.02, momentum=0.9, weight_decay=0.1, epochs=4))
        start = model.state_dict()
        view = model.layers[1].weight.data if held else None

        def write(model, view=view):
            (view if held else model.layers[1].weight.data)[:3, ::5] *= 0.9

        model.train(X, y, callbacks=[Each(write)])
    assert_moved_alike(*models, start)


def test_sparse_and_dense_steps_and_other_optimisers_take_turns():
    models = []
    for X in (SPARSE, SPARSE.toarray()):
        models.append(model := words(optimizer="sgd", lr=0.02, momentum=0.9, epochs=2))
        start = model.state_dict()
        model.train(X, y)
        model.train(SPARSE.toarray(), y)
        model.train(X, y)
        model.optimizer.momentum = 0
        model.train(X, y)
        model.compile("adam", "mse", epochs=2, batch_size=8)
        model.train(X, y)
    assert_moved_alike(*models, start)


def stop(model):
    if model.progress.steps == 17:
        raise KeyboardInterrupt


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("options", [LAGGING[2], LAGGING[6], LAGGING[9]], ids=str)
def test_a_resumed_run_ends_on_the_same_bits(options, threads, tmp_path):
    (whole := words(**options)).train(SPARSE, y)
    thinned.set_num_threads(threads)
    model = words(**options)
    with pytest.raises(KeyboardInterrupt):
        model.train(SPARSE, y, callbacks=[Each(stop)], checkpoint=tmp_path / "run")
    for reopen in (lambda: pickle.loads(pickle.dumps(model)), lambda: thinned.load(tmp_path / "run", True)):
        (resumed := reopen()).train(SPARSE, y)
        assert bits(resumed) == bits(whole)


@pytest.mark.parametrize("part", ["steps", "table", "base", "rule"])
def test_a_file_with_wrong_idle_steps_is_refused(part, tmp_path):
    (model := words(epochs=1)).train(SPARSE, y)
    model.save(path := tmp_path / "model")
    tensors, description = container.read(path)
    name = f"lag/1.weight/{part}"
    tensors[name] = tensors[name] + 999 if part in ("steps", "rule") else tensors[name][:2]
    container.write(path, tensors, description)
    with pytest.raises(ValueError, match="damaged"):
        thinned.load(path)


def test_your_own_loop_sees_a_dense_gradient_and_steps_alike():
    results = []
    for X in (SPARSE, SPARSE.toarray()):
        network = (model := words()).network
        start, optimizer = model.state_dict(), optim.AdamW(network.parameters())
        for step in range(24):
            optimizer.zero_grad()
            for half in (0, 4):
                rows = slice(step % 12 * 8 + half, step % 12 * 8 + half + 4)
                nn.MSELoss()(network(X[rows]), y[rows]).backward()
            optimizer.step()
        results.append((model, network[1].weight.grad))
    assert results[0][0].layers[1].weight.lag
    assert_moved_alike(results[0][0], results[1][0], start)
    assert_close(results[0][1], results[1][1], 1e-4)


def test_a_row_that_overflows_is_noticed():
    model = words(optimizer="adam", epochs=1)
    with pytest.raises(thinned.DivergenceError):
        model.train(SPARSE * 1e-3, y * 1e25)
