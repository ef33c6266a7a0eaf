"""`compile(consistency=)`, against the definition in float64 and its finite differences."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit, log_softmax, rel_entr, softmax

import thinned
from thinned import Model, nn, prng
from thinned.autograd.table import Part, TableRows, Tiling
from thinned.model.passes import Learning

RNG = np.random.default_rng(0)
ROWS, BATCH, WEIGHT, LR = 11, 4, 1.5, 0.1  # The last batch is short.
X = (RNG.standard_normal((ROWS, 5)) * (RNG.random((ROWS, 5)) < 0.7)).astype(np.float32)
LABELS = RNG.integers(4, size=ROWS)
SHARES = softmax(RNG.standard_normal((ROWS, 4)), axis=1)
SAMPLE_WEIGHT = np.array([0, 1, 2, 3, 1, 1, 0.5, 4, 1, 2, 1])


def symmetric_kl(p, q):
    return (rel_entr(p, q) + rel_entr(q, p)) / 2


def gaussian(z, y):
    return 0.5 * (np.log(2 * np.pi) + z[:, 2:] + (z[:, :2] - y) ** 2 / np.exp(z[:, 2:])).mean(1)


# By the name of the loss: y, each row's loss, and each row's disagreement.
DEFINITIONS = {
    "cross_entropy": (
        LABELS,
        lambda z, y: -log_softmax(z, axis=1)[np.arange(len(y)), y],
        lambda a, b: symmetric_kl(softmax(a, axis=1), softmax(b, axis=1)).sum(1),
    ),
    "binary_cross_entropy": (
        SHARES,
        lambda z, y: (np.logaddexp(0, z) - z * y).mean(1),
        lambda a, b: (symmetric_kl(expit(a), expit(b)) + symmetric_kl(expit(-a), expit(-b))).mean(1),
    ),
    "mse": (SHARES, lambda z, y: ((z - y) ** 2).mean(1), lambda a, b: ((a - b) ** 2).mean(1)),
    "gaussian": (SHARES[:, :2], gaussian, lambda a, b: ((a - b)[:, :2] ** 2).mean(1)),
}


def model_of(hidden_dropout=nn.Dropout):
    prng.seed(1, 1)
    return Model([nn.Dropout(0.2), nn.Linear(5, 6), nn.Tanh(), hidden_dropout(0.3), nn.Linear(6, 4)])


def next_factors(model, rows):
    """What one call of the network multiplies its inputs and its hidden units by."""
    return [model.layers[k](np.ones((rows, width))).data.astype(float) for k, width in ((0, 5), (3, 6))]


def twin_epoch(model, name, sample_weight):
    """The weights after an epoch of SGD on finite differences, and the epoch's loss."""
    y, loss, disagreement = DEFINITIONS[name]
    weights = {key: value.astype(float) for key, value in model.state_dict().items()}
    relative = sample_weight / sample_weight.mean()

    def output(x, factors):
        hidden = np.tanh((x * factors[0]) @ weights["1.weight"].T + weights["1.bias"])
        return (hidden * factors[1]) @ weights["4.weight"].T + weights["4.bias"]

    def objective(rows, masks):
        a, b = (output(X[rows], factors) for factors in masks)
        each = (loss(a, y[rows]) + loss(b, y[rows])) / 2 + WEIGHT * disagreement(a, b)
        return (each * relative[rows]).mean()

    total = 0
    for rows in np.split(np.arange(ROWS), range(BATCH, ROWS, BATCH)):
        masks = [next_factors(model, len(rows)) for _ in range(2)]
        here = objective(rows, masks)
        total += here * len(rows)
        stepped = {key: value.copy() for key, value in weights.items()}
        for key, value in weights.items():
            for index in np.ndindex(value.shape):
                value[index] += 1e-7
                stepped[key][index] -= LR * (objective(rows, masks) - here) / 1e-7
                value[index] -= 1e-7
        weights.update(stepped)
    return weights, total / ROWS


@pytest.fixture
def replay_only(monkeypatch):
    monkeypatch.setattr(Learning, "_step", lambda self: pytest.fail("The step was not replayed."))


def assert_follows_twin(model, name, sample_weight=SAMPLE_WEIGHT):
    prng.seed(2, 1)
    expected, loss = twin_epoch(model, name, np.ones(ROWS) if sample_weight is None else sample_weight)
    model.compile("sgd", name, lr=LR, epochs=1, batch_size=BATCH, consistency=WEIGHT)
    prng.seed(2, 1)
    history = model.train(X, DEFINITIONS[name][0], shuffle=False, sample_weight=sample_weight)
    assert history.loss == pytest.approx([loss], rel=1e-5)
    for key, value in model.state_dict().items():
        np.testing.assert_allclose(value, expected[key], atol=2e-6)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_replayed_steps_follow_the_definition(name, replay_only):
    assert_follows_twin(model_of(), name)


def test_a_mask_that_all_rows_share_differs_between_the_passes(replay_only):
    assert_follows_twin(model_of(nn.NodeDropout), "mse", sample_weight=None)


def test_steps_that_run_in_python_follow_the_definition():
    class Impure(nn.Dropout):
        pure = False

    assert_follows_twin(model_of(Impure), "cross_entropy")


def test_a_class_that_is_masked_by_minus_infinity_adds_nothing():
    a, b = RNG.standard_normal((2, 3, 4))
    masked = [nn.Parameter(np.hstack([z, np.full((3, 1), -np.inf)])) for z in (a, b)]
    each = nn.CrossEntropyLoss().disagreement(masked[0] * 1, masked[1] * 1).mean(axis=1)
    each.sum().backward()
    np.testing.assert_allclose(each.data, DEFINITIONS["cross_entropy"][2](a, b), rtol=1e-5)
    assert np.isfinite(masked[0].grad).all()


def test_log_probabilities_are_compared_as_classes():
    a, b = log_softmax(RNG.standard_normal((2, 3, 4)), axis=2)
    each = nn.KLDivLoss().disagreement(nn.Parameter(a), nn.Parameter(b)).mean(axis=1)
    np.testing.assert_allclose(each.data, symmetric_kl(np.exp(a), np.exp(b)).sum(1), rtol=1e-5)


def test_a_run_resumes_exactly(tmp_path):
    class SaveInMidEpoch(thinned.Callback):
        def on_step(self, model, step):
            if step == 4:
                model.save(tmp_path / "model")

    model = model_of()
    model.compile(lr=0.01, epochs=3, batch_size=BATCH, consistency=WEIGHT)
    history = model.train(X, LABELS, callbacks=[SaveInMidEpoch()])
    resumed = thinned.load(tmp_path / "model", resume=True)
    assert resumed.train(X, LABELS).loss == history.loss
    np.testing.assert_equal(resumed.state_dict(), model.state_dict())


def test_a_callback_changes_the_weight_from_the_next_step():
    class TurnOn(thinned.Callback):
        def on_epoch(self, model, history):
            model.consistency = WEIGHT

    changed = model_of()
    changed.compile("sgd", lr=LR, epochs=2)
    changed.train(X, LABELS, callbacks=[TurnOn()])
    compiled_again = model_of()
    for weight in (0, WEIGHT):
        compiled_again.compile("sgd", lr=LR, epochs=1, consistency=weight)
        compiled_again.train(X, LABELS)
    np.testing.assert_equal(changed.state_dict(), compiled_again.state_dict())


def test_validation_has_no_penalty_and_batch_norm_sees_both_passes():
    model = Model([nn.Dropout(0.2), nn.Linear(5, 4), nn.BatchNorm1d(4)])
    model.compile(epochs=1, batch_size=BATCH, consistency=WEIGHT)
    history = model.train(X, LABELS, validation_data=(X, LABELS))
    assert history.val_loss == pytest.approx(
        [DEFINITIONS["cross_entropy"][1](model.predict(X), LABELS).mean()]
    )
    assert model.state_dict()["2.num_batches_tracked"] == 6


def test_it_is_refused_where_it_has_no_meaning():
    with pytest.raises(ValueError, match="consistency needs a built-in loss"):
        model_of().compile(loss=lambda output, target: output.sum(axis=1), consistency=1)
    with pytest.raises(ValueError, match=r"consistency .* has no dropout"):
        Model([nn.Linear(5, 4)]).compile(consistency=1)
    for weight in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="consistency must lie in"):
            model_of().compile(consistency=weight)


def trained(inputs, input_rate, **options):
    prng.seed(3, 1)
    first = [nn.Dropout(input_rate), nn.Linear(inputs.shape[1], 64), nn.Tanh()]
    model = Model([*first, nn.Dropout(0.3), nn.Linear(64, 4)])
    model.compile(lr=0.01, epochs=3, batch_size=BATCH, consistency=WEIGHT, **options)
    model.train(inputs, LABELS, sample_weight=SAMPLE_WEIGHT)
    return model


def assert_same_weights(model, other):
    for key, value in other.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[key], value, atol=1e-5)


@pytest.mark.parametrize(
    ("input_rate", "options"),
    [(0, {}), (0.4, {}), (0.4, {"clip_norm": 0.1}), (0.4, {"max_norm": 0.5})],
)
def test_sparse_input_is_replayed_and_trains_as_dense_input_does(input_rate, options, replay_only):
    sparse = scipy.sparse.random_array((ROWS, 400), density=0.01, format="csr", dtype=np.float32, rng=0)
    model = trained(sparse, input_rate, **options)
    assert_same_weights(model, trained(sparse.toarray(), input_rate, **options))
    has_idle_rows = model.layers[1].weight.lag is not None
    assert has_idle_rows == ("max_norm" not in options)


def test_the_rows_of_a_table_train_as_dense_input_does(replay_only):
    categories = RNG.integers(20, size=(ROWS, 1))
    table = TableRows([Part.stored(np.ones((ROWS, 1)), categories, 20)], Tiling([20]), np.arange(ROWS))
    assert_same_weights(trained(table, 0), trained(np.eye(20)[categories[:, 0]], 0))
