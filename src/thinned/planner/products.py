"""x @ w + bias and its gradients: which kernels compute them, and how the work is split."""

import math

from thinned.kernels import dense, elementwise, narrow, sparse
from thinned.kernels.buffers import Buffer, Count, Size, constants, unpadded
from thinned.kernels.compiler import Kernel
from thinned.kernels.host import LANES, LINE, PANEL, STRIP, WORD
from thinned.kernels.matrix import ceil_div, round_up
from thinned.kernels.stages import Bound, Stages
from thinned.planner import lookups, thinning
from thinned.planner.arithmetic import column_sums
from thinned.planner.nodes import Node
from thinned.planner.rules import storing
from thinned.planner.values import Backward, Deferred, Forward, Gradient, Value

_MAX_SPARSE_SHARE = 0.62  # with more survivors than this, the dense tile's reuse of its loads wins
_MIN_DENSE_ROWS = 12  # fewer do not repay the dense products' packing
_SHARED_WEIGHTS = 1 << 16  # up to so many, every core can keep all the weights in its own cache
_TASK_UNITS = 256  # they share the cost of packing dz; with dx, half as many fit in the second cache
_UPDATE_COLUMNS = 1024  # long runs of weights and optimiser state stream well from memory


def _multiply(columns: int) -> Kernel:
    return dense.multiply_strip(LANES if columns <= LANES else STRIP)


def new_marks(x: Buffer) -> Buffer:
    return unpadded(x.rows, ceil_div(int(x.width), WORD), "int64")


class _Product:
    """One use of a weight matrix. Both forms are planned, and each step runs the one that it chooses."""

    def __init__(self, stages: Stages, x: Value, w: Buffer) -> None:
        self.x = x.buffer
        self.w = w
        self.slopes = x.slopes
        self.rows = int(x.rows)
        self.inputs, self.outputs = w.shape
        self.cycles = (self.rows + 8) * self.inputs * round_up(self.outputs, STRIP) / (2 * LANES)
        self.is_narrow = self.outputs <= LANES
        self.sparse: Size = 0
        self.dense: Size = 1
        if self.outputs <= STRIP or self.inputs <= LANES:  # too thin for a list to repay its making
            return
        if x.marks is None:
            x.marks = new_marks(self.x)
            stages.by_rows(
                elementwise.mark, x.rows, self.inputs / 3, x=self.x, slopes=x.slopes, marks=x.marks
            )
        self.marks = x.marks
        if self.rows < _MIN_DENSE_ROWS:
            self.sparse = 1
            self.dense = 0
            return
        self.sparse = Count(1)
        self.dense = Count(1)
        limit = constants(_MAX_SPARSE_SHARE * round_up(self.outputs, STRIP) / round_up(self.outputs, PANEL))
        stages.add(
            sparse.choose, x=self.x, marks=self.marks, max_share=limit, sparse=self.sparse, dense=self.dense
        )

    def _grid(self, stages: Stages, max_rows: int, columns: int, multiple: int) -> dict[str, int]:
        """Tasks down and across a result. Small weights are split by rows, large ones by columns."""
        pieces = min(stages.pieces(self.cycles), stages.threads)
        down = ceil_div(self.rows, max_rows)
        if self.inputs * self.outputs <= _SHARED_WEIGHTS or columns <= multiple:
            down = max(down, min(pieces, ceil_div(self.rows, 8)))
        across = min(ceil_div(pieces, max(down, 1)), ceil_div(columns, multiple))
        return {"row_tasks": max(down, min(pieces // max(across, 1), self.rows)), "column_tasks": across}

    def _narrow_cycles(self, depth: int) -> float:
        """Of one strip: its packing, and then a multiply-add for each output."""
        return depth * (STRIP // LANES) * (2 + max(self.outputs, 4) / 2)

    def forward(self, stages: Stages, bias: Buffer, rectify: bool) -> Buffer:
        stages.related += sparse.choose, elementwise.mark, sparse.forward, dense.forward, narrow.forward
        stages.related += _multiply(1), _multiply(STRIP)
        z = Buffer(self.x.rows, self.w.width)
        common: dict[str, Buffer | int] = {"x": self.x, "w": self.w, "bias": bias, "z": z, "rectify": rectify}
        if self.is_narrow:
            strips = ceil_div(self.rows, STRIP)
            cycles = self._narrow_cycles(self.inputs)
            stages.split(narrow.forward, strips, cycles, multiply=_multiply(self.rows), **common)
            return z
        if self.sparse:
            grid = self._grid(stages, sparse.BLOCK_ROWS, self.outputs, PANEL)
            stages.add(
                sparse.forward, math.prod(grid.values()), self.sparse, marks=self.marks, **common, **grid
            )
        grid = self._grid(stages, dense.BLOCK_ROWS, self.outputs, STRIP)
        multiply = _multiply(STRIP)
        stages.add(dense.forward, math.prod(grid.values()), self.dense, multiply=multiply, **common, **grid)
        return z

    def backward(self, stages: Stages, dz: Buffer, dx: Buffer | None, update: Bound | None) -> None:
        stages.related += sparse.backward(dx is not None), dense.input_gradient, dense.weight_gradient
        stages.related.append(narrow.weight_gradient)
        # Without slopes nothing says that dx is unwanted where x is zero.
        all_dense = dx is not None and self.slopes is None
        whole_rows = update is not None and update.takes_whole_rows
        if self.sparse and not all_dense:
            self._sparse_backward(stages, dz, dx, update, whole_rows)
        when = 1 if all_dense else self.dense
        if dx:
            grid = self._grid(stages, dense.BLOCK_ROWS, self.inputs, STRIP)
            operands = {"dz": dz, "w": self.w, "slopes": self.slopes, "dx": dx}
            tasks = math.prod(grid.values())
            stages.add(dense.input_gradient, tasks, when, multiply=_multiply(STRIP), **operands, **grid)
        if update and self.is_narrow:
            strips = ceil_div(self.inputs, STRIP)
            cycles = self._narrow_cycles(self.rows)
            multiply = _multiply(STRIP)
            stages.split(
                narrow.weight_gradient, strips, cycles, x=self.x, dz=dz, update=update, multiply=multiply
            )
        elif update:
            pieces = stages.pieces(2 * self.cycles)
            columns = round_up(self.outputs, STRIP)
            down = max(1, ceil_div(self.inputs, dense.BLOCK_ROWS), min(pieces, self.inputs // 32))
            across = 1 if whole_rows else min(ceil_div(min(pieces, stages.threads), down), columns // STRIP)
            stages.add(
                dense.weight_gradient,
                down * across,
                when,
                x=self.x,
                w=self.w,
                dz=dz,
                update=update,
                unit_tasks=down,
                column_tasks=across,
                piece=columns if whole_rows else min(columns, 256),
                multiply=_multiply(STRIP),
            )

    def _sparse_backward(
        self, stages: Stages, dz: Buffer, dx: Buffer | None, update: Bound | None, whole_rows: bool
    ) -> None:
        pieces = min(stages.pieces(2 * self.cycles), stages.threads)
        min_tasks = ceil_div(self.inputs, _TASK_UNITS // 2 if dx else _TASK_UNITS)
        down = max(1, min_tasks, min(round_up(min_tasks, pieces), self.inputs // LINE))
        columns = round_up(self.outputs, PANEL)
        # dx sums along the outputs, and a sum is never split.
        across = 1 if dx or whole_rows else min(ceil_div(pieces, down), columns // PANEL)
        carries_sums = self.rows > sparse.BLOCK_ROWS  # from one block of rows to the next
        stages.add(
            sparse.backward(dx is not None),
            down * across,
            self.sparse,
            x=self.x,
            marks=self.marks,
            slopes=self.slopes,
            w=self.w,
            dz=dz,
            dx=dx,
            update=update,
            unit_tasks=down,
            column_tasks=across,
            piece=columns if carries_sums or whole_rows else min(columns, _UPDATE_COLUMNS),
        )


def _weights(node: Node) -> Value:
    """The second input as (inputs, outputs). A linear layer gives its weight, which lies that way."""
    (flipped,) = node.options
    source = node.sources[1]
    if not flipped:
        return node.operand(source.value)
    assert isinstance(source.result, Deferred) and source.result.stored
    return node.operand(source.result.stored)


def product(forward: Forward, node: Node) -> Value:
    """x @ w + bias, skipping the zeros of x. Options: whether w is a linear layer's weight.

    Only the units of x take part, and of the outputs only those that `thinned_by` keeps.
    """
    first, _, third = node.inputs
    assert first
    whole = _weights(node)
    bias = node.operand(third.value) if third else None
    if isinstance(first.result, Deferred) and first.result.sparse:
        node.absorbed = None  # that kernel has no ReLU, so the activation does its own work
        return lookups.looked_up(forward, node, first.result.sparse, whole, bias)
    x = node.operand(first.value)
    kept = thinning.kept_by(forward, node.thinned_by.value, node.dims[-1]) if node.thinned_by else None
    w = thinning.take_parameter(forward, whole, x.units, kept)
    bias = bias and thinning.take_parameter(forward, bias, None, kept)
    multiplied = _Product(forward, x, w.buffer)
    z = multiplied.forward(forward, bias.buffer if bias else Buffer(1, w.buffer.width), bool(node.absorbed))
    source = x.before_slopes

    def pullback(back: Backward, dz: Buffer) -> list[Gradient | None]:
        dx = x.buffer.like() if back.wants(source) else None
        dw = None
        update = back.update_for(whole, result if w is whole else w, x.units, kept)
        if back.wants(w) and not update:
            dw = w.buffer.like()
            update = storing(dw)
        if update or dx:
            multiplied.backward(back.stages, dz, dx, update)
        gradients: list[Gradient | None] = [dx, dw]
        return gradients + ([column_sums(back.stages, dz) if back.wants(bias) else None] if bias else [])

    result = forward.result(z, node.dims, [source, w] + ([bias] if bias else []), pullback)
    result.units = kept
    return result


product.skips_zeros = True  # type: ignore[attr-defined]
