"""The running average of a parameter's weights, which can stand in for them between steps."""

import numpy as np

from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Array, Matrix


def _memory_like(matrix: Matrix, model: Matrix) -> Array:
    """Return the memory of `matrix`, laid out as that of `model`.

    A weight may move to panels after it is loaded.
    """
    return matrix.memory if matrix.is_in_panels == model.is_in_panels else matrix.in_panels().memory


class Average:
    """A model shows and hides it in every epoch, so both only copy memory as it lies."""

    def __init__(self, parameter: Parameter) -> None:
        parameter.catch_up()  # idle rows catch up first
        self.matrix = parameter.matrix.copy()
        # The weights of the last step, while the parameter shows the average.
        self.latest: Matrix | None = None
        self._room: Matrix | None = None  # for `latest`, from one showing to the next

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_room": None}

    def show(self, parameter: Parameter) -> None:
        if self.latest is not None:
            return
        weights = parameter.present_matrix()
        if self._room and self._room.is_in_panels == weights.is_in_panels:
            self._room.memory[:] = weights.memory
        else:
            self._room = weights.copy()
        self.latest = self._room
        parameter.overwrite(_memory_like(self.matrix, weights))

    def hide(self, parameter: Parameter) -> None:
        """A value that was written to the parameter meanwhile replaces both the average and the weight."""
        if self.latest is None:
            return
        shown = parameter.present_matrix()
        latest = _memory_like(self.latest, shown)
        is_written = shown.memory != _memory_like(self.matrix, shown)
        if is_written.any():
            np.copyto(latest, shown.memory, where=is_written)
            self.matrix.write(shown.values)
        parameter.overwrite(latest)
        self.latest = None

    def tensors(self, parameter: Parameter) -> dict[str, Array]:
        parts = {"weights": self.matrix, "latest": self.latest}
        return {name: parameter.as_array(matrix) for name, matrix in parts.items() if matrix}

    @staticmethod
    def restored(parameter: Parameter, tensors: dict[str, Array]) -> "Average":
        average = Average(parameter)
        parameter.write(average.matrix, tensors["weights"])
        if "latest" in tensors:
            average.latest = parameter.matrix.copy()
            parameter.write(average.latest, tensors["latest"])
        return average
