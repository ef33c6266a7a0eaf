"""PyTorch's names that thinned lacks on purpose, each with what to write in its place."""

from typing import NoReturn

_CPU = "Leave the call out: thinned computes in float32 on the CPU."
_ATTRIBUTE = "Assign it to an attribute, with setattr if the name varies."
_HOOK = "Wrap the layer in a Module of your own, whose forward sees its input and output."
_BUFFER = "A buffer is an attribute that holds autograd.create_leaf(array), and leaves() lists those too."
_NOT_BUILT_IN = "Convolution, recurrent and attention layers are not built in. Write one as an nn.Module."

MODULE_MEMBERS = {
    **dict.fromkeys(["to", "cuda", "cpu", "float", "double", "half"], _CPU),
    **dict.fromkeys(["add_module", "register_module", "register_parameter"], _ATTRIBUTE),
    **dict.fromkeys(["register_buffer", "buffers", "named_buffers"], _BUFFER),
    **dict.fromkeys(["register_forward_hook", "register_forward_pre_hook"], _HOOK),
}
NN_NAMES = {
    "L1Loss": "Use nn.MAELoss.",
    "SmoothL1Loss": "Use nn.HuberLoss.",
    "BCELoss": "Use nn.BCEWithLogitsLoss, and leave out the last sigmoid.",
    "NLLLoss": "Use nn.CrossEntropyLoss, which takes logits or log probabilities.",
    "LogSoftmax": "Use nn.functional.log_softmax, or give the logits to nn.CrossEntropyLoss.",
    "ParameterList": "Use a plain list: parameters inside it are found.",
    "ParameterDict": "Use a plain dict: parameters inside it are found.",
    "Dropout1d": "Use nn.Dropout(p, shared_axes=-1).",
    **dict.fromkeys(["Conv1d", "Conv2d", "RNN", "LSTM", "GRU", "MultiheadAttention"], _NOT_BUILT_IN),
    "utils": "To clip gradients, give the optimiser clip_norm=.",
}
FUNCTIONAL_NAMES = {
    "cross_entropy": "Use nn.CrossEntropyLoss()(logits, target).",
    "binary_cross_entropy_with_logits": "Use nn.BCEWithLogitsLoss()(logits, target).",
    "mse_loss": "Use nn.MSELoss()(output, target).",
    "huber_loss": "Use nn.HuberLoss()(output, target).",
    "kl_div": "Use nn.KLDivLoss()(log_probabilities, probabilities).",
    "binary_cross_entropy": NN_NAMES["BCELoss"],
    "nll_loss": NN_NAMES["NLLLoss"],
    "l1_loss": NN_NAMES["L1Loss"],
    "smooth_l1_loss": NN_NAMES["SmoothL1Loss"],
    "linear": "Use x @ weight.T + bias.",
    "one_hot": "Use np.eye(classes)[labels].",
    "normalize": "Use x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12).",
}


class Lacking:
    """A class attribute that raises when it is read. `__getattr__` would slow every other attribute."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> "Lacking":
        if instance is None:
            return self
        raise AttributeError(f"{owner.__name__} has no {self.name}. {MODULE_MEMBERS[self.name]}")


def refuse_name(name: str) -> NoReturn:
    raise AttributeError(f"module 'thinned.nn' has no attribute {name!r}. {NN_NAMES.get(name, '')}".strip())


def refuse_function(name: str) -> NoReturn:
    advice = FUNCTIONAL_NAMES.get(name, "")
    raise AttributeError(f"module 'thinned.nn.functional' has no attribute {name!r}. {advice}".strip())
