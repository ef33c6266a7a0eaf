"""Monte Carlo dropout: the outputs of many sub-networks."""

from collections.abc import Iterator

from thinned import prng
from thinned.autograd.context import Mode, Step, context
from thinned.autograd.variable import Variable
from thinned.kernels.batches import START
from thinned.kernels.matrix import Array, Size
from thinned.model.passes import Data, Features, Pass, check_rows
from thinned.nn import Sequential
from thinned.nn.stochastic import control_rewinder, drops


class Sampling(Pass):
    """Runs the layers before the first dropout once for a batch, and the rest once for each sample."""

    mode = Mode.SAMPLING
    network: Sequential

    def _forward(self, x: Variable) -> Variable:
        layers = self.network.flat()
        first = next((k for k, layer in enumerate(layers) if drops(layer)), None)
        if first is None:
            raise ValueError(
                "This model has no dropout, so all its samples would be the same. Add a dropout layer "
                "with p above 0, or use predict."
            )
        if context.ablations:  # units must stay off across the cut, so there is none
            self._rest = self.network
            return x
        self._rest = Sequential(layers[first:])
        return Sequential(layers[:first])(x)

    def _finish(self, output: Variable, rows: Size, recording: Step | None) -> None:
        self._common = output
        if recording:  # eager calls may come between its replays, and must leave these alone
            self._replay = Step(self._arena)
            self._replayed = self._sub_network(self._replay)

    def _sub_network(self, recording: Step | None) -> Variable:
        with self._own_context(recording):
            return self._rest(self._common)

    def outputs(
        self, features: Features, n_samples: int, seed: prng.State
    ) -> Iterator[tuple[int, slice, Array]]:
        """Each sample's number, a batch's rows, and its output, which is valid until the next."""
        self.bind(Data(features))
        recording, generator, rewind_controls = self.prepare(), prng.PCG32(0), control_rewinder()
        for _ in range(max(self.steps_left, 1)):
            self.run(1, recording)
            rows = slice(self.cursor.item(START), self.position)
            generator.set_state(seed)  # so that every batch meets the same sub-networks
            rewind_controls()
            for sample in range(n_samples):
                with prng.using(generator):
                    if recording:
                        self._replay.run()
                        output = self._replayed
                    else:
                        output = self._sub_network(None)
                        check_rows(output, rows.stop - rows.start)
                yield sample, rows, output.data[: rows.stop - rows.start]
