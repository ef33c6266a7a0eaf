"""Monte Carlo dropout: the outputs of many sub-networks."""

import contextlib
from collections.abc import Iterator
from typing import Any

from thinned import prng
from thinned.autograd.context import Mode, context, run_pending
from thinned.autograd.graph import NotRecordable
from thinned.autograd.recording import Recording
from thinned.autograd.variable import Variable
from thinned.model.data import Data
from thinned.model.passes import Pass, check_rows, each
from thinned.nn import Sequential
from thinned.nn.stochastic import control_rewinder, drops


class Sampling(Pass):
    """Runs the layers before the first dropout once for a batch, and the rest once for each sample."""

    mode = Mode.SAMPLING

    def __init__(self, network: Sequential, data: Data) -> None:
        layers = network.flat()
        first = next((k for k, layer in enumerate(layers) if drops(layer)), None)
        if first is None:
            raise ValueError(
                "This model has no dropout, so all its samples would be the same. Add a dropout layer "
                "with p above 0, or use predict."
            )
        if context.ablations:  # units must stay off across the cut, so there is none
            layers = [network]
            first = 0
        super().__init__(Sequential(layers[:first]), data)
        self._rest = Sequential(layers[first:])

    def _step(self) -> None:
        self._batch = self._advance(False)
        self._common = self.network(*[self._input(source, self._batch) for source in self.data.inputs])

    def _sub_network(self) -> Any:
        with self.own_context():
            outputs = self._rest(*each(self._common))
        check_rows(outputs, self._batch)
        return outputs

    def outputs(self, n_samples: int, seed: prng.State) -> Iterator[tuple[int, slice, Any]]:
        """Each sample's number, a batch's rows, and its Variables, which are valid until the next."""
        generator = prng.PCG32(0)
        rewind_controls = control_rewinder()
        for _ in range(max(self.batches.left, 1)):
            self.run(1, None)
            generator.set_state(seed)  # so that every batch meets the same sub-networks
            rewind_controls()
            recording: Recording[Variable] | None = None
            with prng.using(generator), contextlib.suppress(NotRecordable):
                recording = Recording(self._sub_network) if self._rest.is_pure() else None
            for sample in range(n_samples):
                if recording:
                    recording.run(1, self.batches.halt)
                    outputs = recording.result
                else:
                    with prng.using(generator):
                        outputs = self._sub_network()
                    run_pending()
                yield sample, self.batches.current, outputs
