"""The recipes that an estimator tries, by its effort and by the parameters that its user has set."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from thinned.estimators import text_recipes
from thinned.estimators.recipes import Recipe, is_auto
from thinned.estimators.tasks import Task
from thinned.settings import choice
from thinned.tabular.columns import ColumnSpec

PLAIN = Recipe("hats")  # the one recipe of a user who gives a shape
EFFORTS = {"quick": [PLAIN], "standard": [PLAIN], "thorough": [PLAIN]}
_AUTO_RATES = (0.0, 0.1, 0.3, 0.5)


def lone_recipe(columns: Sequence[ColumnSpec], task: Task | None) -> Recipe:
    """For `partial_fit`, and for a user who gives a shape."""
    if task and text_recipes.has_text(columns):
        return text_recipes.suited([text_recipes.TEXT_PLAIN], columns, task)[0]
    return PLAIN


def recipes_for(
    parameters: Mapping[str, Any], columns: Sequence[ColumnSpec] = (), task: Task | None = None
) -> list[Recipe]:
    """A parameter that is set holds for every recipe, and `hidden_layer_sizes` means one recipe."""
    recipes = EFFORTS[choice("effort", parameters["effort"], EFFORTS)]
    if task and text_recipes.has_text(columns):
        recipes = text_recipes.suited(text_recipes.TEXT_EFFORTS[parameters["effort"]], columns, task)
    if parameters["hidden_layer_sizes"] is not None:
        recipes = [lone_recipe(columns, task)]
    return [recipe.under(parameters) for recipe in recipes]


def rates_to_try(recipe: Recipe, parameters: Mapping[str, Any]) -> list[Recipe]:
    """With dropout="auto", the recipe at each rate."""
    if not is_auto(parameters["dropout"]):
        return [recipe]
    return [dataclasses.replace(recipe, dropout=rate) for rate in _AUTO_RATES]
