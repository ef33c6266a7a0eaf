"""Weight averaging, the soft threshold and dropout of whole columns, and recordings that outlast a call."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import thinned
from helpers import Chain, assert_close, bits, build, compiled, dataset, leaf, normal
from thinned import Callback, Model, nn, optim, prng

X, y = dataset()


class Each(Callback):
    def __init__(self, action):
        self.action = action

    def on_step(self, model, step):
        self.action(model, step)


def test_the_threshold_and_the_average_follow_their_formulas():
    weights = leaf(normal(3, 37) * 0.2)
    optimizer = optim.SGD([weights], lr=0.1, l1=0.5, average=0.8)
    expected, steps = weights.data.astype(float), []
    for k in range(6):
        weights.grad = gradient = normal(3, 37, seed=k + 1) * 0.3
        optimizer.step()
        expected = expected - 0.1 * gradient
        steps.append(expected := np.sign(expected) * np.maximum(np.abs(expected) - 0.05, 0))
    assert_close(latest := weights.data.copy(), expected)
    assert 0 < np.count_nonzero(latest) < latest.size
    optimizer.show_averages()
    assert_close(weights.data, np.average(steps, 0, 0.8 ** np.arange(6)[::-1]))
    with pytest.raises(RuntimeError, match="show_averages"):
        optimizer.step()
    optimizer.show_averages(False)
    np.testing.assert_array_equal(weights.data, latest)


@pytest.mark.parametrize("wrap", [list, lambda layers: [Chain(layers)]])
def test_a_model_ends_on_the_average_of_the_steps_that_it_would_have_taken(wrap):
    def trained(callbacks=(), **options):
        prng.seed(1, 2)
        model = Model(wrap(build([("Linear", 7, 99), ("ReLU",), ("Dropout", 0.3), ("Linear", 99, 3)])))
        model.compile(lr=0.01, epochs=3, batch_size=16, l1=0.1, **options)
        return model, model.train(X, y, callbacks=callbacks)

    steps = []
    _, plain = trained([Each(lambda model, step: steps.append(model.state_dict()))])
    model, history = trained(average=0.9)
    assert history.loss == plain.loss
    for name, weights in model.state_dict().items():
        assert_close(weights, np.average([each[name] for each in steps], 0, 0.9 ** np.arange(15)[::-1]))


@pytest.mark.parametrize("stop", [3, 5, 11])
def test_averages_resume_to_the_same_bits(stop, tmp_path):
    def interrupt(model, step):
        if step == stop:
            raise KeyboardInterrupt

    options = {"validation_data": (X[:20], y[:20]), "patience": 9}
    (whole := compiled(epochs=4, average=0.9, l1=0.2)).train(X, y, **options)
    whole.train(X, y)
    with pytest.raises(KeyboardInterrupt):
        model = compiled(epochs=4, average=0.9, l1=0.2)
        model.train(X, y, callbacks=[Each(interrupt)], checkpoint=tmp_path / "run", **options)
    thinned.load(tmp_path / "run", resume=True).train(X, y, checkpoint=tmp_path / "run", **options)
    (model := thinned.load(tmp_path / "run", resume=True)).train(X, y)
    assert bits(model) == bits(whole)


def test_whole_columns_are_dropped_by_one_draw_each():
    columns = np.array([7, 2, 7, 9, 2, 2, 30] * 3)
    layer, x = nn.ColumnDropout(columns, 0.4), leaf(normal(50, 21))
    (generator := prng.PCG32(0)).set_state(prng.get_state())
    output = layer(x)
    mask = (generator.randf_array(50, 4) < 0.6)[:, np.searchsorted([2, 7, 9, 30], columns)]
    output.sum().backward()
    np.testing.assert_array_equal(layer.last_mask, mask)
    assert_close(output.data, x.data * mask / 0.6)
    assert_close(x.grad, mask / 0.6)
    assert prng.get_state() == generator.get_state()
    np.testing.assert_array_equal(layer.eval()(x).data, x.data)
    with pytest.raises(ValueError, match="takes 21 columns"):
        layer(normal(2, 20))


def test_column_dropout_in_a_model(tmp_path):
    results = []
    for wrap in (list, lambda layers: [Chain(layers)]):
        prng.seed(1, 2)
        model = Model(wrap([nn.ColumnDropout([0, 0, 1, 1, 1, 2, 3], 0.3), nn.Linear(7, 3)]))
        model.compile(epochs=2, batch_size=16)
        model.train(X, y)
        results.append(model.sample(X, 5))
        if wrap is list:
            model.save(tmp_path / "model")
    assert_close(*results)
    np.testing.assert_array_equal(thinned.load(tmp_path / "model").sample(X[:9], 5), results[0][:, :9])


class Scaled(nn.Module):
    pure = True

    def __init__(self):
        self.factors = np.ones(3)

    def forward(self, x):
        return x * self.factors


@pytest.mark.parametrize("rows", [X[:1], X[:5], scipy.sparse.csr_array(X[:9] * (X[:9] > 0))])
@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.layers.insert(2, nn.Tanh()),
        lambda model: model.layers.__setitem__(3, nn.Linear(33, 3)),
        lambda model: setattr(model.layers[2], "inverted", False),
        lambda model: setattr(model.layers[0], "bias", None),
        lambda model: model.layers[0].weight.data.fill(0.5),
        lambda model: model.train(X, y),
        lambda model: (model.add_layer(Scaled()), model.predict(X[:1]), model.layers[-1].factors.fill(2)),
    ],
)
def test_a_prediction_of_a_few_rows_follows_every_change(rows, change):
    model = compiled()
    before = model.predict(rows)
    np.testing.assert_array_equal(model.predict(rows), before)
    change(model)
    dense = rows.toarray() if scipy.sparse.issparse(rows) else rows
    expected = model.predict(np.tile(dense, (70, 1)))[: len(dense)]
    np.testing.assert_array_equal(model.predict(rows), expected)
    assert (expected != before).any()
    with model.ablate(0):
        assert (model.predict(rows) != expected).any()
    np.testing.assert_array_equal(model.predict(rows), expected)
    with pytest.raises(ValueError, match="NaN in row 0"):
        model.predict(dense * np.nan)
    np.testing.assert_array_equal(model.predict(rows), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.layers[2], "p", 0.6),
        lambda model: setattr(model.layers[0].weight, "requires_grad", False),
        lambda model: setattr(model.optimizer, "clip_norm", 0.01),
        lambda model: setattr(model.optimizer, "average", 0.9),
        lambda model: setattr(model.loss, "label_smoothing", 0.3),
        lambda model: model.layers.__setitem__(3, nn.Linear(33, 3)),
        lambda model: model.optimizer.reset(),
    ],
)
def test_a_change_in_a_callback_holds_from_the_next_step(change):
    (twin := compiled(epochs=1)).train(X, y)
    change(twin)
    twin.train(X, y)

    class Between(Callback):
        def on_epoch(self, model, history):
            if len(history.loss) == 1:
                change(model)

    (model := compiled(epochs=2)).train(X, y, callbacks=[Between()])
    assert bits(model) == bits(twin)


@pytest.mark.parametrize("through_data", [False, True])
def test_written_weights_are_where_averaged_training_goes_on(through_data):
    model = compiled(epochs=2, average=0.9)
    start = model.state_dict()
    model.train(X, y)
    if through_data:
        for name, tensor in model.network.tensors().items():
            tensor[...] = start[name]
    else:
        model.load_state_dict(start := model.state_dict())
    model.optimizer.lr = 0
    model.train(X, y)
    for name, tensor in model.state_dict().items():
        assert_close(tensor, start[name])


def test_batch_norm_statistics_are_those_of_the_averaged_weights(tmp_path):
    def fresh():
        prng.seed(1, 2)
        model = Model([nn.Linear(7, 9), nn.BatchNorm1d(9), nn.Dropout(0.2), nn.Linear(9, 3)])
        model.compile(lr=0.1, epochs=3, batch_size=16, average=0.99)
        return model

    def interrupt(model, step):
        if step == 7:
            raise KeyboardInterrupt

    (model := fresh()).train(X, y)
    linear, norm = model.layers[:2]
    assert_close(norm.running_mean.data, linear(X).data.mean(0))
    assert (norm.momentum, norm.state_dict()["num_batches_tracked"]) == (0.1, 15)
    with pytest.raises(KeyboardInterrupt):
        fresh().train(X, y, callbacks=[Each(interrupt)], checkpoint=tmp_path / "run")
    (resumed := thinned.load(tmp_path / "run", resume=True)).train(X, y)
    assert bits(resumed) == bits(model)


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("holds_view", [False, True])
def test_a_write_to_a_shown_average_replaces_only_its_own_elements(holds_view, is_pickled):
    model = Model([nn.Linear(7, 99), nn.ReLU(), nn.Linear(99, 3)])  # The first weight moves to panels.
    model.compile(lr=0.01, epochs=2, batch_size=16, average=0.9)
    model.train(X, y)
    if is_pickled:  # Then the weight moves to panels again, and its average stays in rows.
        model = pickle.loads(pickle.dumps(model))
        model.train(X, y, epochs=0)
    weight = model.layers[0].weight
    view = weight.data if holds_view else None
    saved = model.optimizer.state_dict()["state"][0]["average"]
    assert (saved["weights"] != saved["latest"]).mean() > 0.9
    weight.data[70, 2] = saved["weights"][70, 2] = saved["latest"][70, 2] = 5
    for on, name in [(False, "latest"), (True, "weights"), (False, "latest")]:
        model.optimizer.show_averages(on)
        np.testing.assert_array_equal(view if holds_view else weight.data, saved[name])
