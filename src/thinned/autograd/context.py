"""What a thread passes down a call: the mode, whether gradients are wanted, and where kernels go.

Every operation writes its kernel calls into a `Step`. Ordinarily that is a fresh one, which runs at
once and owns no memory. While a `Model` records, all operations share one step and its arena, and
nothing runs until the step is replayed. So both ways run the same code.
"""

import contextlib
import enum
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from thinned import prng
from thinned.arena import Arena
from thinned.kernels.compiler import Kernel
from thinned.kernels.matrix import UNUSED, Array, Matrix, Size, aligned_zeros
from thinned.kernels.program import Program


class Mode(enum.Enum):
    TRAINING = "training"
    EVALUATION = "evaluation"
    SAMPLING = "sampling"


class Update(NamedTuple):
    """Where a gradient goes: a rule from `kernels.updates` and the matrices that it works on."""

    rule: Kernel
    target: Matrix
    first_state: Matrix
    second_state: Matrix
    settings: Matrix
    rows: Matrix = UNUSED  # indices, if the gradient is that of a part of the target
    columns: Matrix = UNUSED


class Memo:
    """Holds a way to read a value of the step that ran last. A copy or a pickle of it is empty."""

    read: Callable[[], Array] | None = None

    def note(self, read: Callable[[], Array]) -> None:
        if context.recording:
            context.recording.notes.append((self, read))
        else:
            self.read = read

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


class Step(Program):
    def __init__(self, arena: Arena | None = None) -> None:
        super().__init__()
        self._allocate: Any = aligned_zeros if arena is None else arena.allocate
        self._stream: Matrix | None = None
        # Weights to update as their gradient is computed. Each takes the indices of the part in use.
        self.fused: dict[Any, Callable[[Matrix, Matrix], Update]] = {}
        self.notes: list[tuple[Memo, Any]] = []

    def matrix(self, rows: Size, width: Size) -> Matrix:
        return Matrix.zeros(rows, width, self._allocate)

    def like(self, other: Matrix) -> Matrix:
        return self.matrix(other.rows, other.width)

    def unpadded(self, rows: Size, width: Size, dtype: DTypeLike = np.float32) -> Matrix:
        return Matrix(self._allocate((int(rows), int(width)), dtype), rows, width)

    @property
    def stream(self) -> Matrix:
        """The generator of whichever thread runs the step."""
        self._stream = self._stream or Matrix(prng.generator().words.memory)
        return self._stream

    def run(self, steps: int = 1) -> bool:
        if self._stream and self._stream.memory is not (words := prng.generator().words.memory):
            self._stream.point_to(words)
        for memo, read in self.notes:
            memo.read = read
        return super().run(steps)


class _Context(threading.local):
    mode: Mode | None = None  # None leaves it to each module
    wants_gradients = True
    recording: Step | None = None
    rate_factor = 1.0  # on every dropout rate, from a model's schedule
    row_share: Matrix | None = None  # one over the rows that a model trains on
    # By module. These are replaced, never changed.
    mask_controls: Mapping[Any, Any] = {}
    ablations: Mapping[Any, Any] = {}


context = _Context()


@contextlib.contextmanager
def override(**settings: Any) -> Iterator[None]:
    before = {name: getattr(context, name) for name in settings}
    try:
        vars(context).update(settings)
        yield
    finally:
        vars(context).update(before)


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """Inside this block, or a function that it decorates, this thread records no gradients."""
    with override(wants_gradients=False):
        yield


@contextlib.contextmanager
def launch() -> Iterator[Step]:
    """The step to write kernel calls into. Unless it is being recorded, it runs when the block ends."""
    if context.recording:
        yield context.recording
    else:
        yield (step := Step())
        step.run()
