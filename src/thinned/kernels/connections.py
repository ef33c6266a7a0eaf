"""A linear layer in which each row of the batch has its own mask on the weights.

The masks are never stored. That of row i, input u and output j is draw (i * inputs + u) * outputs + j
from `start`, so both passes compute it again, and only where the input is not zero. Input
anchors[i, j] is kept whatever its draw.
"""

from typing import Annotated

from thinned.kernels import pcg
from thinned.kernels.compiler import kernel
from thinned.kernels.elementwise import scaled
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Doubles, Floats, Longs, inline
from thinned.kernels.lang.expressions import MatrixRef, Value
from thinned.kernels.lang.vectors import fma, lane_sum, load, share, splat, store, where
from thinned.kernels.signature import OPTIONAL


@kernel
def anchor(task: int, anchors: Annotated[Floats, "1 outputs"], mask: Annotated[Floats, "_ outputs"]) -> None:
    """Keep each output's anchor in a mask that the whole batch shares."""
    for j in range(mask.width):
        mask[int(anchors[j]), j] = 1.0


@inline
def _kept(
    x: Value, states: pcg.States, limit: Value, anchors: MatrixRef, i: Value, u: Value, j: Value
) -> Value:
    drawn = pcg.at_most(pcg.draws(states), limit) & (limit >= 0)
    return where(drawn | (load(anchors, i, j) == u), x, 0.0)  # type: ignore[no-any-return]


@kernel
def forward(
    task: int,
    x: Annotated[Floats, "rows inputs"],
    w: Annotated[Floats, "inputs outputs"],
    bias: Annotated[Floats, "1 outputs"],
    start: Annotated[Longs, "1 2"],
    anchors: Annotated[Floats, "rows outputs"],
    settings: Annotated[Doubles, "1 2"],  # the factor on kept weights, and the largest draw that keeps one
    z: Annotated[Floats, "rows outputs"],
    tasks: int,
) -> None:
    """z = x @ (w * each row's mask) + bias. Tasks share out the rows, and skip their zero inputs."""
    limit = int(settings[1])
    first, last = share(task, tasks, x.rows)
    input_states, next_vector = pcg.lane_states(start, pcg.leap(start, first * w.rows * w.width))
    next_input = pcg.leap(start, w.width)
    for i in range(first, last):
        for j in range(0, w.width, LANES):
            store(z, i, j, load(bias, 0, j))
        for u in range(w.rows):
            states = input_states
            input_states = pcg.all_stepped(input_states, next_input)
            value = splat(x[i, u] * settings[0])
            for j in range(0, w.width if x[i, u] != 0 else 0, LANES):
                term = _kept(value * load(w, u, j), states, limit, anchors, i, u, j)
                store(z, i, j, load(z, i, j) + term)
                states = pcg.all_stepped(states, next_vector)


@kernel
def backward(
    task: int,
    x: Annotated[Floats, "rows inputs"],
    slopes: Annotated[Floats, "rows inputs", OPTIONAL],
    w: Annotated[Floats, "inputs outputs"],
    start: Annotated[Longs, "1 2"],
    anchors: Annotated[Floats, "rows outputs"],
    settings: Annotated[Doubles, "1 2"],  # the factor on kept weights, and the largest draw that keeps one
    dz: Annotated[Floats, "rows outputs"],
    dx: Annotated[Floats, "rows inputs", OPTIONAL],
    dw: Annotated[Floats, "inputs outputs"],
    tasks: int,
) -> None:
    """dw, and dx times the slopes; dx and the slopes are optional. Tasks share out the inputs."""
    limit = int(settings[1])
    first, last = share(task, tasks, w.rows, LANES)
    next_row = pcg.leap(start, w.rows * w.width)
    for u in range(first, last):
        row_states, next_vector = pcg.lane_states(start, pcg.leap(start, u * w.width))
        for j in range(0, w.width, LANES):
            store(dw, u, j, splat(0.0))
        for i in range(x.rows):
            states = row_states
            row_states = pcg.all_stepped(row_states, next_row)
            slope = slopes[i, u] if slopes.rows else 1.0 if dx.rows else 0.0
            value = splat(x[i, u] * settings[0])
            dot = splat(0.0)
            for j in range(0, w.width if x[i, u] != 0 or slope != 0 else 0, LANES):
                arrived = _kept(load(dz, i, j), states, limit, anchors, i, u, j)
                store(dw, u, j, load(dw, u, j) + scaled(value, arrived))
                dot = fma(arrived, load(w, u, j), dot)
                states = pcg.all_stepped(states, next_vector)
            if dx.rows:
                dx[i, u] = scaled(lane_sum(dot), slope * settings[0])
