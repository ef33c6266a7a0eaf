"""A stage is checked against what its kernel declares."""

from typing import Annotated

import pytest

from thinned.kernels import runner, updates
from thinned.kernels.buffers import Buffer, Count, unpadded
from thinned.kernels.compiler import kernel
from thinned.kernels.lang.bridge import Floats, Longs
from thinned.kernels.matrix import Padding
from thinned.kernels.signature import OPTIONAL, TILED, Scratch, StageError
from thinned.kernels.stages import Bound, Stages

WIDTH = 65


@kernel
def declares(
    task: int,
    x: Annotated[Floats, "rows width", TILED],
    y: Annotated[Floats, "rows width"],
    mask: Annotated[Floats, "rows|1 width|1", OPTIONAL],
    starts: Annotated[Longs, "2 >=rows+1"],
    marks: Annotated[Longs, ">=2*rows 2"],
    piece: int,
    own: Annotated[Floats, Scratch(lambda rows, piece: (rows, 2 * piece))],
) -> None:
    """Never compiled."""


def right():
    longs = {"starts": unpadded(2, 6, "int64"), "marks": unpadded(10, 2, "int64")}
    return {"x": Buffer(5, WIDTH), "y": Buffer(5, WIDTH), "mask": None, "piece": 3, **longs}


@pytest.mark.parametrize("mask", [None, Buffer(1, WIDTH), Buffer(5, 1), Buffer(5, WIDTH)])
def test_right_arguments_give_a_stage_with_its_scratch(mask):
    stages = Stages(1)
    stages.add(declares, **right() | {"mask": mask})
    assert [stage.scratch for stage in stages.stages] == [{"own": (5, 6)}]


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("y", Buffer(4, WIDTH)),
        ("y", Buffer(5, WIDTH + 1)),
        ("y", Buffer(Count(5), WIDTH)),
        ("y", Buffer(5, WIDTH, "float64")),
        ("y", unpadded(5, WIDTH)),
        ("y", None),
        ("y", 3),
        ("x", Buffer(5, WIDTH, padding=Padding.VECTORS)),
        ("mask", Buffer(2, WIDTH)),
        ("starts", unpadded(1, 6, "int64")),
        ("starts", unpadded(2, 5, "int64")),
        ("starts", unpadded(2, 6, "int32")),
        ("marks", unpadded(9, 2, "int64")),
        ("marks", unpadded(10, 1, "int64")),
        ("piece", Buffer(1, 1)),
        ("unknown", 1),
    ],
)
def test_a_wrong_argument_is_refused_by_name(name, wrong):
    with pytest.raises(StageError, match=rf"declares.*\b{name}\b"):
        Stages(1).add(declares, **right() | {name: wrong})


@pytest.mark.parametrize("name", right())
def test_a_missing_argument_is_refused(name):
    with pytest.raises(StageError, match="was given"):
        Stages(1).add(declares, **{key: value for key, value in right().items() if key != name})


def test_bound_arguments_are_checked_too():
    with pytest.raises(StageError, match="ends on"):
        Bound(updates.after_earlier, 2, 3, earlier=Buffer(2, 3))
    with pytest.raises(StageError, match="update with width"):
        Bound(updates.after_earlier, 2, 3, earlier=Buffer(2, 3), update=unpadded(2, 4, "int64"))


def test_more_tasks_than_a_queue_holds_are_refused():
    with pytest.raises(ValueError, match="fewer rows"):
        Stages(1).add(declares, runner.MAX_TASKS + 1, **right())
