"""What the classifier and the regressor share: the parameters, and the course of a fit."""

import copy
import functools
import os
import secrets
from collections.abc import Iterator, Sequence
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.metrics import check_scoring
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from thinned import nn, prng, storage
from thinned.estimators import networks, splits
from thinned.estimators.members import Crew, Job, Judge, Member, Rows, mean_curve
from thinned.kernels.matrix import Array
from thinned.kernels.threads import get_num_threads
from thinned.model import Model
from thinned.nn.losses import relative_weights
from thinned.settings import count
from thinned.tabular.encoding import learn_encoder

HeldOut = list[tuple[Sequence[Member], Rows]]  # rows, with the members that never trained on them
SAMPLES = 16  # sub-networks of each member
_AUTO_RATES = (0.0, 0.1, 0.3, 0.5)
_MOST_CALIBRATION_ROWS = 20_000

PARAMETERS = """
    Parameters
    ----------
    hidden_layer_sizes, activation, solver, batch_size, learning_rate_init, shuffle, momentum,
    nesterovs_momentum, beta_1, beta_2, epsilon, validation_fraction, random_state, warm_start, verbose
        As in scikit-learn's MLP. `solver` is "adam" or "sgd". `activation` may also be "gelu",
        "silu", "elu" or "selu". `validation_fraction` applies when `n_networks` is 1.
    dropout : float, sequence or "auto"
        The rate after each hidden layer. "auto" tries several on held-out rows; see `dropout_`.
    input_dropout : float
        The rate on the encoded input.
    dropout_kind : "standard", "node", "gaussian", "alpha", "concrete" or "dropconnect"
    min_keep : int or "auto"
        The fewest units that survive in a layer. "auto" protects those that are narrow.
    n_networks : int
        The size of the ensemble. Each network holds out its own share of the rows.
    cv : splitter, int or iterable of (train, test) indices
        Your own splits, for groups or time order. There is one network for each.
    max_iter : int or "auto"
        The most epochs. "auto" gives a small table more.
    learning_rate : "cosine" or "constant"
    weight_decay : float
        AdamW's decay. `alpha` above 0 replaces it by scikit-learn's L2 penalty.
    early_stopping : bool
        End each network on the weights of its best epoch, `n_iter_no_change` epochs after it.
    scoring : str or callable
        The metric that stopping watches: "loss", or a scikit-learn scorer.
    n_jobs : int or None
        Threads. None takes `thinned.get_num_threads()`. Results do not depend on it.
"""


class DropoutEstimator(BaseEstimator):  # type: ignore[misc]
    members_: list[Member]
    calibration_: dict[str, Array]
    _task_state: tuple[str, ...]  # the attributes that `_learn_targets` sets

    def _take(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn lets it do."""
        vars(self).update(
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

    def _calibration(self, held_out: HeldOut) -> dict[str, Array]:
        raise NotImplementedError

    def _class_weights(self, targets: Array) -> Array | None:
        return None

    def _strata(self, targets: Array) -> Array:
        return np.zeros(len(targets))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "members_")

    def _checked(self, X: Any, reset: bool = False) -> Any:
        if not isinstance(X, pd.DataFrame):
            mixed = (
                isinstance(X, list) and np.asarray(X[:1]).dtype.kind == "U"
            )  # NumPy would make all of it text
            options = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
            return validate_data(self, np.array(X, object) if mixed else X, reset=reset, **options)
        if X.empty:
            raise ValueError(
                f"X is empty: its shape is {X.shape}. At least 1 sample and 1 feature are required."
            )
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _encoded(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.encoder_.transform(self._checked(X))

    def _labelled(
        self, X: Any, y: Any, sample_weight: Any, reset: bool = False
    ) -> tuple[Any, Any, Any, Array]:
        """X, y and the weights without the rows that have no weight, and the places of those that stay."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        X, y = self._checked(X, reset), y.toarray() if sparse.issparse(y) else np.asarray(y)
        check_consistent_length(X, y)
        if sample_weight is None:
            return X, y, None, np.arange(len(y))
        weights = relative_weights(
            np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight, len(y)
        )
        if not len(kept := np.flatnonzero(weights)):
            raise ValueError("sample_weight is zero in every row. At least one weight must be non-zero.")
        return _safe_indexing(X, kept), y[kept], weights[kept, 0], kept

    def _rows(self, X: Any, y: Any, weights: Array | None) -> Rows:
        targets = self._targets(y)
        if (by_class := self._class_weights(targets)) is not None:
            weights = by_class if weights is None else weights * by_class
        return Rows(self.encoder_.transform(X), targets, weights)

    def _start(self, X: Any, y: Any, weights: Array | None, classes: Any = None) -> None:
        self._learn_targets(y, weights, classes)
        self.encoder_ = learn_encoder(X)
        fresh = self.random_state is None  # NumPy's global generator is the same in forked workers
        self.seed_ = (
            secrets.randbits(31) if fresh else int(check_random_state(self.random_state).randint(2**31))
        )

    def _new_member(self, number: int, rows: Rows, dropout: Any) -> Member:
        generator, bias = prng.PCG32(self.seed_, number), self._first_bias(rows)
        with prng.using(generator):
            layers: Any = networks.layers(self, dropout, self.encoder_.width, len(bias))
        layers[-1].bias.data = bias
        return Member(Model(layers), generator)

    def _carry_on(self, rows: Rows) -> None:
        """Replace the members by copies that have the rates now asked for, and the old weights and state."""
        self.dropout_ = self.dropout_ if _is_auto(self.dropout) else self.dropout
        with prng.using(prng.PCG32(0)):
            wanted = nn.Sequential(
                networks.layers(self, self.dropout_, self.encoder_.width, len(self._first_bias(rows)))
            )
        self.members_ = copy.deepcopy(self.members_)
        for member in self.members_:
            shapes = [
                [(type(x), [p.shape for p in x.leaves()]) for x in net]
                for net in (wanted, member.model.network)
            ]
            if shapes[0] != shapes[1]:
                raise ValueError(
                    "The networks' layers cannot change while training goes on. Fit a new estimator."
                )
            for layer, model_layer in zip(member.model.layers, wanted, strict=True):
                if isinstance(layer, nn.Stochastic) and not isinstance(layer, nn.ConcreteDropout):
                    vars(layer).update(
                        {k: v for k, v in vars(model_layer).items() if k in ("_p", "min_keep")}
                    )

    def _crew(self) -> Crew:
        threads = get_num_threads() if self.n_jobs in (None, -1) else joblib.effective_n_jobs(self.n_jobs)
        return Crew(threads, bool(self.shuffle), bool(self.verbose))

    def _judge(self, rows: Rows, X: Any, y: Any, weights: Array | None) -> Judge:
        scorer = None if self.scoring == "loss" else check_scoring(self, self.scoring)

        def judge(member: Member) -> tuple[float, float]:
            loss = member.model.evaluate(*rows)
            if scorer is None:
                return loss, -loss
            alone = copy.copy(self)
            alone.members_ = [member]
            return loss, float(scorer(alone, X, y, **({} if weights is None else {"sample_weight": weights})))

        return judge

    def _job(self, member: Member, rows: Rows, train: Array, judge: Judge) -> Job:
        networks.prepare(self, member.model, self._loss(), len(train), decaying=True)
        epochs, patience = member.model.epochs, self.n_iter_no_change
        patience = (
            max(PATIENCE_MIN, int(epochs * PATIENCE))
            if patience == "auto"
            else count("n_iter_no_change", patience)
        )
        return Job(
            member,
            functools.partial(rows.take, train),
            judge,
            epochs,
            patience if self.early_stopping else None,
        )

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
        work = copy.copy(self)
        work._fit(X, y, sample_weight, groups, None if X_val is None else (X_val, y_val, sample_weight_val))
        self.__dict__ = work.__dict__
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, validation: Any) -> None:
        warm, given = self.warm_start and self.__sklearn_is_fitted__(), (X, y)
        X, y, weights, kept = self._labelled(X, y, sample_weight, reset=not warm)
        if not warm:
            self._start(X, y, weights)
        rows = self._rows(X, y, weights)
        if validation:
            validation = self._labelled(*validation)[:3]
            held = [self._rows(*validation)] * count("n_networks", self.n_networks)
            trains, judges = [np.arange(len(y))] * len(held), [self._judge(held[0], *validation)] * len(held)
        else:
            trains, tests = splits.split(self, *given, groups, kept, self._strata(rows.targets))
            held = [rows.take(test) for test in tests]
            judges = [
                self._judge(part, *(None if a is None else _safe_indexing(a, test) for a in (X, y, weights)))
                for part, test in zip(held, tests, strict=True)
            ]
        # Held-out rows are unseen only if all earlier training had the same rows in the same splits.
        history = joblib.hash((rows.features, rows.targets, list(trains)))
        unseen = not warm or history == self.history_
        self.history_ = history if unseen else ""
        if warm:
            self._carry_on(rows)
            if len(self.members_) != len(held):
                raise ValueError(
                    f"warm_start has {len(self.members_)} networks, and {len(held)} splits for them."
                )
        else:
            self.dropout_ = self._chosen_dropout(rows, trains[0], judges[0])
            self.members_ = [self._new_member(k, rows, self.dropout_) for k in range(len(held))]
        self._crew().run(
            [
                self._job(*each[:1], rows, *each[1:])
                for each in zip(self.members_, trains, judges, strict=True)
            ]
        )
        if validation:
            self._calibrate([(self.members_, held[0])])
        else:
            self._calibrate(
                [([member], part) for member, part in zip(self.members_, held, strict=True)] if unseen else []
            )

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        work, first = copy.copy(self), not self.__sklearn_is_fitted__()
        X, y, weights, _ = work._labelled(X, y, sample_weight, reset=first)
        if first:
            if _is_auto(self.dropout):
                raise ValueError(
                    'dropout="auto" needs held-out rows, which partial_fit has not. Give a rate.'
                )
            work._start(X, y, weights, classes)
        rows = work._rows(X, y, weights)
        if first:
            work.dropout_ = self.dropout
            work.members_ = [
                work._new_member(k, rows, self.dropout) for k in range(count("n_networks", self.n_networks))
            ]
        else:
            work._carry_on(rows)
        for member in work.members_:
            networks.prepare(work, member.model, work._loss(), len(y), decaying=False)
        work._crew().run([Job(member, lambda: rows, None, 1, None) for member in work.members_])
        work.calibration_, work.history_ = {}, ""
        self.__dict__ = work.__dict__
        return self

    def _calibrate(self, held_out: HeldOut) -> None:
        share = min(1, _MOST_CALIBRATION_ROWS / max(1, sum(len(rows.targets) for _, rows in held_out)))
        chooser, fewer = np.random.default_rng(self.seed_), []
        for members, rows in held_out:
            n = len(rows.targets)
            fewer.append(
                (members, rows.take(chooser.permutation(n)[: int(np.ceil(n * share))]) if share < 1 else rows)
            )
        self.calibration_ = self._calibration(fewer) if fewer else {}
        for member in self.members_:
            member.model.forget_recordings()

    def calibrate(self, X: Any, y: Any) -> Self:
        """Calibrate again on rows that it has not trained on, as is needed after `partial_fit`."""
        check_is_fitted(self)
        self._calibrate([(self.members_, self._rows(*self._labelled(X, y, None)[:3]))])
        return self

    def _sub_networks(self, member: Member, features: Any) -> Iterator[tuple[slice, Array]]:
        """Blocks of rows, with the outputs of the member's fixed sub-networks for them."""
        size = max(1, (1 << 18) // member.model.layers[-1].n_out)  # type: ignore[attr-defined]
        drops = any(isinstance(layer, nn.Stochastic) and layer.p for layer in member.model.layers)
        for start in range(0, features.shape[0], size):
            rows = slice(start, start + size)
            seed = member.generator.get_state()[1]  # its stream, which training does not change
            outputs = (
                member.model.sample(features[rows], SAMPLES, seed)
                if drops
                else member.model.predict(features[rows])[None]
            )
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
        """Write the whole estimator to a file for `thinned.load`. `weights_only` leaves out optimiser state."""
        from thinned.estimators.saving import pack  # it imports the subclasses

        check_is_fitted(self)
        storage.write(path, *pack(self, weights_only))


PATIENCE_MIN, PATIENCE = 6, 0.25


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
