"""Long loops and tall arrays, whose time and memory must follow the job."""

import tracemalloc
import weakref

import numpy as np
import pytest

from helpers import assert_close
from thinned import Model, autograd, nn, optim
from thinned.autograd import backward

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((8, 5), dtype=np.float32)


def test_a_sum_of_earlier_losses_is_not_walked_at_each_step(monkeypatch):
    walked = []
    scattered = backward.scattered
    monkeypatch.setattr(backward, "scattered", lambda graphs: walked.append(len(graphs)) or scattered(graphs))
    layer = nn.Linear(5, 1)
    optimizer = optim.SGD(layer.parameters(), lr=0.01)
    total = 0
    values = []
    for _ in range(20):
        optimizer.zero_grad()
        loss = (layer(X) ** 2).mean()
        total += loss
        loss.backward()
        optimizer.step()
        values.append(loss.item())
    assert walked == [1] * 19  # the first step has no earlier graph, and needs no walk
    assert total.item() == pytest.approx(sum(values), rel=1e-5)


def test_a_graph_does_not_keep_those_that_its_results_do_not_need():
    leaf = autograd.create_leaf(X, requires_grad=True)
    first = leaf * 2
    first.compute()
    earlier = weakref.ref(first.origin)
    first + 1
    second = leaf * 3
    del first
    second.sum().backward()
    assert earlier() is None
    assert (leaf.grad == 3).all()


@pytest.mark.parametrize("shape", [(2500, 1), (2500, 3), (50, 60, 2)])
@pytest.mark.parametrize("reads", [False, True])
def test_tall_narrow_arrays_have_the_right_values_and_gradients(shape, reads):
    a, b, seed = RANDOM.uniform(1, 2, (3, *shape))
    row = RANDOM.uniform(1, 2, shape[-1])
    x = autograd.create_leaf(a, requires_grad=True)
    gain = autograd.create_leaf([1.5], requires_grad=True)
    hidden = x * b * gain
    if reads:
        assert_close(hidden.data, a * b * 1.5)
    y = nn.ReLU()(hidden * row) + hidden.log() * x.detach() + hidden.mean() + x.max()
    assert_close(y.data, 1.5 * a * b * row + np.log(1.5 * a * b) * a + 1.5 * (a * b).mean() + a.max())
    y.backward(seed)
    d_hidden = seed * (row + 1 / (1.5 * b)) + seed.mean()
    assert_close(x.grad, d_hidden * b * 1.5 + seed.sum() * (a == a.max()))
    assert_close(gain.grad, np.array([(d_hidden * a * b).sum()]))


def test_arithmetic_on_a_column_takes_memory_for_one_column():
    def differentiate(column):
        leaf = autograd.create_leaf(column, requires_grad=True)
        ((leaf * column + 1).sqrt() * 2).mean().backward()

    differentiate(np.ones((3000, 1), np.float32))  # so that the kernels are loaded
    column = np.ones((100_000, 1), np.float32)
    tracemalloc.start()
    differentiate(column)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * column.nbytes


@pytest.mark.parametrize("is_pure", [False, True])
def test_a_short_last_batch_of_tall_narrow_ones(is_pure):
    class Square(nn.Module):
        pure = is_pure

        def forward(self, x):
            return x * x + 1

    rows = RANDOM.standard_normal((5100, 2))
    model = Model([nn.Linear(2, 1, bias=False), Square()])
    model.compile("sgd", "mse", lr=0.01, epochs=1, batch_size=3000)
    w = model.state_dict()["0.weight"].astype(float)
    model.train(rows, np.zeros(len(rows)), shuffle=False)
    for batch in (rows[:3000], rows[3000:]):
        z = batch @ w.T
        w -= 0.01 * (4 * z * (z * z + 1)).T @ batch / len(batch)
    assert_close(model.state_dict()["0.weight"], w)


def test_one_large_forward_pass_keeps_no_memory_and_a_loop_of_them_keeps_its_frame():
    rows = autograd.Variable(np.ones((9000, 1024), np.float32))
    (rows[:2] + 1).compute()  # so that the kernels are loaded
    kept = []
    tracemalloc.start()
    for _ in range(2):
        assert (rows + 1).data[-1, -1] == 2
        kept.append(tracemalloc.get_traced_memory()[0] / rows.data.nbytes)
    tracemalloc.stop()
    assert kept[0] < 0.5 < 2 < kept[1]
