"""Formulas for `masks.draw` that give plain noise, with one draw for each element."""

import math

from thinned.kernels.lang import maths
from thinned.kernels.lang.expressions import Value
from thinned.kernels.lang.vectors import fma, sqrt, where
from thinned.kernels.masks import Draw

# The coefficients of Giles (2010), "Approximating the erfinv function", from the highest power down.
_CENTRE = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
    -0.00125372503, -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_TAILS = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip


def uniform(draw: Draw) -> Value:
    return draw.uniform


def normal(draw: Draw) -> Value:
    """The standard normal quantile of a uniform draw."""
    u = draw.uniform
    w = -maths.log(u * (1.0 - u) * 4.0)
    is_central = w < 5.0
    t = where(is_central, w - 2.5, sqrt(abs(w)) - 3.0)
    factor = where(is_central, _CENTRE[0], _TAILS[0])
    for central, outer in zip(_CENTRE[1:], _TAILS[1:], strict=True):
        factor = fma(factor, t, where(is_central, central, outer))
    return factor * (u * 2.0 - 1.0) * math.sqrt(2)  # type: ignore[no-any-return]
