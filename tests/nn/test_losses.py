"""Each loss against its float64 twin, alone and inside a Model."""

import numpy as np
import pytest

import reference
import thinned
from helpers import assert_close, check_gradients, compiled, leaf, normal, numeric_gradient
from thinned import nn

ROWS, OUTPUTS = 9, 6
LABELS = np.arange(ROWS) % (OUTPUTS - 1)
REAL = normal(ROWS, OUTPUTS, seed=5)  # no value lies at a kink of MAE or Huber for the outputs used here
SOFT = np.exp(reference.log_softmax(REAL))
WEIGHTS = np.arange(ROWS) * 0.7

CASES = {  # the name in compile, the class, its arguments, the target
    "labels": ("cross_entropy", "CrossEntropyLoss", (), LABELS),
    "one-hot": ("cross_entropy", "CrossEntropyLoss", (), np.eye(OUTPUTS)[LABELS]),
    "smoothed": ("cross_entropy", "CrossEntropyLoss", (0.2,), LABELS),
    "smoothed-soft": ("cross_entropy", "CrossEntropyLoss", (0.2,), SOFT),
    "binary": ("binary_cross_entropy", "BCEWithLogitsLoss", (), (REAL > 0).astype(int)),
    "binary-soft": ("binary_cross_entropy", "BCEWithLogitsLoss", (), SOFT),
    "mse": ("mse", "MSELoss", (), REAL),
    "mae": ("mae", "MAELoss", (), REAL),
    "huber": ("huber", "HuberLoss", (), REAL),
    "huber-narrow": ("huber", "HuberLoss", (0.4,), REAL),
    "poisson": ("poisson", "PoissonLoss", (), np.floor(3 * np.abs(REAL))),
    "gaussian": ("gaussian", "GaussianNLLLoss", (), REAL[:, : OUTPUTS // 2]),
}
weightings = pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])


def check_in_model(loss, row_losses, target, weights, outputs=OUTPUTS):
    """`evaluate`, the history and one step of SGD all follow `row_losses`."""
    X = normal(ROWS, 4)
    model = compiled([("Linear", 4, outputs)], loss=loss, optimizer="sgd", lr=1.0, epochs=1)
    weight, bias = (np.array(model.state_dict()[key], float) for key in ("0.weight", "0.bias"))

    def twin(weight):
        return np.average(row_losses(X @ weight.T + bias), weights=weights)

    assert_close(model.evaluate(X, target, sample_weight=weights), twin(weight))
    assert_close(model.train(X, target, sample_weight=weights).loss, [twin(weight)])
    assert_close(weight - model.state_dict()["0.weight"], numeric_gradient(twin, weight), 1e-4)


@weightings
@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient(case, weights):
    name, kind, args, target = CASES[case]
    check_gradients(
        lambda z: getattr(nn, kind)(*args)(z, target, sample_weight=weights),
        lambda z: np.average(reference.LOSSES[name](z, target, *args), weights=weights),
        normal(ROWS, OUTPUTS),
    )


@weightings
@pytest.mark.parametrize("case", CASES)
def test_in_a_model(case, weights):
    name, kind, args, target = CASES[case]
    loss = getattr(nn, kind)(*args) if args else name
    check_in_model(loss, lambda z: reference.LOSSES[name](z, target, *args), target, weights)


@pytest.mark.parametrize(
    ("reduce", "weights"),
    [
        (lambda e: e, None),
        (lambda e: e, WEIGHTS),
        (lambda e: e.mean(axis=1), None),
        (lambda e: e.mean(axis=1), WEIGHTS),
        (lambda e: e.mean(), None),
    ],
    ids=["elements", "weighted-elements", "rows", "weighted-rows", "scalar"],
)
def test_a_users_function(reduce, weights):
    check_in_model(lambda z, y: reduce((z - y) ** 4), lambda z: ((z - REAL) ** 4).mean(axis=1), REAL, weights)


def test_a_scalar_function_cannot_take_sample_weights():
    model = compiled([("Linear", 4, OUTPUTS)], loss=lambda z, y: ((z - y) ** 2).mean())
    with pytest.raises(ValueError, match="weight"):
        model.train(normal(ROWS, 4), REAL, sample_weight=WEIGHTS)


def test_a_flat_target_is_one_column_and_does_not_broadcast():
    z, y = normal(ROWS, 1), REAL[:, 0]
    assert_close(nn.MSELoss()(leaf(z), y).item(), np.mean((z[:, 0] - y) ** 2))
    check_in_model("mse", lambda z: (z[:, 0] - y) ** 2, y, None, outputs=1)
    with pytest.raises(ValueError):
        nn.MSELoss()(leaf(normal(ROWS, ROWS)), y)


@pytest.mark.parametrize("case", CASES)
def test_weights_that_are_all_zero_divide_nothing_by_zero(case):
    _, kind, args, target = CASES[case]
    z = leaf(normal(ROWS, OUTPUTS))
    loss = getattr(nn, kind)(*args)(z, target, sample_weight=np.zeros(ROWS))
    loss.backward()
    assert loss.item() == 0
    assert not z.grad.any()


@pytest.mark.parametrize("case", CASES)
def test_nan_in_the_output_reaches_the_loss(case):
    _, kind, args, target = CASES[case]
    z = normal(ROWS, OUTPUTS)
    z[3, -1] = np.nan
    assert np.isnan(getattr(nn, kind)(*args)(leaf(z), target).item())


@pytest.mark.parametrize("size", [1e4, 1e30])
def test_huge_logits(size):
    z = leaf([[size, -size], [size, -size]])
    loss = nn.CrossEntropyLoss()(z, np.array([0, 1]))
    loss.backward()
    assert_close(loss.item(), size)
    assert_close(z.grad, [[0, 0], [0.5, -0.5]])

    z = leaf(z.data)
    loss = nn.BCEWithLogitsLoss()(z, np.array([[1, 0], [0, 1]]))
    loss.backward()
    assert_close(loss.item(), size / 2)
    assert_close(z.grad, [[0, 0], [0.25, -0.25]])


def test_the_gradient_follows_what_is_done_with_the_loss():
    check_gradients(
        lambda z: 3 * nn.MSELoss()(z, REAL) ** 2, lambda z: 3 * np.mean((z - REAL) ** 2) ** 2, SOFT
    )


@pytest.mark.parametrize("label", [-1, OUTPUTS])
def test_a_label_out_of_range_is_named(label):
    with pytest.raises(ValueError, match=rf"(?is)(?=.*(label|class)).*{label}"):
        nn.CrossEntropyLoss()(leaf(normal(2, OUTPUTS)), np.array([0, label]))


def kl_rows(z, target):
    return (target * (np.log(target) - z)).sum(axis=1)


POSITIVE = np.abs(REAL) + 0.1
WITH_TARGET_GRADIENT = {  # the class, its arguments, the target, and the float64 losses of the rows
    **{
        case: (kind, args, target, lambda z, y, name=name, args=args: reference.LOSSES[name](z, y, *args))
        for case, (name, kind, args, target) in CASES.items()
        if case in ("smoothed-soft", "binary-soft", "mse", "mae", "huber-narrow", "gaussian")
    },
    "poisson": ("PoissonLoss", (), POSITIVE, lambda z, y: (np.exp(z) - y * z).mean(1)),
    "gamma": ("GammaLoss", (), POSITIVE, lambda z, y: (z + y * np.exp(-z)).mean(1)),
    "tweedie": ("TweedieLoss", (), POSITIVE, lambda z, y: 2 * (np.exp(z / 2) + y * np.exp(-z / 2)).mean(1)),
    "kl": ("KLDivLoss", (), SOFT, kl_rows),
}


@pytest.mark.parametrize("case", WITH_TARGET_GRADIENT)
def test_the_target_and_the_weights_get_their_gradients(case):
    kind, args, target, rows = WITH_TARGET_GRADIENT[case]
    arrays = [np.array(x, float) for x in (normal(ROWS, OUTPUTS), target, WEIGHTS + 1)]
    leaves = [leaf(x) for x in arrays]
    loss = getattr(nn, kind)(*args)(*leaves)
    loss.backward()

    def twin(z, y, weights):
        return np.average(rows(z, y), weights=weights)

    assert_close(loss.item(), twin(*arrays))
    for k, each in enumerate(leaves):
        expected = numeric_gradient(lambda x, k=k: twin(*arrays[:k], x, *arrays[k + 1 :]), arrays[k])
        assert_close(each.grad, expected, 1e-4)


@weightings
@pytest.mark.parametrize(
    ("kind", "target", "shape"),
    [
        (nn.CrossEntropyLoss, LABELS, (ROWS,)),
        (nn.MSELoss, REAL, REAL.shape),
        (nn.KLDivLoss, np.eye(OUTPUTS)[LABELS], REAL.shape),
        (nn.GaussianNLLLoss, REAL[:, :3], (ROWS, 3)),
        (nn.ErrorSizeLoss, REAL[:, :3], (ROWS, 3)),
    ],
)
def test_reductions_agree_with_the_fused_mean(kind, target, shape, weights):
    fused, summed = leaf(normal(ROWS, OUTPUTS)), leaf(normal(ROWS, OUTPUTS))
    mean = kind()(fused, target, weights)
    total = kind(reduction="sum")(summed, target, weights)
    each = kind(reduction="none")(summed, target, weights)
    count = ROWS if kind is nn.KLDivLoss else np.prod(shape)
    (mean + total / count).backward()
    assert each.shape == shape
    assert_close([total.item(), each.data.sum()], [mean.item() * count] * 2)
    assert_close(summed.grad, fused.grad)


def test_a_masked_class_adds_nothing_to_an_unreduced_loss():
    z = leaf([[0, 0, -np.inf]])
    loss = nn.CrossEntropyLoss(reduction="sum")(z, [0])
    loss.backward()
    assert_close(loss.item(), np.log(2))
    assert_close(z.grad, [[-0.5, 0.5, 0]])


@pytest.mark.parametrize("reduction", ["mean", "batchmean", "none"])
def test_kl_divergence_in_a_model_and_its_file(reduction, tmp_path):
    loss = nn.KLDivLoss(reduction=reduction)
    check_in_model(loss, lambda z: kl_rows(z, SOFT), SOFT, WEIGHTS)
    compiled(loss=loss).save(tmp_path / "model")
    assert thinned.load(tmp_path / "model").loss.reduction == reduction


def test_what_has_no_meaning_is_refused():
    with pytest.raises(ValueError, match="averages the loss"):
        compiled(loss=nn.MSELoss(reduction="sum"))
    with pytest.raises(ValueError, match="reduction must be"):
        nn.MSELoss(reduction="batchmean")
    with pytest.raises(ValueError, match="indices can have no gradient"):
        nn.CrossEntropyLoss()(REAL, leaf(LABELS))
