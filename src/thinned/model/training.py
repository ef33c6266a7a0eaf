"""The training loop: epochs, shuffling, schedules, callbacks, early stopping and checkpoints."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thinned import prng
from thinned.autograd.context import override
from thinned.kernels import pcg
from thinned.kernels.batches import STEP
from thinned.kernels.matrix import Matrix
from thinned.model.choices import consistency_for
from thinned.model.data import Data, checksum
from thinned.model.display import showing
from thinned.model.fallback import Fallback
from thinned.model.interruptions import HeldSignals
from thinned.model.kept import KeptWeights
from thinned.model.passes import Learning, Scoring
from thinned.model.progress import History, RunArguments
from thinned.model.state import ModelState
from thinned.model.statistics import estimate_statistics
from thinned.optim import Optimizer
from thinned.settings import count, number

_CHECKPOINT_SECONDS = 60


class DivergenceError(FloatingPointError, ValueError):
    """The loss or the weights stopped being finite.

    Examples
    --------
    >>> model = thinned.Model([nn.Linear(4, 1)])
    >>> model.compile("sgd", "mse", lr=1e9)
    >>> try:
    ...     model.train(np.eye(4), np.ones(4))
    ... except thinned.DivergenceError:
    ...     print("Lower the learning rate.")
    Lower the learning rate.
    """


class Hooks(NamedTuple):
    """All that a run calls of the user's code and of its `Model`."""

    on_step: Sequence[Callable[[int], None]]
    on_pause: Sequence[Callable[[], None]]
    on_epoch: Sequence[Callable[[History], bool | None]]
    monitor: Callable[[], float] | None
    save: Callable[[], None] | None  # writes the checkpoint


def _permutation(order: Matrix) -> None:
    generator = prng.generator()
    generator.catch_up()
    pcg.permute.function(0, generator.words.address, order.address)


def is_finite(model: ModelState, optimizer: Optimizer) -> bool:
    """An optimiser that the user built does not hold the running statistics, so they are read here."""
    others = set(model.network.leaves()).difference(optimizer.leaves)
    return optimizer.is_finite() and all(leaf.is_finite() for leaf in others)


def with_checksums(arguments: RunArguments, training: Data, validation: Data | None) -> RunArguments:
    return dataclasses.replace(
        arguments,
        training_checksum=checksum(training),
        validation_checksum=checksum(validation) if validation else None,
    )


def begin_run(
    model: ModelState,
    training: Data,
    validation: Data | None,
    epochs: int | None,
    shuffle: bool | None,
    patience: int | None,
    is_monitored: bool,
) -> RunArguments | None:
    """Take up the unfinished run or start a new one, and give its arguments. No epochs make no run."""
    progress = model.progress
    resuming = epochs is None and progress.unfinished
    usual = (resuming and progress.arguments) or RunArguments(shuffle=True, patience=None, validated=False)
    arguments = RunArguments(
        shuffle=usual.shuffle if shuffle is None else bool(shuffle),
        patience=usual.patience if patience is None else count("patience", patience),
        validated=validation is not None or is_monitored,
    )
    if resuming:
        progress.resume(training.rows, with_checksums(arguments, training, validation))
        return progress.arguments
    epochs = count("epochs", model.epochs if epochs is None else epochs, 0)
    if not epochs:
        return None
    if progress.position:  # only the same data may take over the epoch under way
        arguments = with_checksums(arguments, training, validation)
    progress.begin(training.rows, epochs, arguments)
    return arguments


@dataclass
class TrainingRun:
    """One call of `Model.train`."""

    model: ModelState
    learning: Learning
    validation: Data | None
    arguments: RunArguments
    hooks: Hooks

    def __post_init__(self) -> None:
        self.progress = self.model.progress
        self.generator = prng.generator()  # another thread's save needs this thread's
        self._saved_at = -math.inf
        self._between_steps = True
        self._scoring = self.validation and Scoring(self.model.network, self.validation, self.learning.loss)
        # If training explodes in its first epoch, every epoch is worse than these.
        self._first_weights = (
            self.model.state_dict() if self.arguments.patience and not self.hooks.monitor else {}
        )
        self._order = Matrix(self.learning.order)
        self._fallback = None if self.arguments.patience else self._new_fallback()

    def _new_fallback(self) -> Fallback:
        progress = self.progress
        steps_ahead = (progress.goal - progress.epochs) * math.ceil(progress.rows / self.model.batch_size)
        return Fallback(self.learning.contents, progress.steps, steps_ahead)

    def to_the_end(self, verbose: bool | None) -> History:
        progress = self.progress
        with (
            HeldSignals(hold_termination=self.hooks.save is not None) as self._signals,
            showing(verbose, progress.epochs, progress.goal - progress.epochs) as self.display,
            override(learner=self.learning.optimizer),
        ):
            try:
                return self._epochs()
            except (KeyboardInterrupt, SystemExit):
                if self._between_steps:  # half a step could not be resumed, and the last checkpoint can
                    self._save()
                raise
            finally:
                self.remember_data()

    def _epochs(self) -> History:
        progress = self.progress
        while progress.epochs < progress.goal:
            self._start_epoch()
            while progress.position < progress.rows:
                self._take_steps()
                # It saves after the first steps too, so that a wrong path shows at once.
                self._pause(save=time.monotonic() > self._saved_at + _CHECKPOINT_SECONDS)
            self._end_epoch()
            self._pause(save=True)
        self._check_finite()
        with self._changing():
            self._restore_best()
            history = progress.history
            progress.end_run()
        self._save()
        return history

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Inside this block the state is not one that a file may hold."""
        with self.model.turns.take():
            self._between_steps = False
            yield
            self._between_steps = True

    def _pause(self, save: bool) -> None:
        """Between two steps: a handler may end the process, so the checkpoint comes first."""
        if save or self._signals.pending:
            self._save()
            self._between_steps = False  # nothing is left to save if a handler raises
            if self._signals.pending:
                self.learning.forget_own_loss()
            self._signals.deliver()
            self._between_steps = True

    def remember_data(self) -> None:
        """Reading all the data takes time, so only a run that may be taken up again does it."""
        arguments = self.progress.arguments
        if arguments and arguments.training_checksum is None:
            self.progress.arguments = with_checksums(arguments, self.learning.data, self.validation)

    def _check_finite(self) -> None:
        if not is_finite(self.model, self.learning.optimizer):
            with self._changing():
                raise self._divergence("the weights or their gradients are")

    def _save(self) -> None:
        if self.hooks.save is not None:
            self._check_finite()  # never replace a good checkpoint by a ruined one
            self.hooks.save()
            self._saved_at = time.monotonic()

    def _start_epoch(self) -> None:
        progress = self.progress
        with self._changing():
            if progress.shuffled_from:
                replay = prng.PCG32(0)
                replay.set_state(progress.shuffled_from)
                with prng.using(replay):
                    _permutation(self._order)
            elif self.arguments.shuffle and not progress.position:
                progress.shuffled_from = prng.get_state()
                _permutation(self._order)
            else:
                self.learning.order[:] = np.arange(progress.rows)
        factor = self.model.dropout_schedule(progress.epochs) if self.model.dropout_schedule else 1.0
        if factor != self.learning.rate_factor:
            self.learning.rate_factor = number("The dropout schedule's factor", factor, 0)
        self.learning.batches.restart(self.learning.order, progress.position)
        self.learning.total[0] = progress.loss_sum

    def _set_factors(self, steps: int, batch_size: int) -> None:
        schedule = self.model.schedule
        if not schedule:
            self.learning.factors[:steps] = 1
            return
        epochs = self.progress.epochs
        done = self.progress.position // batch_size
        per_epoch = math.ceil(self.progress.rows / batch_size)
        factors = self.learning.factors[:steps]
        factors[:] = [schedule(epochs + step / per_epoch) for step in range(done, done + steps)]
        for factor in factors.tolist():
            if not 0 <= factor < math.inf:
                number("The schedule's factor", factor, 0)  # It raises the error.

    def _take_steps(self) -> None:
        learning = self.learning
        progress = self.progress
        if self.model.optimizer is not learning.optimizer or self.model.loss is not learning.loss:
            raise RuntimeError(
                "The optimiser or the loss was replaced during training. Do that between calls."
            )
        batch_size = count("batch_size", self.model.batch_size)
        learning.batches.size = batch_size
        learning.consistency = consistency_for(learning.loss, self.model.consistency)
        if not learning.is_as_recorded():
            self.model.adopt_new_layers()
            self._forget_best_of_other_layers()
        learning.optimizer.refresh()
        recording = learning.record()
        steps = 1 if self.hooks.on_step else min(learning.pace, learning.batches.left)
        self._set_factors(steps, batch_size)
        with self._changing():
            learning.optimizer.show_averages(False)
            learning.optimizer.zero_grad()  # an earlier gradient must not pass for that of these steps
            steps = learning.run(steps, recording, lambda: bool(self._signals.pending))
            if learning.batches.halted:
                raise self._divergence("the loss is")
            progress.steps += steps
            progress.position = learning.batches.position
            progress.loss_sum = float(learning.total[0])
        self.display.advance(
            progress.epochs + progress.position / progress.rows, progress.loss_sum / progress.position
        )
        for on_pause in self.hooks.on_pause:
            on_pause()
        for on_step in self.hooks.on_step:
            on_step(progress.steps)
        if self.hooks.on_pause or self.hooks.on_step:
            learning.forget_own_loss()

    def _validation_loss(self) -> float | None:
        if self.hooks.monitor:
            return float(self.hooks.monitor())
        return self._scoring.mean() if self._scoring else None

    def _show_averages(self) -> None:
        with self._changing():
            self.learning.optimizer.show_averages()
            if self.learning.optimizer.averages:  # It drops them if averaging was turned off.
                estimate_statistics(self.learning)

    def _end_epoch(self) -> None:
        progress = self.progress
        if self.learning.optimizer.averages:
            self._show_averages()
        val_loss = self._validation_loss()
        with self._changing():
            progress.history.loss.append(progress.loss_sum / progress.rows)
            progress.epochs += 1
            progress.leave_epoch()
            if self._fallback:
                self._fallback.note_epoch(progress.epochs, progress.history.loss[-1], progress.steps)
            if self.arguments.validated:  # a run that is finished without its validation rows has NaN
                self._note_validation(math.nan if val_loss is None else val_loss)
        self.display.end_epoch(progress.history.loss[-1], val_loss)
        for on_epoch in self.hooks.on_epoch:
            if on_epoch(progress.history):
                progress.goal = progress.epochs
        if self.hooks.on_epoch or self.hooks.monitor:
            self.learning.forget_own_loss()

    def _note_validation(self, val_loss: float) -> None:
        progress = self.progress
        patience = self.arguments.patience
        if not self.learning.is_as_recorded():
            self._forget_best_of_other_layers()
        improved = progress.history.add_validation(val_loss)
        if patience is None:
            return
        if improved:
            progress.best_weights = KeptWeights(self.learning.contents().state)
        elif len(progress.history.val_loss) - 1 - (progress.history.best_epoch or 0) >= patience:
            progress.goal = progress.epochs

    def _forget_best_of_other_layers(self) -> None:
        if self.progress.best_weights and not self.progress.best_weights_fit(self.model.network.tensors()):
            self.progress.forget_best()

    def _restore_best(self) -> bool:
        self._forget_best_of_other_layers()
        if self.progress.best_weights:
            self.model.load_state_dict(self.progress.best_weights)
        return bool(self.progress.best_weights)

    def _recover(self) -> str:
        """Go back to sound weights, and say which. With `patience` they are those that validate best."""
        if self._fallback:
            return self._fallback.restore()
        history = self.progress.history
        if self._scoring and self._first_weights:
            with contextlib.suppress(ValueError):  # a callback has replaced a layer
                self.model.load_state_dict(self._first_weights)
                best = math.nan if history.best_epoch is None else history.val_loss[history.best_epoch]
                first = self._scoring.mean()
                if math.isfinite(first) and not best <= first:
                    return " The weights from before this call are restored."
        return " The weights of the best epoch are restored." if self._restore_best() else ""

    def _divergence(self, what: str) -> DivergenceError:
        progress = self.progress
        self.learning.optimizer.reset()  # exploded moments would throw any weights off again
        kept = self._recover()
        progress.end_run()
        if not progress.steps and self.learning.batches.words[STEP] == 1:
            return DivergenceError(
                "Training diverged at once: the loss is not finite before any update. Scale X and y "
                "to moderate values, and check the weights and any code of your own."
            )
        return DivergenceError(
            f"Training diverged in epoch {progress.epochs + 1}: {what} no longer finite. Start again with a "
            f"learning rate below {self.learning.optimizer.lr:g}, scale X, or set clip_norm.{kept}"
        )
