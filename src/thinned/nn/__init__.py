"""Layers and losses."""

from thinned.nn.activations import (
    ELU,
    GELU,
    SELU,
    Identity,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from thinned.nn.dropout import Dropout
from thinned.nn.init import kaiming_normal, kaiming_uniform, xavier_normal, xavier_uniform
from thinned.nn.linear import Linear
from thinned.nn.losses import (
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    GaussianNLLLoss,
    HuberLoss,
    Loss,
    MAELoss,
    MSELoss,
    PoissonLoss,
)
from thinned.nn.module import Module
from thinned.nn.normalisation import BatchNorm1d, LayerNorm
from thinned.nn.sequential import Sequential

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "CrossEntropyLoss",
    "Dropout",
    "GaussianNLLLoss",
    "HuberLoss",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "Loss",
    "MAELoss",
    "MSELoss",
    "Module",
    "PoissonLoss",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "kaiming_normal",
    "kaiming_uniform",
    "xavier_normal",
    "xavier_uniform",
]
