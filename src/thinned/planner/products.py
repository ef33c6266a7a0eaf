"""x @ w + bias and its gradients: which kernels compute them, and how the work is split."""

from thinned.kernels import dense, narrow, nonzeros, products
from thinned.kernels.blocks import BLOCK, MAX_GROUPS, Grid, column_blocks, groups_of, row_blocks
from thinned.kernels.buffers import Buffer, Count, constants, unpadded
from thinned.kernels.compiler import Kernel
from thinned.kernels.host import LANES, LINE, PANEL, STRIP
from thinned.kernels.matrix import Padding, ceil_div, round_up
from thinned.kernels.stages import Argument, Bound, Stages, tasks_across
from thinned.planner import lookups, tables, thinning
from thinned.planner.arithmetic import column_sums
from thinned.planner.nodes import Node
from thinned.planner.operands import Backward, BlockLists, Deferred, Forward, Gradient, NonZeros, Value
from thinned.planner.rules import storing

_MAX_SPARSE_SHARE = 0.62  # with more non-zeros than this, the dense tile's reuse of its loads wins
_MIN_DENSE_ROWS = 12  # fewer do not reuse enough
_UPDATE_ROWS = 8  # an update costs as much as so many rows
_FETCH_ROWS = 3  # and so does reading the weights
_CROSSING_COST = 8  # a task that works on other tasks' blocks must be so many times as large to repay that


def _multiply(columns: int = STRIP) -> Kernel:
    return dense.multiply_strip(LANES if columns <= LANES else STRIP)


_FORWARD_KERNELS = [
    nonzeros.list_blocks,
    products.forward,
    narrow.forward,
    narrow.sum_parts,
    _multiply(1),
    _multiply(),
]


def _backward_kernels(update: Bound | None, wants_dx: bool) -> list[Kernel]:
    formula, finishes = (update and update.fusable) or (None, False)
    for_dx = [products.input_gradient, nonzeros.sum_parts, narrow.input_gradient] if wants_dx else []
    return [products.backward(formula, finishes, wants_dx), narrow.weight_gradient, *for_dx]


def _listed(stages: Stages, x: Value, by_unit: bool) -> BlockLists:
    """The lists of x's non-zeros, which all the products that read it share."""
    if x.lists and (x.lists.masks or not by_unit):
        return x.lists
    rows, width = x.buffer.shape
    blocks = row_blocks(rows) * column_blocks(width)
    entries = round_up(min(rows, BLOCK) * min(width, BLOCK) + LANES, 4 * LINE)

    def new_lists() -> NonZeros:
        starts = unpadded(blocks, nonzeros.STARTS_WIDTH, "int32")
        return NonZeros(unpadded(blocks, entries, "uint8"), unpadded(blocks, entries), starts)

    x.lists = lists = BlockLists(new_lists())
    if by_unit:
        x.lists = lists = BlockLists(
            lists.by_row, new_lists(), unpadded(blocks, nonzeros.MASKS_WIDTH, "int32")
        )
    stages.by_blocks(
        nonzeros.list_blocks,
        x.buffer,
        x.buffer.size * (1 if by_unit else 0.3),
        x=x.buffer,
        slopes=x.slopes or x.buffer,
        limits=constants(_MAX_SPARSE_SHARE, _MIN_DENSE_ROWS),
        masks=lists.masks,
        **{f"row_{name}": buffer for name, buffer in lists.by_row._asdict().items()},
        **{f"unit_{name}": buffer for name, buffer in lists.by_unit._asdict().items()},
    )
    return lists


class _Product:
    """One use of a weight matrix. Tasks own its columns, and those of z and dz with them."""

    def __init__(self, x: Value, w: Buffer, is_trained: bool) -> None:
        self.x = x
        self.w = w
        self.z = Buffer(x.rows, w.width).owned_like()
        self.rows = int(x.rows)
        self.inputs, self.outputs = w.shape
        self.is_trained = is_trained
        self.lists = BlockLists()
        # The passes are split by one estimate, so that they agree on who owns the weights.
        work = self.rows + (_UPDATE_ROWS if is_trained else _FETCH_ROWS)
        self.cycles = work * self.inputs * round_up(self.outputs, STRIP) / (2 * LANES)

    def forward(self, stages: Stages, bias: Buffer, rectify: bool) -> None:
        # Without slopes nothing says that dx is unwanted where x is zero.
        by_unit = self.is_trained and (self.x.slopes is not None or not self.x.tracked)
        if self.outputs > STRIP and self.inputs > LANES:  # else a list would not repay its making
            self.lists = _listed(stages, self.x, by_unit)
        arguments: dict[str, Argument] = {"x": self.x.buffer, "w": self.w, "bias": bias, "z": self.z}
        arguments |= {"rectify": rectify, "multiply": _multiply(), **self.lists.by_row._asdict()}
        groups = groups_of(1, self.outputs)
        down = self._further_tasks(stages, groups, ceil_div(self.rows, LINE))
        stages.end_chain()
        if down > row_blocks(self.rows):
            stages.on_grid(products.forward, Grid(down, groups, LINE), self.cycles, **arguments)
        else:
            stages.by_blocks(products.forward, self.z, self.cycles, **arguments)

    def _further_tasks(self, stages: Stages, across: int, most: int) -> int:
        """Into how many parts each of the tasks across is cut, where those are fewer than the threads."""
        pieces = min(stages.pieces(self.cycles / _CROSSING_COST), stages.threads)
        return max(1, min(pieces // across, most))

    def backward(self, stages: Stages, dz: Buffer, wants_dx: bool, update: Bound | None) -> Buffer | None:
        x = self.x.buffer
        by_unit = self.lists.by_unit
        whole_rows = update is not None and update.takes_whole_rows
        groups = 1 if whole_rows else groups_of(self.rows, self.outputs)
        down = self._further_tasks(stages, groups, ceil_div(self.inputs, LINE))
        # A chain is cut at column blocks. Those must be cuts between groups, whatever the sizes of a step.
        cuts_agree = not isinstance(dz.width, Count) or groups == column_blocks(self.outputs)
        joins_chain = down == 1 and self.rows <= BLOCK and cuts_agree and not whole_rows
        across = tasks_across(groups, min(stages.pieces(self.cycles), stages.threads))

        def add(kernel: Kernel, height: int, **arguments: Argument) -> None:
            arguments |= {"x": x, "w": self.w, "dz": dz, "parts": parts, "multiply": _multiply()}
            if joins_chain:
                stages.by_columns(kernel, dz, self.cycles, **arguments)
            else:
                stages.on_grid(kernel, Grid(down, across, height), self.cycles, **arguments)

        parts = None
        if wants_dx:
            # A step with fewer rows may have more groups.
            heights = [min(self.rows, tall * BLOCK) for tall in range(1, MAX_GROUPS)] + [self.rows]
            tallest = max(rows * groups_of(rows, self.outputs) for rows in heights)
            parts = Buffer(tallest, x.width).owned_like()
            add(products.input_gradient, STRIP, starts=by_unit.starts)
        formula, finishes = (update and update.fusable) or (None, False)
        kernel = products.backward(formula, finishes, wants_dx)
        add(kernel, LINE, update=update, whole_rows=whole_rows, **by_unit._asdict())
        if not parts:
            return None
        dx = x.owned_like()
        stages.end_chain()
        lists = {"starts": by_unit.starts, "masks": self.lists.masks}
        stages.by_blocks(
            nonzeros.sum_parts, dx, dx.size, parts=parts, dz=dz, slopes=self.x.slopes, dx=dx, **lists
        )
        return dx


class _NarrowProduct(_Product):
    """One whose outputs fit in a vector. Tasks own its rows, and the columns of x and dx with them."""

    def __init__(self, x: Value, w: Buffer, is_trained: bool) -> None:
        super().__init__(x, w, is_trained)
        self.cycles = x.buffer.size * (2 + max(self.outputs, 4) / 2) / LANES

    def forward(self, stages: Stages, bias: Buffer, rectify: bool) -> None:
        x = self.x.buffer
        parts = Buffer(column_blocks(self.inputs) * LANES, self.rows + STRIP, padding=Padding.VECTORS)
        multiply = _multiply(self.rows)
        stages.by_blocks(
            narrow.forward, x, self.cycles, x=x, w=self.w, bias=bias, parts=parts, multiply=multiply
        )
        stages.end_chain()
        stages.by_rows(narrow.sum_parts, x.rows, 10, parts=parts, w=self.w, z=self.z, rectify=rectify)

    def backward(self, stages: Stages, dz: Buffer, wants_dx: bool, update: Bound | None) -> Buffer | None:
        x = self.x.buffer
        dx = x.owned_like() if wants_dx else None
        common: dict[str, Argument] = {"dz": dz, "multiply": _multiply()}
        stages.end_chain()
        if dx:
            stages.by_blocks(
                narrow.input_gradient, x, self.cycles, w=self.w, slopes=self.x.slopes, dx=dx, **common
            )
        if update:
            stages.by_columns(narrow.weight_gradient, x, self.cycles, x=x, update=update, **common)
        return dx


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
    table = first.result.table if isinstance(first.result, Deferred) else None
    if table and tables.suits(table, node.dims[-1]):
        return tables.product(forward, node, table, whole, bias)
    x = node.operand(first.value)
    kept = thinning.kept_by(forward, node.thinned_by.value, node.dims[-1]) if node.thinned_by else None
    w = thinning.take_parameter(forward, whole, x.units, kept)
    bias = bias and thinning.take_parameter(forward, bias, None, kept)
    kind = _NarrowProduct if int(w.buffer.width) <= LANES else _Product
    multiplied = kind(x, w.buffer, is_trained=x.tracked or w.tracked)
    multiplied.forward(forward, bias.buffer if bias else Buffer(1, w.buffer.width), bool(node.absorbed))
    forward.related += _FORWARD_KERNELS
    if whole.leaf and whole.tracked and int(w.buffer.width) > PANEL:
        whole.leaf.is_multiplied = True
    source = x.before_slopes

    def pullback(back: Backward, dz: Buffer) -> list[Gradient | None]:
        d_bias = column_sums(back.stages, dz) if bias and back.wants(bias) else None
        dw = None
        update = back.update_for(whole, result if w is whole else w, x.units, kept)
        if back.wants(w) and not update:
            dw = w.buffer.like()
            update = storing(dw)
        wants_dx = back.wants(source)
        back.stages.related += _backward_kernels(update, wants_dx)
        dx = multiplied.backward(back.stages, dz, wants_dx, update) if update or wants_dx else None
        return [dx, dw, d_bias] if bias else [dx, dw]

    result = forward.result(multiplied.z, node.dims, [source, w] + ([bias] if bias else []), pullback)
    result.units = kept
    return result


product.skips_zeros = True  # type: ignore[attr-defined]
