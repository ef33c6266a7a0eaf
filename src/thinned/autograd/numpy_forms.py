"""What NumPy's names stand for on Variables. Each form has the arguments of NumPy's that it supports."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from thinned.autograd import protocols
from thinned.autograd.einsum import einsum
from thinned.autograd.functions import concatenate, matmul, maximum, minimum, operation, where
from thinned.autograd.methods import Axis
from thinned.autograd.selection import are_steps_of_sequence, joined
from thinned.autograd.variable import (
    Operand,
    Variable,
    as_variable,
    computed,
    index_array,
    record,
    typed_like,
)
from thinned.kernels import pointwise
from thinned.kernels.activations import tanh
from thinned.kernels.matrix import Array
from thinned.planner import activations, axes

Shape = int | Sequence[int]


def _tanh(x: Variable) -> Variable:
    return record(activations.activation, (x,), x.dims, (tanh,), (0.0,))


def _blank(x: Variable) -> Array:
    """Return an array of its shape that takes no memory, for NumPy to check arguments and infer shapes."""
    return np.broadcast_to(0, x.shape)


def _expand_dims(a: Variable, axis: Shape) -> Variable:
    return a.reshape(np.expand_dims(_blank(a), axis).shape)


def _stack(arrays: Iterable[Operand], axis: int = 0) -> Variable:
    parts = [as_variable(x) for x in arrays]
    if are_steps_of_sequence(parts):
        return joined(Variable, parts, axis, stacks=True)
    return concatenate([_expand_dims(x, axis) for x in parts], axis)


def _with_ndim(ndim: int, arrays: Iterable[Operand]) -> list[Variable]:
    parts = map(as_variable, arrays)
    return [x if x.ndim >= ndim else x.reshape(*[1] * (ndim - x.ndim), *x.shape) for x in parts]


def _hstack(tup: Iterable[Operand]) -> Variable:
    parts = _with_ndim(1, tup)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def _moveaxis(a: Variable, source: Shape, destination: Shape) -> Variable:
    sources = normalize_axis_tuple(source, a.ndim, "source")
    destinations = normalize_axis_tuple(destination, a.ndim, "destination")
    if len(sources) != len(destinations):
        raise ValueError("source and destination must name the same number of axes.")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in sources)
    return a.transpose([moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


def _splitter(split: Callable[..., list[Array]]) -> Callable[..., list[Variable]]:
    def parts(ary: Operand, indices_or_sections: Shape, axis: int = 0) -> list[Variable]:
        x = as_variable(ary)
        axis = normalize_axis_index(axis, x.ndim)
        # Only a matrix's columns are known while the number of its rows is still open.
        length = x.dims[1] if (axis, x.ndim) == (1, 2) else x.shape[axis]
        runs = split(np.arange(length), indices_or_sections)
        slices = [slice(run[0], run[-1] + 1) if len(run) else slice(0) for run in runs]
        return [x[(slice(None),) * axis + (each,)] for each in slices]

    return parts


def _positions(indices: Operand) -> Array:
    return index_array(indices) if isinstance(indices, Variable) else np.asarray(indices)


def _take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Variable:
    x = as_variable(arr)
    if axis is None:
        return _take_along_axis(x.ravel(), indices, 0)
    positions = _positions(indices)
    np.take_along_axis(_blank(x), positions, axis)
    key = list(np.indices(x.shape, sparse=True))
    key[axis] = positions
    return x[tuple(key)]


def _take(a: Variable, indices: Operand, axis: int | None = None) -> Variable:
    if axis is None:
        return _take(a.ravel(), indices, 0)
    axis = normalize_axis_index(axis, a.ndim)
    return a[(slice(None),) * axis + (np.take(np.arange(a.shape[axis]), _positions(indices)),)]


def _broadcast_to(array: Variable, shape: Shape) -> Variable:
    dims = np.broadcast_to(_blank(array), shape).shape
    return typed_like(record(axes.broadcast_to, (array,), dims), array)


def _repeat(a: Variable, repeats: ArrayLike, axis: int | None = None) -> Variable:
    length = a.size if axis is None else a.shape[normalize_axis_index(axis, a.ndim)]
    return _take(a, np.repeat(np.arange(length), repeats), axis)  # type: ignore[arg-type]


def _tile(A: Operand, reps: Shape) -> Variable:
    counts = np.atleast_1d(reps).tolist()
    (x,) = _with_ndim(len(counts), [A])
    pairs = list(zip([1] * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    spaced = _expand_dims(x, tuple(range(0, 2 * x.ndim, 2)))
    return _broadcast_to(spaced, tuple(itertools.chain(*pairs))).reshape([count * n for count, n in pairs])


def _cumsum(a: Variable, axis: int | None = None) -> Variable:
    if axis is None:
        return _cumsum(a.ravel(), 0)

    def backward(gradient: Array) -> list[Array]:
        return [np.flip(np.flip(gradient, axis).cumsum(axis, np.float64), axis)]

    return operation(a.values().cumsum(axis, np.float64), [a], backward)


def _norm(x: Variable, ord: object = None, axis: Axis = None, keepdims: bool = False) -> Variable:
    count = x.ndim if axis is None else len(normalize_axis_tuple(axis, x.ndim))
    if ord is None or (ord, count) in [(2, 1), ("fro", 2)]:
        return (x**2).sum(axis, keepdims).sqrt()
    if (ord, count) == (1, 1):
        return x.abs().sum(axis, keepdims)
    if (ord, count) == (np.inf, 1):
        return x.abs().max(axis=axis, keepdims=keepdims)
    return NotImplemented  # type: ignore[no-any-return]


def _dot(a: Operand, b: Operand) -> Variable:
    if np.ndim(a) and np.ndim(b) in (1, 2):
        return matmul(a, b)
    return NotImplemented  # type: ignore[no-any-return]


def _clip(a: Operand, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Variable:
    return as_variable(a).clip(min if a_min is None else a_min, max if a_max is None else a_max)


def _reduction(method: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda a, axis=None, *, keepdims=False: method(a, axis=axis, keepdims=keepdims)


def _spread(method: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda a, axis=None, *, ddof=0, keepdims=False: method(a, axis, ddof=ddof, keepdims=keepdims)


def _on_variable(method: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda x, *others: method(as_variable(x), *others)


def _on_truths(join: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda *operands: join(*(as_variable(x) != 0 for x in operands))


_FORMULAS: dict[np.ufunc, pointwise.Formula] = {
    np.subtract: pointwise.subtract,
    np.divide: pointwise.divide,
    np.negative: pointwise.negative,
    np.square: pointwise.square,
    np.sqrt: pointwise.root,
    np.exp: pointwise.exp,
    np.expm1: pointwise.expm1,
    np.log: pointwise.log,
    np.log1p: pointwise.log1p,
    np.logaddexp: pointwise.logaddexp,
    np.sin: pointwise.sin,
    np.cos: pointwise.cos,
    np.absolute: pointwise.absolute,
}
_OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.multiply: operator.mul,
    np.power: operator.pow,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
}
UFUNCS: dict[np.ufunc, Callable[..., object]] = {
    **{ufunc: functools.partial(computed, formula) for ufunc, formula in _FORMULAS.items()},
    **{ufunc: _on_variable(method) for ufunc, method in _OPERATORS.items()},
    np.maximum: maximum,
    np.minimum: minimum,
    np.matmul: matmul,
    np.tanh: _tanh,
    np.logical_and: _on_truths(operator.and_),
    np.logical_or: _on_truths(operator.or_),
    np.logical_xor: _on_truths(operator.xor),
    np.logical_not: _on_truths(operator.invert),
}
FUNCTIONS: dict[Callable[..., object], Callable[..., object]] = {
    np.concatenate: lambda arrays, axis=0: concatenate(arrays, axis),
    np.stack: _stack,
    np.hstack: _hstack,
    np.vstack: lambda tup: concatenate(_with_ndim(2, tup), 0),
    np.split: _splitter(np.split),
    np.array_split: _splitter(np.array_split),
    np.where: where,
    np.clip: _clip,
    np.sum: _reduction(Variable.sum),
    np.mean: _reduction(Variable.mean),
    np.max: _reduction(Variable.max),
    np.amax: _reduction(Variable.max),
    np.min: _reduction(Variable.min),
    np.amin: _reduction(Variable.min),
    np.any: _reduction(Variable.any),
    np.all: _reduction(Variable.all),
    np.var: _spread(Variable.var),
    np.std: _spread(Variable.std),
    np.cumsum: _cumsum,
    np.linalg.norm: _norm,
    np.dot: _dot,
    np.einsum: einsum,
    np.copy: lambda a: a.copy(),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.ravel(),
    np.squeeze: lambda a, axis=None: a.squeeze(axis),
    np.expand_dims: _expand_dims,
    np.transpose: lambda a, axes=None: a.T if axes is None else a.transpose(list(axes)),
    np.swapaxes: lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    np.moveaxis: _moveaxis,
    np.take: lambda a, indices, axis=None: _take(as_variable(a), indices, axis),
    np.take_along_axis: _take_along_axis,
    np.broadcast_to: _broadcast_to,
    np.repeat: lambda a, repeats, axis=None: _repeat(as_variable(a), repeats, axis),
    np.tile: _tile,
}
protocols.UFUNCS.update(UFUNCS)
protocols.FUNCTIONS.update(FUNCTIONS)
