"""What the classifier and the regressor share: the parameters, and the course of a fit."""

import copy
import functools
import os
import secrets
from collections.abc import Iterator, Sequence
from typing import Any, Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from thinned import nn, prng, storage
from thinned.estimators import inputs, networks, relevance, scoring, splits, values
from thinned.estimators.inputs import Labelled
from thinned.estimators.members import Crew, Job, Judge, Member, Rows, mean_curve, thread_count, using_threads
from thinned.kernels.matrix import Array
from thinned.model import Model
from thinned.settings import count, number
from thinned.tabular.encoding import learn_encoder

HeldOut = list[tuple[Sequence[Member], Rows]]  # rows, with the members that never trained on them
SAMPLES = 16  # sub-networks of each member
_AUTO_RATES = (0.0, 0.1, 0.3, 0.5)
_MOST_CALIBRATION_ROWS = 20_000


class DropoutEstimator(BaseEstimator):  # type: ignore[misc]
    members_: list[Member]
    calibration_: dict[str, Array]
    dropout_: Any
    history_: str  # a hash of the rows and splits that it trained on, or "" if they have changed since
    _task_state: tuple[str, ...]  # the attributes that `_learn_targets` sets

    def _take(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn lets it do."""
        self.__dict__.update(
            {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        )

    def _learn_targets(self, y: Any, weights: Array | None, classes: Any = None) -> None:
        raise NotImplementedError

    def _targets(self, y: Any) -> Array:
        """y as the networks' loss takes it."""
        raise NotImplementedError

    def _loss(self) -> nn.Loss:
        raise NotImplementedError

    def _first_bias(self, rows: Rows) -> Array:
        """The outputs of a network that knows only the targets."""
        raise NotImplementedError

    def _settled_outputs(self, rows: Rows) -> Array:
        """The places of the outputs for which that bias is already exact."""
        return np.empty(0, int)

    def _calibration(self, held_out: HeldOut) -> dict[str, Array]:
        raise NotImplementedError

    def _class_weights(self, targets: Array, weights: Array | None) -> Array | None:
        return None

    def _strata(self, targets: Array) -> Array:
        return np.zeros(len(targets))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "members_")

    def _encoded(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.encoder_.transform(inputs.table(self, X))

    def _rows(self, data: Labelled) -> Rows:
        targets, weights = self._targets(data.y), data.weights
        if (by_class := self._class_weights(targets, weights)) is not None:
            weights = by_class if weights is None else weights * by_class
        return Rows(self.encoder_.transform(data.X), targets, weights)

    def _start(self, data: Labelled, classes: Any, encoder: Any = None) -> None:
        self.__dict__.pop("source_", None)  # how a file was read for an earlier fit
        self._learn_targets(data.y, data.weights, classes)
        self.encoder_: Any = learn_encoder(data.X) if encoder is None else encoder
        if encoder is None:  # one that is given is for a trial, which is never saved
            values.check_storable([self.encoder_, *(getattr(self, name) for name in self._task_state)])
        if self.random_state is None:  # NumPy's global generator is the same in forked workers
            self.seed_ = secrets.randbits(31)
        else:
            self.seed_ = int(check_random_state(self.random_state).randint(2**31))

    def _new_member(self, stream: int, rows: Rows, dropout: Any) -> Member:
        generator, bias = prng.PCG32(self.seed_, stream), self._first_bias(rows)
        with prng.using(generator):
            layers: Any = networks.layers(self, dropout, self.encoder_.width, len(bias))
        state = layers[-1].state_dict()
        state["weight"][self._settled_outputs(rows)] = 0
        layers[-1].load_state_dict({**state, "bias": bias})
        return Member(Model(layers), generator)

    def _carry_on(self, rows: Rows) -> None:
        before, self.dropout_ = self.dropout_, self.dropout_ if _is_auto(self.dropout) else self.dropout
        with prng.using(prng.PCG32(0)):
            wanted = networks.layers(self, self.dropout_, self.encoder_.width, len(self._first_bias(rows)))
        same = np.array_equal(before, self.dropout_)
        self.members_ = [member.with_rates_of(wanted, keep_learned=same) for member in self.members_]

    def _crew(self) -> Crew:
        return Crew(thread_count(self.n_jobs), bool(self.shuffle), self.verbose)

    def _judge(self, rows: Rows, data: Labelled) -> Judge:
        scorer = None if self.scoring == "loss" else scoring.scorer_on(data, self)

        def judge(member: Member) -> tuple[float, float]:
            loss = member.model.evaluate(*rows)
            if scorer is None:
                return loss, -loss
            alone = copy.copy(self)
            alone.members_ = [member]
            return loss, scorer(alone)

        return judge

    def _job(self, member: Member, rows: Rows, train: Array, judge: Judge) -> Job:
        networks.prepare(self, member.model, self._loss(), len(train), decaying=True)
        epochs, sources, decay = member.model.epochs, self.encoder_.sources, None
        strength = number("column_decay", self.column_decay, 0)
        if strength and sources is not None and len(set(sources)) >= relevance.FEWEST_COLUMNS:
            decay = functools.partial(relevance.ColumnDecay, sources, strength=strength)
        patience = networks.patience(self, epochs)
        return Job(member, functools.partial(rows.take, train), judge, epochs, patience, decay)

    def _chosen_dropout(self, rows: Rows, train: Array, judge: Judge) -> Any:
        if not _is_auto(self.dropout):
            return self.dropout
        jobs = [self._job(self._new_member(0, rows, rate), rows, train, judge) for rate in _AUTO_RATES]
        self._crew().run(jobs)
        return _AUTO_RATES[int(np.argmax([judge(job.member)[1] for job in jobs]))]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn the encoding, train the networks and calibrate them.

        Rows of one of the `groups` are held out together. With `X_val` and `y_val`, every network
        trains on all of X, and those rows stop and calibrate it. A fit that fails changes nothing.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Pass both or neither.")
        if X_val is not None and (groups is not None or self.cv is not None):
            raise ValueError("X_val is the held-out rows, so groups and cv would do nothing. Leave them out.")
        work, warm = copy.copy(self), self.warm_start and self.__sklearn_is_fitted__()
        given = inputs.labelled(work, X, y, sample_weight, reset=not warm)
        data, work.calibration_ = given.without_weightless(), {}
        if not warm:
            work._start(data, given.y)
        rows = work._rows(data)
        if X_val is None:
            trains, tests = splits.split(work, given, groups, work._strata(rows.targets))
            held = [rows.take(test) for test in tests]
            judges = [work._judge(part, data.take(test)) for part, test in zip(held, tests, strict=True)]
            work._train(rows, trains, judges, warm)
            if work.history_:
                work._calibrate([([member], part) for member, part in zip(work.members_, held, strict=True)])
        else:
            validation = inputs.labelled(work, X_val, y_val, sample_weight_val).without_weightless()
            part = work._train_on_all(rows, validation, warm)
            work._calibrate([(work.members_, part)])
        self.__dict__ = work.__dict__
        return self

    def _train_on_all(self, rows: Rows, validation: Labelled, warm: bool) -> Rows:
        """Every network trains on all the rows. Gives the validation rows that stop them, encoded."""
        part, n = self._rows(validation), count("n_networks", self.n_networks)
        self._train(rows, [np.arange(len(rows.targets))] * n, [self._judge(part, validation)] * n, warm)
        return part

    def _train(self, rows: Rows, trains: list[Array], judges: list[Judge], warm: bool) -> None:
        # Held-out rows are unseen only if all earlier training had the same rows in the same splits.
        history = joblib.hash((rows.features, rows.targets, trains))
        self.history_ = history if not warm or history == self.history_ else ""
        if not warm:
            self.dropout_ = self._chosen_dropout(rows, trains[0], judges[0])
            self.members_ = [self._new_member(k, rows, self.dropout_) for k in range(len(trains))]
        elif len(self.members_) != len(trains):
            raise ValueError(
                f"warm_start has {len(self.members_)} networks, and {len(trains)} splits for them."
            )
        else:
            self._carry_on(rows)
        each = zip(self.members_, trains, judges, strict=True)
        self._crew().run([self._job(member, rows, train, judge) for member, train, judge in each])

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        work, first = copy.copy(self), not self.__sklearn_is_fitted__()
        data = inputs.labelled(work, X, y, sample_weight, reset=first).without_weightless()
        if first:
            if _is_auto(self.dropout):
                raise ValueError(
                    'dropout="auto" needs held-out rows, which partial_fit has not. Give a rate.'
                )
            work._start(data, classes)
            inputs.leave_room(work.encoder_, data.X.shape[1])
        rows = work._rows(data)
        if first:
            work.dropout_, n = self.dropout, count("n_networks", self.n_networks)
            work.members_ = [work._new_member(k, rows, self.dropout) for k in range(n)]
        else:
            work._carry_on(rows)
        for member in work.members_:
            networks.prepare(work, member.model, work._loss(), len(data.y), decaying=False)
        work._crew().run([Job(member, lambda: rows, None, 1, None) for member in work.members_])
        work.calibration_, work.history_ = {}, ""
        self.__dict__ = work.__dict__
        return self

    def _calibrate(self, held_out: HeldOut) -> None:
        share = min(1, _MOST_CALIBRATION_ROWS / sum(len(rows.targets) for _, rows in held_out))
        chooser, fewer = np.random.default_rng(self.seed_), []
        for members, rows in held_out:
            n = len(rows.targets)
            fewer.append(
                (members, rows.take(chooser.permutation(n)[: int(np.ceil(n * share))]) if share < 1 else rows)
            )
        self.calibration_ = self._calibration(fewer)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Calibrate again on rows that it has not trained on, as is needed after `partial_fit`."""
        check_is_fitted(self)
        self._calibrate([(self.members_, self._rows(inputs.labelled(self, X, y)))])
        return self

    def _outputs(self, member: Member, features: Any) -> Array:
        with using_threads(self.n_jobs):
            return np.asarray(member.model.predict(features))

    def _sub_networks(self, member: Member, features: Any) -> Iterator[tuple[slice, Array]]:
        """Blocks of rows, with the outputs of the member's fixed sub-networks for them."""
        size = max(1, (1 << 18) // member.model.layers[-1].n_out)  # type: ignore[attr-defined]
        for start in range(0, features.shape[0], size):
            rows = slice(start, start + size)
            with using_threads(self.n_jobs):
                outputs = member.sample(features[rows], SAMPLES)
            yield rows, outputs.astype(np.float64)

    @property
    def loss_curve_(self) -> list[float]:
        """The training loss of each epoch, with dropout on, as the mean of the networks."""
        return mean_curve([member.loss_curve for member in self.members_])

    @property
    def validation_loss_curve_(self) -> list[float]:
        """The held-out loss after each epoch, as the mean of the networks."""
        return mean_curve([member.validation_loss_curve for member in self.members_])

    @property
    def validation_scores_(self) -> list[float]:
        """The stopping metric after each epoch, as the mean of the networks. Higher is better."""
        return mean_curve([member.scores for member in self.members_])

    @property
    def n_iter_(self) -> int:
        """The most epochs that a network has trained."""
        return len(self.loss_curve_)

    @property
    def loss_(self) -> float:
        """The last entry of `loss_curve_`."""
        return self.loss_curve_[-1]

    def save(self, path: str | os.PathLike[str], weights_only: bool = False) -> None:
        """Write the whole estimator for `thinned.load`. `weights_only` leaves out the optimisers' state.

        What `load` would refuse raises ValueError, and any previous file stays as it is.
        """
        from thinned.estimators.saving import pack  # it imports the subclasses

        check_is_fitted(self)
        storage.write(path, *pack(self, weights_only))


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
