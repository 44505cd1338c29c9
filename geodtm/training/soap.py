"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each weight matrix's gradient covariances.

On networks this small it costs a few per cent more a step than Adam, and needs far fewer steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.95, 0.99
_REFRESH_EVERY = 20
_WIDEST = 512  # a larger matrix gets plain Adam


class Soap(torch.optim.Optimizer):
    """Weight decay is decoupled, as in AdamW. A convolution's weights count as one row for each output channel."""

    def __init__(self, groups: Iterable[Any], lr: float = 1e-3, weight_decay: float = 0) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        _update(weight, self.state[weight], group["lr"], group["weight_decay"])
        return loss


def _update(weight: Tensor, state: dict[str, Tensor], rate: float, decay: float) -> None:
    gradient, steps = _observe(weight, state), float(state["step"])
    state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    state["square"].mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
    change = state["mean"] / state["square"].sqrt().add_(1e-9)
    if "rows" in state:
        change = (state["row_basis"] @ change @ state["column_basis"].T).view(weight.shape)
    weight.mul_(1 - rate * decay).sub_(change, alpha=rate * (1 - _MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps))


def _observe(weight: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Take in the weight's gradient, and return it in the basis that the moments are kept in."""
    assert weight.grad is not None
    is_matrix = weight.ndim > 1 and max(len(weight), weight.numel() // len(weight)) <= _WIDEST
    gradient = weight.grad.flatten(1) if is_matrix else weight.grad
    if not state:
        state.update(step=torch.zeros(()), mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for side, count in zip(("row", "column"), gradient.shape if is_matrix else ()):
            state[f"{side}s"] = gradient.new_zeros(count, count)
            state[f"{side}_basis"] = gradient.new_ones(count).diag()
    state["step"] += 1
    if not is_matrix:
        return gradient
    state["rows"].addmm_(gradient, gradient.T, beta=_MEMORY)
    state["columns"].addmm_(gradient.T, gradient, beta=_MEMORY)
    if int(state["step"]) % _REFRESH_EVERY == 1:
        mean = state["row_basis"] @ state["mean"] @ state["column_basis"].T
        state["row_basis"], state["column_basis"] = _eigenbasis(state["rows"]), _eigenbasis(state["columns"])
        state["mean"] = state["row_basis"].T @ mean @ state["column_basis"]
    return state["row_basis"].T @ gradient @ state["column_basis"]


def _eigenbasis(covariance: Tensor) -> Tensor:
    # Dead units leave many equal eigenvalues, on which the solver may not converge; the ramp separates them.
    scaled = covariance.double() / (covariance.trace() + 1e-30)
    ramp = torch.linspace(1e-12, 2e-12, len(scaled), dtype=scaled.dtype, device=scaled.device)
    return torch.linalg.eigh(scaled + ramp.diag())[1].to(covariance.dtype).contiguous()
