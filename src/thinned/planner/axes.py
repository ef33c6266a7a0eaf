"""Operations that reorder the axes of an array, or repeat it along them."""

import numpy as np

from thinned.planner import shapes
from thinned.planner.nodes import Node
from thinned.planner.operands import Forward, Value


def permute(forward: Forward, node: Node) -> Value:
    """Options: the axes in their new order."""
    return shapes.transposed(forward, node.operands[0], node.options)


def broadcast_to(forward: Forward, node: Node) -> Value:
    dims = node.dims
    return shapes.viewed(forward, node.operands[0], lambda array: np.broadcast_to(array, dims), repeats=True)
