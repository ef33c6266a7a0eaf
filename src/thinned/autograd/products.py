"""x @ w + bias and its gradients: which kernels compute them, and how the work is split."""

import math

import numpy as np

from thinned.autograd.context import Step, Update, context, launch
from thinned.autograd.thinning import indices, take_parameter
from thinned.autograd.variable import Gradient, Kept, Variable, as_rows, operation
from thinned.kernels import dense, elementwise, sparse, updates
from thinned.kernels.compiler import Kernel, load
from thinned.kernels.host import LANES, LINE, PANEL, STRIP, WORD
from thinned.kernels.matrix import UNUSED, Count, Matrix, Size, ceil_div, numbers, round_up
from thinned.kernels.program import Scratch

_MOST_SPARSE_SHARE = 0.62  # with more survivors than this, the dense tile's reuse of its loads wins
_FEWEST_DENSE_ROWS = 12  # fewer do not repay the dense products' packing
_SHARED_WEIGHTS = 1 << 16  # up to so many, every core can keep all the weights in its own cache
_TASK_UNITS = 256  # they share the cost of packing dz; with dx, half as many fit in the second cache
_UPDATE_COLUMNS = 1024  # long runs of weights and optimiser state stream well from memory
_NO_SETTINGS = numbers(*[0] * updates.SETTINGS)
_PACKING = Scratch(dense.DEPTH, STRIP), UNUSED  # a packed strip, and the matrix that stands for none


def _multiply(columns: int) -> Kernel:
    return dense.multiply_strip(LANES if columns <= LANES else STRIP)


class _Product:
    """One use of a weight matrix. Both forms are written down, and each step runs the one it chooses."""

    def __init__(self, step: Step, x: Matrix, w: Matrix, slopes: Matrix | None, marks: Matrix | None) -> None:
        self.x, self.w, self.slopes, self.marks = x, w, slopes or UNUSED, marks or UNUSED
        self.rows, (self.inputs, self.outputs) = int(x.rows), w.shape
        self.cycles = (self.rows + 8) * self.inputs * round_up(self.outputs, STRIP) / (2 * LANES)
        self.sparse: Size = 0
        self.dense: Size = 1
        if self.outputs <= STRIP or self.inputs <= LANES:  # too thin for a list to repay its making
            return
        if marks is None:
            self.marks = new_marks(step, x)
            step.add_split(elementwise.mark, x, self.slopes, self.marks, items=x.rows, cycles=self.inputs / 3)
        if self.rows < _FEWEST_DENSE_ROWS:
            self.sparse, self.dense = 1, 0
            return
        self.sparse, self.dense = Count(1), Count(1)
        limit = _MOST_SPARSE_SHARE * round_up(self.outputs, STRIP) / round_up(self.outputs, PANEL)
        step.add(sparse.choose, x, self.marks, numbers(limit), self.sparse, self.dense)

    def _grid(self, step: Step, most_rows: int, columns: int, multiple: int) -> tuple[int, int]:
        """Tasks down and across a result. Small weights are split by rows, large ones by columns."""
        pieces, down = min(step.pieces(self.cycles), step.threads), ceil_div(self.rows, most_rows)
        if self.inputs * self.outputs <= _SHARED_WEIGHTS or columns <= multiple:
            down = max(down, min(pieces, ceil_div(self.rows, 8)))
        across = min(ceil_div(pieces, max(down, 1)), ceil_div(columns, multiple))
        return max(down, min(pieces // max(across, 1), self.rows)), across

    def forward(self, step: Step, bias: Matrix, rectify: bool) -> Matrix:
        load(sparse.choose, elementwise.mark, sparse.forward, dense.forward, _multiply(1), _multiply(STRIP))
        z = step.matrix(self.x.rows, self.w.width)
        grid = self._grid(step, sparse.BLOCK_ROWS, self.outputs, PANEL)
        listed = Scratch(1, min(self.rows, sparse.BLOCK_ROWS) * min(self.inputs, sparse.DEPTH))
        step.add(
            sparse.forward,
            *(self.x, self.marks, self.w, bias, z, rectify, *grid),
            *(listed, listed, Scratch(1, sparse.BLOCK_ROWS), Scratch(1, sparse.DEPTH * PANEL)),
            tasks=math.prod(grid),
            when=self.sparse,
        )
        grid = self._grid(step, dense.BLOCK_ROWS, self.outputs, STRIP)
        arguments = self.x, self.w, bias, z, rectify, *grid, _multiply(self.outputs), *_PACKING
        step.add(dense.forward, *arguments, tasks=math.prod(grid), when=self.dense)
        return z

    def backward(self, step: Step, dz: Matrix, dx: Matrix, update: Update | None) -> None:
        load(sparse.backward(dx is not UNUSED), dense.input_gradient, dense.weight_gradient)
        # Without slopes nothing says that dx is unwanted where x is zero.
        all_dense = dx is not UNUSED and self.slopes is UNUSED
        whole_rows = update is not None and update.columns is not UNUSED  # its rule takes no less
        if not all_dense:
            self._sparse_backward(step, dz, dx, update, whole_rows)
        when = 1 if all_dense else self.dense
        if dx is not UNUSED:
            grid = self._grid(step, dense.BLOCK_ROWS, self.inputs, STRIP)
            arguments = dz, self.w, self.slopes, dx, *grid, _multiply(STRIP), *_PACKING
            step.add(dense.input_gradient, *arguments, tasks=math.prod(grid), when=when)
        if update:
            pieces, columns = step.pieces(2 * self.cycles), round_up(self.outputs, STRIP)
            down = max(1, ceil_div(self.inputs, dense.BLOCK_ROWS), min(pieces, self.inputs // 32))
            across = 1 if whole_rows else min(ceil_div(min(pieces, step.threads), down), columns // STRIP)
            piece = columns if whole_rows else min(columns, 256)
            gradient = Scratch(min(self.inputs, dense.BLOCK_ROWS), piece + LINE)
            step.add(
                dense.weight_gradient,
                *(self.x, self.w, dz, update, down, across, _multiply(self.outputs), *_PACKING, gradient),
                tasks=down * across,
                when=when,
            )

    def _sparse_backward(
        self, step: Step, dz: Matrix, dx: Matrix, update: Update | None, whole_rows: bool
    ) -> None:
        pieces, wants_dx = min(step.pieces(2 * self.cycles), step.threads), dx is not UNUSED
        fewest = ceil_div(self.inputs, _TASK_UNITS // 2 if wants_dx else _TASK_UNITS)
        down = max(1, fewest, min(round_up(fewest, pieces), self.inputs // LINE))
        units = ceil_div(ceil_div(self.inputs, LINE), down) * LINE
        rows, columns = min(self.rows, sparse.BLOCK_ROWS), round_up(self.outputs, PANEL)
        # dx sums along the outputs, and a sum is never split.
        across = 1 if wants_dx or whole_rows else min(ceil_div(pieces, down), columns // PANEL)
        if rows == self.rows and not whole_rows:  # no sums are carried from one block of rows to the next
            columns = min(columns, _UPDATE_COLUMNS)
        listed = Scratch(1, units * (round_up(rows, 2 * LINE) + LINE))  # an odd number of lines for each unit
        dots, packed = Scratch(1, units * rows * LANES * wants_dx), Scratch(1, rows * PANEL)
        step.add(
            sparse.backward(wants_dx),
            *(self.x, self.marks, self.slopes, self.w, dz, dx, update or UNUSED, down, across),
            *(listed, listed, Scratch(1, units), Scratch(units, columns + LINE), dots, packed),
            tasks=down * across,
            when=self.sparse,
        )


def new_marks(step: Step, x: Matrix) -> Matrix:
    return step.unpadded(x.rows, ceil_div(int(x.width), WORD), np.int64)


def column_sums(step: Step, x: Matrix) -> Matrix:
    sums, (rows, width) = step.matrix(1, x.width), x.shape
    step.add_split(elementwise.column_sums, x, sums, items=ceil_div(width, STRIP), cycles=4 * rows)
    return sums


def linear(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    rectify: bool = False,
    kept: Kept | None = None,
) -> Variable:
    """The matrix of `weight` is (inputs, outputs). Only the units of x and the kept outputs take part.

    `rectify` adds a ReLU that has no gradient, and saves a pass over the result.
    """
    whole, in_use = weight, (x.units, kept)
    weight, bias = take_parameter(whole, *in_use), None if bias is None else take_parameter(bias, None, kept)
    (x, rows), w = x.on_kernels(), weight.stored
    with launch() as step:
        # Outside a recording the user may have written to x since it was marked.
        product = _Product(step, rows, w, x.slopes, x.marks if context.recording else None)
        z = Variable.of(
            product.forward(step, step.matrix(1, w.width) if bias is None else bias.stored, rectify),
            x.shape[:-1],
        )
    source, z.units = x.before_slopes, kept

    def backward(gradient: Gradient) -> list[Matrix | None]:
        dz, dw = as_rows(gradient), None
        with launch() as step:
            dx = step.like(rows) if source.requires_grad else UNUSED
            update = step.fused[whole](*indices(*in_use)) if whole in step.fused else None
            if weight.requires_grad and not update:
                dw = step.like(w)
                update = Update(updates.rule(updates.keep_gradient), dw, UNUSED, UNUSED, _NO_SETTINGS)
            if update or dx is not UNUSED:
                product.backward(step, dz, dx, update)
            return [dx, dw] + ([] if bias is None else [column_sums(step, dz)])

    return z.computed_from([source, weight] + ([] if bias is None else [bias]), backward)


def matmul(a: Variable, b: Variable) -> Variable:
    """NumPy's `@`. Products with one matrix run on the kernels, and stacks of matrices on NumPy."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"Cannot multiply shapes {a.shape} and {b.shape}: their inner sizes must agree.")
    if b.ndim == 1:
        return linear(a, b.reshape(len(b), 1).on_kernels()[0]).reshape(a.shape[:-1])
    if b.ndim == 2:
        return linear(a, b.on_kernels()[0])
    if a.ndim == 1:
        return matmul(a.reshape(1, len(a)), b)[..., 0, :]
    x, y = a.data, b.data
    return operation(x @ y, [a, b], lambda g: (g @ y.swapaxes(-1, -2), x.swapaxes(-1, -2) @ g))
