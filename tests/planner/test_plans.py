"""Which stages a graph gives."""

import numpy as np
import pytest
from scipy import sparse

from helpers import Chain, normal
from thinned import autograd, nn
from thinned.autograd.context import override
from thinned.autograd.graph import Graph
from thinned.kernels import idle, lookups, narrow, nonzeros, pointwise, products, subsets, updates
from thinned.kernels.buffers import Buffer, Count
from thinned.kernels.host import LANES
from thinned.kernels.stages import Bound
from thinned.planner.plan import BackwardPlan, Plan
from thinned.planner.rules import Rule

X = normal(32, 200)


def linear(n_in=200, n_out=200):
    """Without the draws for its weights, which a kernel makes."""
    return nn.Linear(n_in, n_out, bias=False, init=lambda *_: np.zeros((n_out, n_in)))


def tracked(array):
    variable = autograd.Variable(array)
    variable.requires_grad = True
    return variable


def planned(build, threads=2, clips=False):
    """The graph of `build()`, its plan, and a step of Adam from its result."""
    graph = Graph(recorded=True)
    with override(graph=graph):
        result = build()
    for state in graph.changes:
        state.pending = None
    plan = Plan(graph.entries, [result.node], threads)
    rules = dict.fromkeys(graph.parameters, Rule(updates.adam, lags=True))
    return graph, plan, BackwardPlan(plan, [(result.node, False)], rules, clips)


def calls(stages, kernel):
    return [stage for stage in stages.stages if stage.kernel is kernel]


def outline(stages):
    """All that stages say, with buffers numbered as they first appear."""
    numbers = {}

    def shown(x):
        if isinstance(x, Buffer):
            return numbers.setdefault(x, len(numbers)), x.layout, x.home
        return (x.kernel, [shown(each) for each in x.arguments]) if isinstance(x, Bound) else x

    return [
        (s.kernel, s.tasks, s.chained, s.scratch, [*map(shown, s.arguments.values())]) for s in stages.stages
    ]


def rules_in_products(back):
    updating = [stage.arguments for stage in back.stages.stages if {"dz", "update"} <= stage.arguments.keys()]
    return [arguments["update"].kernel for arguments in updating if arguments["update"]]


def test_the_guard_against_kernels_fires():
    with pytest.raises(pytest.fail.Exception, match="compiled or ran"):
        _ = pointwise.number.compiled


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.GELU])
def test_an_activation_and_its_dropout_are_one_stage(activation):
    _, plan, _ = planned(lambda: nn.Dropout(0.5)(activation()(tracked(X))))
    (stage,) = [stage for stage in plan.forward.stages if "y" in stage.arguments]
    assert stage.arguments["stream"] and stage.arguments["x"] is plan.inputs[0].buffer


def test_operations_on_each_element_form_one_chain():
    a, b = tracked(X), tracked(X)
    _, plan, _ = planned(lambda: nn.Tanh()(a * b + a) * nn.Sigmoid()(b))
    assert [stage.chained for stage in plan.forward.stages] == [False, True, True, True, True]
    assert len({stage.tasks for stage in plan.forward.stages}) == 1


def test_a_users_module_gets_the_stages_of_a_list_with_the_update_in_the_product():
    layers = [linear(), nn.ReLU(), nn.Dropout(0.5), linear()]
    _, plan, back = planned(lambda: Chain(layers)(X))
    _, listed, listed_back = planned(lambda: nn.Sequential(layers)(X))
    assert outline(plan.forward) == outline(listed.forward)
    assert outline(back.stages) == outline(listed_back.stages)
    assert rules_in_products(back) == [updates.rule(updates.adam, False, False)] * 2
    assert not calls(back.stages, updates.apply)


def test_a_tied_weight_is_updated_once_in_the_last_product_that_reads_it():
    layer = linear()
    _, _, back = planned(lambda: Chain([layer, nn.Tanh(), layer])(X))
    assert rules_in_products(back) == [
        updates.rule(updates.keep_gradient, False, False),
        updates.after_earlier,
    ]
    assert len(calls(back.stages, updates.begin)) == 1 and not calls(back.stages, updates.apply)


def test_clipping_waits_for_every_gradient():
    _, _, back = planned(lambda: Chain([linear(), linear()])(X), clips=True)
    order = [stage.kernel for stage in back.stages.stages if stage.kernel in (updates.clip, updates.apply)]
    assert order == [updates.clip] * 2 + [updates.apply] * 2


@pytest.mark.parametrize("dropout", [nn.NodeDropout, nn.Dropout])
def test_only_dropping_whole_units_thins_the_products_on_both_sides(dropout):
    _, plan, _ = planned(lambda: Chain([linear(), nn.ReLU(), dropout(0.5), linear()])(X))
    first, second = (stage.arguments["w"] for stage in calls(plan.forward, products.forward))
    thins = dropout is nn.NodeDropout
    assert isinstance(first.width, Count) == isinstance(second.rows, Count) == thins
    assert len(calls(plan.forward, subsets.take)) == 2 * thins


@pytest.mark.parametrize(
    ("rows", "outputs", "forms"),
    [(32, 200, (1, 1, 0)), (2, 200, (1, 1, 0)), (32, LANES + 1, (0, 1, 0)), (32, 3, (0, 0, 1))],
)
def test_a_product_plans_only_the_forms_that_can_win(rows, outputs, forms):
    _, plan, _ = planned(lambda: linear(200, outputs)(X[:rows]))
    kernels = nonzeros.list_blocks, products.forward, narrow.forward
    assert tuple(len(calls(plan.forward, kernel)) for kernel in kernels) == forms


def test_products_that_read_the_same_matrix_share_its_lists():
    def both():
        h = nn.ReLU()(tracked(X))
        return linear()(h) + linear()(h)

    _, plan, _ = planned(both)
    assert len(calls(plan.forward, products.forward)) == 2
    assert len(calls(plan.forward, nonzeros.list_blocks)) == 1


@pytest.mark.parametrize(("threads", "width"), [(2, 1024), (4, 1024), (8, 2048)])
def test_a_task_keeps_its_columns_from_the_product_to_the_lists_and_the_update(threads, width):
    layers = [linear(200, width), nn.ReLU(), nn.Dropout(0.5), linear(width, 200)]
    _, plan, back = planned(lambda: Chain(layers)(normal(128, 200)), threads)
    product = calls(plan.forward, products.forward)[0]
    listing = calls(plan.forward, nonzeros.list_blocks)[1]
    stages = plan.forward.stages
    following = stages[stages.index(product) + 1 : stages.index(listing) + 1]
    assert following and all(stage.chained and stage.grid == product.grid for stage in following)
    update = [stage for stage in back.stages.stages if stage.arguments.get("w") is product.arguments["w"]][-1]
    for stage in product, update:
        assert stage.grid.down == 1 and stage.grid.across % threads == 0


def test_sparse_rows_are_never_spread_out():
    x = sparse.csr_array(np.eye(32, 5000, dtype=np.float32))
    _, plan, back = planned(lambda: Chain([nn.Dropout(0.5), linear(5000, 200)])(x))
    kernels = {stage.kernel for stage in plan.forward.stages + back.stages.stages}
    assert {lookups.drop, lookups.forward, lookups.backward, idle.tick} <= kernels
    assert not kernels & {lookups.spread_out, products.forward, nonzeros.list_blocks, updates.apply}


def test_a_dead_branch_gives_no_stage():
    def with_dead_branch():
        nn.Tanh()(linear()(X * 2))
        return layer(X)

    layer = linear()
    assert outline(planned(with_dead_branch)[1].forward) == outline(planned(lambda: layer(X))[1].forward)


def test_a_frozen_weight_is_never_updated():
    trained, frozen = linear(), linear()
    frozen.weight.requires_grad = False
    graph, _, back = planned(lambda: frozen(trained(X)))
    assert [id(graph.parameters[node][0]) for node, _ in back.destinations] == [id(trained.weight)]
    assert len(rules_in_products(back)) == len(calls(back.stages, products.input_gradient)) == 1


def test_equal_structure_gives_an_equal_plan():
    def whole(x, rate, factor):
        graph, plan, back = planned(lambda: Chain([linear(), nn.Dropout(rate), linear()])(x) * factor)
        return graph.entries, outline(plan.forward), outline(back.stages)

    assert whole(X, 0.5, 3.0) == whole(-X, 0.2, 7.0)
    assert whole(X, 0.5, 3.0)[1] != whole(X[1:], 0.5, 3.0)[1]
