"""Layers and losses."""

from typing import TYPE_CHECKING

from thinned.autograd.parameter import Parameter
from thinned.nn import functional, lacking
from thinned.nn.activations import (
    ELU,
    GELU,
    SELU,
    Identity,
    LeakyReLU,
    MixedActivation,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from thinned.nn.containers import ModuleDict, ModuleList
from thinned.nn.control import ablate, rate_for_width, set_rates_by_width
from thinned.nn.dropconnect import DropConnect
from thinned.nn.dropout import (
    AlphaDropout,
    ColumnDropout,
    ConcreteDropout,
    Dropout,
    GaussianDropout,
    NodeDropout,
)
from thinned.nn.embedding import Embedding, Flatten
from thinned.nn.init import kaiming_normal, kaiming_uniform, xavier_normal, xavier_uniform
from thinned.nn.linear import Linear
from thinned.nn.losses import Loss
from thinned.nn.module import Module
from thinned.nn.named_losses import (
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    ErrorSizeLoss,
    GammaLoss,
    GaussianNLLLoss,
    HuberLoss,
    KLDivLoss,
    MAELoss,
    MSELoss,
    PoissonLoss,
    TweedieLoss,
)
from thinned.nn.normalisation import BatchNorm1d, LayerNorm
from thinned.nn.residual import Residual
from thinned.nn.sequential import Sequential
from thinned.nn.stochastic import Stochastic, parity

if not TYPE_CHECKING:  # a type checker would take it to mean that every name exists
    __getattr__ = lacking.refuse_name

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "AlphaDropout",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "ColumnDropout",
    "ConcreteDropout",
    "CrossEntropyLoss",
    "DropConnect",
    "Dropout",
    "Embedding",
    "ErrorSizeLoss",
    "Flatten",
    "GammaLoss",
    "GaussianDropout",
    "GaussianNLLLoss",
    "HuberLoss",
    "Identity",
    "KLDivLoss",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "Loss",
    "MAELoss",
    "MSELoss",
    "MixedActivation",
    "Module",
    "ModuleDict",
    "ModuleList",
    "NodeDropout",
    "Parameter",
    "PoissonLoss",
    "ReLU",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Stochastic",
    "Tanh",
    "TweedieLoss",
    "ablate",
    "functional",
    "kaiming_normal",
    "kaiming_uniform",
    "parity",
    "rate_for_width",
    "set_rates_by_width",
    "xavier_normal",
    "xavier_uniform",
]
