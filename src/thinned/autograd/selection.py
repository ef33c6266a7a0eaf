"""Indexing and joining of values that are at hand. NumPy does them at once, so they need no plan."""

import copy
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from thinned.autograd.backward import OwnOperation, Selection
from thinned.autograd.context import context
from thinned.autograd.graph import Graph
from thinned.autograd.traced import Traced
from thinned.kernels.matrix import Array

_Result = TypeVar("_Result", bound=Traced)
_MIN_STEPS = 5  # fewer slices are more likely fields, such as queries, keys and values


def _is_recording() -> bool:
    return bool(context.graph and context.graph.recorded)


def is_at_hand(x: Traced) -> bool:
    """Return whether it has dense values that may be read now. A recording must read them in each replay."""
    return isinstance(x._values, np.ndarray) and not _is_recording()


def is_step_of_sequence(x: Traced, part: tuple[int, ...]) -> bool:
    """Return whether a part of those dims is like `x[:, t]`, which justifies computing `x`.

    The plan of the loop that follows then depends neither on t nor on the length of the sequence.
    """
    drops_an_axis = len(x.dims) > len(part) >= 2
    return drops_an_axis and _MIN_STEPS * math.prod(part) <= math.prod(x.dims) and not _is_recording()


def selected(kind: type[_Result], x: Traced, index: tuple[Any, ...], repeats: bool) -> _Result:
    """Return `x[index]` as a Variable of that class. `repeats` says that the index holds arrays or lists."""
    result = kind.__new__(kind)
    result.receive(np.array(x.values()[index], order="C"))
    if x.tracked and context.wants_gradients:
        result.tracked = True
        result.origin = Selection(x.source(), x.dims, copy.deepcopy(index) if repeats else index, repeats)
    return result


def are_steps_of_sequence(parts: Sequence[Traced]) -> bool:
    """Return whether they are like the states of a loop whose earlier segments have run.

    A graph that joined them would need a plan and a frame for each length of the sequence.
    """
    return sum(x.tracked and isinstance(x.origin, Graph) and is_at_hand(x) for x in parts) >= _MIN_STEPS


def joined(kind: type[_Result], parts: Sequence[Traced], axis: int, stacks: bool) -> _Result:
    """Return the parts as one Variable of that class, concatenated or, if it `stacks`, along a new axis."""
    arrays = [np.expand_dims(x.values(), axis) if stacks else x.values() for x in parts]
    result = kind.__new__(kind)
    result.receive(np.concatenate(arrays, axis, dtype=np.float32))
    ends = np.cumsum([array.shape[axis] for array in arrays])
    dims = [x.dims for x in parts]

    def pullback(gradient: Array) -> list[Array]:
        pieces = np.split(gradient, ends[:-1], axis)
        return [piece.reshape(shape) for piece, shape in zip(pieces, dims, strict=True)]

    if context.wants_gradients:
        result.tracked = True
        result.origin = OwnOperation([x.source() if x.tracked else None for x in parts], pullback)
    return result
