"""Sub-networks: dropped units or rows are taken out, so that what follows never sees them."""

from thinned.kernels import subsets
from thinned.kernels.buffers import Buffer, Count, Size, as_count, unpadded
from thinned.kernels.host import LANES
from thinned.kernels.matrix import padded_shape, round_up
from thinned.kernels.stages import Stages
from thinned.planner.nodes import Node
from thinned.planner.operands import Forward, Kept, Partial, Value


def kept_by(forward: Forward, mask: Value, candidates: Size) -> Kept:
    """The indices where a row of ones and zeros, or a single one of them, is not zero."""
    if mask.kept is None or mask.kept.candidates != candidates:
        index = unpadded(subsets.INDEX_ROWS, round_up(int(candidates), LANES), "int32")
        mask.kept = Kept(index, Count(int(candidates)), candidates)
        forward.add(
            subsets.list_kept,
            mask=mask.buffer,
            candidates=as_count(candidates),
            index=index,
            count=mask.kept.size,
        )
    return mask.kept


def indices(rows: Kept | None, columns: Kept | None) -> dict[str, Buffer | None]:
    return {"rows": rows.indices if rows else None, "columns": columns.indices if columns else None}


def _cycles(part: Buffer, columns: Kept | None) -> float:
    return int(part.width) * (1 if columns else 0.25)


def taken(
    stages: Stages, whole: Buffer, rows: Kept | None, columns: Kept | None, part: Buffer | None = None
) -> Buffer:
    part = part or Buffer(rows.size if rows else whole.rows, columns.size if columns else whole.width)
    padded = padded_shape(*part.shape, part.padding)[1]
    cycles = _cycles(part, columns)
    stages.split(
        subsets.take, part.rows, cycles, whole=whole, part=part, padded=padded, **indices(rows, columns)
    )
    return part


def put(stages: Stages, part: Buffer, rows: Kept | None, columns: Kept | None, whole: Buffer) -> None:
    stages.split(
        subsets.put, part.rows, _cycles(part, columns), part=part, whole=whole, **indices(rows, columns)
    )


def zeros(stages: Stages, rows: Size, width: Size) -> Buffer:
    whole = Buffer(rows, width)
    stages.split(subsets.clear, rows, _cycles(whole, None), whole=whole)
    return whole


def spread_out(stages: Stages, part: Buffer, rows: Kept | None, columns: Kept | None) -> Buffer:
    whole = zeros(
        stages, rows.candidates if rows else part.rows, columns.candidates if columns else part.width
    )
    put(stages, part, rows, columns, whole)
    return whole


def take(forward: Forward, x: Value, rows: Kept | None = None, columns: Kept | None = None) -> Value:
    """The kept rows and columns of x's matrix."""
    part = taken(forward, x.buffer, rows, columns)
    result = forward.result(part, x.dims, [x], lambda back, dy: [spread_out(back.stages, dy, rows, columns)])
    result.units = columns
    return result


def spread(forward: Forward, x: Value, rows: Kept | None = None, columns: Kept | None = None) -> Value:
    """The reverse of `take`, with zeros for what was not kept."""
    whole = spread_out(forward, x.buffer, rows, columns)
    return forward.result(
        whole, whole.shape, [x], lambda back, dy: [taken(back.stages, dy, rows, columns, x.buffer.like())]
    )


def take_parameter(forward: Forward, whole: Value, rows: Kept | None, columns: Kept | None) -> Value:
    """The kept part of a parameter's matrix. An update will leave the rest, and its state, alone."""
    if not rows and not columns:
        return whole
    part = taken(forward, whole.buffer, rows, columns)
    return forward.result(part, whole.dims, [whole], lambda back, dy: [Partial(dy, rows, columns)])


def take_rows(forward: Forward, node: Node) -> Value:
    """The rows of the first input that the mask in the second keeps."""
    x, _ = node.operands
    return take(forward, x, rows=kept_by(forward, node.sources[1].value, x.rows))


def spread_rows(forward: Forward, node: Node) -> Value:
    """The reverse of `take_rows`, into as many rows as `like` has."""
    x, _ = node.operands
    assert node.like
    return spread(forward, x, rows=kept_by(forward, node.sources[1].value, node.like.rows))
