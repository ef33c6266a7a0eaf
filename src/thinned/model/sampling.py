"""Monte Carlo dropout: the outputs of many sub-networks."""

import contextlib
from collections.abc import Iterator

import numpy as np

from thinned import prng
from thinned.autograd.context import Mode, context, override, run_pending
from thinned.autograd.graph import NotRecordable
from thinned.autograd.recording import Recording
from thinned.model.data import Data
from thinned.model.passes import DataPass, Outputs, Variables, as_tuple, check_rows, map_outputs
from thinned.nn import Sequential
from thinned.nn.stochastic import control_rewinder, drops
from thinned.settings import count

_NO_DROPOUT = (
    "This model has no dropout, so all its samples would be the same. Add a dropout layer with p above 0, or "
    "use predict."
)


class Sampling(DataPass):
    """Runs the layers that draw nothing once for a batch, and all after them once for each sample."""

    mode = Mode.SAMPLING

    def __init__(self, network: Sequential, data: Data) -> None:
        layers = network.flat()
        # Without a dropout layer, a `forward` may still call `nn.functional.dropout` or `autograd.randn`.
        first = next((k for k, layer in enumerate(layers) if drops(layer)), 0)
        self._has_dropout_layer = drops(network)
        self._whole = network
        if context.ablations:  # units must stay off across the cut, so there is none
            layers = [network]
            first = 0
        super().__init__(Sequential(layers[:first]), data)
        self._rest = Sequential(layers[first:])

    def _step(self) -> None:
        self._batch = self._advance(False)
        inputs = [self._input(source, self._batch) for source in self.data.inputs]
        generator = prng.PCG32(0)
        start = generator.get_state()
        with prng.using(generator):
            self._common = self.network(*inputs)
        if generator.get_state() != start:  # These layers draw too, so each sample must run them.
            self.network = Sequential()
            self._rest = self._whole
            self._common = self.network(*inputs)

    def _sub_network(self) -> Variables:
        with self.own_context(), override(network=self._rest):
            outputs: Variables = self._rest(*as_tuple(self._common))
        check_rows(outputs, self._batch)
        return outputs

    def _outputs(self, n_samples: int, seed: int | None) -> Iterator[tuple[int, slice, Variables]]:
        """Yield each sample's number, a batch's rows, and its Variables, which are valid until the next."""
        n_samples = count("n_samples", n_samples)
        generator = prng.PCG32(seed)
        start = generator.get_state()
        rewind_controls = control_rewinder()
        for _ in range(max(self.batches.left, 1)):
            self.run(1, None)
            generator.set_state(start)  # so that every batch meets the same sub-networks
            rewind_controls()
            recording: Recording[Variables] | None = None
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
                if not self._has_dropout_layer and self.data.rows and generator.get_state() == start:
                    raise ValueError(_NO_DROPOUT)
                yield sample, self.batches.current, outputs

    def stacked(self, n_samples: int, seed: int | None) -> Outputs:
        """Return an array of shape (n_samples, rows, ...) for each output."""
        results: Outputs | None = None
        for sample, rows, outputs in self._outputs(n_samples, seed):
            if results is None:
                results = map_outputs(
                    lambda y: np.empty((n_samples, self.data.rows, *y.shape[1:]), np.float32), outputs
                )
            for result, output in zip(as_tuple(results), as_tuple(outputs), strict=True):
                result[sample, rows] = output.values()
        assert results is not None
        return results

    def moments(self, n_samples: int, seed: int | None) -> tuple[Outputs, Outputs]:
        """Return the mean and the standard deviation over the samples, each (rows, ...) for each output."""
        moments: Outputs | None = None  # for each output, its mean and its sum of squared deviations
        for sample, rows, outputs in self._outputs(n_samples, seed):
            if moments is None:
                moments = map_outputs(lambda y: np.zeros((2, self.data.rows, *y.shape[1:])), outputs)
            for (mean, squares), output in zip(as_tuple(moments), as_tuple(outputs), strict=True):
                change = output.values() - mean[rows]  # Welford's update, which cancels nothing
                mean[rows] += change / (sample + 1)
                squares[rows] += change * (output.values() - mean[rows])
        assert moments is not None
        means = map_outputs(lambda pair: pair[0].astype(np.float32), moments)
        deviations = map_outputs(lambda pair: np.sqrt(pair[1] / n_samples).astype(np.float32), moments)
        return means, deviations
