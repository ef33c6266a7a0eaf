"""Constraints on the signs of a linear layer's weights, which an optimiser restores after each step."""

from typing import NamedTuple

import numpy as np

from thinned.kernels.matrix import Array, Matrix


class Signs(NamedTuple):
    """They keep each output of a layer monotonic in some variable, given that each input is.

    A direction is 1 for a value that never falls as the variable rises, -1 for one that never rises, and 0
    for one that does not depend on it. An output with the direction NaN may do anything.
    """

    inputs: Array  # (inputs,)
    outputs: Array  # (outputs,)

    @property
    def bounds(self) -> Array:
        """The lowest and highest weight from an increasing input to each output, as (2, outputs)."""
        return np.array([np.where(self.outputs >= 0, 0, -np.inf), np.where(self.outputs <= 0, 0, np.inf)])

    def projected(self, weights: Array) -> Array:
        """Return the nearest weights (outputs, inputs) that have these signs."""
        lowest, highest = self.bounds[:, :, None]
        clipped = self.inputs * np.clip(self.inputs * weights, lowest, highest)
        return np.where(self.inputs == 0, weights, clipped).astype(np.float32)

    def matrices(self) -> list[Matrix]:
        """Return the `directions` and `bounds` of `kernels.updates.project_signs`."""
        return [Matrix.copy_of(array.astype(np.float32)) for array in (self.inputs[None], self.bounds)]
