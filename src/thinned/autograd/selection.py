"""Indexing of values that are at hand. It runs at once, so a loop over slices never copies the whole."""

import copy
import math
from typing import Any, TypeVar

import numpy as np

from thinned.autograd.backward import Selection
from thinned.autograd.context import context
from thinned.autograd.traced import Traced

_Result = TypeVar("_Result", bound=Traced)
_MIN_STEPS = 5  # fewer slices are more likely fields, such as queries, keys and values


def _is_recording() -> bool:
    return bool(context.graph and context.graph.recorded)


def is_at_hand(x: Traced) -> bool:
    """Whether it has dense values that may be read now. A recording must read them in each replay."""
    return isinstance(x._values, np.ndarray) and not _is_recording()


def is_step_of_sequence(x: Traced, part: tuple[int, ...]) -> bool:
    """Whether a part of those dims is like `x[:, t]`, which is worth computing `x` for.

    The plan of the loop that follows then depends neither on t nor on the length of the sequence.
    """
    drops_an_axis = len(x.dims) > len(part) >= 2
    return drops_an_axis and _MIN_STEPS * math.prod(part) <= math.prod(x.dims) and not _is_recording()


def selected(kind: type[_Result], x: Traced, index: tuple[Any, ...], repeats: bool) -> _Result:
    """`x[index]` as a Variable of that class. `repeats` says that the index holds arrays or lists."""
    result = kind.__new__(kind)
    result.receive(np.array(x.values()[index], order="C"))
    if x.tracked and context.wants_gradients:
        result.tracked = True
        result.origin = Selection(x.source(), x.dims, copy.deepcopy(index) if repeats else index, repeats)
    return result
