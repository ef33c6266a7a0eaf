"""The training loop: epochs, shuffling, schedules, callbacks and early stopping."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from thinned import prng
from thinned.autograd.context import launch
from thinned.kernels import pcg
from thinned.kernels.batches import STEP
from thinned.kernels.matrix import Array, Matrix
from thinned.model.display import Display
from thinned.model.passes import Data, Learning
from thinned.settings import number

if TYPE_CHECKING:
    from thinned.model.model import Model


_CHECKPOINT_SECONDS = 60


class DivergenceError(FloatingPointError, ValueError):
    """The loss or the weights stopped being finite."""


@dataclass
class History:
    """The epochs of one run of `Model.train`, those before an interruption included.

    `loss` is the mean over each epoch's batches, with dropout on, and `val_loss` is measured after
    each epoch with dropout off. `best_epoch` is the index of the lowest `val_loss`.
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    best_epoch: int | None = None


class Callback:
    """Subclass it and define any of the methods. They may read and change the model."""

    def on_step(self, model: Model, step: int) -> None:
        """After each step; `step` counts all since `compile`. It costs a return from compiled code."""

    def on_pause(self, model: Model) -> None:
        """Between steps, about 20 times a second. It costs nothing, but which steps is not fixed."""

    def on_epoch(self, model: Model, history: History) -> bool | None:
        """After each epoch and its validation. Return True to stop training."""


@dataclass
class Progress:
    """How far training has come: all that an interrupted run needs in order to go on."""

    epochs: int = 0  # whole epochs since `compile`
    steps: int = 0
    goal: int = 0  # the value of `epochs` at which this run ends
    unfinished: bool = False
    rows: int = 0  # in the data
    position: int = 0  # rows done in the epoch under way
    loss_sum: float = 0.0  # of those rows
    shuffled_from: prng.State | None = None  # gives that epoch's order again
    history: History = field(default_factory=History)
    best_weights: dict[str, Array] = field(default_factory=dict)

    def begin(self, rows: int, epochs: int | None, compiled_epochs: int) -> None:
        if epochs is not None or not self.unfinished:  # a new run, not the rest of one
            self.goal = self.epochs + (compiled_epochs if epochs is None else epochs)
            self.history, self.best_weights = History(), {}
        self.unfinished = True
        if rows != self.rows or self.position > rows:  # an epoch under way cannot go on with other data
            self.rows = rows
            self.leave_epoch()

    def leave_epoch(self) -> None:
        self.position, self.loss_sum, self.shuffled_from = 0, 0.0, None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, so that it never falls inside a step."""
    held: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    # A second Ctrl-C goes through, for a user's layer that never returns.
    signal.signal(signal.SIGINT, lambda *event: handler(*event) if held else held.append(event))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        handler(*held[0])


def _permutation(order: Array) -> None:
    with launch() as step:
        step.add(pcg.permute, step.stream, Matrix(order))


@dataclass
class Run:
    """One call of `Model.train`."""

    model: Model
    learning: Learning
    progress: Progress
    data: Data
    validation: Data | None
    shuffle: bool
    patience: int | None
    callbacks: Sequence[Callback]
    checkpoint: str | os.PathLike[str] | None
    display: Display
    _saved_at: float = -math.inf
    _inside_step: bool = False

    def to_the_end(self) -> History:
        progress, history = self.progress, self.progress.history
        order = np.arange(progress.rows)
        try:
            while progress.epochs < progress.goal:
                self._start_epoch(order)
                while progress.position < progress.rows:
                    self._take_steps()
                    if time.monotonic() > self._saved_at + _CHECKPOINT_SECONDS:
                        self._save()  # at first too, so that a wrong path shows at once
                self._end_epoch()
                self._save()
        except KeyboardInterrupt:
            if not self._inside_step:  # half a step could not be resumed, and the last checkpoint can
                self._save()
            raise
        self._check_finite()
        with _uninterrupted():
            if progress.best_weights:
                self.model.load_state_dict(progress.best_weights)
            progress.history, progress.best_weights, progress.unfinished = History(), {}, False
            self._save()
        return history

    def _check_finite(self) -> None:
        if not self.learning.optimizer.is_finite():
            raise self._divergence("the weights or their gradients are")

    def _save(self) -> None:
        if self.checkpoint is not None:
            self._check_finite()  # never replace a good checkpoint by a ruined one
            self.model.save(self.checkpoint)
            self._saved_at = time.monotonic()

    def _start_epoch(self, order: Array) -> None:
        progress = self.progress
        with _uninterrupted():
            if progress.shuffled_from:
                (replay := prng.PCG32(0)).set_state(progress.shuffled_from)
                with prng.using(replay):
                    _permutation(order)
            elif self.shuffle and not progress.position:
                progress.shuffled_from = prng.get_state()
                _permutation(order)
            else:
                order[:] = np.arange(len(order))
        factor = self.model.dropout_schedule(progress.epochs) if self.model.dropout_schedule else 1.0
        if factor != self.learning.rate_factor:
            self.learning.rate_factor = number("The dropout schedule's factor", factor, 0)
        self.learning.bind(self.data, order, progress.position)
        self.learning.total[0] = progress.loss_sum

    def _take_steps(self) -> None:
        learning, progress, schedule = self.learning, self.progress, self.model.schedule
        watchers = [c for c in self.callbacks if type(c).on_step is not Callback.on_step]
        if self.model.optimizer is not learning.optimizer or self.model.loss is not learning.loss:
            raise RuntimeError(
                "The optimiser or the loss was replaced during training. Do that between calls."
            )
        learning.optimizer.refresh()
        recording = learning.prepare()
        steps = 1 if watchers else learning.next_steps(learning.steps_left, recording)
        learning.rates[:steps] = learning.optimizer.lr
        if schedule:
            batch = self.model.batch_size
            done, per_epoch = progress.position // batch, math.ceil(progress.rows / batch)
            factors = np.array(
                [schedule(progress.epochs + (done + k) / per_epoch) for k in range(steps)], float
            )
            number("The schedule's factor", factors.min() if factors.max() < np.inf else factors.max(), 0)
            learning.rates[:steps] *= factors
        with _uninterrupted():
            self._inside_step = True
            learning.run(steps, recording)
            if learning.halted:
                raise self._divergence("the loss is")
            progress.steps += steps
            progress.position, progress.loss_sum = learning.position, float(learning.total[0])
            self._inside_step = False
        self.display.advance(
            progress.epochs + progress.position / progress.rows, progress.loss_sum / progress.position
        )
        for callback in self.callbacks:
            callback.on_pause(self.model)
        for callback in watchers:
            callback.on_step(self.model, progress.steps)

    def _end_epoch(self) -> None:
        progress, history = self.progress, self.progress.history
        val_loss = self.model._score(self.validation) if self.validation else None
        with _uninterrupted():
            history.loss.append(progress.loss_sum / progress.rows)
            progress.epochs += 1
            progress.leave_epoch()
            if val_loss is not None:
                self._note_validation(val_loss)
        self.display.end_epoch(history.loss[-1], val_loss)
        for callback in self.callbacks:
            if callback.on_epoch(self.model, history):
                progress.goal = progress.epochs

    def _note_validation(self, val_loss: float) -> None:
        progress, history = self.progress, self.progress.history
        history.val_loss.append(val_loss)
        latest = len(history.val_loss) - 1
        if history.best_epoch is None or np.argmin(np.nan_to_num(history.val_loss, nan=np.inf)) == latest:
            history.best_epoch = latest
            if self.patience is not None:
                progress.best_weights = self.model.state_dict()
        elif self.patience is not None and latest - history.best_epoch >= self.patience:
            progress.goal = progress.epochs

    def _divergence(self, what: str) -> DivergenceError:
        progress = self.progress
        if progress.best_weights:
            self.model.load_state_dict(progress.best_weights)
        kept = " The weights of the best epoch are restored." if progress.best_weights else ""
        progress.unfinished = False
        progress.leave_epoch()
        if not progress.steps and self.learning.cursor[STEP] == 1:
            return DivergenceError(
                "Training diverged at once: the loss is not finite before any update. Scale X and y "
                "to moderate values, and check the weights and any code of your own."
            )
        return DivergenceError(
            f"Training diverged in epoch {progress.epochs + 1}: {what} no longer finite. Start again with a "
            f"learning rate below {self.learning.optimizer.lr:g}, or set clip_norm.{kept}"
        )
