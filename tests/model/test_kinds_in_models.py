"""Every kind of dropout by every way through a Model: replayed, eager, threaded, saved and controlled."""

import pickle

import numpy as np
import pytest

import thinned
from helpers import Chain, assert_close, bits, dataset, leaf, normal
from kernels import rig
from thinned import Model, nn, prng

W = 37
X, Y = dataset(70)  # the last batch is short


def block(*middle):
    return [nn.Linear(W, 70, bias=False), *middle, nn.Linear(70, W)]


KINDS = {
    "plain": lambda: nn.Dropout(0.3),
    "classic": lambda: nn.Dropout(0.3, inverted=False),
    "columns": lambda: nn.Dropout(0.3, shared_axes=0),
    "rows": lambda: nn.Dropout(0.3, shared_axes=1),
    "min-keep": lambda: nn.Dropout(0.9, min_keep=4),
    "node": lambda: nn.NodeDropout(0.4),
    "node-classic": lambda: nn.NodeDropout(0.9, inverted=False, min_keep=4),
    "gaussian": lambda: nn.GaussianDropout(0.2),
    "alpha": lambda: nn.AlphaDropout(0.2),
    "concrete": lambda: nn.ConcreteDropout(0.2, 0.3),
    "connect": lambda: nn.DropConnect(W, W, 0.4),
    "connect-each": lambda: nn.DropConnect(W, W, 0.4, "example", bias=False),
    "depth": lambda: nn.Residual(block(nn.Tanh()), 0.4),
    "depth-batch": lambda: nn.Residual(block(nn.Tanh()), 0.4, "batch"),
}
NESTED = {
    f"depth-{per}-{inner.__name__}": lambda per=per, inner=inner: nn.Residual(
        block(nn.BatchNorm1d(70), nn.Tanh(), inner(0.3)), 0.6, per
    )
    for per in ("row", "batch")
    for inner in (nn.Dropout, nn.NodeDropout, nn.ConcreteDropout)
} | {f"depth-of-{name}": lambda name=name: nn.Residual(KINDS[name](), 0.6) for name in KINDS}
every_kind = pytest.mark.parametrize("kind", KINDS | NESTED)


def model_of(kind, eager=False):
    prng.seed(3, 4)
    layers = [nn.Linear(7, W), nn.Tanh(), (KINDS | NESTED)[kind](), nn.Linear(W, 3)]
    model = Model(Chain([nn.Sequential(layers)]) if eager else layers)
    model.compile("sgd", lr=0.05, momentum=0.8, epochs=2, batch_size=16)
    return model


def last_masks(model):
    return [layer.last_mask for layer in model.network.modules() if isinstance(layer, nn.Stochastic)]


@every_kind
def test_replay_equals_the_eager_path(kind):
    results = []
    for eager in (False, True):
        model = model_of(kind, eager)
        losses = model.train(X, Y).loss
        outputs = [model.predict(X), model.sample(X, 4), *model.state_dict().values(), *last_masks(model)]
        results.append((prng.get_state(), [losses, *outputs]))
    assert results[0][0] == results[1][0]
    for k, (replayed, eager) in enumerate(zip(results[0][1], results[1][1], strict=True)):
        assert_close(replayed, eager, name=f"result {k}")


@every_kind
def test_threads_change_no_bit(kind):
    def run(threads):
        with rig.split_over(threads):
            (model := model_of(kind)).train(X, Y, epochs=1)
            return bits(model), model.sample(X, 2).tobytes()

    assert run(1) == run(3)


@every_kind
def test_a_file_and_a_pickle_give_the_model_back(kind, tmp_path):
    (model := model_of(kind)).train(X, Y)
    model.save(tmp_path / "model")
    pickled, state = pickle.loads(pickle.dumps(model)), prng.get_state()
    for copy in (thinned.load(tmp_path / "model"), pickled):
        assert (repr(copy), bits(copy)) == (repr(model), bits(model))
        np.testing.assert_array_equal(copy.sample(X, 3), model.sample(X, 3))
    model.train(X, Y)
    prng.set_state(state)
    pickled.train(X, Y)
    assert bits(pickled) == bits(model)


@every_kind
def test_a_rows_samples_do_not_depend_on_its_batch(kind):
    model, rows, order = model_of(kind), normal(600, 7), np.random.default_rng(0).permutation(600)
    samples = model.sample(rows, 8)
    assert samples.std(0).max() > 1e-3
    np.testing.assert_array_equal(model.sample(rows[order], 8), samples[:, order])
    np.testing.assert_array_equal(model.sample(rows[599:], 8), samples[:, 599:])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(9, W), (3, 4, W)])
def test_the_last_mask_given_back_repeats_the_call(kind, shape):
    def call():
        for parameter in layer.parameters():
            parameter.grad = None
        (y := layer(x := leaf(normal(*shape)))).backward(normal(*shape, seed=1))
        return [y.data, x.grad, *(parameter.grad for parameter in layer.parameters())]

    layer = KINDS[kind]()
    assert layer.last_mask is None
    first, state = call(), prng.get_state()
    if kind == "concrete":  # a supplied mask does not depend on the rate
        first[-1] = np.zeros(1)
    with layer.use_mask(layer.last_mask):
        for again, expected in zip(call(), first, strict=True):
            assert_close(again, expected)
    assert prng.get_state() == state


@pytest.mark.parametrize("kind", KINDS)
def test_a_held_mask_lasts_for_the_block(kind):
    layer, x = KINDS[kind](), normal(9, W)
    with layer.hold_mask():
        first, state = layer(x).data.tobytes(), prng.get_state()
        assert {layer(x).data.tobytes() for _ in range(8)} == {first}
        assert prng.get_state() == state
    assert len({layer(x).data.tobytes() for _ in range(8)}) > 1


# A learned rate has no schedule, and the classic form is rescaled under one.
@pytest.mark.parametrize("kind", [k for k in KINDS if k != "concrete" and "classic" not in k])
def test_a_schedule_equals_setting_the_rate_by_hand(kind):
    factors, scheduled = [0, 1, 0.5], model_of(kind)
    scheduled.dropout_schedule = factors.__getitem__
    scheduled.train(X, Y, epochs=3)
    by_hand = model_of(kind)
    p = by_hand.layers[2].p
    for factor in factors:
        by_hand.layers[2].p = p * factor
        by_hand.train(X, Y, epochs=1)
    assert bits(scheduled) == bits(by_hand)


@pytest.mark.parametrize("kind", [k for k in KINDS if k != "concrete"])
def test_the_last_mask_outlives_its_recording(kind):
    (model := model_of(kind)).train(X, Y)
    model.layers[2].p, mask = 0.0, model.layers[2].last_mask
    model.train(X, Y)
    np.testing.assert_array_equal(model.layers[2].last_mask, mask)


@pytest.mark.parametrize("entropy_weight", [None, 0.0, 0.3])
def test_training_adds_concrete_dropouts_penalty(entropy_weight):
    def layers():
        prng.seed(1, 2)
        return nn.Sequential([nn.ConcreteDropout(0.2, entropy_weight=entropy_weight), nn.Linear(7, 3)])

    network, weight = layers(), 1 / len(X) if entropy_weight is None else entropy_weight
    (nn.CrossEntropyLoss()(network(X), Y) + network[0].penalty(7, weight)).backward()
    model = Model(layers())
    model.compile("sgd", lr=1.0, epochs=1)
    model.train(X, Y, shuffle=False)
    assert_close(model.layers[0].logit.data, network[0].logit.data - network[0].logit.grad)
