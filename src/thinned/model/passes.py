"""What is done to one batch: predicting, scoring or learning.

Each is written once, as ordinary calls of layers. For built-in layers it is recorded once and then
replayed by compiled code. For a user's own module or loss it runs in Python at every step.
"""

import operator
import time
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from thinned.arena import Arena
from thinned.autograd.context import Mode, Step, launch, override
from thinned.autograd.variable import Variable
from thinned.checks import check_finite
from thinned.kernels import batches
from thinned.kernels.batches import BATCH, END, START, STEP, TOTAL
from thinned.kernels.matrix import UNUSED, Array, Count, Matrix, Size, ceil_div, numbers
from thinned.kernels.threads import get_num_threads
from thinned.nn.losses import FunctionLoss, Loss, Measured, as_columns
from thinned.nn.module import Module
from thinned.optim.optimizer import Optimizer

MAX_STEPS = 4096  # in one run
_RUN_SECONDS = 0.05  # Ctrl-C and the progress bar wait for a run to end
_NO_ORDER = np.zeros((0, 0), np.int64)


class SparseRows(NamedTuple):
    """Compressed sparse rows, whose indices are known to be in range and whose values to be finite."""

    values: Array
    columns: Array
    starts: Array
    shape: tuple[int, int]
    dtype: np.dtype[Any] = np.dtype(np.float32)


Features = Array | SparseRows


class Data(NamedTuple):
    features: Features
    targets: Array | None = None
    weights: Array | None = None

    @property
    def rows(self) -> int:
        return int(self.features.shape[0])


_NO_DATA = Data(UNUSED.memory)


class Pass:
    """Reads batches, refusing NaN and infinity, and runs the network on them.

    One thread at a time may use it. `bind` gives it data, and `run` takes the next batches.
    """

    mode: ClassVar[Mode] = Mode.EVALUATION

    def __init__(self, network: Module, batch_size: int) -> None:
        self.network = network
        self.home: list[Any] = []  # where it waits between calls
        self._rows, self._cursor = Count(batch_size), Matrix(np.zeros(5, np.int64))
        self.cursor = self._cursor.memory[0]
        self.cursor[BATCH] = batch_size
        self._order, self._sources = Matrix(_NO_ORDER), [Matrix(UNUSED.memory) for _ in range(5)]
        self._rates = self._settings = UNUSED
        self._halt = Matrix(np.zeros(1, np.int64))
        self._arena, self._pace = Arena(), 1
        self._recording: Step | None = None
        self._recipe: list[Any] = []
        self._layout: list[Any] = []

    def bind(self, data: Data, order: Array = _NO_ORDER, position: int = 0) -> None:
        self.data = data
        self.cursor[END], self.cursor[TOTAL] = position, data.rows
        if order is not _NO_ORDER:
            self._order.point_to(order)
        x = data.features
        arrays: Any = (x.values, *data[1:], x.columns, x.starts) if isinstance(x, SparseRows) else data
        for source, array in zip(self._sources, arrays, strict=False):
            if array is not None and array.ndim <= 2:  # only a user's loss takes more, and not from here
                source.point_to(array)

    def resize(self, batch_size: int) -> None:
        """Take batches of so many rows from the next step on."""
        capacity = min(batch_size, 1 << (self.data.rows - 1).bit_length())  # few sizes, so few recordings
        if capacity != self._rows.limit:
            self._rows = Count(capacity)
            self.cursor[BATCH] = capacity
            self._layout = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Let go of the user's arrays and go home for later calls, unless something went wrong."""
        if error is None:
            self.data = _NO_DATA
            for source in self._sources:
                source.memory = UNUSED.memory
            self._order.memory = _NO_ORDER
            home, self.home = self.home, []  # a cycle would hold its memory until a full collection
            home.append(self)

    @property
    def position(self) -> int:
        return self.cursor.item(END)  # type: ignore[no-any-return]

    @property
    def steps_left(self) -> int:
        return ceil_div(self.data.rows - self.position, self._rows.limit)

    def _depends_on(self, parts: list[Any]) -> bool:
        return self.network.recipe(parts)

    def prepare(self) -> Step | None:
        """The recording for the layers and the data as they are now, if they can have one."""
        recipe: list[Any] = []
        if not self._depends_on(recipe):
            return None
        layout = [get_num_threads(), [x is None or (type(x), x.dtype, x.shape[1]) for x in self.data]]
        if (
            layout != self._layout
            or len(recipe) != len(self._recipe)
            or any(map(operator.is_not, recipe, self._recipe))
        ):
            self._layout, self._pace = [], 1
            # New ones, since last_mask may still read the old.
            self._arena, self._rows = Arena(), Count(self._rows.limit)
            self._recording = Step(self._arena)
            self._recording.halt = self._halt
            self._take_batch(self._recording)
            self._recipe, self._layout = recipe, layout
        return self._recording

    def next_steps(self, left: int, recording: Step | None) -> int:
        """How many steps to run before Python looks up again. It changes no result."""
        return min(self._pace, left) if recording else 1

    def run(self, steps: int, recording: Step | None) -> None:
        self.cursor[STEP] = 0
        if recording and steps < self._pace:  # the last few steps say little about the pace
            recording.run(steps)
        elif recording:
            started = time.perf_counter()
            recording.run(steps)
            affordable = int(steps * _RUN_SECONDS / max(time.perf_counter() - started, 1e-6))
            self._pace = max(1, min(affordable, 8 * self._pace, MAX_STEPS))
        else:
            self._halt.memory[:] = 0
            self._take_batch(None)
        if self.halted == batches.BAD_INPUT:
            check_finite("X", np.asarray(self.data.features))

    def run_all(self, recording: Step | None) -> None:
        left = self.steps_left
        while left:
            self.run(steps := self.next_steps(left, recording), recording)
            left -= steps

    @property
    def halted(self) -> int:
        return self._halt.memory.item()  # type: ignore[no-any-return]

    def _own_context(self, recording: Step | None) -> AbstractContextManager[None]:
        """A user's layer may call this model while another trains, whose settings must not reach it."""
        learns = self.mode is Mode.TRAINING
        return override(
            recording=recording, mode=self.mode, wants_gradients=learns, rate_factor=1.0, row_share=None
        )

    def _take_batch(self, recording: Step | None) -> None:
        with self._own_context(recording):
            with launch() as step:
                step.add(batches.advance, self._cursor, self._rows, self._rates, self._settings)
            rows = self._rows if recording else int(self.cursor[END] - self.cursor[START])
            self._finish(self._forward(Variable.of(self._gather(0, rows))), rows, recording)

    def _forward(self, x: Variable) -> Variable:
        return self.network(x)

    def _gather(self, field: int, rows: Size) -> Matrix:
        if (given := self.data[field]) is None:
            return UNUSED
        source = self._sources[field]
        with launch() as step:
            batch = step.matrix(rows, given.shape[1])
            if isinstance(given, SparseRows):
                parts = source, self._sources[3], self._sources[4], self._order, self._cursor, batch
                step.add_split(batches.gather_sparse, *parts, items=rows, cycles=100 + given.shape[1] / 4)
                return batch
            arguments = source, self._order, self._cursor, batch, self._halt
            gather = batches.gather(source.memory.dtype.name)
            step.add_split(gather, *arguments, items=rows, cycles=30 + int(source.width))
        return batch

    def _finish(self, output: Variable, rows: Size, recording: Step | None) -> None:
        """Use the network's output."""


def check_rows(output: Variable, rows: Size) -> None:
    if output.shape[:1] != (int(rows),):
        raise ValueError(
            f"The network gave shape {output.shape} for {int(rows)} rows. It must keep the rows."
        )


class Prediction(Pass):
    def __init__(self, network: Module, batch_size: int) -> None:
        super().__init__(network, batch_size)
        self._out = Matrix(UNUSED.memory)
        self.outputs = 0
        self._parts: list[Array] = []

    def _finish(self, output: Variable, rows: Size, recording: Step | None) -> None:
        check_rows(output, rows)
        if recording:
            (_, batch), self.outputs = output.on_kernels(), output.shape[1]
            recording.add_split(
                batches.deliver, batch, self._cursor, self._out, items=rows, cycles=10 + self.outputs
            )
        else:
            self._parts.append(np.array(output.data))

    def predict(self, features: Features) -> Array:
        self.bind(Data(features))
        try:
            if recording := self.prepare():
                self._out.point_to(result := np.empty((self.data.rows, self.outputs), np.float32))
                self.run_all(recording)
                return result
            if self.data.rows:
                self.run_all(None)
            else:
                self._take_batch(None)
            return np.concatenate(self._parts)
        finally:
            self._parts, self._out.memory = [], UNUSED.memory


class Scoring(Pass):
    """Adds up the weighted losses of the rows in `total`."""

    def __init__(self, network: Module, batch_size: int, loss: Loss) -> None:
        super().__init__(network, batch_size)
        self.loss, self._total = loss, numbers(0)
        self.total = self._total.memory[0]
        self.outputs = 0
        self._checked: tuple[Any, int] = None, 0

    def _depends_on(self, parts: list[Any]) -> bool:
        parts += vars(self.loss).values()
        return (
            super()._depends_on(parts) and self.loss.is_built_in and not isinstance(self.loss, FunctionLoss)
        )

    def _check_targets(self) -> None:
        targets: Any = self.data.targets
        if self._checked[0] is not targets or self._checked[1] != self.outputs:
            self.loss.check(targets, self.outputs)
            self._checked = targets, self.outputs

    def prepare(self) -> Step | None:
        if recording := super().prepare():
            self._check_targets()
        return recording

    def __exit__(self, error: object, *_: object) -> None:
        self._checked = None, 0
        super().__exit__(error)

    def _finish(self, output: Variable, rows: Size, recording: Step | None) -> None:
        check_rows(output, rows)
        targets: Any
        if isinstance(self.loss, FunctionLoss):  # it gets the user's own y, of any type and shape
            places = np.arange(self.cursor[START], self.cursor[END])
            targets = np.asarray(self.data.targets)[
                self._order.memory[0, places] if self._order.rows else places
            ]
        else:
            output = as_columns(output)
            self.outputs = output.shape[1]
            self._check_targets()
            targets = self._gather(1, rows)
        measured = self.loss.measure(output, targets, self._gather(2, rows))
        self._use(measured, recording)

    def _use(self, measured: Measured, recording: Step | None) -> None:
        with launch() as step:
            step.add(
                batches.tally,
                measured.rows,
                self._total,
                self._halt if self.mode is Mode.TRAINING else UNUSED,
            )


class Learning(Scoring):
    """Scoring, and then an update at the learning rate that `rates` has for the step."""

    mode = Mode.TRAINING

    def __init__(self, network: Module, batch_size: int, loss: Loss, optimizer: Optimizer) -> None:
        super().__init__(network, batch_size, loss)
        self.optimizer, self._settings = optimizer, optimizer.shared
        self._rates = Matrix(np.zeros(MAX_STEPS))
        self.rates = self._rates.memory[0]
        self.rate_factor = 1.0  # on the dropout rates
        self._row_share = numbers(0)

    def bind(self, data: Data, order: Array = _NO_ORDER, position: int = 0) -> None:
        super().bind(data, order, position)
        self._row_share.memory[:] = 1 / data.rows

    def _forward(self, x: Variable) -> Variable:
        with override(rate_factor=self.rate_factor, row_share=self._row_share):
            return self.network(x)

    def _depends_on(self, parts: list[Any]) -> bool:
        parts += *self.optimizer.recipe(), self.rate_factor
        return super()._depends_on(parts)

    def _use(self, measured: Measured, recording: Step | None) -> None:
        super()._use(measured, recording)
        if (self.halted and not recording) or not measured.mean.requires_grad:
            return
        self.optimizer.zero_grad()
        try:
            if recording:
                self.optimizer.fuse(recording, measured.mean)
            measured.mean.backward()
            self.optimizer.update()
        finally:
            if recording:
                recording.fused.clear()  # its entries hold the recording, which would be a cycle
            for leaf in self.network.leaves() if recording else self.optimizer.leaves:
                leaf.gradient = None  # it may lie in the arena, which must not reach the user
