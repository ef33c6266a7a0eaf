"""The recipes that an estimator tries, by its effort and by the parameters that its user has set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from thinned.estimators.fitting import feature_selection, text_recipes
from thinned.estimators.fitting.recipes import Recipe, is_auto
from thinned.estimators.targets import Task
from thinned.settings import choice
from thinned.tabular.columns.spec import ColumnSpec

_AUTO_RATES = (0.0, 0.1, 0.3, 0.5)


@dataclass(frozen=True)
class Effort:
    """The recipes that model selection chooses among."""

    recipes: Sequence[Recipe]
    finalists: int  # At most so many recipes train on every fold.
    selects_models: bool = True  # False skips model selection, so that every recipe trains on every fold.
    rates: Sequence[float] = ()  # If there are any, each recipe takes the best of these dropout rates.

    def changed(self, change: Callable[[Sequence[Recipe]], Sequence[Recipe]]) -> "Effort":
        return replace(self, recipes=change(self.recipes))


PLAIN = Recipe("hats")  # This is the only recipe if `hidden_layer_sizes` is set.

# Widths are multiples of 64, which is a panel. The first layer has most of the weights, and of the time.
# For thresholds and noisy tables, a soft threshold keeps the parts of a cumulative encoding that matter.
_STEPS = Recipe(
    "steps",
    numbers="steps",
    knots=32,
    steps=2400,
    epochs=(24, 600),
    fine_tuning=0.3,
    average=0.99,
    l1=0.12,
    damping=0.04,  # about the gradient that one badly predicted row gives a flag's weight
    hidden_layer_sizes=(64, 128),
    dropout=0.12,
    learning_rate_init=4e-3,
    beta_2=0.95,
    column_decay=0,
)
# This suits smooth functions of several numbers, which knots would only disturb.
_SMOOTH = replace(
    _STEPS,
    name="smooth",
    numbers="plain",
    steps=4000,
    epochs=(36, 600),
    l1=0.0,
    damping=0.02,
    largest_batch=128,
    hidden_layer_sizes=(128, 128),
    dropout=0.05,
    learning_rate_init=5e-3,
)
# A triangular encoding suits local effects, as of latitude and longitude.
_HATS = replace(
    _STEPS,
    name="hats",
    numbers="hats",
    knots=64,
    steps=1800,
    epochs=(16, 400),
    l1=0.05,
    damping=0.02,
    largest_batch=128,
    dropout=0.06,
    learning_rate_init=3.5e-3,
)
# These two share the encoding of `_STEPS`, so model selection chooses among no, light and heavy dropout.
# A target with little noise needs no dropout.
_FINE = replace(
    _STEPS, name="fine", steps=3200, epochs=(20, 600), l1=0.06, damping=0.02, largest_batch=128, dropout=0.0
)
# This suits many weak features. Whole columns are dropped, and two masks must agree.
_GUARDED = replace(
    _STEPS,
    name="guarded",
    steps=1400,
    epochs=(14, 450),
    l1=0.03,
    column_dropout=0.15,
    consistency=1.0,
    dropout=0.15,
    learning_rate_init=5e-3,
)
_FEATURE_SELECTING = replace(_STEPS, name="sifted", selects_features=True, largest_batch=128, dropout=0.08)


def _larger(recipe: Recipe) -> Recipe:
    sizes = tuple(2 * size for size in recipe.hidden_sizes)
    return replace(recipe, name=f"{recipe.name}, larger", hidden_layer_sizes=sizes)


def _quicker(recipe: Recipe) -> Recipe:
    """Under monotonic constraints a network learns more slowly and stops later, so it takes larger steps."""
    return replace(recipe, length=0.7 * recipe.length, learning_rate_init=1.4 * recipe.learning_rate_init)


_ALL = [_STEPS, _SMOOTH, _HATS, _FEATURE_SELECTING, _FINE, _GUARDED]
EFFORTS = {
    "quick": Effort([replace(_FINE, dropout=0.04, length=0.6), replace(_SMOOTH, length=0.7)], 1),
    "standard": Effort(_ALL, 3),
    "thorough": Effort([*_ALL, *(_larger(recipe) for recipe in _ALL if not recipe.selects_features)], 8),
}


def lone_recipe(columns: Sequence[ColumnSpec], task: Task | None) -> Recipe:
    """Return the single recipe for `partial_fit`, a sparse matrix, or a given `hidden_layer_sizes`."""
    if task and text_recipes.has_text(columns):
        return text_recipes.suited([text_recipes.TEXT_PLAIN], columns, task)[0]
    return PLAIN


def effort_for(parameters: Mapping[str, Any], columns: Sequence[ColumnSpec], task: Task) -> Effort:
    """A parameter that is set holds for every recipe, and `hidden_layer_sizes` means one recipe."""
    effort = EFFORTS[choice("effort", parameters["effort"], EFFORTS)]
    if parameters.get("directions"):
        effort = effort.changed(lambda recipes: list(map(_quicker, recipes)))
    if parameters["hidden_layer_sizes"] is not None or not columns:
        effort = Effort([lone_recipe(columns, task)], 1)
    elif text_recipes.has_text(columns):
        recipes = text_recipes.suited(text_recipes.TEXT_EFFORTS[parameters["effort"]], columns, task)
        effort = Effort(recipes, len(recipes), selects_models=False)
    if is_auto(parameters["dropout"]):
        effort = replace(effort, rates=_AUTO_RATES)
    used = sum(spec.is_used for spec in columns)
    may_select_features = used >= feature_selection.MIN_COLUMNS and parameters["column_decay"] != 0
    return effort.changed(
        lambda recipes: [
            r.under(parameters) for r in recipes if may_select_features or not r.selects_features
        ]
    )
