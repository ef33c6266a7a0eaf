"""Our spelling of each PyTorch name that a Variable lacks on purpose, and the errors that give it."""

from collections.abc import Mapping
from typing import NoReturn

_COPIES = "To change a parameter p, write to p.data[index]: p[index], p.T and p.detach() are copies"
_IN_PLACE = f"a new Variable, as in x = x + y. {_COPIES}"
_ON_THE_CPU = "x itself, which is float32 and on the CPU"

ATTRIBUTES = {
    "view": "x.reshape(...)",
    "view_as": "x.reshape(other.shape)",
    "reshape_as": "x.reshape(other.shape)",
    "unsqueeze": "x[:, None] or np.expand_dims(x, axis)",
    "permute": "np.transpose(x, axes)",
    "movedim": "np.moveaxis(x, source, destination)",
    "t": "x.T",
    "expand": "np.broadcast_to(x, shape)",
    "expand_as": "np.broadcast_to(x, other.shape)",
    "repeat": "np.tile(x, reps) for PyTorch's meaning, or np.repeat(x, repeats, axis) for NumPy's",
    "repeat_interleave": "np.repeat(x, repeats, axis)",
    "split": "np.split(x, sections, axis), which takes the number of parts and not their size",
    "chunk": "np.array_split(x, sections, axis)",
    "unbind": "list(np.moveaxis(x, axis, 0))",
    "gather": "np.take_along_axis(x, indices, axis)",
    "index_select": "np.take(x, indices, axis)",
    "masked_fill": "np.where(mask, value, x)",
    "masked_fill_": "x = np.where(mask, value, x)",
    "masked_select": "x[mask]",
    "clamp": "x.clip(min, max)",
    "clamp_min": "x.clip(min)",
    "clamp_max": "x.clip(None, max)",
    "clamp_": "x = x.clip(min, max)",
    "pow": "x ** exponent",
    "eq": "x == y",
    "norm": "np.linalg.norm(x, axis=axis)",
    "topk": "np.take_along_axis(x, np.argsort(-x, axis)[..., :k], axis)",
    "indices": "x.argmax(axis)",
    "dim": "x.ndim",
    "numel": "x.size",
    "numpy": "x.data",
    "clone": "x.copy()",
    "float": "x * 1.0",
    "bool": "x != 0",
    "long": "x.data.astype(int)",
    "int": "x.data.astype(int)",
    "normal_": "p.data = mean + std * autograd.randn(*p.shape) for a parameter p",
    "uniform_": "p.data = low + (high - low) * autograd.rand(*p.shape) for a parameter p",
    "requires_grad_": "x.requires_grad = True",
    **dict.fromkeys(["mm", "bmm", "matmul"], "x @ y"),
    **dict.fromkeys(["to", "cpu", "cuda", "device", "double", "half", "contiguous", "type_as"], _ON_THE_CPU),
    **dict.fromkeys(["add_", "sub_", "mul_", "div_", "copy_", "fill_", "zero_", "scatter_"], _IN_PLACE),
    **{name: f"np.{name}(x)" for name in ["tanh", "sin", "cos", "square", "log1p", "expm1"]},
    **{name: f"nn.functional.{name}(x)" for name in ["relu", "sigmoid", "softmax", "log_softmax"]},
}
# The `.data` and `.grad` of a parameter are arrays, which lack these too.
ARRAY_ATTRIBUTES = {
    "detach": "x itself, which has no gradient",
    **{name: f"np.{name}(x)" for name in ["abs", "exp", "log", "sign", "sqrt"]},
}
KEYWORDS = {
    "dim": "axis=",
    "keepdim": "keepdims=",
    "unbiased": "ddof=1 or ddof=0",
    "correction": "ddof=",
    "start_dim": "x.reshape(len(x), -1)",
    "end_dim": "x.reshape(...)",
}
IDIOMS = {
    "x.size(axis)": "x.shape[axis], or x.shape",
    "x[...] = value": f"x = np.where(mask, value, x) or np.concatenate. {_COPIES}",
    "x.transpose(a, b)": "x.swapaxes(a, b). NumPy's transpose takes the new order of all the axes",
    "x.flatten(axis)": "x.reshape(len(x), -1), or another reshape",
    "x.max(axis) as values and indices": "x.max(axis=axis) and x.argmax(axis), and likewise for min",
    "x.max(other)": "np.maximum(x, other) or np.minimum(x, other)",
    "x.var() or x.std() without ddof": "ddof=1 for PyTorch's result, or ddof=0 for NumPy's",
}
_SPELLINGS = ATTRIBUTES | ARRAY_ATTRIBUTES | KEYWORDS | IDIOMS


def advice(name: str, subject: str = "A Variable") -> str:
    return f"{subject} does not have PyTorch's `{name}`. Use {_SPELLINGS[name]}."


def refuse_keywords(keywords: Mapping[str, object]) -> NoReturn:
    name = next((name for name in keywords if name in KEYWORDS), next(iter(keywords)))
    raise TypeError(advice(name) if name in KEYWORDS else f"Got an unexpected keyword argument {name!r}.")


class Lacking:
    """An attribute that only raises. A `__getattr__` would slow down the reading of every other one."""

    def __init__(self, name: str, subject: str = "A Variable") -> None:
        self.name = name
        self.subject = subject

    def __get__(self, instance: object, owner: type | None = None) -> "Lacking":
        if instance is None:
            return self
        raise AttributeError(advice(self.name, self.subject))


class Size(int):
    """The number of elements, which is a method in PyTorch."""

    def __call__(self, *axis: object, **keywords: object) -> NoReturn:
        raise TypeError(advice("x.size(axis)"))

    def __reduce__(self) -> tuple[object, ...]:
        return int, (int(self),)
