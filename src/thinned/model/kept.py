"""Copies of the weights that training may go back to."""

from collections.abc import Iterator, Mapping

from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Array, Matrix


class KeptWeights(Mapping[str, Array]):
    """A `state_dict` that is quick to take, because most are replaced after an epoch and never read.

    It copies each leaf's memory as it lies, and rearranges the values only when they are read.
    """

    def __init__(self, state: Mapping[str, Parameter | Array]) -> None:
        self._sources = state
        self._memory = {
            name: (x.present_matrix().memory if isinstance(x, Parameter) else x).copy()
            for name, x in state.items()
        }

    def __getitem__(self, name: str) -> Array:
        source = self._sources[name]
        if isinstance(source, Parameter):
            return source.as_array(Matrix(self._memory[name], source.matrix.layout))
        return self._memory[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._memory)

    def __len__(self) -> int:
        return len(self._memory)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)  # Another CPU may lay the memory out differently.
