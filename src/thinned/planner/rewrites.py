"""Changes to a graph that save work, and change no result beyond rounding. They look only at operations."""

from thinned.kernels.activations import relu
from thinned.planner import activations, inputs, masks, norms, products
from thinned.planner.nodes import Node

_ON_EACH_UNIT = activations.activation, activations.mixed, norms.batch_norm
_MAKE_A_MASK = inputs.array, masks.reserve, masks.fill


def rewritten(nodes: list[Node]) -> list[Node]:
    nodes = _needed(nodes)
    for node in nodes:
        for source in node.sources:
            source.readers.append(node)
    for node in list(nodes):
        if node.operation is activations.noise and node.options[0] != activations.NEVER:
            _leave_units_out(nodes, node)
    for node in list(nodes):
        if node.operation is activations.activation:
            _absorb_activation(nodes, node)
    return nodes


def _needed(nodes: list[Node]) -> list[Node]:
    """Those that are wanted, those that act on something outside, and all that they are computed from."""
    needed: set[Node | None] = set()
    for node in reversed(nodes):
        if node in needed or node.wanted or (node.matrices and node.operation is not inputs.parameter):
            needed.update((node, node.like, *node.inputs))
    return [node for node in nodes if node in needed]


def _take_rows_from(nodes: list[Node], old: Node, new: Node) -> None:
    for node in nodes:
        if node.like is old:
            node.like = new


def _leave_units_out(nodes: list[Node], dropout: Node) -> None:
    """Draw a mask of whole units before the product that makes those units, which then skips the dropped."""
    mask = dropout.sources[1]
    product = dropout.sources[0]
    while product.operation in _ON_EACH_UNIT and product.only_reader:
        if product.matrices and dropout.options[0] < activations.WITH_STATISTICS:
            return
        product = product.sources[0]
    if product.operation is not products.product or not product.only_reader:
        return
    start = nodes.index(product)
    later = nodes[start : nodes.index(dropout)]
    making = [node for node in (*mask.sources, mask) if node in later]
    other_draws = [node for node in later if node.operation is masks.reserve and node not in making]
    if other_draws or any(node.operation not in _MAKE_A_MASK for node in making):
        return  # masks must be drawn in the order of the program
    for node in making:
        node.like = node.like and product.sources[0]
        nodes.remove(node)
    nodes[start:start] = making
    product.thinned_by = mask


def _absorb_activation(nodes: list[Node], activation: Node) -> None:
    """Do it in the same pass as the dropout after it or, for an untracked ReLU, the product before."""
    reader = activation.only_reader
    (source,) = activation.sources
    if reader and reader.operation is activations.noise and reader.tracked == activation.tracked:
        reader.absorbed = activation
        reader.inputs[0] = source
        source.readers[source.readers.index(activation)] = reader
        _take_rows_from(nodes, activation, source)
        nodes.remove(activation)
    elif source.operation is products.product and source.only_reader and not source.tracked:
        source.absorbed = activation if activation.options[0] is relu else None
