"""Training an ensemble: each member on its own rows, stopped by the rows that it holds out."""

import contextlib
import copy
import math
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from thinned import nn, prng
from thinned.estimators.relevance import ColumnDecay
from thinned.kernels.matrix import Array
from thinned.kernels.threads import MAX_THREADS, SHARE, get_num_threads
from thinned.model import Callback, History, Model
from thinned.model.training import DivergenceError
from thinned.nn.stochastic import drops
from thinned.settings import count


class Rows(NamedTuple):
    features: Any  # encoded
    targets: Array
    weights: Array | None

    def take(self, index: Array) -> "Rows":
        return Rows(
            self.features[index], self.targets[index], None if self.weights is None else self.weights[index]
        )


@dataclass
class Member:
    model: Model
    generator: prng.PCG32
    loss_curve: list[float] = field(default_factory=list)
    validation_loss_curve: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)  # by the stopping metric; higher is better

    @property
    def sampling_seed(self) -> int:
        return self.generator.get_state()[1]  # the stream, which training does not change

    def sample(self, features: Any, n_samples: int) -> Array:
        """The outputs of sub-networks that are always the same ones; of the whole if it drops nothing."""
        if not drops(self.model.network):
            return np.asarray(self.model.predict(features))[None]
        return np.asarray(self.model.sample(features, n_samples, self.sampling_seed))

    def with_rates_of(self, wanted: list[nn.Module], keep_learned: bool) -> "Member":
        """A copy to train on, with its own weights and state and the dropout rates of those layers."""
        if _shapes(wanted) != _shapes(self.model.layers):
            raise ValueError(
                "The networks' layers cannot change while training goes on. Fit a new estimator."
            )
        twin = copy.deepcopy(self)
        layers: list[Any] = twin.model.layers
        for layer, example in zip(layers, wanted, strict=True):
            if isinstance(example, nn.Stochastic) and not (
                keep_learned and isinstance(example, nn.ConcreteDropout)
            ):
                layer.p = example.p
            if isinstance(example, nn.Dropout):
                layer.min_keep = example.min_keep
        return twin


def _shapes(layers: list[nn.Module]) -> list[Any]:
    return [(type(layer), [leaf.shape for leaf in layer.leaves()]) for layer in layers]


def thread_count(n_jobs: int | None) -> int:
    """Not joblib's effective_n_jobs, which under Dask gives the whole cluster's cores for any n_jobs."""
    asked = -1 if n_jobs is None else count("n_jobs", n_jobs, -MAX_THREADS)
    if not asked:
        raise ValueError("n_jobs cannot be 0. Give a number of threads, or None for all cores.")
    return min(asked, MAX_THREADS) if asked > 0 else max(1, get_num_threads() + 1 + asked)


@contextlib.contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    before = SHARE.threads
    SHARE.threads = before or thread_count(n_jobs)  # inside a job, its share holds
    try:
        yield
    finally:
        SHARE.threads = before


Judge = Callable[[Member], tuple[float, float]]  # the held-out loss and score


class Job(NamedTuple):
    member: Member
    rows: Callable[[], Rows]  # called when its turn comes, so that few copies exist at once
    judge: Judge | None
    epochs: int
    patience: int | None  # None trains to the end, and keeps the last weights
    decay: Callable[[Any], ColumnDecay] | None = None  # made from the features that it trains on


class _StoppedError(Exception):
    pass


def _drained(waiting: queue.SimpleQueue[tuple[int, Job]]) -> Iterator[tuple[int, Job]]:
    """The numbered jobs that this thread is first to take."""
    with contextlib.suppress(queue.Empty):
        while True:
            yield waiting.get_nowait()


@dataclass
class Crew:
    """Runs jobs side by side. Members are cheaper to spread over cores than the parts of a step are."""

    threads: int
    shuffle: bool
    verbose: Any  # a function is told, after each epoch, the network's number and the share that is done
    _unfinished: int = 0
    _counting: threading.Lock = field(default_factory=threading.Lock)
    _stop: threading.Event = field(default_factory=threading.Event)

    def run(self, jobs: Sequence[Job]) -> None:
        self._unfinished = len(jobs)
        waiting: queue.SimpleQueue[tuple[int, Job]] = queue.SimpleQueue()
        for numbered in enumerate(jobs):
            waiting.put(numbered)
        helpers = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                for number, job in _drained(waiting):
                    self._train(number, job)
            except BaseException as error:
                errors.append(error)
                self._stop.set()

        # Not a ThreadPoolExecutor, which refuses work once the program's main thread has ended.
        try:
            with contextlib.suppress(RuntimeError):  # a process at its limit of threads needs no more
                for _ in range(min(self.threads, len(jobs)) - 1):
                    (helper := threading.Thread(target=work, name="thinned")).start()
                    helpers.append(helper)
            work()
            for helper in helpers:
                helper.join()
        finally:
            self._stop.set()  # after Ctrl-C, the others end too
            for helper in helpers:
                helper.join()
        if errors:
            raise errors[0]

    def _train(self, number: int, job: Job) -> None:
        before, watch, model = SHARE.threads, _Watch(self, number, job), job.member.model
        try:
            self.look_up()
            features, targets, weights = job.rows()
            watch.decay = job.decay(features) if job.decay else None
            with prng.using(job.member.generator):
                options: Any = {"shuffle": self.shuffle, "callbacks": [watch], "verbose": False}
                model.train(features, targets, epochs=job.epochs, sample_weight=weights, **options)
            if watch.best_weights:
                model.load_state_dict(watch.best_weights)
        except DivergenceError as error:  # Model's advice names settings that an estimator has not
            raise DivergenceError(
                f"Training diverged in epoch {model.progress.epochs + 1}. Lower learning_rate_init."
            ) from error
        finally:
            SHARE.threads = before
            with self._counting:
                self._unfinished -= 1

    def look_up(self) -> None:
        """End if told to, and else take over the cores that finished jobs have left."""
        if self._stop.is_set():
            raise _StoppedError
        SHARE.threads = max(1, self.threads // max(1, self._unfinished))


class _Watch(Callback):
    def __init__(self, crew: Crew, number: int, job: Job) -> None:
        self.crew, self.number, self.job = crew, number, job
        self.best_weights: dict[str, Array] = {}
        self.best_score, self.waited = -math.inf, 0
        self.decay: ColumnDecay | None = None

    def on_pause(self, model: Model) -> None:
        self.crew.look_up()

    def on_epoch(self, model: Model, history: History) -> bool:
        member, _, judge, epochs, patience, _ = self.job
        member.loss_curve.append(history.loss[-1])
        line = f"network {self.number + 1}, epoch {len(history.loss)}/{epochs}: loss {history.loss[-1]:.4g}"
        if judge:
            loss, score = judge(member)
            member.validation_loss_curve.append(loss)
            member.scores.append(score)
            line += f", validation {loss:.4g}"
            self.waited += 1
            if patience is not None and score > self.best_score:
                self.best_score, self.best_weights, self.waited = score, model.state_dict(), 0
        stop = patience is not None and self.waited >= patience
        if self.decay and not stop and len(history.loss) < epochs:
            self.decay.apply(model)
        if callable(self.crew.verbose):
            self.crew.verbose(self.number, 1.0 if stop else len(history.loss) / epochs)
        elif self.crew.verbose:
            sys.stderr.write(line + "\n")  # in one piece, since other members write too
        return stop


def mean_curve(curves: list[list[float]]) -> list[float]:
    """The members' mean at each epoch. One that has stopped stays at its last value."""
    length = max(map(len, curves))
    padded = [curve + curve[-1:] * (length - len(curve)) for curve in curves if curve]
    return np.mean(padded, axis=0).tolist() if padded else []
