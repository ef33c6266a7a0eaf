"""The keys under which all that a fit learns is saved. Each `Field` has a key, and then its attribute.

The axes `outputs` and `targets` have the lengths that the task gives them.
"""

import math

import numpy as np

from thinned import prng
from thinned.estimators.ensemble import Ensemble, FoldEnsemble, Member
from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting.recent import Recent
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.inputs import Labelled
from thinned.estimators.targets import Classes, Labels, Numbers
from thinned.estimators.uncertainty.conformal import Quantiles, Sets
from thinned.estimators.uncertainty.extrapolation import Novelty
from thinned.estimators.uncertainty.familiarity import Familiarity, Profile
from thinned.estimators.uncertainty.rare_words import CommonWords
from thinned.model.saving import generator_at
from thinned.serialization.codec import (
    ANY,
    COUNT,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    Codec,
    Converted,
    Field,
    ListOf,
    Nullable,
    OneOf,
    Record,
    Shared,
    Tensor,
)
from thinned.tabular.saving import SCHEMA, encoder_codec

_OF_CLASSES = (
    Field("classes", "classes", Tensor("any", "_")),
    Field("label_smoothing", "smoothing", NUMBER),
    Field("first_is_rarer", "first_is_rarer", FLAG, False),
)
TASK = OneOf(
    "kind",
    {
        "classes": Record(Classes, *_OF_CLASSES),
        "labels": Record(Labels, *_OF_CLASSES),
        "numbers": Record(
            Numbers,
            Field("centre", "centre", Tensor("float", "targets")),
            Field("scale", "scale", Tensor("float", "targets")),
            Field("floor", "floor", Tensor("number", "targets")),
            Field("is_flat", "is_flat", FLAG),
            Field("loss", "loss_name", TEXT),
            Field("tweedie_power", "power", NUMBER),
        ),
    },
)

_DIRECTIONS = Converted(
    ListOf(ListOf(INTEGER)), lambda pairs: list(map(list, pairs)), lambda pairs: tuple(map(tuple, pairs))
)
# A recipe only trains, and its values are checked then, as the user's parameters are.
_RECIPE = Record(
    Recipe,
    Field("name", "name", TEXT),
    Field("number_encoding", "numbers"),
    Field("knots", "knots"),
    Field("terms", "terms"),
    Field("max_terms", "vocabulary"),
    Field("text_scale", "text_scale"),
    Field("steps", "steps"),
    Field("epoch_range", "epochs"),
    Field("length_factor", "length"),
    Field("refit_share", "fine_tuning"),
    Field("average_decay", "average"),
    Field("l1", "l1"),
    Field("consistency", "consistency", default=0.0),
    Field("damping", "damping", default=0.0),
    Field("column_dropout", "column_dropout"),
    Field("selects_features", "selects_features"),
    Field("column_decay_from", "decays_from"),
    Field("max_batch_size", "largest_batch"),
    Field("monotonic_directions", "directions", _DIRECTIONS, default=()),
    Field("hidden_layer_sizes", "hidden_layer_sizes"),
    Field("activation", "activation"),
    Field("dropout", "dropout"),
    Field("input_dropout", "input_dropout"),
    Field("dropout_kind", "dropout_kind"),
    Field("min_keep", "min_keep"),
    Field("solver", "solver"),
    Field("alpha", "alpha"),
    Field("weight_decay", "weight_decay"),
    Field("column_decay", "column_decay"),
    Field("batch_size", "batch_size"),
    Field("learning_rate", "learning_rate"),
    Field("learning_rate_init", "learning_rate_init"),
    Field("max_iter", "max_iter"),
    Field("shuffle", "shuffle"),
    Field("early_stopping", "early_stopping"),
    Field("n_iter_no_change", "n_iter_no_change"),
    Field("momentum", "momentum"),
    Field("nesterovs_momentum", "nesterovs_momentum"),
    Field("beta_1", "beta_1"),
    Field("beta_2", "beta_2"),
    Field("epsilon", "epsilon"),
)

_CALIBRATION = OneOf(
    "kind",
    {
        "quantiles": Record(
            Quantiles,
            Field("weights", "weights", Tensor("number", "targets 3")),
            Field("scores", "scores", Tensor("number", "_ targets")),
            Field("anchors", "anchors", Nullable(Tensor("number", "targets 2 anchors"))),
            Field("shapes", "shapes", Nullable(Tensor("number", "targets anchors anchors _"))),
            Field("bounds", "bounds", Nullable(Tensor("number", "2 targets"))),
            Field("floors", "floors", Nullable(Tensor("number", "targets"))),
            Field("zero_log_odds", "zero_log_odds", Nullable(Tensor("number", "targets 3"))),
        ),
        "sets": Record(
            Sets,
            Field("scores", "scores", Tensor("number", "_")),
            Field("class_scores", "class_scores", Nullable(Tensor("number", "_"))),
            Field("class_sizes", "class_sizes", Nullable(Tensor("index", "outputs"))),
        ),
    },
)

_EXTRAPOLATION = Record(
    Novelty,
    Field("columns", "columns", Tensor("index", "columns")),
    Field("is_category", "is_category", Tensor("bool", "columns")),
    Field("knows_missing", "knows_blanks", Tensor("bool", "columns")),
    Field("low", "low", Tensor("number", "columns")),
    Field("high", "high", Tensor("number", "columns")),
    Field("spread", "spread", Tensor("number", "columns")),
    Field("importance", "importance", Tensor("number", "columns targets")),
    Field("sentinel_columns", "sentinel_columns", Tensor("index", "sentinels")),
    Field("sentinels", "sentinels", Tensor("number", "sentinels")),
)

_PROFILE = Record(
    Profile,
    Field("numeric", "numeric", Tensor("index", "numeric")),
    Field("quantiles", "quantiles", Tensor("number", "3 numeric")),
    Field("scales", "scales", Tensor("number", "3 numeric")),
    Field("missing_surprise", "gap_surprise", Tensor("number", "numeric")),
    Field("mean", "mean", Tensor("number", "numeric")),
    Field("components", "components", Tensor("number", "_ numeric")),
    Field("variances", "variances", Tensor("number", "_")),
    Field("categorical", "categorical", Tensor("index", "_")),
    Field("starts", "starts", Tensor("index", "_")),
    Field("surprises", "surprises", Tensor("number", "_")),
    Field("sentinel_columns", "sentinel_columns", Tensor("index", "sentinels")),
    Field("sentinels", "sentinels", Tensor("number", "sentinels")),
    Field("sentinel_surprise", "sentinel_surprise", Tensor("number", "sentinels")),
)
_WORDS = Record(
    CommonWords,
    Field("hashes", "keys", Tensor("int", "words")),
    Field("are_borderline", "are_borderline", Tensor("bool", "words")),
)
_FAMILIARITY = Record(
    Familiarity,
    Field("profile", "profile", _PROFILE),
    Field("usual", "usual", Tensor("number", "2 3")),
    Field("out_of_fold_scores", "out_of_fold_scores", Tensor("number", "_")),
    Field("words", "words", _WORDS),
)

_CURVE = Converted(Tensor("float", "_"), lambda curve: np.array(curve, float), np.ndarray.tolist)
_GENERATOR = Converted(ANY, prng.PCG32.get_state, generator_at)

# These hold rows of the table, or something for each row, so only a pickle has them.
_FOLD = Record(Fold, Field("train", "train"), Field("validation", "held_out"))
_ROWS = Record(Labelled, Field("X", "X"), Field("y", "y"), Field("sample_weight", "weights"))
_RECENT = Record(
    Recent, Field("rows", "data", _ROWS), Field("batches", "batches"), Field("classes", "classes")
)
ROW_FIELDS = (
    Field("out_of_fold_predictions", "out_of_fold"),
    Field("folds", "folds", ListOf(_FOLD)),
    Field("recent", "recent", Nullable(_RECENT)),
)


def fitted_record(network: Codec, *further_fields: Field) -> Record:
    """Return the codec of a `Fitted`, for one use. `network` is the codec of a member's `Model`."""
    member = Record(
        Member,
        Field("network", "model", network),
        Field("generator", "generator", _GENERATOR),
        Field("loss_curve", "loss_curve", _CURVE),
        Field("validation_loss_curve", "validation_loss_curve", _CURVE),
        Field("validation_scores", "scores", _CURVE),
    )
    fold_ensemble = Record(
        FoldEnsemble,
        Field("recipe", "recipe", _RECIPE),
        Field("encoder", "encoder", Shared(encoder_codec())),
        Field("members", "members", ListOf(member)),
        Field("weight", "weight", NUMBER),
        Field("out_of_fold_loss", "out_of_fold_loss", NUMBER),
        Field("dropout_gain", "dropout_gain", NUMBER, math.nan),
    )
    ensemble = Record(
        Ensemble,
        Field("task", "task", TASK),
        Field("fold_ensembles", "fold_ensembles", ListOf(fold_ensemble)),
        Field("bias_correction", "shift", Nullable(Tensor("number", "outputs"))),
    )
    return Record(
        Fitted,
        Field("schema", "schema", Nullable(SCHEMA)),
        Field("n_features", "columns", COUNT),
        Field("ensemble", "ensemble", ensemble),
        Field("seed", "seed", COUNT),
        Field("calibration", "calibration", Nullable(_CALIBRATION)),
        Field("extrapolation", "novelty", Nullable(_EXTRAPOLATION)),
        Field("familiarity", "familiarity", Nullable(_FAMILIARITY)),
        Field("importances", "importances", Nullable(Tensor("number", "_"))),
        Field("importances_std", "importance_errors", Nullable(Tensor("number", "_"))),
        Field("background", "references", ListOf(Tensor("float", "groups _"))),
        Field("base_values", "base_values", Nullable(Tensor("number", "_"))),
        Field("recipe_results", "tried", ListOf(ANY)),
        Field("outlier_rows", "outlier_rows", ListOf(COUNT)),
        Field("folds_checksum", "folds_checksum", TEXT),
        Field("few_rows", "few_rows", COUNT),
        *further_fields,
    )
