"""What is done to each batch: predicting, scoring or learning.

Each is written once, as calls of layers that build a graph. If the layers and the loss are pure, that graph
is built once and replayed by compiled code. Otherwise it is built for every batch, with the same plans.
"""

import functools
import time
from collections.abc import Callable
from typing import ClassVar, TypeVar

import numpy as np

from thinned.autograd.backward import Learner
from thinned.autograd.context import Mode, context, override, run_pending
from thinned.autograd.graph import NotRecordable
from thinned.autograd.recording import Recording
from thinned.autograd.repetition import Steps
from thinned.autograd.sparse import SparseRows
from thinned.autograd.variable import Variable, record
from thinned.checks import check_finite
from thinned.kernels.batches import BAD_INPUT, END, STEP
from thinned.kernels.matrix import EMPTY, Array, Matrix, doubles
from thinned.kernels.threads import get_num_threads
from thinned.model.batches import Batches
from thinned.model.data import Data, Input
from thinned.nn import Sequential
from thinned.nn.edits import Contents, Snapshot
from thinned.nn.losses import FunctionLoss, Loss, as_columns, check_reduction, note_source, weighted_mean
from thinned.nn.module import Module
from thinned.optim.optimizer import Optimizer
from thinned.planner import batches as operations

Outputs = Array | tuple[Array, ...]
Variables = Variable | tuple[Variable, ...]  # what a network gives
_Item = TypeVar("_Item")
_Mapped = TypeVar("_Mapped")
MAX_STEPS = 4096  # in one slice
_SLICE_SECONDS = 0.05  # callbacks and the progress bar wait for a slice of steps to end
_BATCH_ELEMENTS = 1 << 19  # of the input, when the batch size is ours to choose
_LARGEST_BATCH = 512


def reading_size(data: Data) -> int:
    """Return a batch size for a pass whose results do not depend on it."""
    sparse = [x for x in data.inputs if isinstance(x, SparseRows) and x.stays_sparse]
    columns = 0 if sparse else max(int(np.prod(x.shape[1:])) for x in data.inputs)
    return min(_LARGEST_BATCH, 1 << max(_BATCH_ELEMENTS // (columns or 1), 1).bit_length() - 1)


class DataPass:
    """Reads batches, refusing NaN and infinity, and runs the network on them."""

    mode: ClassVar[Mode] = Mode.EVALUATION

    def __init__(self, network: Module, data: Data, batch_size: int | None = None) -> None:
        self.network = network
        self.data = data
        self.batches = Batches(data.rows, 0)
        self.batches.size = batch_size or reading_size(data)
        self.learner: Learner | None = None
        self.rate_factor = 1.0  # on the dropout rates
        self.pace = 1  # steps in a slice. It changes no result.
        self._recording: Recording[Variable | None] | None = None
        self._snapshot: Snapshot | None = None
        self._recorded_for: list[object] = []
        self._may_record = all(not isinstance(x, np.ndarray) or self._is_matrix(x) for x in data.inputs)

    def _is_matrix(self, x: Array) -> bool:
        return x.ndim == 2 and (x.dtype.kind == "f" or len(self.data.inputs) == 1)

    def own_context(self) -> override:
        """A user's layer may call this model while another trains, whose settings must not reach it."""
        learns = self.mode is Mode.TRAINING
        share = 1 / self.data.rows if learns else None
        return override(
            mode=self.mode,
            network=self.network,
            wants_gradients=learns,
            rate_factor=self.rate_factor,
            row_share=share,
        )

    def _advance(self, for_replay: bool) -> Variable:
        return self.batches.advance(for_replay)

    def _input(self, source: Input, batch: Variable) -> Variable | Array:
        if len(self.data.inputs) > 1 and isinstance(source, np.ndarray) and source.dtype.kind in "iu":
            return self.batches.as_array(source)
        return self.batches.as_variable(source, batch)

    def forward(self, for_replay: bool) -> tuple[Variables, Variable]:
        """Return the network's output for the next batch, and that batch."""
        batch = self._advance(for_replay)
        return self._output(self._inputs(batch), batch), batch

    def _inputs(self, batch: Variable) -> list[Variable | Array]:
        return [self._input(source, batch) for source in self.data.inputs]

    def _output(self, inputs: list[Variable | Array], batch: Variable) -> Variables:
        try:
            output: Variables = self.network(*inputs)
        except ValueError as error:
            shape = self.data.inputs[0].shape
            if len(shape) > 2:
                error.add_note(f"X has shape {shape}. If the layers take flat rows, put nn.Flatten() first.")
            raise
        check_rows(output, batch)
        return output

    def _build(self, for_replay: bool) -> Variable | None:
        """Build the graph of one batch, and give its loss if it has one."""
        self.forward(for_replay)
        return None

    def _step(self) -> None:
        """Run one batch, and build its graph again."""
        self._build(False)

    def _setting(self) -> list[object]:
        """Return what a recording depends on, beside the layers."""
        return [get_num_threads(), context.ablations, context.mask_controls]

    def _is_pure(self) -> bool:
        return self.network.is_pure()

    def is_as_recorded(self) -> bool:
        """Return whether the layers are still those of its recording."""
        return self._snapshot is not None and self._snapshot.holds()

    def contents(self) -> Contents:
        """Return what the network holds now."""
        snapshot = self._snapshot
        return snapshot.contents if snapshot and snapshot.holds() else Contents(self.network)

    def is_recorded(self) -> bool:
        """Return whether it has a recording that still holds, which is then ready to run."""
        if not (self._recording and self.is_as_recorded()):
            return False
        setting = self._setting()
        # Ablations hold arrays, so the two mappings must be the very same.
        is_same = setting[1] is self._recorded_for[1] and setting[2] is self._recorded_for[2]
        return is_same and setting == self._recorded_for and self._recording.begin_again()

    def record(self, keeps: bool = True) -> Recording[Variable | None] | None:
        """Record the current layers, if they can be recorded.

        `keeps` saves the recording for the next call.
        """
        if self.is_recorded():
            return self._recording
        self._recording = self._snapshot = None
        if not (self._may_record and self._is_pure()):
            return None
        snapshot = Snapshot(self.network) if keeps else None
        try:
            with self.own_context():
                self._recording = Recording(lambda: self._build(True), self.learner)
        except NotRecordable:
            self._may_record = False
        else:
            self._snapshot = snapshot
            self._recorded_for = self._setting()
        return self._recording

    def run(
        self, steps: int, recording: Recording[Variable | None] | None, must_pause: Callable[[], bool] = bool
    ) -> int:
        """Run that many batches, or fewer if it must pause or change recordings. Return how many ran."""
        self.batches.words[STEP] = 0
        started = time.perf_counter()
        if recording:
            if self.batches.exact_rows:  # a short last batch has a recording of its own
                full_batches = (self.batches.rows - self.batches.position) // self.batches.size
                steps = min(steps, max(full_batches, 1))
            recording.run(steps, self.batches.halt)
        else:
            steps = self._build_and_run(steps, must_pause)
        if steps >= self.pace:  # the last few steps say little about the pace
            affordable = int(steps * _SLICE_SECONDS / max(time.perf_counter() - started, 1e-6))
            self.pace = max(1, min(affordable, 16 * self.pace, MAX_STEPS))
        self.check_input()
        return steps

    def _build_and_run(self, steps: int, must_pause: Callable[[], bool]) -> int:
        run_pending()
        with self.own_context():
            for done in range(1, steps + 1):
                try:
                    self._step()
                finally:
                    run_pending()  # its graph reads the cursor, which moves on
                if self.batches.halted or must_pause():
                    return done
        return steps

    def check_input(self) -> None:
        if self.batches.halted == BAD_INPUT:
            for source in self.data.inputs:
                if isinstance(source, np.ndarray):
                    check_finite("X", source)

    def run_all(self, again: bool = False) -> None:
        """Run all the batches. `again` says that another call is expected."""
        recording = self.record(keeps=again)
        left = max(self.batches.left, 1)
        while left:
            left -= self.run(min(self.pace, left), recording)
            if left and self.batches.exact_rows and self.batches.next_rows < self.batches.size:
                recording = self.record(keeps=again)


def check_all(data: Data) -> None:
    """Raise ValueError for NaN or infinity in X, with all cores if it is large."""
    (X, *others) = data.inputs
    if isinstance(X, np.ndarray) and X.ndim == 2 and not others:  # other inputs are checked already
        if X.size < 4 * _BATCH_ELEMENTS:
            check_finite("X", X)
        else:
            DataPass(Sequential(), Data((X,)), max(1, _BATCH_ELEMENTS // 4 // X.shape[1])).run_all()


def as_tuple(outputs: _Item | tuple[_Item, ...]) -> tuple[_Item, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def map_outputs(
    function: Callable[[_Item], _Mapped], outputs: _Item | tuple[_Item, ...]
) -> _Mapped | tuple[_Mapped, ...]:
    """Apply the function to an output, or to each of a tuple of outputs."""
    return tuple(map(function, outputs)) if isinstance(outputs, tuple) else function(outputs)


def check_rows(outputs: Variables, batch: Variable) -> None:
    for output in as_tuple(outputs):
        if not isinstance(output, Variable):
            raise TypeError(
                f"The network must give a Variable or a tuple of them, not {type(output).__name__}."
            )
        if output.dims[:1] != batch.dims[:1]:
            raise ValueError(
                f"The network gave shape {output.shape} for {len(batch)} rows. It must keep the rows."
            )


class Prediction(DataPass):
    _results: Outputs

    def _room(self, outputs: Variables) -> Outputs:
        return map_outputs(lambda output: np.empty((self.data.rows, *output.dims[1:]), np.float32), outputs)

    def _build(self, for_replay: bool) -> None:
        outputs, batch = self.forward(for_replay)
        if any(output.ndim != 2 for output in as_tuple(outputs)):
            raise NotRecordable
        self._results = self._room(outputs)
        for output, result in zip(as_tuple(outputs), as_tuple(self._results), strict=True):
            matrices = self.batches.cursor, Matrix.of_any_length(result)
            record(operations.deliver, (output,), (), like=batch, matrices=matrices)

    def _step(self) -> None:
        outputs = self.forward(False)[0]
        run_pending()
        if not self.batches.current.start:
            self._results = self._room(outputs)
        for output, result in zip(as_tuple(outputs), as_tuple(self._results), strict=True):
            result[self.batches.current] = output.values()

    def replay(self, rows: int) -> Outputs:
        """Copies of the results for the first rows, by the recording."""
        assert self._recording
        self._recording.run(1, self.batches.halt)
        if self.batches.halted:
            self.check_input()
        results = self._results
        if isinstance(results, tuple):
            return tuple([each[:rows].copy() for each in results])
        return results[:rows].copy()

    def predict(self) -> Outputs:
        self._may_record &= bool(self.data.rows)
        self.run_all()
        return self._results


class Scoring(DataPass):
    """Adds up the weighted losses of the rows in `total`."""

    def __init__(self, network: Module, data: Data, loss: Loss, batch_size: int | None = None) -> None:
        super().__init__(network, data, batch_size)
        self.loss = loss
        self._total = doubles(0)
        self.total = self._total.memory[0]
        self._calls = 0
        self.outputs: int | None = None  # for which the targets were checked
        # A user's loss may ask for shapes, so a short batch cannot share the recording of a full one.
        self.batches.exact_rows = isinstance(loss, FunctionLoss)
        self._by_rows: dict[int, tuple[Recording[Variable | None] | None, Snapshot | None, list[object]]] = {}

    def _is_pure(self) -> bool:
        return self.loss.is_pure() and super()._is_pure()

    def record(self, keeps: bool = True) -> Recording[Variable | None] | None:
        if not self.batches.exact_rows:
            return super().record(keeps)
        rows = self.batches.next_rows
        self._recording, self._snapshot, self._recorded_for = self._by_rows.pop(rows, (None, None, []))
        recording = super().record(keeps)
        self._by_rows[rows] = recording, self._snapshot, self._recorded_for
        return recording

    def forget_own_loss(self) -> None:
        """Call this after the user's code has run, which may have changed anything that their loss reads."""
        self._by_rows.clear()

    @functools.cached_property
    def _target_matrices(self) -> list[Array]:
        """Each y as float32 rows and columns, which a kernel can gather."""
        return [np.require(y.reshape(len(y), -1), np.float32, "A") for y in self.data.targets]

    def _own_targets(self, batch: Variable, for_replay: bool) -> list[Variable] | list[Array]:
        """Return the batch of each y in its own shape: a Variable for a pure loss, or else an array."""
        if not self.loss.is_pure():
            return [self.batches.as_array(y) for y in self.data.targets]
        targets = []
        for matrix, y in zip(self._target_matrices, self.data.targets, strict=True):
            target = self.batches.as_variable(matrix, batch).reshape(len(batch), *y.shape[1:])
            if for_replay:
                note_source(target, y)
            targets.append(target)
        return targets

    def _targets(self, output: Variables, batch: Variable, for_replay: bool) -> object:
        """Return the batch of y as the loss takes it.

        A built-in loss first checks that y suits the output.
        """
        if isinstance(self.loss, FunctionLoss):
            own = self._own_targets(batch, for_replay)
            return tuple(own) if len(own) > 1 else own[0]
        check_reduction(self.loss)
        outputs = as_columns(output).dims[1]
        if self.outputs != outputs:
            self.loss.check(self.data.targets[0], outputs)
            self.outputs = outputs
        return self.batches.as_variable(self.data.targets[0], batch)

    def _weights(self, batch: Variable) -> Variable | None:
        return None if self.data.weights is None else self.batches.as_variable(self.data.weights, batch)

    def _batch_loss(self, for_replay: bool) -> Variable:
        output, batch = self.forward(for_replay)
        if not isinstance(self.loss, FunctionLoss):
            output = as_columns(output)
        targets = self._targets(output, batch, for_replay)
        return self.loss.measure(output, targets, self._weights(batch))  # type: ignore[arg-type]  # a tuple is the user's

    def _build(self, for_replay: bool) -> Variable:
        loss = self._batch_loss(for_replay)
        halt = self.batches.halt if self.learner else EMPTY
        record(
            operations.tally,
            (loss,),
            (),
            matrices=(self.batches.cursor, self._total, halt),
            differentiable=False,
        )
        return loss

    def mean(self) -> float:
        self.total[0] = self.batches.words[END] = 0
        self._calls += 1
        self.forget_own_loss()
        self.run_all(again=self._calls > 1)
        return float(self.total[0]) / self.data.rows

    def _setting(self) -> list[object]:
        return [*super()._setting(), *vars(self.loss).values()]


class Learning(Scoring):
    """Scoring, and then an update at the learning rates times the step's entry in `factors`."""

    mode = Mode.TRAINING

    def __init__(
        self,
        network: Module,
        data: Data,
        loss: Loss,
        optimizer: Optimizer,
        batch_size: int,
        consistency: float,
    ) -> None:
        super().__init__(network, data, loss, batch_size)
        self.consistency = consistency
        self.learner = self.optimizer = optimizer
        self._factors = Matrix(np.ones(MAX_STEPS))
        self.factors = self._factors.memory[0]
        self.order = np.arange(data.rows)  # It is shuffled in place, so one recording serves every epoch.
        self.batches.restart(self.order, 0)

    def _setting(self) -> list[object]:
        return [
            *super()._setting(),
            self.batches.arrangement(),
            self.rate_factor,
            self.consistency,
            *self.optimizer.arrangement(),
        ]

    def _advance(self, for_replay: bool) -> Variable:
        return self.batches.advance(for_replay, self._factors, self.optimizer.controls)

    def _batch_loss(self, for_replay: bool) -> Variable:
        """With `consistency`, the network is called twice. So masks differ even where all rows share one."""
        if not self.consistency:
            return super()._batch_loss(for_replay)
        batch = self._advance(for_replay)
        inputs = self._inputs(batch)
        first = as_columns(self._output(inputs, batch))
        if not for_replay:  # A layer that is not pure may have written to its input.
            inputs = self._inputs(batch)
        second = as_columns(self._output(inputs, batch))
        targets = self._targets(first, batch, for_replay)
        weights = self._weights(batch)
        both = self.loss.measure(first, targets, weights) + self.loss.measure(second, targets, weights)
        disagreement = weighted_mean(self.loss.disagreement(first, second), weights)
        return weighted_mean(both * 0.5 + disagreement * self.consistency)

    def _step(self) -> None:
        self._steps.take(self._build(False))

    def _build_and_run(self, steps: int, must_pause: Callable[[], bool]) -> int:
        self._steps = Steps(self.optimizer, self.batches.halt)
        try:
            return super()._build_and_run(steps, must_pause)
        finally:
            self.optimizer.passes.clear()  # callbacks may change anything
            del self._steps
