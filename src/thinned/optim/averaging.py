"""The running average of a parameter's weights, which can stand in for them between steps."""

import numpy as np

from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Array, Matrix


class Average:
    def __init__(self, parameter: Parameter) -> None:
        parameter.catch_up()  # idle rows catch up first
        self.matrix = parameter.matrix.copy()
        # The weights of the last step, while the parameter shows the average.
        self.latest: Matrix | None = None

    def show(self, parameter: Parameter) -> None:
        if self.latest is None:
            parameter.absorb()
            self.latest = parameter.matrix.copy()
            parameter.data[...] = parameter.as_array(self.matrix)

    def hide(self, parameter: Parameter) -> None:
        """A value that was written to the parameter meanwhile replaces both the average and the weight."""
        if self.latest is not None:
            shown = parameter.data
            is_untouched = shown == parameter.as_array(self.matrix)
            if not is_untouched.all():
                parameter.write(self.matrix, shown)
            np.copyto(shown, parameter.as_array(self.latest), where=is_untouched)
            del shown  # else the parameter would take it for a view that the user holds
            parameter.absorb()  # A replay that was made ready before this may run next.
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
