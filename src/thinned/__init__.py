"""Dropout networks on a CPU, without computing what dropout drops.

The examples in docstrings assume `import numpy as np`, `import thinned` and
`from thinned import autograd, nn, optim, prng`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thinned import autograd, nn, optim, prng, report
    from thinned.arena import Arena
    from thinned.estimators import DropoutClassifier, DropoutRegressor
    from thinned.export import export_onnx
    from thinned.kernels.threads import get_num_threads, set_num_threads
    from thinned.loading import load
    from thinned.model import Callback, DivergenceError, History, Model
    from thinned.pytorch import from_torch
    from thinned.studies import study

__version__ = "0.3.0"
__all__ = [
    "Arena",
    "Callback",
    "DivergenceError",
    "DropoutClassifier",
    "DropoutRegressor",
    "History",
    "Model",
    "autograd",
    "export_onnx",
    "from_torch",
    "get_num_threads",
    "load",
    "nn",
    "optim",
    "prng",
    "report",
    "set_num_threads",
    "study",
]

# Names load on first use, so that a program pays only for the libraries that it needs.
_HOMES = {
    "Arena": "arena",
    "Callback": "model",
    "DivergenceError": "model",
    "DropoutClassifier": "estimators",
    "DropoutRegressor": "estimators",
    "History": "model",
    "Model": "model",
    "export_onnx": "export",
    "from_torch": "pytorch",
    "get_num_threads": "kernels.threads",
    "load": "loading",
    "set_num_threads": "kernels.threads",
    "study": "studies",
}
# These are not in nn/lacking.py, because importing nn for a failed look-up would load the kernels.
_PYTORCH_NAMES = {"no_grad": "Use thinned.autograd.no_grad().", "manual_seed": "Use thinned.prng.seed(seed)."}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"thinned.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"thinned.{name}")
    advice = _PYTORCH_NAMES.get(name, "")
    raise AttributeError(f"module 'thinned' has no attribute {name!r}. {advice}".strip())


def __dir__() -> list[str]:
    return __all__
