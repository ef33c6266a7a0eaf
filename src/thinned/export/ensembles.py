"""An `Ensemble` in a graph: its encoders, its networks and their weighted mean."""

import functools

import numpy as np

from thinned.estimators.ensemble import Ensemble
from thinned.estimators.fitted import Fitted
from thinned.export import networks
from thinned.export.graph import Value, joined
from thinned.export.inputs import GraphColumns
from thinned.kernels.curves import LIMIT
from thinned.tabular.encoding import Block, Encoder, SparseEncoder


def _zeros(x: Value) -> Value:
    """Return one column of zeros, with as many rows as x."""
    shape = x.op("Shape", dtype=np.int64, end=1).op("Concat", [1], axis=0)
    return shape.op("ConstantOfShape", dtype=np.float32)


def _encode_block(block: Block, fitted: Fitted, table: GraphColumns) -> Value:
    try:
        features: Value = block.exported(table.columns)
    except NotImplementedError:
        assert fitted.schema
        names = [fitted.schema.names[k] for k in np.unique(block.sources)]
        raise ValueError(
            f"The columns {names} are encoded as {block.NAME!r}, which cannot be exported to ONNX. "
            "Drop them, and fit again."
        ) from None
    return features


def _features(encoder: Encoder | SparseEncoder, fitted: Fitted, table: GraphColumns) -> Value:
    """Return what `encode` gives, as a dense float32 matrix."""
    if isinstance(encoder, Encoder):
        parts = [_encode_block(block, fitted, table) for block in encoder.blocks]
        return joined(parts, 1) if parts else _zeros(table.numbers)
    if not len(encoder.kept):
        return _zeros(table.numbers)
    x = table.columns(encoder.kept.tolist())
    return (x / encoder.scales).op("Clip", -LIMIT, LIMIT).cast(np.float32).where(x.is_known())


def stacked(values: list[Value]) -> Value:
    return joined([value.unsqueezed(0) for value in values], 0)


class Networks:
    """The networks' outputs for the rows of a table. Fold ensembles that share an encoder share its nodes."""

    def __init__(self, fitted: Fitted, table: GraphColumns) -> None:
        self.ensemble: Ensemble = fitted.ensemble
        encoders = {
            id(fold_ensemble.encoder): fold_ensemble.encoder for fold_ensemble in self.ensemble.fold_ensembles
        }
        features = {key: _features(encoder, fitted, table) for key, encoder in encoders.items()}
        self._members = [
            (member, features[id(fold_ensemble.encoder)], fold_ensemble.encoder.width)
            for fold_ensemble in self.ensemble.fold_ensembles
            for member in fold_ensemble.members
        ]

    @functools.cached_property
    def outputs(self) -> Value:
        """The outputs as (members, rows, outputs), with dropout off."""
        return stacked([networks.whole(member.model, x, width) for member, x, width in self._members])

    def sub_networks(self, samples: int) -> list[Value]:
        """Return, for each member, the (samples, rows, outputs) of `Member.sample`."""
        return [
            networks.sub_networks(member.model, x, width, samples, member.sampling_seed)
            for member, x, width in self._members
        ]

    def average(self, each: Value) -> Value:
        """Take the members' weighted mean of (members, rows, outputs)."""
        return (each * self.ensemble.shares[:, None, None]).indexed("ReduceSum", [0], keepdims=0)
