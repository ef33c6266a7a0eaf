"""Activation functions and dropout, which one kernel does in one pass."""

import functools

from thinned.kernels import activations, elementwise, pointwise
from thinned.kernels.buffers import Buffer, constants
from thinned.planner import arithmetic, lookups, norms, products, tables, thinning
from thinned.planner.nodes import Node
from thinned.planner.operands import Backward, Deferred, Forward, Value, filled

KEEP_ALL = 2**32 - 1  # a keep limit
# How far a mask that is the same in every row leaves units out: not at all; of a product before it; of any
# input; or also of the running statistics of a norm, which then do not change for those units.
NEVER, AFTER_PRODUCT, ALWAYS, WITH_STATISTICS = range(4)


def activated(
    forward: Forward,
    x: Value,
    formula: activations.Formula = activations.identity,
    setting: Buffer | None = None,
    noise: Buffer | None = None,
    start: Buffer | None = None,
    mask: Buffer | None = None,
    in_place: bool = False,
) -> Value:
    """formula(x), under a mask that is given or drawn from `start`. `in_place` overwrites x."""
    y = x.buffer if in_place else x.buffer.owned_like()
    slopes = x.buffer.owned_like() if x.tracked else None
    source = elementwise.DRAWN if start else elementwise.GIVEN if mask else elementwise.NO_MASK
    forward.by_elements(
        elementwise.activate(formula, source, x.tracked, x.slopes is not None),
        y,
        y.size * (1 if start else 0.5),
        x=x.buffer,
        y=y,
        slopes=slopes,
        earlier_slopes=x.slopes,
        settings=setting or constants(0),
        noise=noise or constants(1, 0, 0, KEEP_ALL),
        stream=start,
        mask=mask,
    )

    def pullback(back: Backward, dy: Buffer) -> list[Buffer]:
        dx = y.owned_like()
        back.stages.by_elements(elementwise.scale, y, y.size / 2, x=dy, factors=slopes, y=dx)
        return [dx]

    # A chain of these operations has one matrix of slopes, against the input of the first.
    result = forward.result(y, x.dims, [x.before_slopes], pullback)
    result.slopes = slopes
    result.units = x.units
    return result


def _may_overwrite(node: Node) -> bool:
    """Those operations do not need their output for their gradient, and nobody else sees it."""
    source = node.sources[0]
    spare = source.operation in (products.product, norms.batch_norm, norms.layer_norm)
    return spare and source.only_reader is node


def activation(forward: Forward, node: Node) -> Value:
    """Options: a formula from `kernels.activations`. Its one number is the formula's setting."""
    (x,) = node.operands
    if node.sources[0].absorbed is node:
        return x
    return activated(forward, x, node.options[0], node.numbers, in_place=_may_overwrite(node))


def mixed(forward: Forward, node: Node) -> Value:
    """Options: a formula and its setting for each unit."""
    (x,) = node.operands
    parts = []
    for formula, setting in dict.fromkeys(node.options):
        mask = filled(
            1, len(node.options), functools.partial(list, [f == (formula, setting) for f in node.options])
        )
        mask = thinning.taken(forward, mask, None, x.units) if x.units else mask
        parts.append(activated(forward, x, formula, constants(setting), mask=mask))
    total = functools.reduce(lambda a, b: arithmetic.computed(forward, pointwise.add, [a, b], x.dims), parts)
    total.units = x.units
    return total


def _feeds_only_products(node: Node) -> bool:
    def as_rows(reader: Node) -> bool:
        return reader.operation is products.product and node not in reader.inputs[1:]

    return not node.wanted and all(map(as_rows, node.readers))


def noise(forward: Forward, node: Node) -> Value | Deferred:
    """Inputs: x, the start of its draws or None, and a mask or None. Options: whether it leaves units out.

    Its numbers are the noise of `kernels.elementwise.activate`.
    """
    source, start, mask = node.inputs
    assert source
    (thins,) = node.options
    draws = start.value.buffer if start else None
    if draws and isinstance(source.result, Deferred) and source.result.sparse and not node.absorbed:
        return lookups.dropped(forward, source.result.sparse, draws, node.numbers)
    table = source.result.table if isinstance(source.result, Deferred) else None
    by_column = mask.result.by_column if mask and isinstance(mask.result, Deferred) else None
    if table and by_column and not node.absorbed:
        return tables.masked(forward, table, *by_column, node.numbers)
    x = node.operand(source.value)
    in_place = _may_overwrite(node)
    if mask and thins >= ALWAYS and not x.units and _feeds_only_products(node):
        x = thinning.take(forward, x, columns=thinning.kept_by(forward, mask.value, node.dims[-1]))
    formula = node.absorbed.options[0] if node.absorbed else activations.identity
    setting = node.absorbed.numbers if node.absorbed else None
    given = arithmetic.broadcast(forward, mask.value, node.dims).buffer if mask and not x.units else None
    y = activated(forward, x, formula, setting, node.numbers, draws, given, in_place)
    return thinning.spread(forward, y, columns=y.units) if y.units and not _feeds_only_products(node) else y
