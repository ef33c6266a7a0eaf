"""The optimisers. Their formulas and defaults are PyTorch's."""

import numpy as np

from thinned.kernels import updates
from thinned.optim.optimizer import Constants, Optimizer, Parameters
from thinned.settings import number


def _eps(value: float) -> float:
    return number("eps", value, 1e-30)  # it must survive as float32, or 0 / 0 follows


def _fraction(name: str, value: float) -> float:
    return number(name, value, 0, 1, exclude=[1])


class SGD(Optimizer):
    """Gradient descent, with momentum or Nesterov's momentum if asked.

    Parameters
    ----------
    parameters : iterable of Parameter or iterable of dict
        The parameters to optimise, or parameter groups as in PyTorch: dicts with the parameters under
        "params", and any settings that differ for them.
    lr : float, default=0.001
        The learning rate.
    momentum : float, default=0.0
        The decay of the velocity, in [0, 1).
    nesterov : bool, default=False
        Whether to use Nesterov's momentum, which needs a `momentum` above 0.
    weight_decay : float, default=0.0
        The L2 penalty: this multiple of the weights is added to their gradient.
    max_norm : float, default=None
        The limit on the Euclidean norm of each `Linear` unit's incoming weights. None sets no limit.
    clip_norm : float, default=None
        The gradients are scaled down when their joint norm exceeds this. None does not clip them.
    l1 : float, default=0.0
        The L1 penalty: after every step each weight moves towards 0 by `l1 * lr`, and stops at 0.
    average : float, default=None
        The decay, such as 0.99, of a running average of the weights. See `show_averages`. None keeps no
        average.

    Attributes
    ----------
    param_groups : list of dict
        The parameter groups, each with its parameters under "params". Their settings can be changed between
        steps.

    Raises
    ------
    ValueError
        A setting is out of range, or there are no parameters.
    TypeError
        A parameter is not a leaf.

    Examples
    --------
    >>> w = autograd.create_leaf([1.0], requires_grad=True)
    >>> optimizer = optim.SGD([w], lr=0.1)
    >>> w.grad = [2.0]
    >>> optimizer.step()
    >>> round(w.item(), 3)
    0.8
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        *,
        max_norm: float | None = None,
        clip_norm: float | None = None,
        l1: float = 0.0,
        average: float | None = None,
    ) -> None:
        self.momentum = momentum
        self.nesterov = nesterov
        super().__init__(parameters, lr, weight_decay, max_norm, clip_norm, l1, average)

    def constants(self) -> Constants:
        if self.nesterov and not isinstance(self.nesterov, bool | np.bool_):
            raise TypeError(f"nesterov must be True or False, got {self.nesterov!r}. SGD has no dampening.")
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0, such as momentum=0.9.")
        return Constants(beta1=_fraction("momentum", self.momentum), nesterov=bool(self.nesterov))

    @property
    def formula(self) -> updates.Formula:  # type: ignore[override]
        """The update formula that suits the current settings."""
        return updates.sgd_momentum if self.momentum else updates.sgd


class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient.

    Parameters
    ----------
    parameters : iterable of Parameter or iterable of dict
        The parameters to optimise, or parameter groups as in PyTorch: dicts with the parameters under
        "params", and any settings that differ for them.
    lr : float, default=0.001
        The learning rate.
    betas : tuple of (float, float), default=(0.9, 0.999)
        The decays of the gradient's mean and of its mean square.
    eps : float, default=1e-8
        The term that is added to the denominator for numerical stability.
    weight_decay : float, default=0.0
        The L2 penalty: this multiple of the weights is added to their gradient.
    max_norm : float, default=None
        The limit on the Euclidean norm of each `Linear` unit's incoming weights. None sets no limit.
    clip_norm : float, default=None
        The gradients are scaled down when their joint norm exceeds this. None does not clip them.
    l1 : float, default=0.0
        The L1 penalty: after every step each weight moves towards 0 by `l1 * lr`, and stops at 0.
    average : float, default=None
        The decay, such as 0.99, of a running average of the weights. See `show_averages`. None keeps no
        average.

    Attributes
    ----------
    param_groups : list of dict
        The parameter groups, each with its parameters under "params". Their settings can be changed between
        steps.

    Raises
    ------
    ValueError
        A setting is out of range, or there are no parameters.
    TypeError
        A parameter is not a leaf.

    Examples
    --------
    >>> w = autograd.create_leaf([1.0], requires_grad=True)
    >>> optimizer = optim.Adam([w], lr=0.1)
    >>> w.grad = [2.0]
    >>> optimizer.step()
    >>> round(w.item(), 3)
    0.9
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        max_norm: float | None = None,
        clip_norm: float | None = None,
        l1: float = 0.0,
        average: float | None = None,
    ) -> None:
        self.betas = betas
        self.eps = eps
        super().__init__(parameters, lr, weight_decay, max_norm, clip_norm, l1, average)

    def constants(self) -> Constants:
        beta1, beta2 = (_fraction("Each of betas", beta) for beta in self.betas)
        return Constants(beta1, beta2, _eps(self.eps))

    formula = staticmethod(updates.adam)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly.

    Parameters
    ----------
    parameters : iterable of Parameter or iterable of dict
        The parameters to optimise, or parameter groups as in PyTorch: dicts with the parameters under
        "params", and any settings that differ for them.
    lr : float, default=0.001
        The learning rate.
    betas : tuple of (float, float), default=(0.9, 0.999)
        The decay rates of the running averages of the gradient and of its square.
    eps : float, default=1e-8
        The term that is added to the denominator for numerical stability.
    weight_decay : float, default=0.01
        Each step multiplies the weights by 1 - lr * weight_decay.
    max_norm : float, default=None
        The limit on the Euclidean norm of each `Linear` unit's incoming weights. None sets no limit.
    clip_norm : float, default=None
        The gradients are scaled down when their joint norm exceeds this. None does not clip them.
    l1 : float, default=0.0
        The L1 penalty: after every step each weight moves towards 0 by `l1 * lr`, and stops at 0.
    average : float, default=None
        The decay, such as 0.99, of a running average of the weights. See `show_averages`. None keeps no
        average.

    Attributes
    ----------
    param_groups : list of dict
        The parameter groups, each with its parameters under "params". Their settings can be changed between
        steps.

    Raises
    ------
    ValueError
        A setting is out of range, or there are no parameters.
    TypeError
        A parameter is not a leaf.

    Examples
    --------
    >>> w = autograd.create_leaf([1.0], requires_grad=True)
    >>> optimizer = optim.AdamW([w], lr=0.1, weight_decay=0.5)
    >>> w.grad = [2.0]
    >>> optimizer.step()
    >>> round(w.item(), 3)
    0.85
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_norm: float | None = None,
        clip_norm: float | None = None,
        l1: float = 0.0,
        average: float | None = None,
    ) -> None:
        super().__init__(
            parameters,
            lr,
            betas,
            eps,
            weight_decay,
            max_norm=max_norm,
            clip_norm=clip_norm,
            l1=l1,
            average=average,
        )

    def constants(self) -> Constants:
        return super().constants()._replace(decoupled=True)


class RMSprop(Optimizer):
    """Divides the gradient by the root of its running mean square.

    Parameters
    ----------
    parameters : iterable of Parameter or iterable of dict
        The parameters to optimise, or parameter groups as in PyTorch: dicts with the parameters under
        "params", and any settings that differ for them.
    lr : float, default=0.01
        The learning rate.
    alpha : float, default=0.99
        The decay of the mean square.
    eps : float, default=1e-8
        The term that is added to the denominator for numerical stability.
    weight_decay : float, default=0.0
        The L2 penalty: this multiple of the weights is added to their gradient.
    momentum : float, default=0.0
        The decay of the velocity, in [0, 1).
    max_norm : float, default=None
        The limit on the Euclidean norm of each `Linear` unit's incoming weights. None sets no limit.
    clip_norm : float, default=None
        The gradients are scaled down when their joint norm exceeds this. None does not clip them.
    l1 : float, default=0.0
        The L1 penalty: after every step each weight moves towards 0 by `l1 * lr`, and stops at 0.
    average : float, default=None
        The decay, such as 0.99, of a running average of the weights. See `show_averages`. None keeps no
        average.

    Attributes
    ----------
    param_groups : list of dict
        The parameter groups, each with its parameters under "params". Their settings can be changed between
        steps.

    Raises
    ------
    ValueError
        A setting is out of range, or there are no parameters.
    TypeError
        A parameter is not a leaf.

    Examples
    --------
    >>> w = autograd.create_leaf([1.0], requires_grad=True)
    >>> optimizer = optim.RMSprop([w], lr=0.01)
    >>> w.grad = [2.0]
    >>> optimizer.step()
    >>> round(w.item(), 3)
    0.9
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        *,
        max_norm: float | None = None,
        clip_norm: float | None = None,
        l1: float = 0.0,
        average: float | None = None,
    ) -> None:
        self.alpha = alpha
        self.eps = eps
        self.momentum = momentum
        super().__init__(parameters, lr, weight_decay, max_norm, clip_norm, l1, average)

    def constants(self) -> Constants:
        momentum = _fraction("momentum", self.momentum)
        alpha = _fraction("alpha", self.alpha)
        return Constants(momentum, alpha, _eps(self.eps))

    @property
    def formula(self) -> updates.Formula:  # type: ignore[override]
        """The update formula that suits the current settings."""
        return updates.rmsprop_momentum if self.momentum else updates.rmsprop


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of its squares so far.

    Parameters
    ----------
    parameters : iterable of Parameter or iterable of dict
        The parameters to optimise, or parameter groups as in PyTorch: dicts with the parameters under
        "params", and any settings that differ for them.
    lr : float, default=0.01
        The learning rate.
    eps : float, default=1e-10
        The term that is added to the denominator for numerical stability.
    weight_decay : float, default=0.0
        The L2 penalty: this multiple of the weights is added to their gradient.
    max_norm : float, default=None
        The limit on the Euclidean norm of each `Linear` unit's incoming weights. None sets no limit.
    clip_norm : float, default=None
        The gradients are scaled down when their joint norm exceeds this. None does not clip them.
    l1 : float, default=0.0
        The L1 penalty: after every step each weight moves towards 0 by `l1 * lr`, and stops at 0.
    average : float, default=None
        The decay, such as 0.99, of a running average of the weights. See `show_averages`. None keeps no
        average.

    Attributes
    ----------
    param_groups : list of dict
        The parameter groups, each with its parameters under "params". Their settings can be changed between
        steps.

    Raises
    ------
    ValueError
        A setting is out of range, or there are no parameters.
    TypeError
        A parameter is not a leaf.

    Examples
    --------
    >>> w = autograd.create_leaf([1.0], requires_grad=True)
    >>> optimizer = optim.Adagrad([w], lr=0.1)
    >>> w.grad = [2.0]
    >>> optimizer.step()
    >>> round(w.item(), 3)
    0.9
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-2,
        *,  # PyTorch's third argument is lr_decay
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        max_norm: float | None = None,
        clip_norm: float | None = None,
        l1: float = 0.0,
        average: float | None = None,
    ) -> None:
        self.eps = eps
        super().__init__(parameters, lr, weight_decay, max_norm, clip_norm, l1, average)

    def constants(self) -> Constants:
        return Constants(beta2=1.0, eps=_eps(self.eps))  # its squares never decay

    formula = staticmethod(updates.adagrad)
