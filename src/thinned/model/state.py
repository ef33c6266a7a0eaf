"""What a model holds. Training and saving work on this, and know nothing of `Model`."""

import os
from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from thinned import nn
from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Array
from thinned.model.interruptions import Turns
from thinned.model.progress import Progress
from thinned.optim import Optimizer
from thinned.optim.schedules import Schedule


class ModelState:
    """A network, the choices of `compile`, and how far training has come."""

    def __init__(self, layers: Iterable[nn.Module] | nn.Module) -> None:
        if isinstance(layers, nn.Module) and type(layers) is not nn.Sequential:
            layers = [layers]
        self._network = nn.Sequential(layers)
        self.optimizer: Optimizer | None = None
        self.loss: nn.Loss | None = None
        self.schedule: Schedule | None = None
        self.dropout_schedule: Schedule | None = None
        self.consistency = 0.0
        self.trains_all = True  # unless the user's optimiser has chosen the parameters
        self.epochs = 10
        self.batch_size = 128
        self.progress = Progress()
        # By process, since a forked child inherits a lock without the thread that would release it.
        self._turns: dict[int, Turns] = {}

    @property
    def turns(self) -> Turns:
        """What keeps a save out of the middle of a step."""
        process = os.getpid()
        return self._turns.get(process) or self._turns.setdefault(process, Turns())

    @property
    def network(self) -> nn.Sequential:
        """The layers as one module."""
        return self._network

    @property
    def layers(self) -> list[nn.Module]:
        """The list of layers."""
        return self.network.layers

    def add_layer(self, layer: nn.Module) -> None:
        """Add a layer at the end. A compiled model then needs `compile` again.

        Parameters
        ----------
        layer : Module
            The module to add.
        """
        self.network.append(layer)
        self.optimizer = None

    def parameters(self) -> list[Parameter]:
        """Return the parameters of all layers.

        Returns
        -------
        list of Parameter
            Each parameter once. Frozen ones are among them, and buffers are not.
        """
        return self.network.parameters()

    def num_parameters(self) -> int:
        """Count the trainable parameters.

        Returns
        -------
        int
            The number of elements that training changes.
        """
        return self.network.num_parameters()

    def state_dict(self) -> dict[str, Array]:
        """Return copies of the weights and buffers.

        Returns
        -------
        dict of str to ndarray
            The arrays, with the names and shapes of the equivalent `torch.nn.Sequential`.
        """
        return self.network.state_dict()

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """Load the values of a `state_dict`.

        Parameters
        ----------
        state : dict of str to array-like
            The arrays by name, as `state_dict` returns them.

        Raises
        ------
        ValueError
            A name or a shape is wrong. Nothing has changed then.
        """
        self.network.load_state_dict(state)
        if self.optimizer:
            self.optimizer.averages.clear()  # training and its average both start from these weights

    def adopt_new_layers(self) -> None:
        """An optimiser that was chosen by name trains whatever layers the model has now."""
        if self.trains_all and self.optimizer:
            self.optimizer.take_over(self.network.leaves())
